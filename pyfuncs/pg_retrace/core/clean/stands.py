# cython: infer_types=True
"""Finds the runs of fixes that are of one place, as far as the receiver's noise lets that be told.

Two neighbouring runs of n and m fixes, whose centres are d apart, are of different places if

    (d - tolerance) / sqrt(1/n + 1/m) > SURE * jitter

Jitter is the error that is new in every fix, and averages out. The tolerance is for the error that wanders,
and does not. Both show in how far a position lies off the line between its neighbours, which a vehicle that
creeps forward hardly does.
"""

import cython
import numpy as np
from cython.cimports.libc.math import exp, log, sqrt
from cython.cimports.pg_retrace.core.c_types import Doubles, Index, Ints

from pg_retrace.core.schema import Array

PARKING_S = 300.0  # a stop this long ends a trip
ROLLING = cython.declare(cython.double, 1.0)  # m/s; a standing receiver seldom reports more
SURE = cython.declare(cython.double, 3.0)
SAME_PLACE_M = cython.declare(cython.double, 6)  # the least tolerance
SAME_PARKING_M = cython.declare(cython.double, 30)  # beside a parking, since reflections shift a fix for long
WANDER_TOLERANCE = cython.declare(cython.double, 8)  # times the wander
USUAL_JITTER_M = cython.declare(cython.double, 5)  # along each axis, until the fixes tell
JITTER_MEMORY = cython.declare(cython.double, 16)  # fixes
WINDOW_S = cython.declare(cython.double, 20)  # in which driving outweighs noise
SLOW_M = cython.declare(cython.double, 50)  # in a window, beside noise
SHORT_LEG_M = cython.declare(cython.double, 100)
DENSE_S = cython.declare(cython.double, 32)
MAX_DEPTH = cython.declare(cython.int, 16)  # of the splitting, which keeps it linear


def find(track: Array, t: Array, x: Array, y: Array, speed: Array) -> tuple[Array, Array, Array]:
    """For each fix: the last fix of the stand that it begins, and that stand's centre.

    A fix outside any stand has -1 and its own position. All fixes must have one.
    """
    finder: _Finder = _Finder(t, x, y, speed)
    of: Ints = track
    first: Index = 0
    k: Index
    for k in range(of.shape[0]):
        if k + 1 == of.shape[0] or of[k + 1] != of[k]:
            finder.search(first, k)
            first = k + 1
    return finder.result


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _off_line(ax: float, ay: float, bx: float, by: float) -> float:
    """The distance of the origin from the segment between two points."""
    dx, dy = bx - ax, by - ay
    share: float = min(max(-(ax * dx + ay * dy) / (dx * dx + dy * dy + 1e-9), 0.0), 1.0)
    return sqrt((ax + share * dx) ** 2 + (ay + share * dy) ** 2)


@cython.final
@cython.cclass
class _Finder:
    t: Doubles
    x: Doubles
    y: Doubles
    speed: Doubles
    jitter: Doubles
    # The stands so far are a stack, kept at their first fixes.
    last: Ints
    below: Ints
    centre_x: Doubles
    centre_y: Doubles
    tolerated: Doubles
    top: Index
    parking_s: float
    result: tuple[Array, Array, Array]

    def __init__(self, t: Array, x: Array, y: Array, speed: Array) -> None:
        self.t, self.x, self.y, self.speed, self.parking_s = t, x, y, speed, PARKING_S
        self.result = np.full(len(t), -1, np.int32), x.copy(), y.copy()
        self.last, self.centre_x, self.centre_y = self.result
        self.jitter, self.tolerated = np.empty(len(t)), np.empty(len(t))
        self.below = np.empty(len(t), np.int32)

    @cython.cfunc
    @cython.exceptval(check=False)
    def search(self, first: Index, last: Index) -> cython.void:
        """Cuts each of a track's slow stretches into its stands."""
        self.measure_jitter(first, last)
        self.top = -1
        start: Index = first
        slow_until: Index = first
        ahead: Index = first
        k: Index
        for k in range(first, last + 1):
            ahead = min(max(ahead, k + 1), last)
            while ahead < last and self.t[ahead] - self.t[k] < WINDOW_S:
                ahead += 1
            reach = (SLOW_M + 4 * self.jitter[k]) ** 2
            if self.squared(k, ahead) < reach and self.squared(k, (k + ahead) // 2) < reach:
                slow_until = ahead
            elif k < last and self.t[k + 1] - self.t[k] >= WINDOW_S and self.squared(k, k + 1) >= reach:
                slow_until = k
            if self.is_rolling(k, first):
                start = k + 1
            elif k >= slow_until or self.is_rolling(k + 1, first):
                if k > start:
                    jitter = (self.jitter[start] + self.jitter[(start + k) // 2] + self.jitter[k]) / 3
                    self.split(start, k, jitter, self.tolerance(start, k, jitter), 0)
                elif self.speed[k] <= ROLLING:
                    self.push(k, k, self.x[k], self.y[k], self.jitter[k], SAME_PLACE_M)
                start = k + 1

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def squared(self, a: Index, b: Index) -> float:
        return (self.x[a] - self.x[b]) ** 2 + (self.y[a] - self.y[b]) ** 2

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def is_rolling(self, k: Index, first: Index) -> cython.bint:
        """By its reported speed, unless that may be a stale copy."""
        return self.speed[k] > ROLLING and (k == first or self.speed[k] != self.speed[k - 1])

    @cython.cfunc
    @cython.exceptval(check=False)
    def measure_jitter(self, first: Index, last: Index) -> cython.void:
        """A running mean, over the fixes whose neighbours are too near for a road to bend much between."""
        mean: float = USUAL_JITTER_M
        weight: float = 2
        told: Index = first
        k: Index
        for k in range(first + 1, last):
            short = max(SHORT_LEG_M, 5 * mean) ** 2
            if self.t[k + 1] - self.t[k - 1] <= DENSE_S or (
                self.squared(k - 1, k) < short and self.squared(k, k + 1) < short
            ):
                x, y = self.x[k], self.y[k]
                off = _off_line(self.x[k - 1] - x, self.y[k - 1] - y, self.x[k + 1] - x, self.y[k + 1] - y)
                weight = min(weight + 1, JITTER_MEMORY)
                mean += (min(off * 0.85, 3 * mean + 3) - mean) / weight  # a corner or a stray counts little
            # The mean lags, so a fix gets that of a little later.
            while told <= k and (k - told >= JITTER_MEMORY / 2 or self.t[k + 1] - self.t[told] > 600):
                self.jitter[told] = mean
                told += 1
        for k in range(told, last + 1):
            self.jitter[k] = mean

    @cython.cfunc
    @cython.exceptval(check=False)
    def tolerance(self, first: Index, last: Index, jitter: float) -> float:
        """From the geometric mean of how far the centres of windows lie off their neighbours' line."""
        ax = ay = bx = by = 0.0
        cx: float = 0
        cy: float = 0
        logs: float = 0
        windows: Index = 0
        start: Index = first
        k: Index
        for k in range(first, last + 1):
            cx, cy = cx + self.x[k], cy + self.y[k]
            if k == last or self.t[k + 1] - self.t[start] >= WINDOW_S:
                cx, cy = cx / (k + 1 - start), cy / (k + 1 - start)
                windows += 1
                if windows > 2:
                    logs += log(1 + _off_line(ax - bx, ay - by, cx - bx, cy - by))
                ax, ay, bx, by, cx, cy, start = bx, by, cx, cy, 0, 0, k + 1
        off = exp(logs / max(windows - 1, 1)) - 1
        wander = sqrt(max(off**2 - jitter**2 * windows / (last + 1 - first), 0.0))
        return max(SAME_PLACE_M, WANDER_TOLERANCE * wander)

    @cython.cfunc
    @cython.exceptval(check=False)
    def split(
        self, first: Index, last: Index, jitter: float, tolerance: float, depth: cython.int
    ) -> cython.void:
        """Cuts where the two sides differ most surely, and goes on with each."""
        n: float = last + 1 - first
        all_x: float = 0
        all_y: float = 0
        k: Index
        for k in range(first, last + 1):
            all_x, all_y = all_x + self.x[k], all_y + self.y[k]
        x, y = all_x / n, all_y / n
        best: float = SURE * jitter
        cut: Index = -1
        sum_x: float = 0
        sum_y: float = 0
        for k in range(first, last):
            sum_x, sum_y = sum_x + self.x[k] - x, sum_y + self.y[k] - y
            weight: float = (k + 1.0 - first) * (last - k) / n  # 1 / (1/n + 1/m)
            squared = sum_x**2 + sum_y**2  # of d times the weight
            if squared > (tolerance * weight) ** 2 + best**2 * weight:
                sureness = (sqrt(squared) - tolerance * weight) / sqrt(weight)
                if sureness > best:
                    best, cut = sureness, k
        if cut < 0:
            if last > first or self.speed[first] <= ROLLING:
                self.push(first, last, x, y, jitter, tolerance)
        elif depth < MAX_DEPTH:
            self.split(first, cut, jitter, tolerance, depth + 1)
            self.split(cut + 1, last, jitter, tolerance, depth + 1)

    @cython.cfunc
    @cython.exceptval(check=False)
    def push(
        self, first: Index, last: Index, x: float, y: float, jitter: float, tolerance: float
    ) -> cython.void:
        """Adds a stand, joined to those before it that are of the same place."""
        while self.top >= 0:
            top = self.top
            end: Index = self.last[top]
            n: float = end + 1 - top
            m: float = last + 1 - first
            before_s, after_s = self.t[end] - self.t[top], self.t[last] - self.t[first]
            allowed = max(tolerance, self.tolerated[top])
            if max(before_s, after_s) >= self.parking_s and min(before_s, after_s) >= WINDOW_S:
                allowed = max(allowed, SAME_PARKING_M)
            dx, dy = self.centre_x[top] - x, self.centre_y[top] - y
            if sqrt(dx * dx + dy * dy) > allowed + SURE * jitter * sqrt(1 / n + 1 / m):
                break
            if self.drove(end, first, allowed):
                break
            x, y = x + dx * n / (n + m), y + dy * n / (n + m)
            tolerance = (n * self.tolerated[top] + m * tolerance) / (n + m)
            self.last[top], first, self.top = -1, top, self.below[top]
        self.last[first], self.below[first], self.top = last, self.top, first
        self.centre_x[first], self.centre_y[first], self.tolerated[first] = x, y, tolerance

    @cython.cfunc
    @cython.exceptval(check=False)
    def drove(self, after: Index, before: Index, allowed: float) -> cython.bint:
        """Whether the fixes between two stands at one place show a drive, and are not just strays."""
        if before - after > 3 and self.t[before - 1] - self.t[after + 1] > WINDOW_S:
            return True
        metres: float = 0
        k: Index
        for k in range(after + 1, before):
            if self.speed[k] > ROLLING:
                metres += self.speed[k] * min(self.t[k] - self.t[k - 1], 5.0)
            if self.squared(after, k) > (SHORT_LEG_M + 5 * self.jitter[k]) ** 2:
                return True
        return metres > allowed + SAME_PLACE_M
