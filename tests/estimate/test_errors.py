"""Bad input gets a SQLSTATE, the cause and a hint, never a Python traceback. Long calls can be stopped."""

import threading

import psycopg
import pytest

from builders import Streets, drive
from learning import one
from scenes import TOUR, cap_memory

ARRAYS = "FROM (SELECT array_agg(ts) AS ts, array_agg({geom}) AS geom FROM fixes) AS given"
FORMS = [
    "SELECT * FROM retrace.restore($$SELECT vehicle_id, ts, {geom} AS geom FROM fixes$$)",
    f"SELECT retrace.htb_kf(ts, geom) {ARRAYS}",
    f"SELECT retrace.match(ts, geom) {ARRAYS}",
    f"SELECT retrace.detect_anomalies(ts, geom) {ARRAYS}",
]
# Never ends in a test's time: 2,000 vehicles, each of which gains 300,000 rows.
ENDLESS = """SELECT count(*) FROM retrace.restore($$
    SELECT vehicle_id, timestamptz '2024-05-06' + n * interval '10 min' AS ts,
           ST_Point(10 + n % 2 / 100.0, 52, 4326) AS geom
    FROM generate_series(1, 2000) AS vehicle_id, generate_series(1, 50) AS n$$, every => '0.1 s')"""


@pytest.fixture(scope="module")
def dsn(new_database):
    with new_database() as town:
        with psycopg.connect(town, autocommit=True) as connection:
            Streets.grid().load(connection)
            drive(TOUR).insert(connection)
        yield town


@pytest.fixture(scope="module")
def backend(dsn):
    """One for all the errors, of which none may leave a trace in it."""
    with psycopg.connect(dsn, autocommit=True) as connection:
        yield connection


def refused(db, query, sqlstate, cause, hinted=True):
    with pytest.raises(psycopg.Error) as caught:
        db.execute(query)
    error = caught.value.diag
    assert (error.sqlstate, cause in error.message_primary) == (sqlstate, True), error.message_primary
    assert error.message_hint or not hinted
    everything = f"{error.message_primary} {error.message_detail} {error.context}"
    assert not any(word in everything for word in ("Traceback", "plpy", "spiexceptions", ".py"))
    assert one(db, "SELECT count(*) FROM retrace.restore('TABLE fixes')") == 26


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("geom", "cause"),
    [
        ("ST_SetSRID(geom, 0)", "no SRID"),
        ("ST_SetSRID(geom, 99999)", "SRID 99999 is not in spatial_ref_sys"),
        ("ST_Transform(geom, CASE WHEN fix_id = 9 THEN 3857 ELSE 4326 END)", "mix SRID 4326 and 3857"),
        ("ST_SetSRID(ST_Transform(geom, 3857), 4326)", "do not fit their SRID 4326"),
        ("ST_Point(40, 116 + fix_id / 1e4, 4326)", "swapped"),
        ("ST_MakeLine(geom, geom)", "not a point"),
        ("ST_Multi(geom)", "not a point"),
    ],
)
def test_bad_points(backend, form, geom, cause):
    refused(backend, form.format(geom=geom), "22023", cause)


@pytest.mark.parametrize("form", FORMS[:3])
def test_degrees_labelled_as_metres(backend, form):
    refused(backend, form.format(geom="ST_SetSRID(geom, 3857)"), "22023", "SRID 3857")


@pytest.mark.parametrize(
    ("geom", "cause"),
    [
        ("ST_Point(10, 52)", "no SRID"),
        ("ST_Point(10, 52, 99999)", "99999"),
        ("ST_MakeEnvelope(1, 1, 2, 2, 4326)", "not a point"),
    ],
)
def test_bad_point_for_one_value(backend, geom, cause):
    refused(backend, f"SELECT retrace.htb_restore_velocity({geom}, now())", "22023", cause)
    refused(
        backend, f"SELECT retrace.htb_restore_position({geom}, now(), {geom}, now(), now())", "22023", cause
    )


@pytest.mark.parametrize("function", ["htb_kf", "match", "detect_anomalies"])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("ts, geom[2:]", "ts has 26 elements, geom 25"),
        ("ts, NULL::geometry[]", "geom 0"),
        ("ts, geom, '{1, 2}'::float8[]", "speed_kmh 2"),
        ("ts, geom, heading_deg => '{}'::float8[]", "heading_deg 0"),
        ("ARRAY[ts, ts], ARRAY[geom, geom]", "one dimension"),
    ],
)
def test_bad_arrays(backend, function, arguments, cause):
    refused(backend, f"SELECT retrace.{function}({arguments}) {ARRAYS.format(geom='geom')}", "2202E", cause)


@pytest.mark.parametrize(
    ("arguments", "sqlstate", "cause"),
    [
        ("NULL", "22004", "NULL"),
        ("'fixes'", "42601", "syntax error"),
        ("''", "42601", "syntax error"),
        ("'DELETE FROM fixes RETURNING *'", "42601", "syntax error"),
        ("'SELECT ts, geom FROM fixes'", "42703", 'no column "vehicle_id"'),
        ("'SELECT FROM fixes'", "42703", 'no column "vehicle_id"'),
        ("'SELECT *, ts FROM fixes'", "42702", '"ts"'),
        ("'SELECT vehicle_id, ts::text, geom FROM fixes'", "42804", '"ts" is of type text'),
        ("'SELECT vehicle_id, ts, 1 AS geom FROM fixes'", "42804", '"geom" is of type integer'),
        (
            "'SELECT vehicle_id, ts, geom, vehicle_id AS fix_id FROM fixes'",
            "42804",
            '"fix_id" is of type text',
        ),
        ("'TABLE fixes', method => 'magic'", "22023", 'unknown method "magic"'),
        ("'TABLE fixes', every => '0 s'", "22023", "positive"),
        ("'TABLE fixes', every => '-5 s'", "22023", "positive"),
        ("'TABLE fixes', every => '1 ms'", "54000", "at least 0.1 s"),
    ],
)
def test_bad_calls(backend, arguments, sqlstate, cause):
    refused(backend, f"SELECT * FROM retrace.restore({arguments})", sqlstate, cause)


@pytest.mark.parametrize(
    ("query", "sqlstate", "cause"),
    [
        ("TABLE nowhere", "42P01", '"nowhere" does not exist'),
        ("SELECT *, 1 / (fix_id - 9) AS heading_deg FROM fixes", "22012", "division by zero"),
        (
            "SELECT *, $${$$::text::json::text::int AS heading_deg FROM fixes",
            "22P02",
            "invalid input syntax for type json",
        ),
        ("WITH gone AS (DELETE FROM fixes RETURNING *) TABLE gone", "0A000", "data-modifying"),
    ],
)
def test_errors_of_the_query_itself_pass_through(backend, query, sqlstate, cause):
    refused(backend, f"SELECT * FROM retrace.restore('{query}')", sqlstate, cause, hinted=False)


def test_match_without_roads(db):
    db.execute("BEGIN; DELETE FROM retrace.roads")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="no roads") as caught:
        db.execute(FORMS[2].format(geom="geom"))
    assert "import-roads" in caught.value.diag.message_hint


def test_a_year_of_ticks_is_refused_before_any_is_made(db):
    cap_memory(db, megabytes=200)
    year = """SELECT 1 AS vehicle_id, ts, ST_Point(10, 52, 4326) AS geom
              FROM generate_series(timestamptz '2023-01-01', '2024-01-01', '10 min') AS ts"""
    refused(db, f"SELECT * FROM retrace.restore($${year}$$, every => '1 ms')", "54000", "at least 0.1 s")
    refused(db, f"SELECT * FROM retrace.restore($${year}$$, every => '1 s')", "54000", "31,483,440 rows")


def test_too_many_fixes(db):
    cap_memory(db, megabytes=400)
    many = "SELECT 1 AS vehicle_id, now() AS ts, NULL::geometry AS geom, generate_series(0, 2000000)"
    refused(db, f"SELECT * FROM retrace.restore('{many}')", "54000", "more than 2,000,000 fixes")
    arrays = "array_fill(now(), '{2000001}'), array_fill(NULL::geometry, '{2000001}')"
    refused(db, f"SELECT * FROM retrace.match({arrays})", "54000", "more than 2,000,000 fixes")


def test_running_out_of_memory_is_an_error_like_any_other(db):
    one(db, "SELECT count(*) FROM retrace.restore('TABLE fixes')")
    cap_memory(db, megabytes=30)
    refused(db, ENDLESS, "53200", "out of memory", hinted=False)


def test_statement_timeout(db):
    for milliseconds in (1, 5, 20, 50, 100, 400):  # from the first import to deep in the kernels
        db.execute(f"BEGIN; SET LOCAL statement_timeout = {milliseconds}")
        with pytest.raises(psycopg.errors.QueryCanceled) as caught:
            db.execute(ENDLESS)
        assert caught.value.diag.message_primary == "canceling statement due to statement timeout"
        assert "Traceback" not in (caught.value.diag.context or "")
        db.execute("ROLLBACK")
    assert one(db, "SELECT count(*) FROM retrace.restore('TABLE fixes')") == 26


@pytest.mark.parametrize(
    ("function", "sqlstate", "cause"),
    [
        ("pg_cancel_backend", "57014", "user request"),
        ("pg_terminate_backend", "57P01", "administrator command"),
    ],
)
def test_another_backend_stops_a_long_call(db, dsn, function, sqlstate, cause):
    one(db, "SELECT count(*) FROM retrace.restore('TABLE fixes')")
    with psycopg.connect(dsn, autocommit=True) as other:
        timer = threading.Timer(0.7, other.execute, [f"SELECT {function}({db.info.backend_pid})"])
        timer.start()
        with pytest.raises(psycopg.Error, match=cause) as caught:
            db.execute(ENDLESS)
        timer.join()
        assert caught.value.sqlstate == sqlstate
        assert one(other, "SELECT 1") == 1
