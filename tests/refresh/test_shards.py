"""A coordinator and two shard servers answer as one server with all the fixes."""

from contextlib import ExitStack

import numpy as np
import psycopg
import pytest
from psycopg import errors, sql

from learning import TOWN, answers, load_fleet, one, refresh, rows
from pg_retrace.admin.cluster import PORT, temporary_cluster
from pg_retrace.simulate.load import load_town

COLUMNS = "vehicle_id int, ts timestamptz, geom geometry(Point, 4326), speed_kmh float8, heading_deg float8"
BY_VEHICLE = """
    SELECT vehicle_id, retrace.restore_agg(retrace.fix(ts, geom, speed_kmh, heading_deg)) AS restored
    FROM fixes GROUP BY vehicle_id"""
RESTORED = """
    SELECT vehicle_id::text, ts, position_source, ST_X(geom) * 1e5, ST_Y(geom) * 1e5, speed_kmh
    FROM {} WHERE geom IS NOT NULL"""
MERGE = "SET ROLE merger; SELECT retrace.merge_shards('shard0', 'shard1'); RESET ROLE"


@pytest.fixture(scope="module")
def servers(new_database):
    with ExitStack() as stack:
        clusters = [stack.enter_context(temporary_cluster()) for _ in range(2)]
        dsns = [stack.enter_context(new_database()) for _ in range(2)] + [
            one.create_database() for one in clusters
        ]
        single, coordinator, *shards = (
            stack.enter_context(psycopg.connect(dsn, autocommit=True)) for dsn in dsns
        )
        for dsn in dsns:
            load_town(dsn, TOWN)
        coordinator.execute(
            f"CREATE EXTENSION postgres_fdw; CREATE TABLE fixes ({COLUMNS}) PARTITION BY HASH (vehicle_id)"
        )
        for db in (coordinator, *shards):
            db.execute("CREATE ROLE merger LOGIN IN ROLE retrace_admin")
        for number, cluster in enumerate(clusters):
            coordinator.execute(f"""
                CREATE SERVER shard{number} FOREIGN DATA WRAPPER postgres_fdw OPTIONS (
                    host {sql.quote(str(cluster.host))}, port '{PORT}', dbname 'retrace',
                    extensions 'postgis, retrace', fdw_tuple_cost '1',
                    async_capable 'true', batch_size '1000');
                CREATE USER MAPPING FOR CURRENT_USER SERVER shard{number} OPTIONS (user 'postgres');
                CREATE USER MAPPING FOR merger SERVER shard{number}
                OPTIONS (user 'merger', password_required 'false');
                GRANT USAGE ON FOREIGN SERVER shard{number} TO merger;
                CREATE FOREIGN TABLE fixes{number} PARTITION OF fixes
                FOR VALUES WITH (MODULUS 2, REMAINDER {number})
                SERVER shard{number} OPTIONS (table_name 'fixes')""")
        for db in (single, *shards):
            db.execute(f"CREATE TABLE fixes ({COLUMNS}); SELECT retrace.add_source('fixes')")
        for db in (single, coordinator):
            load_fleet(db, vehicles=4, table="loaded")
            db.execute("UPDATE loaded SET geom = NULL WHERE extract(epoch FROM ts)::bigint % 100 < 20")
            db.execute("INSERT INTO fixes TABLE loaded")
        coordinator.execute("SET enable_partitionwise_aggregate = on")
        yield single, coordinator, shards


def refresh_all(single, coordinator, shards):
    for db in (single, *shards):
        refresh(db)
    coordinator.execute(MERGE)
    for db in shards:
        refresh(db)


def assert_all_agree(single, coordinator, shards):
    assert rows(coordinator, "TABLE retrace.tdc_daily") == rows(single, "TABLE retrace.tdc_daily") != []
    for db in (coordinator, *shards):
        assert rows(db, "TABLE retrace.tdc") == rows(single, "TABLE retrace.tdc")
    restored = rows(coordinator, RESTORED.format(f"({BY_VEHICLE}) AS vehicles, unnest(restored)"))
    at_once = rows(single, RESTORED.format("retrace.restore('TABLE fixes')"))
    assert [row[:3] for row in restored] == [row[:3] for row in at_once]
    assert np.allclose([row[3:] for row in restored], [row[3:] for row in at_once], rtol=0, atol=0.01)
    assert answers(coordinator) == answers(single)


def test_each_shard_restores_its_own_rows(servers):
    plan = "\n".join(line for (line,) in servers[1].execute(f"EXPLAIN (VERBOSE) {BY_VEHICLE}"))
    remote = [line for line in plan.splitlines() if "Remote SQL" in line]
    assert len(remote) == 2
    assert all("retrace.restore_agg(" in line for line in remote), plan


def test_the_answers_equal_a_single_servers_through_changes_and_erasure(servers):
    single, coordinator, shards = servers
    refresh_all(*servers)
    assert all(one(db, "SELECT count(*) FROM retrace.traversals") for db in shards)
    assert_all_agree(*servers)

    for db in (single, coordinator):
        db.execute("DELETE FROM fixes WHERE vehicle_id = 3 AND ts > '2024-05-07 16:00Z'")
    coordinator.execute(MERGE)  # one that no shard takes up before the next
    refresh_all(*servers)
    assert_all_agree(*servers)

    for db in (single, *shards):
        db.execute("SELECT retrace.forget_vehicle(2)")
    refresh_all(*servers)
    assert_all_agree(*servers)


def test_a_shard_that_differs_is_refused(servers):
    _, coordinator, _ = servers
    for change, message in [
        ("DELETE FROM retrace.roads WHERE road_id = 1", "in its roads"),
        ("SELECT retrace.configure('Asia/Tokyo')", "in its time zone"),
        ("SELECT retrace.add_source('loaded')", "sources of its own"),
    ]:
        with pytest.raises(errors.ObjectNotInPrerequisiteState, match=message), coordinator.transaction():
            coordinator.execute(change)
            coordinator.execute(MERGE)
