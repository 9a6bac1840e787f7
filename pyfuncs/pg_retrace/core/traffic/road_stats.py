"""Sums up matched tracks: the turns that they took, their pace in every section, and the cube's cells."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import concatenate, expand, starts_of, sum_by, take
from pg_retrace.core.clean import stops
from pg_retrace.core.match import traversals
from pg_retrace.core.match.route_line import sections_of
from pg_retrace.core.match.routes import Match
from pg_retrace.core.roads.graph import Graph
from pg_retrace.core.schema import Array, Tracks
from pg_retrace.core.traffic import pace, terms
from pg_retrace.core.traffic.clock import Clock
from pg_retrace.core.traffic.cube import Cells
from pg_retrace.core.traffic.streets import NO_CELLS, NO_STATS, RoadStats


class Turns(NamedTuple):
    before: Array
    after: Array
    passes: Array


def observe(graph: Graph, matches: Iterable[tuple[Tracks, Match]], clock: Clock) -> tuple[RoadStats, Cells]:
    # A road gets its rows of the sums when it is first driven, so that a large map costs nothing.
    sections, first_section, rows = sections_of(graph.length), np.full(len(graph.length), -1, np.int32), 0
    sums, turns, passes = np.zeros((0, pace.SUMS), np.float32), [Turns(*np.zeros((3, 0), np.int64))], []
    for tracks, found in matches:
        road = found.pieces.road
        new = np.unique(road[first_section[road] < 0])
        starts = rows + starts_of(sections[new])
        first_section[new], rows = starts[:-1], int(starts[-1])
        if rows > len(sums):
            sums = np.pad(sums, ((0, rows), (0, 0)))
        passed, piece = traversals.find(graph, tracks, found, stops.find(tracks))
        too_fast = np.zeros(len(road), np.uint8)
        too_fast[piece] = passed.metres > graph.top_speed[road[piece]] * passed.seconds
        node_section = first_section[road].take(found.line.piece) + found.line.section
        pace.add(sums, node_section, too_fast.take(found.line.piece), tracks, found)
        sureness = np.zeros(len(road))
        sureness[piece] = passed.weight
        in_junction = (np.diff(found.pieces.part) == 0) & (found.pieces.enter[1:] == 0)
        turns.append(take(Turns(road[:-1], road[1:], sureness[:-1]), in_junction))
        added = terms.of(road[piece], passed.entered, passed.metres, passed.seconds, passed.weight, clock)
        slot = clock.slot_of(added.day, added.hour_bin)
        passes.append(
            Cells(added.road, slot, added.passes, added.distance / terms.UNIT, added.duration / terms.UNIT)
        )
    driven = (first_section >= 0).nonzero()[0]
    owner, nth = expand(sections[driven])
    taken, ids = concatenate(turns), graph.road_id
    before, after, count = sum_by([taken.before, taken.after], [taken.passes])
    in_order = sums.take(first_section[driven][owner] + nth, axis=0)
    stats = RoadStats(ids[driven], sections[driven], in_order, ids[before], ids[after], count)
    return stats, merge_cells(passes)


def merge(parts: list[RoadStats]) -> RoadStats:
    every = [NO_STATS, *parts]
    road_id, first = np.unique(np.concatenate([part.road_id for part in every]), return_index=True)
    sections = np.concatenate([part.sections for part in every])[first]
    sums, first_section = np.zeros((sections.sum(), pace.SUMS), np.float32), starts_of(sections)
    for part in parts:
        owner, nth = expand(part.sections)
        pace.merge(sums, first_section[np.searchsorted(road_id, part.road_id)].take(owner) + nth, part.sums)
    taken = concatenate([Turns(part.turn_from, part.turn_to, part.turn_count) for part in every])
    before, after, count = sum_by([*road_id.searchsorted([taken.before, taken.after])], [taken.passes])
    return RoadStats(road_id, sections, sums, road_id[before], road_id[after], count)


def merge_cells(parts: list[Cells]) -> Cells:
    every = concatenate([NO_CELLS, *parts])
    return Cells(*sum_by([every.road, every.slot], [every.passes, every.metres, every.seconds]))
