# cython: infer_types=True
"""From guesses to answers: applies what the fusion network says, and gives every value its source."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import NAN, atan2, expf, floor, isnan, pi, sqrt
from cython.cimports.pg_retrace.core.c_types import Bytes, Doubles, FloatRows, Index, Ints, Longs

from pg_retrace.core import sphere
from pg_retrace.core.clean.detector import MAX_SPEED
from pg_retrace.core.schema import Array, Estimate, Fixes, Restored, Tracks
from pg_retrace.core.verdicts import Verdict

# The network's outputs, and their units.
Output = cython.struct(
    ahead=cython.float, left=cython.float, pull=cython.float, speed=cython.float, radius=cython.float
)
AHEAD, LEFT, PULL, SPEED, RADIUS = range(5)
SPEED_SCALE = 2.0  # m/s
RADIUS_SCALES = 2.5  # the radius that holds nine in ten, in units of the scale, before any training

STANDING = cython.declare(cython.double, 0.1)  # m/s; a slower vehicle's direction is only that of the noise
OBSERVED = cython.declare(cython.uchar, Verdict.OBSERVED)
MISSING = cython.declare(cython.uchar, Verdict.MISSING)
ROAD = cython.declare(cython.uchar, Verdict.ROAD)
SINGLE_FIX = cython.declare(cython.uchar, Verdict.SINGLE_FIX)


def begin(tracks: Tracks, smoothed: Any) -> tuple[Estimate, Array]:
    """The estimate for the rows that lack nothing, and the other rows."""
    x: Doubles = tracks.x
    speed: Doubles = tracks.speed
    vx: Doubles = smoothed.vx
    vy: Doubles = smoothed.vy
    estimate = Estimate(
        smoothed.x.copy(), smoothed.y.copy(), tracks.speed.copy(), np.empty(len(x)), smoothed.sigma.copy()
    )
    heading: Doubles = estimate.heading
    others = np.empty(x.shape[0], np.int32)
    other: Ints = others
    count: Index = 0
    for i in range(x.shape[0]):
        if isnan(x[i] + speed[i]):
            other[count] = i
            count += 1
        else:
            heading[i] = atan2(vx[i], vy[i])
    return estimate, others[:count]


def apply(
    rows: Ints, guess: Any, outputs: FloatRows, corrections: Any, case: Ints, road: Ints, estimate: Estimate
) -> None:
    """Writes these rows of the estimate."""
    guess_x: Doubles = guess.x
    guess_y: Doubles = guess.y
    east: Doubles = guess.east
    north: Doubles = guess.north
    pull_ahead: Doubles = guess.pull_ahead
    pull_left: Doubles = guess.pull_left
    scale: Doubles = guess.scale
    guess_speed: Doubles = guess.speed
    x: Doubles = estimate.x
    y: Doubles = estimate.y
    speed: Doubles = estimate.speed
    heading: Doubles = estimate.heading
    radius: Doubles = estimate.radius
    position_gain: Doubles = corrections.position_gain
    speed_gain: Doubles = corrections.speed_gain
    radius_gain: Doubles = corrections.radius_gain
    calibration: cython.double[:, ::1] = corrections.radius
    speed_scale: float = SPEED_SCALE
    radius_scales: float = RADIUS_SCALES
    for r in range(rows.shape[0]):
        i, out = rows[r], cython.cast(cython.pointer[Output], cython.address(outputs[r, 0]))
        ahead = position_gain[case[i]] * scale[r] * (out.ahead + out.pull * pull_ahead[r])
        left = position_gain[case[i]] * scale[r] * (out.left + out.pull * pull_left[r])
        x[i] = guess_x[r] + ahead * east[r] - left * north[r]
        y[i] = guess_y[r] + ahead * north[r] + left * east[r]
        speed[i] = max(guess_speed[r] + speed_gain[case[i]] * speed_scale * out.speed, 0.0)
        heading[i] = atan2(east[r], north[r])
        radius[i] = radius_scales * scale[r] * expf(radius_gain[case[i]] * min(out.radius, 5.0))
        radius[i] *= calibration[cython.cast(cython.int, road[i] >= 0), case[i]]


def report(
    prepared: Any, tracks: Tracks, rows: Array, estimate: Estimate, roads: Array, shifted: Array, method: int
) -> Restored:
    """The estimate in users' units, with its sources. `roads` is changed in place.

    `rows` are those of the fixes behind the tracks. `method` is the source of what has no road.
    """
    places = estimate.x, estimate.y, prepared.planes, tracks.track
    lon, lat = sphere.unproject(*places)
    restored = Restored(
        row=rows, added=tracks.added, t=tracks.t, trip=tracks.track.copy(), lon=lon, lat=lat, road=roads,
        speed_kmh=estimate.speed.astype(float), heading_deg=estimate.heading.astype(float),
        radius_m=estimate.radius.astype(float), shifted=shifted,
        position_source=prepared.cleaned.position.take(rows), speed_source=prepared.cleaned.speed.take(rows),
    )  # fmt: skip
    north: Doubles = sphere.north(*places)
    track: Ints = tracks.track
    x: Doubles = tracks.x
    blur: Doubles = tracks.blur
    added: Bytes = tracks.added.view(np.uint8)
    road: Ints = restored.road
    speed: Doubles = restored.speed_kmh
    heading: Doubles = restored.heading_deg
    radius: Doubles = restored.radius_m
    position_source: Bytes = restored.position_source
    speed_source: Bytes = restored.speed_source
    without_road: cython.uchar = method
    fastest: float = MAX_SPEED
    end: Index = 0
    positions: Index = 0  # in the track; a single one has no speed or direction
    for i in range(track.shape[0]):
        if i == end:
            positions = 0
            while end < track.shape[0] and track[end] == track[i]:
                positions += not isnan(x[end])
                end += 1
        turns, how = (heading[i] - north[i]) / (2 * pi), ROAD if road[i] >= 0 else without_road
        heading[i] = NAN if speed[i] < STANDING else 360 * (turns - floor(turns))
        speed[i] = 3.6 * (fastest if speed[i] > fastest else speed[i])
        radius[i] = sqrt(radius[i] * radius[i] + blur[i] * blur[i]) if isnan(x[i]) else NAN
        if positions == 1:
            speed[i], heading[i], road[i] = NAN, NAN, -1
        if added[i] or position_source[i] == MISSING:
            position_source[i] = how
        if added[i] or speed_source[i] == MISSING:
            speed_source[i] = SINGLE_FIX if positions == 1 else how
    return restored


def keep_observed(restored: Restored, fixes: Fixes) -> None:
    """Puts sound reported values in place of their estimates, and numbers each vehicle's tracks from 0, so
    that no number depends on which vehicles share a call."""
    row: Longs = restored.row
    added: Bytes = restored.added.view(np.uint8)
    position_source: Bytes = restored.position_source
    speed_source: Bytes = restored.speed_source
    copy_observed(restored.lon, fixes.lon, row, position_source)
    copy_observed(restored.lat, fixes.lat, row, position_source)
    copy_observed(restored.speed_kmh, fixes.speed_kmh, row, speed_source)
    heading: Doubles = restored.heading_deg
    reported_heading: Doubles = fixes.heading_deg
    track: Ints = restored.trip
    vehicle: Ints = fixes.vehicle
    # The trips of two devices under one id overlap, so each is numbered when it first turns up.
    number: Ints = np.full(restored.trip.max(initial=-1) + 1, -1, np.int32)
    numbered, trips = -1, 0  # the vehicle whose trips are being numbered, and how many it has
    for r in range(row.shape[0]):
        if not added[r] and 0 <= reported_heading[row[r]] <= 360:
            heading[r] = reported_heading[row[r]]
        if track[r] >= 0:
            if vehicle[row[r]] != numbered:
                numbered, trips = vehicle[row[r]], 0
            if number[track[r]] < 0:
                number[track[r]], trips = trips, trips + 1
            track[r] = number[track[r]]


@cython.cfunc
def copy_observed(restored: Doubles, reported: Doubles, row: Longs, source: Bytes) -> None:
    for r in range(row.shape[0]):
        if source[r] == OBSERVED:
            restored[r] = reported[row[r]]
