# cython: infer_types=True
"""Finds fixes that are too coarse to use: the receiver says so, or it is still finding itself."""

import cython
from cython.cimports.libc.math import exp, log
from cython.cimports.pg_retrace.core.c_types import Index
from cython.cimports.pg_retrace.core.clean.motion import NOISE_M, QUIET_S, Motion

from pg_retrace.core.verdicts import Verdict

COARSE_M = cython.declare(cython.double, 50)  # a better stated accuracy is good enough
DOUBT_PER_S = cython.declare(
    cython.double, 2
)  # metres by which a restored position errs, for a second of gap
LOOKAHEAD = cython.declare(Index, 600)  # fixes
ASLEEP_S = cython.declare(cython.double, 120)  # after such a silence a receiver may start cold,
SETTLING_S = cython.declare(cython.double, 240)  # and take this long to find itself
OBSERVED = cython.declare(cython.uchar, Verdict.OBSERVED)
INACCURATE = cython.declare(cython.uchar, Verdict.INACCURATE)


@cython.final
@cython.cclass
class Judge(Motion):
    count: Index

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_better(self, witness: Index, i: Index) -> cython.bint:
        return 0 < 3 * self.accuracy[witness] <= self.accuracy[i]

    @cython.cfunc
    @cython.exceptval(check=False)
    def outdoes(self, witness: Index, i: Index) -> cython.bint:
        """Whether a better fix says more about the place: it is near in time, or fix i shows no movement."""
        is_recent: cython.bint = DOUBT_PER_S * abs(self.t[i] - self.t[witness]) < self.accuracy[i] - NOISE_M
        return is_recent or self.metres(witness, i) < 2 * self.accuracy[i]

    @cython.cfunc
    @cython.exceptval(check=False)
    def strays_from(self, witness: Index, k: Index) -> cython.bint:
        """Whether the k-th fix is just one of the wildest among those that scatter around a better one."""
        if self.metres(witness, self.sound[k]) < 6 * self.accuracy[self.sound[k]]:
            for m in range(k + 1, min(k + 4, self.count)):
                if self.is_better(witness, self.sound[m]) and self.outdoes(witness, self.sound[m]):
                    return True
        return self.metres(witness, self.sound[k]) < 3 * self.accuracy[self.sound[k]]

    @cython.cfunc
    @cython.exceptval(check=False)
    def find_stated(self) -> cython.void:
        good: Index = -1  # the last fix that was good enough
        for k in range(self.count):
            i = self.sound[k]
            if not self.accuracy[i] > (COARSE_M if good >= 0 else COARSE_M / 2):
                good = i if self.accuracy[i] > 0 else good
            elif (
                good >= 0 and self.is_better(good, i) and (self.outdoes(good, i) or self.strays_from(good, k))
            ):
                self.position[i] = INACCURATE
            else:
                for m in range(k + 1, min(k + LOOKAHEAD, self.count)):
                    later = self.sound[m]
                    if self.t[later] - self.t[i] > 2 * QUIET_S:
                        break
                    if self.is_better(later, i):
                        if self.outdoes(later, i):
                            self.position[i] = INACCURATE
                        break

    @cython.cfunc
    @cython.exceptval(check=False)
    def first_rest(self, first: Index) -> Index:
        """The end of the ten seconds in which a dense log moves least before it moves on, or -1."""
        since, rest, least, most = first, -1, 1e30, 0.0
        for k in range(first + 1, min(first + LOOKAHEAD, self.count)):
            before, i = self.sound[k - 1], self.sound[k]
            if self.t[i] - self.t[before] > 20 or self.t[i] - self.t[self.sound[first]] > SETTLING_S:
                break
            while self.t[i] - self.t[self.sound[since + 1]] >= 10:
                since += 1
            if self.t[i] - self.t[self.sound[since]] >= 10:
                pace = self.pace(self.sound[since], i)
                if self.says_moving(i) or (pace > 1.5 * least + 3 and self.kmh[i] != 0):
                    break
                most = max(most, pace)
                if pace < least + 0.5:
                    rest, least = k, min(least, pace)
        return rest if least < 0.3 * most else -1

    @cython.cfunc
    @cython.exceptval(check=False)
    def decays(self, first: Index, rest: Index) -> cython.bint:
        """Whether the fixes near the place of rest along a line, by the same share each second.

        No vehicle brakes like that. The rate is that of the first three quarters of the way.
        """
        start, place = self.sound[first], self.sound[rest]
        off, k = self.metres(start, place), first
        while self.metres(self.sound[k], place) > off / 4:
            k += 1
        rate = log(off / (self.metres(self.sound[k], place) + 1e-9)) / (self.t[self.sound[k]] - self.t[start])
        missed: float = 0
        for m in range(first + 1, rest):
            i = self.sound[m]
            share = exp(-rate * (self.t[i] - self.t[start]))
            if share < 0.03:
                break
            squared = self.dot(place, i, place, i) - 2 * share * self.dot(place, i, place, start)
            missed += (squared + (share * off) ** 2) / (9 + 0.008 * off) ** 2 - 1
        return off > 4 * COARSE_M and missed < 0 and k > first + 1 and rest > k + 1

    @cython.cfunc
    @cython.exceptval(check=False)
    def find_cold_start(self, first: Index) -> cython.void:
        """Fixes that close in on a place of rest while the speed is 0, or as an error decays."""
        rest = self.first_rest(first)
        if rest < 0:
            return
        start, place = self.sound[first], self.sound[rest]
        off = self.metres(start, place)
        if not COARSE_M < off < 100 * COARSE_M:
            return
        zeros: Index = 0
        for k in range(first, rest):
            i = self.sound[k]
            if self.says_moving(i):
                return
            zeros += self.speed[i] == OBSERVED
        speeds_work: cython.bint = False
        for k in range(max(first - LOOKAHEAD, 0), min(rest + LOOKAHEAD, self.count)):
            i = self.sound[k]
            speeds_work = speeds_work or (self.says_moving(i) and self.t[i] - self.t[place] < QUIET_S)
        # One that was elsewhere a few minutes ago has driven here, and may well be braking.
        before = self.sound[max(first - 1, 0)]
        has_driven: cython.bint = (
            0 < self.t[start] - self.t[before] < QUIET_S and self.metres(before, place) > off / 2
        )
        if (speeds_work and zeros == rest - first) or (not has_driven and self.decays(first, rest)):
            for k in range(first, rest):
                if self.metres(self.sound[k], place) <= NOISE_M:
                    break
                self.position[self.sound[k]] = INACCURATE

    def judge(self, count: Index) -> None:
        self.count = count
        self.find_stated()
        for k in range(count):
            if k == 0 or self.t[self.sound[k]] - self.t[self.sound[k - 1]] > ASLEEP_S:
                self.find_cold_start(k)
