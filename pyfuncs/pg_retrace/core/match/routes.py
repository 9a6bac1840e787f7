"""Map matching: from tracks to the roads that they took."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.clean import stays
from pg_retrace.core.clean.stays import Keys
from pg_retrace.core.match import route_line
from pg_retrace.core.match.map_shift import is_shifted
from pg_retrace.core.match.matcher import Matcher, Pieces
from pg_retrace.core.match.route_line import RouteLine
from pg_retrace.core.roads.graph import Graph
from pg_retrace.core.schema import Array, Tracks


class Anchors(NamedTuple):
    """The key fixes that a route was found by."""

    row: Array
    piece: Array  # -1 off the roads
    offset: Array  # along that piece's road


class Match(NamedTuple):
    pieces: Pieces
    anchors: Anchors
    start: Array  # where each piece starts along the route line
    line: RouteLine
    along: Array  # for each row: its place along the route line, if it has a position and that is on a road,
    node: Array  # the node before that place,
    part: Array  # its part of the route line, or else -1,
    parked: Array  # and whether the vehicle was parked
    shifted: Array  # for each trip: whether it was left out because it is shifted against the map


def match(graph: Graph, matcher: Matcher, tracks: Tracks, on_map: Array) -> Match:
    """Matches the trips that are on the graph's plane."""
    keys, parked = stays.find(tracks, on_map)
    pieces, used, key_piece, key_offset, distance = matcher.match(tracks, keys)
    used_keys = Keys(*(column.take(used) for column in keys))
    shifted = is_shifted(graph, matcher.finder, used_keys, distance, len(on_map))
    if np.count_nonzero(shifted):  # matching again without them is simpler than cutting their pieces out
        return match(graph, matcher, tracks, on_map & ~shifted)._replace(shifted=shifted)
    return follow(graph, tracks, pieces, Anchors(used_keys.row, key_piece, key_offset), parked, shifted)


def follow(
    graph: Graph, tracks: Tracks, pieces: Pieces, anchors: Anchors, parked: Array, shifted: Array
) -> Match:
    """Lays a route out, and places the tracks on it."""
    line, first_node = route_line.lay(graph, pieces)
    placed = route_line.place(tracks, *anchors, line, pieces, first_node)
    return Match(pieces, anchors, line.along.take(first_node), line, *placed, parked, shifted)


_plain: list[tuple[Graph, Matcher]] = []


def match_plainly(graph: Graph, tracks: Tracks, on_map: Array) -> Match:
    """Uses nothing that was learned, so that what is learned does not depend on the order of learning."""
    if not _plain or _plain[0][0] is not graph:
        _plain[:] = [(graph, Matcher(graph, graph.turn_cost, graph.link))]
    return match(graph, _plain[0][1], tracks, on_map)
