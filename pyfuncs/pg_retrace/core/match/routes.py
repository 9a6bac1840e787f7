"""Map matching: from tracks to the roads that they took."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.clean import stays
from pg_retrace.core.clean.stays import Keys
from pg_retrace.core.match import route_line as course
from pg_retrace.core.match.map_shift import is_offset
from pg_retrace.core.match.matcher import Matcher, Pieces
from pg_retrace.core.match.route_line import Course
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
    start: Array  # where each piece starts along the course
    course: Course
    along: Array  # for each row: its place along the course, if it has a position and that is on a road,
    node: Array  # the node before that place,
    part: Array  # its part of the course, or else -1,
    parked: Array  # and whether the vehicle was parked
    offset: Array  # for each trip: whether it was left out because it is shifted against the map


def match(graph: Graph, matcher: Matcher, tracks: Tracks, on_map: Array) -> Match:
    """Matches the trips that are on the graph's plane."""
    keys, parked = stays.find(tracks, on_map)
    pieces, used, key_piece, key_offset, distance = matcher.match(tracks, keys)
    used_keys = Keys(*(column.take(used) for column in keys))
    offset = is_offset(graph, matcher.finder, used_keys, distance, len(on_map))
    if np.count_nonzero(offset):  # matching again without them is simpler than cutting their pieces out
        return match(graph, matcher, tracks, on_map & ~offset)._replace(offset=offset)
    return follow(graph, tracks, pieces, Anchors(used_keys.row, key_piece, key_offset), parked, offset)


def follow(
    graph: Graph, tracks: Tracks, pieces: Pieces, anchors: Anchors, parked: Array, offset: Array
) -> Match:
    """Lays a route out, and places the tracks on it."""
    line, first_node = course.lay(graph, pieces)
    placed = course.place(tracks, *anchors, line, pieces, first_node)
    return Match(pieces, anchors, line.along.take(first_node), line, *placed, parked, offset)


_plain: list[tuple[Graph, Matcher]] = []


def match_plainly(graph: Graph, tracks: Tracks, on_map: Array) -> Match:
    """Uses nothing that was learned, so that what is learned does not depend on the order of learning."""
    if not _plain or _plain[0][0] is not graph:
        _plain[:] = [(graph, Matcher(graph, graph.turn_cost, graph.link))]
    return match(graph, _plain[0][1], tracks, on_map)
