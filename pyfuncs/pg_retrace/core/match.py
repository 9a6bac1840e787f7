"""Map matching: from tracks to the roads that they took."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.graph import Graph
from pg_retrace.core.kernels import course, stays
from pg_retrace.core.kernels.course import Course
from pg_retrace.core.kernels.viterbi import Matcher, Pieces
from pg_retrace.core.misfit import is_offset
from pg_retrace.core.prepare import Prepared
from pg_retrace.core.tables import Array, Tracks, take


class Match(NamedTuple):
    pieces: Pieces
    start: Array  # where each piece starts along the course
    course: Course
    along: Array  # for each row: its place along the course, if it has a position and that is on a road,
    node: Array  # the node before that place,
    part: Array  # its part of the course, or else -1,
    parked: Array  # and whether the vehicle was parked
    offset: Array  # for each trip: whether it was left out because it is shifted against the map


def match(graph: Graph, matcher: Matcher, tracks: Tracks, on_map: Array) -> Match:
    """Matches the trips that are on the graph's plane."""
    keys, parked = stays.find(tracks, (on_map[tracks.trip] & ~np.isnan(tracks.x)).nonzero()[0])
    pieces, used, key_piece, key_along, distance = matcher.match(tracks, keys)
    keys = take(keys, used)
    key_trip = tracks.trip[keys.row]
    offset = is_offset(graph, matcher.finder, keys, key_trip, distance, len(on_map))
    if offset.any():  # matching again without them is simpler than cutting their pieces out
        return match(graph, matcher, tracks, on_map & ~offset)._replace(offset=offset)
    line, first_node = course.lay(graph, pieces)
    start = line.along[first_node]
    if len(start):
        key_along += (start - pieces.enter)[key_piece]
    placed = course.place(tracks, keys.row, key_piece, key_along, line, pieces, first_node)
    return Match(pieces, start, line, *placed, parked, offset)


_plain: list[tuple[Graph, Matcher]] = []


def match_plainly(graph: Graph, prepared: Prepared) -> Match:
    """Uses nothing that was learned, so that what is learned does not depend on the order of learning."""
    if not _plain or _plain[0][0] is not graph:
        _plain[:] = [(graph, Matcher(graph, graph.turn_cost, graph.detour))]
    return match(graph, _plain[0][1], prepared.tracks, prepared.on_map)
