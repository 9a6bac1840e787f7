"""Sums up matched trips: the turns that they took, their pace in every cell, and the cube's cells."""

import numpy as np

from pg_retrace.core import traversals
from pg_retrace.core.clock import Clock
from pg_retrace.core.cube import Cells
from pg_retrace.core.graph import Graph
from pg_retrace.core.kernels import pace
from pg_retrace.core.kernels.course import cells_of
from pg_retrace.core.match import Match
from pg_retrace.core.tables import Tracks, concatenate, expand, offsets
from pg_retrace.core.traffic import NO_CELLS, NO_HABITS, Habits


def observe(graph: Graph, tracks: Tracks, found: Match, clock: Clock) -> tuple[Habits, Cells]:
    pieces = found.pieces
    roads, which = np.unique(pieces.road, return_inverse=True)
    cells = cells_of(graph.length[roads])
    sums = np.zeros((cells.sum(), pace.SUMS), np.float32)
    pace.add(sums, offsets(cells)[which][found.course.piece] + found.course.cell, tracks, found)
    passed, piece = traversals.find(graph, tracks, found)
    sureness = np.zeros(len(pieces.road))
    sureness[piece] = passed.weight
    in_junction = (np.diff(pieces.part) == 0) & (pieces.enter[1:] == 0)
    road_id = graph.road_id[pieces.road]
    turns = road_id[:-1][in_junction], road_id[1:][in_junction], sureness[:-1][in_junction]
    weighed = passed.weight, passed.weight * passed.metres, passed.weight * passed.seconds
    return (
        Habits(graph.road_id[roads], cells, sums, *turns),
        Cells(pieces.road[piece], clock.slots(passed.entered), *weighed),
    )


def merge(parts: list[Habits]) -> Habits:
    road_id, first = np.unique(
        np.concatenate([part.road_id for part in [NO_HABITS, *parts]]), return_index=True
    )
    cells = np.concatenate([part.cells for part in [NO_HABITS, *parts]])[first]
    sums, first_cell = np.zeros((cells.sum(), pace.SUMS), np.float32), offsets(cells)
    for part in parts:
        owner, nth = expand(part.cells)
        sums[first_cell[np.searchsorted(road_id, part.road_id)][owner] + nth] += part.sums
    before, after, count = map(np.concatenate, zip(*(part[3:] for part in [NO_HABITS, *parts]), strict=True))
    pairs, which = np.unique(
        np.searchsorted(road_id, before) * len(road_id) + np.searchsorted(road_id, after), return_inverse=True
    )
    before, after = np.divmod(pairs, max(len(road_id), 1))
    return Habits(road_id, cells, sums, road_id[before], road_id[after], np.bincount(which, count))


def merge_cells(parts: list[Cells]) -> Cells:
    every = concatenate([NO_CELLS, *parts])
    counted = every.passes > 0
    keys, which = np.unique((every.road.astype(np.int64) << 16 | every.slot)[counted], return_inverse=True)
    return Cells(keys >> 16, keys & 0xFFFF, *(np.bincount(which, column[counted]) for column in every[2:]))
