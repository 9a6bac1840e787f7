# cython: infer_types=True
"""The column `code`, from which `retrace._rows` reads each row's sources, NULLs and trip."""

import cython
import numpy as np
from cython.cimports.pg_retrace.core.c_types import Bytes, Ints, Longs

from pg_retrace.core.schema import Array, Restored

# A row's code: the source of its position in the lowest byte, that of its speed in the next, these flags, and
# from bit 32 its trip, counted from 1.
HAS_TIME = cython.declare(cython.longlong, 1 << 16)
HAS_FIX_ID = cython.declare(cython.longlong, 1 << 17)
REJECTS_POINT = cython.declare(cython.longlong, 1 << 18)
REJECTS_SPEED = cython.declare(cython.longlong, 1 << 19)
HAS_ROAD = cython.declare(cython.longlong, 1 << 20)


def codes(restored: Restored, given: dict[str, Array]) -> tuple[Array, bool, bool]:
    """Each row's code, and whether any point is rejected, and any speed."""
    row: Longs = restored.row
    trip: Ints = restored.trip
    road: Ints = restored.road
    added: Bytes = restored.added.view(np.uint8)
    position_source: Bytes = restored.position_source
    speed_source: Bytes = restored.speed_source
    has_time: Bytes = given["ts"].view(np.uint8)
    has_point: Bytes = given["geom"].view(np.uint8)
    has_speed: Bytes = given["speed_kmh"].view(np.uint8)
    has_fix_id: Bytes = given["fix_id"].view(np.uint8)
    result = np.empty(row.shape[0], np.int64)
    code: Longs = result
    seen: cython.longlong = 0
    for r in range(row.shape[0]):
        i = row[r]
        code[r] = position_source[r] | speed_source[r] << 8 | HAS_TIME * has_time[i]
        code[r] |= HAS_ROAD * (road[r] >= 0) | cython.cast(cython.longlong, trip[r] + 1) << 32
        if not added[r]:
            code[r] |= REJECTS_POINT * (has_point[i] and position_source[r] != 0)
            code[r] |= REJECTS_SPEED * (has_speed[i] and speed_source[r] != 0) | HAS_FIX_ID * has_fix_id[i]
        seen |= code[r]
    return result, seen & REJECTS_POINT != 0, seen & REJECTS_SPEED != 0
