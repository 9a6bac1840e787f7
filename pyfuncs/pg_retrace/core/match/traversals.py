"""When each matched road was entered and left."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import take
from pg_retrace.core.clean.stops import Stops
from pg_retrace.core.match import credible
from pg_retrace.core.match.matcher import Matcher
from pg_retrace.core.match.routes import Match, match
from pg_retrace.core.match.traversal_times import Timer
from pg_retrace.core.roads.graph import FERRY, Graph
from pg_retrace.core.roads.nearby import Finder
from pg_retrace.core.schema import Array, Tracks
from pg_retrace.core.traffic.streets import Traffic

BREAKS = ("silence", "off_road", "disconnected")
ON_ROAD_M = 20.0
RIVAL_COST = 1.5  # minus log odds


class Traversals(NamedTuple):
    track: Array
    road_id: Array
    entered: Array
    exited: Array
    metres: Array
    seconds: Array  # without halts
    partial: Array  # the vehicle was seen on only a part of the road
    weight: Array  # how sure the road and its speed are, from 0 to 1


NONE = Traversals(*(np.zeros(0, kind) for kind in (int, int, float, float, float, float, bool, float)))


def find(graph: Graph, tracks: Tracks, found: Match, stood: Stops) -> tuple[Traversals, Array]:
    """The traversals in driving order, and the piece behind each."""
    road = found.pieces.road
    length, timed = graph.length.take(road), Traversals(*(np.empty(len(road), one.dtype) for one in NONE))
    is_driven, support = Timer(tracks, found, stood).time(found, length, timed)
    piece = is_driven.nonzero()[0]
    timed.weight[(graph.kind.take(road) == FERRY) | ~credible.judge(graph, road, timed, support)] = 0
    metres = timed.metres * (graph.metres.take(road) / np.maximum(length, 1e-9))
    return take(timed._replace(road_id=graph.road_id.take(road), metres=metres), piece), piece


def rivalled(graph: Graph, traffic: Traffic, tracks: Tracks, on_map: Array, found: Match) -> Array:
    """For each piece: whether no fix is on it, and another route would have done nearly as well.

    The roads between two fixes share a small toll. Those that a second match then leaves out had a rival.
    """
    pieces = found.pieces
    unseen = np.ones(len(pieces.road), bool)
    unseen[found.line.piece[found.node[found.part >= 0]]] = False
    if not unseen.any():
        return unseen
    gap, metres = np.cumsum(~unseen)[unseen], graph.length[pieces.road[unseen]] + 1
    toll = np.zeros(len(graph.length), np.float32)
    toll[pieces.road[unseen]] = RIVAL_COST * metres / np.bincount(gap, metres)[gap]
    matcher = Matcher(graph, traffic.turn_cost + toll[graph.turn_to], traffic.link)
    again = match(graph, matcher, tracks, on_map)
    return unseen & ~np.isin(pieces.road, again.pieces.road)


def breaks(graph: Graph, tracks: Tracks, found: Match, passed: Traversals, piece: Array) -> Array:
    """For each traversal: 0 if it joins the one before, or else 1 + the index of the cause in BREAKS."""
    part = found.pieces.part[piece]
    unplaced = ((found.part < 0) & ~np.isnan(tracks.x)).nonzero()[0]
    # A single key that lies on a road was left unplaced only because the map does not join that road up.
    signs = np.zeros(len(tracks.t), int)
    signs[found.anchors.row[found.anchors.piece < 0]] = 1
    signs[
        unplaced[Finder(graph).distances(tracks.x[unplaced], tracks.y[unplaced], ON_ROAD_M) >= ON_ROAD_M]
    ] = 2
    placed = (found.part >= 0).nonzero()[0]
    signs_before = signs.cumsum()[placed[np.searchsorted(found.part[placed], part)]]
    tracks_on, signs_on, parts_on = (
        np.diff(one, prepend=one[:1]) for one in (passed.track, signs_before, part)
    )
    return np.select([tracks_on != 0, signs_on > 1, parts_on != 0], [1, 2, 3], 0)
