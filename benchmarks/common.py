"""What the benchmarks share: a private cluster, databases that have learned a city, timing and tables."""

import argparse
import hashlib
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psycopg
import pyarrow as pa
from benchmarks.yardstick import peers, tasks
from psycopg import sql

from pg_retrace.admin.cluster import THROWAWAY, Cluster
from pg_retrace.admin.roads import import_roads
from pg_retrace.client import transfer
from pg_retrace.connection import Connection, postgis_schema
from pg_retrace.simulate.fleet import drive_day
from pg_retrace.simulate.load import load_drive, load_town
from pg_retrace.simulate.town import Town

REPOSITORY = Path(__file__).parent.parent
MANUAL = REPOSITORY / "docs" / "benchmarks.md"
ONE_CORE = {"max_parallel_workers_per_gather": "0", "max_parallel_maintenance_workers": "0"}
MAIN_TASKS = ["both30", "every60", "every120", "outage240"]
LONG_GAP_TASKS = MAIN_TASKS[1:]
REPEATS = 3  # of a timing, whose least is kept
TOWN, TOWN_VEHICLES, TOWN_DAYS = Town(), 25, 7

Tables = Iterator[tuple[str, str]]  # the name of a table's place in the manual, and its Markdown


class Seconds(NamedTuple):
    wall: float
    cpu: float


def by_vehicle_day(fixes: pd.DataFrame) -> np.ndarray:
    return fixes.groupby(["vehicle_id", fixes.ts.dt.floor("D")]).ngroup().to_numpy()


def tenth(fixes: pd.DataFrame) -> pd.DataFrame:
    unit = by_vehicle_day(fixes)
    return fixes[np.random.default_rng(0).permutation(unit.max() + 1)[unit] % 10 == 0]


def once_a_minute(fixes: pd.DataFrame) -> pd.DataFrame:
    return fixes[~fixes.assign(ts=fixes.ts.dt.floor("min")).duplicated(["vehicle_id", "ts"])]


def hours_shuffled(fixes: pd.DataFrame) -> pd.DataFrame:
    """Each vehicle's day moves by up to 12 hours. It becomes a vehicle of its own, so that none overlap."""
    unit = by_vehicle_day(fixes)
    hours = np.random.default_rng(0).integers(-12, 12, unit.max() + 1)[unit]
    return fixes.assign(vehicle_id=unit, ts=fixes.ts + pd.to_timedelta(hours, "h"))


HISTORIES = {"all": lambda fixes: fixes, "tenth": tenth, "minute": once_a_minute, "shuffled": hours_shuffled}


class Bench:
    """The command line's options, and a cluster whose databases last until the product's code changes."""

    def __init__(self, options: argparse.Namespace, cluster: Cluster) -> None:
        self.options, self.cluster = options, cluster
        self.cities: list[Path] = options.cities
        self.mapped_cities = [city for city in self.cities if (city / "roads.osm.pbf").exists()]
        self.cities_with_speed = [
            city for city in self.cities if pd.read_parquet(city / "test.parquet").speed_kmh.notna().any()
        ]
        self._last_refresh = Seconds(0, 0)
        sources = [*REPOSITORY.glob("sql/*/*.sql"), *REPOSITORY.glob("pyfuncs/**/*.py"), Path(__file__)]
        self._version = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(sources)))).hexdigest()

    def database(self, name: str, fill: Callable[[Connection], object] | None = None) -> Connection:
        """A new connection. `fill` runs only if the database is not there yet."""
        with psycopg.connect(self.cluster.dsn("postgres"), autocommit=True) as server:
            stamp = "SELECT shobj_description(oid, 'pg_database') FROM pg_database WHERE datname = %s"
            if server.execute(stamp, [name]).fetchone() != (self._version,):
                print(f"preparing {name}", file=sys.stderr)
                self.cluster.drop_database(name)
                with psycopg.connect(self.cluster.create_database(name), autocommit=True) as connection:
                    if fill:
                        fill(connection)
                comment = sql.SQL("COMMENT ON DATABASE {} IS {}")
                server.execute(comment.format(sql.Identifier(name), self._version))
        return psycopg.connect(self.cluster.dsn(name), autocommit=True)

    def city(self, city: Path, history: str | None = "all") -> Connection:
        """The city's roads, and what `refresh` learns from one of HISTORIES."""

        def fill(connection: Connection) -> None:
            if (city / "roads.osm.pbf").exists():
                import_roads(self.cluster.dsn(connection.info.dbname), city / "roads.osm.pbf")
            if history:
                load(connection, "history", HISTORIES[history](pd.read_parquet(city / "history.parquet")))
                self._learn(connection)

        return self.database(f"{city.name}_{history or 'none'}", fill)

    def town(self) -> Connection:
        """The simulated town, with a week of history."""

        def fill(connection: Connection) -> None:
            load_town(self.cluster.dsn(connection.info.dbname), TOWN)
            for day in range(TOWN_DAYS):
                load_drive(connection, "history", drive_day(TOWN, TOWN_VEHICLES, day))
            self._learn(connection)

        return self.database("town", fill)

    def refresh_time(self, city: Path) -> Seconds:
        """Learns the city anew, so that the time compares with the run's others."""
        self.cluster.drop_database(f"{city.name}_all")
        self.city(city).close()
        return self._last_refresh

    def _learn(self, connection: Connection) -> None:
        connection.execute("SELECT retrace.add_source('history')")
        self._last_refresh = timed(connection, "CALL retrace.refresh()")

    def ask_peers(self, module: str, *arguments: object) -> pd.DataFrame:
        """The lines of JSON that a module prints in the peers' interpreter, among the matchers' logs."""
        command = [self.options.peers, "-m", module, *map(str, arguments)]
        done = subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True, check=True)
        return pd.DataFrame(json.loads(line) for line in done.stdout.splitlines() if line.startswith("{"))

    def best_peer(self, city: Path, task: str, figure: str = "mean_m") -> tuple[str, float]:
        """Its name and its error: as recorded, or else measured now."""
        figures = peers.recorded().query("city == @city.name and task == @task")
        if figures.empty:
            if not self.options.peers:
                sys.exit(f"No figures are recorded for {task} in {city.name}. Pass --peers to measure them.")
            figures = self.ask_peers("benchmarks.yardstick", "peers", city, task)
            with peers.RECORDED.open("a") as record:
                figures.to_json(record, orient="records", lines=True)
        best = figures.loc[figures[figure].idxmin()]
        return best.peer, best[figure]


def load(connection: Connection, table: str, fixes: pd.DataFrame) -> None:
    """Replaces a table of vehicle_id, ts, geom, speed_kmh and heading_deg."""
    fixes = fixes.assign(ts=fixes.ts.dt.as_unit("us"))
    rows = transfer.fix_rows(pa.Table.from_pandas(fixes, preserve_index=False))
    columns = transfer.column_definitions(rows.schema, postgis_schema(connection), 4326)
    target = sql.Identifier(table)
    connection.execute(sql.SQL("DROP TABLE IF EXISTS {0}; CREATE TABLE {0} ({1})").format(target, columns))
    transfer.copy_in(connection, target, rows.schema, rows.to_batches(50_000))
    connection.execute(sql.SQL("ANALYZE {}").format(target))


def select(connection: Connection, query: str, *values: object) -> pd.DataFrame:
    cursor = connection.execute(query, values or None, binary=True)
    return pd.DataFrame(cursor.fetchall(), columns=[column.name for column in cursor.description])


def restore(connection: Connection, question: pd.DataFrame, every: str | None = None) -> pd.DataFrame:
    """The answer of `retrace.restore`, in the yardstick's form."""
    load(connection, "question", question)
    answer = select(
        connection,
        "SELECT vehicle_id, date_part('epoch', ts) AS t, ST_X(geom) AS lon, ST_Y(geom) AS lat, speed_kmh,"
        " radius_m FROM retrace.restore('SELECT * FROM question', every => %s::interval)",
        every,
    )
    ts = pd.to_datetime((answer.t * 1e6).round().astype("int64"), unit="us", utc=True)
    return answer.astype({"vehicle_id": question.vehicle_id.dtype}).assign(ts=ts).drop(columns="t")


def mean_error(connection: Connection, city: Path, task: str) -> float:
    return tasks.score(city, task, restore(connection, tasks.pose(city, task)[0]))["mean_m"]


def beside(truth: pd.DataFrame, answer: pd.DataFrame) -> pd.DataFrame:
    """The answer's row for each row of the truth."""
    return truth[["vehicle_id", "ts"]].merge(answer, how="left", validate="one_to_one")


def town_fixes(vehicles: int, day: int = TOWN_DAYS, every_s: int = 5) -> pd.DataFrame:
    """A day that the town's database has not learned, in the yardstick's form."""
    drive = pd.DataFrame(drive_day(TOWN, vehicles, day, every_s)._asdict())
    return drive.assign(vehicle_id=drive.vehicle, ts=pd.to_datetime(drive.t, unit="s", utc=True))


def publish_cube(connection: Connection) -> None:
    """Makes a change to the cube's table, or to the fitted model, take effect."""
    connection.execute("REFRESH MATERIALIZED VIEW retrace.tdc")
    connection.execute("UPDATE retrace._state SET learned_token = gen_random_uuid()")


def timed(connection: Connection, statement: str) -> Seconds:
    """By the clock, and by the processor time of the server's process, which other load hardly changes."""
    scheduled = Path(f"/proc/{connection.info.backend_pid}/schedstat")

    def now() -> np.ndarray:
        return np.array([time.perf_counter(), int(scheduled.read_text().split()[0]) / 1e9])

    start = now()
    connection.execute(statement, prepare=False)
    return Seconds(*now() - start)


def quickest(times: Iterable[Seconds]) -> Seconds:
    return Seconds(*np.min(list(times), axis=0))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], *notes: str) -> str:
    """Markdown. A row shorter than the header ends in empty cells."""
    lines = [header, ["---"] * len(header), *([*row, *[""] * (len(header) - len(row))] for row in rows)]
    return "\n\n".join(["\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), *notes])


def write_into_manual(name: str, markdown: str) -> None:
    """Replaces what stands between `<!-- table NAME -->` and `<!-- end -->`, on whichever page has them."""
    place = re.compile(rf"(<!-- table {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    pages = [page for page in MANUAL.parent.glob("*.md") if place.search(page.read_text())]
    if not pages:
        sys.exit(f"No page in {MANUAL.parent} has a place for the table {name}.")
    for page in pages:
        page.write_text(place.sub(lambda found: f"{found[1]}\n{markdown}\n\n{found[2]}", page.read_text()))


@contextmanager
def running_cluster(directory: Path | None) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(prefix="pg-retrace-") as scratch:
        cluster = Cluster(directory or Path(scratch), THROWAWAY | ONE_CORE)
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()


def run(description: str | None, *benchmarks: Callable[[Bench], Tables]) -> None:
    """The command line of every benchmark."""

    def absolute(path: str) -> Path:
        return Path(path).absolute()  # A link keeps its own name, and an interpreter its environment.

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cities", nargs="*", type=absolute, help="folders of the yardstick's form")
    parser.add_argument("--cluster", type=absolute, help="keep the learned databases in this folder")
    parser.add_argument("--peers", type=absolute, help="a Python with yardstick/requirements.txt installed")
    parser.add_argument("--routes", type=absolute, help="a folder of tracks with their true routes")
    parser.add_argument("--all-peers", action="store_true", help="run every peer in every setting")
    parser.add_argument("--rows", type=int, default=2_000_000, help="the largest call in the simulated town")
    parser.add_argument("--write", action="store_true", help="also put the tables into the manual")
    options = parser.parse_args()
    with running_cluster(options.cluster) as cluster:
        bench = Bench(options, cluster)
        for benchmark in benchmarks:
            for name, markdown in benchmark(bench):
                print(f"## {name}\n\n{markdown}\n", flush=True)
                if options.write:
                    write_into_manual(name, markdown)
