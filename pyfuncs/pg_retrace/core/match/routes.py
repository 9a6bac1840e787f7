"""Map matching: from tracks to the roads that they took."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import run_starts, take
from pg_retrace.core.clean import coarse, stays
from pg_retrace.core.clean.stays import Keys
from pg_retrace.core.match import route_line
from pg_retrace.core.match.map_shift import is_shifted
from pg_retrace.core.match.matcher import Anchors, Matcher, Pieces
from pg_retrace.core.match.route_line import RouteLine
from pg_retrace.core.roads.graph import Graph
from pg_retrace.core.schema import Array, Tracks

COARSE_M = 10.0  # of blur
NO_ROWS = np.zeros(0, np.int32)


class Match(NamedTuple):
    pieces: Pieces
    anchors: Anchors
    start: Array  # where each piece starts along the route line
    speed: Array  # of each piece's road, by the map
    line: RouteLine
    along: Array  # for each row: its place along the route line, if it has a position and that is on a road,
    node: Array  # the node before that place,
    part: Array  # its part of the route line, or else -1,
    parked: Array  # and whether the vehicle was parked
    keys: Keys  # of all tracks, matched or not
    shifted: Array  # for each track: whether it was left out because it is shifted against the map


def match(graph: Graph, matcher: Matcher, tracks: Tracks, on_map: Array, restarts: Array = NO_ROWS) -> Match:
    """Matches the tracks that are on the graph's plane. No way is sought to the rows in `restarts`."""
    all_keys, parked = stays.find(tracks)
    keys = all_keys if np.count_nonzero(on_map) == len(on_map) else take(all_keys, on_map[all_keys.track])
    parted = (
        keys._replace(track=keys.track + np.isin(keys.row, restarts).cumsum(dtype=np.int32))
        if len(restarts)
        else keys
    )
    pieces, anchors, used, distance = matcher.match(tracks, parted, parked.view(np.uint8))
    shifted = is_shifted(graph, matcher.finder, keys, used, distance, len(on_map))
    if np.count_nonzero(shifted):  # matching again without them is simpler than cutting their pieces out
        return match(graph, matcher, tracks, on_map & ~shifted, restarts)._replace(shifted=shifted)
    return follow(graph, tracks, pieces, anchors, all_keys, parked, shifted)


def follow(
    graph: Graph, tracks: Tracks, pieces: Pieces, anchors: Anchors, keys: Keys, parked: Array, shifted: Array
) -> Match:
    """Lays a route out, and places the tracks on it."""
    line, first_node = route_line.lay(graph, pieces)
    along, node, part = route_line.place(tracks, anchors, line, pieces, first_node)
    if tracks.blur.max(initial=0) > COARSE_M:
        _even_out(tracks, line, along, node, part)
    start = line.along.take(first_node)
    return Match(
        pieces, anchors, start, graph.speed.take(pieces.road), line, along, node, part, parked, keys, shifted
    )


def _even_out(tracks: Tracks, line: RouteLine, along: Array, node: Array, part: Array) -> None:
    """Smooths the places of coarse fixes once more, along the route, where that cuts no corner."""
    rows = (part >= 0).nonzero()[0]
    parts, blur = part[rows], np.where(tracks.blur[rows] > COARSE_M, 2 * tracks.blur[rows], 0)
    smoothed, _ = coarse.smooth(parts, tracks.t[rows], along[rows], along[rows], blur)
    starts = run_starts(parts)
    first, last = (rows[ends].repeat(np.diff(starts)) for ends in (starts[:-1], starts[1:] - 1))
    smoothed = np.maximum.accumulate(smoothed.clip(along[first], along[last]))
    moved = smoothed != along[rows]
    node[rows[moved]] = (line.along.searchsorted(smoothed) - 1).clip(node[first], node[last])[moved]
    along[rows] = smoothed


def entry_times(found: Match, t: Array) -> Array:
    """When each piece was entered, at an even pace between the placed rows."""
    placed = found.part >= 0
    return np.asarray(np.interp(found.start, found.along[placed], t[placed]))


def map_seconds(found: Match, along: Array) -> Array:
    """How long it takes to these places from the start of the route line, at the map's speeds."""
    if not len(found.start):
        return np.zeros(len(along))
    ends = np.append(found.start, found.line.along[-1])
    return np.asarray(np.interp(along, ends, np.append(0, (np.diff(ends) / found.speed).cumsum())))


_plain: list[tuple[Graph, Matcher]] = []


def match_plainly(graph: Graph, tracks: Tracks, on_map: Array) -> Match:
    """Uses nothing that was learned, so that what is learned does not depend on the order of learning."""
    if not _plain or _plain[0][0] is not graph:
        _plain[:] = [(graph, Matcher(graph, graph.turn_cost, graph.link))]
    return match(graph, _plain[0][1], tracks, on_map)
