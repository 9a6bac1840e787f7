# cython: infer_types=True
"""Finds the stretches of dense tracks that are most like a step from A to B in T seconds.

A stretch that starts a metres from A, and ends b metres from B after t seconds, has the cost

    ((a² + b²) / NEAR_M² + (t - T)² / (NEAR_SHARE T)²) / 2
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import cos, pi
from cython.cimports.pg_retrace.core.c_types import Bytes, Doubles, Index, Longs
from cython.cimports.pg_retrace.core.interrupt import check

from pg_retrace.core.schema import Array
from pg_retrace.core.visits.places import METRES_PER_DEGREE

NEAR_M = 12.0
NEAR_SHARE = 0.07


def stretches(dense: Any, steps: Any, step: Longs, row: Longs) -> tuple[Array, Array, Array]:
    """The start, end and cost of the best stretch for each step that begins between that row and the next."""
    t: Doubles = dense.t
    lon: Doubles = dense.lon
    lat: Doubles = dense.lat
    goes_on: Bytes = dense.goes_on.view(np.uint8)
    ends: cython.double[:, ::1] = steps  # the longitude and latitude of A, those of B, and T
    starts, finishes, costs = np.zeros(len(row)), np.zeros(len(row)), np.full(len(row), np.inf)
    start: Doubles = starts
    finish: Doubles = finishes
    cost: Doubles = costs
    north: float = METRES_PER_DEGREE / NEAR_M
    near_share: float = NEAR_SHARE
    for k in range(row.shape[0]):
        check()
        i, own = row[k], cython.address(ends[step[k], 0])
        east, leeway = north * cos(own[1] * (pi / 180)), near_share * own[4]
        px, py = (own[0] - lon[i]) * east, (own[1] - lat[i]) * north
        dx, dy = (lon[i + 1] - lon[i]) * east, (lat[i + 1] - lat[i]) * north
        share = min(max((px * dx + py * dy) / (dx * dx + dy * dy + 1e-9), 0.0), 1.0)
        start[k] = t[i] + share * (t[i + 1] - t[i])
        at_start = (px - share * dx) ** 2 + (py - share * dy) ** 2
        due = start[k] + own[4]
        j: Index = i
        while goes_on[j] and t[j] < due + 3 * leeway:
            if t[j + 1] > due - 3 * leeway:
                px, py, pt = (own[2] - lon[j]) * east, (own[3] - lat[j]) * north, (due - t[j]) / leeway
                dx, dy, dt = (
                    (lon[j + 1] - lon[j]) * east,
                    (lat[j + 1] - lat[j]) * north,
                    (t[j + 1] - t[j]) / leeway,
                )
                share = min(
                    max((px * dx + py * dy + pt * dt) / (dx * dx + dy * dy + dt * dt + 1e-9), 0.0), 1.0
                )
                total = (
                    at_start + (px - share * dx) ** 2 + (py - share * dy) ** 2 + (pt - share * dt) ** 2
                ) / 2
                if total < cost[k]:
                    cost[k], finish[k] = total, t[j] + share * (t[j + 1] - t[j])
            j += 1
    return starts, finishes, costs
