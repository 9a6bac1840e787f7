# cython: infer_types=True
"""How far along its route a vehicle was: a first estimate, and the evidence from which a network mends it."""

from typing import Any, NamedTuple

import cython
import numpy as np
from cython.cimports.libc.math import expf, isnan, sqrt, sqrtf
from cython.cimports.pg_retrace.core.c_types import Doubles, FloatRows, Index, Ints
from cython.cimports.pg_retrace.core.estimate.evidence import Evidence
from cython.cimports.pg_retrace.core.estimate.features import (
    TIMETABLES,
    Approach,
    Gap,
    Rivals,
    Spacing,
    TimingFeatures,
)
from cython.cimports.pg_retrace.core.interrupt import check

from pg_retrace.core.schema import Array, Tracks

FEATURES = cython.sizeof(TimingFeatures) // 4

# A timetable gives each place on the route line a time, as a blend of the pace profile's running totals.
Blend = cython.struct(free=cython.double, mean=cython.double, spread=cython.double)
# Where was the vehicle at this time? The table has a time for each node of the gap. The answer is in metres.
Question = cython.struct(table=cython.p_double, time=cython.double, answer=cython.p_float)


class Spots(NamedTuple):
    """Points on the route line, for every row; `node` is -1 where the row has none."""

    node: Array
    road: Array  # -1 likewise
    along: Array
    x: Array  # where vehicles drive, which is not quite the centre line
    y: Array


@cython.final
@cython.cclass
class Timing(Evidence):
    road: Ints  # of each piece
    node_piece: Ints
    a: Index  # the known fixes around the current gap
    b: Index
    at_a: Blend  # the running totals there
    at_b: Blend
    seconds: float
    metres: float
    start_speed: float
    end_speed: float
    step_s: float  # from one reported row to the next, on average
    schedule: Doubles  # when each node of the gap is due, in seconds from its start
    gap: Gap

    def __init__(self, tracks: Tracks, gaps: Any, smoothed: Any, found: Any, pace: Any) -> None:
        Evidence.__init__(self, tracks, gaps, smoothed)
        self.read_route(found, pace)
        self.road, self.node_piece = found.pieces.road, found.line.piece
        self.schedule = np.empty(self.mean.shape[0])

    def routed_rows(self) -> Array:
        """The rows without a position whose known neighbours are joined by a route."""
        result = np.empty(self.t.shape[0], np.int32)
        rows: Ints = result
        count: Index = 0
        for i in range(self.t.shape[0]):
            a, b = self.before[i], self.after[i]
            if isnan(self.x[i]) and a >= 0 and b >= 0 and 0 <= self.part[a] == self.part[b]:
                rows[count] = i
                count += 1
        return result[:count]

    @cython.cfunc
    @cython.exceptval(check=False)
    def totals(self, i: Index) -> Blend:
        v = self.node[i]
        share = (self.along[i] - self.node_along[v]) / (self.node_along[v + 1] - self.node_along[v] + 1e-9)
        return Blend(
            self.free[v] + share * (self.free[v + 1] - self.free[v]),
            self.mean[v] + share * (self.mean[v + 1] - self.mean[v]),
            self.spread[v] + share * (self.spread[v + 1] - self.spread[v]),
        )

    @cython.cfunc
    @cython.exceptval(check=False)
    def approach(self, out: cython.pointer[Approach], i: Index, near: cython.p_int) -> float:
        """Describes the driving just outside one end of the gap. Returns the speed at that end."""
        speed, even = sqrt(self.vx[i] ** 2 + self.vy[i] ** 2), self.metres / self.seconds
        out.speed = (speed - even) / 4
        out.reported_speed = 0 if isnan(self.reported[i]) else (self.reported[i] - even) / 4
        j: Index = i
        for step in range(3):
            k = near[j]
            out.step_speeds[step] = 0
            if k >= 0 and self.part[k] == self.part[i]:
                out.step_speeds[step] = ((self.along[k] - self.along[j]) / (self.t[k] - self.t[j]) - even) / 4
                j = k
        out.steps_s = sqrt(sqrt(abs(self.t[j] - self.t[i]))) - 2
        for _ in range(9):
            k = near[j]
            if not (k >= 0 and self.part[k] == self.part[i] and abs(self.t[k] - self.t[i]) < 200):
                break
            j = k
        usual = abs(self.totals(j).mean - self.totals(i).mean)
        out.haste = 4 * (usual - abs(self.t[j] - self.t[i])) / (usual + abs(self.t[j] - self.t[i]) + 10)
        v = self.node[i]
        metres = self.node_along[v + 1] - self.node_along[v]
        out.usual_speed = metres / (self.mean[v + 1] - self.mean[v] + 1e-9) / 5 - 1.5
        return speed

    @cython.cfunc
    @cython.exceptval(check=False)
    def enter_gap(self, a: Index, b: Index) -> cython.void:
        self.a, self.b, self.at_a, self.at_b = a, b, self.totals(a), self.totals(b)
        seconds, metres = self.t[b] - self.t[a], self.along[b] - self.along[a] + 1e-6
        self.seconds, self.metres, self.step_s = seconds, metres, seconds / (self.rank[b] - self.rank[a])
        free, mean = self.at_b.free - self.at_a.free + 1e-9, self.at_b.mean - self.at_a.mean + 2e-9
        spread = self.at_b.spread - self.at_a.spread + 1e-9
        # Spare time is spent where vehicles usually wait, and any more where their times vary most.
        blend = Blend(seconds / free, 0, 0)
        if seconds > mean:
            blend = Blend(0, 1, (seconds - mean) / spread)
        elif seconds > free:
            blend = Blend((mean - seconds) / (mean - free), (seconds - free) / (mean - free), 0)
        first, last = self.node[a], self.node[b] + 1
        for v in range(first, last + 1):
            self.schedule[v] = (
                blend.free * (self.free[v] - self.at_a.free)
                + blend.mean * (self.mean[v] - self.at_a.mean)
                + blend.spread * (self.spread[v] - self.at_a.spread)
            )
        gap = cython.address(self.gap)
        self.start_speed = self.approach(cython.address(gap.before), a, cython.address(self.before[0]))
        self.end_speed = self.approach(cython.address(gap.after), b, cython.address(self.after[0]))
        gap.seconds, gap.speed = sqrt(sqrt(seconds)) - 2.5, metres / seconds / 4 - 2
        gap.over_mean = 4 * (seconds - mean) / (seconds + mean)
        gap.over_free = 4 * (seconds - free) / (seconds + free)
        straight = sqrt((self.x[b] - self.x[a]) ** 2 + (self.y[b] - self.y[a]) ** 2)
        gap.detour = 4 * (metres - straight) / (metres + 20)
        covered = self.node_along[last] - self.node_along[first] + 1
        gap.familiarity = sqrt((self.passes[last] - self.passes[first]) / covered) - 1.5
        gap.variability = sqrt(spread) * 10 / (seconds + 5)
        gap.has_speeds, gap.odometer_excess = not isnan(self.speed[a]), 0
        if gap.has_speeds:
            gap.odometer_excess = 4 * (self.odometer[b] - self.odometer[a] - metres) / (metres + 20)

    @cython.cfunc
    @cython.exceptval(check=False)
    def answer(self, questions: cython.pointer[Question]) -> cython.void:
        """Ten binary searches in step, so that the processor can overlap them."""
        low = cython.declare(Index[10])
        for k in range(10):
            low[k] = self.node[self.a]
        size: Index = self.node[self.b] + 1 - self.node[self.a]
        while size > 1:
            half: Index = size >> 1
            for k in range(10):
                low[k] += half * cython.cast(Index, questions[k].table[low[k] + half] <= questions[k].time)
            size -= half
        start = self.along[self.a]
        for k in range(10):
            due, along = questions[k].table + low[k], cython.address(self.node_along[low[k]])
            share = (questions[k].time - due[0]) / (due[1] - due[0] + 1e-9)
            metres = min(along[0] - start + share * (along[1] - along[0]), self.metres)
            questions[k].answer[0] = (metres + abs(metres)) / 2

    @cython.cfunc
    @cython.exceptval(check=False)
    def compare(self, out: cython.pointer[Rivals], i: Index) -> float:
        """Sets how many metres into the gap each timetable puts the vehicle. Returns the first estimate."""
        a, b, seconds, metres = self.a, self.b, self.seconds, self.metres
        elapsed, even = self.t[i] - self.t[a], metres / seconds
        u = elapsed / seconds
        # Devices that log by distance give progress away by when they log.
        by_rank = cython.cast(cython.double, self.rank[i] - self.rank[a]) / (self.rank[b] - self.rank[a])
        schedule = cython.address(self.schedule[0])
        mean, free = cython.address(self.mean[0]), cython.address(self.free[0])
        free_s, mean_s = self.at_b.free - self.at_a.free, self.at_b.mean - self.at_a.mean
        ask = cython.declare(Question[10])
        ask[0] = Question(schedule, elapsed, cython.address(out.scheduled))
        ask[1] = Question(mean, self.at_a.mean + u * mean_s, cython.address(out.by_mean))
        ask[2] = Question(free, self.at_a.free + u * free_s, cython.address(out.by_free))
        ask[3] = Question(free, self.at_a.free + elapsed, cython.address(out.waiting_last))
        ask[4] = Question(free, self.at_b.free - seconds + elapsed, cython.address(out.waiting_first))
        ask[5] = Question(free, self.at_a.free + by_rank * free_s, cython.address(out.by_rank_on_free))
        leeway = 1 + 0.3 * seconds * u * (1 - u)
        for k in range(4):
            lead = leeway * (0.5 + k // 2) * (2 * (k % 2) - 1)
            ask[6 + k] = Question(schedule, elapsed + lead, cython.address(out.off_schedule[k]))
        self.answer(ask)
        # The speeds at the ends matter for some seconds, and the timetable after that.
        eased = metres * u + (seconds * u * (1 - u)) * (
            (min(self.start_speed, 3 * even) - even) * (1 - u) - (min(self.end_speed, 3 * even) - even) * u
        )
        base = eased + (out.scheduled - eased) * seconds / (seconds + 25)
        out.eased, out.even, out.start, out.end = eased, metres * u, 0, metres
        out.coasting = min(self.start_speed * elapsed, metres)
        out.arriving = max(metres - self.end_speed * (seconds - elapsed), 0.0)
        out.by_rank, out.by_odometer = metres * by_rank, base
        if self.added[i]:
            out.by_rank = out.by_rank_on_free = base
        if self.gap.has_speeds:
            driven = self.odometer[i] - self.odometer[a]
            out.by_odometer = metres * (driven + u) / (self.odometer[b] - self.odometer[a] + 1)
        return base

    @cython.cfunc
    @cython.exceptval(check=False)
    def spacing(self, i: Index) -> Spacing:
        if self.added[i]:
            return Spacing(0, 0, 0, 0, 0, 0, 0)
        a, b, p, q, per_step = self.a, self.b, self.previous[i], self.following[i], 1 / self.step_s
        return Spacing(
            sqrt(self.step_s) - 2,
            (self.t[i] - self.t[p]) * per_step - 1,
            (self.t[q] - self.t[i]) * per_step - 1,
            ((self.t[i] - self.t[a]) / (self.rank[i] - self.rank[a]) * per_step - 1) * 3,
            ((self.t[b] - self.t[i]) / (self.rank[b] - self.rank[i]) * per_step - 1) * 3,
            (self.t[p] - self.t[self.previous[p]]) * per_step - 1 if self.previous[p] >= 0 else 0,
            (self.t[self.following[q]] - self.t[q]) * per_step - 1 if self.following[q] >= 0 else 0,
        )

    def describe(self, rows: Ints) -> tuple[Array, Array, Array]:
        """For routed rows: the features, a first estimate of their place on the route line, and its scale."""
        n: Index = rows.shape[0]
        features, estimates, scales = np.empty((n, FEATURES), np.float32), np.empty(n), np.empty(n)
        feature: FloatRows = features
        estimate: Doubles = estimates
        scale: Doubles = scales
        self.a = -1
        for r in range(n):
            i = rows[r]
            if self.before[i] != self.a:
                check()
                self.enter_gap(self.before[i], self.after[i])
            f = cython.cast(cython.pointer[TimingFeatures], cython.address(feature[r, 0]))
            base = self.compare(cython.address(f.rivals), i)
            estimate[r], scale[r] = self.along[self.a] + base, 2 + 0.6 * self.sigma[i]
            rival = cython.cast(cython.p_float, cython.address(f.rivals))
            origin: cython.float = base
            per_scale: cython.float = 1 / scale[r]
            for k in range(TIMETABLES):
                rival[k] = (rival[k] - origin) * per_scale
            elapsed = self.t[i] - self.t[self.a]
            f.gap, f.spacing, f.share = self.gap, self.spacing(i), 4 * elapsed / self.seconds - 2
            f.elapsed, f.remaining = sqrtf(sqrtf(elapsed)) - 2, sqrtf(sqrtf(self.seconds - elapsed)) - 2
            f.added, f.has_speed = self.added[i], not isnan(self.reported[i])
            f.speed = (self.reported[i] - self.metres / self.seconds) / 4 if f.has_speed else 0
        return features, estimates, scales

    def project(self, rows: Ints, x: Doubles, y: Doubles) -> tuple[Array, Array]:
        """For training: where on their routes these points lie, and how far to the side."""
        places, distances = np.empty(rows.shape[0]), np.empty(rows.shape[0])
        place: Doubles = places
        distance: Doubles = distances
        for r in range(rows.shape[0]):
            nearest, best = 1e30, 0
            for v in range(self.node[self.before[rows[r]]], self.node[self.after[rows[r]]] + 1):
                squared = (2 * x[r] - self.node_x[v] - self.node_x[v + 1]) ** 2
                squared += (2 * y[r] - self.node_y[v] - self.node_y[v + 1]) ** 2
                if squared < nearest:
                    nearest, best = squared, v
            size = self.node_along[best + 1] - self.node_along[best] + 1e-6
            dx = (self.node_x[best + 1] - self.node_x[best]) / size
            dy = (self.node_y[best + 1] - self.node_y[best]) / size
            px, py = x[r] - self.node_x[best], y[r] - self.node_y[best]
            ahead = min(max(px * dx + py * dy, -5.0), size + 5)
            place[r] = self.node_along[best] + ahead
            distance[r] = sqrt((px - ahead * dx) ** 2 + (py - ahead * dy) ** 2)
        return places, distances

    @cython.cfunc
    @cython.exceptval(check=False)
    def lane(self, v: Index, place: float) -> tuple[float, float]:
        share = min((place - self.node_along[v]) / (self.node_along[v + 1] - self.node_along[v] + 1e-9), 1.0)
        x, y = self.node_x[v] + self.lane_east[v], self.node_y[v] + self.lane_north[v]
        return (
            x + share * (self.node_x[v + 1] + self.lane_east[v + 1] - x),
            y + share * (self.node_y[v + 1] + self.lane_north[v + 1] - y),
        )

    def locate(self, rows: Ints, places: Doubles) -> Spots:
        """Puts the routed rows at these places, in order, and as far aside as the fixes next to them."""
        n: Index = self.t.shape[0]
        spots = Spots(np.empty(n, np.int32), np.empty(n, np.int32), np.zeros(n), np.zeros(n), np.zeros(n))
        node: Ints = spots.node
        road: Ints = spots.road
        along: Doubles = spots.along
        x: Doubles = spots.x
        y: Doubles = spots.y
        for i in range(n):
            node[i] = -1
            if self.part[i] >= 0:
                node[i], along[i] = self.node[i], self.along[i]
                x[i], y[i] = self.lane(node[i], along[i])
        # Halfway between the running maximum and the running minimum from the other end, which both rise.
        limit = 1e30
        for r in range(rows.shape[0] - 1, -1, -1):
            i = rows[r]
            limit = max(min(limit, places[r], self.along[self.after[i]]), self.along[self.before[i]])
            along[i] = limit
        limit = -1e30
        for r in range(rows.shape[0]):
            i = rows[r]
            a, b = self.before[i], self.after[i]
            limit = min(max(limit, places[r], self.along[a]), self.along[b])
            along[i] = (along[i] + limit) / 2
            v: Index = max(node[i - 1], self.node[a])
            while v < self.node[b] and self.node_along[v + 1] < along[i]:
                v += 1
            node[i] = v
            x[i], y[i] = self.lane(v, along[i])
            u = (self.t[i] - self.t[a]) / (self.t[b] - self.t[a])
            from_a = (1 - u) * expf((along[a] - along[i]) / 400)
            from_b = u * expf((along[i] - along[b]) / 400)
            x[i] += from_a * (self.x[a] - x[a]) + from_b * (self.x[b] - x[b])
            y[i] += from_a * (self.y[a] - y[a]) + from_b * (self.y[b] - y[b])
        for i in range(n):
            road[i] = self.road[self.node_piece[node[i]]] if node[i] >= 0 else -1
        return spots
