"""Each right is tested as a user who has it and as one who lacks it."""

import psycopg
import pytest
from psycopg import errors
from psycopg.conninfo import make_conninfo

from builders import Streets, drive
from learning import answers, learn_town, one, refresh, rows

USERS = {"analyst": "IN ROLE retrace_reader", "operator": "IN ROLE retrace_admin", "feeder": ""}


@pytest.fixture(scope="module", autouse=True)
def users(cluster):
    with psycopg.connect(cluster.dsn("postgres"), autocommit=True) as connection:
        for name, membership in USERS.items():
            connection.execute(f"CREATE ROLE {name} LOGIN {membership}")


@pytest.fixture(scope="module")
def town(new_database):
    with new_database() as dsn, psycopg.connect(dsn, autocommit=True) as db:
        learn_town(db)
        db.execute("GRANT SELECT ON fixes TO analyst")
        yield db


def log_in(db, user):
    return psycopg.connect(make_conninfo(db.info.dsn, user=user), autocommit=True)


def test_nothing_is_left_to_public(town):
    open_to_all = """
        SELECT oid::regprocedure::text FROM pg_proc
        WHERE pronamespace = 'retrace'::regnamespace AND has_function_privilege('public', oid, 'EXECUTE')
        UNION ALL
        SELECT relname::text FROM pg_class, aclexplode(relacl)
        WHERE relnamespace = 'retrace'::regnamespace AND grantee = 0
        UNION ALL
        SELECT 'the schema' WHERE has_schema_privilege('public', 'retrace', 'USAGE, CREATE')"""
    assert rows(town, open_to_all) == []


def test_routines_with_the_owners_rights_pin_their_path_and_the_casts_are_the_owners_alone(town):
    routines = "SELECT proname FROM pg_proc WHERE pronamespace = 'retrace'::regnamespace AND "
    assert (
        rows(town, routines + "prosecdef AND (proconfig::text ~ 'search_path=[^\"]*pg_temp\"') IS NOT TRUE")
        == []
    )
    casts = routines + "starts_with(proname, '_cast_')"
    assert rows(town, casts)
    assert rows(town, casts + " AND has_function_privilege('operator', oid, 'EXECUTE')") == []


def test_the_reader_restores_and_reads_the_cube(town):
    with log_in(town, "analyst") as analyst:
        assert answers(analyst) == answers(town)
        for relation in ("roads", "tdc", "tdc_daily", "tdc_estimate", "settings", "quality"):
            assert analyst.execute(f"SELECT * FROM retrace.{relation} LIMIT 1").fetchone()
        arrays = "array_agg(ts) AS ts, array_agg(geom) AS geom FROM fixes WHERE vehicle_id = 1"
        for function in (
            "htb_kf",
            "htb_restore_position",
            "htb_restore_velocity",
            "match",
            "detect_anomalies",
        ):
            call = (
                f"SELECT found::text FROM (SELECT {arrays}) AS a, retrace.{function}(a.ts, a.geom) AS found"
            )
            assert rows(analyst, call) == rows(town, call) != []
        assert one(analyst, "SELECT retrace.htb_restore_velocity(geom, ts) FROM fixes LIMIT 1") > 0


def test_the_reader_sees_no_vehicle_and_changes_nothing(town):
    readable = """
        SELECT attrelid::regclass::text FROM pg_attribute JOIN pg_class ON oid = attrelid
        WHERE relnamespace = 'retrace'::regnamespace AND relkind IN ('r', 'v', 'm')
          AND (attname IN ('vehicle_id', 'trip_id', 'track') AND has_table_privilege('analyst', oid, 'SELECT')
               OR has_table_privilege('analyst', oid, 'INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER'))"""
    assert rows(town, readable) == []
    with log_in(town, "analyst") as analyst:
        for statement in [
            "TABLE retrace.traversals",
            "SELECT * FROM retrace.restore('TABLE retrace._trips')",
            "CALL retrace.refresh()",
            "SELECT retrace.add_source('fixes')",
            "SELECT retrace.configure('UTC')",
            "SELECT retrace.forget_vehicle(1)",
            "SELECT retrace.load_roads('TABLE retrace.roads')",
            "REFRESH MATERIALIZED VIEW retrace.tdc",
        ]:
            with pytest.raises(errors.InsufficientPrivilege):
                analyst.execute(statement)


def test_a_query_runs_with_the_callers_rights_path_and_policies(db):
    drive([(0, 0), (400, 0)]).insert(db, "analyst")
    drive([(0, 0), (400, 0)]).insert(db, "somebody")
    db.execute("""
        CREATE TABLE secret AS TABLE fixes; CREATE SCHEMA fleet AUTHORIZATION analyst;
        ALTER TABLE fixes SET SCHEMA fleet; GRANT SELECT ON fleet.fixes TO analyst;
        ALTER TABLE fleet.fixes ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON fleet.fixes USING (vehicle_id = current_user)""")
    with log_in(db, "analyst") as analyst:
        analyst.execute("SET search_path = fleet")
        assert rows(analyst, "SELECT DISTINCT vehicle_id FROM retrace.restore('TABLE fixes')") == [
            ("analyst",)
        ]
        with pytest.raises(errors.InsufficientPrivilege):
            analyst.execute("SELECT * FROM retrace.restore('TABLE public.secret')")


def test_the_admin_runs_everything_and_writers_need_no_rights(db):
    drive([(0, 0), (400, 0)]).insert(db)
    db.execute("GRANT ALL ON fixes TO feeder; GRANT CREATE ON SCHEMA public TO operator")
    with log_in(db, "operator") as operator, log_in(db, "feeder") as feeder:
        Streets.grid().load(operator)
        for right in ("SELECT", "TRIGGER"):
            with pytest.raises(errors.InsufficientPrivilege):
                operator.execute("SELECT retrace.add_source('fixes')")
            db.execute(f"GRANT {right} ON fixes TO retrace_admin")
        operator.execute("SET search_path = ''; SELECT retrace.add_source('public.fixes')")
        operator.execute("SELECT retrace.keep_restored('public.fixes', 'public.clean')")
        refresh(operator)
        feeder.execute("UPDATE fixes SET vehicle_id = 'van'")
        with pytest.raises(errors.InsufficientPrivilege):
            feeder.execute("TABLE retrace.tdc")
        refresh(operator)
        assert rows(operator, "SELECT DISTINCT vehicle_id FROM retrace.traversals") == [("van",)]
        assert rows(operator, "SELECT DISTINCT vehicle_id FROM public.clean") == [("van",)]
        operator.execute("SELECT retrace.configure(bin => '30 min'), retrace.forget_vehicle('van')")

        # Learning from only the rows that a policy shows would silently give another cube.
        db.execute("ALTER TABLE fixes ENABLE ROW LEVEL SECURITY")
        with pytest.raises(errors.InsufficientPrivilege, match="row-level security"):
            refresh(operator)
        operator.execute("SELECT retrace.remove_source('public.fixes')")


def test_the_triggers_run_none_of_a_table_owners_code(db):
    drive([(0, 0), (400, 0)]).insert(db)
    db.execute("SELECT retrace.add_source('fixes'); ALTER TABLE fixes OWNER TO feeder")
    db.execute("GRANT CREATE ON SCHEMA public TO feeder")
    with log_in(db, "feeder") as feeder:
        feeder.execute("""
            CREATE TYPE plate AS ENUM ('car');
            CREATE FUNCTION spell(plate) RETURNS text LANGUAGE plpgsql
            AS $$BEGIN RAISE 'run by %', current_user; END$$;
            CREATE CAST (plate AS text) WITH FUNCTION spell;
            ALTER TABLE fixes ALTER vehicle_id TYPE plate USING 'car';
            DELETE FROM fixes WHERE fix_id = 1""")
    with pytest.raises(errors.DatatypeMismatch, match=r"of type public\.plate|of type plate"):
        refresh(db)


def test_postgis_may_live_in_any_schema(cluster):
    with psycopg.connect(cluster.dsn("postgres"), autocommit=True) as server:
        server.execute("CREATE DATABASE gis_apart")
    with psycopg.connect(cluster.dsn("gis_apart"), autocommit=True) as db:
        db.execute("CREATE SCHEMA gis; CREATE EXTENSION postgis SCHEMA gis; CREATE EXTENSION retrace CASCADE")
        Streets.grid().load(db)
        db.execute("SET search_path = public, gis")
        drive([(0, 0), (400, 0)]).insert(db)
        db.execute(
            "RESET search_path; SELECT retrace.add_source('fixes'), retrace.keep_restored('fixes', 'clean')"
        )
        refresh(db)
        assert one(db, "SELECT count(*) FROM retrace.tdc") == 2
        assert one(db, "SELECT count(road_id) FROM clean") > 0
