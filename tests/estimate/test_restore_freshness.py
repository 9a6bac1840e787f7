"""The graph and the cube are cached in every backend and in shared files. None may ever be stale."""

import os

import numpy as np
import psycopg
import pytest

from builders import drive
from learning import one, refresh
from scenes import learn

STREET = [(100, 0), (700, 0)]
SPEED = "SELECT retrace.htb_restore_velocity(ST_Point(10.0044, 52, 4326), '2024-05-06 08:00Z', 90)"


@pytest.fixture
def other(dsn):
    with psycopg.connect(dsn, autocommit=True) as connection:
        yield connection


def traffic(kmh):
    return [drive(STREET, kmh=kmh, seed=seed) for seed in range(10)]


def middle_road(connection):
    trace = drive(STREET)
    trace.x[3:5] = np.nan
    return trace.call(connection, "htb_kf")[4].road_id


def cache_files(cluster, db):
    oid = one(db, "SELECT oid FROM pg_database WHERE datname = current_database()")
    return list(cluster.data.glob(f"base/pgsql_tmp/pgsql_tmp_retrace_{oid}_*"))


def test_a_refresh_shows_in_every_backend(db, other, grid):
    assert one(other, SPEED) == pytest.approx(25)
    learn(db, traffic(60))
    assert one(other, SPEED) == one(db, SPEED) == pytest.approx(60, rel=0.1)
    db.execute("TRUNCATE fixes")
    for number, trace in enumerate(traffic(15)):
        trace.insert(db, str(number))
    refresh(db)
    assert one(other, SPEED) == one(db, SPEED) == pytest.approx(15, rel=0.1)


def test_a_rolled_back_refresh_leaves_no_trace(db, other, grid):
    with db.transaction(force_rollback=True):
        learn(db, traffic(60))
        assert one(db, SPEED) > 50
        assert one(other, SPEED) == pytest.approx(25)
    assert one(db, SPEED) == pytest.approx(25)
    with db.transaction():
        learn(db, traffic(15))
    assert one(db, SPEED) == one(other, SPEED) < 17


def test_a_repeatable_read_keeps_its_own_view(db, other, grid):
    other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.execute("UPDATE retrace.roads SET class = 'primary'")
    assert one(db, SPEED) == pytest.approx(50)
    assert one(other, SPEED) == pytest.approx(25)
    other.execute("COMMIT")
    assert one(other, SPEED) == pytest.approx(50)


def test_edits_of_the_roads_show_at_once_and_roll_back(db, other, grid):
    road = grid.road(db, (200, 0), (400, 0))
    assert middle_road(db) == middle_road(other) == road
    with db.transaction(force_rollback=True):
        db.execute("DELETE FROM retrace.roads WHERE road_id = %s", [road])
        assert middle_road(db) != road
        assert middle_road(other) == road
    assert middle_road(db) == road
    db.execute("TRUNCATE retrace.roads")
    assert middle_road(db) is middle_road(other) is None


def test_what_was_learned_outlives_a_new_map(db, grid):
    learn(db, traffic(60))
    grid.way([(600, 0), (500, -100), (400, 0)])
    grid.ways.pop(2)
    grid.load(db)
    assert middle_road(db) == grid.road(db, (200, 0), (400, 0))
    assert one(db, SPEED) == pytest.approx(60, rel=0.1)


@pytest.mark.parametrize("mishap", ["deleted", "emptied", "cut short"])
def test_cache_files_are_made_again(cluster, db, dsn, grid, mishap):
    learn(db, traffic(60))
    expected = one(db, SPEED), middle_road(db)
    files = cache_files(cluster, db)
    assert len(files) >= 2
    for file in files:
        content, owner = file.read_bytes(), file.stat()
        file.unlink()
        if mishap != "deleted":
            file.write_bytes(content[: len(content) // 2 if mishap == "cut short" else 0])
            os.chown(file, owner.st_uid, owner.st_gid)
    assert (one(db, SPEED), middle_road(db)) == expected
    with psycopg.connect(dsn, autocommit=True) as fresh:
        assert (one(fresh, SPEED), middle_road(fresh)) == expected
    assert sum(file.stat().st_size > 0 for file in cache_files(cluster, db)) >= 2


def test_cache_files_do_not_pile_up(cluster, db, grid):
    for limit in range(10, 20):
        db.execute("UPDATE retrace.roads SET speed_limit_kmh = %s", [limit])
        assert one(db, SPEED) == pytest.approx(limit)
    assert 2 <= len(cache_files(cluster, db)) <= 6
