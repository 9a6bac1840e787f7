# cython: infer_types=True
"""Coordinates that were rounded to a grid. As they stand, a steady drive is a series of halts and leaps.

Such a fix moves onto the straight line that fits the fixes around it best, weighted by exp(−dt² / 2σ²).
σ = SMOOTH_S √(blur / 50 m), where the blur is half a cell: the most that rounding moves a fix along an axis.
"""

import cython
import numpy as np
from cython.cimports.libc.math import exp, fabs, isnan, rint, sqrt
from cython.cimports.pg_retrace.core.c_types import Doubles, Index, Ints
from cython.cimports.pg_retrace.core.interrupt import check

from pg_retrace.core.schema import Array

# Cells to a degree, from fine to coarse: decimals, hundredths of a minute, and seconds.
GRID_CELLS = (10_000, 6000, 3600, 1000, 100)
GRIDS = cython.declare(cython.double[5], GRID_CELLS)
DEGREE_M = cython.declare(cython.double, 111_195)
SURE_FIXES = cython.declare(Index, 8)  # in a row on a grid; fewer may lie there by chance
SMOOTH_S = cython.declare(cython.double, 9)
MOST_NEIGHBOURS = cython.declare(Index, 40)  # on either side


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def is_on(degrees: float, grid: float) -> cython.bint:
    """Also if it was written with six decimals afterwards."""
    return fabs(degrees * grid - rint(degrees * grid)) < 6e-7 * grid


def blur(track: Ints, lon: Doubles, lat: Doubles, x: Doubles) -> Array:
    """For each row, in metres. Rows without an `x` have their neighbours'."""
    n: Index = track.shape[0]
    result = np.zeros(n)
    blurs: Doubles = result
    for grid in GRIDS:
        first: Index = 0
        fixes: Index = 0
        last: Index = 0
        moves: Index = 0
        for i in range(n + 1):
            fits: cython.bint = i < n and (isnan(x[i]) or (is_on(lon[i], grid) and is_on(lat[i], grid)))
            if not fits or track[i] != track[first]:
                if fixes >= SURE_FIXES and moves > 1:
                    blurs[first:i] = DEGREE_M / grid / 2
                first, fixes, moves = i + (not fits), 0, 0
            if fits and not isnan(x[i]):
                moves += fixes > 0 and (lon[i] != lon[last] or lat[i] != lat[last])
                fixes, last = fixes + 1, i
    return result


def smooth(track: Ints, t: Doubles, x: Doubles, y: Doubles, blurs: Doubles) -> tuple[Array, Array]:
    """x and y, with the blurred fixes moved, but not much beyond their cells."""
    xs, ys = np.array(x), np.array(y)
    new_x: Doubles = xs
    new_y: Doubles = ys
    known: cython.longlong[::1] = (~np.isnan(xs)).nonzero()[0]
    for k in range(known.shape[0]):
        i = known[k]
        if blurs[i] == 0:
            continue
        check()
        sigma: float = SMOOTH_S * sqrt(blurs[i] / 50)
        w: float = 0
        wu: float = 0
        wuu: float = 0
        wx: float = 0
        wux: float = 0
        wy: float = 0
        wuy: float = 0
        for side in range(2):
            for away in range(side, MOST_NEIGHBOURS):
                m: Index = k + away if side else k - away
                if not 0 <= m < known.shape[0]:
                    break
                j = known[m]
                u: float = (t[j] - t[i]) / sigma
                if track[j] != track[i] or fabs(u) > 3:
                    break
                weight: float = exp(-u * u / 2)
                dx, dy = weight * (x[j] - x[i]), weight * (y[j] - y[i])
                w, wu, wuu = w + weight, wu + weight * u, wuu + weight * u * u
                wx, wux, wy, wuy = wx + dx, wux + u * dx, wy + dy, wuy + u * dy
        determinant: float = w * wuu - wu * wu + 1e-9
        most: float = 1.2 * blurs[i]
        new_x[i] += min(max((wuu * wx - wu * wux) / determinant, -most), most)
        new_y[i] += min(max((wuu * wy - wu * wuy) / determinant, -most), most)
    return xs, ys
