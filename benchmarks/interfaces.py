"""What the command line and the Python client cost on top of SQL.

Each restores the same simulated fixes, 30 % of them hidden. Beside it stands its floor: psql copying
the rows in, and copying `retrace.restore` out. Client and server share one core.

    python benchmarks/interfaces.py [--rows 2000000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import geopandas as gpd
import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.parquet

from pg_retrace.admin.cluster import Cluster, temporary_cluster
from pg_retrace.client import Client
from pg_retrace.files.write import write_fixes
from pg_retrace.simulate.fleet import drive_day
from pg_retrace.simulate.load import load_drive, load_town
from pg_retrace.simulate.town import Town

FIXES_PER_VEHICLE = 1_000  # a little fewer than a simulated day has
TABLE = """CREATE TEMPORARY TABLE question (
    vehicle_id text, ts timestamptz, lon float8, lat float8, speed_kmh float8, heading_deg float8)"""
ANSWER = """SELECT vehicle_id, ts, ST_X(geom), ST_Y(geom), speed_kmh, heading_deg, trip_id, ordinal, road_id,
    position_source, speed_source, radius_m, ST_X(rejected_geom), ST_Y(rejected_geom), rejected_speed_kmh
    FROM retrace.restore('SELECT vehicle_id, ts, ST_Point(lon, lat, 4326) AS geom, speed_kmh, heading_deg
    FROM question')""".replace("\n", " ")


def make_question(town: Town, rows: int) -> pa.Table:
    drive = drive_day(town, rows // FIXES_PER_VEHICLE + 1, day=1)
    hidden = np.random.default_rng(0).random(len(drive.t)) < 0.3
    columns = {
        "vehicle_id": drive.vehicle,
        "ts": pa.array((drive.t * 1e6).astype(np.int64), pa.timestamp("us", "UTC")),
    }
    for name in ("lon", "lat", "speed_kmh", "heading_deg"):
        values = getattr(drive, name)
        columns[name] = pa.array(values, mask=hidden | np.isnan(values))
    return pa.table(columns).slice(0, rows)


def cpu_seconds(cluster: Cluster) -> float:
    """Of this process, its children, and the server's backends that have ended."""
    time.sleep(1)  # for the last backend to end
    postmaster = (cluster.data / "postmaster.pid").read_text().split()[0]
    ended_backends = Path(f"/proc/{postmaster}/stat").read_text().split()[15:17]
    return sum(os.times()[:4]) + sum(map(int, ended_backends)) / os.sysconf("SC_CLK_TCK")


def measure(cluster: Cluster, folder: Path, rows: int) -> None:
    dsn, town = cluster.create_database(), Town(30)
    load_town(dsn, town)
    with psycopg.connect(dsn, autocommit=True) as connection:
        load_drive(connection, "history", drive_day(town, 150))
        connection.execute("SELECT retrace.add_source('history')")
        connection.execute("CALL retrace.refresh()")
    question = make_question(town, rows)
    write_fixes(question, folder / "question.csv")
    pyarrow.parquet.write_table(question, folder / "question.parquet")
    flat = question.to_pandas()
    frame = gpd.GeoDataFrame(flat, geometry=gpd.points_from_xy(flat.pop("lon"), flat.pop("lat")), crs=4326)

    def run(*command: str | Path) -> None:
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)

    def psql(*statements: str) -> None:
        commands = (f"--command={each}" for each in (TABLE, *statements))
        run(cluster.installation.bindir / "psql", "-X", "--set=ON_ERROR_STOP=1", dsn, *commands)

    def floor(extension: str, options: str) -> None:
        psql(rf"\copy question FROM question.{extension} {options}", rf"\copy ({ANSWER}) TO floor {options}")

    def command_line(extension: str) -> None:
        program = Path(sys.executable).with_name("pg-retrace")
        run(program, "restore", f"question.{extension}", "--dsn", dsn, "-o", f"answer.{extension}")

    def python_client() -> None:
        with Client(dsn) as client:
            client.restore(frame)

    def timed(name: str, work: Callable[[], None], floor_s: float | None = None) -> float:
        cpu_before, start = cpu_seconds(cluster), time.perf_counter()
        work()
        wall = time.perf_counter() - start
        cpu = cpu_seconds(cluster) - cpu_before
        ratio = f"{cpu / floor_s:.2f}" if floor_s else ""
        print(f"| {name} | {wall:.1f} | {cpu:.1f} | {ratio} |", flush=True)
        return cpu

    psql(
        r"\copy question FROM question.csv (FORMAT csv, HEADER)",
        r"\copy question TO question.bin (FORMAT binary)",
    )
    print(f"| {len(question):,} rows | wall s | CPU s | CPU over its floor |\n|---|---|---|---|")
    text = timed("floor: COPY as CSV", lambda: floor("csv", "(FORMAT csv, HEADER)"))
    timed("`pg-retrace restore`, CSV", lambda: command_line("csv"), text)
    binary = timed("floor: binary COPY", lambda: floor("bin", "(FORMAT binary)"))
    timed("`pg-retrace restore`, Parquet", lambda: command_line("parquet"), binary)
    timed("`Client.restore`", python_client, binary)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    rows = parser.parse_args().rows
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # The server inherits it.
    with temporary_cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        measure(cluster, Path(folder), rows)


if __name__ == "__main__":
    main()
