# cython: infer_types=True
"""Judges a vehicle's reported speeds by the movement that its sound positions show."""

import cython
from cython.cimports.libc.math import sqrt
from cython.cimports.pg_retrace.core.c_types import Bytes, Doubles, Index, Ints
from cython.cimports.pg_retrace.core.sphere import Points

from pg_retrace.core.schema import Array, Fixes
from pg_retrace.core.verdicts import Verdict

MARKER_KMH = cython.declare(cython.double, 250)  # devices send 250 to 255 for "unknown"

OBSERVED = cython.declare(cython.uchar, Verdict.OBSERVED)
INVALID = cython.declare(cython.uchar, Verdict.INVALID)
IMPLAUSIBLE = cython.declare(cython.uchar, Verdict.IMPLAUSIBLE)
WRONG_UNIT = cython.declare(cython.uchar, Verdict.WRONG_UNIT)


@cython.final
@cython.cclass
class Judge(Points):
    t: Doubles
    kmh: Doubles
    track: Ints
    speed: Bytes  # the verdicts
    sound: Ints  # the vehicle's rows with a sound position
    count: Index

    def __init__(self, fixes: Fixes, points: Array, track: Array, verdict: Array) -> None:
        self.t, self.kmh, self.point, self.track, self.speed = (
            fixes.t,
            fixes.speed_kmh,
            points,
            track,
            verdict,
        )

    def judge(self, first: Index, end: Index, sound: Ints) -> None:
        """The rows of one vehicle."""
        self.sound, self.count = sound, sound.shape[0]
        self.find_stuck_zeros()
        self.find_wrong_unit(first, end)
        self.find_wild_speeds(first, end)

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
                    if self.track[a] != self.track[b] or self.metres(a, b) < self.t[b] - self.t[a]:
                        break
                after += 1
            if after - k >= 5:
                a, b = self.sound[k], self.sound[after - 1]
                travelled: float = 0
                for m in range(k, after - 4, 4):
                    travelled += self.metres(self.sound[m], self.sound[m + 4])
                if travelled > 3 * (self.t[b] - self.t[a]) and travelled > 40 * ((after - k) // 4) + 60:
                    for i in range(a, b + 1):
                        if self.speed[i] == OBSERVED and self.kmh[i] == 0:
                            self.speed[i] = IMPLAUSIBLE
            k = max(after, k + 1)

    @cython.cfunc
    @cython.exceptval(check=False)
    def find_wrong_unit(self, first: Index, end: Index) -> cython.void:
        """Rejects all of a vehicle's speeds if nearly every step is off in the same direction."""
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
        if steps >= 8 and max(low, high) > 0.7 * steps + 0.5 * sqrt(steps):
            for i in range(first, end):
                if self.speed[i] == OBSERVED:
                    self.speed[i] = INVALID if self.kmh[i] >= MARKER_KMH else WRONG_UNIT

    @cython.cfunc
    @cython.exceptval(check=False)
    def never_stood(self, k: Index) -> cython.bint:
        """Whether both steps beside sound[k] are too long for braking or pulling away at 3 m/s²."""
        for m in range(k, k + 2):
            if not 0 < m < self.count:
                return False
            a, b = self.sound[m - 1], self.sound[m]
            if self.metres(a, b) < 1.5 * (self.t[b] - self.t[a]) ** 2 + 12:
                return False
        return True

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
            if self.kmh[i] > 3.6 * (ceiling if ceiling > 0 else 70):
                self.speed[i] = INVALID if self.kmh[i] >= MARKER_KMH else IMPLAUSIBLE
            elif self.kmh[i] == 0 and k > 0 and self.sound[k - 1] == i and self.never_stood(k - 1):
                self.speed[i] = IMPLAUSIBLE
