"""A change is learned however it arrived, and until then `up_to_date` is false."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from learning import TOWN, learned, load_fleet, one, rebuilt, refresh, rows
from pg_retrace.admin.cluster import temporary_cluster
from pg_retrace.simulate.load import load_town

DAYS = ["2024-05-06", "2024-05-07", "2024-05-08"]
PARTITIONED = """
    CREATE TABLE {0} (LIKE spare) PARTITION BY RANGE (ts);
    CREATE TABLE {1} PARTITION OF {0} FOR VALUES FROM ('2024-05-06') TO ('2024-05-08');"""
# Each makes the source `fixes`, and names a table through which its rows can be changed.
SHAPES = {
    "table": ("CREATE TABLE fixes (LIKE spare)", "fixes"),
    "partitioned": (PARTITIONED.format("fixes", "part"), "fixes"),
    "its partition": (PARTITIONED.format("fixes", "part"), "part"),
    "partition": (PARTITIONED.format("parent", "fixes"), "parent"),
    "heir": ("CREATE TABLE fixes (LIKE spare); CREATE TABLE heir () INHERITS (fixes)", "heir"),
}
CHANGES = [
    "INSERT INTO {0} SELECT * FROM spare WHERE vehicle_id = 2",
    "UPDATE {0} SET vehicle_id = nullif(vehicle_id, 1), ts = ts + interval '1 h' WHERE speed_kmh > 35",
    "DELETE FROM {0} WHERE speed_kmh < 9 OR speed_kmh > 45",
]
WAYS = [
    "{change}",
    "SET session_replication_role = replica; {change}; RESET session_replication_role",
    "ALTER TABLE {0} DISABLE TRIGGER USER; {change}; ALTER TABLE {0} ENABLE TRIGGER USER",
    "ALTER TABLE {0} DISABLE TRIGGER ALL; {change}",
]


def start(db, shape):
    load_town(db.info.dsn, TOWN)
    load_fleet(db, vehicles=2, days=2, table="spare")
    create, target = SHAPES.get(shape, (shape, "fixes"))
    db.execute(f"{create}; SELECT retrace.add_source('fixes')")
    db.execute(f"INSERT INTO {target} SELECT * FROM spare WHERE vehicle_id = 1")
    refresh(db)
    return target


def up_to_date(db):
    return one(db, "SELECT up_to_date FROM retrace.status")


def is_noticed_and_learned(db, change):
    """The same rows in a plain table are the measure, so that the source and its triggers stay untouched."""
    assert up_to_date(db)
    before = learned(db)
    db.execute(change)
    assert up_to_date(db) is False
    refresh(db)
    with db.transaction(force_rollback=True):
        db.execute("CREATE TABLE plain AS TABLE fixes; DELETE FROM retrace._changes")
        db.execute("SELECT retrace._erase_units(array_agg(unit_id)) FROM retrace._units")
        db.execute("DELETE FROM retrace.sources; SELECT retrace.add_source('plain')")
        refresh(db)
        expected = learned(db)
    assert before != learned(db) == expected
    assert up_to_date(db)


def rows_read(db, change):
    """From the source, by the refresh after a change. It is rolled back."""
    db.execute(change)
    with psycopg.connect(db.info.dsn) as fresh:
        refresh(fresh)
        read = """SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_xact_all_tables
                  WHERE relid IN (SELECT relation FROM retrace._watched)"""
        count = one(fresh, read)
        fresh.rollback()
    return count


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("way", WAYS)
def test_every_change_is_learned(db, shape, way):
    target = start(db, shape)
    for change in CHANGES:
        is_noticed_and_learned(db, way.format(target, change=change.format(target)))


ANOTHER_DATUM = """
    ALTER TABLE spare ALTER geom TYPE geometry(Point, 4314) USING ST_SetSRID(geom, 4314);
    CREATE TABLE fixes (LIKE spare)"""
SWAPPED = (
    "CREATE TABLE next AS TABLE spare; ALTER TABLE fixes RENAME TO old; ALTER TABLE next RENAME TO fixes"
)
ATTACHED_FOR_A_WHILE = """
    CREATE TABLE parent (LIKE fixes) PARTITION BY LIST (vehicle_id);
    ALTER TABLE parent ATTACH PARTITION fixes DEFAULT;
    DELETE FROM parent WHERE speed_kmh < 9;
    ALTER TABLE parent DETACH PARTITION fixes"""
NEW_PARTITION = "CREATE TABLE next PARTITION OF fixes FOR VALUES FROM ('2024-06-01') TO ('2024-07-01')"
LATER = "SELECT vehicle_id, ts + interval '30 days', geom FROM spare"


@pytest.mark.parametrize(
    ("shape", "change"),
    [
        ("table", "ALTER TABLE fixes ALTER ts TYPE timestamptz USING ts + interval '1 h'"),
        (ANOTHER_DATUM, "SELECT UpdateGeometrySRID('fixes', 'geom', 4326)"),
        ("partitioned", "ALTER TABLE fixes ALTER vehicle_id TYPE integer USING vehicle_id + 1"),
        ("table", "ALTER TABLE fixes DROP speed_kmh, ADD speed_kmh float8"),
        ("table", SWAPPED),
        ("partition", "TRUNCATE parent"),
        ("table", WAYS[1].format(change="TRUNCATE fixes")),
        ("table", ATTACHED_FOR_A_WHILE),
        ("partitioned", f"{NEW_PARTITION}; INSERT INTO next {LATER}"),
        ("partitioned", "DROP TABLE part"),
    ],
)
def test_changes_that_fire_no_trigger_are_learned(db, shape, change):
    start(db, shape)
    is_noticed_and_learned(db, change)
    assert rows(db, "SELECT DISTINCT tgrelid FROM pg_trigger WHERE tgname LIKE 'retrace%'") == rows(
        db, "SELECT relation FROM retrace._watched"
    )


def test_a_partition_that_comes_or_goes_costs_only_its_own_days(db):
    start(db, "partitioned")
    db.execute("CREATE INDEX ON fixes (vehicle_id, ts)")
    sample = 200  # whose positions every refresh checks
    assert rows_read(db, f"{NEW_PARTITION}; INSERT INTO next {LATER} LIMIT 20") <= sample + 2 * 20
    refresh(db)
    assert rows_read(db, "DROP TABLE next") <= sample


@pytest.mark.parametrize("in_block", [False, True])
def test_writers_do_not_wait_while_a_new_partition_gets_its_triggers(db, dsn, in_block):
    start(db, "partitioned")
    db.execute(NEW_PARTITION)
    insert = "INSERT INTO next SELECT {}, ts + interval '30 days', geom FROM spare WHERE vehicle_id = 1"
    with psycopg.connect(dsn) as slow, psycopg.connect(dsn, autocommit=not in_block) as scheduler:
        scheduler.execute("SET statement_timeout = '60 s'")
        if not in_block:
            slow.execute(insert.format(5))
        refresh(scheduler)
        db.execute("SET lock_timeout = '1 s'")
        db.execute(insert.format(6))
    assert up_to_date(db) is False
    refresh(db)
    assert up_to_date(db) and learned(db) == rebuilt(db)


def test_a_writer_never_fails_for_a_row_triggers_sake(db):
    start(db, "partition")
    db.execute("ALTER TABLE parent RENAME vehicle_id TO car; UPDATE parent SET car = 4")
    db.execute("ALTER TABLE parent RENAME car TO vehicle_id")
    refresh(db)
    assert rows(db, "SELECT DISTINCT vehicle_id FROM retrace.trips") == [("4",)]


def test_rows_written_while_the_triggers_are_put_on_are_not_lost(db, dsn):
    start(db, "partitioned")

    def write():
        with psycopg.connect(dsn, autocommit=True) as writer:
            for day in range(10, 20):
                bounds = f"FROM ('2024-06-{day}') TO ('2024-06-{day + 1}')"
                writer.execute(f"CREATE TABLE p{day} PARTITION OF fixes FOR VALUES {bounds}")
                for second in range(20):
                    ts = f"'2024-06-{day} 12:00:{second}'"
                    writer.execute(f"INSERT INTO p{day} SELECT 1, {ts}, geom FROM spare LIMIT 1")
                    time.sleep(0.005)

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        while not writing.done():
            refresh(db)
        writing.result()
    refresh(db)
    assert learned(db) == rebuilt(db)


@pytest.fixture(scope="module")
def timescale(cluster):
    if not (cluster.installation.extensions / "timescaledb.control").exists():
        pytest.skip("this installation has no TimescaleDB")
    settings = {"shared_preload_libraries": "timescaledb", "timescaledb.telemetry_level": "off"}
    with temporary_cluster(settings) as server:
        yield server


@pytest.fixture
def hypertable(timescale):
    with psycopg.connect(timescale.create_database(), autocommit=True) as db:
        start(
            db,
            """CREATE EXTENSION timescaledb; CREATE TABLE fixes (LIKE spare);
               SELECT create_hypertable('fixes', 'ts', chunk_time_interval => interval '1 day');
               ALTER TABLE fixes SET (timescaledb.compress, timescaledb.compress_segmentby = 'vehicle_id')""",
        )
        yield db
    timescale.drop_database("retrace")


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("way", WAYS[:2])
def test_every_change_to_a_hypertable_is_learned(hypertable, compressed, way):
    for change in [
        *(change.format("fixes") for change in CHANGES),
        "DELETE FROM fixes WHERE vehicle_id = 2",
        "SET timescaledb.enable_direct_compress_insert = on; INSERT INTO fixes TABLE spare",
        "INSERT INTO _timescaledb_internal._hyper_1_1_chunk SELECT 5, ts, geom FROM spare LIMIT 9",
        f"INSERT INTO fixes {LATER}",
        "SELECT drop_chunks('fixes', older_than => timestamptz '2024-05-07 00:00Z')",
    ]:
        if compressed:
            hypertable.execute("SELECT compress_chunk(chunk, true) FROM show_chunks('fixes') AS chunk")
            refresh(hypertable)
        is_noticed_and_learned(hypertable, way.format(change=change))


def test_a_hypertable_costs_only_what_is_new(hypertable):
    hypertable.execute(f"INSERT INTO fixes {LATER}")
    refresh(hypertable)
    for change in (
        "INSERT INTO fixes SELECT 7, ts, geom FROM spare LIMIT 9",
        "SELECT compress_chunk(chunk) FROM show_chunks('fixes', older_than => date '2024-05-20') AS chunk",
        "DELETE FROM fixes WHERE vehicle_id = 7",
        "SELECT drop_chunks('fixes', older_than => date '2024-05-20')",
    ):
        hypertable.execute(change)
        with hypertable.transaction(force_rollback=True):
            hypertable.execute("SELECT retrace._survey()")
            [(first, last)] = rows(
                hypertable, "SELECT min(date), max(date) FROM retrace._units WHERE backlog >= 0"
            )
            assert DAYS[0] <= str(first) and str(last) <= DAYS[-1]
        refresh(hypertable)
    hypertable.execute("SELECT retrace.remove_source('fixes')")
    assert rows(hypertable, "SELECT tgname FROM pg_trigger WHERE tgname LIKE 'retrace%'") == []


def test_a_hypertables_owner_needs_no_rights_of_ours(hypertable):
    hypertable.execute(
        "CREATE ROLE tracker; ALTER TABLE fixes OWNER TO tracker; GRANT SELECT ON spare TO tracker"
    )
    is_noticed_and_learned(hypertable, f"SET ROLE tracker; INSERT INTO fixes {LATER}; RESET ROLE")
