"""`restore` and the computed views inside sorts, windows and joins, beside a table of the same rows."""

import time

from benchmarks.common import REPEATS, Bench, Connection, Tables, quickest, run, table, timed

ROWS = 200_000
# Each has a vehicle_id, a time and a geometry.
RELATIONS = {
    "`restore`": "SELECT vehicle_id, ts, geom FROM retrace.restore('TABLE question')",
    "`trip_paths`": "SELECT vehicle_id, started_at AS ts, geom FROM retrace.trip_paths",
}
QUERIES = {
    "`ST_MakeLine(geom ORDER BY ts)`": "SELECT ST_MakeLine(geom ORDER BY ts) FROM {} GROUP BY vehicle_id",
    "`lag() OVER`": "SELECT lag(geom) OVER (PARTITION BY vehicle_id ORDER BY ts) FROM {}",
    "`percentile_cont`": """SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY ST_XMin(geom)) FROM {}
                            GROUP BY vehicle_id""",
    "`DISTINCT ON`": "SELECT DISTINCT ON (vehicle_id) geom FROM {} ORDER BY vehicle_id, ts DESC",
    "a join with `GROUP BY`": """SELECT count(DISTINCT ST_XMin(geom)) FROM {} JOIN vehicles USING (vehicle_id)
                                 GROUP BY depot""",
}
PREPARE = f"""
    CREATE TEMP TABLE question AS SELECT * FROM history ORDER BY vehicle_id, ts LIMIT {ROWS};
    CREATE TEMP TABLE vehicles AS
    SELECT DISTINCT vehicle_id::text, hashtext(vehicle_id::text) % 3 AS depot FROM history;
    ANALYZE question, vehicles; SET work_mem = '4MB'"""


def written_mb(connection: Connection) -> float:
    """In temporary files, so far."""
    connection.execute("SELECT pg_stat_force_next_flush()")
    time.sleep(0.1)
    [(written,)] = connection.execute(
        "SELECT temp_bytes FROM pg_stat_database WHERE datname = current_database()"
    )
    return written / 1e6


def cost(connection: Connection, query: str) -> tuple[float, float]:
    """Seconds of processor time, and megabytes of temporary files."""
    before = written_mb(connection)
    seconds = quickest(timed(connection, f"SELECT count(q) FROM ({query}) AS q") for _ in range(REPEATS))
    return seconds.cpu, (written_mb(connection) - before) / REPEATS


def measure(bench: Bench) -> Tables:
    rows = []
    for city in bench.mapped_cities[:1]:
        with bench.city(city) as connection:
            connection.execute(PREPARE)
            for name, relation in RELATIONS.items():
                connection.execute(f"DROP TABLE IF EXISTS stored; CREATE TEMP TABLE stored AS {relation}")
                connection.execute("ANALYZE stored")
                call_s, _ = cost(connection, relation)
                for label, query in QUERIES.items():
                    ours_s, ours_mb = cost(connection, query.format(f"({relation}) AS computed"))
                    table_s, table_mb = cost(connection, query.format("stored"))
                    ratio = ours_s / (call_s + table_s)
                    rows.append([city.name, name, label, f"{ratio:.2f}", f"{ours_mb:.0f}", f"{table_mb:.0f}"])
    if rows:
        header = [
            "city",
            "rows of",
            "inside",
            "time, over the call's and the table's",
            "temporary MB",
            "the table's",
        ]
        yield "queries", table(header, rows)


if __name__ == "__main__":
    run(__doc__, measure)
