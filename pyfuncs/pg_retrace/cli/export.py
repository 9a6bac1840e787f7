"""pg-retrace export."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from pg_retrace.cli.common import Dsn, connect, console
from pg_retrace.errors import RetraceError

WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]


def _iso_weekday(day: str) -> int:
    for number, name in enumerate(WEEKDAYS, 1):
        if day.lower() in (str(number), name, name[:3]):
            return number
    raise typer.BadParameter(f"{day!r} is no weekday. Give mon to sun, or 1 to 7.")


def command(
    dsn: Dsn,
    output: Annotated[
        Path,
        typer.Option("-o", "--output", help="The cube: .parquet, .gpkg or .geojson. With --osrm: .csv."),
    ],
    day: Annotated[
        int | None,
        typer.Option("--day", metavar="DAY", parser=_iso_weekday, help="Only this weekday: mon to sun."),
    ] = None,
    at: Annotated[
        datetime | None,
        typer.Option(
            "--at",
            "--hour",
            formats=["%H:%M", "%H"],
            metavar="HH[:MM]",
            help="Only the bin of this local time.",
        ),
    ] = None,
    osrm: Annotated[
        bool, typer.Option("--osrm", help="Write OSRM's segment speed file, for --day and --at.")
    ] = False,
) -> None:
    """Write the learned speeds to a file, for a GIS or for the router OSRM."""
    from pg_retrace.client import cube
    from pg_retrace.files import write

    write.check_target(output, [".csv"] if osrm else write.FEATURE_EXTENSIONS)
    with connect(dsn) as connection, console.status("Exporting"):
        if not osrm:
            table = cube.cells(connection, day, at.time() if at else None)
            write.write_features(table, output, "LineString")
        elif day and at:
            table = cube.osrm_segments(connection, day, at.time())
            write.write_csv(table, output, header=False)
        else:
            raise RetraceError("OSRM takes the speeds of one time", "Give both, as in --day mon --at 08:00.")
    print(f"Wrote {len(table):,} {'segments' if osrm else 'cells'} to {output}.")
