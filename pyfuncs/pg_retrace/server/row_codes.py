# cython: infer_types=True
"""Puts reported and restored values together, as the columns that `retrace._rows` turns into rows."""

from typing import Any

import cython
import numpy as np
from cython.cimports.pg_retrace.core.c_types import Bytes, Doubles, Ints, Longs

from pg_retrace.core.schema import Array, Fixes

# A row's code: the source of its position in the lowest byte, that of its speed in the next, these flags, and
# from bit 32 its trip.
HAS_TIME = cython.declare(cython.longlong, 1 << 16)
HAS_FIX_ID = cython.declare(cython.longlong, 1 << 17)
REJECTS_POINT = cython.declare(cython.longlong, 1 << 18)
REJECTS_SPEED = cython.declare(cython.longlong, 1 << 19)
HAS_ROAD = cython.declare(cython.longlong, 1 << 20)


def codes(fixes: Fixes, reported: Any, restored: Any) -> tuple[Array, bool, bool]:
    """Each row's code, and whether any point is rejected, and any speed.

    Trips count from 1 for each vehicle, so that no number depends on which vehicles share a call. 0 is none.
    """
    vehicle: Ints = fixes.vehicle
    row: Longs = restored.row
    trip: Ints = restored.trip
    road: Ints = restored.road
    added: Bytes = restored.added.view(np.uint8)
    position_source: Bytes = restored.position_source
    speed_source: Bytes = restored.speed_source
    has: cython.uchar[:, ::1] = reported.has.view(np.uint8)
    result = np.empty(row.shape[0], np.int64)
    code: Longs = result
    numbered: cython.int = -1  # the vehicle whose first trip is known
    first_trip: cython.longlong = 0
    seen: cython.longlong = 0
    for r in range(row.shape[0]):
        i = row[r]
        code[r] = position_source[r] | speed_source[r] << 8 | HAS_TIME * has[0, i] | HAS_ROAD * (road[r] >= 0)
        if not added[r]:
            code[r] |= REJECTS_POINT * (has[1, i] and position_source[r] != 0)
            code[r] |= REJECTS_SPEED * (has[2, i] and speed_source[r] != 0) | HAS_FIX_ID * has[3, i]
        seen |= code[r]
        if trip[r] >= 0:
            if vehicle[i] != numbered:
                numbered, first_trip = vehicle[i], trip[r]
            code[r] |= (trip[r] - first_trip + 1) << 32
    return result, seen & REJECTS_POINT != 0, seen & REJECTS_SPEED != 0


def values(fixes: Fixes, reported: Any, restored: Any) -> Array:
    """(4, rows): x, y, speed and heading. A sound value is the reported one, bit for bit."""
    row: Longs = restored.row
    added: Bytes = restored.added.view(np.uint8)
    position_source: Bytes = restored.position_source
    speed_source: Bytes = restored.speed_source
    xyzm: cython.double[:, ::1] = reported.xyzm
    speed: Doubles = reported.speed_kmh
    heading: Doubles = fixes.heading_deg
    result = np.array([restored.lon, restored.lat, restored.speed_kmh, restored.heading_deg])
    out: cython.double[:, ::1] = result
    for r in range(row.shape[0]):
        i = row[r]
        if position_source[r] == 0:
            out[0, r], out[1, r] = xyzm[0, i], xyzm[1, i]
        if speed_source[r] == 0:
            out[2, r] = speed[i]
        if not added[r] and 0 <= heading[i] <= 360:
            out[3, r] = heading[i]
    return result
