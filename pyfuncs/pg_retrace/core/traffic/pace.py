# cython: infer_types=True
"""The pace profile: how each section of a road is driven. Summed from tracks, and read along a route line."""

from typing import Any, NamedTuple

import cython
import numpy as np
from cython.cimports.libc.math import expf, isnan, sqrtf
from cython.cimports.pg_retrace.core.c_types import Bytes, Doubles, FloatRows, Floats, Index, Ints

from pg_retrace.core.arrays import blank
from pg_retrace.core.schema import Array, Tracks

# The sums kept for a section. Paces are in s/m, and each sum is over the metres driven or over the fixes.
SUMS = 9
METRES = cython.declare(Index, 0)
PACE = cython.declare(Index, 1)
PACE_SQUARED = cython.declare(Index, 2)
SPEED = cython.declare(Index, 3)
FIXES = cython.declare(Index, 4)
EAST = cython.declare(Index, 5)  # from the centre line to the fix
NORTH = cython.declare(Index, 6)
REPORTS = cython.declare(Index, 7)
REPORTED = cython.declare(Index, 8)

EVEN_S = cython.declare(cython.double, 8)  # of a step, this much is taken as driven at an even pace
LINGER_M = cython.declare(cython.double, 12)  # the rest as spent this near to its two fixes
BLUR_M = cython.declare(cython.double, 5)
PRIOR_M = cython.declare(cython.double, 60)  # the road's speed in the cube counts as six passes of a section
PRIOR_FIXES = cython.declare(cython.double, 3)


class Pace(NamedTuple):
    """For each node of a route line. The first four are running totals from its start."""

    mean: Array  # seconds that the way takes on average,
    free: Array  # and without waiting
    spread: Array  # the variance of that time
    passes: Array  # how often each metre was driven before
    east: Array  # where vehicles drive, from the centre line
    north: Array
    speed: Array  # what devices report there


@cython.cfunc
@cython.exceptval(check=False)
def spread_over(
    along: Doubles, v: Index, low: float, high: float, amount: float, into: Doubles
) -> cython.void:
    """Shares an amount among the stretches between two places. Node v is near the first."""
    while v > 0 and along[v] > low:
        v -= 1
    density = amount / (high - low)
    while v + 1 < along.shape[0] and along[v] < high:
        into[v] += density * max(min(along[v + 1], high) - max(along[v], low), 0.0)
        v += 1


@cython.cfunc
@cython.exceptval(check=False)
def is_steady(t: Doubles, along: Doubles, part: Ints, a: Index, b: Index) -> cython.bint:
    """Whether the step from a to b has neighbours, and they all have its speed within 5 %."""
    speed, alike = (along[b] - along[a]) / (t[b] - t[a]), False
    for first in (a - 1, b):
        if first >= 0 and first + 1 < t.shape[0] and part[first] == part[first + 1]:
            seconds = t[first + 1] - t[first]
            if abs(along[first + 1] - along[first] - speed * seconds) > 0.05 * speed * seconds:
                return False
            alike = True
    return alike


def add(sums: FloatRows, node_section: Ints, too_fast: Bytes, tracks: Tracks, found: Any) -> None:
    """Adds matched tracks to the sums. `node_section` is the row of the sums for each node of their line.

    Nodes that were passed `too_fast` for their road add nothing.
    """
    t: Doubles = tracks.t
    x: Doubles = tracks.x
    y: Doubles = tracks.y
    reported: Doubles = tracks.speed
    along: Doubles = found.along
    node: Ints = found.node
    part: Ints = found.part
    parked: Bytes = found.parked.view(np.uint8)
    line: Doubles = found.line.along
    node_x: Doubles = found.line.x
    node_y: Doubles = found.line.y
    nodes: Index = line.shape[0]
    seconds: Doubles = np.zeros(nodes)
    metres: Doubles = np.zeros(nodes)
    speeds: Doubles = np.zeros(nodes)
    a: Index = -1
    step_before: float = 1e9
    for b in range(t.shape[0]):
        if part[b] < 0:
            continue
        v = node[b]
        if not (parked[b] or too_fast[v]):
            section = node_section[v]
            share = (along[b] - line[v]) / (line[v + 1] - line[v] + 1e-9)
            moved = 1.0 if a < 0 else min(0.1 + (along[b] - along[a]) / 10, 1.0)  # a wait is one opinion
            sums[section, FIXES] += moved
            sums[section, EAST] += moved * (x[b] - node_x[v] - share * (node_x[v + 1] - node_x[v]))
            sums[section, NORTH] += moved * (y[b] - node_y[v] - share * (node_y[v + 1] - node_y[v]))
            if not isnan(reported[b]):
                sums[section, REPORTS] += 1
                sums[section, REPORTED] += reported[b]
        if a >= 0 and part[a] == part[b] and t[b] - t[a] <= 150 and not (parked[a] and parked[b]):
            dt, driven = t[b] - t[a], along[b] - along[a]
            # Sparse fixes fall where vehicles linger, so most of a long step's time is put at its ends.
            # A lone long step in a dense log is a loss of signal, and says nothing of the kind.
            # Nor does one that is as fast as those beside it.
            is_even: cython.bint = dt > 4 * step_before or (dt > EVEN_S and is_steady(t, along, part, a, b))
            even = dt if is_even and driven > 3 * dt else min(dt, EVEN_S)
            step_before = dt
            pad = max(BLUR_M - driven / 2, 0.0)
            spread_over(line, node[a], along[a] - pad, along[b] + pad, even, seconds)
            if dt > even:
                spread_over(line, node[a], along[a] - LINGER_M, along[a] + LINGER_M, (dt - even) / 2, seconds)
                spread_over(line, v, along[b] - LINGER_M, along[b] + LINGER_M, (dt - even) / 2, seconds)
            if driven > 1e-3:
                spread_over(line, node[a], along[a], along[b], driven, metres)
                spread_over(line, node[a], along[a], along[b], driven * driven / dt, speeds)
        a = b
    for v in range(nodes):
        if metres[v] > 0.5 and not too_fast[v]:
            section = node_section[v]
            sums[section, METRES] += metres[v]
            sums[section, PACE] += seconds[v]
            sums[section, PACE_SQUARED] += min(seconds[v], 40.0) ** 2 / max(metres[v], 5.0)
            sums[section, SPEED] += speeds[v]


def merge(sums: FloatRows, into: Ints, more: FloatRows) -> None:
    """Adds each row of `more` to that row of the sums."""
    for row in range(into.shape[0]):
        for k in range(sums.shape[1]):
            sums[into[row], k] += more[row, k]


def read(sums: FloatRows, first_section: Ints, typical: Floats, now: Doubles, found: Any) -> Pace:
    """From the cube: `typical`, each road's log speed, and `now`, each piece's speed at its time."""
    road: Ints = found.pieces.road
    along: Doubles = found.line.along
    piece: Ints = found.line.piece
    section: Ints = found.line.section
    nodes: Index = along.shape[0]
    pace = blank(Pace, nodes)
    mean_s: Doubles = pace.mean
    free_s: Doubles = pace.free
    spread: Doubles = pace.spread
    passes: Doubles = pace.passes
    east: Doubles = pace.east
    north: Doubles = pace.north
    speed: Doubles = pace.speed
    nothing: Floats = np.zeros(SUMS, np.float32)
    usual = per_usual = slowed = sped_up = 1.0
    for v in range(nodes):
        p = piece[v]
        if v == 0:
            mean_s[v] = free_s[v] = spread[v] = passes[v] = 0
        if v == 0 or p != piece[v - 1]:
            usual = expf(typical[road[p]])
            per_usual, slowed, sped_up = 1 / usual, usual / now[p], now[p] / usual
        seen: cython.p_float = cython.address(nothing[0])
        if first_section[road[p]] >= 0:
            seen = cython.address(sums[first_section[road[p]] + section[v], 0])
        metres_seen, seconds_seen = seen[METRES] + PRIOR_M, seen[PACE] + PRIOR_M * per_usual
        per_metre = 1 / metres_seen
        mean = seconds_seen * per_metre
        free = min(metres_seen / (seen[SPEED] + PRIOR_M * 1.15 * usual), 0.98 * mean)
        squares = (seen[PACE_SQUARED] + PRIOR_M * 1.5 * per_usual * per_usual) * per_metre
        if v + 1 < nodes:
            metres = along[v + 1] - along[v]
            mean_s[v + 1] = mean_s[v] + metres * mean * slowed
            free_s[v + 1] = free_s[v] + metres * free * slowed
            spread[v + 1] = spread[v] + metres * max(squares - mean * mean, 0.05 * mean * mean)
            passes[v + 1] = passes[v] + metres * sqrtf(seen[METRES] * 0.1)
        per_fix = 1 / (seen[FIXES] + PRIOR_FIXES)
        east[v], north[v] = seen[EAST] * per_fix, seen[NORTH] * per_fix
        speed[v] = (seen[REPORTED] * mean + 3) * sped_up / ((seen[REPORTS] + 3) * mean)
    return pace
