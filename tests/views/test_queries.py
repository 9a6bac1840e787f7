"""Our functions and views inside the queries that analysts write, in databases as they come."""

import psycopg
import pytest
from psycopg import errors

from builders import drive
from learning import learn_town, one, refresh, rows

ARRAYS = """(SELECT vehicle_id, array_agg(ts) AS times, array_agg(geom) AS geoms FROM fixes
             GROUP BY vehicle_id) AS given"""
# Each gives a `key` that repeats, a time or another order, and a value that is computed.
RELATIONS = {
    "restore": "SELECT vehicle_id::int, ts, geom FROM retrace.restore('TABLE fixes')",
    "every": "SELECT vehicle_id::int, ts, geom FROM retrace.restore('TABLE fixes', every => '2 s')",
    "htb_kf": f"SELECT vehicle_id, ts, geom FROM {ARRAYS}, retrace.htb_kf(times, geoms)",
    "match": f"SELECT vehicle_id, ordinal, geom FROM {ARRAYS}, retrace.match(times, geoms)",
    "anomalies": f"SELECT vehicle_id, ts, trip_id FROM {ARRAYS}, retrace.detect_anomalies(times, geoms)",
    "restore_agg": """SELECT vehicle_id, ts, geom FROM (
        SELECT vehicle_id, retrace.restore_agg(retrace.fix(ts, geom)) AS restored FROM fixes GROUP BY 1
        ) AS grouped, unnest(restored)""",
    "trips": "SELECT vehicle_id::int, trip_id, start_lon FROM retrace.trips",
    "trip_paths": "SELECT vehicle_id::int, trip_id, ST_Length(geom) FROM retrace.trip_paths",
    "visits": """SELECT vehicle_id::int, entered_at::text || place_id, left_at FROM retrace.visits(
        'SELECT road_id AS place_id, ST_StartPoint(geom) AS geom FROM retrace.roads')""",
    "tdc_estimate": "SELECT day, road_id * 24 + hour_bin, speed_kmh FROM retrace.tdc_estimate",
    "road_congestion": "SELECT day, id, delay_s FROM retrace.road_congestion",
}
QUERIES = [
    "SELECT key, md5(array_agg(value ORDER BY place)::text) FROM {} GROUP BY key",
    "SELECT count(lag) FROM (SELECT lag(value) OVER (PARTITION BY key ORDER BY place) FROM {}) AS w",
    "SELECT DISTINCT ON (key) key, value FROM {} ORDER BY key, place DESC",
    "SELECT kind, count(DISTINCT value) FROM {} JOIN kinds USING (key) GROUP BY kind",
]
PLANS = [
    "RESET enable_hashjoin",
    "SET enable_hashjoin = off; SET enable_hashagg = off; SET enable_nestloop = off",
]


@pytest.fixture(scope="module")
def town(new_database):
    with new_database() as dsn, psycopg.connect(dsn, autocommit=True) as db:
        learn_town(db, vehicles=8)
        db.execute(
            "CREATE TABLE kinds AS SELECT key, key % 3 AS kind FROM generate_series(0, 50) AS key; ANALYZE"
        )
        yield dsn


@pytest.mark.parametrize("name", RELATIONS)
def test_sorts_and_joins_take_the_room_that_a_table_would(town, name):
    with psycopg.connect(town, autocommit=True) as db:
        db.execute(f"CREATE TEMP TABLE stored (key, place, value) AS {RELATIONS[name]}")
        room_kb = one(db, "SELECT pg_total_relation_size('stored') / 1024")
        db.execute(f"SET work_mem = '64kB'; SET temp_file_limit = {6 * room_kb + 4096}")
        for plan in PLANS:
            db.execute(plan)
            for query in QUERIES:
                computed = query.format(f"({RELATIONS[name]}) AS relation (key, place, value)")
                assert rows(db, computed) == rows(db, query.format("stored"))


def test_a_vehicle_far_past_the_limit_is_refused_before_it_is_read_whole(db):
    endless = (
        "SELECT 'big' AS vehicle_id, now() AS ts, NULL::geometry AS geom, generate_series(1, 1e12::bigint)"
    )
    with pytest.raises(errors.ProgramLimitExceeded, match="'big' has more than 2,000,000"):
        db.execute("SELECT * FROM retrace.restore(%s)", [endless])


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII", "LATIN9"])
def test_any_encoding_keeps_users_text(cluster, db, encoding):
    name = f"in_{encoding.lower()}"
    db.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C'")
    with psycopg.connect(
        cluster.create_database(name),
        autocommit=True,
        client_encoding=encoding.replace("SQL_ASCII", "LATIN1"),
    ) as other:
        trace = drive([(0, 0), (2000, 0)])
        trace.insert(other, "TÜ 1", table="fährten")
        query = "SELECT * FROM fährten WHERE vehicle_id = 'TÜ 1'"
        counted = f"SELECT vehicle_id, count(*) FROM retrace.restore($${query}$$) GROUP BY 1"
        assert rows(other, counted) == [("TÜ 1", len(trace))]
        assert one(other, "SELECT count(*) FROM retrace.evaluate(%s)", [query]) > 0
        with pytest.raises(errors.UndefinedTable, match="züge"):
            other.execute("SELECT * FROM retrace.restore('TABLE züge')")
        other.execute("SELECT retrace.add_source('fährten'), retrace.keep_restored('fährten', 'geprüft')")
        refresh(other)
        place = "SELECT 'Hof Süd' AS place_id, geom FROM fährten LIMIT 1"
        visited = f"SELECT place_id, vehicle_id FROM retrace.visits($${place}$$)"
        assert rows(other, visited) == [("Hof Süd", "TÜ 1")]
        assert rows(other, "SELECT vehicle_id, count(*) FROM geprüft GROUP BY 1") == [("TÜ 1", len(trace))]
