# cython: infer_types=True
"""How far along its route a vehicle was: a first estimate, and the evidence from which a network mends it."""

from typing import Any, NamedTuple

import cython
import numpy as np
from cython.cimports.libc.math import exp, isnan, sqrt
from cython.cimports.pg_retrace.core.kernels.columns import Bytes, Doubles, FloatRows, Index, Ints
from cython.cimports.pg_retrace.core.kernels.interrupt import check

from pg_retrace.core.tables import Array, Tracks

# The columns of the features, each shifted and scaled to about unit size:
#    0-15  the driving before the gap and after it; see `context`
#   16-24  the gap: its length, mean speed, time beside the usual and the free one, detour, how well known and
#          how variable its roads are, and how far reported speeds agree with its length
#   25-42  where other timetables put the vehicle, from the first estimate
#   43-48  the row: how far into the gap it is, whether it was added, and its own speed
#   49-55  the spacing of the rows around it
FEATURES = 56

# A timetable gives each place on the course a time, as a blend of the pace profile's running totals.
Blend = cython.struct(free=cython.double, mean=cython.double, spread=cython.double)


class Spots(NamedTuple):
    """Points on the course, for every row; `node` is -1 where the row has none."""

    node: Array
    along: Array
    x: Array  # where vehicles drive, which is not quite the centre line
    y: Array


@cython.final
@cython.cclass
class Timing:
    t: Doubles
    x: Doubles
    y: Doubles
    reported: Doubles
    added: Bytes
    before: Ints
    after: Ints
    previous: Ints
    following: Ints
    rank: Ints
    odometer: Doubles
    speed: Doubles
    vx: Doubles
    vy: Doubles
    sigma: Doubles
    along: Doubles
    node: Ints
    part: Ints
    node_along: Doubles
    node_x: Doubles
    node_y: Doubles
    mean: Doubles
    free: Doubles
    spread: Doubles
    passes: Doubles
    east: Doubles
    north: Doubles
    a: Index  # the known fixes around the current gap
    b: Index
    at_a: Blend  # the running totals there
    at_b: Blend

    def __init__(self, tracks: Tracks, gaps: Any, smoothed: Any, found: Any, pace: Any) -> None:
        self.t, self.x, self.y, self.reported = tracks.t, tracks.x, tracks.y, tracks.speed
        self.added, self.before, self.after = tracks.added.view(np.uint8), gaps.before, gaps.after
        self.previous, self.following, self.rank = gaps.previous, gaps.following, gaps.rank
        self.odometer, self.speed = gaps.odometer, gaps.speed
        self.vx, self.vy, self.sigma = smoothed.vx, smoothed.vy, smoothed.sigma
        self.along, self.node, self.part = found.along, found.node, found.part
        self.node_along, self.node_x, self.node_y = found.course[:3]
        self.mean, self.free, self.spread, self.passes, self.east, self.north = pace[:6]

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
    @cython.inline
    def due(self, blend: Blend, v: Index) -> float:
        return blend.free * self.free[v] + blend.mean * self.mean[v] + blend.spread * self.spread[v]

    @cython.cfunc
    def reached(self, blend: Blend, elapsed: float) -> float:
        """Metres driven, by this timetable, some seconds into the gap."""
        time = (
            elapsed
            + blend.free * self.at_a.free
            + blend.mean * self.at_a.mean
            + blend.spread * self.at_a.spread
        )
        low: Index = self.node[self.a]
        size: Index = self.node[self.b] + 1 - low
        while size > 1:
            half: Index = size >> 1
            low = low + half if self.due(blend, low + half) <= time else low
            size -= half
        share = (time - self.due(blend, low)) / (self.due(blend, low + 1) - self.due(blend, low) + 1e-9)
        place = self.node_along[low] + share * (self.node_along[low + 1] - self.node_along[low])
        return min(max(place, self.along[self.a]), self.along[self.b]) - self.along[self.a]

    @cython.cfunc
    def context(self, out: cython.p_float, i: Index, near: cython.p_int, even: float) -> float:
        """Eight features of the driving just outside one end of the gap. Returns the speed at that end."""
        speed = sqrt(self.vx[i] ** 2 + self.vy[i] ** 2)
        out[0], out[1] = (speed - even) / 4, 0 if isnan(self.reported[i]) else (self.reported[i] - even) / 4
        j: Index = i
        for step in range(3):
            k = near[j]
            out[2 + step] = 0
            if k >= 0 and self.part[k] == self.part[i]:
                out[2 + step] = ((self.along[k] - self.along[j]) / (self.t[k] - self.t[j]) - even) / 4
                j = k
        out[5] = sqrt(sqrt(abs(self.t[j] - self.t[i]))) - 2
        for _ in range(9):
            k = near[j]
            if k >= 0 and self.part[k] == self.part[i] and abs(self.t[k] - self.t[i]) < 200:
                j = k
        # Is this vehicle quicker than usual?
        usual = abs(self.totals(j).mean - self.totals(i).mean)
        out[6] = 4 * (usual - abs(self.t[j] - self.t[i])) / (usual + abs(self.t[j] - self.t[i]) + 10)
        v = self.node[i]
        out[7] = (self.node_along[v + 1] - self.node_along[v]) / (
            self.mean[v + 1] - self.mean[v] + 1e-9
        ) / 5 - 1.5
        return speed

    def describe(self, rows: Ints) -> tuple[Array, Array, Array]:
        """For routed rows: the features, a first estimate of their place on the course, and its scale."""
        n: Index = rows.shape[0]
        features, estimates, scales = np.empty((n, FEATURES), np.float32), np.empty(n), np.empty(n)
        feature: FloatRows = features
        estimate: Doubles = estimates
        scale: Doubles = scales
        shared = cython.declare(cython.float[26])
        blend = by_mean = by_free = Blend(0, 0, 0)
        seconds = metres = free = start = finish = 0.0
        self.a = -1
        for r in range(n):
            i = rows[r]
            a, b = self.before[i], self.after[i]
            if a != self.a:
                check()
                self.a, self.b, self.at_a, self.at_b = a, b, self.totals(a), self.totals(b)
                seconds, metres = self.t[b] - self.t[a], self.along[b] - self.along[a] + 1e-6
                free, mean = self.at_b.free - self.at_a.free + 1e-9, self.at_b.mean - self.at_a.mean + 2e-9
                by_mean, by_free = Blend(0, seconds / mean, 0), Blend(seconds / free, 0, 0)
                # Spare time is spent where vehicles usually wait, and any more where their times vary most.
                blend = by_free
                if seconds > mean:
                    blend = Blend(0, 1, (seconds - mean) / (self.at_b.spread - self.at_a.spread + 1e-9))
                elif seconds > free:
                    blend = Blend((mean - seconds) / (mean - free), (seconds - free) / (mean - free), 0)
                start = self.context(
                    cython.address(shared[0]), a, cython.address(self.before[0]), metres / seconds
                )
                finish = self.context(
                    cython.address(shared[8]), b, cython.address(self.after[0]), metres / seconds
                )
                straight = sqrt((self.x[b] - self.x[a]) ** 2 + (self.y[b] - self.y[a]) ** 2)
                first, last = self.node[a], self.node[b] + 1
                shared[16], shared[17] = sqrt(sqrt(seconds)) - 2.5, metres / seconds / 4 - 2
                shared[18], shared[19] = (
                    4 * (seconds - mean) / (seconds + mean),
                    4 * (seconds - free) / (seconds + free),
                )
                shared[20] = 4 * (metres - straight) / (metres + 20)
                covered = self.node_along[last] - self.node_along[first] + 1
                shared[21] = sqrt((self.passes[last] - self.passes[first]) / covered) - 1.5
                shared[22] = sqrt(self.at_b.spread - self.at_a.spread + 1e-9) * 10 / (seconds + 5)
                shared[23] = not isnan(self.speed[i])
                shared[24] = (
                    0
                    if shared[23] == 0
                    else 4 * (self.odometer[b] - self.odometer[a] - metres) / (metres + 20)
                )
                shared[25] = (self.t[b] - self.t[a]) / (self.rank[b] - self.rank[a])
            f = cython.address(feature[r, 0])
            for k in range(25):
                f[k] = shared[k]
            elapsed = self.t[i] - self.t[a]
            u = elapsed / seconds
            scheduled = self.reached(blend, elapsed)
            # The speeds at the ends matter for some seconds, and the timetable after that.
            even = metres / seconds
            eased = metres * u + (seconds * u * (1 - u)) * (
                (min(start, 3 * even) - even) * (1 - u) - (min(finish, 3 * even) - even) * u
            )
            base = eased + (scheduled - eased) * seconds / (seconds + 25)
            per_scale = 1 / (2 + 0.6 * self.sigma[i])
            estimate[r], scale[r] = self.along[a] + base, 1 / per_scale
            f[25], f[26], f[27] = scheduled, eased, metres * u
            f[28], f[29] = self.reached(by_mean, elapsed), self.reached(by_free, elapsed)
            f[30] = self.reached(Blend(1, 0, 0), elapsed)  # as if all waiting were still to come,
            f[31] = self.reached(Blend(1, 0, 0), free - seconds + elapsed)  # or all over
            leeway = 1 + 0.3 * seconds * u * (1 - u)
            for k in range(2):
                f[32 + 2 * k] = self.reached(blend, elapsed - leeway * (0.5 + k))
                f[33 + 2 * k] = self.reached(blend, elapsed + leeway * (0.5 + k))
            f[36], f[37], f[38], f[39] = (
                0,
                metres,
                min(start * elapsed, metres),
                max(metres - finish * (seconds - elapsed), 0.0),
            )
            f[40] = f[41] = f[42] = base
            if not self.added[i]:  # devices that log by distance give progress away by when they log
                f[40] = metres * (self.rank[i] - self.rank[a]) / (self.rank[b] - self.rank[a])
                f[41] = self.reached(by_free, f[40] / metres * seconds)
            if shared[23]:
                f[42] = (
                    metres
                    * (self.odometer[i] - self.odometer[a] + u)
                    / (self.odometer[b] - self.odometer[a] + 1)
                )
            for k in range(25, 43):
                f[k] = (f[k] - base) * per_scale
            f[43], f[44], f[45] = 4 * u - 2, sqrt(sqrt(elapsed)) - 2, sqrt(sqrt(seconds - elapsed)) - 2
            f[46], f[47], f[48] = self.added[i], not isnan(self.reported[i]), 0
            if f[47]:
                f[48] = (self.reported[i] - even) / 4
            for k in range(49, 56):
                f[k] = 0
            if not self.added[i]:
                f[49] = sqrt(shared[25]) - 2
                p, q = self.previous[i], self.following[i]
                f[50], f[51] = (
                    (self.t[i] - self.t[p]) / shared[25] - 1,
                    (self.t[q] - self.t[i]) / shared[25] - 1,
                )
                f[52] = (elapsed / (self.rank[i] - self.rank[a]) / shared[25] - 1) * 3
                f[53] = ((seconds - elapsed) / (self.rank[b] - self.rank[i]) / shared[25] - 1) * 3
                if self.previous[p] >= 0:
                    f[54] = (self.t[p] - self.t[self.previous[p]]) / shared[25] - 1
                if self.following[q] >= 0:
                    f[55] = (self.t[self.following[q]] - self.t[q]) / shared[25] - 1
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
            dx, dy = (
                (self.node_x[best + 1] - self.node_x[best]) / size,
                (self.node_y[best + 1] - self.node_y[best]) / size,
            )
            px, py = x[r] - self.node_x[best], y[r] - self.node_y[best]
            ahead = min(max(px * dx + py * dy, -5.0), size + 5)
            place[r], distance[r] = (
                self.node_along[best] + ahead,
                sqrt((px - ahead * dx) ** 2 + (py - ahead * dy) ** 2),
            )
        return places, distances

    @cython.cfunc
    @cython.exceptval(check=False)
    def lane(self, v: Index, place: float) -> tuple[float, float]:
        share = min((place - self.node_along[v]) / (self.node_along[v + 1] - self.node_along[v] + 1e-9), 1.0)
        x, y = self.node_x[v] + self.east[v], self.node_y[v] + self.north[v]
        return (
            x + share * (self.node_x[v + 1] + self.east[v + 1] - x),
            y + share * (self.node_y[v + 1] + self.north[v + 1] - y),
        )

    def locate(self, rows: Ints, places: Doubles) -> Spots:
        """Puts the routed rows at these places, in order, and as far aside as the fixes next to them."""
        spots = Spots(np.full(self.t.shape[0], -1, np.int32), *np.zeros((3, self.t.shape[0])))
        node: Ints = spots.node
        along: Doubles = spots.along
        x: Doubles = spots.x
        y: Doubles = spots.y
        for i in range(self.t.shape[0]):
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
            from_a, from_b = (1 - u) * exp((along[a] - along[i]) / 400), u * exp((along[i] - along[b]) / 400)
            x[i] += from_a * (self.x[a] - x[a]) + from_b * (self.x[b] - x[b])
            y[i] += from_a * (self.y[a] - y[a]) + from_b * (self.y[b] - y[b])
        return spots
