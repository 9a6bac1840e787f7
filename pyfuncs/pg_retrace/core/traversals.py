"""When each matched road was entered and left."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.graph import FERRY, Graph
from pg_retrace.core.kernels.viterbi import Matcher
from pg_retrace.core.match import Match, match
from pg_retrace.core.tables import Array, Tracks, run_starts, take
from pg_retrace.core.traffic import Traffic

BREAKS = ("silence", "off_road", "disconnected")
SURE_STEP_S = 90.0  # roads between fixes this far apart count half
# Where a match starts or ends, so short a stretch of a road is the fixes' noise. Beside fixes that are off
# the roads, a longer one is still just the nearest thing to a way that the map lacks.
STUB_M, STUB_OFF_ROAD_M = 12.0, 60.0
RIVAL_COST = 1.5  # minus log odds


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
    # Fixes beyond either end of a part pile up there, and their time was not spent on its roads.
    place, part = found.along[rows], found.part[rows[1:]]
    idle |= (place[1:] < place[parts[:-1]][part] + 0.01) | (place[:-1] > place[parts[1:] - 1][part] - 0.01)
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
    off_before, off_after = (off[pieces.part] for off in _borders_off_road(tracks, found, rows, parts))
    shortest = np.select(
        [starts_part & off_before | ends_part & off_after, starts_part | ends_part],
        [STUB_OFF_ROAD_M, STUB_M],
        1,
    )
    driven = (~partial | (end - start > shortest)).nonzero()[0]
    return take(every, driven), driven


def _borders_off_road(tracks: Tracks, found: Match, rows: Array, parts: Array) -> tuple[Array, Array]:
    """For each part: whether its trip's fix just before it is off the roads, and that just after it."""
    known = (~np.isnan(tracks.x)).nonzero()[0]

    def is_off(row: Array, step: int) -> Array:
        beside = known.take(known.searchsorted(row) + step, mode="clip")
        return np.asarray((found.part[beside] < 0) & (tracks.trip[beside] == tracks.trip[row]))

    return is_off(rows[parts[:-1]], -1), is_off(rows[parts[1:] - 1], 1)


def rivalled(graph: Graph, traffic: Traffic, tracks: Tracks, on_map: Array, found: Match) -> Array:
    """For each piece: whether no fix is on it, and another route would have done nearly as well.

    The roads between two fixes share a small toll. Those that a second match then leaves out had a rival.
    """
    pieces = found.pieces
    unseen = np.ones(len(pieces.road), bool)
    unseen[found.course.piece[found.node[found.part >= 0]]] = False
    if not unseen.any():
        return unseen
    gap, metres = np.cumsum(~unseen)[unseen], graph.length[pieces.road[unseen]] + 1
    toll = np.zeros(len(graph.length), np.float32)
    toll[pieces.road[unseen]] = RIVAL_COST * metres / np.bincount(gap, metres)[gap]
    matcher = Matcher(graph, traffic.turn_cost + toll[graph.turn_to], traffic.detour)
    again = match(graph, matcher, tracks, on_map)
    return unseen & ~np.isin(pieces.road, again.pieces.road)


def breaks(tracks: Tracks, found: Match, passed: Traversals, piece: Array) -> Array:
    """For each traversal: 0 if it joins the one before, or else 1 + the index of the cause in BREAKS."""
    part = found.pieces.part[piece]
    off_road_so_far = np.cumsum((found.part < 0) & ~np.isnan(tracks.x))
    placed = (found.part >= 0).nonzero()[0]
    off_road_before = off_road_so_far[placed[np.searchsorted(found.part[placed], part)]]
    is_new = [np.diff(column, prepend=column[:1]) != 0 for column in (passed.trip, off_road_before, part)]
    return np.select(is_new, [1, 2, 3], 0)
