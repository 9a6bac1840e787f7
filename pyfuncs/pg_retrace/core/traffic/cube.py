"""The cube's hierarchy: a speed for every road and slot, from cells that are mostly empty.

    ln speed(road, slot) = typical(road) + rhythm(class, slot) + residual(road, slot)

The first two are fitted here, in turn and twice. `cube_reader` pools the residuals of related cells.
Each level is a mean over its cells, of weight w = n / (1 + n/8) for n passes, shrunk toward the level above:

    mean = (Σ w x + k prior) / (Σ w + k)

So k is how many passes the prior is worth. For `typical`, as a departure from the map's default, the levels
are the fleet (k = 3), the class (20), the neighbours (8) and the road (1.5). `_rhythm` has its own.
"""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import expand, starts_of
from pg_retrace.core.roads.graph import CLASSES, Graph
from pg_retrace.core.schema import Array

LEVELS = ("cell", "road_hour", "road", "neighbours", "class", "default")
SURE_M = 7.5  # weighted metres that make a whole pass, or a twentieth of a shorter road; a silence gives less


class Cells(NamedTuple):
    """The rows of `tdc`, in the order of road and slot."""

    road: Array  # index into the graph
    slot: Array
    passes: Array
    metres: Array
    seconds: Array


class Cube(NamedTuple):
    typical: Array  # for each road: log m/s
    level: Array  # and the narrowest of LEVELS that it has at any time
    rhythm: Array  # (classes, slots)
    first_of_road: Array
    slot: Array  # for each cell
    passes: Array
    residual: Array
    first_neighbour: Array
    neighbour: Array


def build(graph: Graph, cells: Cells, bins: int) -> Cube:
    roads, road, kind = len(graph.length), cells.road, graph.kind[cells.road].astype(np.int64)
    default = np.log(graph.speed)
    speed = np.log(np.clip(cells.metres / np.maximum(cells.seconds, 1e-3), 0.3, 70))
    passes = np.minimum(cells.passes, cells.metres / np.clip(graph.metres[road] / 20, 1e-3, SURE_M))
    weight = passes / (1 + passes / 8)  # passes in one cell share their traffic
    owner, neighbour = _neighbours(graph)
    seen = np.bincount(road, weight, roads)
    around = np.bincount(owner, np.minimum(seen, 5)[neighbour], roads)
    rhythm = np.zeros((len(CLASSES), 7 * bins))
    for _ in range(2):
        left = speed - rhythm[kind, cells.slot] - default[road]
        fleet = (left @ weight) / (weight.sum() + 3)
        by_class = _shrunk(kind, left, weight, len(CLASSES), fleet, 20)[graph.kind]
        alone = _shrunk(road, left, weight, roads, by_class, 1) - by_class
        nearby = _shrunk(owner, alone[neighbour], np.minimum(seen, 5)[neighbour], roads, 0, 8)
        typical = default + _shrunk(road, left, weight, roads, by_class + nearby, 1.5)
        rhythm = _rhythm(kind, cells.slot, speed - typical[road], weight, bins)
    class_seen = np.bincount(kind, minlength=len(CLASSES))[graph.kind]
    level = np.select([seen > 0, around > 0, class_seen > 0], [2, 3, 4], 5)
    residual = speed - typical[road] - rhythm[kind, cells.slot]
    return Cube(
        typical.astype(np.float32), level.astype(np.uint8), rhythm.astype(np.float32),
        starts_of(np.bincount(road, minlength=roads)), cells.slot.astype(np.int32),
        passes.astype(np.float32), residual.astype(np.float32),
        starts_of(np.bincount(owner, minlength=roads)), neighbour,
    )  # fmt: skip


def _shrunk(group: Array, value: Array, weight: Array, groups: int, prior: Array | float, k: float) -> Array:
    total, weights = np.bincount(group, value * weight, groups), np.bincount(group, weight, groups)
    return np.asarray((total + k * prior) / (weights + k))


def _rhythm(kind: Array, slot: Array, value: Array, weight: Array, bins: int) -> Array:
    """From wide to narrow: the time of day, the same on workdays or weekends, the slot, the slot by class."""
    week = np.arange(7 * bins)
    of_day, of_day_type = week % bins, (week >= 5 * bins) * bins + week % bins
    mean = _shrunk(of_day[slot], value, weight, bins, 0, 10)
    mean = _shrunk(of_day_type[slot], value, weight, 2 * bins, np.tile(mean, 2), 30)
    mean = _shrunk(slot, value, weight, 7 * bins, mean[of_day_type], 60)
    by_class = _shrunk(kind * bins + of_day[slot], value - mean[slot], weight, len(CLASSES) * bins, 0, 100)
    return np.asarray(mean + np.tile(by_class.reshape(-1, bins), 7))


def _neighbours(graph: Graph) -> tuple[Array, Array]:
    """Pairs of roads of which one leads into the other, both ways round, sorted by the first."""
    before, _ = expand(np.diff(graph.first_turn))
    onward = graph.twin[before] != graph.turn_to
    owner = np.concatenate([before[onward], graph.turn_to[onward]])
    order = np.argsort(owner, kind="stable")
    return owner[order], np.concatenate([graph.turn_to[onward], before[onward]])[order]
