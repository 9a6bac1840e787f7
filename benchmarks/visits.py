"""The times and the cost of `retrace.visits` at a fix a minute, beside straight lines between the fixes."""

from pathlib import Path

import numpy as np
import pandas as pd
import psycopg
import shapely
from benchmarks.common import REPEATS, Bench, Connection, Tables, load, quickest, run, select, table, timed
from benchmarks.yardstick import tasks
from psycopg import sql
from pyproj import Proj

RADIUS_M = 30
SPACING_M = 300  # between places, about as between bus stops
TRUE_STEP_S = 15  # a crossing in a longer step of the dense track has no truth
SAME_VISIT_S = 120
VISITS = """
    SELECT place_id::int AS place, vehicle_id::int AS trip, date_part('epoch', entered_at) AS entered,
           date_part('epoch', left_at) AS left
    FROM retrace.visits('{}') WHERE source = 'public.thinned'"""


def places_along(fixes: pd.DataFrame) -> np.ndarray:
    """Points that are spread by distance, not by time, which would put them all where vehicles wait."""
    lines = [
        shapely.linestrings(trip.x.values, trip.y.values)
        for _, trip in fixes.groupby("trip_id")
        if len(trip) > 1
    ]
    points = np.vstack(
        [shapely.get_coordinates(line.interpolate(np.arange(0, line.length, 97))) for line in lines]
    )
    places = np.empty((0, 2))
    for point in np.random.default_rng(0).permutation(points):
        if (np.hypot(*(places - point).T) > SPACING_M).all():
            places = np.vstack([places, point])
    return places


def straight_visits(fixes: pd.DataFrame, places: np.ndarray) -> pd.DataFrame:
    """Along straight lines between the fixes. `step_s` is the longer of the steps in and out."""
    rows = []
    for trip, own in fixes.groupby("trip_id"):
        t = np.arange(own.t.iloc[0], own.t.iloc[-1], 0.1)
        x, y = np.interp(t, own.t, own.x), np.interp(t, own.t, own.y)
        line = shapely.linestrings(own.x.values, own.y.values) if len(own) > 1 else None
        for place in shapely.dwithin(line, shapely.points(places), RADIUS_M).nonzero()[0]:
            inside = np.hypot(x - places[place, 0], y - places[place, 1]) < RADIUS_M
            changes = np.diff(inside, prepend=False, append=False).nonzero()[0]
            for ends in changes.reshape(-1, 2):
                if ends[0] > 0 and ends[1] < len(t):
                    step_s = np.diff(own.t)[own.t.searchsorted(t[ends] - 0.05) - 1].max()
                    rows.append((place, trip, *t[ends] - 0.05, step_s))
    return pd.DataFrame(rows, columns=["place", "trip", "entered", "left", "step_s"])


def errors_s(truth: pd.DataFrame, answer: pd.DataFrame) -> pd.Series:
    """For each true visit, the mean error of the two times of the nearest one. NaN if there is none."""
    pairs = truth.reset_index().merge(answer, on=["place", "trip"], suffixes=("", "_found"))
    error = ((pairs.entered - pairs.entered_found).abs() + (pairs.left - pairs.left_found).abs()) / 2
    nearest = error.groupby(pairs["index"]).min()
    return nearest[nearest < SAME_VISIT_S].reindex(truth.index)


def pose(connection: Connection, dense: pd.DataFrame, thinned: np.ndarray) -> pd.DataFrame:
    """Makes `places` and learns the `thinned` rows. Returns the true visits, and the lines' errors."""
    plane = Proj(proj="aeqd", lon_0=dense.lon.median(), lat_0=dense.lat.median(), ellps="WGS84")
    x, y = plane(dense.lon, dense.lat)
    dense = dense.assign(x=x, y=y, t=tasks.epoch_seconds(dense), vehicle_id=dense.trip_id)
    places = places_along(dense)
    lon, lat = plane(*places.T, inverse=True)
    connection.execute(
        "CREATE TABLE places AS SELECT n - 1 AS place_id, ST_Point(lon, lat, 4326) AS geom, %s AS radius_m"
        " FROM unnest(%s::float8[], %s::float8[]) WITH ORDINALITY AS given (lon, lat, n)",
        [RADIUS_M, lon.tolist(), lat.tolist()],
    )
    load(connection, "thinned", dense[thinned])
    connection.execute("SELECT retrace.add_source('thinned')")
    connection.execute("CALL retrace.refresh()")
    truth = straight_visits(dense, places).query("step_s <= @TRUE_STEP_S")
    errors = errors_s(truth, straight_visits(dense[thinned], places))
    missed = nearest_approaches(truth[errors.isna()], dense[thinned], places)
    return truth.assign(lines_find=errors.notna(), lines_error=errors.fillna(missed))


def nearest_approaches(truth: pd.DataFrame, fixes: pd.DataFrame, places: np.ndarray) -> pd.Series:
    """The error of each true visit, if it is timed by where the straight lines come nearest to its place."""
    errors, trips = {}, dict(list(fixes.groupby("trip_id")))
    for visit in truth.itertuples():
        own, (x, y) = trips[visit.trip], places[visit.place]
        t = np.arange(visit.entered - 60, visit.left + 60, 0.1)
        nearest = t[np.hypot(np.interp(t, own.t, own.x) - x, np.interp(t, own.t, own.y) - y).argmin()]
        errors[visit.Index] = (abs(nearest - visit.entered) + abs(nearest - visit.left)) / 2
    return pd.Series(errors)


def score(truth: pd.DataFrame, answer: pd.DataFrame) -> list[str]:
    """Errors are over the visits that the answer has, and then over those that the lines have too."""
    truth = truth.assign(error=errors_s(truth, answer))
    row = [f"{len(truth):,}", f"{truth.lines_find.mean():.0%}", f"{truth.error.notna().mean():.1%}"]
    for scored in (truth.dropna(), truth.dropna().query("lines_find")):
        lines, ours = scored.lines_error.mean(), scored.error.mean()
        row.append(f"{ours:.2f} / {lines:.2f} s = **{ours / lines:.2f}**")
    return row


def in_city(bench: Bench, city: Path) -> tuple[list[str], list[str]]:
    name = f"{city.name}_visits"
    bench.city(city).close()
    bench.cluster.drop_database(name)
    with psycopg.connect(bench.cluster.dsn("postgres"), autocommit=True) as server:
        server.execute(
            sql.SQL("CREATE DATABASE {} TEMPLATE {}").format(*map(sql.Identifier, [name, f"{city.name}_all"]))
        )
    with psycopg.connect(bench.cluster.dsn(name), autocommit=True) as connection:
        _, dense, hidden = tasks.pose(city, "every60")
        truth = pose(connection, dense, ~hidden)
        accuracy = score(truth, select(connection, VISITS.format("TABLE places")))
        [(fixes, places)] = connection.execute(
            "SELECT sum(fixes), (SELECT count(*) FROM places) FROM retrace.quality"
        )
        cost = [f"{fixes:,}", f"{places:,}"]
        for query in (
            "retrace.visits('TABLE places LIMIT 1')",
            "retrace.visits('TABLE places')",
            "retrace.restore('TABLE history UNION ALL TABLE thinned')",
        ):
            seconds = quickest(timed(connection, f"SELECT count(*) FROM {query}") for _ in range(REPEATS))
            cost.append(f"{seconds.cpu:.2f} s")
    bench.cluster.drop_database(name)
    return [city.name, *accuracy], [city.name, *cost]


def measure(bench: Bench) -> Tables:
    if bench.cities:
        accuracy, cost = zip(*(in_city(bench, city) for city in bench.cities), strict=True)
        found, error = (
            ["found by lines", "by `visits`"],
            ["error over that of lines", "where lines find it too"],
        )
        yield "visits", table(["city", "true visits", *found, *error], accuracy)
        yield (
            "visits_cost",
            table(
                ["city", "fixes", "places", "one place", "all places", "`restore` of the same fixes"], cost
            ),
        )


if __name__ == "__main__":
    run(__doc__, measure)
