"""A vehicle's timeline: trips and stops over midnight, the user's own trips, lasting ids, and live feeds."""

import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from psycopg import errors

from builders import START, Streets, drive, park, select, to_metres
from learning import TOWN, learned, load_fleet, one, quality, rebuilt, refresh, rows
from pg_retrace.simulate.load import load_town

MIDNIGHT = datetime(2024, 5, 7, tzinfo=UTC)
OUT, BACK = [(0, 0), (3000, 0)], [(3000, 0), (3000, 200), (0, 200)]
COPY = "SELECT vehicle_id, date, fix_id, ts, position_source = 'observed' FROM clean"
COPY_IN_TRIPS = (
    """SELECT clean.vehicle_id, ts, started_at FROM clean LEFT JOIN retrace.trips USING (trip_id)"""
)
FIXES_IN_TRIPS = """SELECT fixes.vehicle_id::text, ts, (
    SELECT max(started_at) FROM retrace.trips
    WHERE vehicle_id = fixes.vehicle_id::text AND ts BETWEEN started_at AND ended_at) FROM fixes"""


@pytest.fixture
def db(db):
    Streets.grid(15, 1).load(db)
    return db


def errand(start=START, stay_s=1200, every=5):
    """300 s out, a stay, and 320 s back."""
    out = drive(OUT, 36, every, noise=2, start=start)
    stay = park(OUT[-1], stay_s, every, noise=2, start=out.end)
    return out + stay + drive(BACK, 36, every, noise=2, start=stay.end)[1:]


def learn(db, arguments=""):
    db.execute(f"SELECT retrace.add_source('fixes' {arguments}), retrace.keep_restored('fixes', 'clean')")
    refresh(db)


def view(db, name, order):
    return select(db, f"(SELECT * FROM retrace.{name} ORDER BY {order}) AS listed")


def test_parking_ends_a_trip_and_a_shorter_stop_does_not(db):
    errand().insert(db, "long")
    errand(stay_s=120).insert(db, "short")
    learn(db)
    out, back, whole = view(db, "trips", "vehicle_id, started_at")
    parking, stop = view(db, "stops", "vehicle_id")
    assert [trip.metres for trip in (out, back, whole)] == pytest.approx([3000, 3200, 6200], abs=40)
    assert (parking.parked, parking.trip_id, parking.inferred) == (True, None, False)
    assert (parking.arrived_at, parking.departed_at) == (out.ended_at, back.started_at)
    assert (stop.parked, stop.trip_id, whole.stops) == (False, whole.trip_id, 1)
    assert (parking.duration_s, stop.duration_s, whole.stopped_s) == pytest.approx((1200, 120, 120), abs=12)
    assert (parking.x, parking.y) == pytest.approx((3000, 0), abs=5)
    assert to_metres(back.start_lon, back.start_lat) == pytest.approx((3000, 0), abs=30)
    day, _ = view(db, "vehicle_days", "vehicle_id")
    assert (day.trips, day.stops, day.fixes) == (2, 1, len(errand()))
    assert (day.stopped_s, day.driving_s) == pytest.approx((1200, 620), abs=12)
    numbered = (
        "SELECT trip_id, count(*) FROM retrace.restore($$SELECT * FROM fixes WHERE vehicle_id = 'long'$$)"
    )
    assert rows(db, f"{numbered} GROUP BY 1") == [
        (1, out.fixes),
        (2, back.fixes),
        (None, day.fixes - out.fixes - back.fixes),
    ]
    assert rows(db, COPY_IN_TRIPS) == rows(db, FIXES_IN_TRIPS)


@pytest.mark.parametrize("every", [5, 60])
@pytest.mark.parametrize("before_s", [2, 150, 400, 1000, 1499, 1700])
def test_midnight_only_splits_the_sums(db, every, before_s):
    errand(START, every=every).insert(db, "day")
    errand(MIDNIGHT - timedelta(seconds=before_s), every=every).insert(db, "night")
    learn(db)

    def same(query, **tolerance):
        day, night = (
            np.array(rows(db, query.format(f"vehicle_id = '{name}'")), float) for name in ("day", "night")
        )
        assert len(day) and night == pytest.approx(day, **tolerance)

    corner_m = 2.5  # a trip's half of the corner at the parking, which only a day that sees both trips rounds
    same("SELECT metres FROM retrace.trips WHERE {}", abs=corner_m + 1 + every / 20)
    same("SELECT sum(metres) FROM retrace.vehicle_days WHERE {}", abs=corner_m + 1)
    same("SELECT duration_s, fixes, stops FROM retrace.trips WHERE {}", abs=1 + every / 20)
    same("SELECT duration_s, ST_X(geom) * 1e5 FROM retrace.stops WHERE {}", abs=1 + every / 20)
    same(
        "SELECT sum(stopped_s) / 4, sum(trips) * 9 FROM retrace.vehicle_days WHERE {}",
        abs=1,
    )
    same("SELECT ordinal, road_id, seconds / 30 FROM retrace.traversals WHERE {}", abs=0.1)
    same("SELECT ST_Length(geom::geography) FROM retrace.trip_paths WHERE {}", abs=5 + every / 2)
    same("SELECT count(DISTINCT trip_id), count(*) FROM clean WHERE {}", abs=0)
    first = one(
        db, "SELECT metres FROM retrace.vehicle_days WHERE vehicle_id = 'night' AND date = '2024-05-06'"
    )
    assert first == pytest.approx(10 * (min(before_s, 300) + max(before_s - 1500, 0)), abs=30 + 2 * every)
    assert sum(quality(db).values()) == one(db, "SELECT count(*) FROM fixes")


def test_a_silence_of_days_in_one_place_is_one_stop_and_elsewhere_none(db):
    for vehicle, resumed in (("stays", BACK), ("towed", OUT)):
        drive(OUT, 36).insert(db, vehicle)
        drive(resumed, 36, start=START + timedelta(days=3)).insert(db, vehicle)
    learn(db)
    [stop] = view(db, "stops", "arrived_at")
    assert (stop.vehicle_id, stop.parked, stop.inferred, stop.trip_id) == ("stays", True, True, None)
    assert stop.duration_s == 3 * 86_400 - 300
    assert one(db, "SELECT count(*) FROM retrace.trips") == 4


def test_max_gap_says_which_silences_are_bridged(db):
    trace = drive([*OUT, *BACK, *OUT], 20, every=30)
    trace[(trace.t < trace.t[0] + 60) | (trace.t > trace.t[0] + 500)].insert(db)
    learn(db)
    [trip] = view(db, "trips", "started_at")
    assert trip.bridged_metres == pytest.approx(480 * 20 / 3.6, rel=0.05)
    db.execute("SELECT retrace.configure(max_gap => '5 min')")
    assert one(db, "SELECT max(trip_id) FROM retrace.restore('TABLE fixes')") == 2
    refresh(db)
    assert [trip.bridged_metres for trip in view(db, "trips", "started_at")] == [0, 0]
    with pytest.raises(errors.InvalidParameterValue, match="max_gap"):
        db.execute("SELECT retrace.configure(max_gap => '1 day')")


@pytest.mark.parametrize("start", [START, MIDNIGHT - timedelta(seconds=800)])
def test_the_users_keys_cut_the_trips_and_outlast_the_rows(db, start):
    errand(start).insert(db)
    db.execute("""ALTER TABLE fixes ADD fare text; UPDATE fixes SET fare = CASE
                      WHEN fix_id <= 20 THEN 'a' WHEN fix_id <= 30 THEN 'b''; --'
                      WHEN fix_id % 9 = 0 THEN NULL WHEN fix_id BETWEEN 41 AND 340 THEN 'waits' END""")
    learn(db, ", trip => 'fare'")
    a, b, waits = view(db, "trips", "started_at")
    assert [(trip.trip_key, trip.fixes) for trip in (a, b, waits)] == [
        ("a", 20),
        ("b'; --", 10),
        ("waits", 300),
    ]
    assert [(stop.parked, stop.trip_id) for stop in view(db, "stops", "arrived_at")] == [
        (True, waits.trip_id)
    ]
    assert one(db, "SELECT sum(metres) FROM retrace.vehicle_days") == pytest.approx(6200, abs=40)
    assert one(db, "SELECT sum(metres) FROM retrace.traversals") == pytest.approx(6200, abs=40)
    keyed = "SELECT count(*) FROM retrace.restore('SELECT *, fare AS trip_key FROM fixes') WHERE trip_id > 0"
    assert rows(db, f"{keyed} GROUP BY trip_id") == [(10,), (20,), (300,)]
    assert rows(db, COPY_IN_TRIPS) == rows(db, FIXES_IN_TRIPS)

    kept = "SELECT trip_id, trip_key, started_at, ended_at, fixes, round(metres) FROM retrace.trips"
    before = rows(db, kept)
    db.execute(
        "SELECT retrace.archive_source('fixes', '2024-05-09'); TRUNCATE fixes; SELECT retrace.relearn()"
    )
    refresh(db)
    assert rows(db, kept) == before


def test_a_trip_goes_on_from_an_archived_day(db):
    errand(MIDNIGHT - timedelta(seconds=100)).insert(db)
    learn(db)
    kept = "SELECT trip_id, started_at, fixes, round(metres) FROM retrace.trips"
    before = rows(db, kept)
    db.execute("SELECT retrace.archive_source('fixes', '2024-05-07')")
    db.execute("DELETE FROM fixes WHERE ts < %s", [MIDNIGHT])
    db.execute("SELECT retrace.relearn()")
    refresh(db)
    assert len(before) == 2 and rows(db, kept) == before


def test_a_trips_id_lasts_while_its_start_does(db):
    errand().insert(db)
    db.execute("CREATE TABLE spare AS TABLE fixes; DELETE FROM fixes WHERE fix_id > 340 OR fix_id = 20")
    learn(db)
    ids = "SELECT trip_id, started_at FROM retrace.trips UNION SELECT stop_id, arrived_at FROM retrace.stops"
    before = rows(db, ids)
    db.execute("INSERT INTO fixes TABLE spare ON CONFLICT DO NOTHING")
    drive(OUT, start=START - timedelta(hours=5)).insert(db)
    refresh(db)
    db.execute("SELECT retrace.relearn()")
    refresh(db)
    assert len(before) == 3 and set(before) < set(rows(db, ids))
    assert rows(db, COPY_IN_TRIPS) == rows(db, FIXES_IN_TRIPS)


@pytest.mark.parametrize("seed", range(3))
def test_a_feed_that_comes_in_pieces_and_late_equals_a_rebuild(db, seed):
    chance = random.Random(seed)
    for number in range(3):
        for start_s in (-chance.uniform(0, 1800), 2000, chance.uniform(84_000, 86_400), 3 * 86_400):
            start = MIDNIGHT + timedelta(seconds=round(start_s))
            errand(start, chance.choice([60, 400, 1200]), chance.choice([5, 30])).insert(db, number, "spare")
    db.execute(
        "CREATE TABLE fixes (LIKE spare INCLUDING ALL); UPDATE spare SET geom = NULL WHERE fix_id % 11 = 0"
    )
    learn(db)
    times = [ts for (ts,) in rows(db, "SELECT ts FROM spare")]
    for until in [*sorted(chance.sample(times, 12)), times[-1]]:
        late = f"fix_id / 20 %% 7 <> {chance.randrange(7)} OR ts < %(until)s - interval '1 h'"
        arrived = f"SELECT * FROM spare WHERE ts <= %(until)s AND ({late})"
        db.execute(f"INSERT INTO fixes {arrived} ON CONFLICT DO NOTHING", {"until": until})
        refresh(db)
        assert learned(db) == rebuilt(db)
        assert rows(db, COPY_IN_TRIPS) == rows(db, FIXES_IN_TRIPS)
    incremental = rows(db, COPY)
    db.execute("DROP TABLE clean; SELECT retrace.keep_restored('fixes', 'clean')")
    refresh(db)
    assert rows(db, COPY) == incremental


def test_a_new_fix_rewrites_only_the_end_of_its_day(db):
    load_town(db.info.dsn, TOWN)
    load_fleet(db, vehicles=4, days=1, table="spare")
    db.execute("CREATE TABLE fixes AS SELECT * FROM spare WHERE ts < '2024-05-06 17:00Z'")
    learn(db)
    following = """INSERT INTO fixes SELECT * FROM spare WHERE vehicle_id = 1
                   AND ts > (SELECT max(ts) FROM fixes WHERE vehicle_id = 1) ORDER BY ts LIMIT %s"""
    db.execute(following, [12])
    refresh(db)
    db.execute(following, [3])
    with db.transaction():
        refresh(db)
        written = """SELECT relname, n_tup_ins + n_tup_upd + n_tup_del
                     FROM pg_stat_xact_all_tables JOIN pg_class USING (relname)
                     WHERE relpersistence = 'p' AND schemaname <> 'pg_catalog' AND relid > 16384"""
        before = dict(db.execute(written))
        db.execute(following, [1])
        refresh(db)
        after = dict(db.execute(written))
    assert one(db, "SELECT count(*) FROM clean WHERE vehicle_id = '1'") > 500
    grown = {table: count - before[table] for table, count in after.items()}
    assert grown["clean"] and {table: count for table, count in grown.items() if count > 12} == {}


def test_a_table_laid_out_as_traccars_needs_one_call(db):
    db.execute("SELECT retrace.configure('Asia/Tokyo')")
    errand(datetime(2024, 5, 6, 14, 58, tzinfo=UTC)).insert(db, "7")
    learn(db)
    expected = learned(db), rows(db, "SELECT ts, geom, round(speed_kmh), speed_source FROM clean")
    db.execute("""
        SELECT retrace.remove_source('fixes'); DROP TABLE clean;
        CREATE TABLE spare AS
        SELECT fix_id AS id, 7 AS deviceid, ts AT TIME ZONE 'UTC' AS fixtime, ST_Y(geom) AS latitude,
               ST_X(geom) AS longitude, (speed_kmh / 1.852)::real AS speed, 0::float8 AS accuracy FROM fixes;
        CREATE TABLE tc_positions (LIKE spare);
        SELECT retrace.add_source('tc_positions', vehicle => 'deviceid', ts => 'fixtime', timezone => 'UTC',
            lon => 'longitude', lat => 'latitude', speed => 'speed', speed_unit => 'knots',
            accuracy_m => 'accuracy');
        SELECT retrace.keep_restored('tc_positions', 'clean')""")
    for role, ids in (("origin", "id < 10"), ("replica", "id BETWEEN 10 AND 40"), ("origin", "id > 40")):
        db.execute(
            f"SET session_replication_role = {role}; INSERT INTO tc_positions SELECT * FROM spare WHERE {ids}"
        )
        db.execute("RESET session_replication_role")
        refresh(db)
    assert (learned(db), rows(db, "SELECT ts, geom, round(speed_kmh), speed_source FROM clean")) == expected
    query = "SELECT deviceid AS vehicle_id, fixtime AT TIME ZONE 'UTC' AS ts, longitude, latitude FROM spare"
    assert rows(db, f"SELECT ts, geom FROM retrace.restore($${query}$$)") == rows(
        db, "SELECT ts, geom FROM fixes"
    )


@pytest.mark.parametrize(
    "arguments",
    [
        "lon => 'x'",
        "speed => 'speed_kmh'",
        "speed => 'speed_kmh', speed_unit => 'mach'",
        "timezone => 'Mars'",
    ],
)
def test_arguments_that_do_not_fit_together_are_refused(db, arguments):
    errand().insert(db)
    with pytest.raises(errors.InvalidParameterValue):
        db.execute(f"SELECT retrace.add_source('fixes', {arguments})")


@pytest.mark.parametrize("start", [START, MIDNIGHT - timedelta(seconds=400)])
@pytest.mark.parametrize(
    ("rest_s", "is_silent", "trips"), [(14400, True, 1), (600, False, 1), (1000, False, 2)]
)
def test_a_key_that_comes_again_is_judged_alike_by_day_and_by_night(db, start, rest_s, is_silent, trips):
    errand(start, rest_s, every=20).insert(db)
    resting = f"ts - '{start}' BETWEEN '301 s' AND '{299 + rest_s} s'"
    db.execute("ALTER TABLE fixes ADD trip_key text DEFAULT 'job'")
    db.execute(f"UPDATE fixes SET trip_key = NULL WHERE {resting}")
    if is_silent:
        db.execute(f"DELETE FROM fixes WHERE {resting}")
    learn(db)
    assert one(db, "SELECT count(*) FROM retrace.trips") == trips
    assert one(db, "SELECT count(DISTINCT trip_id) FROM retrace.restore('TABLE fixes')") == trips
    assert one(db, "SELECT sum(metres) FROM retrace.trips") == pytest.approx(6200, abs=100)


def test_keys_that_come_later_leave_archived_trips_alone(db):
    out = drive(OUT, 36, 10, start=MIDNIGHT - timedelta(hours=1))
    night = park(OUT[-1], 7200, 60, noise=2, start=out.end)
    (out + night + drive(BACK, 36, 10, start=night.end)[1:]).insert(db)
    learn(db)
    db.execute("""SELECT retrace.archive_source('fixes', '2024-05-07');
                  DELETE FROM fixes WHERE ts < '2024-05-07Z';
                  ALTER TABLE fixes ADD fare text; UPDATE fixes SET fare = 'x' WHERE speed_kmh > 0;
                  SELECT retrace.add_source('fixes', trip => 'fare')""")
    for _ in range(2):
        db.execute("SELECT retrace.relearn()")
        refresh(db)
    assert [trip.trip_key for trip in view(db, "trips", "started_at")] == [None, "x"]


@pytest.mark.parametrize("start", [START, MIDNIGHT - timedelta(seconds=500)])
def test_two_devices_under_one_id_keep_their_own_trips(db, start):
    drive([(0, 0), (3000, 0), (3000, 200), (0, 200), (0, 0), (3000, 0)], 30, 10, start=start).insert(db)
    drive([(0, 20000), (9000, 20000)], 30, 10, start=start + timedelta(seconds=203)).insert(db)
    learn(db)
    # The first one's last fix is 67 m before its end.
    assert [trip.metres for trip in view(db, "trips", "started_at")] == pytest.approx([9333, 9000], abs=60)
    assert rows(db, "SELECT trip_id, count(*) FROM clean GROUP BY 1") == rows(
        db, "SELECT trip_id, fixes FROM retrace.trips"
    )


def test_a_new_zone_moves_a_trip_that_both_days_had_seen(db):
    errand(MIDNIGHT - timedelta(seconds=900)).insert(db)
    learn(db)
    db.execute("SELECT retrace.configure('Europe/Berlin')")
    refresh(db)
    assert len(view(db, "trips", "started_at")) == 2
    assert learned(db) == rebuilt(db)


@pytest.mark.parametrize("triggers", ["true", "false"])
@pytest.mark.parametrize("archives_early", [True, False])
def test_a_day_that_has_stopped_growing_is_stored_whole_and_can_be_archived(db, triggers, archives_early):
    archive = "SELECT retrace.archive_source('fixes', '2024-05-07')"
    errand()[:40].insert(db)
    learn(db, f", triggers => {triggers}")
    errand()[40:].insert(db)
    refresh(db)
    if archives_early:
        db.execute(archive)
    errand(START + timedelta(days=2)).insert(db)
    refresh(db)
    db.execute(archive)
    refresh(db)
    assert rows(db, "SELECT date FROM retrace._track_bytes WHERE route IS NULL") == []
    assert len(view(db, "trips", "started_at")) == 4


def test_a_correction_made_during_a_refresh_reaches_the_copy(db):
    errand()[:-5].insert(db)
    learn(db)
    errand()[-5:].insert(db)
    db.execute("CALL retrace._take_steps('survey', until => 'work')")
    db.execute("UPDATE fixes SET speed_kmh = 38 WHERE fix_id = 10")
    db.execute("CALL retrace._take_steps('work')")
    refresh(db)
    assert one(db, "SELECT speed_kmh FROM clean WHERE fix_id = 10") == 38


@pytest.mark.parametrize("zone", ["", ", timezone => 'America/Chicago'"])
def test_the_last_time_there_is_fails_no_writer(db, zone):
    errand().insert(db)
    db.execute("ALTER TABLE fixes ALTER ts TYPE timestamp; SELECT retrace.configure('America/New_York')")
    learn(db, zone)
    db.execute("INSERT INTO fixes (vehicle_id, ts) VALUES ('x', '294276-12-31 23:59:59')")
    refresh(db)
    assert one(db, "SELECT fixes_without_time FROM retrace.sources") == 1


def test_a_deletion_beside_dates_that_are_read_again_reaches_the_day_before(db):
    db.execute("""CREATE TABLE fixes (fix_id bigserial, vehicle_id text, ts timestamptz,
                                      geom geometry(Point, 4326), speed_kmh float8) PARTITION BY RANGE (ts);
                  CREATE TABLE a PARTITION OF fixes FOR VALUES FROM ('2024-05-01Z') TO ('2024-05-09Z');
                  CREATE TABLE b PARTITION OF fixes FOR VALUES FROM ('2024-05-09Z') TO ('2024-05-12Z')""")
    errand(MIDNIGHT - timedelta(seconds=150)).insert(db)
    errand(MIDNIGHT + timedelta(hours=60)).insert(db, "other")
    learn(db)
    db.execute("DELETE FROM fixes WHERE vehicle_id = 'car' AND ts >= '2024-05-07Z'")
    db.execute("VACUUM FULL b")
    refresh(db)
    assert learned(db) == rebuilt(db)
