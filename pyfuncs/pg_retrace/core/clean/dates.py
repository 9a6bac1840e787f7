# cython: infer_types=True
"""Finds fixes with the wrong date: moved by a day, or by the 1,024 weeks of GPS, they fit into the track."""

import cython
from cython.cimports.pg_retrace.core.c_types import Index
from cython.cimports.pg_retrace.core.clean.motion import NOISE_M, QUIET_S, Motion

from pg_retrace.core.verdicts import Verdict

DAY_S = cython.declare(cython.double, 86400)
ROLLOVER_S = cython.declare(cython.double, 1024 * 7 * 86400)
STRAYS = cython.declare(Index, 3)  # so few fixes do not vouch for their date against more
ROLLOVER = cython.declare(cython.uchar, Verdict.ROLLOVER)
WRONG_DATE = cython.declare(cython.uchar, Verdict.WRONG_DATE)


@cython.final
@cython.cclass
class Judge(Motion):
    count: Index

    @cython.cfunc
    @cython.exceptval(check=False)
    def first_after(self, t: float) -> Index:
        low: Index = 0
        high: Index = self.count
        while low < high:
            middle = (low + high) // 2
            if self.t[self.sound[middle]] > t:
                high = middle
            else:
                low = middle + 1
        return low

    @cython.cfunc
    @cython.exceptval(check=False)
    def leads_to(self, k: Index, m: Index, shift: float, within_s: float, speed: float) -> cython.bint:
        """Whether sound[m] can follow sound[k], once that many seconds are added to the step."""
        a, b = self.sound[k], self.sound[m]
        seconds = self.t[b] - self.t[a] + shift
        return 0 <= seconds <= within_s and self.metres(a, b) <= speed * seconds + 2 * NOISE_M

    @cython.cfunc
    @cython.exceptval(check=False)
    def reject(self, first: Index, end: Index, verdict: cython.uchar) -> cython.void:
        for k in range(first, end):
            self.position[self.sound[k]] = verdict

    @cython.cfunc
    @cython.exceptval(check=False)
    def find_rollover(self, max_gap_s: float, fastest: float) -> cython.void:
        """A receiver that rolls over falls back for good. Late fixes amid the early ones are strays."""
        last = self.count - 1
        late = self.first_after(self.t[self.sound[last]] - ROLLOVER_S / 2)
        if late == 0:
            return
        before = self.first_after(self.t[self.sound[late]] - ROLLOVER_S) - 1
        after = self.first_after(self.t[self.sound[last]] - ROLLOVER_S)
        follows: cython.bint = before >= 0 and self.leads_to(before, late, -ROLLOVER_S, max_gap_s, fastest)
        carries_on: cython.bint = after < late and self.leads_to(last, after, ROLLOVER_S, max_gap_s, fastest)
        lates = self.count - late
        if lates < late and (follows or (carries_on and lates <= STRAYS)):
            self.reject(late, self.count, ROLLOVER)
        elif follows or carries_on or (before < 0 < after):
            self.reject(0 if follows or before < 0 else after, late, ROLLOVER)

    @cython.cfunc
    @cython.exceptval(check=False)
    def fills_hole(self, first: Index, last: Index, shift: float) -> cython.bint:
        """Whether these fixes, moved in time, are just the ones that a drive lacks."""
        after = self.first_after(self.t[self.sound[first]] + shift)
        if not 2 <= after < self.count - 1:
            return False
        earlier, a, b, later = (
            self.sound[after - 2],
            self.sound[after - 1],
            self.sound[after],
            self.sound[after + 1],
        )
        step_s = min(self.t[a] - self.t[earlier], self.t[later] - self.t[b])
        speed = 1.5 * max(self.pace(earlier, a), self.pace(b, later))
        return (
            self.t[b] - self.t[a] > 1.5 * step_s
            and self.metres(earlier, later) > NOISE_M
            and self.leads_to(after - 1, first, shift, 1.5 * step_s, speed)
            and self.leads_to(last, after, -shift, 1.5 * step_s, speed)
        )

    def judge(self, count: Index, max_gap_s: float, fastest: float) -> None:
        self.count = count
        if count < 2:
            return
        first: Index = 0
        for k in range(1, count + 1):
            if k == count or self.t[self.sound[k]] - self.t[self.sound[k - 1]] > QUIET_S:
                if self.fills_hole(first, k - 1, DAY_S) or self.fills_hole(first, k - 1, -DAY_S):
                    self.reject(first, k, WRONG_DATE)
                first = k
        self.find_rollover(max_gap_s, fastest)
