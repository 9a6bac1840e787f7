"""How refresh and restore behave at scale, on a simulated town. docs/operations.md quotes the results.

    .venv/bin/python benchmarks/scale.py --help

The server is a private cluster with fsync on. Linux only: times and memory of backends are read from /proc.
"""

import json
import random
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psycopg
import typer

from pg_retrace.admin.cluster import THROWAWAY, temporary_database
from pg_retrace.cli.refresh import refresh
from pg_retrace.connection import Connection
from pg_retrace.core.arrays import take
from pg_retrace.simulate.fleet import drive_day
from pg_retrace.simulate.load import load_drive, load_town
from pg_retrace.simulate.town import Town

TOWN = Town(40)
VEHICLES = 500
DURABLE = dict.fromkeys(THROWAWAY, "on")
GAPPY = "SELECT vehicle_id, ts, CASE WHEN hashfloat8(ST_X(geom)) % 3 <> 0 THEN geom END AS geom FROM fixes"
COUNT_RESTORED = "SELECT count(geom), count(speed_kmh) FROM retrace.restore(%s)"

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, help=__doc__)


def report(name: str, **figures: float) -> None:
    print(
        json.dumps({"benchmark": name} | {key: round(value, 3) for key, value in figures.items()}), flush=True
    )


def connect(dsn: str) -> Connection:
    return psycopg.connect(dsn, autocommit=True)


def proc(db: Connection, name: str) -> str:
    return Path(f"/proc/{db.info.backend_pid}/{name}").read_text()


def megabytes(db: Connection, field: str) -> float:
    return int(proc(db, "status").split(f"{field}:")[1].split()[0]) / 1024


def timed(dsn: str, statement: str, *parameters: str) -> dict[str, float]:
    """On a new connection. The peak includes the shared buffers that the backend has touched."""
    with connect(dsn) as db:
        cpu_ns, started = int(proc(db, "schedstat").split()[0]), time.perf_counter()
        db.execute(statement, parameters or None)
        return {
            "wall_s": time.perf_counter() - started,
            "cpu_s": (int(proc(db, "schedstat").split()[0]) - cpu_ns) / 1e9,
            "peak_mb": megabytes(db, "VmHWM"),
        }


def add_fixes(db: Connection, fixes: int, day: int = 0, vehicles: int = VEHICLES) -> int:
    """Loads that many, from `day` on, and returns the next free day."""
    while fixes > 0:
        drive = take(drive_day(TOWN, vehicles, day), slice(fixes))
        load_drive(db, "fixes", drive)
        fixes, day = fixes - len(drive.t), day + 1
    return day


@contextmanager
def fleet(fixes: int, vehicles: int = VEHICLES) -> Iterator[tuple[str, int]]:
    """The DSN of a database with a source that is not learned yet, and the next free day."""
    with temporary_database(DURABLE) as dsn:
        load_town(dsn, TOWN)
        with connect(dsn) as db:
            day = add_fixes(db, fixes, vehicles=vehicles)
            db.execute("CREATE INDEX ON fixes (vehicle_id, ts); SELECT retrace.add_source('fixes')")
            db.execute("VACUUM ANALYZE fixes")
        yield dsn, day


@app.command()
def growth(fixes: int = 20_000_000) -> None:
    """A refresh of a tenth of the fixes, of all, and of 1 % more; then a restore of half of them."""
    with fleet(fixes // 10) as (dsn, _):
        tenth = timed(dsn, "CALL retrace.refresh()")
        report("refresh", fixes=fixes // 10, **tenth)
    with fleet(fixes) as (dsn, day):
        whole = timed(dsn, "CALL retrace.refresh()")
        report("refresh", fixes=fixes, **whole, wall_over_tenth=whole["wall_s"] / tenth["wall_s"])
        with connect(dsn) as db:
            add_fixes(db, fixes // 100, day)
            more = timed(dsn, "CALL retrace.refresh()")
            shares = {
                f"{clock}_over_whole": more[f"{clock}_s"] / whole[f"{clock}_s"] for clock in ("wall", "cpu")
            }
            report("increment", fixes=fixes // 100, **more, **shares)
        report("restore", fixes=fixes // 2, **timed(dsn, COUNT_RESTORED, f"{GAPPY} LIMIT {fixes // 2}"))


@app.command()
def cores(fixes: int = 10_000_000, jobs: int = 2) -> None:
    """A refresh, and a restore of half, on one connection and on several. It needs an idle machine."""
    seconds = {}
    for count in (1, jobs):
        with fleet(fixes) as (dsn, _), ThreadPoolExecutor(count) as pool:
            started = time.perf_counter()
            refresh(dsn, count)
            seconds["refresh", count] = time.perf_counter() - started
            shares = [
                f"{GAPPY} WHERE vehicle_id <= {VEHICLES // 2} AND vehicle_id % {count} = {n}"
                for n in range(count)
            ]
            started = time.perf_counter()
            list(pool.map(lambda share: timed(dsn, COUNT_RESTORED, share), shares))
            seconds["restore", count] = time.perf_counter() - started
    for task in ("refresh", "restore"):
        alone, together = seconds[task, 1], seconds[task, jobs]
        report(f"{task} on {jobs} cores", alone_s=alone, together_s=together, speedup=alone / together)


@app.command()
def network(blocks: int = 500) -> None:
    """The first answer of a new connection on a million segments, and how much eight connections share."""
    town = Town(blocks)
    question = "SELECT count(geom) FROM question, retrace.htb_kf(times, points)"
    with temporary_database(DURABLE) as dsn, connect(dsn) as db, ExitStack() as stack:
        segments = load_town(dsn, town).roads
        load_drive(db, "fixes", drive_day(town, 50))
        db.execute(f"""
            CREATE TABLE question AS SELECT array_agg(ts) AS times, array_agg(geom) AS points
            FROM ({GAPPY} WHERE vehicle_id = 1 ORDER BY ts LIMIT 100) AS some_fixes;
            SELECT retrace.add_source('fixes')""")
        report("refresh", segments=segments, **timed(dsn, "CALL retrace.refresh()"))
        pairs = [
            (timed(dsn, question), timed(dsn, "DO 'import numpy' LANGUAGE plpython3u")) for _ in range(9)
        ]
        for clock in ("wall_s", "cpu_s"):
            answer, numpy = (
                statistics.median(run[clock] for run in runs) for runs in zip(*pairs, strict=True)
            )
            report(f"first answer, {clock}", answer=answer, import_numpy=numpy, ratio=answer / numpy)

        readers = [stack.enter_context(connect(dsn)) for _ in range(8)]
        for reader in readers:
            reader.execute(COUNT_RESTORED, [GAPPY])
        mapped = [_mapped_cache(reader) for reader in readers]
        report(
            "eight connections",
            files_mb=mapped[0]["Size"],
            resident_in_each_mb=mapped[0]["Rss"],
            resident_in_all_mb=sum(one["Pss"] for one in mapped),
            private_copies_mb=sum(one["Anonymous"] for one in mapped),
        )


def _mapped_cache(db: Connection) -> dict[str, float]:
    """Megabytes of the extension's shared files in a backend, by the fields of smaps."""
    totals, ours = dict.fromkeys(["Size", "Rss", "Pss", "Anonymous"], 0.0), False
    for line in proc(db, "smaps").splitlines():
        field, value, *_ = line.split()
        if not field.endswith(":"):
            ours = "pgsql_tmp_retrace" in line
        elif ours and field[:-1] in totals:
            totals[field[:-1]] += int(value) / 1024
    return totals


@app.command()
def soak(minutes: float = 10, clients: int = 8) -> None:
    """Clients restore without a pause while fixes change and two refreshes run. Any error ends it."""
    vehicles = 20
    with fleet(300_000, vehicles) as (dsn, first_day), ThreadPoolExecutor(clients + 2) as pool:
        refresh(dsn)
        end = time.monotonic() + 60 * minutes

        def restore(seed: int) -> list[float]:
            chance, memory = random.Random(seed), []
            with connect(dsn) as db:
                while time.monotonic() < end:
                    vehicle = chance.randint(1, vehicles)
                    query = f"{GAPPY} WHERE vehicle_id = {vehicle} ORDER BY ts DESC LIMIT 1000"
                    db.execute(COUNT_RESTORED, [query])
                    memory.append(megabytes(db, "RssAnon"))
            return memory

        def learn(day: int) -> list[float]:
            """The same day comes and goes, so that what the backends have to hold does not grow."""
            drive = drive_day(TOWN, vehicles // 2, day)
            memory: list[float] = []
            with connect(dsn) as db:
                while time.monotonic() < end:
                    if len(memory) % 2:
                        span = [drive.t.min(), drive.t.max()]
                        db.execute("DELETE FROM fixes WHERE date_part('epoch', ts) BETWEEN %s AND %s", span)
                    else:
                        load_drive(db, "fixes", drive)
                    db.execute("CALL retrace.refresh()")
                    memory.append(megabytes(db, "RssAnon"))
            return memory

        learning = pool.map(learn, [first_day, first_day + 1])
        for name, memories in {"restores": pool.map(restore, range(clients)), "refreshes": learning}.items():
            _report_memory(name, list(memories))
        with connect(dsn) as db:
            [(deadlocks,)] = db.execute("SELECT sum(deadlocks)::int FROM pg_stat_database")
        report("soak", deadlocks=deadlocks)


def _report_memory(name: str, memories: list[list[float]]) -> None:
    """The private memory of the largest backend, as the median of each quarter of its calls."""
    quarters = np.max(
        [[np.median(part) for part in np.array_split(memory, 4)] for memory in memories], axis=0
    )
    report(name, calls=sum(map(len, memories)), **{f"quarter_{n}_mb": mb for n, mb in enumerate(quarters, 1)})


if __name__ == "__main__":
    app()
