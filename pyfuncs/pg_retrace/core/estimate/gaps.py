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
    """The rows named here are the nearest other ones of the same track, or -1."""

    before: Array  # with a position
    after: Array
    speed_before: Array  # with a speed
    speed_after: Array
    previous: Array  # that the device itself reported
    following: Array
    rank: Array  # a count of the reported rows
    case: Array
    speed: Array  # interpolated between reported speeds; NaN in a track without any
    odometer: Array  # the integral of that speed, by the trapezoid rule


def survey(tracks: Tracks) -> Gaps:
    track: Ints = tracks.track
    t: Doubles = tracks.t
    x: Doubles = tracks.x
    reported: Doubles = tracks.speed
    added: Bytes = tracks.added.view(np.uint8)
    n: Index = t.shape[0]
    gaps = Gaps._make([np.empty(n, np.int32) for _ in range(8)] + [np.empty(n), np.zeros(n)])
    before: Ints = gaps.before
    after: Ints = gaps.after
    speed_before: Ints = gaps.speed_before
    speed_after: Ints = gaps.speed_after
    previous: Ints = gaps.previous
    following: Ints = gaps.following
    rank: Ints = gaps.rank
    case: Ints = gaps.case
    speed: Doubles = gaps.speed
    odometer: Doubles = gaps.odometer
    for i in range(n - 1, -1, -1):
        after[i] = speed_after[i] = following[i] = -1
        if i + 1 < n and track[i + 1] == track[i]:
            after[i] = after[i + 1] if isnan(x[i + 1]) else i + 1
            speed_after[i] = speed_after[i + 1] if isnan(reported[i + 1]) else i + 1
            following[i] = following[i + 1] if added[i + 1] else i + 1
    for i in range(n):
        before[i] = speed_before[i] = previous[i] = -1
        if i > 0 and track[i - 1] == track[i]:
            before[i] = before[i - 1] if isnan(x[i - 1]) else i - 1
            speed_before[i] = speed_before[i - 1] if isnan(reported[i - 1]) else i - 1
            previous[i] = previous[i - 1] if added[i - 1] else i - 1
        rank[i], speed[i] = (rank[i - 1] if i else 0) + (not added[i]), reported[i]
        a, b = (i if before[i] < 0 else before[i]), (i if after[i] < 0 else after[i])
        case[i] = t[b] - t[a] > SPARSE_STEP_S * (b - a)
        for edge in EDGE:
            case[i] += 2 * (t[b] - t[a] > edge)
        a, b = speed_before[i], speed_after[i]
        if isnan(speed[i]) and a >= 0 and b >= 0:
            speed[i] = reported[a] + (reported[b] - reported[a]) * (t[i] - t[a]) / max(t[b] - t[a], 1e-9)
        elif isnan(speed[i]) and max(a, b) >= 0:
            speed[i] = reported[max(a, b)]
        if i > 0 and track[i] == track[i - 1] and not isnan(speed[i]):
            odometer[i] = odometer[i - 1] + (speed[i] + speed[i - 1]) / 2 * (t[i] - t[i - 1])
    return gaps


def milestones(tracks: Tracks, every_m: float) -> list[int]:
    """The known rows at which the straight steps between such rows have added up to that many metres."""
    track: Ints = tracks.track
    x: Doubles = tracks.x
    y: Doubles = tracks.y
    rows = []
    metres: float = 0
    a: Index = -1
    for b in range(track.shape[0]):
        if not isnan(x[b]):
            if a >= 0 and track[a] == track[b]:
                metres += sqrt((x[b] - x[a]) ** 2 + (y[b] - y[a]) ** 2)
            if metres > every_m:
                rows.append(b)
                metres = 0
            a = b
    return rows
