"""pg-retrace demo."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from pg_retrace.admin.cluster import Cluster
from pg_retrace.cli.common import connect, console
from pg_retrace.cli.refresh import refresh

DATABASE = "simulated_town"

TRY_NEXT = """\
-- One fix a minute in, every fix out
SELECT ts, ST_AsText(geom, 5) AS place, round(speed_kmh) AS kmh, position_source, round(radius_m) AS radius_m
FROM retrace.restore('SELECT * FROM gappy WHERE vehicle_id = 1') LIMIT 15;

-- A main road on workdays, hour by hour
SELECT hour_bin, sum(count) AS passages, round(3.6 * sum(metres) / sum(seconds)) AS kmh
FROM retrace.tdc JOIN retrace.roads USING (road_id)
WHERE name = 'Avenue 7' AND day <= 5 GROUP BY hour_bin ORDER BY hour_bin;
"""


def command(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", file_okay=False, help="Where to keep the cluster and the report.")
    ],
) -> None:
    """Restore a simulated town's fleet in a private cluster, and leave that running to be explored."""
    cluster = Cluster(directory / "cluster")
    cluster.stop()  # so that it starts with today's extension
    cluster.start()
    try:
        cluster.drop_database(DATABASE)
        dsn = cluster.create_database(DATABASE)
        _experiment(dsn)
        report = _report(dsn, directory)
    except BaseException:
        cluster.stop()
        raise
    program = shlex.quote(sys.argv[0])
    print(f"\nThe server is still running. Connect with\n\n    psql {shlex.quote(dsn)}\n\nand try:\n")
    print(TRY_NEXT)
    print(f"To stop it: {program} db stop {shlex.quote(str(directory / 'cluster'))}")
    print(f"\nThe speeds on a map, and trips before and after: {report.as_uri()}")


def _experiment(dsn: str) -> None:
    from pg_retrace.simulate import demo
    from pg_retrace.simulate.load import load_town
    from pg_retrace.simulate.town import Town

    town = Town()
    with connect(dsn) as connection:
        with console.status("Simulating a town"):
            roads = load_town(dsn, town).roads
            fixes = demo.load_history(connection, town)
        print(f"SIMULATED data: {roads} road segments, {demo.VEHICLES} vehicles, {fixes:,} fixes of history.")
        refresh(dsn)
        with console.status("Restoring the next day"):
            scores = demo.score_gaps(connection, town)
    print("\nThe next day, with gaps. Mean distance of the filled positions from the truth:\n")
    print(f"  {'gap':<24}{'fixes lost':>11}{'straight line':>16}{'pg-retrace':>13}")
    for gap, lost, straight_m, restored_m in scores:
        print(f"  {gap:<24}{lost:>11,}{straight_m:>14.1f} m{restored_m:>11.1f} m")


def _report(dsn: str, directory: Path) -> Path:
    from pg_retrace.report import write_report

    path = directory.absolute() / "report.html"
    with connect(dsn) as connection, console.status("Writing the report"):
        write_report(connection, path, title="A simulated town's fleet", fixes="SELECT * FROM gappy")
    return path
