# cython: infer_types=True
"""Which traversals have a speed that can be believed. Only the map and a traversal's own track have a say.

A speed v is credible if v ≤ top(road), and if it is either ordinary or borne out:

    ordinary    v ≤ 1.5 speed(road) + 20 km/h
    borne out   v ≤ 1.2 support + 10 km/h,  and no road was passed above its top speed within DOUBT_S

A step's support is the second highest of its reported speeds and of the straight speeds of the five steps
around it. So neither one late fix nor a detour that the match made up can bear itself out.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import isnan, sqrt
from cython.cimports.pg_retrace.core.c_types import Bytes, Doubles, Floats, Index, Ints, Longs

from pg_retrace.core.schema import Array, Tracks

DOUBT_S = cython.declare(cython.double, 60)  # a vehicle that outran its road was on rails, or on another road
Highest = cython.struct(first=cython.double, second=cython.double)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def ranked(highest: Highest, speed: float) -> Highest:
    """NaN changes nothing."""
    if speed > highest.first:
        return Highest(speed, highest.first)
    return Highest(highest.first, speed if speed > highest.second else highest.second)


def support(tracks: Tracks) -> Array:
    """For each row with a position: the support of the step that ends there, in m/s."""
    track: Ints = tracks.track
    t: Doubles = tracks.t
    x: Doubles = tracks.x
    y: Doubles = tracks.y
    reported: Doubles = tracks.speed
    known: Longs = (~np.isnan(tracks.x)).nonzero()[0]
    n: Index = known.shape[0]
    straight: Doubles = np.full(n, np.nan)
    result = np.zeros(t.shape[0])
    supported: Doubles = result
    for k in range(1, n):
        a, b = known[k - 1], known[k]
        if track[a] == track[b]:
            straight[k] = sqrt((x[b] - x[a]) ** 2 + (y[b] - y[a]) ** 2) / (t[b] - t[a] + 1e-9)
    for k in range(1, n):
        a, b = known[k - 1], known[k]
        if not isnan(straight[k]):
            highest = ranked(ranked(Highest(-1, -1), reported[a]), reported[b])
            for m in range(max(k - 2, 0), min(k + 3, n)):
                if track[known[m]] == track[b]:
                    highest = ranked(highest, straight[m])
            supported[b] = highest.first if highest.second < 0 else highest.second
    return result


def judge(graph: Any, road: Ints, passed: Any, supported: Doubles) -> Array:
    """For `Traversals` of these roads, in driving order, and the mean support of each."""
    usual: Floats = graph.speed
    top: Floats = graph.top_speed
    track: Longs = passed.track
    entered: Doubles = passed.entered
    exited: Doubles = passed.exited
    metres: Doubles = passed.metres
    seconds: Doubles = passed.seconds
    n: Index = road.shape[0]
    result = np.ones(n, np.uint8)
    credible: Bytes = result
    for backward in range(2):
        outran: Index = -1
        for k in range(n):
            p: Index = n - 1 - k if backward else k
            if metres[p] > top[road[p]] * seconds[p]:
                credible[p], outran = False, p
            elif metres[p] > (1.5 * usual[road[p]] + 20 / 3.6) * seconds[p]:
                if metres[p] > (1.2 * supported[p] + 10 / 3.6) * seconds[p]:
                    credible[p] = False
                elif outran >= 0 and track[outran] == track[p]:
                    credible[p] &= max(entered[p] - exited[outran], entered[outran] - exited[p]) > DOUBT_S
    return result.view(bool)
