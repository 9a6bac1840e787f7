# cython: infer_types=True
"""Finds runs of fixes in the wrong place, as at a phone mast: the log leaps there and leaps back.

The log is cut into runs at its leaps. Of all ways to leave runs out, the one that costs least wins:

    a step between kept runs   its surprise
    a run of n left out        FAULT − 1 + 0.8 ln(1 + n), and FAULT more if it moves
    an absence of s seconds    s / 600, less HOMING / (1 + (leg / 300 s)²) if the vehicle rests at one spot
                               around one or two fixes, or the far point recurs, which counts again

A drive seldom ends on the spot where it began with no fix on the way, unless a leg had time for that.
"""

import cython
import numpy as np
from cython.cimports.libc.math import log1p
from cython.cimports.pg_retrace.core.c_types import Bytes, Doubles, Index, Ints
from cython.cimports.pg_retrace.core.clean.motion import FAULT, QUIET_S, Motion

from pg_retrace.core.schema import Array, Cleaned, Fixes
from pg_retrace.core.verdicts import Verdict

LEAP_M = cython.declare(cython.double, 100)
SHIFT_M = cython.declare(cython.double, 250)  # a run that is less far off still tells where the vehicle is
REST_S = cython.declare(cython.double, 120)
HOMING = cython.declare(cython.double, 8)
NEARBY = cython.declare(Index, 8)  # the runs on either side that are looked at,
COMPANY = cython.declare(Index, 32)  # and the fixes
NEVER = cython.declare(cython.double, 1e30)
SPIKE = cython.declare(cython.uchar, Verdict.SPIKE)


@cython.final
@cython.cclass
class Judge(Motion):
    """Fixes are named by their place in `sound`."""

    count: Index
    runs: Index
    start: Ints  # of each run
    is_spot: Bytes  # whether it stays in one place, and reports no speed
    total: Doubles  # the least cost up to it,
    parent: Ints  # and the run that is then kept before it

    def __init__(self, fixes: Fixes, points: Array, cleaned: Cleaned, sound: Array, noise: Array) -> None:
        super().__init__(fixes, points, cleaned, sound, noise)
        n: Index = len(points)
        self.start, self.parent = np.empty(n + 1, np.int32), np.empty(n, np.int32)
        self.is_spot, self.total = np.empty(n, np.uint8), np.empty(n)

    @cython.cfunc
    @cython.exceptval(check=False)
    def apart(self, k: Index, m: Index) -> float:
        return self.metres(self.sound[k], self.sound[m])

    @cython.cfunc
    @cython.exceptval(check=False)
    def speed_along(self, k: Index, m: Index, metres: float) -> float:
        """The higher of the speeds just before k and just after m, in the direction from k to m."""
        a, b = self.sound[k], self.sound[m]
        before, after = self.sound[max(k - 1, 0)], self.sound[min(m + 1, self.count - 1)]
        arriving = self.dot(before, a, a, b) / (self.t[a] - self.t[before] + 1e-9)
        leaving = self.dot(b, after, a, b) / (self.t[after] - self.t[b] + 1e-9)
        return max(arriving, leaving, 0.0) / (metres + 1e-9)

    @cython.cfunc
    @cython.exceptval(check=False)
    def step(self, k: Index, m: Index) -> float:
        a, b, metres = self.sound[k], self.sound[m], self.apart(k, m)
        before, after = self.sound[max(k - 1, 0)], self.sound[min(m + 1, self.count - 1)]
        # Where the steps on both sides are as fast, the vehicle is turning.
        speed = max(self.speed_along(k, m, metres), min(self.pace(before, a), self.pace(b, after), 30.0))
        return self.surprise(metres - self.blur(a, b), self.t[b] - self.t[a], speed, speed)

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_leap(self, k: Index) -> cython.bint:
        """Whether the step to fix k is long, and the steps beside it do not lead that way as fast."""
        a, b = self.sound[k - 1], self.sound[k]
        if self.dot(a, b, a, b) < max(LEAP_M, 6 * self.noise[b]) ** 2:
            return False
        metres = self.metres(a, b)
        return metres > 2 * self.speed_along(k - 1, k, metres) * (self.t[b] - self.t[a])

    @cython.cfunc
    @cython.exceptval(check=False)
    def company(self, k: Index, around: Index, radius: float) -> Index:
        """How many fixes of about that time lie at the place of fix k."""
        count: Index = 0
        for m in range(max(around - COMPANY, 0), min(around + COMPANY, self.count)):
            count += self.apart(k, m) < radius
        return count

    @cython.cfunc
    @cython.exceptval(check=False)
    def recurrence(self, r: Index, leg_s: float) -> float:
        """No receiver comes back to exactly one point, and few vehicles keep leaping to about the same."""
        here, near = self.sound[self.start[r]], 0
        for other in range(max(r - NEARBY, 0), min(r + NEARBY + 1, self.runs)):
            there = self.sound[self.start[other]]
            if other != r and self.is_copy(here, there) and self.grain(here, here) == 0:
                return HOMING
            near += self.metres(here, there) < LEAP_M
        return HOMING / 2 if near > 3 and leg_s < 360 else 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_home(self, k: Index, m: Index, radius: float) -> cython.bint:
        """Whether the vehicle stands at the place of fixes k and m, more than at that of fix k + 1."""
        home = self.company(k, k, radius) + self.company(k, m, radius)
        stands: cython.bint = (k > 0 and self.apart(k - 1, k) < radius) or (
            m + 1 < self.count and self.apart(m, m + 1) < radius
        )
        if home <= (NEARBY if stands else 2 * COMPANY):
            return False
        return home > self.company(k + 1, k, radius) + self.company(k + 1, m, radius)

    @cython.cfunc
    @cython.exceptval(check=False)
    def rests(self, k: Index, onward: Index, radius: float) -> cython.bint:
        """Whether the vehicle stays at fix k for a while in one direction of time."""
        for away in range(1, 4 * COMPANY):
            m = k + onward * away
            if not 0 <= m < self.count or self.apart(k, m) > radius:
                return False
            if onward * (self.t[self.sound[m]] - self.t[self.sound[k]]) >= REST_S:
                break
        return True

    @cython.cfunc
    @cython.exceptval(check=False)
    def home_radius(self, a: Index, out: Index, back: Index, b: Index) -> float:
        """How near two rows must be to count as one spot, beside the leaps from a and to b."""
        return min(max(min(self.metres(a, out), self.metres(back, b)) / 5, LEAP_M / 2), 1.5 * LEAP_M)

    @cython.cfunc
    @cython.exceptval(check=False)
    def absence(self, before: Index, after: Index) -> float:
        """The cost of leaving out the runs between these two."""
        k, m = self.start[before + 1] - 1, self.start[after]
        a, out, back, b = self.sound[k], self.sound[k + 1], self.sound[m - 1], self.sound[m]
        seconds, out_m, back_m = self.t[b] - self.t[a], self.metres(a, out), self.metres(back, b)
        if min(out_m, back_m) < SHIFT_M:
            return NEVER
        cost: float = seconds / 600
        spots: cython.bint = True
        for r in range(before + 1, after):
            cost += FAULT - 1 + 0.8 * log1p(self.start[r + 1] - self.start[r]) + FAULT * (not self.is_spot[r])
            spots = spots and self.is_spot[r]
        radius = self.home_radius(a, out, back, b)
        if spots and self.metres(a, b) < radius and self.is_home(k, m, radius):
            leg_s = max(self.t[out] - self.t[a], self.t[b] - self.t[back])
            recurs = self.recurrence(before + 1, leg_s)
            if recurs or (m - k <= 3 and self.rests(k, -1, radius) and self.rests(m, 1, radius)):
                return cost - HOMING / (1 + (leg_s / 300) ** 2) - recurs
        # Two leaps that do not undo each other are gaps in the log, and a drive between them is sound.
        undone: cython.bint = self.dot(a, out, back, b) < -0.8 * max(out_m, back_m) ** 2
        return cost if (undone or spots) and seconds < 2 * QUIET_S else NEVER

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_brief(self, before: Index, after: Index) -> cython.bint:
        """A few fixes in the midst of a drive are left to `spikes`, which knows more about turns."""
        k, m = self.start[before + 1] - 1, self.start[after]
        a, out, back, b = self.sound[k], self.sound[k + 1], self.sound[m - 1], self.sound[m]
        is_quick: cython.bint = self.t[b] - self.t[a] < 4.5 * min(
            self.t[out] - self.t[a], self.t[b] - self.t[back]
        )
        return m - k <= 4 and is_quick and self.metres(a, b) > self.home_radius(a, out, back, b)

    @cython.cfunc
    @cython.exceptval(check=False)
    def reject(self, r: Index) -> cython.void:
        for k in range(self.start[r], self.start[r + 1]):
            self.position[self.sound[k]] = SPIKE

    @cython.cfunc
    @cython.exceptval(check=False)
    def judge_end(self, end: Index, inward: Index) -> cython.void:
        """The log's first or last run has only one leap, and is wrong if it lies where a wrong one does."""
        if not self.is_spot[end] or self.start[end + 1] - self.start[end] > NEARBY:
            return
        for nth in range(2, min(NEARBY, self.runs)):
            k = self.start[end + inward * nth]
            if self.position[self.sound[k]] == SPIKE and self.apart(k, self.start[end]) < LEAP_M:
                self.reject(end)

    def judge(self, count: Index) -> None:
        self.count, self.runs = count, 0
        for k in range(count):
            if k == 0 or self.is_leap(k):
                self.start[self.runs], self.is_spot[self.runs] = k, True
                self.runs += 1
            r = self.runs - 1
            if self.is_spot[r]:
                self.is_spot[r] = self.apart(self.start[r], k) < 2 * LEAP_M and not self.says_moving(
                    self.sound[k]
                )
        self.start[self.runs] = count
        if self.runs < 3:
            return
        self.total[0] = 0
        for r in range(1, self.runs):
            first = self.start[r]
            self.total[r], self.parent[r] = self.total[r - 1] + self.step(first - 1, first), r - 1
            for before in range(r - 2, max(r - NEARBY // 2 - 2, -1), -1):
                cost = self.total[before] + self.absence(before, r)
                if cost < self.total[r]:
                    cost += self.step(self.start[before + 1] - 1, first)
                if cost < self.total[r]:
                    self.total[r], self.parent[r] = cost, before
        r = self.runs - 1
        while r > 0:
            for wrong in range(self.parent[r] + 1, r):
                if not self.is_brief(self.parent[r], r):
                    self.reject(wrong)
            r = self.parent[r]
        self.judge_end(0, 1)
        self.judge_end(self.runs - 1, -1)
