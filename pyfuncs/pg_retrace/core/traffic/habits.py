"""Sums up matched trips: the turns that they took, their pace in every cell, and the cube's cells."""

from collections.abc import Iterable

import numpy as np

from pg_retrace.core.match import traversals
from pg_retrace.core.match.route_line import cells_of
from pg_retrace.core.match.routes import Match
from pg_retrace.core.roads.graph import Graph
from pg_retrace.core.schema import Tracks, concatenate, expand, offsets, sum_by, take
from pg_retrace.core.traffic import pace
from pg_retrace.core.traffic.clock import Clock
from pg_retrace.core.traffic.cube import Cells
from pg_retrace.core.traffic.streets import NO_CELLS, NO_HABITS, Habits


def observe(graph: Graph, matches: Iterable[tuple[Tracks, Match]], clock: Clock) -> tuple[Habits, Cells]:
    # A road gets its rows of the sums when it is first driven, so that a large map costs nothing.
    cells, first_cell, rows = cells_of(graph.length), np.full(len(graph.length), -1, np.int32), 0
    sums, turns, passes = np.zeros((0, pace.SUMS), np.float32), [NO_HABITS[3:]], []
    for tracks, found in matches:
        road = found.pieces.road
        new = np.unique(road[first_cell[road] < 0])
        starts = rows + offsets(cells[new])
        first_cell[new], rows = starts[:-1], int(starts[-1])
        if rows > len(sums):
            sums = np.pad(sums, ((0, rows), (0, 0)))
        pace.add(sums, first_cell[road].take(found.course.piece) + found.course.cell, tracks, found)
        passed, piece = traversals.find(graph, tracks, found)
        sureness = np.zeros(len(road))
        sureness[piece] = passed.weight
        in_junction = (np.diff(found.pieces.part) == 0) & (found.pieces.enter[1:] == 0)
        turns.append((road[:-1][in_junction], road[1:][in_junction], sureness[:-1][in_junction]))
        weighed = passed.weight, passed.weight * passed.metres, passed.weight * passed.seconds
        passes.append(Cells(road[piece], clock.slots(passed.entered), *weighed))
    driven = (first_cell >= 0).nonzero()[0]
    owner, nth = expand(cells[driven])
    before, after, count = map(np.concatenate, zip(*turns, strict=True))
    before, after, count = sum_by([before, after], [count])
    in_order = sums.take(first_cell[driven][owner] + nth, axis=0)
    road_id = graph.road_id
    return Habits(
        road_id[driven], cells[driven], in_order, road_id[before], road_id[after], count
    ), merge_cells(passes)


def merge(parts: list[Habits]) -> Habits:
    every = [NO_HABITS, *parts]
    road_id, first = np.unique(np.concatenate([part.road_id for part in every]), return_index=True)
    cells = np.concatenate([part.cells for part in every])[first]
    sums, first_cell = np.zeros((cells.sum(), pace.SUMS), np.float32), offsets(cells)
    for part in parts:
        owner, nth = expand(part.cells)
        pace.merge(sums, first_cell[np.searchsorted(road_id, part.road_id)].take(owner) + nth, part.sums)
    before, after, count = map(np.concatenate, zip(*(part[3:] for part in every), strict=True))
    before, after, count = sum_by([road_id.searchsorted(before), road_id.searchsorted(after)], [count])
    return Habits(road_id, cells, sums, road_id[before], road_id[after], count)


def merge_cells(parts: list[Cells]) -> Cells:
    every = concatenate([NO_CELLS, *parts])
    counted = take(every, every.passes > 0)
    return Cells(*sum_by(counted[:2], counted[2:]))
