"""Increments equal a rebuild, whatever the order of changes and however many refreshes run."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from psycopg import errors

from learning import TOWN, answers, learn_town, learned, load_fleet, one, quality, rebuilt, refresh, rows
from pg_retrace.simulate.load import load_town

CHANGES = [
    "INSERT INTO fixes SELECT * FROM spare WHERE {some}",  # late, and perhaps there already
    "INSERT INTO fixes SELECT vehicle_id, ts, ST_Translate(geom, 1e-4, 0) FROM spare WHERE {some}",
    "INSERT INTO fixes SELECT * FROM spare WHERE vehicle_id = {vehicle} AND ts > {moment}",
    "DELETE FROM fixes WHERE {some}",
    "DELETE FROM fixes WHERE vehicle_id = {vehicle} AND ts > {moment}",  # a trip still under way
    "UPDATE fixes SET geom = ST_Translate(geom, 0, 2e-4) WHERE {some}",
    "UPDATE fixes SET ts = ts + interval '9 h' WHERE {some}",  # perhaps into the next day
    "UPDATE fixes SET vehicle_id = nullif(vehicle_id, 2) + 1 WHERE {some}",
    "UPDATE fixes SET speed_kmh = NULL, geom = CASE WHEN speed_kmh > 9 THEN geom END WHERE {some}",
    "TRUNCATE fixes; INSERT INTO fixes SELECT * FROM spare WHERE ts < {moment}",
    "SELECT retrace.configure(bin => '{minutes} min')",
    "SELECT retrace.configure(timezone => '{zone}')",
]


def random_change(chance):
    moment = f"timestamptz '2024-05-06 04:00Z' + interval '{chance.randrange(40 * 60)} min'"
    vehicle = chance.randint(1, 3)
    return chance.choice(CHANGES).format(
        some=f"vehicle_id = {vehicle} AND ts BETWEEN {moment} AND {moment} + interval '5 h'",
        vehicle=vehicle,
        moment=moment,
        minutes=chance.choice([5, 30, 45]),
        zone=chance.choice(["Asia/Kathmandu", "America/Havana"]),
    )


@pytest.mark.parametrize("seed", range(3))
def test_any_sequence_of_increments_equals_a_rebuild(db, seed):
    chance = random.Random(seed)
    learn_town(db)
    db.execute("CREATE TABLE spare AS TABLE fixes")
    if seed == 0:
        db.execute("CREATE INDEX ON fixes (vehicle_id, ts)")
    for _ in range(3):
        for _ in range(5):
            db.execute(random_change(chance))
            if chance.random() < 0.5:
                refresh(db, chance.choice([1, 100_000]))
        refresh(db)
        assert learned(db) == rebuilt(db)


def test_the_cube_is_the_sum_of_the_traversals(db):
    learn_town(db, days=8, vehicles=1)
    expected = rows(
        db,
        """SELECT road_id, extract(isodow FROM local)::int, extract(hour FROM local)::int, count(*),
                  3.6 * sum(weight * metres::float8) / sum(weight * seconds::float8)
           FROM retrace.traversals, timezone('Europe/Berlin', entered_at) AS local
           WHERE weight > 0 GROUP BY 1, 2, 3""",
    )
    cube = rows(db, "SELECT road_id, day, hour_bin, count, speed_kmh FROM retrace.tdc")
    assert cube == [pytest.approx(cell, rel=1e-4) for cell in expected]
    assert max(count for *_, count, _ in cube) > 1


def test_only_changed_days_are_redone_and_little_news_is_not_refitted(db):
    learn_town(db)
    trips = (
        "SELECT vehicle_id, date, _tracks.xmin::text FROM retrace._tracks JOIN retrace._units USING (unit_id)"
    )
    before, fitted = set(rows(db, trips)), one(db, "SELECT fitted_at FROM retrace.status")
    db.execute("UPDATE fixes SET speed_kmh = speed_kmh WHERE vehicle_id = 2")
    db.execute("DELETE FROM fixes WHERE vehicle_id = 1 AND ts > '2024-05-07 18:00Z'")
    assert not one(db, "SELECT up_to_date OR backlog_fixes = 0 FROM retrace.status")
    refresh(db)
    assert [(vehicle, date.day) for vehicle, date, _ in before - set(rows(db, trips))] == [("1", 7)]
    assert one(db, "SELECT fitted_at FROM retrace.status WHERE up_to_date AND backlog_fixes = 0") == fitted
    db.execute("DELETE FROM fixes WHERE vehicle_id = 3")
    refresh(db)
    assert one(db, "SELECT fitted_at FROM retrace.status") > fitted


def test_an_increment_reads_only_its_own_rows(db):
    learn_town(db, vehicles=10, days=4)
    db.execute("CREATE INDEX ON fixes (vehicle_id, ts); ANALYZE")
    db.execute("DELETE FROM fixes WHERE vehicle_id = 1 AND ts > '2024-05-09 18:00Z'")
    with psycopg.connect(db.info.dsn) as fresh:
        refresh(fresh)
        read = dict(
            fresh.execute("SELECT relname, seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables")
        )
    for table in ("fixes", "retrace._traversals", "retrace._cube_daily"):
        assert 0 < read[table.split(".")[-1]] < one(db, f"SELECT count(*) FROM {table}") / 5


def test_in_a_transaction_block_it_commits_nothing_and_blocks_no_reader_or_writer(db, dsn):
    learn_town(db, days=1)
    before, answered = learned(db), answers(db)
    db.execute("DELETE FROM fixes WHERE vehicle_id = 2; SET lock_timeout = '1 s'")
    with psycopg.connect(dsn) as open_transaction:
        refresh(open_transaction, 1)
        assert learned(open_transaction) != before
        assert (learned(db), answers(db)) == (before, answered)
        db.execute("DELETE FROM fixes WHERE vehicle_id = 3")
        open_transaction.rollback()
    refresh(db)
    assert learned(db) == rebuilt(db)


def test_rows_committed_after_a_refresh_began_are_not_lost(db, dsn):
    learn_town(db, days=1)
    with psycopg.connect(dsn) as slow_writer:
        slow_writer.execute("DELETE FROM fixes WHERE vehicle_id = 1 AND speed_kmh > 30")
        db.execute("DELETE FROM fixes WHERE vehicle_id = 1 AND speed_kmh < 5")
        refresh(db)
    refresh(db)
    assert learned(db) == rebuilt(db)


def test_refreshes_writers_and_upkeep_at_once_do_not_collide(db, dsn):
    learn_town(db, days=1)
    load_fleet(db, vehicles=6, days=2)
    db.execute("CREATE TABLE spare AS TABLE fixes")
    chance = random.Random(1)
    changes = [change for _ in range(12) if "TRUNCATE" not in (change := random_change(chance))]
    changes.insert(4, "DELETE FROM retrace.roads WHERE road_id = 9")

    def run(statements):
        with psycopg.connect(dsn, autocommit=True) as connection:
            for statement in statements:
                connection.execute(statement)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, [changes, *[["CALL retrace.refresh(1)"] * 3] * 3]))
    refresh(db)
    assert one(db, "SELECT count(*) FROM retrace.traversals WHERE road_id = 9") == 0
    assert learned(db) == rebuilt(db)


def test_a_timeout_is_reported_and_the_next_refresh_resumes(db, dsn):
    learn_town(db, days=1)
    db.execute("DELETE FROM fixes WHERE vehicle_id = 1; SET statement_timeout = '2 s'")
    with psycopg.connect(dsn) as blocker, pytest.raises(errors.QueryCanceled) as caught:
        blocker.execute("LOCK retrace._cube_daily")
        refresh(db)
    db.execute("RESET statement_timeout")
    assert (
        one(db, "SELECT count(*) FROM retrace._trips WHERE vehicle_id = '1'") == 0
    )  # that batch is committed
    assert "Traceback" not in str(caught.value)
    assert "canceling statement" in one(db, "SELECT error FROM retrace.status")
    refresh(db)
    assert one(db, "SELECT up_to_date FROM retrace.status")


def test_changes_beyond_one_fold_add_up_in_order(db):
    """The cube is filled in several steps, between which a cell's traversals come and go."""
    learn_town(db, days=1)
    before = learned(db)
    trips = one(db, "SELECT array_agg(trip_id) FROM retrace._trips")
    copies = 1_600_000 // one(db, "SELECT count(*) FROM retrace.traversals")
    for sign in (1, -1):
        db.execute("SELECT retrace._change_cube(%s, %s) FROM generate_series(1, %s)", [trips, sign, copies])
    assert not one(db, "SELECT retrace._fold_some()")
    assert learned(db)["tdc_daily"] != before["tdc_daily"]
    refresh(db)
    assert learned(db) == before


def test_a_fault_in_one_day_is_shown_stops_nothing_and_is_tried_again(db):
    learn_town(db, days=1)
    db.execute("""DO $$
from pg_retrace.learn import day
sound = day.extract
day.extract = lambda fixes, *rest: sound(fixes, *rest) if len(fixes.t) != 9 else [][0]
$$ LANGUAGE plpython3u""")
    db.execute("INSERT INTO fixes SELECT 99, ts, geom FROM fixes LIMIT 9")
    db.execute("DELETE FROM fixes WHERE vehicle_id = 1 AND speed_kmh < 5")
    refresh(db)
    counted = quality(db)
    assert counted["failed"] == 9
    assert sum(counted.values()) == one(db, "SELECT count(*) FROM fixes")
    assert rows(db, "SELECT up_to_date, failed_vehicle_days, error IS NULL FROM retrace.status") == [
        (False, 1, False)
    ]
    with psycopg.connect(db.info.dsn, autocommit=True) as mended:
        refresh(mended)
    assert "failed" not in quality(db) and one(db, "SELECT up_to_date FROM retrace.status")


def test_a_writer_whose_snapshot_is_older_than_the_source_is_not_missed(db, dsn):
    load_fleet(db, days=1)
    with psycopg.connect(dsn) as writer:
        writer.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        db.execute("SELECT retrace.add_source('fixes')")
        refresh(db)
        writer.execute("DELETE FROM fixes WHERE vehicle_id = 1")
    refresh(db)
    assert learned(db) == rebuilt(db)


def test_it_refuses_what_it_cannot_do_soundly(db):
    with pytest.raises(errors.InvalidParameterValue, match="batch_fixes"):
        refresh(db, 0)
    db.execute("SET default_transaction_isolation = 'repeatable read'")
    with pytest.raises(errors.InvalidTransactionState, match="repeatable read"):
        refresh(db)
    db.execute("RESET default_transaction_isolation; SET default_transaction_read_only = on")
    with pytest.raises(errors.ReadOnlySqlTransaction):
        refresh(db)


def test_the_command_is_silent_unless_something_is_wrong(db, dsn):
    load_town(dsn, TOWN)
    load_fleet(db)
    db.execute("SELECT retrace.add_source('fixes')")
    command = [Path(sys.executable).with_name("pg-retrace"), "refresh", "--dsn", dsn, "--jobs", "2"]
    done = subprocess.run(command, capture_output=True, text=True, env={})
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert learned(db) == rebuilt(db)
    db.execute("DROP TABLE fixes")
    done = subprocess.run(command, capture_output=True, text=True, env={})
    assert done.returncode == 1
    assert done.stderr.startswith("error: ")
    assert "public.fixes no longer exists\nhint: " in done.stderr
