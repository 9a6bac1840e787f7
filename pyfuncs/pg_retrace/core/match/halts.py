# cython: infer_types=True
"""The stops that are no traffic, laid over the rows, so that a step's driving can be told from them."""

from typing import NamedTuple

import numpy as np
from cython.cimports.pg_retrace.core.c_types import Doubles, Index, Ints

from pg_retrace.core.arrays import take
from pg_retrace.core.clean import stops
from pg_retrace.core.schema import Array, Tracks

UNSEEN_S = 150.0  # no signal holds a vehicle so long, so such a stop inside a silence has another cause


class Halts(NamedTuple):
    """For each row: the halt that it is part of, or else its own time twice.

    A step from row a to row b is driven from `departed[a]` until `arrived[b]`, if that is later.
    """

    arrived: Array
    departed: Array


def find(tracks: Tracks, stood: stops.Stops) -> Halts:
    """Of the tracks' stops: parking, and long ones inside silences."""
    stood = take(stood, stood.departed - stood.arrived >= np.where(stood.inferred, UNSEEN_S, stops.PARKING_S))
    halts = Halts(tracks.t.copy(), tracks.t.copy())
    track: Ints = tracks.track
    t: Doubles = tracks.t
    arrived: Doubles = halts.arrived
    departed: Doubles = halts.departed
    stop_track: Ints = stood.track
    since: Doubles = stood.arrived
    until: Doubles = stood.departed
    i: Index = 0
    for k in range(stop_track.shape[0]):
        while i < t.shape[0] and (
            track[i] < stop_track[k] or (track[i] == stop_track[k] and t[i] <= until[k])
        ):
            if track[i] == stop_track[k] and t[i] >= since[k]:
                arrived[i], departed[i] = since[k], until[k]
            i += 1
    return halts
