# cython: infer_types=True
"""For every row, the known values on either side of it."""

from typing import NamedTuple

import cython
import numpy as np
from cython.cimports.libc.math import isnan, sqrt
from cython.cimports.pg_retrace.core.c_types import Bytes, Doubles, Index, Ints

from pg_retrace.core.schema import Array, Tracks

# Gaps of a like length, in logs of a like rate, are one case. The networks are judged case by case.
GAP_EDGES_S = (5.5, 12.5, 25, 45, 80, 200, 400)
CASES = 2 * (len(GAP_EDGES_S) + 1)
EDGE = cython.declare(cython.double[7], GAP_EDGES_S)
SPARSE_STEP_S = cython.declare(cython.double, 25)


class Gaps(NamedTuple):
    """The first six are the nearest other rows of the trip, or -1."""

    before: Array  # with a position
    after: Array
    speed_before: Array  # with a speed
    speed_after: Array
    previous: Array  # that the device itself reported
    following: Array
    rank: Array  # a count of the reported rows
    case: Array
    speed: Array  # interpolated between reported speeds; NaN in a trip without any
    odometer: Array  # the integral of that speed, by the trapezoid rule


def survey(tracks: Tracks) -> Gaps:
    trip: Ints = tracks.trip
    t: Doubles = tracks.t
    x: Doubles = tracks.x
    reported: Doubles = tracks.speed
    added: Bytes = tracks.added.view(np.uint8)
    n: Index = t.shape[0]
    gaps = Gaps(*np.empty((8, n), np.int32), *np.zeros((2, n)))
    near: cython.int[:, ::1] = gaps.before.base
    speed: Doubles = gaps.speed
    odometer: Doubles = gaps.odometer
    for side in range(2):
        with_position = with_speed = supplied = last = -1
        for k in range(n):
            i = n - 1 - k if side else k
            if last < 0 or trip[i] != trip[last]:
                with_position = with_speed = supplied = -1
            near[side, i], near[2 + side, i], near[4 + side, i] = with_position, with_speed, supplied
            if not isnan(x[i]):
                with_position = i
            if not isnan(reported[i]):
                with_speed = i
            if not added[i]:
                supplied = i
            last = i
    rank = 0
    for i in range(n):
        rank += not added[i]
        near[6, i], speed[i] = rank, reported[i]
        a, b = (i if near[0, i] < 0 else near[0, i]), (i if near[1, i] < 0 else near[1, i])
        near[7, i] = t[b] - t[a] > SPARSE_STEP_S * (b - a)
        for edge in EDGE:
            near[7, i] += 2 * (t[b] - t[a] > edge)
        a, b = near[2, i], near[3, i]
        if isnan(speed[i]) and a >= 0 and b >= 0:
            speed[i] = reported[a] + (reported[b] - reported[a]) * (t[i] - t[a]) / (t[b] - t[a])
        elif isnan(speed[i]) and max(a, b) >= 0:
            speed[i] = reported[max(a, b)]
        if i > 0 and trip[i] == trip[i - 1] and not isnan(speed[i]):
            odometer[i] = odometer[i - 1] + (speed[i] + speed[i - 1]) / 2 * (t[i] - t[i - 1])
    return gaps


def milestones(tracks: Tracks, every_m: float) -> list[int]:
    """The known rows at which the straight steps between such rows have added up to that many metres."""
    trip: Ints = tracks.trip
    x: Doubles = tracks.x
    y: Doubles = tracks.y
    rows = []
    metres: float = 0
    a: Index = -1
    for b in range(trip.shape[0]):
        if not isnan(x[b]):
            if a >= 0 and trip[a] == trip[b]:
                metres += sqrt((x[b] - x[a]) ** 2 + (y[b] - y[a]) ** 2)
            if metres > every_m:
                rows.append(b)
                metres = 0
            a = b
    return rows
