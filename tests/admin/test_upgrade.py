"""An upgraded database equals a fresh one, and keeps its data."""

import json
import lzma
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psycopg
import pytest
from psycopg import errors

from learning import learned, one, rebuilt, refresh, rows

RELEASED = Path(__file__).parents[1] / "released"
RELEASES = sorted(path.parent.name for path in RELEASED.glob("*/dump.sql.xz"))
IN_SCHEMA = "= 'retrace'::regnamespace"
CATALOG = [
    f"""SELECT oid::regprocedure::text, CASE WHEN prokind <> 'a' THEN pg_get_functiondef(oid) END,
               ARRAY(SELECT unnest(proacl)::text ORDER BY 1), obj_description(oid, 'pg_proc')
        FROM pg_proc WHERE pronamespace {IN_SCHEMA}""",
    f"""SELECT relname, relkind, pg_get_viewdef(oid), pg_get_indexdef(oid), reloptions, relreplident,
               ARRAY(SELECT unnest(relacl)::text ORDER BY 1), obj_description(oid, 'pg_class')
        FROM pg_class WHERE relnamespace {IN_SCHEMA}""",
    f"""SELECT relname, attname, format_type(atttypid, atttypmod), attnotnull, attstorage,
               pg_get_expr(adbin, adrelid), col_description(attrelid, attnum)
        FROM pg_attribute JOIN pg_class ON oid = attrelid
        LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE relnamespace {IN_SCHEMA} AND NOT attisdropped""",
    f"SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace {IN_SCHEMA}",
    f"""SELECT pg_get_triggerdef(pg_trigger.oid) FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid
        WHERE relnamespace {IN_SCHEMA}""",
    """SELECT extversion, unnest(extconfig)::regclass::text, unnest(extcondition) FROM pg_extension
       WHERE extname = 'retrace' """,
    """SELECT pg_describe_object(classid, objid, 0) FROM pg_depend JOIN pg_extension ON oid = refobjid
       WHERE extname = 'retrace' AND deptype = 'e'""",
]
DASHBOARDS = """
    CREATE VIEW cells AS TABLE retrace.tdc; CREATE VIEW state AS TABLE retrace.status;
    CREATE VIEW feeds AS TABLE retrace.sources; CREATE VIEW paths AS TABLE retrace.trip_paths;
    CREATE VIEW mended AS SELECT * FROM retrace.restore('TABLE fixes')"""

# Release 0.2.0 bridged no silence of over 15 minutes, so each drive is asked about as a vehicle of its own.
DRIVES = """
    FROM (SELECT *, 100 + count(*) FILTER (WHERE silence > '15 min') OVER (ORDER BY vehicle_id, ts) AS drive
          FROM (SELECT *, ts - lag(ts) OVER (ORDER BY vehicle_id, ts) AS silence FROM fixes) AS f) AS f"""


def as_released(db):
    """All that the release's own views show."""
    queries = [
        """SELECT trip_id, source, vehicle_id, date, started_at, local_end, metres, speed_kmh, stops,
                  stopped_s, fixes, start_lon, end_lat FROM retrace.trips""",
        "SELECT id, local_start, trips, metres::real, driving_s, stops, fixes FROM retrace.vehicle_days",
        *(f"TABLE retrace.{view}" for view in ("traversals", "tdc", "tdc_daily", "quality")),
    ]
    return {query: rows(db, query) for query in queries}


def catalog(db):
    return [rows(db, query) for query in CATALOG]


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("way", ["update", "dump"])
def test_what_a_release_stored_opens_whole(cluster, db, dsn, release, way):
    """tests/released/README.md says what the dump holds. It was taken in the midst of a refresh."""

    def read(name):
        return lzma.decompress((RELEASED / release / f"{name}.xz").read_bytes())

    fresh = catalog(db)
    if way == "update":
        install_release(cluster, db, release)
    psql = [cluster.installation.bindir / "psql", "--quiet", "--set=ON_ERROR_STOP=1", dsn]
    dump = re.sub(rb"^(CREATE SCHEMA retrace;|\\(un)?restrict .*)$", b"", read("dump.sql"), flags=re.M)
    subprocess.run(psql, input=dump, check=True, stdout=subprocess.DEVNULL)
    stored = as_released(db)
    assert all(stored.values()) and one(db, "SELECT count(*) FROM retrace._cube_queue")
    db.execute(DASHBOARDS)
    db.execute("ALTER EXTENSION retrace UPDATE")
    assert catalog(db) == fresh
    assert as_released(db) == stored

    # The release's own models give the release's own answers.
    for query, expected in json.loads(read("answers.json")).items():
        query = query.replace("SELECT vehicle_id", "SELECT drive AS vehicle_id").replace("FROM fixes", DRIVES)
        assert np.abs(np.subtract(db.execute(query).fetchall(), expected)).max() < 0.01
    assert one(db, "SELECT count(*) FROM retrace.evaluate()")

    archived = """SELECT string_agg(substr(track, 3), '' ORDER BY started_at) FROM retrace._track_bytes
                  WHERE source_id = 2 AND date = '2024-05-06' GROUP BY vehicle_id"""
    tracks, copied = rows(db, archived), rows(db, "SELECT vehicle_id, ts FROM vans_restored")
    db.execute("DELETE FROM fixes WHERE vehicle_id = 1 AND speed_kmh > 40")
    refresh(db)
    assert tracks and rows(db, archived) == tracks
    assert rows(db, "SELECT vehicle_id, ts FROM vans_restored") == copied
    joined = """SELECT count(DISTINCT trip_id), bool_and(ts BETWEEN started_at AND ended_at)
                FROM vans_restored JOIN retrace.trips USING (trip_id, vehicle_id)"""
    assert rows(db, joined) == [(one(db, "SELECT count(*) FROM retrace.trips WHERE vehicle_id = '11'"), True)]
    assert one(db, "SELECT count(*) FROM retrace.stops WHERE parked AND arrived_at < '2024-05-07'") > 30
    assert rows(db, "SELECT DISTINCT vehicle_id FROM retrace.trips WHERE source = 'public.vans'") == [("11",)]
    assert one(db, "SELECT up_to_date FROM retrace.status")
    db.execute("SELECT retrace.remove_source('vans')")
    assert learned(db) == rebuilt(db)


def install_release(cluster, db, release):
    script = lzma.decompress((RELEASED / release / "extension.sql.xz").read_bytes())
    (cluster.extensions / f"retrace--{release}.sql").write_bytes(script)
    db.execute(f"DROP EXTENSION retrace; CREATE EXTENSION retrace VERSION '{release}'")


@pytest.mark.parametrize("release", RELEASES)
def test_users_grants_are_still_dumped_after_an_update(cluster, db, dsn, release):
    def dumped():
        dump = subprocess.check_output([cluster.installation.bindir / "pg_dump", "-s", dsn], text=True)
        return sorted(line for line in dump.splitlines() if line.startswith(("GRANT", "REVOKE")))

    install_release(cluster, db, release)
    db.execute("""
        GRANT USAGE ON SCHEMA retrace TO pg_monitor; GRANT SELECT ON retrace.trips TO pg_monitor;
        GRANT SELECT (road_id) ON retrace.traversals TO pg_monitor; GRANT SELECT ON retrace.tdc TO PUBLIC;
        GRANT EXECUTE ON FUNCTION retrace.restore TO pg_monitor""")
    before = dumped()
    db.execute("ALTER EXTENSION retrace UPDATE")
    assert dumped() == before and sum("pg_monitor" in line for line in before) == 4


@pytest.mark.parametrize("release", RELEASES)
def test_an_update_waits_for_the_step_of_a_running_refresh(cluster, db, dsn, release):
    install_release(cluster, db, release)
    waiting = "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)"
    with psycopg.connect(dsn) as step, ThreadPoolExecutor() as pool:
        step.execute("LOCK TABLE retrace.sources IN ROW EXCLUSIVE MODE")
        update = pool.submit(db.execute, "ALTER EXTENSION retrace UPDATE")
        while not (one(step, waiting) or update.done()):
            time.sleep(0.01)
        step.execute("SELECT retrace._erase_trips('{}')")
        step.commit()
        update.result()


@pytest.mark.parametrize("release", RELEASES)
def test_calls_fail_clearly_until_the_update(cluster, db, release):
    install_release(cluster, db, release)
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match=f"at version {release}") as caught:
        db.execute("SELECT retrace.htb_restore_velocity(ST_Point(10, 52, 4326), now())")
    assert "ALTER EXTENSION retrace UPDATE" in caught.value.diag.message_hint
