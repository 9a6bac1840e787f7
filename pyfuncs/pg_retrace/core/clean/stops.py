# cython: infer_types=True
"""Finds when and where vehicles stood."""

from typing import Any, NamedTuple

import cython
import numpy as np
from cython.cimports.pg_retrace.core.c_types import Bytes, Doubles, Index, Ints, Longs

from pg_retrace.core.arrays import take
from pg_retrace.core.schema import Array, Tracks

STOP_S = 30.0  # standing for less is no stop
PARKING_S = 300.0  # a stop this long ends a trip
STANDING = cython.declare(cython.double, 0.7)  # m/s


class Stops(NamedTuple):
    """In the order of tracks and times. They do not overlap, and each lies within its track's known fixes."""

    track: Array
    arrived: Array
    departed: Array
    x: Array
    y: Array
    inferred: Array  # from a silence, not seen in the fixes


def find(tracks: Tracks, keys: Any, parked_rows: Array) -> Stops:
    """`keys` and `parked_rows` are from `stays.find`."""
    track: Ints = tracks.track
    t: Doubles = tracks.t
    x: Doubles = tracks.x
    y: Doubles = tracks.y
    parked: Bytes = parked_rows.view(np.uint8)
    known: Longs = (~np.isnan(tracks.x)).nonzero()[0]
    n: Index = known.shape[0]
    window: float = STOP_S
    firsts, lasts = [], []
    last: Index = 0
    still_until: Index = 0
    since: Index = 0
    for k in range(n):
        # Movement is judged over windows of STOP_S, which is long enough for it to outweigh jitter.
        i, last = known[k], max(last, k)
        while last + 1 < n and track[known[last]] == track[i] and t[known[last]] - t[i] < window - 1e-3:
            last += 1
        end, middle = known[last], known[(k + last) // 2]
        squared = max(
            (x[end] - x[i]) ** 2 + (y[end] - y[i]) ** 2, (x[middle] - x[i]) ** 2 + (y[middle] - y[i]) ** 2
        )
        if track[end] == track[i] and squared < (STANDING * (t[end] - t[i])) ** 2:
            still_until = last
        j = known[min(k + 1, n - 1)]
        if j != i and track[j] == track[i] and (k < still_until or (parked[i] and parked[j])):
            continue
        if t[i] - t[known[since]] >= window:
            firsts.append(since)
            lasts.append(k)
        since = k + 1
    first, final = np.array(firsts, int), np.array(lasts, int)
    rows = np.asarray(known)
    a, centre, b = (
        take(tracks, rows[first]),
        take(tracks, rows[(first + final) // 2]),
        take(tracks, rows[final]),
    )
    return Stops(a.track, a.t, b.t, centre.x, centre.y, final - first == 1)
