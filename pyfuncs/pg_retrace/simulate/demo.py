"""The demo's experiment: learn from some days of the simulated fleet, and restore the next day's gaps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pg_retrace.connection import Connection
from pg_retrace.core.arrays import run_starts, take
from pg_retrace.core.schema import Array
from pg_retrace.simulate.fleet import Drive, drive_day
from pg_retrace.simulate.load import load_drive
from pg_retrace.simulate.town import Town

VEHICLES = 25
HISTORY_DAYS = 7
STEP_S = 5

# Which fixes each kind of gap loses, given each fix's place in its trip and a random number.
GAPS: dict[str, Callable[[Array, Array], Array]] = {
    "30 % of the fixes lost": lambda _, chance: chance < 0.3,
    "a 2-minute outage": lambda place, _: (place * STEP_S >= 60) & (place * STEP_S < 180),
    "one fix a minute": lambda place, _: place * STEP_S % 60 != 0,
}


class Score(NamedTuple):
    gap: str
    lost: int
    straight_line_m: float
    restored_m: float


def load_history(connection: Connection, town: Town) -> int:
    """Fills the table `fixes`, registers it as a source, and returns its size."""
    days = [drive_day(town, VEHICLES, day, STEP_S) for day in range(HISTORY_DAYS)]
    for day in days:
        load_drive(connection, "fixes", day)
    connection.execute(
        "SELECT retrace.add_source('fixes', vehicle => 'vehicle_id', ts => 'ts', geom => 'geom',"
        " speed_kmh => 'speed_kmh', heading_deg => 'heading_deg')"
    )
    return sum(len(day.t) for day in days)


def score_gaps(connection: Connection, town: Town) -> list[Score]:
    """Mean distance from the true position over the lost fixes. The table `gappy` keeps the last kind."""
    day = drive_day(town, VEHICLES, HISTORY_DAYS, STEP_S)
    # Within a trip the clock ticks evenly, so this is constant there and differs between trips.
    starts = run_starts(day.t - STEP_S * np.arange(len(day.t)))
    place = np.arange(len(day.t)) - np.repeat(starts[:-1], np.diff(starts))
    chance = np.random.default_rng(0).random(len(day.t))
    scores = []
    for gap, loses in GAPS.items():
        lost = loses(place, chance)
        lost[starts[:-1]] = lost[starts[1:] - 1] = False
        hidden = take(day, lost)
        straight, restored = _interpolate(day, lost), _restore(connection, day, lost)
        errors = (_mean_error(connection, hidden, *places) for places in (straight, restored))
        scores.append(Score(gap, len(hidden.t), *errors))
    return scores


def _interpolate(day: Drive, lost: Array) -> list[Array]:
    return [np.interp(lost.nonzero()[0], (~lost).nonzero()[0], axis[~lost]) for axis in (day.lon, day.lat)]


def _restore(connection: Connection, day: Drive, lost: Array) -> list[Array]:
    connection.execute("DROP TABLE IF EXISTS gappy")
    load_drive(connection, "gappy", take(day, ~lost))
    connection.execute(
        "INSERT INTO gappy (vehicle_id, ts) SELECT unnest(%s::int[]), to_timestamp(unnest(%s::float8[]))",
        [day.vehicle[lost].tolist(), day.t[lost].tolist()],
    )
    rows = connection.execute(
        "SELECT ST_X(geom), ST_Y(geom) FROM retrace.restore('TABLE gappy') ORDER BY vehicle_id::int, ts"
    )
    return list(np.array(rows.fetchall(), float)[lost].T)


def _mean_error(connection: Connection, truth: Drive, lon: Array, lat: Array) -> float:
    [(metres,)] = connection.execute(
        "SELECT avg(ST_Distance(ST_Point(a, b)::geography, ST_Point(c, d)::geography))"
        " FROM unnest(%s::float8[], %s::float8[], %s::float8[], %s::float8[]) AS pairs(a, b, c, d)",
        [column.tolist() for column in (lon, lat, truth.true_lon, truth.true_lat)],
    )
    return float(metres)
