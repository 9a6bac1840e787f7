"""The stored form of a trip's match, which saves its readers from matching the trip again."""

import numpy as np

from pg_retrace.core.arrays import concatenate, expand, run_starts, starts_of, take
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


def pack(graph: Graph, found: Match, rows: Array, starts: Array) -> list[bytes | None]:
    """A route for each run of `rows` between `starts`, which are rows of one track that have a position."""
    keys = _with_anchors_at(found, rows[np.append(starts[:-1], starts[1:] - 1)])
    anchors, pieces = np.empty(len(keys.row), ANCHOR), np.empty(len(found.pieces.road), PIECE)
    pieces["road_id"] = graph.road_id[found.pieces.road]
    pieces["enter"], pieces["leave"], pieces["starts_part"] = found.pieces.enter, found.pieces.leave, False
    pieces["starts_part"][run_starts(found.pieces.part)[:-1]] = True
    anchors["row"], anchors["piece"] = rows.searchsorted(keys.row), keys.piece
    anchors["offset"] = keys.offset
    lows = keys.row.searchsorted(rows[starts[:-1]]).tolist()
    highs = keys.row.searchsorted(rows[starts[1:] - 1], "right").tolist()
    routes: list[bytes | None] = []
    for start, low, high in zip(starts.tolist(), lows, highs, strict=False):
        own = anchors[low:high]
        on_road = own["piece"] >= 0
        first, last = (own["piece"][on_road].min(), own["piece"].max()) if on_road.any() else (0, -1)
        own["row"] -= start
        own["piece"] -= first * on_road
        driven = pieces[first : last + 1]
        driven["starts_part"][:1] = True
        routes.append(FORMAT + len(driven).to_bytes(4, "little") + driven.tobytes() + own.tobytes())
    return routes


def _with_anchors_at(found: Match, rows: Array) -> Anchors:
    """A track that is cut off at midnight needs anchors at its new ends."""
    keys = found.anchors
    rows = rows[
        (found.part[rows] >= 0) & (keys.row.searchsorted(rows) == keys.row.searchsorted(rows, "right"))
    ]
    if not len(rows):
        return keys
    piece = found.line.piece[found.node[rows := np.unique(rows)]]
    offset = found.along[rows] - found.start[piece] + found.pieces.enter[piece]
    every = concatenate([keys, Anchors(rows, piece, offset)])
    return take(every, every.row.argsort())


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
