# cython: infer_types=True
"""From guesses to answers: applies what the fusion network says, and gives every value its source."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import NAN, atan2, expf, floor, isnan, pi
from cython.cimports.pg_retrace.core.c_types import Bytes, Doubles, FloatRows, Index, Ints, Longs

from pg_retrace.core.clean.detector import MAX_SPEED
from pg_retrace.core.schema import Array, Estimate, Tracks
from pg_retrace.core.verdicts import Verdict

# The network's outputs, and their units.
AHEAD, LEFT, PULL, SPEED, RADIUS = range(5)
SPEED_SCALE = 2.0  # m/s
RADIUS_SCALES = 2.5  # the radius that holds nine in ten, in units of the scale, before any training

STANDING = cython.declare(cython.double, 0.1)  # m/s; a slower vehicle's direction is only that of the noise
MISSING = cython.declare(cython.uchar, Verdict.MISSING)
ROAD = cython.declare(cython.uchar, Verdict.ROAD)
SINGLE_FIX = cython.declare(cython.uchar, Verdict.SINGLE_FIX)


def begin(tracks: Tracks, smoothed: Any) -> tuple[Array, Array]:
    """The five columns of an `Estimate` for the rows that lack nothing, and the other rows."""
    x: Doubles = tracks.x
    speed: Doubles = tracks.speed
    vx: Doubles = smoothed.vx
    vy: Doubles = smoothed.vy
    estimates = np.array([smoothed.x, smoothed.y, tracks.speed, smoothed.sigma, smoothed.sigma])
    heading: Doubles = estimates[3]
    others = np.empty(x.shape[0], np.int32)
    other: Ints = others
    count: Index = 0
    for i in range(x.shape[0]):
        if isnan(x[i] + speed[i]):
            other[count] = i
            count += 1
        else:
            heading[i] = atan2(vx[i], vy[i])
    return estimates, others[:count]


def apply(
    rows: Ints,
    guess: Any,
    out: FloatRows,
    corrections: Any,
    case: Ints,
    road: Ints,
    estimates: cython.double[:, ::1],
) -> None:
    """Writes these rows of `estimates`, whose five columns are those of an `Estimate`."""
    guesses: cython.double[:, ::1] = guess.x.base
    position_gain: Doubles = corrections.position_gain
    speed_gain: Doubles = corrections.speed_gain
    radius_gain: Doubles = corrections.radius_gain
    calibration: cython.double[:, ::1] = corrections.radius
    speed_scale: float = SPEED_SCALE
    radius_scales: float = RADIUS_SCALES
    for r in range(rows.shape[0]):
        i = rows[r]
        x, y, east, north = guesses[0, r], guesses[1, r], guesses[2, r], guesses[3, r]
        pull_ahead, pull_left, scale, speed = guesses[4, r], guesses[5, r], guesses[6, r], guesses[7, r]
        ahead = position_gain[case[i]] * scale * (out[r, 0] + out[r, 2] * pull_ahead)
        left = position_gain[case[i]] * scale * (out[r, 1] + out[r, 2] * pull_left)
        estimates[0, i], estimates[1, i] = x + ahead * east - left * north, y + ahead * north + left * east
        estimates[2, i] = max(speed + speed_gain[case[i]] * speed_scale * out[r, 3], 0.0)
        estimates[3, i] = atan2(east, north)
        estimates[4, i] = radius_scales * scale * expf(radius_gain[case[i]] * min(out[r, 4], 5.0))
        estimates[4, i] *= calibration[cython.cast(cython.int, road[i] >= 0), case[i]]


def report(
    prepared: Any,
    tracks: Tracks,
    rows: Longs,
    estimate: Estimate,
    road: Ints,
    north: Doubles,
    off_road: cython.uchar,
) -> tuple[Array, ...]:
    """The columns of `Restored` from `speed_kmh` to `radius_m`.

    `rows` are those of the fixes behind the tracks, `north` is true north on the plane, and `off_road` is the
    source of a value that was restored without a road.
    """
    trip: Ints = tracks.trip
    x: Doubles = tracks.x
    added: Bytes = tracks.added.view(np.uint8)
    position_verdict: Bytes = prepared.position
    speed_verdict: Bytes = prepared.speed
    n: Index = trip.shape[0]
    reals, sources, roads = np.array(estimate[2:], float), np.empty((2, n), np.uint8), np.empty(n, np.int32)
    real: cython.double[:, ::1] = reals
    source: cython.uchar[:, ::1] = sources
    on_road: Ints = roads
    fastest: float = MAX_SPEED
    end: Index = 0
    positions: Index = 0  # in the trip; a single one has no speed or direction
    for i in range(n):
        if i == end:
            positions = 0
            while end < n and trip[end] == trip[i]:
                positions += not isnan(x[end])
                end += 1
        speed, turns = real[0, i], (real[1, i] - north[i]) / (2 * pi)
        real[0, i] = NAN if positions == 1 else 3.6 * (fastest if speed > fastest else speed)
        real[1, i] = NAN if positions == 1 or speed < STANDING else 360 * (turns - floor(turns))
        real[2, i] = real[2, i] if isnan(x[i]) else NAN
        on_road[i] = -1 if positions == 1 else road[i]
        source[0, i], source[1, i] = position_verdict[rows[i]], speed_verdict[rows[i]]
        how = ROAD if road[i] >= 0 else off_road
        if added[i] or source[0, i] == MISSING:
            source[0, i] = how
        if added[i] or source[1, i] == MISSING:
            source[1, i] = SINGLE_FIX if positions == 1 else how
    return reals[0], reals[1], roads, sources[0], sources[1], reals[2]
