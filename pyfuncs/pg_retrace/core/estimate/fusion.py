# cython: infer_types=True
"""Fuses the Kalman smoother with the point on the route, and lists the evidence for a network to go further.

Vectors are given in each row's own frame, ahead and to the left, so that nothing depends on the compass.
"""

from typing import Any, NamedTuple

import cython
import numpy as np
from cython.cimports.libc.math import cosf, fabsf, isnan, sinf, sqrt, sqrtf
from cython.cimports.pg_retrace.core.c_types import Doubles, FloatRows, Index, Ints
from cython.cimports.pg_retrace.core.estimate.evidence import Evidence
from cython.cimports.pg_retrace.core.estimate.features import FusionFeatures, Road, Side, Vector
from cython.cimports.pg_retrace.core.interrupt import check

from pg_retrace.core.arrays import blank
from pg_retrace.core.schema import Array, Tracks

FEATURES = cython.sizeof(FusionFeatures) // 4
ROUTE_VARIANCE = cython.declare(cython.double, 300)  # m², of a point on the route
# In a long gap the smoother cuts corners. A guess that no network will mend stays this near to the route.
CORNER_M = cython.declare(cython.double, 15)


class Guess(NamedTuple):
    x: Array
    y: Array
    east: Array  # the direction of travel, as a unit vector
    north: Array
    pull_ahead: Array  # from the smoother's point to the route's, in units of the scale
    pull_left: Array
    scale: Array  # metres; about the size of the error
    speed: Array


@cython.final
@cython.cclass
class Fusion(Evidence):
    positions: cython.p_int[2]  # by side: `before` and `after`,
    speeds: cython.p_int[2]  # `speed_before` and `speed_after`,
    reports: cython.p_int[2]  # `previous` and `following`
    has_route: cython.bint
    route_x: Doubles
    route_y: Doubles
    east: float
    north: float

    def __init__(self, tracks: Tracks, gaps: Any, smoothed: Any) -> None:
        Evidence.__init__(self, tracks, gaps, smoothed)
        if self.t.shape[0]:
            self.positions = [cython.address(self.before[0]), cython.address(self.after[0])]
            self.speeds = [cython.address(self.speed_before[0]), cython.address(self.speed_after[0])]
            self.reports = [cython.address(self.previous[0]), cython.address(self.following[0])]

    def use_route(self, spots: Any, found: Any, pace: Any) -> None:
        """`spots` add the rows that the timing has placed to those of the match."""
        self.read_route(found, pace)
        self.node, self.along, self.route_x, self.route_y = spots.node, spots.along, spots.x, spots.y
        self.has_route = True

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def turned(self, x: float, y: float, scale: float) -> Vector:
        return Vector((x * self.east + y * self.north) * scale, (y * self.east - x * self.north) * scale)

    @cython.cfunc
    @cython.exceptval(check=False)
    def chord(self, a: Index, b: Index) -> float:
        return sqrt((self.smooth_x[b] - self.smooth_x[a]) ** 2 + (self.smooth_y[b] - self.smooth_y[a]) ** 2)

    @cython.cfunc
    @cython.exceptval(check=False)
    def look_aside(self, out: cython.pointer[Side], i: Index, side: Index, speed: float) -> cython.void:
        """On one side: the three nearest known positions, two nearest speeds and three nearest rows."""
        j: Index = i
        x, y = (self.smooth_x[i], self.smooth_y[i]) if isnan(self.x[i]) else (self.x[i], self.y[i])
        for step in range(3):
            k: Index = self.positions[side][j]
            if k < 0:
                break
            per_second = 1 / (self.t[k] - self.t[j])
            vx, vy = (self.x[k] - x) * per_second, (self.y[k] - y) * per_second
            pace = sqrtf(vx * vx + vy * vy)
            out.steps[step].velocity = self.turned(vx - self.vx[i], vy - self.vy[i], 1)
            out.step_speeds[step], out.steps[step].shortness = pace - speed, 2 * sqrtf(fabsf(per_second))
            if not self.added[i]:
                out.steps[step].row_rate = (self.rank[k] - self.rank[j]) * per_second * 4
            if not isnan(self.speed[i]):
                out.steps[step].odometer_excess = (self.odometer[k] - self.odometer[j]) * per_second - pace
            if step == 0 and not isnan(self.heading[k]):
                out.heading = 3 * (cosf(self.heading[k]) * self.east - sinf(self.heading[k]) * self.north)
            j, x, y = k, self.x[k], self.y[k]
        j = i
        for step in range(2):
            j = self.speeds[side][j]
            if j < 0:
                break
            out.reports[step].speed = self.reported[j] - speed
            out.reports[step].nearness = 2 / sqrtf(fabsf(self.t[j] - self.t[i]))
            if step == 0:
                out.standing = self.reported[j] == 0
                out.over_smoother = self.reported[j] - sqrtf(self.vx[j] ** 2 + self.vy[j] ** 2)
        j = i
        for step in range(0 if self.added[i] else 3):
            k = self.reports[side][j]
            if k < 0:
                break
            out.row_steps[step] = 2 * sqrtf(fabsf(self.t[k] - self.t[j])) - 4
            j = k

    @cython.cfunc
    @cython.exceptval(check=False)
    def look_at_road(self, out: cython.pointer[Road], i: Index, speed: float) -> cython.void:
        v: Index = self.node[i]
        last: Index = self.node_along.shape[0] - 1
        out.present, out.reported_speed = 1, self.usual[v] - speed
        for k in range(5):
            low: Index = min(max(v + 2 * k - 4 - (k == 0) * 3 - (k == 1), 0), last - 1)
            high: Index = min(max(v + 2 * k - 3 + (k == 4) * 3 + (k == 3), low + 1), last)
            metres = self.node_along[high] - self.node_along[low] + 1e-6
            out.usual_speeds[k] = (metres / (self.mean[high] - self.mean[low] + 1e-6) - speed) * (1.0 / 3)
            if k == 2:
                out.free_speed = (metres / (self.free[high] - self.free[low] + 1e-6) - speed) * (1.0 / 3)
                out.familiarity = sqrtf((self.passes[high] - self.passes[low]) / metres)
        for side in range(2):
            j: Index = self.positions[side][i]
            if j >= 0 and self.node[j] >= 0:
                anchor = cython.address(out.anchors[side])
                anchor.speed = (self.along[j] - self.along[i]) / (self.t[j] - self.t[i]) - speed
                anchor.aside = self.turned(self.x[j] - self.route_x[j], self.y[j] - self.route_y[j], 0.3)
                anchor.usual_speed = (self.usual[self.node[j]] - self.usual[v]) / 2

    @cython.cfunc
    @cython.exceptval(check=False)
    def face_ahead(self, i: Index, a: Index, b: Index, trust: float, speed: float) -> cython.void:
        """Sets the direction of travel: the smoother's, turned toward the route's by the trust in that."""
        east = self.vx[i] + 0.01 * (self.smooth_x[b] - self.smooth_x[a])
        north = self.vy[i] + 0.01 * (self.smooth_y[b] - self.smooth_y[a]) + 1e-9
        if trust > 0:
            v = self.node[i]
            size = trust * (speed + 1) / (self.node_along[v + 1] - self.node_along[v] + 1e-3)
            east = (1 - trust) * east + size * (self.node_x[v + 1] - self.node_x[v])
            north = (1 - trust) * north + size * (self.node_y[v + 1] - self.node_y[v]) + 1e-12
        size = 1 / sqrt(east * east + north * north)
        self.east, self.north = east * size, north * size

    @cython.cfunc
    @cython.exceptval(check=False)
    def by_way_driven(self, i: Index, a: Index, b: Index, routed: cython.bint, speed: float) -> float:
        """The smoother's speed sags between fixes and in corners, which the way driven does not."""
        # At either end of a track it is taken over two steps too, lest one fix's noise decide.
        p = self.before[a] if b == i and self.before[a] >= 0 else a
        q = self.after[b] if a == i and self.after[b] >= 0 else b
        if routed and self.part[p] == self.part[q] == self.part[i]:
            metres = self.along[q] - self.along[p]
        else:
            metres = self.chord(p, i) + self.chord(i, q)
        seconds = self.t[q] - self.t[p]
        return speed + (metres - speed * seconds) * seconds / (seconds**2 + 16)

    @cython.cfunc
    @cython.exceptval(check=False)
    def by_reports(self, i: Index, speed: float) -> float:
        """Reported speeds close by beat any derived from positions."""
        p, q = self.speed_before[i], self.speed_after[i]
        apart = min(self.t[i] - self.t[p] if p >= 0 else 1e9, self.t[q] - self.t[i] if q >= 0 else 1e9)
        return speed + (self.speed[i] - speed) * 8 / (8 + apart * isnan(self.reported[i]))

    def describe(self, rows: Ints, is_final: cython.bint) -> tuple[Array, Guess]:
        n: Index = rows.shape[0]
        features, guess = np.zeros((n, FEATURES), np.float32), blank(Guess, n)
        feature: FloatRows = features
        guess_x: Doubles = guess.x
        guess_y: Doubles = guess.y
        guess_east: Doubles = guess.east
        guess_north: Doubles = guess.north
        guess_scale: Doubles = guess.scale
        guess_speed: Doubles = guess.speed
        pull_ahead: Doubles = guess.pull_ahead
        pull_left: Doubles = guess.pull_left
        check()
        for r in range(n):
            i: Index = rows[r]
            f = cython.cast(cython.pointer[FusionFeatures], cython.address(feature[r, 0]))
            a: Index = self.before[i] if self.before[i] >= 0 else i
            b: Index = self.after[i] if self.after[i] >= 0 else i
            x, y, sigma, hidden = self.smooth_x[i], self.smooth_y[i], self.sigma[i], isnan(self.x[i])
            speed: float = sqrt(self.vx[i] ** 2 + self.vy[i] ** 2)
            scale: float = 1 + 0.5 * sigma
            routed: cython.bint = self.has_route and self.node[i] >= 0
            # The route is worth more, the less the smoother knows.
            trust = sigma**2 / (sigma**2 + ROUTE_VARIANCE) if routed and hidden else 0.0
            if is_final and trust > 0.15:
                apart: float = sqrt((self.route_x[i] - x) ** 2 + (self.route_y[i] - y) ** 2)
                trust = max(trust, 1 - CORNER_M / (apart + 1e-9))
            self.face_ahead(i, a, b, trust, speed)
            f.velocity = self.turned(self.vx[i], self.vy[i], 0.2)
            if routed:
                f.pull = self.turned(self.route_x[i] - x, self.route_y[i] - y, 1 / scale)
                x, y = x + trust * (self.route_x[i] - x), y + trust * (self.route_y[i] - y)
                if hidden:
                    p: Index = i - 1 if self.added[i] else self.previous[i]
                    q: Index = i + 1 if self.added[i] else self.following[i]
                    f.route_speed = (self.along[q] - self.along[p]) / (self.t[q] - self.t[p]) - speed
                    speed += trust * f.route_speed
            if not hidden and a < b:
                speed = self.by_way_driven(i, a, b, routed, speed)
            if not isnan(self.speed[i]):
                speed = self.by_reports(i, speed)
                f.speed_is_own, f.interpolated_speed = 1 - 2 * isnan(self.reported[i]), self.speed[i] - speed
            if routed:
                self.look_at_road(cython.address(f.road), i, speed)
            for side in range(2):
                self.look_aside(cython.address(f.sides[side]), i, side, speed)
            f.doubt, f.speed = 2 * sqrtf(sqrtf(sigma)) - 4, speed / 4 - 2
            f.hidden, f.added = hidden, self.added[i]
            if not hidden:
                f.own_position = self.turned(self.x[i] - x, self.y[i] - y, 1)
            elif a < i < b and not self.added[i]:
                # Where the row would be if the device logged by distance.
                reports: float = self.rank[b] - self.rank[a]
                share = (self.rank[i] - self.rank[a]) / reports
                dx, dy = self.x[b] - self.x[a], self.y[b] - self.y[a]
                f.by_rank = self.turned(self.x[a] + share * dx - x, self.y[a] + share * dy - y, 1 / scale)
            guess_x[r], guess_y[r], guess_east[r], guess_north[r] = x, y, self.east, self.north
            guess_scale[r], guess_speed[r] = scale, speed
            pull_ahead[r], pull_left[r] = f.pull.ahead, f.pull.left
        return features, guess
