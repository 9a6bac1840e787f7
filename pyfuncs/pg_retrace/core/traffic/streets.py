"""What history says of the roads besides their speeds: the turns taken, and the pace profile."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import expand, starts_of
from pg_retrace.core.match.matcher import Matcher
from pg_retrace.core.match.route_line import sections_of
from pg_retrace.core.roads.graph import LINK, Graph, find_roads
from pg_retrace.core.schema import Array
from pg_retrace.core.traffic import cube, pace
from pg_retrace.core.traffic.cube import Cells, Cube
from pg_retrace.core.traffic.cube_reader import Reader

PRIOR_TURNS = 1.5  # what the odds from a junction's shape weigh
FAMILIAR_PASSES = 3.0
UNFAMILIAR_DETOUR = 0.4  # a road that the fleet has never driven feels this much longer


class RoadStats(NamedTuple):
    """Sums over tracks. They name roads by id, so that they outlive a new map."""

    road_id: Array  # rising; the roads that have a profile
    sections: Array  # how many rows of `sums` each has
    sums: Array  # see `pace`
    turn_from: Array  # road ids
    turn_to: Array
    turn_count: Array


class Traffic(NamedTuple):
    """`RoadStats`, laid over one graph."""

    turn_cost: Array
    link: Array  # the graph's, with the detours that the fleet's choice of roads makes
    first_section: Array  # each road's first row of `sums`, or -1
    sums: Array


_NONE = np.zeros(0, np.int64)
NO_STATS = RoadStats(_NONE, _NONE, np.zeros((0, pace.SUMS), np.float32), _NONE, _NONE, _NONE)
NO_CELLS = Cells(*np.zeros((2, 0), np.int32), *np.zeros((3, 0)))


def lay_over(graph: Graph, stats: RoadStats) -> Traffic:
    roads = len(graph.length)
    road, exists = find_roads(graph, stats.road_id)
    exists &= sections_of(graph.length[road]) == stats.sections
    first_section = np.full(roads, -1, np.int32)
    first_section[road[exists]] = starts_of(stats.sections)[:-1][exists]

    turn_from, _ = expand(np.diff(graph.first_turn))
    before, has_before = find_roads(graph, stats.turn_from)
    after, has_after = find_roads(graph, stats.turn_to)
    keys, taken = np.append(turn_from * np.int64(roads) + graph.turn_to, roads**2), before * roads + after
    turn = np.searchsorted(keys, taken)
    exists = has_before & has_after & (keys[turn] == taken)
    count = np.bincount(turn[exists], stats.turn_count[exists], len(turn_from))
    passes = np.bincount(turn_from, count, roads)
    odds = (count + PRIOR_TURNS * np.exp(-graph.turn_cost)) / (passes[turn_from] + PRIOR_TURNS)
    unfamiliar = FAMILIAR_PASSES / (FAMILIAR_PASSES + passes)
    link = graph.link.copy()
    detour = link.view(LINK)["detour"][:, 0]
    detour[:] = detour**unfamiliar * (1 + UNFAMILIAR_DETOUR * unfamiliar * passes.any())
    return Traffic(-np.log(odds).astype(np.float32), link, first_section, stats.sums)


class Streets:
    """The roads and all that is known of them, ready for the kernels."""

    def __init__(self, graph: Graph, traffic: Traffic, speeds: Cube) -> None:
        self.graph, self.traffic, self.cube = graph, traffic, speeds
        self.matcher = Matcher(graph, traffic.turn_cost, traffic.link)
        self.reader = Reader(graph, speeds)

    @classmethod
    def learn(cls, graph: Graph, stats: RoadStats, cells: Cells, bins: int) -> "Streets":
        return cls(graph, lay_over(graph, stats), cube.build(graph, cells, bins))
