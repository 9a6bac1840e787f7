# cython: infer_types=True
"""Turns reported headings into angles on the plane, and drops those that cannot be trusted."""

import numpy as np
from cython.cimports.libc.math import NAN, cos, isnan, pi, sin, sqrt
from cython.cimports.pg_retrace.core.c_types import Doubles, Index, Ints

from pg_retrace.core.schema import Array


def on_plane(degrees: Doubles, north: Doubles, track: Ints, x: Doubles, y: Doubles) -> Array:
    """NaN for a device's marker, such as -1 or 511, and for a whole track whose headings have little to do
    with its movement, being stuck or in another unit."""
    n: Index = track.shape[0]
    result = np.empty(n)
    heading: Doubles = result
    first: Index = 0
    last: Index = -1
    agreement: float = 0
    for i in range(n):
        heading[i] = degrees[i] * pi / 180 + north[i] if 0 <= degrees[i] <= 360 else NAN
        if not isnan(heading[i] + x[i]):
            if last >= first:
                dx, dy = x[i] - x[last], y[i] - y[last]
                metres = sqrt(dx * dx + dy * dy)
                if metres > 10:
                    agreement += (dx * sin(heading[i]) + dy * cos(heading[i])) / metres - 0.5
            last = i
        if i + 1 == n or track[i + 1] != track[i]:
            if agreement < 0:
                heading[first : i + 1] = NAN
            first, agreement = i + 1, 0
    return result
