# cython: infer_types=True
"""Judges a vehicle's reported speeds by the movement that its sound positions show."""

import cython
import numpy as np
from cython.cimports.libc.math import NAN, fabs, sqrt
from cython.cimports.pg_retrace.core.c_types import Doubles, Index, Ints
from cython.cimports.pg_retrace.core.clean.motion import Motion

from pg_retrace.core.schema import Array, Cleaned, Fixes
from pg_retrace.core.verdicts import Verdict

MARKER_KMH = cython.declare(cython.double, 250)  # devices send 250 to 255 for "unknown"
# Miles an hour, knots and m/s, and km/h that were taken for one of those and converted.
UNITS = cython.declare(cython.double[6], (1.609344, 1.852, 3.6, 1 / 1.609344, 1 / 1.852, 1 / 3.6))

OBSERVED = cython.declare(cython.uchar, Verdict.OBSERVED)
MISSING = cython.declare(cython.uchar, Verdict.MISSING)
INVALID = cython.declare(cython.uchar, Verdict.INVALID)
IMPLAUSIBLE = cython.declare(cython.uchar, Verdict.IMPLAUSIBLE)
WRONG_UNIT = cython.declare(cython.uchar, Verdict.WRONG_UNIT)


@cython.final
@cython.cclass
class Judge(Motion):
    track: Ints
    usable = cython.declare(Doubles, visibility="readonly")  # the result in m/s, or NaN
    count: Index
    unit: float  # the km/h that 1 stands for in this vehicle's speeds; NaN if that cannot be told

    def __init__(self, fixes: Fixes, points: Array, cleaned: Cleaned, sound: Array, noise: Array) -> None:
        super().__init__(fixes, points, cleaned, sound, noise)
        self.track, self.usable = cleaned.track, np.empty(len(points))

    def judge(self, first: Index, end: Index, count: Index) -> None:
        """The rows of one vehicle, of which so many are sound."""
        self.count = count
        self.find_stuck_zeros()
        self.unit = self.find_unit()
        self.find_wild_speeds(first, end)
        for i in range(first, end):
            self.usable[i] = self.kmh[i] * self.unit / 3.6 if self.speed[i] == OBSERVED else NAN
            if self.unit != 1 and self.speed[i] == OBSERVED:
                self.speed[i] = WRONG_UNIT

    @cython.cfunc
    @cython.exceptval(check=False)
    def find_stuck_zeros(self) -> cython.void:
        """Runs of speed 0 during which the vehicle drove on."""
        k: Index = 0
        while k < self.count:
            after = k
            while after < self.count and self.kmh[self.sound[after]] == 0:
                if after > k:
                    a, b = self.sound[after - 1], self.sound[after]
                    stands: cython.bint = self.metres(a, b) < self.t[b] - self.t[a] + 6 * self.noise[b]
                    if stands or self.track[a] != self.track[b]:
                        break
                after += 1
            if after - k >= 5:
                a, b = self.sound[k], self.sound[after - 1]
                travelled: float = 0
                for m in range(k, after - 4, 4):
                    start, stop = self.sound[m], self.sound[m + 4]
                    chord = self.metres(start, stop)
                    # Noise leads nowhere: its next chord mostly turns back.
                    onward = self.dot(start, stop, stop, self.sound[min(m + 8, self.count - 1)])
                    travelled += chord if onward >= 0 or chord > 200 else 0
                if travelled > 3 * (self.t[b] - self.t[a]) and travelled > 40 * ((after - k) // 4) + 60:
                    for i in range(a, b + 1):
                        if self.speed[i] == OBSERVED and self.kmh[i] == 0:
                            self.speed[i] = IMPLAUSIBLE
            k = max(after, k + 1)

    @cython.cfunc
    @cython.exceptval(check=False)
    def find_unit(self) -> float:
        """1, unless nearly every step is off in the same direction. Then the unit that most agree on."""
        votes = cython.declare(cython.double[6], (0, 0, 0, 0, 0, 0))
        steps: Index = 0
        low: Index = 0
        high: Index = 0
        anchor: Index = 0
        for k in range(1, self.count):
            a, b = self.sound[anchor], self.sound[k]
            seconds, metres = self.t[b] - self.t[a], self.metres(a, b)
            if seconds < 5 or (seconds < 20 and metres < 100):  # the noise would outweigh the movement
                continue
            anchor = k
            if self.speed[a] != OBSERVED or self.speed[b] != OBSERVED:
                continue
            is_steady: cython.bint = min(self.kmh[a], self.kmh[b]) > 0.7 * max(self.kmh[a], self.kmh[b])
            if is_steady and seconds <= 120 and metres > 5 * seconds + 10:
                ratio = (self.kmh[a] + self.kmh[b]) / 7.2 * seconds / metres
                steps += not 0.8 <= ratio < 0.92  # those in between may be mph round a corner
                low += ratio < 0.8
                high += ratio > 1.5
                for n in range(6):
                    # A bend makes the ratio larger, never smaller, and so the best fit lies a little above 1.
                    votes[n] += max(1 - (fabs(ratio * UNITS[n] - 1.01) / 0.1) ** 2, 0.0)
        if steps < 8 or max(low, high) <= 0.7 * steps + 0.5 * sqrt(steps):
            return 1
        best: Index = 0
        for n in range(6):
            best = n if votes[n] > votes[best] else best
        return UNITS[best] if votes[best] > 0.25 * steps else NAN

    @cython.cfunc
    @cython.exceptval(check=False)
    def never_stood(self, k: Index) -> cython.bint:
        """Whether the steps beside a lone zero lead on, and are too long to brake or start at 3 m/s²."""
        for m in range(k, k + 2):
            if not 0 < m < self.count:
                return False
            a, b = self.sound[m - 1], self.sound[m]
            if self.metres(a, b) < 1.5 * (self.t[b] - self.t[a]) ** 2 + 12 + 6 * self.noise[b]:
                return False
        before, here, after = self.sound[k - 1], self.sound[k], self.sound[k + 1]
        earlier, later = self.sound[max(k - 2, 0)], self.sound[min(k + 2, self.count - 1)]
        if self.kmh[earlier] == self.kmh[before] == 0 or self.kmh[after] == self.kmh[later] == 0:
            return False
        return self.dot(before, here, here, after) > 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def drove_past(self, k: Index) -> cython.bint:
        """Whether the vehicle drove from the sound fix before sound[k] to that one, with no time to stand."""
        if not 0 < k < self.count:
            return False
        a, b = self.sound[k - 1], self.sound[k]
        slower = min(self.kmh[a], self.kmh[b]) * self.unit / 3.6
        return self.says_moving(a) and self.says_moving(b) and self.pace(a, b) > 0.8 * slower

    @cython.cfunc
    @cython.exceptval(check=False)
    def find_wild_speeds(self, first: Index, end: Index) -> cython.void:
        """Speeds far above the movement around them, and lone zeros in the midst of it."""
        k: Index = 0
        for i in range(first, end):
            while k < self.count and self.sound[k] <= i:
                k += 1
            if self.speed[i] != OBSERVED:
                continue
            ceiling: float = 0
            for m in range(max(k - 2, 1), min(k + 2, self.count)):
                a, b = self.sound[m - 1], self.sound[m]
                seconds = self.t[b] - self.t[a]
                ceiling = max(ceiling, 1.3 * self.metres(a, b) / seconds + min(15 + seconds, 40.0))
            is_marker: cython.bint = self.kmh[i] >= MARKER_KMH and not self.unit <= 1
            if is_marker or self.kmh[i] * self.unit > 3.6 * (min(ceiling, 100.0) if ceiling > 0 else 70):
                self.speed[i] = INVALID if self.kmh[i] >= MARKER_KMH else IMPLAUSIBLE
            elif self.kmh[i] == 0 and k > 0 and self.sound[k - 1] == i and self.never_stood(k - 1):
                self.speed[i] = IMPLAUSIBLE
            elif self.kmh[i] == 0 and self.position[i] > MISSING and self.drove_past(k):
                self.speed[i] = IMPLAUSIBLE  # a receiver that has lost its place has no speed either
