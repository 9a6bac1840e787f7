"""The Python client, the models and the functions, on a real server."""

from datetime import UTC, datetime, time, timedelta
from uuid import UUID

import geopandas as gpd
import numpy as np
import pandas as pd
import psycopg
import pytest
import shapely
import sqlalchemy as sa
from geoalchemy2 import WKTElement
from geoalchemy2.shape import from_shape
from sqlalchemy.dialects import postgresql
from sqlalchemy.orm import Session

from builders import Streets, drive, park
from pg_retrace.client import Client, Columns, functions, models
from pg_retrace.errors import RetraceError
from pg_retrace.simulate.town import to_degrees

ROUTE = [(0, 0), (600, 0), (600, 600)]
HOLE = range(8, 14)


def frame(vehicle=7, seed=0):
    trace = drive(ROUTE, seed=seed)
    ts = pd.to_datetime(trace.t, unit="s", utc=True)
    points = gpd.points_from_xy(*to_degrees(trace.x, trace.y), crs=4326)
    return gpd.GeoDataFrame({"vehicle_id": vehicle, "ts": ts, "speed_kmh": trace.speed_kmh}, geometry=points)


def holed(fixes):
    fixes = fixes.copy()
    fixes.loc[HOLE, "geometry"] = None
    return fixes


@pytest.fixture(scope="module")
def learned(new_database):
    with new_database() as dsn, Client(dsn) as client:
        Streets.grid(3, 3).load(client.connection, "Europe/Berlin")
        client.load(pd.concat(frame(n, n) for n in range(5)).assign(fare=2.5))
        parked = frame(5).iloc[:8].assign(ts=lambda f: f.ts + pd.to_timedelta(f.index, "min"), speed_kmh=0.0)
        client.load(parked.set_geometry(parked.geometry.values[[0] * 8].translate(0.1)), table="yard")
        client.refresh()
        yield dsn


@pytest.fixture
def client(learned):
    with Client(learned) as connected:
        yield connected


@pytest.fixture
def engine(learned):
    made = sa.create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(learned))
    yield made
    made.dispose()


def test_a_frame_comes_back_in_its_own_names_crs_and_zone(client):
    truth = frame().to_crs(32633).assign(ts=lambda f: f.ts.dt.tz_convert("Asia/Tokyo"), seats=2**60 + 1)
    fixes = holed(truth).rename(columns={"vehicle_id": "taxi", "ts": "seen"}).rename_geometry("where")
    restored = client.restore(fixes, Columns(vehicle="taxi", ts="seen"))
    assert (restored.crs, restored.geometry.name) == (truth.crs, "where")
    pd.testing.assert_frame_equal(restored[["taxi", "seats"]], pd.DataFrame(fixes[["taxi", "seats"]]))
    assert (list(restored.seen), restored.seen.dt.tz) == (list(fixes.seen), fixes.seen.dt.tz)
    error = restored.distance(truth)
    assert error.drop(HOLE).max() == 0
    assert error[HOLE].max() < 25
    assert set(restored.position_source[HOLE]) == {"road"}


def test_a_frame_without_a_geometry_comes_back_in_its_own_columns_and_unit(client):
    truth = frame()
    fixes = pd.DataFrame({"vehicle_id": 7, "ts": truth.ts, "x": truth.geometry.x, "y": truth.geometry.y})
    fixes["sog"] = truth.speed_kmh / 1.852
    fixes.loc[HOLE, ["x", "y", "sog"]] = np.nan
    restored = client.restore(fixes, Columns(lon="x", lat="y", speed_kmh="sog", speed_unit="knots"))
    pd.testing.assert_frame_equal(
        pd.DataFrame(restored[list(fixes)]).drop(HOLE), fixes.drop(HOLE), check_exact=True, check_dtype=False
    )
    usual = client.restore(holed(truth).assign(speed_kmh=fixes.sog * 1.852))
    assert list(restored.x) == list(restored.geometry.x) == list(usual.geometry.x)
    assert list(restored.sog * 1.852) == pytest.approx(list(usual.speed_kmh))
    with pytest.raises(RetraceError, match="no unit of speed"):
        client.restore(truth, Columns(speed_unit="furlongs"))


def test_accuracy_and_trips_are_loaded_and_come_back_as_they_were(client, dsn):
    fixes = frame().assign(accuracy=5, trip_id=lambda f: np.where(f.index < 10, 1.0, np.nan))
    restored = client.restore(fixes, Columns(trip="trip_id"))
    pd.testing.assert_frame_equal(restored[["accuracy", "trip_id"]], fixes[["accuracy", "trip_id"]])
    assert {"accuracy_m", "trip_key", "restored_trip_id"} & set(restored) == {"restored_trip_id"}
    with Client(dsn) as empty:
        empty.load(fixes, Columns(trip="trip_id"))
        rows = empty.connection.execute("SELECT DISTINCT accuracy_m, trip_key FROM fixes ORDER BY 2")
        assert rows.fetchall() == [(5, "1"), (5, None)]
        with pytest.raises(RetraceError, match="no column 'fare'"):
            empty.load(fixes, Columns(trip="fare"), append=True)


def test_every_keeps_integers_exact(client):
    restored = client.restore(frame().assign(seats=2**60 + 1), every=timedelta(seconds=1))
    assert len(restored) == 5 * (len(frame()) - 1) + 1
    assert set(restored.vehicle_id) == {7}
    assert list(restored.seats.dropna()) == [2**60 + 1] * len(frame())


def test_one_nameless_vehicle_and_no_vehicle_at_all(client):
    restored = client.restore(holed(frame()).drop(columns="vehicle_id"), Columns(vehicle=None))
    assert ("vehicle_id" in restored, restored.geometry.notna().all()) == (False, True)
    nothing = client.restore(frame().iloc[:0])
    assert (len(nothing), list(nothing)) == (0, list(client.restore(frame())))


@pytest.mark.filterwarnings("ignore")
def test_round_trip_with_movingpandas(client):
    import movingpandas as mpd

    fixes = pd.concat(frame(name, n).drop(HOLE) for n, name in enumerate("ab")).drop(columns="speed_kmh")
    fixes["ts"] = fixes.ts.dt.tz_convert("Europe/Berlin")
    sparse = mpd.TrajectoryCollection(fixes, "vehicle_id", t="ts")
    sparse.add_speed()  # in m/s, under the name `speed`, which must not be taken for km/h
    restored = client.restore(sparse.to_point_gdf(), every="5s")
    dense = mpd.TrajectoryCollection(restored, "vehicle_id")
    for before, after in zip(sparse, dense, strict=True):
        assert (after.id, after.get_start_time()) == (before.id, before.get_start_time())
        assert after.size() == before.size() + len(HOLE)
        assert after.get_length() > before.get_length() + 50  # the corner is no longer cut
    assert restored.speed_kmh.median() == pytest.approx(40, abs=4)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda f: f.set_crs(None, allow_override=True), "no CRS"),
        (lambda f: f.to_crs("+proj=aeqd +lat_0=52 +lon_0=13"), "no EPSG code"),
        (lambda f: f.drop(columns="vehicle_id"), "no column 'vehicle_id'"),
        (lambda f: f.assign(ts=f.ts.astype(str)), "holds"),
        (lambda f: f.set_geometry(f.to_crs(3857).buffer(1)), "other shapes"),
        (pd.DataFrame, "expected a GeoDataFrame"),
    ],
)
def test_bad_frames_are_refused_with_the_cause(client, spoil, cause):
    with pytest.raises(RetraceError, match=cause):
        client.restore(spoil(frame()))


def test_the_callers_transaction_survives_an_error(learned):
    with psycopg.connect(learned) as connection:
        connection.execute("CREATE TEMPORARY TABLE mine AS SELECT 1")
        with Client(connection) as client:
            with pytest.raises(psycopg.Error, match="method"):
                client.restore(frame(), method="magic")
            assert len(client.restore(frame())) == len(frame())
        assert connection.execute("TABLE mine").fetchall() == [(1,)]


def test_postgis_in_another_schema(cluster):
    with psycopg.connect(cluster.dsn("postgres"), autocommit=True) as admin:
        admin.execute("CREATE DATABASE files_gis_apart")
    with Client(cluster.dsn("files_gis_apart")) as client:
        client.connection.execute("CREATE SCHEMA gis; CREATE EXTENSION postgis SCHEMA gis")
        with pytest.raises(RetraceError, match="extension retrace is not"):
            client.restore(frame())
        client.connection.execute("CREATE EXTENSION retrace CASCADE")
        client.load(frame())
        client.load(frame(8), append=True)
        assert client.restore(holed(frame())).geometry.notna().all()


def test_cube_is_in_local_time(client):
    cells = client.cube(day=1, at=time(10, 15))
    assert set(cells.geom_type) == {"LineString"}
    assert cells.speed_kmh.median() == pytest.approx(40, abs=3)
    assert client.connection.execute("SELECT DISTINCT fare FROM fixes").fetchall() == [(2.5,)]


@pytest.mark.parametrize(
    "model", [mapper.class_ for mapper in models.Base.registry.mappers], ids=lambda m: m.__name__
)
def test_models_match_the_extension(engine, model):
    reflected = sa.inspect(engine).get_columns(model.__tablename__, "retrace")
    assert {column.name for column in model.__table__.columns} == {column["name"] for column in reflected}
    with Session(engine) as session:
        rows = session.scalars(sa.select(model)).all()
        assert len(set(rows)) == session.scalar(sa.select(sa.func.count()).select_from(model)) > 0


def test_stops_trips_and_visits_join(db, dsn):
    trace = drive([(0, 0), (600, 0)])
    trace += park((600, 0), 90, start=trace.end)
    (trace + drive([(600, 0), (1200, 0)], start=trace.end)[1:]).insert(db)
    db.execute("SELECT retrace.add_source('fixes')")
    db.execute("CALL retrace.refresh()")
    engine = sa.create_engine(
        "postgresql+psycopg://", creator=lambda: psycopg.connect(dsn), poolclass=sa.NullPool
    )
    places = sa.select(models.Stop.stop_id.label("place_id"), models.Stop.geom)
    with Session(engine) as session:
        stop = session.scalars(sa.select(models.Stop)).one()
        visit = session.execute(sa.select(functions.visits(places, stop.trip.date))).one()
        assert (visit.place_id, visit.trip_id) == (str(stop.stop_id), stop.trip.trip_id)
        assert visit.stopped_s == pytest.approx(stop.duration_s)


def test_a_spatial_query_over_the_models(engine):
    corner = sa.func.ST_SetSRID(
        sa.func.ST_MakePoint(*map(float, to_degrees(np.float64(300), np.float64(0)))), 4326
    )
    query = sa.select(models.Tdc).join(models.Tdc.road).where(models.Road.geom.ST_DWithin(corner, 1e-5))
    with Session(engine) as session:
        cell = session.scalars(query).one()
        assert (cell.day, cell.hour_bin, cell.count, round(cell.road.length_m, -1)) == (1, 10, 5, 200)


@pytest.fixture
def fixes(engine):
    return sa.Table("fixes", sa.MetaData(), autoload_with=engine)


def test_restore_takes_a_select_whose_values_stay_values(engine, fixes):
    name = "O'Hare \\' 50% :x"
    one = sa.select(sa.literal(name).label("vehicle_id"), fixes.c.ts, fixes.c.geom, fixes.c.fix_id)
    rows = functions.restore(one.where(fixes.c.vehicle_id == "1"), every=timedelta(seconds=1))
    restored = gpd.read_postgis(sa.select(rows), engine)
    assert (set(restored.vehicle_id), restored.crs.to_epsg()) == ({name}, 4326)
    assert (len(restored), restored.fix_id.count()) == (5 * (len(frame()) - 1) + 1, len(frame()))


WEST = shapely.box(0, 0, to_degrees(np.float64(300), np.float64(0))[0], 80)
AWKWARD = "O'Hare \\' 50% :x %(y)s é"


def only_if(value, kind, text):
    return lambda c: (sa.cast(sa.literal(value, kind), sa.Text) == text) & (c.vehicle_id == "1")


@pytest.mark.parametrize(
    "condition",
    [
        lambda c: c.geom.intersects(from_shape(WEST, 4326)),
        lambda c: c.geom.intersects(from_shape(WEST, 4326, extended=True)),
        lambda c: c.geom.intersects(f"SRID=4326;{WEST.wkt}"),
        lambda c: c.geom.ST_Within(WKTElement(WEST.wkt, 4326)),
        lambda c: c.geom.ST_Within(sa.func.ST_GeomFromWKB(WEST.wkb, 4326)),
        lambda c: c.vehicle_id.in_(["1", AWKWARD]) & c.vehicle_id.not_in([]),
        lambda c: c.vehicle_id == sa.any_(sa.literal(["1", AWKWARD], sa.ARRAY(sa.Text))),
        lambda c: c.vehicle_id.startswith("1", autoescape=True) & (c.fix_id - -1 > 0),
        lambda c: c.ts - timedelta(seconds=30) < datetime(2024, 5, 6, 8, tzinfo=UTC),
        lambda c: sa.literal(postgresql.Range(3, 30), postgresql.INT8RANGE).contains(c.fix_id),
        lambda c: (c.speed_kmh < float("inf")) & sa.text("vehicle_id = :id").bindparams(id="1"),
        lambda c: c.vehicle_id == sa.literal({AWKWARD: "1"}, postgresql.JSONB)[AWKWARD].astext,
        only_if(UUID(int=0), sa.Uuid, str(UUID(int=0))),
        only_if(b"'\\\0", sa.LargeBinary, r"\x275c00"),
    ],
)
def test_restore_takes_whatever_filter_the_engine_takes(engine, fixes, condition):
    chosen = sa.select(fixes).where(condition(fixes.c))
    with engine.connect() as connection:
        expected = {row.fix_id for row in connection.execute(chosen)}
        assert set(connection.scalars(sa.select(functions.restore(chosen).c.fix_id))) == expected
    assert 0 < len(expected) < 5 * len(frame())


@pytest.mark.parametrize("name", ["htb_kf", "match", "detect_anomalies", "tgain_impute"])
def test_array_functions_have_the_servers_columns(engine, fixes, name):
    arrays = (sa.func.array_agg(column).label(column.name) for column in (fixes.c.ts, fixes.c.geom))
    tracks = sa.select(fixes.c.vehicle_id, *arrays).group_by(fixes.c.vehicle_id).subquery()
    rows = getattr(functions, name)(tracks.c.ts, tracks.c.geom)
    with engine.connect() as connection:
        result = connection.execute(sa.select(tracks.c.vehicle_id, rows)).all()
        declared = connection.exec_driver_sql(
            f"SELECT * FROM retrace.{name}(ARRAY[now()], ARRAY[NULL::geometry])"
        )
        assert rows.c.keys() == list(declared.keys())
    assert {row.vehicle_id for row in result} == set("01234")


def test_single_value_functions(engine, fixes):
    window = {"partition_by": fixes.c.vehicle_id, "order_by": fixes.c.ts}
    around = (
        shift(column).over(**window)
        for shift in (sa.func.lag, sa.func.lead)
        for column in (fixes.c.geom, fixes.c.ts)
    )
    position = functions.htb_restore_position(*around, fixes.c.ts)
    metres = sa.func.ST_DistanceSphere(position, fixes.c.geom).label("metres")
    kmh = functions.htb_restore_velocity(fixes.c.geom, fixes.c.ts).label("kmh")
    medians = pd.read_sql(sa.select(metres, kmh), engine).median()
    assert (0 < medians.metres < 15, medians.kmh) == (True, pytest.approx(40, abs=4))
