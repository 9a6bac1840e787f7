"""The analysts' views and corridor functions, on drives that can be worked out by hand."""

import struct
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import psycopg
import pytest
from psycopg.rows import kwargs_row

from builders import START, Streets, drive, park, to_degrees, to_metres
from learning import one, refresh

STREETS = Streets.grid(5, 2)
EAST = [(0, 0), (1000, 0)]
CORRIDOR = [(200, 0), (400, 0), (600, 0), (800, 0)]
MONDAY_KMH = [18, 24, 36, 43.2, 54]  # 120, 90, 60, 50 and 40 s through the corridor
MONDAY = START.date()


@pytest.fixture(scope="module")
def learned(new_database):
    """In Kolkata, where START is 13:30, with bins of half an hour."""
    with new_database() as dsn, psycopg.connect(dsn, autocommit=True) as db:
        STREETS.load(db, "Asia/Kolkata")
        db.execute("SELECT retrace.configure(bin => '30 min')")
        for number, kmh in enumerate(MONDAY_KMH):
            drive(EAST, kmh, every=2, noise=0).insert(db, f"car {number}")
        # Monday in UTC, but Tuesday 01:30 there.
        drive(EAST, 72, every=2, noise=0, start=START + timedelta(hours=12)).insert(db, "night")
        detour = [(0, 0), (400, 0), (400, 200), (600, 200), (600, 0), (1000, 0)]
        drive(detour, every=2, noise=0, start=START + timedelta(days=2)).insert(db, "detour")
        out = drive([(0, 400), (500, 400)], 36, noise=2)
        wait = park((500, 400), 120, noise=2, start=out.end)
        on = drive([(500, 400), (1000, 400), (1000, 200)], 36, noise=2, start=wait.end)[1:]
        back = drive([(1000, 400), (0, 400)], 36, noise=2, start=START + timedelta(hours=3))
        back.y[8] += 3000
        (out + wait + on + back).insert(db, "bus")
        drive(EAST, start=START + timedelta(days=3))[:1].insert(db, "one fix")
        db.execute("SELECT retrace.add_source('fixes')")
        refresh(db)
        db.execute("SET timezone = 'America/Lima'")  # which must not matter
        yield db


@pytest.fixture
def db(learned):
    with learned.transaction(force_rollback=True):
        yield learned


def rows(db, query, parameters=None):
    return db.cursor(row_factory=kwargs_row(SimpleNamespace)).execute(query, parameters).fetchall()


def point(x, y):
    return "SRID=4326;POINT({} {})".format(*to_degrees(np.float64(x), np.float64(y)))


def road_ids(db, junctions=CORRIDOR):
    return [STREETS.road(db, *ends) for ends in pairwise(junctions)]


def test_speeds_are_filed_in_local_time(db):
    road = road_ids(db)[1]
    typical = rows(db, "SELECT * FROM retrace.road_speeds WHERE road_id = %s ORDER BY id", [road])
    assert [(row.day_name, row.local_time, row.count) for row in typical] == [
        ("Mon", time(13, 30), 5),
        ("Tue", time(1, 30), 1),
    ]
    assert [row.travel_time_s for row in typical] == pytest.approx([24, 10], rel=0.02)
    daily = rows(db, "SELECT * FROM retrace.road_speeds_daily WHERE road_id = %s ORDER BY id", [road])
    assert [(row.day, row.local_time) for row in daily] == [
        (1, datetime(2024, 5, 6, 13, 30)),
        (2, datetime(2024, 5, 7, 1, 30)),
    ]
    assert [row.speed_kmh for row in daily] == pytest.approx([30, 72], rel=0.02)


def test_congestion_is_set_against_the_roads_fast_hours(db):
    query = "SELECT * FROM retrace.road_congestion WHERE road_id = %s AND day = 1"
    [row] = rows(db, query, [road_ids(db)[1]])
    free_flow = 30 + 0.85 * (72 - 30)
    assert (row.free_flow_kmh, row.travel_time_index, row.delay_s) == pytest.approx(
        (free_flow, free_flow / 30, 24 - 200 * 3.6 / free_flow), rel=0.03
    )


def test_coverage_lists_undriven_roads_too(db):
    coverage = {row.road_id: row for row in rows(db, "SELECT * FROM retrace.road_coverage")}
    assert len(coverage) == one(db, "SELECT count(*) FROM retrace.roads")
    driven, opposite = coverage[road_ids(db)[1]], coverage[STREETS.road(db, (600, 0), (400, 0))]
    assert (driven.count, driven.share_of_week) == (6, pytest.approx(2 / (7 * 48)))
    assert (opposite.count, opposite.share_of_week, opposite.speed_kmh) == (0, 0, None)


def test_a_vehicles_day_leaves_out_jitter_and_spikes(db):
    [day] = rows(db, "SELECT * FROM retrace.vehicle_days WHERE vehicle_id = 'bus'")
    assert (day.source, day.date, day.trips, day.stops) == ("public.fixes", MONDAY, 2, 1)
    assert day.metres == pytest.approx(2200, abs=40)
    assert (day.stopped_s, day.driving_s) == pytest.approx((120, 220), abs=20)


def test_a_trip_has_local_times_and_both_ends(db):
    [trip] = rows(db, "SELECT * FROM retrace.trips WHERE vehicle_id = 'night'")
    assert (trip.date, trip.local_start) == (date(2024, 5, 7), datetime(2024, 5, 7, 1, 30))
    assert (trip.started_at, trip.duration_s) == (datetime(2024, 5, 6, 20, tzinfo=UTC), 50)
    assert trip.speed_kmh == pytest.approx(72, rel=0.02)
    assert to_metres(trip.start_lon, trip.start_lat) == pytest.approx((0, 0), abs=0.1)
    assert to_metres(trip.end_lon, trip.end_lat) == pytest.approx((1000, 0), abs=0.1)
    assert rows(db, "SELECT * FROM retrace.trips WHERE vehicle_id = 'one fix'") == []


def test_paths_are_trajectories_on_the_roads(db):
    paths = rows(
        db,
        """SELECT ST_IsValidTrajectory(geom) AS valid, ST_Length(geom::geography) - metres AS excess_m,
                  ST_M(ST_StartPoint(geom)) - date_part('epoch', started_at) AS late_s,
                  ST_Covers((SELECT ST_Buffer(ST_Collect(geom), 2e-5) FROM retrace.roads), geom) AS on_roads
           FROM retrace.trip_paths""",
    )
    assert len(paths) == 9
    assert all(
        path.valid and path.on_roads and abs(path.excess_m) < 30 and path.late_s == 0 for path in paths
    )
    query = """SELECT ST_Distance(ST_LocateAlong(geom, %s)::geography, %s::geometry::geography)
               FROM retrace.trip_paths WHERE vehicle_id = 'car 2'"""
    assert one(db, query, [START.timestamp() + 31, point(310, 0)]) < 2


def test_paths_need_no_roads(dsn):
    with psycopg.connect(dsn, autocommit=True) as db:
        drive(EAST, 36, noise=0).insert(db)
        db.execute("SELECT retrace.add_source('fixes')")
        refresh(db)
        assert one(db, "SELECT ST_Length(geom::geography) FROM retrace.trip_paths") == pytest.approx(
            1000, abs=1
        )


def track_at(*seconds):
    return b"T1" + b"".join(
        struct.pack("<diiee", t, 10**8 + 10**4 * n, 52 * 10**7, 0, 0) for n, t in enumerate(seconds)
    )


@pytest.mark.parametrize(
    "track", [b"", b"T1", b"T1" + b"\xff" * 40, track_at(0, 1e-300, 5, 10), track_at(5, 0, 5)]
)
def test_bytes_that_are_no_track_are_refused(db, track):
    with pytest.raises(psycopg.DataError, match="not a stored trip"):
        db.execute(
            "SELECT retrace._trip_path(ARRAY[%s::bytea], '{\"\"}', '-infinity', 'infinity', NULL, NULL)",
            [track],
        )


def times(db, arguments="", junctions=CORRIDOR):
    return rows(db, f"SELECT * FROM retrace.corridor_times(%s {arguments})", [road_ids(db, junctions)])


def test_corridor_times_count_only_whole_passages(db):
    night, noon = times(db)
    assert [(row.local_time, row.passages) for row in (night, noon)] == [(time(1), 1), (time(13), 5)]
    assert (noon.median_s, noon.p85_s, noon.mean_s, noon.speed_kmh, noon.length_m) == pytest.approx(
        (60, 102, 72, 30, 600), rel=0.02
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (", '2024-05-07'", [(time(1), 1)]),
        (", last_date => '2024-05-06'", [(time(13), 5)]),
        (", days => '{2, 3}'", [(time(1), 1)]),
        (", '2024-05-08', '2024-06-01'", []),
        (", bin => '15 min'", [(time(1, 30), 1), (time(13, 30), 5)]),
        (", bin => '1 day'", [(time(0), 6)]),
    ],
)
def test_corridor_times_by_local_dates_and_bins(db, arguments, expected):
    assert [(row.local_time, row.passages) for row in times(db, arguments)] == expected


@pytest.mark.parametrize(("origin", "destination"), [((200, 0), (800, 0)), ((300, 15), (690, -10))])
def test_a_corridor_is_the_usual_route_between_two_points(db, origin, destination):
    query = "SELECT retrace.corridor(%s, ST_Transform(%s::geometry, 3857))"
    assert one(db, query, [point(*origin), point(*destination)]) == road_ids(db)


def test_a_corridor_within_one_road_has_its_direction(db):
    for a, b, junctions in [(260, 340, [(200, 400), (400, 400)]), (340, 260, [(400, 400), (200, 400)])]:
        assert one(db, "SELECT retrace.corridor(%s, %s)", [point(a, 400), point(b, 400)]) == road_ids(
            db, junctions
        )


@pytest.mark.parametrize(
    ("origin", "message"),
    [
        (point(900, 0), "no trip has led"),
        ("SRID=4326;POINT(52 10)", "no road within 200 m of origin"),
        ("POINT(10 52)", "origin is not a point"),
        ("SRID=4326;POINT EMPTY", "origin is not a point"),
        ("SRID=4326;LINESTRING(10 52, 10.1 52)", "origin is not a point"),
    ],
)
def test_a_corridor_that_cannot_be_found_says_why(db, origin, message):
    with pytest.raises(psycopg.Error, match=message) as raised:
        db.execute("SELECT retrace.corridor(%s, %s)", [origin, point(300, 0)])
    assert raised.value.diag.message_hint


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("NULL", "has no roads"),
        ("'{{-5}}'", "no road -5"),
        ("'{{{0}, NULL}}'", "no road NULL"),
        ("'{{{0}, {2}}}'", "does not begin where"),
        ("'{{{0}}}', '2024-05-07', '2024-05-06'", "is after"),
        ("'{{{0}}}', days => '{{0}}'", "not a list of weekdays"),
        ("'{{{0}}}', bin => '1 month'", "a bin cannot be"),
    ],
)
def test_corridor_times_refuse_wrong_arguments(db, arguments, message):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=message):
        db.execute(f"SELECT retrace.corridor_times({arguments.format(*road_ids(db))})")


def test_a_reader_sees_single_vehicles_only_by_a_grant(db):
    questions = {
        "trips": "SELECT count(start_lon) FROM retrace.trips",
        "trip_paths": "SELECT count(geom) FROM retrace.trip_paths",
        "vehicle_days": "SELECT count(*) FROM retrace.vehicle_days",
        "traversals": "SELECT count(*) FROM retrace.corridor_times("
        f"retrace.corridor('{point(200, 0)}', '{point(800, 0)}'))",
    }
    db.execute("SET LOCAL ROLE retrace_reader")
    for view in ("road_speeds", "road_speeds_daily", "road_congestion", "road_coverage"):
        assert rows(db, f"SELECT * FROM retrace.{view}")
    for view, question in questions.items():
        with pytest.raises(psycopg.errors.InsufficientPrivilege), db.transaction():
            db.execute(question)
        db.execute(
            f"RESET ROLE; GRANT SELECT ON retrace.{view} TO retrace_reader; SET LOCAL ROLE retrace_reader"
        )
        assert one(db, question) > 0
