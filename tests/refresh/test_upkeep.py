"""Settings, new roads, erasure, archiving and the restored copy."""

from datetime import timedelta

import psycopg
import pytest
from psycopg import errors

from builders import START, Streets, drive
from learning import answers, learn_town, learned, one, quality, refresh, rows

FAR = 20_000


def two_villages(db, new_junction=False):
    streets = Streets()
    for x in (0, FAR):
        streets.way([(x, 0), (x + 200, 0), (x + 400, 0), (x + 600, 0)])
        streets.way([(x + 200, 0), (x + 200, 200)])
    if new_junction:
        streets.way([(FAR + 400, 0), (FAR + 400, 200)])
    streets.load(db)


def learn_two_villages(db):
    two_villages(db)
    drive([(0, 0), (600, 0)]).insert(db, "west")
    drive([(FAR, 0), (FAR + 600, 0)]).insert(db, "east")
    db.execute("SELECT retrace.add_source('fixes')")
    refresh(db)


def passages(db, vehicle):
    return rows(db, f"SELECT * FROM retrace.traversals WHERE vehicle_id = '{vehicle}'")


@pytest.mark.parametrize(
    "setting", ["timezone => 'Mars/Olympus'", "timezone => '+02'", "bin => '7 min'", "bin => '2 h'"]
)
def test_a_bad_setting_is_refused(db, setting):
    with pytest.raises(errors.InvalidParameterValue) as caught:
        db.execute(f"SELECT retrace.configure({setting})")
    assert caught.value.diag.message_hint


def test_new_settings_refile_the_cube_at_once(db):
    learn_two_villages(db)
    db.execute("SELECT retrace.configure(bin => '15 min'), retrace.configure('pacific/honolulu')")
    assert rows(db, "SELECT timezone, bin, timezone_is_set FROM retrace.settings") == [
        ("Pacific/Honolulu", timedelta(minutes=15), True)
    ]
    assert rows(db, "SELECT DISTINCT day, hour_bin FROM retrace.tdc") == [(7, 22 * 4)]


def test_a_new_extract_keeps_what_is_far_from_the_change_and_relearns_the_rest(db):
    learn_two_villages(db)
    west, east = passages(db, "west"), passages(db, "east")
    two_villages(db)
    refresh(db)
    assert passages(db, "east") == east
    two_villages(db, new_junction=True)
    assert not one(db, "SELECT up_to_date FROM retrace.status")
    refresh(db)
    assert passages(db, "west") == west
    assert (len(east), len(passages(db, "east"))) == (2, 3)
    assert one(db, "SELECT count(*) FROM retrace.tdc JOIN retrace.roads USING (road_id)") == 5
    assert one(db, "SELECT count(*) FROM retrace.tdc") == 5


def test_roads_may_come_after_the_fixes_and_go_again(db):
    drive([(0, 0), (600, 0)]).insert(db)
    drive([(0, FAR), (600, FAR)]).insert(db, "elsewhere")
    db.execute("SELECT retrace.add_source('fixes')")
    refresh(db)
    without_roads = learned(db)
    two_villages(db)
    refresh(db)
    assert set(quality(db)) == {"learned", "off_road"}
    db.execute("TRUNCATE retrace.roads")
    refresh(db)
    assert learned(db) == without_roads


def test_a_forgotten_vehicle_leaves_no_trace_and_is_not_learned_again(db):
    learn_town(db)
    with db.transaction(force_rollback=True):
        db.execute("DELETE FROM fixes WHERE vehicle_id = 2")
        refresh(db)
        never_seen = learned(db), answers(db), one(db, "SELECT md5(model) FROM retrace._fitted")
    everything = learned(db)
    fixes = one(db, "SELECT count(*) FROM fixes WHERE vehicle_id = 2")
    assert one(db, "SELECT retrace.forget_vehicle(2)") == fixes
    assert (learned(db), answers(db), one(db, "SELECT md5(model) FROM retrace._fitted")) == never_seen
    db.execute("UPDATE fixes SET ts = ts; SELECT retrace.relearn()")
    refresh(db)
    assert learned(db) == never_seen[0]
    db.execute("DELETE FROM retrace.forgotten_vehicles; SELECT retrace.relearn('fixes')")
    refresh(db)
    assert learned(db) == everything


def test_a_vehicle_can_be_forgotten_in_one_source_and_the_last_one_takes_the_model_along(db):
    learn_two_villages(db)
    db.execute("CREATE TABLE other AS SELECT * FROM fixes WHERE vehicle_id = 'west'")
    db.execute("SELECT retrace.add_source('other')")
    refresh(db)
    db.execute("SELECT retrace.forget_vehicle('west', 'fixes'), retrace.forget_vehicle('east')")
    assert rows(db, "SELECT DISTINCT source_id, vehicle_id FROM retrace.traversals") == [(2, "west")]
    db.execute("SELECT retrace.remove_source('other')")
    assert not any(learned(db).values())
    assert one(db, "SELECT count(*) FROM retrace._fitted") == 0


def test_archived_days_outlive_their_rows_and_follow_new_roads(db):
    learn_two_villages(db)
    drive([(0, 0), (600, 0)], start=START + timedelta(days=1)).insert(db, "later")
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="not learned yet"):
        db.execute("SELECT retrace.archive_source('fixes', '2024-05-08')")
    refresh(db)
    before = learned(db)
    db.execute("SELECT retrace.archive_source('fixes', '2024-05-07')")
    db.execute("DELETE FROM fixes WHERE vehicle_id <> 'later'")
    refresh(db)
    assert learned(db) == before
    two_villages(db, new_junction=True)
    db.execute("TRUNCATE fixes; SELECT retrace.relearn()")
    refresh(db)
    assert [len(passages(db, vehicle)) for vehicle in ("west", "east", "later")] == [2, 3, 0]
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="time zone cannot change"):
        db.execute("SELECT retrace.configure('Asia/Tokyo')")


@pytest.mark.parametrize(
    ("source", "late"),
    [
        ("'seen'", "INSERT INTO parts TABLE spare"),
        ("'parts', triggers => false", "INSERT INTO parts TABLE spare"),
        ("'parts'", "CREATE TABLE late PARTITION OF parts DEFAULT; INSERT INTO late TABLE spare"),
    ],
)
def test_rows_that_no_trigger_saw_cannot_be_archived_unlearned(db, source, late):
    learn_two_villages(db)
    table = source.split(",")[0]
    db.execute(f"""
        SELECT retrace.remove_source('fixes');
        CREATE TABLE spare AS SELECT * FROM fixes WHERE vehicle_id = 'east';
        CREATE TABLE parts (LIKE fixes) PARTITION BY LIST (vehicle_id);
        CREATE TABLE west PARTITION OF parts FOR VALUES IN ('west');
        {"" if "late" in late else "CREATE TABLE rest PARTITION OF parts DEFAULT;"}
        CREATE VIEW seen AS TABLE parts;
        INSERT INTO parts SELECT * FROM fixes WHERE vehicle_id = 'west';
        SELECT retrace.add_source({source})""")
    refresh(db)
    db.execute(late)
    archive = f"SELECT retrace.archive_source({table}, '2024-05-07')"
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="not learned yet"):
        db.execute(archive)
    refresh(db)
    before = learned(db)
    db.execute(f"{archive}; TRUNCATE parts")
    refresh(db)
    assert learned(db) == before
    assert sum(quality(db).values()) == one(db, "SELECT count(*) FROM fixes")


@pytest.mark.parametrize(("zone", "session"), [("Etc/GMT+12", "Etc/GMT-14"), ("Etc/GMT-14", "Etc/GMT+12")])
def test_today_is_the_fleets_when_archiving(db, zone, session):
    drive([(0, 0), (600, 0)]).insert(db)
    db.execute(f"SELECT retrace.configure('{zone}'), retrace.add_source('fixes'); SET timezone = '{session}'")
    refresh(db)
    today = f"(now() AT TIME ZONE '{zone}')::date"
    with pytest.raises(errors.InvalidParameterValue, match="cannot archive"):
        db.execute(f"SELECT retrace.archive_source('fixes', {today} + 1)")
    db.execute(f"SELECT retrace.archive_source('fixes', {today})")


def test_archived_fixes_never_erode(db):
    learn_town(db, days=1)
    stored = "SELECT vehicle_id, started_at, fixes, track FROM retrace._track_bytes"
    before = rows(db, stored), quality(db)
    db.execute("SELECT retrace.archive_source('fixes', '2024-05-07'); TRUNCATE fixes")
    # A detector that rejects everything stands for any later one, and then the matcher fails as well.
    for patch in ("refresh.prepare = None", "refresh.day.match_plainly = lambda *arguments: [][0]"):
        db.execute(f"DO $$\nfrom pg_retrace.server import refresh\n{patch}\n$$ LANGUAGE plpython3u")
        db.execute("SELECT retrace.relearn()")
        refresh(db)
        assert (rows(db, stored), quality(db)) == before
    assert one(db, "SELECT failed_vehicle_days FROM retrace.status") == 3
    with psycopg.connect(db.info.dsn, autocommit=True) as mended:
        refresh(mended)
    assert one(db, "SELECT up_to_date FROM retrace.status") and learned(db)["tdc"]


UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


@pytest.mark.parametrize(
    ("kind", "stored", "typed"),
    [
        ("uuid", UUID, f"'{UUID.upper()}'"),
        ("uuid", UUID, f"'{{{UUID.replace('-', '')}}}'"),
        ("text", UUID.upper(), f"'{UUID}'::uuid"),
        ("integer", "7", "'007'"),
        ("numeric(9, 2)", "7", "7"),
        ("char(6)", "B1", "'B1  '"),
    ],
)
def test_a_vehicle_is_forgotten_in_any_spelling(db, kind, stored, typed):
    drive([(0, 0), (600, 0)]).insert(db, stored)
    db.execute(f"ALTER TABLE fixes ALTER vehicle_id TYPE {kind} USING vehicle_id::{kind}")
    db.execute("SELECT retrace.add_source('fixes'), retrace.keep_restored('fixes', 'clean')")
    refresh(db)
    assert one(db, f"SELECT retrace.forget_vehicle({typed})") == one(db, "SELECT count(*) FROM fixes")
    db.execute("UPDATE fixes SET speed_kmh = 39")
    refresh(db)
    assert rows(db, "SELECT vehicle_id FROM retrace.trips UNION SELECT vehicle_id FROM clean") == []


def test_texts_that_are_equal_as_numbers_are_different_vehicles(db):
    for vehicle in ("7", "007"):
        drive([(0, 0), (600, 0)]).insert(db, vehicle)
    db.execute("SELECT retrace.add_source('fixes'), retrace.forget_vehicle(7)")
    refresh(db)
    assert rows(db, "SELECT vehicle_id FROM retrace.trips") == [("007",)]


def test_no_cache_file_outlives_an_erasure(cluster, db, dsn):
    learn_town(db, days=1)
    database = one(db, "SELECT oid FROM pg_database WHERE datname = current_database()")

    def files():
        return set((cluster.data / "base" / "pgsql_tmp").glob(f"*retrace_{database}_learned*"))

    before, answered = files(), answers(db)
    with psycopg.connect(dsn) as earlier:
        earlier.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        db.execute("SELECT retrace.forget_vehicle(2)")
        after = files()
        assert answers(earlier) == answered
    assert before and len(after) == 1 and not before & after and files() == after


@pytest.mark.parametrize(("zone", "hour"), [("CET", 10), ("met", 10), ("EET", 11), ("WET", 9), ("EST", 3)])
def test_a_zone_that_is_also_an_abbreviation_keeps_its_summer_time(db, zone, hour):
    learn_two_villages(db)
    db.execute("SELECT retrace.configure(%s)", [zone])
    refresh(db)
    db.execute("SET timezone_abbreviations = 'Australia'")
    assert rows(db, "SELECT DISTINCT hour_bin FROM retrace.tdc") == [(hour,)]
    assert rows(db, "SELECT DISTINCT extract(hour FROM local_start) FROM retrace.trips") == [(hour,)]
    local = f"SELECT 1 AS vehicle_id, timestamp '2024-05-06 {hour}:00' AS ts, geom FROM fixes LIMIT 1"
    assert one(db, "SELECT ts FROM retrace.restore(%s)", [local]) == START


def test_the_restored_copy_follows_its_source(db):
    learn_two_villages(db)
    db.execute("UPDATE fixes SET geom = NULL WHERE fix_id = 5")
    assert one(db, """SELECT retrace.keep_restored('fixes', '"Clean Fixes"')::text""") == '"Clean Fixes"'
    columns = "vehicle_id, fix_id, ts, geom, speed_kmh, position_source, radius_m"
    copy = f'SELECT {columns} FROM "Clean Fixes"'
    refresh(db)
    assert rows(db, copy) == rows(db, f"SELECT {columns} FROM retrace.restore('TABLE fixes')")
    assert one(db, 'SELECT geom IS NOT NULL FROM "Clean Fixes" WHERE fix_id = 5')

    west = """SELECT id FROM "Clean Fixes" WHERE vehicle_id = 'west'"""
    untouched = rows(db, west)
    db.execute("UPDATE fixes SET vehicle_id = 'north' WHERE vehicle_id = 'east'")
    refresh(db)
    assert rows(db, west) == untouched
    assert rows(db, 'SELECT vehicle_id, fix_id FROM "Clean Fixes"') == rows(
        db, "SELECT vehicle_id, fix_id FROM fixes"
    )
    db.execute("SELECT retrace.forget_vehicle('west')")
    assert not rows(db, west)

    db.execute('DROP TABLE "Clean Fixes"')
    with pytest.raises(errors.InvalidParameterValue):
        db.execute("SELECT retrace.keep_restored('fixes', 'ticks', method => 'guess')")
    db.execute("SELECT retrace.keep_restored('fixes', 'public.ticks', every => '1 s')")
    refresh(db)
    assert one(db, "SELECT count(*) FROM ticks WHERE fix_id IS NULL") > 30
