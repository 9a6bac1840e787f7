"""Roads from a table of lines."""

import psycopg
import pytest


def load(db, columns, rows, srid=32632):
    """Loads rows whose first value is WKT, in metres from a point in UTM zone 32."""
    geom = f"ST_SetSRID(ST_Translate(wkt::geometry, 500000, 5760000), {srid}) AS geom"
    query = f"SELECT *, {geom} FROM (VALUES {rows}) AS lines(wkt{columns and ', '}{columns})"
    return db.execute("SELECT * FROM retrace.load_roads(%s)", [query]).fetchone()


def lengths(db):
    return [length for (length,) in db.execute("SELECT round(length_m) FROM retrace.roads ORDER BY 1")]


def test_web_mercator_at_60_north_gives_true_metres(db):
    db.execute("CREATE SCHEMA mine; SET search_path = mine, public")
    db.execute(
        "CREATE TABLE streets AS SELECT 'kept out' AS surveyor, ST_Transform(ST_MakeLine(start::geometry,"
        " ST_Project(start, 200, radians(90))::geometry), 3857) AS geom"
        " FROM (SELECT 'POINT(10 60)'::geography) AS origin(start)"
    )
    assert db.execute("SELECT * FROM retrace.load_roads('TABLE streets')").fetchone() == (2, 2, 0)
    assert lengths(db) == [200, 200]


def test_lines_meet_at_shared_vertices_and_not_at_mere_crossings(db):
    lines = "('LINESTRING(0 0, 100 0, 100 0, 300 0)'), ('LINESTRING Z(100 -10 5, 100 0 5, 100 20 5)')"
    load(db, "", lines + ", ('MULTILINESTRING((200 -20, 200 20), (0 0, 0 50))')")
    assert lengths(db) == sorted([100, 200, 10, 20, 40, 50] * 2)
    degrees = db.execute("SELECT count(*) FROM retrace.roads GROUP BY source ORDER BY 1 DESC LIMIT 3")
    assert degrees.fetchall() == [(4,), (2,), (1,)]


def test_attributes_and_directions(db):
    load(
        db,
        "id, oneway, class, name, speed_limit_kmh, bus_only, tunnel",
        "('LINESTRING(0 0, 100 0)', 7, 'yes', 'primary', 'High St', 50, true, 1),"
        "('LINESTRING(100 0, 200 0)', 8, '-1', NULL, NULL, 0, NULL, 0)",
    )
    assert db.execute(
        "SELECT osm_way_id, ST_X(ST_StartPoint(geom)) < ST_X(ST_EndPoint(geom)), class, name,"
        " speed_limit_kmh, bus_only, tunnel, osm_node_ids FROM retrace.roads ORDER BY 1"
    ).fetchall() == [
        (7, True, "primary", "High St", 50, True, True, None),
        (8, False, None, None, None, False, False, None),
    ]


def test_geography_and_curves(db):
    db.execute("SELECT retrace.load_roads($$SELECT 'LINESTRING(0 0, 0.001 0)'::geography AS geom$$)")
    assert lengths(db) == [111, 111]
    load(db, "oneway", "('CIRCULARSTRING(0 0, 100 100, 200 0)', true)")
    assert lengths(db) == [314]


@pytest.mark.parametrize("backwards", [(0,), (1,), (2,), (0, 1), (0, 1, 2)])
def test_line_drawn_from_target_to_source_is_reversed(db, notices, backwards):
    rows = []
    for line in range(3):
        start, end = (100 * line, 100 * line + 100)[:: -1 if line in backwards else 1]
        rows.append(f"('LINESTRING({start} 0, {end} 0)', {line}, {line + 1}, true)")
    load(db, "source, target, oneway", ", ".join(rows))
    eastward = "ST_X(ST_StartPoint(geom)) < ST_X(ST_EndPoint(geom))"
    found = db.execute(f"SELECT source, target, {eastward} FROM retrace.roads ORDER BY 1").fetchall()
    assert found == [(0, 1, True), (1, 2, True), (2, 3, True)]
    assert any(notice.endswith(f"are reversed: {len(backwards)}") for notice in notices)


def test_reload_keeps_ids_whatever_the_order_of_rows(db):
    first, second, third = (f"('LINESTRING({x} 0, {x + 100} 0)')" for x in (0, 100, 200))
    assert load(db, "", f"{first}, {second}") == (4, 4, 0)
    assert load(db, "", f"{third}, {second}, {second}") == (4, 2, 2)


def test_warnings(db, notices):
    load(db, "", "(NULL), " + ", ".join(f"('LINESTRING(0 {y}, 100 {y})')" for y in range(0, 200, 10)))
    assert "rows without a geometry, which are left out: 1" in notices
    assert "most of the lines meet no other line" in notices


LINE = "'LINESTRING(0 0, 100 0)'"


@pytest.mark.parametrize(
    ("columns", "rows", "srid", "cause"),
    [
        ("id", f"({LINE}, 5)", 0, "line 5 has no SRID"),
        ("", f"({LINE})", 4326, "row 1 has SRID 4326, but its coordinates"),
        ("", f"({LINE})", 123456, "unknown SRID 123456"),
        ("", f"({LINE}), ('POINT(0 0)')", 32632, "row 2 is a POINT"),
        ("", "('LINESTRING(0 0, NaN 0)')", 32632, "no finite number"),
        ("oneway", f"({LINE}, 'T')", 32632, "oneway = 'T'"),
        ("id", f"({LINE}, 'a1')", 32632, 'column "id" cannot be read as bigint'),
        ("source", f"({LINE}, 1)", 32632, "only one of the columns"),
        ("source, target", f"({LINE}, 1, NULL::int)", 32632, "only one of source and target"),
        ("source, target", "('MULTILINESTRING((0 0, 1 0), (5 0, 6 0))', 1, 2)", 32632, "several parts"),
        (
            "id, source, target",
            f"({LINE}, 1, 1, 2), ('LINESTRING(900 0, 1000 0)', 2, 2, 3)",
            32632,
            "line 1 and line 2 share node 2, but end 79. m apart",
        ),
        ("", "(NULL)", 32632, "no drivable road"),
    ],
)
def test_bad_lines_are_named_and_change_nothing(db, columns, rows, srid, cause):
    load(db, "", "('LINESTRING(0 0, 70 0)')")
    with pytest.raises(psycopg.Error, match=cause) as error:
        load(db, columns, rows, srid)
    assert error.value.diag.message_hint
    assert lengths(db) == [70, 70]


def test_missing_geom_column(db):
    with pytest.raises(psycopg.errors.UndefinedColumn, match='no column "geom"'):
        db.execute("SELECT retrace.load_roads('SELECT 1 AS shape')")
