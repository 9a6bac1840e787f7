# cython: infer_types=True
"""Tells a vehicle that stands from a feed that repeats an old position.

A reading is a position with the exact copies that follow it. If the vehicle stood, it made the step to the
next reading from rest and after the last copy. If the copies are stale, it had the whole time. So

    odds of stale = surprise(step, standing) − surprise(step, stale) + what the speeds claim + rhythm − 0.5

A feed that is stale tends to stay so. The readings are a Markov chain, in which going stale and recovering
cost half a FAULT each, and the likeliest chain wins.
"""

import cython
import numpy as np
from cython.cimports.libc.math import fabs
from cython.cimports.pg_retrace.core.c_types import Doubles, Index, Ints
from cython.cimports.pg_retrace.core.clean.motion import FAULT, NOISE_M, QUIET_S, UNBELIEVABLE, Motion

from pg_retrace.core.schema import Array, Cleaned, Fixes
from pg_retrace.core.verdicts import Verdict

RHYTHM = cython.declare(
    cython.double, 1.5
)  # for a reading as long as the next, and against one without copies
CLAIM_M = cython.declare(cython.double, 200)  # speeds that add up to this much are no noise
HELD_M = cython.declare(cython.double, 150)  # a sound device may hold a stand's position until this far on
LOOKAHEAD = cython.declare(Index, 32)
OBSERVED = cython.declare(cython.uchar, Verdict.OBSERVED)
FROZEN = cython.declare(cython.uchar, Verdict.FROZEN)


@cython.final
@cython.cclass
class Judge(Motion):
    start: Ints  # of each reading, in `sound`
    readings: Index
    lead: Doubles  # of the best chain that is stale at this reading, over the best that is not
    stale_from: Doubles  # the time from which its copies are rejected, if it is stale

    def __init__(self, fixes: Fixes, points: Array, cleaned: Cleaned, sound: Array, noise: Array) -> None:
        super().__init__(fixes, points, cleaned, sound, noise)
        n: Index = len(points)
        self.start, self.lead, self.stale_from = np.empty(n + 1, np.int32), np.empty(n), np.empty(n)

    @cython.cfunc
    @cython.exceptval(check=False)
    def first(self, r: Index) -> Index:
        return self.sound[self.start[r]]

    @cython.cfunc
    @cython.exceptval(check=False)
    def last(self, r: Index) -> Index:
        return self.sound[self.start[r + 1] - 1]

    @cython.cfunc
    @cython.exceptval(check=False)
    def onward_pace(self, r: Index) -> float:
        return self.pace(self.first(r), self.first(r + 1)) if 0 <= r < self.readings - 1 else 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def period(self, r: Index) -> float:
        """The seconds until the next reading, or 0 if this one has no copies."""
        if not 0 <= r < self.readings - 1 or self.first(r) == self.last(r):
            return 0
        return self.t[self.first(r + 1)] - self.t[self.first(r)]

    @cython.cfunc
    @cython.exceptval(check=False)
    def comes_back(self, r: Index) -> cython.bint:
        """Whether a jump soon leads back to this place: then it is the fixes in between that are wrong."""
        here = self.first(r)
        half = self.metres(here, self.first(r + 1)) / 2
        for later in range(r + 2, min(r + LOOKAHEAD, self.readings)):
            if self.metres(here, self.first(later)) < min(NOISE_M, half):
                return self.metres(here, self.first(later - 1)) > half
        return False

    @cython.cfunc
    @cython.exceptval(check=False)
    def weigh(self, r: Index) -> float:
        """The odds that a reading's copies are stale. Rejects speeds that claim a drive which never was."""
        a, b = self.first(r), self.last(r)
        is_last: cython.bint = r + 1 == self.readings
        metres = 0 if is_last else self.metres(a, self.first(r + 1))
        copies: Index = self.start[r + 1] - self.start[r] - 1
        moving: Index = 0
        claimed: float = 0
        varied: cython.bint = False
        for k in range(self.start[r] + 1, self.start[r + 1]):
            before, i = self.sound[k - 1], self.sound[k]
            pulls_away: cython.bint = i == b and self.kmh[i] < 30 and self.kmh[before] <= 5
            if self.says_moving(i) and not pulls_away:
                moving += 1
                claimed += self.kmh[i] / 3.6 * min(self.t[i] - self.t[before], 60.0)
                varied = varied or self.kmh[i] != self.kmh[before]
        self.stale_from[r] = self.t[a]
        if copies > 1 and claimed > CLAIM_M and claimed > self.grain(a, a) * 2:
            if metres <= claimed / 2:
                for k in range(self.start[r], self.start[r + 1]):
                    if self.speed[self.sound[k]] == OBSERVED:
                        self.speed[self.sound[k]] = FROZEN
            # A server may repeat the last speed of a parked vehicle, but it does not make up new ones.
            if varied or metres > claimed / 2 or (is_last and claimed > 25 * CLAIM_M):
                return UNBELIEVABLE
        if is_last:
            return RHYTHM if self.t[b] - self.t[a] < self.period(r - 1) else -UNBELIEVABLE
        if 2 * moving > copies and metres > claimed / 2:
            claim = FAULT * max(claimed - self.grain(a, self.first(r + 1)), 0.0) / NOISE_M
            return min(claim, UNBELIEVABLE) + self.weigh_step(r, metres, True)
        return self.weigh_step(r, metres, False)

    @cython.cfunc
    @cython.exceptval(check=False)
    def weigh_step(self, r: Index, metres: float, never_stood: cython.bint) -> float:
        """The odds from the step to the next reading. Also finds how many copies that step puts in doubt."""
        a, b, c = self.first(r), self.last(r), self.first(r + 1)
        period, step_s, net = self.period(r), self.t[c] - self.t[b], metres - self.blur(a, c)
        arriving, leaving = self.onward_pace(r - 1), self.onward_pace(r + 1)
        nearby = max(arriving, leaving)
        slack = 0.2 * period + min(step_s, period / 3)
        is_regular: cython.bint = (
            min(fabs(self.period(r - 1) - period), fabs(self.period(r + 1) - period)) <= slack
        )
        # A jump does not tell when the vehicle set off, so after a long stand only the last copies are stale.
        drive_s = 2 * metres / max(nearby, 5.0)
        is_abrupt: cython.bint = r > 0 and arriving > 5 + 1.5 * (self.t[a] - self.t[self.first(r - 1)])
        is_abrupt = (is_abrupt or self.says_moving(a)) and (period < QUIET_S or metres > period)
        if not (never_stood or is_abrupt or (is_regular and period < QUIET_S) or period < 1.5 * drive_s):
            self.stale_from[r] = self.t[c] - drive_s
        if net <= 0 or (metres < HELD_M and not (never_stood or is_abrupt or is_regular)):
            return -0.5
        odds = self.surprise(net, step_s, leaving if c == self.last(r + 1) else 0, nearby)
        odds -= self.surprise(net, period, nearby, nearby)
        says_standing: cython.bint = self.speed[a] == OBSERVED and not self.says_moving(a)
        if is_regular and net > 3 * step_s and not says_standing:
            odds += RHYTHM
        return -0.5 if odds > 1 and self.comes_back(r) else odds - 0.5

    def judge(self, count: Index) -> None:
        self.readings = 0
        for k in range(count):
            if k == 0 or not self.is_copy(self.sound[k - 1], self.sound[k]):
                self.start[self.readings] = k
                self.readings += 1
        self.start[self.readings] = count
        if self.readings == count:
            return
        switch = FAULT / 2
        lead = -switch
        for r in range(self.readings):
            lead = min(max(lead, -switch), switch)
            lead += self.weigh(r) if self.start[r + 1] - self.start[r] > 1 else -RHYTHM
            self.lead[r] = lead
        needed: float = 0
        for r in range(self.readings - 1, -1, -1):
            needed = -switch if self.lead[r] > needed else switch
            for k in range(self.start[r] + 1, self.start[r + 1] if needed < 0 else 0):
                i = self.sound[k]
                if self.t[i] > self.stale_from[r]:
                    self.position[i] = FROZEN
                    if self.speed[i] == OBSERVED:
                        self.speed[i] = FROZEN
