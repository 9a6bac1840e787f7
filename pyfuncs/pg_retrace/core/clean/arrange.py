# cython: infer_types=True
"""Puts reported rows as they happened: device by device, and at the times when they were taken."""

from collections.abc import Iterator
from itertools import pairwise

import cython
import numpy as np
from cython.cimports.libc.math import fabs, isfinite
from cython.cimports.pg_retrace.core.c_types import Doubles, Index, Ints, Longs
from cython.cimports.pg_retrace.core.interrupt import check

from pg_retrace.core.arrays import expand, run_starts, take
from pg_retrace.core.clean import stamps, streams
from pg_retrace.core.schema import Array, Cleaned, Fixes


def _vehicles(fixes: Fixes, points: cython.double[:, ::1], placed: Ints) -> Iterator[tuple[int, int, int]]:
    """Each vehicle's first row and end, and how many rows with a time and a place it has put in `placed`."""
    t: Doubles = fixes.t
    starts: Longs = run_starts(fixes.vehicle)
    v: Index
    i: Index
    for v in range(starts.shape[0] - 1):
        check()
        count: Index = 0
        for i in range(starts[v], starts[v + 1]):
            placed[count] = i
            count += (
                isfinite(t[i] + points[i, 0]) and fabs(points[i, 1]) + fabs(points[i, 2]) > 1
            )  # not at 0, 0
        yield starts[v], starts[v + 1], count


def _sort_runs(vehicle: Array, key: Array) -> Array:
    """The order of each vehicle's rows by the key."""
    order = np.arange(len(key))
    for first, end in pairwise(run_starts(vehicle).tolist()):
        order[first:end] = first + key[first:end].argsort(kind="stable")
    return order


def arrange(fixes: Fixes, points: Array, max_gap_s: float) -> tuple[Fixes, Array | None]:
    """The fixes with each device as a vehicle, and the reported row behind each, or None if all stay."""
    n, order = len(points), None
    unjudged, placed, lane = Cleaned.blank(n), np.empty(n, np.int32), np.zeros(n, np.int32)
    no_noise = np.zeros(n)
    splitter = streams.Splitter(fixes, points, unjudged, placed, no_noise)
    if sum(splitter.split(count, first, end, lane) for first, end, count in _vehicles(fixes, points, placed)):
        order = _sort_runs(fixes.vehicle, lane)
        device = (fixes.vehicle.astype(np.int64) << 32) + lane[order]
        fixes, points = take(fixes, order), points[order]
        fixes = fixes._replace(vehicle=expand(np.diff(run_starts(device)))[0])
    timer, time = stamps.Timer(fixes, points, unjudged, placed, no_noise), fixes.t.copy()
    if sum(timer.mend(count, time, max_gap_s) for _, _, count in _vehicles(fixes, points, placed)):
        by_time = _sort_runs(fixes.vehicle, time)
        fixes, order = take(fixes._replace(t=time), by_time), by_time if order is None else order[by_time]
    return fixes, order
