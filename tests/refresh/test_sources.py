"""Registering sources of every shape, and what happens when they change under us."""

from datetime import timedelta

import numpy as np
import psycopg
import pytest
from psycopg import errors

from builders import START, Streets, drive
from learning import learned, one, quality, rebuilt, refresh

ROUTE = [(0, 0), (800, 0), (800, 400)]


@pytest.fixture
def town(db):
    Streets.grid().load(db, "Asia/Tokyo")
    drive(ROUTE).insert(db, "7")
    return db


def passages(db):
    return db.execute("SELECT road_id, entered_at, speed_kmh FROM retrace.traversals ORDER BY 2").fetchall()


def triggers(db):
    return one(db, "SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal AND tgname LIKE 'retrace%'")


def test_a_drive_becomes_traversals_and_cube_cells(town):
    town.execute("SELECT retrace.add_source('fixes')")
    refresh(town)
    assert [speed for *_, speed in passages(town)] == pytest.approx([40] * 6, abs=4)
    cells = town.execute("SELECT DISTINCT day, hour_bin, count, speed_stddev_kmh FROM retrace.tdc").fetchall()
    assert cells == [(1, 17, 1, None)]  # 08:00 UTC on a Monday, in Tokyo
    assert quality(town) == {"learned": len(drive(ROUTE))}


@pytest.mark.parametrize(
    ("vehicle", "ts", "geom"),
    [
        ("vehicle_id::smallint", "ts AT TIME ZONE 'Asia/Tokyo'", "geom::geography"),
        ("md5(vehicle_id)::uuid", "ts::timestamptz(0)", "ST_Transform(geom, 3857)"),
        ("vehicle_id::char(5)", "ts", "ST_Force3D(ST_Transform(geom, 25832))"),
        ("vehicle_id::numeric::plate", "ts", "geom"),
        ("'it''s \"7\", {or} 100%s \\'::varchar", "ts", "geom"),
    ],
)
def test_types_and_names_make_no_difference(town, vehicle, ts, geom):
    town.execute("SELECT retrace.add_source('fixes')")
    refresh(town)
    expected = passages(town)
    town.execute("SELECT retrace.remove_source('fixes')")
    town.execute("CREATE DOMAIN plate AS numeric; CREATE SCHEMA \"o'dd\"; SET timezone = 'America/Lima'")
    table = '"o\'dd"."a.b; --"'
    select = f'SELECT {vehicle} AS "Who %I", {ts} AS "date", {geom} AS "select", speed_kmh::real FROM fixes'
    town.execute(f"CREATE TABLE {table} AS {select} WHERE fix_id < 9")
    town.execute("SELECT retrace.add_source(%s, %s, 'date', 'select')", [table, "Who %I"])
    refresh(town)
    town.execute(f"INSERT INTO {table} {select} WHERE fix_id >= 9")
    refresh(town)
    assert one(town, "SHOW timezone") == "America/Lima"
    for (road, entered, speed), (same_road, same_time, same_speed) in zip(
        passages(town), expected, strict=True
    ):
        assert (road, speed) == (same_road, pytest.approx(same_speed, abs=0.01))
        assert abs(entered - same_time) < timedelta(milliseconds=10)


@pytest.mark.parametrize(
    ("columns", "error", "message"),
    [
        ("vehicle_id AS taxi, ts, geom", errors.UndefinedColumn, 'no column "vehicle_id"'),
        ("vehicle_id, ts::text, geom", errors.DatatypeMismatch, "must be timestamptz or timestamp"),
        ("vehicle_id, ts, geom, 'fast' AS speed_kmh", errors.DatatypeMismatch, "must be a number"),
        ("vehicle_id, ts, ST_SetSRID(geom, 0) AS geom", errors.InvalidParameterValue, "no SRID"),
        ("vehicle_id, ts, ST_FlipCoordinates(geom) AS geom", errors.InvalidParameterValue, "swapped"),
        ("vehicle_id, ts, ST_Point(39.9, 116.4, 4326) AS geom", errors.InvalidParameterValue, "swapped"),
        ("vehicle_id, ts, ST_Point(6e5, 58e5, 4326) AS geom", errors.InvalidParameterValue, "not in degrees"),
        ("vehicle_id, ts, ST_Buffer(geom, 1) AS geom", errors.InvalidParameterValue, "not hold points"),
    ],
)
def test_a_bad_source_is_refused_with_the_cause(town, columns, error, message):
    town.execute(f"CREATE TABLE bad AS SELECT {columns} FROM fixes")
    with pytest.raises(error, match=message) as caught:
        town.execute("SELECT retrace.add_source('bad')")
    assert caught.value.diag.message_hint
    assert one(town, "SELECT count(*) FROM retrace.sources") == triggers(town) == 0


def test_a_swap_is_named_when_the_roads_come_later(db):
    drive(ROUTE).insert(db)
    db.execute("UPDATE fixes SET geom = ST_FlipCoordinates(geom); SELECT retrace.add_source('fixes')")
    refresh(db)
    assert quality(db) == {"no_roads": len(drive(ROUTE))}
    Streets.grid().load(db)
    with pytest.raises(errors.InvalidParameterValue, match="swapped"):
        refresh(db)


def test_quality_accounts_for_every_row(town):
    town.execute("ALTER TABLE fixes ALTER geom TYPE geometry; SELECT retrace.add_source('fixes')")
    refresh(town)
    town.execute("""
        INSERT INTO fixes (vehicle_id, ts, geom) VALUES
            (NULL, now(), NULL), ('7', NULL, NULL), ('7', 'infinity', NULL), ('7', '294276-12-31', NULL),
            ('8', '2024-05-06 01:00Z', 'SRID=4326;POINT(NaN NaN)'), ('8', '2024-05-06 01:01Z', NULL),
            ('8', '2024-05-06 01:02Z', 'POINT(10 52)'), ('8', '2024-05-06 01:03Z', 'LINESTRING(0 0, 1 1)');
        INSERT INTO fixes (vehicle_id, ts, geom) SELECT vehicle_id, ts, geom FROM fixes WHERE fix_id = 3""")
    refresh(town)
    counted = quality(town)
    assert sum(counted.values()) == one(town, "SELECT count(*) FROM fixes")
    assert (counted["no_vehicle"], counted["no_time"], counted["duplicate"]) == (1, 3, 1)
    assert counted["learned"] == len(drive(ROUTE))
    town.execute("DELETE FROM fixes WHERE ts IS NULL OR vehicle_id IS NULL")
    refresh(town)
    assert learned(town) == rebuilt(town)


def test_values_that_postgis_or_an_index_cannot_take_stop_nothing(town):
    town.execute("""
        ALTER TABLE fixes ALTER geom TYPE geometry USING ST_Transform(geom, 25832),
            ALTER speed_kmh TYPE numeric;
        SELECT retrace.add_source('fixes'), retrace.keep_restored('fixes', 'clean')""")
    refresh(town)
    town.execute("""
        INSERT INTO fixes (vehicle_id, ts, geom, speed_kmh) VALUES
            ('8', '2024-05-06 01:00Z', 'SRID=25832;POINT(NaN NaN)', 1e400),
            ('8', '2024-05-06 01:01Z', 'SRID=25832;POINT(1e12 1e12)', 1e-400),
            ('8', '2024-05-06 01:02Z', 'SRID=25832;POINT(1e30 5)', '-Infinity'),
            ('8', '2024-05-06 01:03Z', 'SRID=99999;POINT(1 5)', 'NaN'),
            ((SELECT string_agg(md5(n::text), '') FROM generate_series(1, 100) AS n), now(), NULL, NULL)""")
    refresh(town)
    assert quality(town) == {"learned": len(drive(ROUTE)), "invalid": 4, "no_vehicle": 1}
    assert one(town, "SELECT count(*) FROM clean WHERE vehicle_id = '8'") == 4
    town.execute("DELETE FROM fixes WHERE vehicle_id <> '7'")
    refresh(town)
    assert quality(town) == {"learned": len(drive(ROUTE))}
    assert one(town, "SELECT up_to_date FROM retrace.status")


def test_a_day_past_the_limit_is_refused_and_stops_nothing(town):
    town.execute("""
        INSERT INTO fixes (vehicle_id, ts) SELECT '8', '2024-05-06 01:00Z' FROM generate_series(0, 2000000);
        SELECT retrace.add_source('fixes'), retrace.keep_restored('fixes', 'clean')""")
    refresh(town)
    assert quality(town) == {"learned": len(drive(ROUTE)), "too_many": 2_000_001}
    assert one(town, "SELECT count(*) FROM clean") == len(drive(ROUTE))


def test_dates_that_fall_back_1024_weeks_stay_out_of_the_cube(town):
    town.execute("UPDATE fixes SET ts = ts - interval '7168 days' WHERE fix_id > 12")
    town.execute("SELECT retrace.add_source('fixes')")
    refresh(town)
    assert quality(town) == {"learned": 12, "rollover": len(drive(ROUTE)) - 12}
    assert one(town, "SELECT min(date) FROM retrace.tdc_daily") == START.date()
    town.execute("DELETE FROM fixes WHERE fix_id <= 12")
    refresh(town)
    assert "rollover" not in quality(town)
    assert learned(town) == rebuilt(town)


def test_summer_and_winter_share_a_bin_and_a_clock_change_takes_no_time(db):
    Streets.grid().load(db, "Europe/Berlin")
    utc = START.replace(month=1, day=8, hour=7), START.replace(month=7, day=8, hour=6)
    changes = (
        START.replace(month=3, day=31, hour=0, minute=59),
        START.replace(month=10, day=27, hour=0, minute=59),
    )
    for start in (*utc, *changes):
        drive(ROUTE, start=start).insert(db)
    db.execute("SET timezone = 'Pacific/Auckland'; SELECT retrace.add_source('fixes')")
    refresh(db)
    assert db.execute("SELECT DISTINCT hour_bin, count FROM retrace.tdc WHERE day = 1").fetchall() == [(8, 2)]
    assert np.allclose([speed for *_, speed in passages(db)], 40, atol=4)


@pytest.mark.parametrize("source", ["'seen'", "'fixes', triggers => false"])
def test_a_source_without_triggers_is_compared_day_by_day(town, source):
    drive(ROUTE).insert(town, "8")
    town.execute(f"CREATE VIEW seen AS TABLE fixes; SELECT retrace.add_source({source})")
    refresh(town)
    before = dict(town.execute("SELECT vehicle_id, xmin::text FROM retrace._trips"))
    town.execute("DELETE FROM fixes WHERE vehicle_id = '7' AND fix_id > 10")
    refresh(town)
    after = dict(town.execute("SELECT vehicle_id, xmin::text FROM retrace._trips"))
    assert triggers(town) == 0
    assert one(town, "SELECT up_to_date FROM retrace.status") is None
    assert after["8"] == before["8"]
    assert after["7"] != before["7"]


def test_partitions_may_come_and_go(town):
    town.execute("""
        CREATE TABLE parts (LIKE fixes) PARTITION BY LIST (vehicle_id);
        CREATE TABLE seven PARTITION OF parts FOR VALUES IN ('7');
        SELECT retrace.add_source('parts')""")
    for change, vehicles in [
        ("INSERT INTO seven TABLE fixes", ["7"]),
        ("CREATE TABLE eight PARTITION OF parts FOR VALUES IN ('8')", ["7"]),
        ("INSERT INTO eight SELECT fix_id, '8', ts, geom FROM fixes", ["7", "8"]),
        ("ALTER TABLE parts DETACH PARTITION seven", ["8"]),
        ("ALTER TABLE parts ATTACH PARTITION seven FOR VALUES IN ('7')", ["7", "8"]),
        ("DROP TABLE eight", ["7"]),
        ("TRUNCATE seven", []),
    ]:
        town.execute(change)
        refresh(town)
        assert (
            one(town, "SELECT ARRAY(SELECT DISTINCT vehicle_id FROM retrace.traversals ORDER BY 1)")
            == vehicles
        )
    assert triggers(town) == 9
    town.execute("SELECT retrace.remove_source('parts')")
    assert triggers(town) == 0


def test_a_broken_source_stops_neither_its_writers_nor_the_other_sources(town):
    town.execute("CREATE TABLE other AS TABLE fixes")
    town.execute("SELECT retrace.add_source('fixes'), retrace.add_source('other')")
    town.execute("ALTER TABLE fixes RENAME ts TO seen; UPDATE fixes SET speed_kmh = 40")
    with pytest.raises(errors.UndefinedColumn, match=r'public\.fixes has no column "ts"'):
        refresh(town)
    assert town.execute("SELECT source FROM retrace.quality").fetchall() == [("public.other",)]
    assert 'no column "ts"' in one(town, "SELECT error FROM retrace.status")
    town.execute("SELECT retrace.add_source('fixes', ts => 'seen')")
    refresh(town)
    assert one(town, "SELECT up_to_date AND error IS NULL FROM retrace.status")
    assert one(town, "SELECT min(count) FROM retrace.tdc") == 2


def test_a_source_is_followed_when_renamed_or_made_again(town):
    town.execute("SELECT retrace.add_source('fixes'); ALTER TABLE fixes RENAME TO seen")
    refresh(town)
    town.execute("CREATE TABLE spare AS TABLE seen; DROP TABLE seen")
    with pytest.raises(errors.UndefinedTable, match=r"public\.seen no longer exists"):
        refresh(town)
    assert passages(town)
    town.execute("CREATE TABLE seen AS SELECT 8 AS vehicle_id, ts, geom, speed_kmh FROM spare")
    refresh(town)
    assert one(town, "SELECT array_agg(DISTINCT vehicle_id) FROM retrace.traversals") == ["8"]
    town.execute("DROP TABLE seen")
    with pytest.raises(psycopg.Error) as caught:
        refresh(town)
    town.execute(caught.value.diag.message_hint.split("run: ")[1])
    assert not any(learned(town).values())


def test_a_missing_source_with_archived_days_is_not_offered_for_removal(town):
    town.execute("SELECT retrace.add_source('fixes')")
    refresh(town)
    town.execute("SELECT retrace.archive_source('fixes', '2024-05-07'); DROP TABLE fixes")
    assert one(town, "SELECT up_to_date FROM retrace.status") is False
    with pytest.raises(errors.UndefinedTable) as caught:
        refresh(town)
    assert "remove_source" not in caught.value.diag.message_hint
