# cython: infer_types=True
"""Fuses the Kalman smoother with the point on the route, and lists the evidence for a network to go further.

Vectors are given in each row's own frame, ahead and to the left, so that nothing depends on the compass.
"""

from typing import Any, NamedTuple

import cython
import numpy as np
from cython.cimports.libc.math import cos, isnan, sin, sqrt
from cython.cimports.pg_retrace.core.kernels.columns import Bytes, Doubles, FloatRows, Index, Ints
from cython.cimports.pg_retrace.core.kernels.interrupt import check

from pg_retrace.core.tables import Array, Tracks

# The columns of the features, each shifted and scaled to about unit size:
#    0-55  the rows before and the rows after; see `neighbours`
#   56-62  the row: the guessed speed, reported speeds beside it, and its own or its rank's position
#   63-79  the route; see `road`
#   80-87  the smoother's velocity and doubt, the way to the route's point, and what kind of row it is
FEATURES = 88
ROUTE_VARIANCE = cython.declare(cython.double, 300)  # m², of a point on the route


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
class Fusion:
    t: Doubles
    x: Doubles
    y: Doubles
    reported: Doubles
    heading: Doubles
    added: Bytes
    near: cython.int[:, ::1]
    speed: Doubles
    odometer: Doubles
    smooth_x: Doubles
    smooth_y: Doubles
    vx: Doubles
    vy: Doubles
    sigma: Doubles
    has_route: cython.bint
    node: Ints
    part: Ints
    along: Doubles
    route_x: Doubles
    route_y: Doubles
    node_along: Doubles
    node_x: Doubles
    node_y: Doubles
    mean: Doubles
    free: Doubles
    passes: Doubles
    usual: Doubles
    east: float
    north: float

    def __init__(self, tracks: Tracks, gaps: Any, smoothed: Any) -> None:
        self.t, self.x, self.y, self.reported, self.heading = tracks[1:6]
        self.added, self.near = tracks.added.view(np.uint8), gaps.before.base
        self.speed, self.odometer = gaps.speed, gaps.odometer
        self.smooth_x, self.smooth_y, self.vx, self.vy, self.sigma = smoothed

    def use_route(self, spots: Any, found: Any, pace: Any) -> None:
        self.has_route = True
        self.node, self.along, self.route_x, self.route_y = spots
        self.node_along, self.node_x, self.node_y = found.course[:3]
        self.part = found.part
        self.mean, self.free, self.passes, self.usual = pace.mean, pace.free, pace.passes, pace.speed

    @cython.cfunc
    @cython.inline
    def turn(self, f: cython.p_float, x: float, y: float, scale: float) -> cython.int:
        f[0], f[1] = (x * self.east + y * self.north) * scale, (y * self.east - x * self.north) * scale
        return 0

    @cython.cfunc
    def chord(self, a: Index, b: Index) -> float:
        return sqrt((self.smooth_x[b] - self.smooth_x[a]) ** 2 + (self.smooth_y[b] - self.smooth_y[a]) ** 2)

    @cython.cfunc
    def neighbours(self, f: cython.p_float, i: Index, side: Index, speed: float) -> cython.int:
        """28 features of one side: the three nearest known positions, the two nearest speeds and rows."""
        j: Index = i
        x, y = (self.smooth_x[i], self.smooth_y[i]) if isnan(self.x[i]) else (self.x[i], self.y[i])
        for step in range(3):
            k: Index = self.near[side, j]
            if k < 0:
                break
            per_second = 1 / (self.t[k] - self.t[j])
            vx, vy = (self.x[k] - x) * per_second, (self.y[k] - y) * per_second
            self.turn(f + 5 * step, vx - self.vx[i], vy - self.vy[i], 1)
            f[24 + step] = sqrt(vx * vx + vy * vy) - speed
            f[5 * step + 2] = 2 * sqrt(abs(per_second))
            if not self.added[i]:
                f[5 * step + 3] = (self.near[6, k] - self.near[6, j]) * per_second * 4
            if not isnan(self.speed[i]):
                f[5 * step + 4] = (self.odometer[k] - self.odometer[j]) * per_second - sqrt(vx * vx + vy * vy)
            if step == 0 and not isnan(self.heading[k]):
                f[15] = 3 * (cos(self.heading[k]) * self.east - sin(self.heading[k]) * self.north)
            j, x, y = k, self.x[k], self.y[k]
        j = i
        for step in range(2):
            j = self.near[2 + side, j]
            if j < 0:
                break
            f[16 + 2 * step], f[17 + 2 * step] = (
                self.reported[j] - speed,
                2 / sqrt(abs(self.t[j] - self.t[i])),
            )
            if step == 0:
                f[20] = self.reported[j] == 0
                f[27] = self.reported[j] - sqrt(self.vx[j] ** 2 + self.vy[j] ** 2)
        j = i
        for step in range(0 if self.added[i] else 3):
            k = self.near[4 + side, j]
            if k < 0:
                break
            f[21 + step] = 2 * sqrt(abs(self.t[k] - self.t[j])) - 4
            j = k
        return 0

    @cython.cfunc
    def road(self, f: cython.p_float, i: Index, speed: float) -> cython.int:
        """17 features of the route."""
        v: Index = self.node[i]
        last: Index = self.node_along.shape[0] - 1
        f[0], f[1] = 1, self.usual[v] - speed
        for k in range(5):  # the usual speed behind and ahead
            low: Index = min(max(v + 2 * k - 4 - (k == 0) * 3 - (k == 1), 0), last - 1)
            high: Index = min(max(v + 2 * k - 3 + (k == 4) * 3 + (k == 3), low + 1), last)
            metres = self.node_along[high] - self.node_along[low] + 1e-6
            f[2 + k] = (metres / (self.mean[high] - self.mean[low] + 1e-6) - speed) / 3
            if k == 2:
                f[7] = (metres / (self.free[high] - self.free[low] + 1e-6) - speed) / 3
                f[8] = sqrt((self.passes[high] - self.passes[low]) / metres)
        for side in range(2):
            j: Index = self.near[side, i]
            if j >= 0 and self.node[j] >= 0:
                per_second = 1 / (self.t[j] - self.t[i])
                f[9 + 4 * side] = (self.along[j] - self.along[i]) * per_second - speed
                self.turn(f + 10 + 4 * side, self.x[j] - self.route_x[j], self.y[j] - self.route_y[j], 0.3)
                f[12 + 4 * side] = (self.usual[self.node[j]] - self.usual[v]) / 2
        return 0

    def describe(self, rows: Ints) -> tuple[Array, Guess]:
        n: Index = rows.shape[0]
        features, guesses = np.zeros((n, FEATURES), np.float32), np.zeros((8, n))
        feature: FloatRows = features
        guess: cython.double[:, ::1] = guesses
        speed: float
        for r in range(n):
            check()
            i: Index = rows[r]
            f = cython.address(feature[r, 0])
            a, b = self.near[0, i], self.near[1, i]
            a, b = (i if a < 0 else a), (i if b < 0 else b)
            x, y, sigma, hidden = self.smooth_x[i], self.smooth_y[i], self.sigma[i], isnan(self.x[i])
            speed, scale = sqrt(self.vx[i] ** 2 + self.vy[i] ** 2), 1 + 0.5 * sigma
            east = self.vx[i] + 0.01 * (self.smooth_x[b] - self.smooth_x[a])
            north = self.vy[i] + 0.01 * (self.smooth_y[b] - self.smooth_y[a]) + 1e-9
            routed: cython.bint = self.has_route and self.node[i] >= 0
            trust = 0.0
            if routed:
                # The route is worth more, the less the smoother knows.
                v = self.node[i]
                trust = sigma**2 / (sigma**2 + ROUTE_VARIANCE) if hidden else 0.0
                size = trust * (speed + 1) / (self.node_along[v + 1] - self.node_along[v] + 1e-3)
                east = (1 - trust) * east + size * (self.node_x[v + 1] - self.node_x[v])
                north = (1 - trust) * north + size * (self.node_y[v + 1] - self.node_y[v]) + 1e-12
            size = 1 / sqrt(east * east + north * north)
            self.east, self.north = east * size, north * size
            self.turn(f + 80, self.vx[i], self.vy[i], 0.2)
            if routed:
                self.turn(f + 82, self.route_x[i] - x, self.route_y[i] - y, 1 / scale)
                guess[4, r], guess[5, r] = f[82], f[83]
                x, y = x + trust * (self.route_x[i] - x), y + trust * (self.route_y[i] - y)
                if hidden:
                    p, q = self.near[4, i], self.near[5, i]
                    if self.added[i]:
                        p, q = i - 1, i + 1
                    f[84] = (self.along[q] - self.along[p]) / (self.t[q] - self.t[p]) - speed
                    speed += trust * f[84]
            if not hidden and a < b:
                # The smoother's speed sags between fixes and in corners, which the way driven does not.
                # At either end of a trip it is taken over two steps too, lest one fix's noise decide.
                p = self.near[0, a] if b == i and self.near[0, a] >= 0 else a
                q = self.near[1, b] if a == i and self.near[1, b] >= 0 else b
                seconds, metres = self.t[q] - self.t[p], self.chord(p, i) + self.chord(i, q)
                if routed and self.part[p] == self.part[q] == self.part[i]:
                    metres = self.along[q] - self.along[p]
                speed += (metres / seconds - speed) * seconds**2 / (seconds**2 + 16)
            if not isnan(self.speed[i]):  # reported speeds close by beat any derived from positions
                p, q = self.near[2, i], self.near[3, i]
                apart = min(
                    self.t[i] - self.t[p] if p >= 0 else 1e9, self.t[q] - self.t[i] if q >= 0 else 1e9
                )
                speed += (self.speed[i] - speed) * 8 / (8 + apart * isnan(self.reported[i]))
            if routed:
                self.road(f + 63, i, speed)
            self.neighbours(f, i, 0, speed)
            self.neighbours(f + 28, i, 1, speed)
            f[85], f[86], f[87], f[56] = 2 * sqrt(sqrt(sigma)) - 4, hidden, self.added[i], speed / 4 - 2
            if not isnan(self.speed[i]):
                f[57], f[58] = 1 - 2 * isnan(self.reported[i]), self.speed[i] - speed
            if not hidden:
                self.turn(f + 59, self.x[i] - x, self.y[i] - y, 1)
            elif a < i < b and not self.added[i]:
                # Where the row would be if the device logged by distance.
                share = cython.cast(cython.double, self.near[6, i] - self.near[6, a]) / (
                    self.near[6, b] - self.near[6, a]
                )
                dx, dy = self.x[b] - self.x[a], self.y[b] - self.y[a]
                self.turn(f + 61, self.x[a] + share * dx - x, self.y[a] + share * dy - y, 1 / scale)
            guess[0, r], guess[1, r], guess[2, r], guess[3, r] = x, y, self.east, self.north
            guess[6, r], guess[7, r] = scale, speed
        return features, Guess(*guesses)
