# cython: infer_types=True
"""Finds the runs of fixes that are of one place, as far as the receiver's noise lets that be told.

Two neighbouring runs of n and m fixes, whose centres are d apart, are of different places if

    (d - tolerance) / sqrt(1/n + 1/m) > SURE * jitter

Jitter is the error that is new in every fix, and averages out. The tolerance is for the error that wanders,
and does not. Both show in how far a position lies off the line between its neighbours, which that of a
vehicle that creeps forward hardly does.
"""

from typing import NamedTuple

import cython
import numpy as np
from cython.cimports.libc.math import exp, log, sqrt
from cython.cimports.pg_retrace.core.c_types import Doubles, Index, Ints

from pg_retrace.core.schema import Array, Tracks

PARKING_S = 300.0  # a stop this long ends a trip
SETTLED_S = 900.0  # by now a stand's place is known, and later fixes leave it and its arrival alone
ROLLING = cython.declare(cython.double, 0.8)  # m/s; a standing receiver seldom reports more
SURE = cython.declare(cython.double, 3)

LEAST_TOLERANCE_M = cython.declare(cython.double, 9)
WANDER_TOLERANCE = cython.declare(cython.double, 10)  # times the wander that shows within a window
PARKED_TOLERANCE_M = cython.declare(cython.double, 60)  # reflections shift a parked vehicle's fix for long

USUAL_JITTER_M = cython.declare(cython.double, 7)  # along each axis, until the fixes tell
JITTER_MEMORY = cython.declare(cython.double, 16)  # fixes
DENSE_S = cython.declare(cython.double, 16)  # a road seldom bends much in a step this short,
SHORT_M = cython.declare(cython.double, 100)  # or this short

WINDOW_S = cython.declare(cython.double, 20)  # in which driving outweighs noise
SLOW_M = cython.declare(cython.double, 50)  # in a window, beside noise
STRETCH_S = cython.declare(
    cython.double, 600
)  # cut up at a time, so that a new fix changes only the recent past
# These keep the work linear.
MAX_DEPTH = cython.declare(cython.int, 40)
MAX_STRAYS = cython.declare(cython.int, 200)


class Stands(NamedTuple):
    """For each fix."""

    last: Array  # the last fix of the stand that it begins, or -1
    x: Array  # that stand's centre, or the fix's own position if it is in none
    y: Array
    jitter: Array  # metres along each axis


def find(known: Tracks) -> Stands:
    """Every row must have a position. A stand is a single fix only if that reports no speed to speak of."""
    count = len(known.t)
    stands = Stands(np.full(count, -1, np.int32), known.x.copy(), known.y.copy(), np.empty(count))
    finder: _Finder = _Finder(known, stands)
    track: Ints = known.track
    first: Index = 0
    k: Index
    for k in range(track.shape[0]):
        if k + 1 == track.shape[0] or track[k + 1] != track[k]:
            finder.measure_jitter(first, k)
            finder.search(first, k)
            first = k + 1
    return stands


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
    # A track's stands so far are a stack. Each is kept at its first fix.
    top: Index
    below: Ints
    last: Ints
    centre_x: Doubles
    centre_y: Doubles
    tolerated: Doubles
    parking_s: float
    settled_s: float

    def __init__(self, known: Tracks, stands: Stands) -> None:
        self.t, self.x, self.y, self.speed = known.t, known.x, known.y, known.speed
        self.last, self.centre_x, self.centre_y, self.jitter = stands
        self.below, self.tolerated = np.empty_like(stands.last), np.empty_like(stands.x)
        self.parking_s, self.settled_s = PARKING_S, SETTLED_S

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
    @cython.inline
    @cython.exceptval(check=False)
    def is_still(self, k: Index) -> cython.bint:
        """Whether both ends of the step after fix k report that they stand."""
        return self.speed[k] + self.speed[k + 1] < ROLLING

    @cython.cfunc
    @cython.exceptval(check=False)
    def measure_jitter(self, first: Index, last: Index) -> cython.void:
        """A running mean of what each fix shows of it. The factors make a distance a deviation per axis."""
        mean: float = USUAL_JITTER_M
        weight: float = 2
        told: Index = first
        k: Index
        for k in range(first + 1, last):
            short = max(SHORT_M, 5 * mean) ** 2
            shown: float = -1
            if self.t[k + 1] - self.t[k - 1] <= 2 * DENSE_S or (
                max(self.squared(k - 1, k), self.squared(k, k + 1)) < short
            ):
                x, y = self.x[k], self.y[k]
                shown = 0.85 * _off_line(
                    self.x[k - 1] - x, self.y[k - 1] - y, self.x[k + 1] - x, self.y[k + 1] - y
                )
            elif self.is_still(k) and self.squared(k, k + 1) < short:
                shown = 0.56 * sqrt(self.squared(k, k + 1))
            if shown >= 0:
                weight = min(weight + 1, JITTER_MEMORY)
                mean += (min(shown, 3 * mean + 3) - mean) * (1 / weight)  # a corner or a stray counts little
            # The mean lags, so a fix gets that of a little later.
            while told <= k and (k - told >= JITTER_MEMORY / 2 or self.t[k + 1] - self.t[told] > STRETCH_S):
                self.jitter[told] = mean
                told += 1
        for k in range(told, last + 1):
            self.jitter[k] = mean

    @cython.cfunc
    @cython.exceptval(check=False)
    def search(self, first: Index, last: Index) -> cython.void:
        """Cuts each of a track's slow stretches into its stands."""
        self.top = -1
        start: Index = first
        slow_until: Index = -1
        ahead: Index = first
        k: Index
        for k in range(first, last + 1):
            if k < last:
                ahead = max(ahead, k + 1)
                while ahead < last and self.t[ahead] - self.t[k] < WINDOW_S:
                    ahead += 1
                reach = (SLOW_M + 4 * self.jitter[k]) ** 2
                if self.squared(k, ahead) < reach and self.squared(k, (k + ahead) // 2) < reach:
                    slow_until = ahead
                elif self.is_still(k) and self.squared(k, k + 1) < 4 * reach:
                    slow_until = max(slow_until, k + 1)
            if self.is_rolling(k, first):
                start = k + 1
            elif k >= slow_until or self.is_rolling(k + 1, first) or self.t[k] - self.t[start] >= STRETCH_S:
                if k <= slow_until or self.speed[k] <= ROLLING:
                    jitter = (self.jitter[start] + self.jitter[(start + k) // 2] + self.jitter[k]) / 3
                    self.split(start, k, jitter, self.tolerance(start, k, jitter), 0)
                start = k + 1

    @cython.cfunc
    @cython.exceptval(check=False)
    def tolerance(self, first: Index, last: Index, jitter: float) -> float:
        """Wander is the geometric mean of how far the centres of windows lie off their neighbours' line."""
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
        fixes: Index = last + 1 - first
        if windows < 3:
            return LEAST_TOLERANCE_M
        off = exp(logs / (windows - 1)) - 1  # with one window of no wander, so that a lone corner is none
        return max(LEAST_TOLERANCE_M, WANDER_TOLERANCE * sqrt(max(off**2 - jitter**2 * windows / fixes, 0.0)))

    @cython.cfunc
    @cython.exceptval(check=False)
    def split(
        self, first: Index, last: Index, jitter: float, tolerance: float, depth: cython.int
    ) -> cython.void:
        """Cuts where the two sides differ most surely, and goes on with each."""
        share: float = 1.0 / (last + 1 - first)
        x: float = 0
        y: float = 0
        k: Index
        for k in range(first, last + 1):
            x, y = x + self.x[k], y + self.y[k]
        x, y = x * share, y * share
        best: float = SURE * jitter
        cut: Index = -1
        sum_x: float = 0
        sum_y: float = 0
        for k in range(first, last):
            sum_x, sum_y = sum_x + (self.x[k] - x), sum_y + (self.y[k] - y)
            weight: float = (k + 1.0 - first) * (last - k) * share  # 1 / (1/n + 1/m)
            squared = sum_x**2 + sum_y**2  # of d times the weight
            if squared > (tolerance * weight) ** 2 + best**2 * weight:  # which spares most of the roots
                sureness = (sqrt(squared) - tolerance * weight) / sqrt(weight)
                if sureness > best:
                    best, cut = sureness, k
        if cut < 0 or depth == MAX_DEPTH:
            self.push(first, last, x, y, jitter, tolerance)
        else:
            self.split(first, cut, jitter, tolerance, depth + 1)
            self.split(cut + 1, last, jitter, tolerance, depth + 1)

    @cython.cfunc
    @cython.exceptval(check=False)
    def push(
        self, first: Index, last: Index, x: float, y: float, jitter: float, tolerance: float
    ) -> cython.void:
        """Adds a run of fixes, joined to the stands before it that are of the same place."""
        while self.top >= 0:
            stand: Index = self.top
            if not self.goes_on(stand, first, last, x, y, jitter, tolerance):
                stand = self.below[stand] if self.last[stand] - stand < 2 else -1  # the top may be strays
                if stand < 0 or not self.goes_on(stand, first, last, x, y, jitter, tolerance):
                    break
            share: float = (last + 1.0 - first) / (last - first + self.last[stand] - stand + 2)
            if self.t[self.last[stand]] - self.t[stand] >= self.settled_s:
                share = 0
            x = self.centre_x[stand] + share * (x - self.centre_x[stand])
            y = self.centre_y[stand] + share * (y - self.centre_y[stand])
            tolerance = self.tolerated[stand] + share * (tolerance - self.tolerated[stand])
            self.last[self.top], first, self.top = -1, stand, self.below[stand]
        if last > first or self.speed[first] <= ROLLING:
            self.last[first], self.below[first], self.top = last, self.top, first
            self.centre_x[first], self.centre_y[first], self.tolerated[first] = x, y, tolerance

    @cython.cfunc
    @cython.exceptval(check=False)
    def goes_on(
        self, stand: Index, first: Index, last: Index, x: float, y: float, jitter: float, tolerance: float
    ) -> cython.bint:
        """Whether a later run of fixes is of the stand's place, with nothing between but strays."""
        end: Index = self.last[stand]
        between: Index = first - end - 1
        if between > MAX_STRAYS or (between > 2 and self.t[first - 1] - self.t[end + 1] > WINDOW_S):
            return False
        tolerance = max(tolerance, self.tolerated[stand])
        if max(self.t[end] - self.t[stand], self.t[last] - self.t[first]) >= self.parking_s:
            shorter_s = min(self.t[first] - self.t[stand], self.t[last] - self.t[end])
            if shorter_s >= self.parking_s / 2 and self.speed[end] + self.speed[first] < ROLLING:
                tolerance = max(
                    tolerance, 2 * PARKED_TOLERANCE_M
                )  # no wait at a signal, and no sign of a move
            elif shorter_s >= WINDOW_S:
                tolerance = max(tolerance, PARKED_TOLERANCE_M)
        allowed = tolerance + SURE * jitter * sqrt(1.0 / (end + 1 - stand) + 1.0 / (last + 1 - first))
        if (self.centre_x[stand] - x) ** 2 + (self.centre_y[stand] - y) ** 2 > allowed**2:
            return False
        rolled_m: float = 0
        k: Index
        for k in range(end + 1, first):
            if self.squared(end, k) > (SHORT_M + 5 * jitter) ** 2:
                return False
            if self.speed[k] > ROLLING:
                rolled_m += self.speed[k] * min(self.t[k] - self.t[k - 1], 5.0)  # a speed holds for seconds
        return rolled_m <= min(tolerance, PARKED_TOLERANCE_M) + LEAST_TOLERANCE_M
