"""The SQL forms of restore: what they take, and what comes back."""

from datetime import timedelta
from itertools import pairwise

import numpy as np
import psycopg
import pytest

from builders import START, Streets, drive, select
from learning import one
from scenes import TOUR, after, assert_speeds, learn

HOLE = slice(6, 9)
RESTORE = "retrace.restore('TABLE fixes')"


@pytest.fixture
def trace(db, grid):
    """In the table `fixes`: three fixes lost, a speed lost, and a spike."""
    holed = drive(TOUR)
    holed.x[HOLE] = holed.speed_kmh[HOLE] = holed.speed_kmh[12] = np.nan
    holed.y[20] += 2000
    holed.insert(db)
    return holed


def restore(db, query, arguments=""):
    return select(db, f"retrace.restore(%s {arguments})", [query])


def test_columns_say_what_was_observed_restored_and_replaced(db, grid, trace):
    rows = select(db, RESTORE)
    assert rows[0]._fields[:-2] == (
        "vehicle_id", "trip_id", "fix_id", "ordinal", "ts", "geom", "speed_kmh", "heading_deg", "road_id",
        "position_source", "speed_source", "radius_m", "rejected_geom", "rejected_speed_kmh",
    )  # fmt: skip
    assert [row[:4] for row in rows] == [("car", 1, n, n) for n in range(1, len(trace) + 1)]
    sources = {n: (row.position_source, row.speed_source) for n, row in enumerate(rows)}
    assert {n: pair for n, pair in sources.items() if pair != ("observed", "observed")} == {
        **dict.fromkeys([6, 7, 8], ("road", "road")), 12: ("observed", "road"), 20: ("spike", "observed"),
    }  # fmt: skip
    assert [n for n, row in enumerate(rows) if row.radius_m] == [6, 7, 8, 20]
    assert [row.rejected_geom for row in rows if row.rejected_geom] == [
        one(db, "SELECT geom FROM fixes WHERE fix_id = 21")
    ]
    assert {row.road_id for row in rows[HOLE]} == {grid.road(db, (400, 0), (600, 0))}
    assert trace.errors(rows).max() < 25
    assert_speeds(rows)
    assert [rows[n].heading_deg for n in (3, 7, 19)] == pytest.approx([90, 90, 270], abs=15)


@pytest.mark.parametrize("function", ["htb_kf", "htb_restore_position", "htb_restore_velocity"])
def test_array_forms_agree_with_the_query_form(db, trace, function):
    assert [row[:-2] for row in trace.call(db, function)] == [row[3:-2] for row in select(db, RESTORE)]


def test_array_forms_take_headings_and_do_without_speeds(db, trace):
    rows = select(
        db,
        "(SELECT array_agg(ts) AS times, array_agg(geom) AS points,"
        " array_agg(CASE WHEN fix_id = 3 THEN 91.5::float8 END) AS headings"
        " FROM fixes) AS given, retrace.htb_kf(times, points, heading_deg => headings)",
    )
    assert rows[2].heading_deg == 91.5
    assert {row.speed_source for row in rows} == {"road"}
    assert_speeds(rows, rel=0.35)


def test_nothing_in_nothing_out(db, trace):
    assert restore(db, "SELECT * FROM fixes WHERE false") == []
    for function in ("htb_kf", "match", "detect_anomalies"):
        for empty in ("NULL", "'{}'"):
            assert select(db, f"retrace.{function}({empty}::timestamptz[], {empty}::geometry[])") == []
    rows = restore(db, "SELECT vehicle_id, ts, NULL::geometry AS geom FROM fixes", ", every => '1 s'")
    assert [(row.geom, row.position_source) for row in rows] == [(None, "missing")] * len(trace)


def test_single_position_beside_lag_and_lead(db, grid):
    trace = drive([(100, 0), (600, 0), (600, 400)], every=15)
    trace.insert(db)
    rows = select(
        db,
        """(SELECT retrace.htb_restore_position(
                lag(geom) OVER w, lag(ts) OVER w, lead(geom) OVER w, lead(ts) OVER w, ts) AS geom
            FROM fixes WINDOW w AS (ORDER BY ts)) AS between_neighbours""",
    )
    assert (rows[0].geom, rows[-1].geom) == (None, None)
    assert trace[1:-1].errors(rows[1:-1]).max() < 30  # a straight line misses the corner by 118 m


def test_single_position_needs_two_fixes_within_2_hours(db, grid):
    query = """SELECT retrace.htb_restore_position(
                   ST_Point(10.001, 52, 4326), %(start)s,
                   ST_Point(10.005, 52, 4326), %(start)s + %(gap)s * interval '1 s',
                   %(start)s + %(at)s * interval '1 s')"""
    assert one(db, query, {"start": START, "gap": 7200, "at": 450})
    assert one(db, query, {"start": START, "gap": 7201, "at": 450}) is None
    assert one(db, query, {"start": START, "gap": 60, "at": 600}) is None
    ends = [one(db, query, {"start": START, "gap": 60, "at": at}) for at in (0, 60)]
    assert ends == list(
        db.execute("SELECT ST_Point(10.001, 52, 4326), ST_Point(10.005, 52, 4326)").fetchone()
    )


def test_single_speed_reads_the_cube_by_direction_and_hour(db, grid):
    street, noon = [(100, 0), (700, 0)], START + timedelta(hours=4)
    learn(
        db,
        [drive(street, kmh=20, seed=seed) for seed in range(10)]
        + [drive(street[::-1], kmh=60, seed=seed) for seed in range(10)]
        + [drive(street, kmh=45, start=noon, seed=seed) for seed in range(10)],
    )

    def speed(ts=START, heading=None, geom="ST_Point(10.0044, 52, 4326)"):
        return one(
            db, f"SELECT retrace.htb_restore_velocity({geom}, %s::timestamptz, %s::float8)", [ts, heading]
        )

    assert [speed(heading=90), speed(heading=270), speed(noon, 90)] == pytest.approx([20, 60, 45], rel=0.15)
    assert speed(heading=90) < speed() < speed(heading=270)
    assert speed(geom="ST_Transform(ST_Point(10.0044, 52, 4326), 3857)") == speed()
    assert speed(geom="ST_Point(10.0044, 52, 4326)::geography::geometry", heading=-1) == speed()
    for nowhere in (
        "ST_Point(11, 52, 4326)",
        "NULL::geometry",
        "ST_Point('NaN', 52, 4326)",
        "'SRID=4326;POINT EMPTY'::geometry",
    ):
        assert speed(geom=nowhere) is None
    assert speed(None) is speed("infinity") is None


def test_every_adds_rows_on_a_regular_clock_inside_trips(db, grid):
    first = drive(TOUR, every=7, start=START + timedelta(seconds=3))
    (first + drive(TOUR, every=7, start=after(first, 7300))).insert(db)
    rows = select(db, "retrace.restore('TABLE fixes', every => '10 s')")
    assert [row.fix_id for row in rows if row.ordinal] == list(range(1, 2 * len(first) + 1))
    assert all(a.ts < b.ts for a, b in pairwise(rows))
    for trip in (1, 2):
        seconds = [row.ts.timestamp() for row in rows if row.trip_id == trip]
        assert [t for t in seconds if t % 10 == 0] == [
            t for t in range(int(seconds[0]), int(seconds[-1]) + 1) if t % 10 == 0
        ]
    added = [row for row in rows if row.ordinal is None]
    assert {(row.fix_id, row.position_source, row.speed_source, row.rejected_geom) for row in added} == {
        (None, "road", "road", None)
    }
    assert_speeds(added, rel=0.25)


def test_every_below_a_second_keeps_exact_times(db, trace):
    rows = select(db, "retrace.restore('TABLE fixes', every => '0.1 s')")
    assert [row.ts for row in rows] == [START + timedelta(milliseconds=100 * n) for n in range(1251)]


def test_rows_join_back_by_fix_id_and_ordinal(db, trace):
    query = f"""SELECT vehicle_id, ts, geom, {2**63 - 1} - nullif(fix_id, 1) AS fix_id
                FROM fixes ORDER BY ts DESC"""
    rows = restore(db, query)
    assert [row.ordinal for row in rows] == list(range(len(trace), 0, -1))
    assert [row.fix_id for row in rows] == [None] + [2**63 - 1 - n for n in range(2, len(trace) + 1)]
    assert {row.fix_id for row in restore(db, "SELECT vehicle_id, ts, geom FROM fixes")} == {None}


@pytest.mark.parametrize(
    "geom",
    [
        "geom",
        "ST_Transform(geom, 3857)",
        "ST_Transform(geom, 25832)",
        "ST_Transform(geom, 4258)",
        "ST_Force3D(geom, fix_id / 3.0)",
        "ST_Force3DM(geom, fix_id / 7.0)",
        "ST_Transform(ST_Force4D(geom, 0, fix_id), 32632)",
        "geom::geography",
    ],
)
def test_observed_values_come_back_bit_for_bit_in_any_srid(db, trace, geom):
    expected = select(db, RESTORE)
    db.execute(
        f"CREATE TABLE given AS SELECT fix_id, vehicle_id, ts + interval '123457 us' AS ts, {geom} AS geom,"
        " speed_kmh + pi() / fix_id AS speed_kmh,"
        " CASE WHEN fix_id < 5 THEN 90 + 1 / pi() END AS heading_deg FROM fixes"
    )
    [(unchanged, srids)] = db.execute("""
        SELECT count(*) FILTER (WHERE r.ts = g.ts
            AND (g.geom IS NULL OR ST_AsEWKB(coalesce(r.rejected_geom, r.geom)) = ST_AsEWKB(g.geom::geometry))
            AND (g.speed_kmh IS NULL OR float8send(r.speed_kmh) = float8send(g.speed_kmh))
            AND (g.heading_deg IS NULL OR float8send(r.heading_deg) = float8send(g.heading_deg))),
            count(DISTINCT ST_SRID(r.geom))
        FROM retrace.restore('TABLE given') AS r JOIN given AS g USING (fix_id)""")
    assert (unchanged, srids) == (len(trace), 1)
    rows = select(
        db, "(SELECT ST_Transform(geom, 4326) AS geom FROM retrace.restore('TABLE given')) AS moved"
    )
    assert [row.x for row in rows] == pytest.approx([row.x for row in expected], abs=3)
    assert [row.y for row in rows] == pytest.approx([row.y for row in expected], abs=3)


@pytest.mark.parametrize(
    ("point", "source"),
    [
        ("ST_Point(1e30, 1e30, 32632)", "invalid"),
        ("ST_Point('Infinity', 0, 32632)", "invalid"),
        ("ST_Point(1e6, 'NaN', 32632)", "invalid"),
        ("'POINT EMPTY'::geometry", "road"),
        ("'SRID=32632;POINT EMPTY'::geometry", "invalid"),
        ("'SRID=32632;GEOMETRYCOLLECTION EMPTY'::geometry", "road"),
    ],
)
def test_one_point_without_a_place_does_not_fail_the_call(db, trace, point, source):
    geom = f"CASE WHEN fix_id = 3 THEN {point} ELSE ST_Transform(geom, 32632) END"
    rows = restore(db, f"SELECT vehicle_id, ts, {geom} AS geom FROM fixes")
    assert [row.position_source for row in rows[1:4]] == ["observed", source, "observed"]
    assert rows[2].geom


def test_timestamp_without_zone_is_read_in_the_configured_zone(db, trace):
    db.execute("SELECT retrace.configure(timezone => 'Asia/Tokyo')")
    db.execute("SET timezone = 'America/Lima'")
    rows = restore(db, "SELECT vehicle_id, ts AT TIME ZONE 'Asia/Tokyo' AS ts, geom FROM fixes")
    assert [row.ts.timestamp() for row in rows] == list(trace.t)


def test_times_that_are_no_instant(db, trace):
    db.execute("UPDATE fixes SET ts = ('{NULL,infinity,-infinity}'::timestamptz[])[fix_id] WHERE fix_id <= 3")
    rows = db.execute(
        f"SELECT ts::text, geom, rejected_geom IS NOT NULL FROM {RESTORE}"
        " WHERE position_source = 'no_time' ORDER BY fix_id"
    )
    assert rows.fetchall() == [(None, None, True), ("infinity", None, True), ("-infinity", None, True)]


@pytest.mark.parametrize(
    "vehicle", ["md5(n::text)::uuid", "n", "n / 2.0", "'it''s \"ü\", {' || n", "nullif(n, 2)"]
)
def test_any_kind_of_vehicle_id(db, trace, vehicle):
    alone = select(db, RESTORE)
    rows = restore(
        db, f"SELECT {vehicle} AS vehicle_id, ts, geom, speed_kmh FROM fixes, generate_series(1, 3) AS n"
    )
    names = [
        name
        for (name,) in db.execute(
            f'SELECT ({vehicle})::text COLLATE "C" FROM generate_series(1, 3) AS n ORDER BY 1'
        )
    ]
    assert [(row.vehicle_id, row.trip_id, row.geom) for row in rows] == [
        (name, 1, row.geom) for name in names for row in alone
    ]


def test_query_runs_as_written_under_the_callers_search_path(db, trace):
    expected = select(db, RESTORE)
    db.execute("CREATE SCHEMA fleet; ALTER TABLE fixes SET SCHEMA fleet; CREATE DOMAIN fleet.kmh AS numeric")
    query = """WITH mine AS (TABLE fixes)
               SELECT fix_id::int, vehicle_id, ts, geom, speed_kmh::kmh,
                      'x' AS name, 7 AS ordinal, 1 AS points FROM mine"""
    db.execute("SET search_path = fleet")
    for ending in ("", ";\n", " -- a comment"):
        rows = db.execute("SELECT * FROM retrace.restore(%s)", [query + ending]).fetchall()
        assert rows == [row[:-2] for row in expected]


def test_results_do_not_depend_on_the_batch(db, grid):
    lengths = [3000, 1, 9000, 2, 700]
    laps = drive([(0, 0), *[(800, 0), (800, 800), (0, 800), (0, 0)] * 160])
    laps.x[::3] = np.nan
    for number, length in enumerate(lengths):
        laps[number : number + length].insert(db, str(number))
    question = "SELECT vehicle_id, trip_id, fix_id, ST_X(geom), ST_Y(geom), road_id FROM retrace.restore(%s)"
    together = db.execute(question, ["TABLE fixes"]).fetchall()
    apart = [
        row
        for n in range(5)
        for row in db.execute(question, [f"SELECT * FROM fixes WHERE vehicle_id = '{n}'"])
    ]
    assert len(together) == sum(lengths)
    assert [row[:3] + row[5:] for row in together] == [row[:3] + row[5:] for row in apart]
    np.testing.assert_allclose(
        *(np.array([row[3:5] for row in rows], float) for rows in (together, apart)), rtol=0, atol=1e-7
    )


@pytest.mark.parametrize("roads", [None, (10.5, 52), (-70, -30)], ids=["none", "next town", "far away"])
def test_without_roads_motion_alone_restores(db, roads):
    if roads:
        Streets.grid(origin=roads).load(db)
    trace = drive([(0, 0), (1500, 0)])
    trace.x[HOLE] = trace.speed_kmh[HOLE] = np.nan
    rows = trace.call(db, "htb_kf")
    assert {(row.position_source, row.speed_source) for row in rows[HOLE]} == {("motion", "motion")}
    assert {row.road_id for row in rows} == {None}
    assert trace.errors(rows).max() < 25
    assert_speeds(rows)
    assert one(db, "SELECT retrace.htb_restore_velocity(ST_Point(10, 52, 4326), now())") is None


def test_a_reader_restores_only_what_it_may_read_and_writes_nothing(db, trace):
    expected = select(db, RESTORE)
    db.execute("SET ROLE retrace_reader")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="fixes"):
        select(db, RESTORE)
    assert trace.call(db, "htb_kf") and trace.call(db, "match") and trace.call(db, "detect_anomalies")
    db.execute("RESET ROLE; GRANT SELECT ON fixes TO retrace_reader; SET ROLE retrace_reader")
    db.execute("SET default_transaction_read_only = on")
    assert select(db, RESTORE) == expected


def test_calls_stay_out_of_parallel_workers(db, trace):
    db.execute(
        "SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0"
    )
    for _ in range(2):
        assert len(select(db, RESTORE)) == len(trace)
        assert one(db, "SELECT count(retrace.htb_restore_velocity(geom, ts)) FROM fixes") == len(trace) - 4


def test_points_on_the_prime_meridian_fit_their_srid(db):
    Streets.grid(origin=(0, 51.48)).load(db)
    rows = db.execute("""
        SELECT position_source FROM retrace.htb_kf(
            '{2024-05-06 08:00:00Z, 2024-05-06 08:00:05Z, 2024-05-06 08:00:10Z}',
            ARRAY[NULL, ST_Point(0, 51.4801, 4326), ST_Point(0, 51.4805, 4326)])""")
    assert [source for (source,) in rows] == ["motion", "observed", "observed"]
