"""The analysts' views as other programs meet them: keys, types, comments, plans, and real clients."""

import json
import os
import subprocess
from random import Random

import numpy as np
import psycopg
import pytest
import sqlalchemy
from geoalchemy2 import Geometry

from learning import one, refresh
from pg_retrace.simulate.fleet import drive_day
from pg_retrace.simulate.load import load_drive, load_town
from pg_retrace.simulate.town import Town

# Each view's key and geometry type.
VIEWS = {
    "road_speeds": ("id", "LineString"),
    "road_speeds_daily": ("id", "LineString"),
    "road_congestion": ("id", "LineString"),
    "road_coverage": ("road_id", "LineString"),
    "trips": ("trip_id", None),
    "trip_paths": ("trip_id", "LineStringM"),
    "vehicle_days": ("id", None),
}
LAYERS = [view for view, (_, geometry) in VIEWS.items() if geometry]


@pytest.fixture(scope="module")
def db(new_database):
    """Large enough that the planner takes indexes of its own accord."""
    with new_database() as dsn, psycopg.connect(dsn, autocommit=True) as db:
        town = Town(16)
        load_town(dsn, town)
        for day in range(7):
            load_drive(db, "fixes", drive_day(town, 8, day, every_s=20))
        db.execute("SELECT retrace.add_source('fixes')")
        refresh(db)
        db.execute("VACUUM ANALYZE")
        yield db


@pytest.mark.parametrize("view", VIEWS)
def test_the_key_is_unique(db, view):
    key, _ = VIEWS[view]
    [(count, keys)] = db.execute(f"SELECT count(*), count(DISTINCT {key}) FROM retrace.{view}")
    assert count == keys > 0


@pytest.mark.parametrize("view", VIEWS)
def test_sqlalchemy_reflects_plain_commented_columns(db, view):
    key, geometry = VIEWS[view]
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://", creator=lambda: psycopg.connect(db.info.dsn), poolclass=sqlalchemy.NullPool
    )
    assert view in sqlalchemy.inspect(engine).get_view_names("retrace")
    table = sqlalchemy.Table(view, sqlalchemy.MetaData(), schema="retrace", autoload_with=engine)
    assert table.comment
    assert [column.name for column in table.c if not column.comment] == []
    assert table.c.keys()[0] == key  # QGIS proposes the first column
    assert isinstance(table.c[key].type, sqlalchemy.Integer)
    plain = (
        sqlalchemy.Integer,
        sqlalchemy.Float,
        sqlalchemy.Text,
        sqlalchemy.Date,
        sqlalchemy.Time,
        sqlalchemy.DateTime,
    )
    others = [column.type for column in table.c if not isinstance(column.type, plain)]
    assert all(isinstance(kind, Geometry) for kind in others)
    assert [(kind.geometry_type, kind.srid) for kind in others] == (
        [(geometry.upper(), 4326)] if geometry else []
    )
    with engine.connect() as connection:
        assert len(connection.execute(table.select().limit(3)).all()) == 3


def place(db):
    """Not `db.info.dsn`, which has options that only psycopg's own libpq knows."""
    return f"host='{db.info.host}' port={db.info.port} user='{db.info.user}' dbname='{db.info.dbname}'"


@pytest.mark.parametrize("view", LAYERS)
def test_gdal_opens_a_typed_layer(db, view):
    key, geometry = VIEWS[view]
    first = one(db, f"SELECT min({key}) FROM retrace.{view}")
    command = ["ogrinfo", "-ro", f"PG:{place(db)}", f"retrace.{view}", "-where", f"{key} = {first}"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    assert f"Geometry: {'Measured ' * geometry.endswith('M')}Line String\n" in done.stdout
    assert 'ID["EPSG",4326]' in done.stdout
    assert "Feature Count: 1\n" in done.stdout
    assert f"{key} (Integer64) = {first}\n" in done.stdout


QGIS_SCRIPT = """
import json, sys
from qgis.core import QgsApplication, QgsVectorLayer, QgsWkbTypes
application = QgsApplication([], False)
application.initQgis()
for source in sys.argv[1:]:
    layer = QgsVectorLayer(source, "layer", "postgres")
    features = list(layer.getFeatures())
    found_again = layer.getFeature(features[-1].id()).attributes() == features[-1].attributes()
    kind = QgsWkbTypes.displayString(layer.wkbType())
    print(json.dumps([kind, layer.crs().authid(), len(features), found_again]))
"""


@pytest.mark.skipif(
    not os.environ.get("RETRACE_QGIS"), reason="opt-in: install python3-qgis, set RETRACE_QGIS=1"
)
def test_qgis_opens_every_layer(db):
    sources = [f'{place(db)} key=\'{VIEWS[view][0]}\' table="retrace"."{view}" (geom)' for view in LAYERS]
    done = subprocess.run(
        ["/usr/bin/python3", "-c", QGIS_SCRIPT, *sources],
        env=os.environ | {"QT_QPA_PLATFORM": "offscreen"},
        capture_output=True,
        text=True,
    )
    assert [json.loads(line) for line in done.stdout.splitlines()] == [
        [VIEWS[view][1], "EPSG:4326", one(db, f"SELECT count(*) FROM retrace.{view}"), True]
        for view in LAYERS
    ], done.stderr


def test_paths_are_drawn_once_and_only_for_the_rows_asked_for(db):
    with db.transaction(force_rollback=True):
        db.execute("SET LOCAL track_functions = 'all'")
        db.execute("SELECT count(*) FROM retrace.trip_paths")
        rows = db.execute("SELECT *, geom::text FROM retrace.trip_paths WHERE date = '2024-05-07'").fetchall()
        assert one(db, "SELECT calls FROM pg_stat_xact_user_functions WHERE funcname = '_trip_path'") == len(
            rows
        )


def test_corridor_times_agree_with_a_search_through_every_trip(db):
    trips = db.execute(
        "SELECT array_agg(road_id ORDER BY ordinal),"
        " array_agg(CASE WHEN NOT partial THEN seconds END ORDER BY ordinal)"
        " FROM retrace.traversals GROUP BY trip_id ORDER BY trip_id"
    ).fetchall()
    random = Random(0)
    for _ in range(30):
        roads, seconds = random.choice(trips)
        start, length = random.randrange(len(roads)), random.randint(1, 4)
        if None in seconds[start : start + length]:
            continue
        corridor = roads[start : start + length]
        runs = [
            times[at : at + len(corridor)]
            for route, times in trips
            for at in range(len(route))
            if route[at : at + len(corridor)] == corridor
        ]
        totals = [sum(run) for run in runs if None not in run]
        query = "SELECT passages, median_s, p85_s FROM retrace.corridor_times(%s, bin => '24 h')"
        [found] = db.execute(query, [corridor])
        assert found == pytest.approx((len(totals), *np.percentile(totals, [50, 85])), rel=1e-5)


def rows_read(plan, relation):
    """How many rows of the relation a plan node and its children looked at."""
    own = plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)
    own *= plan["Actual Loops"] * (plan.get("Relation Name") == relation)
    return own + sum(rows_read(child, relation) for child in plan.get("Plans", []))


NEAR_A_CORNER = "geom && ST_Expand(ST_Point(10.004, 52.003, 4326), 0.002)"


@pytest.mark.parametrize(
    ("view", "condition", "large_table"),
    [
        ("road_speeds", "road_id = 200", "tdc"),
        ("road_speeds", "day = 2 AND hour_bin = 8", "tdc"),
        ("road_speeds", NEAR_A_CORNER, "tdc"),
        ("road_congestion", "road_id = 200", "tdc"),
        ("road_congestion", NEAR_A_CORNER, "tdc"),
        ("road_coverage", "name = 'Avenue 7'", "tdc"),
        ("road_speeds_daily", "road_id = 200", "_cube_daily"),
        ("road_speeds_daily", "date = '2024-05-07'", "_cube_daily"),
        ("road_speeds_daily", NEAR_A_CORNER, "_cube_daily"),
        ("trips", "vehicle_id = '3'", "_trips"),
        ("trips", "date = '2024-05-07'", "_trips"),
        ("trips", "started_at BETWEEN '2024-05-07 08:00Z' AND '2024-05-07 09:00Z'", "_trips"),
        ("trip_paths", "trip_id = 5", "_trips"),
        ("vehicle_days", "vehicle_id = '3' AND date = '2024-05-07'", "_trips"),
    ],
)
def test_a_filter_reads_only_its_part(db, view, condition, large_table):
    [explained] = one(db, f"EXPLAIN (ANALYZE, FORMAT JSON) SELECT * FROM retrace.{view} WHERE {condition}")
    assert explained["Plan"]["Actual Rows"] > 0
    assert (
        rows_read(explained["Plan"], large_table) < one(db, f"SELECT count(*) FROM retrace.{large_table}") / 4
    )
