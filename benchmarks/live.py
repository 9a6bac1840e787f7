"""What a refresh writes for 30 seconds of a live feed, early and late in the day, with a restored copy."""

from itertools import pairwise

import pandas as pd
from benchmarks.common import Bench, Connection, Tables, load, run, table, timed

from pg_retrace.admin.roads import import_roads

HOURS = (7, 17)  # local
ROUNDS, WARM_ROUNDS = 10, 2
FEED = "INSERT INTO fixes SELECT * FROM feed WHERE ts >= %s AND ts < %s"


def fed(connection: Connection, start: pd.Timestamp, end: pd.Timestamp) -> tuple[int, int, float]:
    """The new fixes, and the bytes of WAL and seconds of processor time that refreshing them takes."""
    fixes = connection.execute(FEED, [start, end]).rowcount
    [(before,)] = connection.execute("SELECT pg_current_wal_insert_lsn()")
    seconds = timed(connection, "CALL retrace.refresh()")
    [(written,)] = connection.execute("SELECT (pg_current_wal_insert_lsn() - %s)::bigint", [before])
    return fixes, written, seconds.cpu


def measure(bench: Bench) -> Tables:
    rows = []
    for city in (city for city in bench.mapped_cities if city.name == "portland"):
        history = pd.read_parquet(city / "history.parquet")
        bench.cluster.drop_database("live")
        with bench.database("live") as connection:
            zone = import_roads(bench.cluster.dsn("live"), city / "roads.osm.pbf").timezone
            load(connection, "feed", history)
            connection.execute("""
                CREATE TABLE fixes (LIKE feed); CREATE INDEX ON fixes (vehicle_id, ts);
                SELECT retrace.add_source('fixes'), retrace.keep_restored('fixes', 'fixes_restored')""")
            now = history.ts.min().tz_convert(zone).normalize()
            for start in [now + pd.Timedelta(hours=hour) for hour in HOURS]:
                fed(connection, now, start)
                ticks = pd.date_range(start, periods=WARM_ROUNDS + ROUNDS + 1, freq="30s")
                rounds = [fed(connection, *pair) for pair in pairwise(ticks)][WARM_ROUNDS:]
                fixes, written, seconds = map(sum, zip(*rounds, strict=True))
                cells = f"{fixes / ROUNDS:.0f}", f"{written / fixes / 1000:.1f}", f"{seconds / ROUNDS:.2f}"
                rows.append([city.name, f"{start:%H:%M}", *cells])
                now = ticks[-1]
    if rows:
        yield "live-feed", table(["city", "at", "new fixes", "kB of WAL a fix", "seconds a refresh"], rows)


if __name__ == "__main__":
    run(__doc__, measure)
