"""`retrace.visits`, on drives whose true times can be worked out by hand."""

from datetime import timedelta

import numpy as np
import psycopg
import pytest
from psycopg import errors
from psycopg.rows import namedtuple_row

from builders import START, Streets, drive, park
from learning import one, refresh
from pg_retrace.simulate.town import ORIGIN, to_degrees

MIDNIGHT = START + timedelta(hours=16)
DAY_S = 86400


def point(x, y, origin=ORIGIN):
    return "ST_Point({}, {}, 4326)".format(*to_degrees(x, y, origin))


def box(west, south, east, north):
    return "ST_MakeEnvelope({}, {}, {}, {}, 4326)".format(*to_degrees(west, south), *to_degrees(east, north))


def learn(db, **traces):
    for vehicle, trace in traces.items():
        trace.insert(db, vehicle)
    db.execute("SELECT retrace.add_source('fixes')")
    refresh(db)


def visits(db, geom, arguments="", radius_m="NULL::int"):
    """`entered` and `left` are seconds from START."""
    query = f"""SELECT *, date_part('epoch', entered_at - %(start)s) AS entered,
                       date_part('epoch', left_at - %(start)s) AS left
                FROM retrace.visits(%(places)s {arguments}) ORDER BY vehicle_id, entered_at"""
    places = f"SELECT 'here' AS place_id, {geom} AS geom, {radius_m} AS radius_m"
    return db.cursor(row_factory=namedtuple_row).execute(query, {"start": START, "places": places}).fetchall()


def times(found):
    return [moment for visit in found for moment in (visit.entered, visit.left)]


@pytest.fixture(scope="module")
def passing(new_database):
    """A car drives 3 km east at 10 m/s, with a fix every 300 m, and without roads."""
    with new_database() as dsn, psycopg.connect(dsn, autocommit=True) as db:
        learn(db, car=drive([(0, 0), (3000, 0)], kmh=36, every=30, noise=0))
        yield db


@pytest.mark.parametrize(
    ("geom", "radius_m", "expected"),
    [
        (box(1000, -50, 1100, 50), "NULL::int", [100, 110]),
        (box(1000, -50, 1100, 50), "30", [97, 113]),
        (f"ST_Transform({box(1000, -50, 1100, 50)}, 3857)", "0", [100, 110]),
        (f"ST_Force3D({box(1000, -50, 1100, 50)})::geography", "0", [100, 110]),
        (point(1050, 0), "NULL::int", [100, 110]),
        (f"ST_Transform({point(1050, 60)}, 25832)", "100.0", [97, 113]),
        (f"{point(1050, 60)}::geography", "NULL::int", []),
        (f"ST_MakeLine({point(1050, -500)}, {point(1050, 500)})", "20", [103, 107]),
        (f"ST_Difference({box(500, -500, 2000, 500)}, {box(1000, -99, 1500, 99)})", "0", [50, 100, 150, 200]),
        (f"ST_Collect({box(1000, -50, 1100, 50)}, {point(1120, 0)})", "NULL::int", [100, 117]),
        (box(-100, -50, 100, 50), "0", [0, 10]),
        ("ST_MakeEnvelope(-180, -90, 180, 90, 4326)", "0", [0, 300]),
        ("NULL::geometry", "0", []),
        ("'SRID=4326;POLYGON EMPTY'::geometry", "0", []),
    ],
)
def test_any_shape_is_timed_between_the_fixes(passing, geom, radius_m, expected):
    assert times(visits(passing, geom, radius_m=radius_m)) == pytest.approx(expected, abs=0.7)


def test_a_visit_names_its_place_vehicle_and_trip(passing):
    [visit] = visits(passing, point(1050, 0))
    trip_id = one(passing, "SELECT trip_id FROM retrace.trips")
    assert (*visit[:3], visit.stopped_s, visit.source) == ("here", "car", trip_id, 0, "public.fixes")


@pytest.mark.parametrize(
    ("places", "error", "cause"),
    [
        (None, errors.NullValueNotAllowed, "query is NULL"),
        ("depots", errors.SyntaxError, "syntax error"),
        (f"SELECT 1 AS id, {point(0, 0)} AS geom", errors.UndefinedColumn, "its columns are: id, geom"),
        ("SELECT 1 AS place_id, 'x'::text AS geom", errors.DatatypeMismatch, '"geom" is of type text'),
        (f"SELECT NULL::int AS place_id, {point(0, 0)} AS geom", errors.NullValueNotAllowed, "no place_id"),
        ("SELECT 7 AS place_id, ST_Point(1, 2) AS geom", errors.InvalidParameterValue, "place 7 has no SRID"),
        (
            "SELECT 7 AS place_id, ST_Point(45, 122, 4326) AS geom",
            errors.InvalidParameterValue,
            "not on the earth",
        ),
        (
            "SELECT 7 AS place_id, ST_Point('NaN', 1, 4326) AS geom",
            errors.InvalidParameterValue,
            "not on the earth",
        ),
        *(
            (
                f"SELECT 7 AS place_id, {point(0, 0)} AS geom, {radius} AS radius_m",
                errors.DataError,
                "radius_m of",
            )
            for radius in ("0", "-5", "'NaN'::real")
        ),
    ],
)
def test_bad_places_are_refused_with_the_cause(passing, places, error, cause):
    with pytest.raises(error, match=cause):
        passing.execute("SELECT * FROM retrace.visits(%s)", [places])


def test_dates_in_the_wrong_order_are_refused(passing):
    with pytest.raises(errors.InvalidParameterValue, match="is after"):
        visits(passing, point(0, 0), ", '2024-05-07', '2024-05-06'")


def test_it_runs_with_the_callers_rights_and_search_path(passing):
    with passing.transaction(force_rollback=True):
        passing.execute(
            f"CREATE SCHEMA own; CREATE TABLE own.depots AS SELECT 1 AS place_id, {point(900, 0)} AS geom"
        )
        passing.execute("GRANT USAGE ON SCHEMA own TO PUBLIC; SET LOCAL search_path = own")
        count = "SELECT count(*) FROM retrace.visits('TABLE depots;')"
        for role, table in (("retrace_admin", "depots"), ("retrace_reader", "_units")):
            with pytest.raises(errors.InsufficientPrivilege, match=table), passing.transaction():
                passing.execute(f"SET LOCAL ROLE {role}; {count}")
            passing.execute("GRANT SELECT ON depots TO PUBLIC")
        passing.execute("SET LOCAL ROLE retrace_admin")
        assert one(passing, count) == 1


def test_a_place_at_a_corner_between_two_fixes_is_found_along_the_roads(db):
    streets = Streets()
    streets.way([(0, 0), (1500, 0), (1500, 1500)])
    streets.load(db)
    learn(db, car=drive([(0, 0), (1500, 0), (1500, 1500)], kmh=36, every=60))
    assert times(visits(db, point(1500, 0))) == pytest.approx([145, 155], abs=4)


def test_dense_passages_tell_where_the_time_of_a_long_step_went(db):
    """Without roads there is no pace profile, so nothing else knows that they all wait at 700 m."""

    def bus(start, seed):
        trace = drive([(0, 0), (700, 0)], kmh=36, start=start, noise=1, seed=seed)
        trace += park((700, 0), 25, start=trace.end, noise=1, seed=seed)
        trace += drive([(700, 0), (1550, 0)], kmh=36, start=trace.end, noise=1, seed=seed)[1:]
        trace.speed_kmh[:] = np.nan
        return trace

    learn(
        db, asked=bus(START, 0)[::12], **{f"bus{n}": bus(START - timedelta(hours=n), n) for n in range(1, 7)}
    )
    assert times(visits(db, point(850, 0))[:1]) == pytest.approx([105, 115], abs=3)  # evenly: 94 and 111


def day_in_the_depot(parked_at, seconds, **parking):
    """In from the west at 10 m/s, and back. The depot begins at 1,000 m."""
    trace = drive([(0, 0), (parked_at, 0)], kmh=36)
    trace += park((parked_at, 0), seconds, start=trace.end, **parking)
    return trace + drive([(parked_at, 0), (0, 0)], kmh=36, start=trace.end, seed=1)[1:]


DEPOT = box(1000, -200, 1400, 200)


@pytest.mark.parametrize(
    ("parked_at", "seconds", "count"), [(1000, 3600, 1), (1000, 150, 1), (950, 3600, 0), (1050, 3600, 1)]
)
def test_jitter_over_the_edge_makes_no_more_visits(db, parked_at, seconds, count):
    learn(db, car=day_in_the_depot(parked_at, seconds, noise=8 if parked_at == 1000 else 20))
    found = visits(db, DEPOT)
    assert len(found) == count
    for visit in found:
        assert visit.left - visit.entered == pytest.approx(seconds, abs=40)
        assert visit.stopped_s == pytest.approx(seconds, abs=60)


@pytest.mark.parametrize(
    ("seconds", "every"),
    [(3600, 3600), (DAY_S, 600), (DAY_S, DAY_S), (3 * DAY_S, 3 * DAY_S), (70 * DAY_S, 3600)],
)
def test_nights_in_the_depot_are_one_visit_which_comes_back_whole(db, seconds, every):
    learn(db, car=day_in_the_depot(1200, seconds, every=every))
    [visit] = visits(db, DEPOT)
    assert [visit.entered, visit.left] == pytest.approx([100, seconds + 140], abs=2)
    assert visit.stopped_s == pytest.approx(seconds, abs=30)
    assert visit.trip_id == one(db, "SELECT trip_id FROM retrace.trips ORDER BY started_at LIMIT 1")
    for day in (0, seconds // DAY_S // 2, seconds // DAY_S):
        date = START.date() + timedelta(days=day)
        assert visits(db, DEPOT, f", '{date}', '{date}'") == [visit]
    assert visits(db, DEPOT, f", first_date => '{date + timedelta(days=1)}'") == []
    assert visits(db, DEPOT, ", last_date => '2024-05-05'") == []


def test_a_vehicle_that_only_stands_has_a_visit_and_no_trip(db):
    learn(db, car=park((1200, 0), 3600))
    [visit] = visits(db, DEPOT)
    assert (visit.trip_id, visit.entered, visit.left) == (None, 5, 3600)


def test_the_step_across_midnight_counts_and_so_do_archived_days(db):
    learn(
        db, car=drive([(0, 0), (3000, 0)], kmh=36, every=60, noise=0, start=MIDNIGHT - timedelta(seconds=150))
    )
    [visit] = visits(db, point(1500, 0))
    assert [visit.entered, visit.left] == pytest.approx([16 * 3600 - 5, 16 * 3600 + 5], abs=1)
    db.execute("SELECT retrace.archive_source('fixes', '2024-06-01'); DELETE FROM fixes")
    refresh(db)
    assert visits(db, point(1500, 0)) == [visit]


def test_nothing_is_made_up_in_a_silence_that_is_not_bridged(db):
    first = drive([(0, 0), (1000, 0)])
    learn(db, car=first + drive([(400_000, 0), (401_000, 0)], start=first.end + timedelta(hours=20)))
    assert visits(db, box(100_000, -50_000, 200_000, 50_000)) == []


def test_a_place_may_lie_across_longitude_180(db):
    origin = (179.99, -16.8)
    learn(db, car=drive([(0, 0), (3000, 0)], kmh=36, every=30, noise=0, origin=origin))
    assert times(visits(db, point(1050, 0, origin), radius_m=200)) == pytest.approx([85, 125], abs=1)
