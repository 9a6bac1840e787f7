"""The stored form of a trip's match, which saves its readers from matching the trip again."""

from itertools import pairwise

import numpy as np

from pg_retrace.core.arrays import expand, run_starts, starts_of
from pg_retrace.core.clean import stays
from pg_retrace.core.match.matcher import Anchors, Pieces
from pg_retrace.core.match.routes import Match, follow
from pg_retrace.core.roads.graph import Graph, find_roads
from pg_retrace.core.schema import Array, Tracks

# The format's name and the number of pieces as four bytes, then the pieces, then the anchors. Within a
# trip, rows count its sound fixes and pieces count from 0.
FORMAT, HEADER = b"R1", 6
PIECE = np.dtype([("road_id", "<i8"), ("enter", "<f4"), ("leave", "<f4"), ("starts_part", "?")])
ANCHOR = np.dtype([("row", "<i4"), ("piece", "<i4"), ("offset", "<f4")])


def pack(graph: Graph, tracks: Tracks, found: Match, known: Array, starts: Array) -> list[bytes]:
    """A route for each trip. `known` are the rows with a position; each trip's begin at `starts`."""
    row, piece, part = found.anchors.row, found.anchors.piece, found.pieces.part
    trip, on_road = tracks.track[row], piece >= 0
    trips = np.arange(len(starts))
    # A trip's first piece is that of its first anchor on a road. A trip without one has no pieces.
    first_piece = np.append(piece[on_road], len(part))[trip[on_road].searchsorted(trips)]
    pieces, anchors = np.empty(len(part), PIECE), np.empty(len(row), ANCHOR)
    pieces["road_id"] = graph.road_id[found.pieces.road]
    pieces["enter"], pieces["leave"], pieces["starts_part"] = found.pieces.enter, found.pieces.leave, False
    pieces["starts_part"][run_starts(part)[:-1]] = True
    anchors["row"], anchors["offset"] = known.searchsorted(row) - starts[trip], found.anchors.offset
    anchors["piece"] = np.where(on_road, piece - first_piece[trip], -1)
    bounds = zip(pairwise(first_piece.tolist()), pairwise(trip.searchsorted(trips).tolist()), strict=True)
    return [
        FORMAT + (b - a).to_bytes(4, "little") + pieces[a:b].tobytes() + anchors[c:d].tobytes()
        for (a, b), (c, d) in bounds
    ]


def unpack(routes: list[bytes | None], graph: Graph, tracks: Tracks, on_map: Array) -> Match | None:
    """The match of the trips that have these routes. None if one is missing or damaged, or the roads lack it.

    Any reader can pass any bytes, and the kernels trust a route, so all of it is checked.
    """
    present = [route for route in routes if route is not None and route.startswith(FORMAT)]
    counts = np.array([int.from_bytes(route[len(FORMAT) : HEADER], "little") for route in present], int)
    ends = HEADER + counts * PIECE.itemsize
    anchor_counts, spare = np.divmod([len(route) for route in present] - ends, ANCHOR.itemsize)
    if len(present) < len(routes) or spare.any() or (anchor_counts < 0).any():
        return None
    pieces = np.frombuffer(b"".join(one[HEADER:end] for one, end in zip(present, ends, strict=True)), PIECE)
    anchors = np.frombuffer(b"".join(one[end:] for one, end in zip(present, ends, strict=True)), ANCHOR)
    road, exists = find_roads(graph, pieces["road_id"])
    length, first_row, (trip, _) = graph.length[road], run_starts(tracks.track), expand(anchor_counts)
    enter, leave, row, piece = pieces["enter"], pieces["leave"], anchors["row"], anchors["piece"]
    exists &= (-1e-6 * length <= enter) & (enter <= leave) & (leave < 1.01 * length + 1)
    in_trip = (row >= 0) & (row < np.diff(first_row)[trip]) & (piece < counts[trip])
    row = (row + first_row[trip]).astype(np.int32)
    if not (exists.all() and (in_trip & np.isfinite(anchors["offset"])).all() and (np.diff(row) >= 0).all()):
        return None
    part = np.cumsum(pieces["starts_part"], dtype=np.int32) - 1
    driven = Pieces(road.astype(np.int32), np.minimum(enter, length), np.minimum(leave, length), part)
    piece = np.where(piece < 0, np.int32(-1), piece + starts_of(counts)[trip])
    placed = Anchors(row, piece, anchors["offset"].astype(float))
    return follow(graph, tracks, driven, placed, *stays.find(tracks), np.zeros(len(on_map), bool))
