"""Appending to a table of the user's own types stores the file's values, or nothing."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import pytest
from psycopg.conninfo import make_conninfo

from test_commands import run  # noqa: F401

USUAL_TYPES = {"vehicle_id": "text", "ts": "timestamptz", "geom": "geometry(Point, 4326)"}
USUAL_VALUES = {"vehicle_id": "bus", "ts": "2024-07-01T08:00:00Z", "lon": "9", "lat": "52"}
ODD_SETTINGS = "-c TimeZone=Asia/Kolkata -c DateStyle=SQL,DMY -c extra_float_digits=-12"
UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


@pytest.fixture(scope="module")
def dsn(new_database):
    with new_database() as shared:
        yield shared


@pytest.fixture
def append(run, db, dsn):  # noqa: F811
    db.execute("SELECT retrace.configure(timezone => 'Europe/Berlin')")
    db.execute("CREATE DOMAIN code AS varchar(3); CREATE DOMAIN line AS code; CREATE DOMAIN seats AS integer")

    def one_row(column, kind, values):
        columns = ", ".join(f"{name} {each}" for name, each in (USUAL_TYPES | {column: kind}).items())
        db.execute(f"CREATE TABLE fixes ({columns})")
        pd.DataFrame([USUAL_VALUES | values]).to_csv("fixes.csv", index=False)
        return run("import-fixes", "fixes.csv", "--append", "--dsn", make_conninfo(dsn, options=ODD_SETTINGS))

    yield one_row
    db.execute("DROP TABLE fixes; DROP DOMAIN code, seats CASCADE")


@pytest.mark.parametrize(
    ("column", "kind", "given", "stored"),
    [
        ("vehicle_id", "char(6)", "BUS-01", "BUS-01"),
        ("vehicle_id", "char(6)", "B1", "B1    "),
        ("vehicle_id", "integer", "7", 7),
        ("ts", "timestamp", "2024-07-01T08:00:00Z", datetime(2024, 7, 1, 10)),
        ("ts", "timestamp(0)", "2024-07-01 08:00:00", datetime(2024, 7, 1, 8)),
        ("ts", "timestamptz", "2024-07-01 08:00:00.25", datetime(2024, 7, 1, 6, 0, 0, 250_000, UTC)),
        ("speed_kmh", "float8", "36.123456789012345", 36.123456789012345),
        ("speed_kmh", "real", "36.123456789", pytest.approx(36.123456789, abs=1e-5)),
        ("speed_kmh", "numeric(4, 1)", "36.1", Decimal("36.1")),
        ("other", "text", "1.10", "1.10"),
        ("other", "numeric", "0.12345678901234567890", Decimal("0.12345678901234567890")),
        ("other", "seats", "4.0", 4),
        ("other", "public.line", "N12", "N12"),
        ("other", "bit(3)", "101", "101"),
        ("other", "boolean", "1", True),
        ("other", "date", "2024-03-04", date(2024, 3, 4)),
        ("other", "timestamptz", "2024-07-01 08:00", datetime(2024, 7, 1, 6, tzinfo=UTC)),
    ],
)
def test_a_value_arrives_as_it_is(append, db, column, kind, given, stored):
    ran = append(column, kind, {column: given})
    assert ran.code == 0, ran.err
    assert db.execute(f"SELECT {column} FROM fixes").fetchall() == [(stored,)]


@pytest.mark.parametrize(
    ("column", "kind", "given"),
    [
        ("vehicle_id", "char(4)", "BUS-01"),
        ("vehicle_id", "varchar(4)", "BUS-01"),
        ("vehicle_id", "public.line", "BUS-01"),
        ("vehicle_id", "integer", "007"),
        ("vehicle_id", "integer", "7.0"),
        ("ts", "timestamptz(0)", "2024-07-01T08:00:00.4Z"),
        ("ts", "timestamp(0)", "2024-07-01T08:00:00.4Z"),
        ("ts", "timestamp", "2024-10-27T00:30:00Z"),  # 02:30, which would be read as the later one
        ("speed_kmh", "numeric(4, 1)", "36.15"),
        ("other", "seats", "2.5"),
        ("other", "integer", "007"),
        ("other", "real", "123456789"),
        ("other", "name", "n" * 64),
        ("other", "varchar(2)[]", "{abc}"),
        ("other", "date", "2024-07-01 08:00"),
        ("other", "date", "03/04/2024"),
        ("other", "timestamp", "2024-07-01 08:00+09"),
        ("other", "time(0)", "08:00:00.4"),
    ],
)
def test_a_value_that_would_change_is_refused(append, db, column, kind, given):
    ran = append(column, kind, {column: given})
    assert (ran.code, f"column {column!r}" in ran.err) == (1, True), ran.err
    assert db.execute("TABLE fixes").fetchall() == []


@pytest.mark.parametrize("column", ["accuracy", "accuracy_m", "horizontal_accuracy"])
def test_the_accuracy_goes_where_the_table_keeps_it(append, db, column):
    ran = append(column, "real", {"Accuracy": "4.5"})
    assert db.execute(f"SELECT {column} FROM fixes").fetchall() == [(4.5,)], ran.err


def test_a_uuid_is_the_same_in_capitals(append, db):
    append("vehicle_id", "uuid", {"vehicle_id": UUID.upper()})
    assert db.execute("SELECT vehicle_id::text FROM fixes").fetchall() == [(UUID,)]


@pytest.mark.parametrize(
    ("kind", "point"),
    [
        ("geometry(Point, 25832)", "SRID=25832;POINT(500000 5761038)"),
        ("geometry", "SRID=4326;POINT(9 52)"),
        ("geography", "SRID=4326;POINT(9 52)"),
    ],
)
def test_points_arrive_in_the_columns_srid(append, db, kind, point):
    ran = append("geom", kind, {})
    assert db.execute("SELECT ST_AsEWKT(geom::geometry, 0) FROM fixes").fetchall() == [(point,)], ran.err
