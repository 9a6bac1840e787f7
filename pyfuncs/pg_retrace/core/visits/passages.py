"""Times a long step by densely logged passages between the same two points, in about the same time.

The pace profile knows where vehicles wait on average. A passage also knows which waits go together, such as
a bus stop that is skipped and the green light after it. With s the share of the step's way that is driven:

    s = restored s + TRUST W / (W + DOUBT) (weighted median of the passages' s - restored s)

A passage is stretched to the step's time and weighs exp(-cost), by `likeness`. W is the sum of the weights.
"""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import expand, run_starts
from pg_retrace.core.schema import Array, Fixes
from pg_retrace.core.visits import likeness
from pg_retrace.core.visits.boxes import Boxes, around
from pg_retrace.core.visits.places import diagonal_m, short_way, widened

DENSE_STEP_S = 20.0
LONGEST_STEP_S = 600.0
SHORTEST_WAY_M = 60.0
MOST_ROWS = 400  # of the dense tracks, that are tried as the start of one step
MOST_PASSAGES = 12
MOST_COST = 5.0
TRUST, DOUBT = 0.8, 1.0
OTHER_WAY = 0.15  # a passage's way differs from the restored one by about this share of its length
OTHER_SPEED = 2.0  # m/s, likewise for the speeds at the ends


class Dense(NamedTuple):
    t: Array  # on a clock of its own, which never falls
    lon: Array
    lat: Array
    goes_on: Array
    metres: Array  # so far


class Passages:
    def __init__(self, fixes: Fixes) -> None:
        """Each vehicle is one track, and there is at least one fix. Earlier tracks are tried first."""
        boxes = around(fixes.lon[:-1], fixes.lat[:-1], fixes.lon[1:], fixes.lat[1:])
        seconds, metres = np.diff(fixes.t), diagonal_m(boxes)
        is_dense = (seconds <= DENSE_STEP_S) | (
            (metres < SHORTEST_WAY_M) & (seconds < 120)
        )  # silent while it stood
        goes_on = (fixes.vehicle[1:] == fixes.vehicle[:-1]) & is_dense
        t = np.append(0, np.where(goes_on, seconds, 1).cumsum())
        self.dense = Dense(t, fixes.lon, fixes.lat, np.append(goes_on, False), np.append(0, metres.cumsum()))
        # A vehicle that stood for long would be tried again and again.
        until = t.searchsorted(t[:-1] + 120).clip(max=len(t) - 1)
        ahead = diagonal_m(around(fixes.lon[:-1], fixes.lat[:-1], fixes.lon[until], fixes.lat[until]))
        boxes[~goes_on | (ahead < SHORTEST_WAY_M / 2)] = np.nan
        self.tree = Boxes(boxes)

    def retime(self, t: Array, lon: Array, lat: Array, speed: Array, a: Array, b: Array) -> None:
        """Moves the points of each step, which lie between its rows `a` and `b`, along their own line."""
        way = np.append(0, (diagonal_m(around(lon[:-1], lat[:-1], lon[1:], lat[1:])) + 1e-6).cumsum())
        seconds, metres = t[b] - t[a], way[b] - way[a]
        is_long = (seconds > DENSE_STEP_S) & (seconds <= LONGEST_STEP_S) & (metres > SHORTEST_WAY_M)
        a, b, seconds, metres = a[is_long], b[is_long], seconds[is_long], metres[is_long]
        steps = np.column_stack([lon[a], lat[a], lon[b], lat[b], seconds])
        start, finish, weight = self._like(steps, metres, speed[a], speed[b])
        total = weight.sum(axis=1)
        step, nth = expand(np.where(total > 0, b - a - 1, 0))
        row = a[step] + 1 + nth
        elapsed = (t[row] - t[a[step]]) / seconds[step]
        low, high = self._metres_at(start), self._metres_at(finish)
        # Passage by passage, since np.interp is quick on times that lie close together.
        driven = self._metres_at((start[step] + elapsed[:, None] * (finish - start)[step]).T).T
        share = _weighted_median((driven - low[step]) / (high - low + 1e-9)[step], weight[step])
        trust = (TRUST * total / (total + DOUBT))[step]
        place = way[row] + trust * (way[a[step]] + share * metres[step] - way[row])
        east = lon[0] + np.append(0, short_way(np.diff(lon)).cumsum())
        lon[row], lat[row] = short_way(np.interp(place, way, east)), np.interp(place, way, lat)

    def _like(self, steps: Array, metres: Array, start_speed: Array, end_speed: Array) -> Array:
        """The starts, ends and weights of the likest passages, each with a row for each step."""
        near = widened(around(*steps.T[:2], *steps.T[:2]), 2.5 * likeness.NEAR_M)
        step, row = self.tree.pairs(near, MOST_ROWS)
        passage = np.cumsum((np.diff(step, prepend=-1) > 0) | (np.diff(row, prepend=0) > 2))
        start, finish, cost = likeness.stretches(self.dense, steps, step, row)
        is_like = cost < MOST_COST
        step, passage, start, finish, cost = (each[is_like] for each in (step, passage, start, finish, cost))
        own_metres = self._metres_at(finish) - self._metres_at(start)
        cost += ((own_metres - metres[step]) / (OTHER_WAY * metres[step] + 10)) ** 2 / 2
        for reported, at in ((start_speed, start), (end_speed, finish)):
            if not np.isnan(reported).all():
                own = (self._metres_at(at + 1) - self._metres_at(at - 1)) / 2
                cost += np.nan_to_num((own - reported[step]) / OTHER_SPEED) ** 2 / 2
        best = (cost < MOST_COST).nonzero()[0]
        best = best[np.lexsort((cost[best], passage[best]))]
        best = best[run_starts(passage[best])[:-1]]
        best = best[np.lexsort((cost[best], step[best]))]
        _, rank = expand(np.diff(run_starts(step[best])))
        best, rank = best[rank < MOST_PASSAGES], rank[rank < MOST_PASSAGES]
        result = np.zeros((3, len(steps), MOST_PASSAGES))
        result[:, step[best], rank] = start[best], finish[best], np.exp(-cost[best])
        return result

    def _metres_at(self, t: Array) -> Array:
        return np.asarray(np.interp(t, self.dense.t, self.dense.metres))


def _weighted_median(values: Array, weights: Array) -> Array:
    """Of each row."""
    order, rows = values.argsort(axis=1), np.arange(len(values))
    so_far = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
    return np.asarray(values[rows, order[rows, (so_far < so_far[:, -1:] / 2).sum(axis=1)]])
