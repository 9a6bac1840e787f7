"""When each matched road was entered and left."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.graph import FERRY, Graph
from pg_retrace.core.match import Match
from pg_retrace.core.tables import Array, Tracks, run_starts, take

BREAKS = ("silence", "off_road", "disconnected")
SURE_STEP_S = 90.0  # roads between fixes this far apart count half


class Traversals(NamedTuple):
    trip: Array
    road_id: Array
    entered: Array
    exited: Array
    metres: Array
    seconds: Array  # without the time spent parked
    partial: Array  # the vehicle was seen on only a part of the road
    weight: Array  # how sure the road and its speed are, from 0 to 1


NONE = Traversals(*(np.zeros(0, kind) for kind in (int, int, float, float, float, float, bool, float)))


def find(graph: Graph, tracks: Tracks, found: Match) -> tuple[Traversals, Array]:
    """The traversals in driving order, and the piece behind each. Between fixes the pace is taken as even."""
    pieces, rows = found.pieces, (found.part >= 0).nonzero()[0]
    if not len(rows):
        return NONE, rows
    t, parts = tracks.t[rows], run_starts(found.part[rows])
    along = found.along[rows] + np.arange(len(rows)) * 1e-7  # strictly rising, so that a wait has a place
    step_s, step_m = np.diff(t), np.diff(along)
    idle = (found.parked[rows[1:]] & found.parked[rows[:-1]]) | ((step_s >= 300) & (step_m < step_s))
    within = np.diff(found.part[rows]) == 0
    driving_s, driving_m = step_s * (within & ~idle), step_m * (within & ~idle)
    sureness = 1 / (1 + (step_s / SURE_STEP_S) ** 2)
    first, last = along[parts[:-1]][pieces.part], along[parts[1:] - 1][pieces.part]
    start = np.clip(found.start, first, last)
    end = np.clip(found.start + pieces.leave - pieces.enter, first, last)
    # A wait in a junction belongs to the road that leads into it.
    ends_part, starts_part = np.diff(pieces.part, append=-1) != 0, np.diff(pieces.part, prepend=-1) != 0
    end = np.where(ends_part, last, np.minimum(end + 0.05, last))
    start = np.where(starts_part, first, np.roll(end, 1))

    def within_piece(per_step: Array) -> Array:
        total = np.concatenate([[0], per_step.cumsum()])
        return np.asarray(np.interp(end, along, total) - np.interp(start, along, total))

    metres, seconds, length = within_piece(driving_m), within_piece(driving_s), graph.length[pieces.road]
    weight = np.minimum(within_piece(driving_s * sureness) / np.maximum(seconds, 1e-9), 1)
    weight[(graph.kind[pieces.road] == FERRY) | (metres > 60 * seconds)] = 0
    partial = end - start < length - 1
    weight[partial & (metres < 10)] = 0
    every = Traversals(
        tracks.trip[rows[parts[:-1]]][pieces.part],
        graph.road_id[pieces.road],
        np.interp(start, along, t),
        np.interp(end, along, t),
        metres * graph.metres[pieces.road] / np.maximum(length, 1e-9),
        seconds,
        partial,
        weight,
    )
    driven = (~partial | (end - start > 1)).nonzero()[0]
    return take(every, driven), driven


def breaks(tracks: Tracks, found: Match, passed: Traversals, piece: Array) -> Array:
    """For each traversal: 0 if it joins the one before, or else 1 + the index of the cause in BREAKS."""
    part = found.pieces.part[piece]
    off_road_so_far = np.cumsum((found.part < 0) & ~np.isnan(tracks.x))
    placed = (found.part >= 0).nonzero()[0]
    off_road_before = off_road_so_far[placed[np.searchsorted(found.part[placed], part)]]
    is_new = [np.diff(column, prepend=column[:1]) != 0 for column in (passed.trip, off_road_before, part)]
    return np.select(is_new, [1, 2, 3], 0)
