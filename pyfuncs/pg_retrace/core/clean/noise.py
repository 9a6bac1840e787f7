# cython: infer_types=True
"""Estimates how far a vehicle's fixes scatter, from the fixes alone.

For a vehicle at rest it looks at windows of 16 fixes ten seconds or more apart, or of 8 that span five
minutes. With steps sᵢ, one shows a vehicle that stands if no speed says otherwise, and

    Σ sᵢ·sᵢ₊₁ < 0.15 Σ |sᵢ|²        the steps keep no direction
    |Σ sᵢ|² < 2 Σ |sᵢ|²             they lead no farther than chance would
    (Σ |sᵢ|)² > 0.55 n Σ |sᵢ|²      and are alike, unlike those of a queue

A fix's noise is the largest standard deviation, along either axis, of such a window around it.
"""

import cython
import numpy as np
from cython.cimports.libc.math import sqrt
from cython.cimports.pg_retrace.core.c_types import Doubles, Index, Ints

from pg_retrace.core.schema import Array

LEAST_M = cython.declare(cython.double, 6)  # less is no matter, and counts as 0
MOST_M = cython.declare(cython.double, 75)  # more may be laps round a block
SPACING_S = cython.declare(cython.double, 9.5)
MOVING = cython.declare(cython.double, 3)  # m/s


@cython.final
@cython.cclass
class Gauge:
    t: Doubles
    point: cython.double[:, ::1]  # on a plane or in space
    speed: Doubles
    per_metre: float  # the speeds' unit
    track: Ints
    noise: Doubles  # the result, in metres; 0 to begin with
    sample: Ints

    def __init__(
        self, t: Array, points: Array, speed: Array, per_metre: float, track: Array, noise: Array
    ) -> None:
        self.t, self.point, self.speed, self.per_metre, self.track = t, points, speed, per_metre, track
        self.noise, self.sample = noise, np.empty(len(t), np.int32)

    @cython.cfunc
    @cython.exceptval(check=False)
    def dot(self, a: Index, b: Index, c: Index, d: Index) -> float:
        total: float = 0
        for k in range(self.point.shape[1]):
            total += (self.point[b, k] - self.point[a, k]) * (self.point[d, k] - self.point[c, k])
        return total

    @cython.cfunc
    @cython.exceptval(check=False)
    def window_end(self, first: Index, samples: Index) -> Index:
        """The last sample of the window that starts here, or -1 unless that shows a vehicle standing."""
        start = self.sample[first]
        squares: float = 0
        lengths: float = 0
        onward: float = 0
        for k in range(first + 1, samples):
            a, b = self.sample[k - 1], self.sample[k]
            step, net, n = self.dot(a, b, a, b), self.dot(start, b, start, b), k - first
            if self.track[b] != self.track[start] or self.speed[b] > MOVING * self.per_metre:
                break
            if net > (6 * MOST_M) ** 2 or (n == 1 and step < LEAST_M * LEAST_M):
                break
            squares, lengths = squares + step, lengths + sqrt(step)
            if n > 1:
                onward += self.dot(self.sample[k - 2], a, a, b)
            if n == 15 or (n >= 7 and self.t[b] - self.t[start] >= 300):
                stands = onward < 0.15 * squares and net < 2 * squares and lengths**2 > 0.55 * n * squares
                return k if stands else -1
        return -1

    @cython.cfunc
    @cython.exceptval(check=False)
    def deviation(self, first: Index, last: Index) -> float:
        variance: float = 0
        for axis in range(self.point.shape[1]):
            total: float = 0
            squares: float = 0
            for k in range(first, last + 1):
                offset = self.point[self.sample[k], axis] - self.point[self.sample[first], axis]
                total, squares = total + offset, squares + offset * offset
            variance += (squares - total * total / (last - first + 1)) / (last - first)
        return sqrt(variance / 2)

    @cython.cfunc
    @cython.exceptval(check=False)
    def stood_until(self, row: Index, step: Index) -> Index:
        """The farthest row in this direction, within a minute, up to which every speed is 0."""
        i = row
        while 0 <= i + step < self.t.shape[0] and self.track[i + step] == self.track[row]:
            if not (self.speed[i + step] == 0 and abs(self.t[i + step] - self.t[row]) <= 60):
                break
            i += step
        return i

    def measure(self, rows: Ints) -> None:
        """Sets the noise of these rows, which have positions, and of those between them."""
        samples: Index = 0
        for k in range(rows.shape[0]):
            if samples == 0 or not 0 <= self.t[rows[k]] - self.t[self.sample[samples - 1]] < SPACING_S:
                self.sample[samples] = rows[k]
                samples += 1
        for first in range(samples):
            last = self.window_end(first, samples)
            if last >= 0 and LEAST_M < (deviation := self.deviation(first, last)) < MOST_M:
                for i in range(
                    self.stood_until(self.sample[first], -1), self.stood_until(self.sample[last], 1) + 1
                ):
                    self.noise[i] = max(self.noise[i], deviation)

    def in_motion(self, rows: Ints) -> Array:
        """The noise at each of these rows, in metres, where they come too fast for turns to count.

        A fix misses the middle between its neighbours by 1.44 σ in the median, which is tracked as they come.
        """
        result = np.zeros(rows.shape[0])
        noise: Doubles = result
        sigma: float = LEAST_M
        for k in range(2, rows.shape[0]):
            a, b, c = rows[k - 2], rows[k - 1], rows[k]
            if self.track[a] != self.track[c] or not 0 < self.t[c] - self.t[a] <= 5:
                sigma = LEAST_M
                continue
            share = (self.t[b] - self.t[a]) / (self.t[c] - self.t[a])
            miss = self.dot(a, b, a, b) - 2 * share * self.dot(a, b, a, c) + share**2 * self.dot(a, c, a, c)
            sigma = min(sigma * 1.05, MOST_M) if miss > (1.44 * sigma) ** 2 else max(sigma / 1.05, LEAST_M)
            noise[k] = sigma if sigma > 1.3 * LEAST_M else 0
        return result
