"""What the command line and the Python client cost, beside plain tools that move the same data."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyarrow as pa
from benchmarks.calls import FEW, fleet, with_gaps
from benchmarks.common import Bench, Tables, run, table

from pg_retrace.client import Client
from pg_retrace.files.columns import FIX_COLUMNS
from pg_retrace.files.write import write_fixes
from pg_retrace.simulate.town import Town

PROGRAM = Path(sys.executable).with_name("pg-retrace")
MAP_BLOCKS = (2, 200)
CSV, BINARY = "(FORMAT csv, HEADER)", "(FORMAT binary)"
TABLE = """CREATE TEMPORARY TABLE given (
    vehicle_id text, ts timestamptz, lon float8, lat float8, speed_kmh float8, heading_deg float8)"""
AS_FIXES = "SELECT vehicle_id, ts, ST_Point(lon, lat, 4326) AS geom, speed_kmh, heading_deg FROM given"
ANSWER = f"""SELECT vehicle_id, ts, ST_X(geom), ST_Y(geom), speed_kmh, heading_deg, trip_id, ordinal, road_id,
    position_source, speed_source, radius_m, ST_X(rejected_geom), ST_Y(rejected_geom), rejected_speed_kmh
    FROM retrace.restore('{AS_FIXES}')""".replace("\n", " ")
BY_HAND = f"""CREATE TABLE by_hand AS SELECT row_number() OVER () AS fix_id, * FROM ({AS_FIXES}) AS fixes;
    ALTER TABLE by_hand ADD PRIMARY KEY (fix_id); CREATE INDEX ON by_hand (vehicle_id, ts); ANALYZE by_hand"""

Work = Callable[[], object]
Pair = tuple[str, str, str, Work, Work]  # what is called, on how much, its floor, and the two to time


class Desk:
    """Runs programs in a folder, and adds up the processor time that they and the server take."""

    def __init__(self, bench: Bench, folder: Path) -> None:
        self.cluster, self.folder = bench.cluster, folder
        self.postmaster = int((self.cluster.data / "postmaster.pid").read_text().split()[0])

    def run(self, *command: str | Path) -> None:
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)

    def psql(self, dsn: str, *statements: str) -> None:
        commands = (f"--command={each}" for each in (TABLE, *statements))
        self.run(self.cluster.installation.bindir / "psql", "-X", "--set=ON_ERROR_STOP=1", dsn, *commands)

    def empty_database(self) -> str:
        self.cluster.drop_database("imports")
        return self.cluster.create_database("imports")

    def seconds(self, work: Work) -> float:
        before = self._so_far()
        work()
        return self._so_far() - before

    def _so_far(self) -> float:
        time.sleep(0.5)  # for the last backend to end, which is when its time is counted
        ended_backends = Path(f"/proc/{self.postmaster}/stat").read_text().split()[15:17]
        return sum(os.times()[:4]) + sum(map(int, ended_backends)) / os.sysconf("SC_CLK_TCK")

    @contextmanager
    def on_one_core(self) -> Iterator[None]:
        cores = os.sched_getaffinity(0)
        try:
            for process in (0, self.postmaster):
                os.sched_setaffinity(process, {max(cores)})
            yield
        finally:
            for process in (0, self.postmaster):
                os.sched_setaffinity(process, cores)


def with_fixes(desk: Desk, town: str, fixes: pd.DataFrame) -> Iterator[Pair]:
    fixes, size = fixes[FIX_COLUMNS].assign(ts=fixes.ts.dt.as_unit("us")), f"{len(fixes):,} fixes"
    write_fixes(pa.Table.from_pandas(fixes, preserve_index=False), desk.folder / "given.csv")
    fixes.to_parquet(desk.folder / "given.parquet", index=False)
    frame = gpd.GeoDataFrame(fixes, geometry=gpd.points_from_xy(fixes.pop("lon"), fixes.pop("lat")), crs=4326)
    read_csv, read_binary = rf"\copy given FROM given.csv {CSV}", rf"\copy given FROM given.bin {BINARY}"
    desk.psql(town, read_csv, rf"\copy given TO given.bin {BINARY}")

    def command_line(extension: str) -> Work:
        return lambda: desk.run(
            PROGRAM, "restore", f"given.{extension}", "--dsn", town, "-o", f"out.{extension}"
        )

    def python_client() -> None:
        with Client(town) as client:
            client.restore(frame)

    def as_csv() -> None:
        desk.psql(town, read_csv, rf"\copy ({ANSWER}) TO out {CSV}")

    def as_binary() -> None:
        desk.psql(town, read_binary, rf"\copy ({ANSWER}) TO out {BINARY}")

    yield "`pg-retrace restore`, CSV", size, "`restore` between COPYs as CSV", command_line("csv"), as_csv
    yield "`pg-retrace restore`, Parquet", size, "the same in binary", command_line("parquet"), as_binary
    yield "`Client.restore`", size, "the same in binary", python_client, as_binary
    dsn = desk.empty_database()
    yield (
        "`pg-retrace import-fixes`",
        size,
        "COPY, points and indexes in psql",
        lambda: desk.run(PROGRAM, "import-fixes", "given.csv", "--dsn", dsn),
        lambda: desk.psql(dsn, read_csv, BY_HAND),
    )


def with_map(desk: Desk, blocks: int) -> Pair:
    Town(blocks).write_osm(desk.folder / "town.osm")
    dsn = desk.empty_database()
    return (
        "`pg-retrace import-roads`",
        f"{4 * blocks * (blocks + 1):,} segments",
        "plain osm2pgsql, which cuts no ways",
        lambda: desk.run(PROGRAM, "import-roads", "town.osm", "--dsn", dsn),
        lambda: desk.run("osm2pgsql", "--database", dsn, "town.osm"),
    )


def pairs(desk: Desk, town: str, rows: int) -> Iterator[Pair]:
    question = with_gaps(fleet(rows, 5))
    for size in (FEW, rows):
        yield from with_fixes(desk, town, question.head(size))
    for blocks in MAP_BLOCKS:
        yield with_map(desk, blocks)
    yield (
        "`pg-retrace report`",
        "the town",
        "COPY of `road_speeds`",
        lambda: desk.run(PROGRAM, "report", "--dsn", town),
        lambda: desk.psql(town, rf"\copy (TABLE retrace.road_speeds) TO out {CSV}"),
    )


def measure(bench: Bench) -> Tables:
    bench.town().close()
    rows = []
    with tempfile.TemporaryDirectory() as folder, (desk := Desk(bench, Path(folder))).on_one_core():
        for name, size, floor_name, *works in pairs(desk, bench.cluster.dsn("town"), bench.options.rows):
            ours, floor = map(desk.seconds, works)
            rows.append([name, size, floor_name, f"{ours:.2f}", f"{floor:.2f}", f"{ours / floor:.2f}"])
    yield "programs", table(["call", "on", "floor", "call, s", "floor, s", "ratio"], rows)


if __name__ == "__main__":
    run(__doc__, measure)
