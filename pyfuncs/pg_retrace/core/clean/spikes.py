# cython: infer_types=True
"""Finds spikes: of all ways to leave out fixes that lie far off the track, it takes the likeliest.

Costs are minus log densities. A fix that is kept pays for how far it is from where the two kept before it
were heading. A fix that is left out pays for being rare, and for how far it was thrown:

    kept      min(ln(ab) + 1.64 (ln(1 + e²/a²) + ln(1 + f²/b²)),  JUMP + ln(1 + e² + f² + ab))
    left out  RARITY + ln d², if d is beyond the receiver's noise and what braking and turning explain

e and f are its misses along the way and across it. Their scales a and b, of Student's t with 2.3 degrees,
grow with the step's time and the speed. d is its distance from an even run between the kept fixes around it.
"""

import cython
import numpy as np
from cython.cimports.libc.math import logf, sqrt
from cython.cimports.pg_retrace.core.c_types import Bytes, Doubles, Index, Ints

from pg_retrace.core.schema import Array
from pg_retrace.core.verdicts import Verdict

NOISE_M = cython.declare(cython.double, 70)  # a fix that is off by less is never a spike
RARITY = cython.declare(cython.double, 6.7)  # the cost of a spike
AT_END = cython.declare(cython.double, 0.6)  # on top of that for a first or last fix, which has one witness
JUMP = cython.declare(cython.double, 6)  # of a lasting jump, which leaving a fix out must not make cheaper
STRIDES = cython.declare(Index, 4)  # from one kept fix to the next: up to three in a row are left out
START = cython.declare(Index, STRIDES)  # in place of a stride: the fix is the first that is kept
NEVER = cython.declare(cython.double, 1e30)
SPIKE = cython.declare(cython.uchar, Verdict.SPIKE)


@cython.final
@cython.cclass
class Judge:
    """Fixes are named by their place in a track. Strides count the fixes left out, from 0."""

    t: Doubles
    point: cython.double[:, ::1]
    noise: Doubles
    verdict: Bytes
    row: cython.p_int
    toll: cython.double[:, ::1]  # for each fix and each stride to it: the cost of the fixes left out,
    total: cython.double[:, ::1]  # the least cost so far,
    before: cython.uchar[:, ::1]  # and the stride before that one
    contested: Bytes  # for each fix: whether its cost depends on what is left out

    def __init__(self, t: Array, points: Array, noise: Array, verdict: Array) -> None:
        self.t, self.point, self.noise, self.verdict = t, points, noise, verdict
        n: Index = len(t)
        self.toll, self.total = np.empty((n, STRIDES)), np.empty((n, STRIDES + 1))
        self.before, self.contested = np.empty((n, STRIDES), np.uint8), np.empty(n + 1, np.uint8)

    @cython.cfunc
    @cython.exceptval(check=False)
    def left_out(self, i: Index, a: Index, b: Index) -> float:
        """The cost of fix i as a spike, by how far it lies from the even run through a and b."""
        i, a, b = self.row[i], self.row[a], self.row[b]
        before, after = self.t[i] - self.t[a], self.t[b] - self.t[i]
        share = before / (before + after)
        squared: float = 0
        for k in range(3):
            step, span = self.point[i, k] - self.point[a, k], self.point[b, k] - self.point[a, k]
            squared += (step - share * span) ** 2
        # Within what ordinary braking and turning explain, a fix is not even suspected.
        explained = max(NOISE_M, 5 * self.noise[i], min(0.7 * abs(before * after), 48 * abs(share * after)))
        return RARITY + logf(squared) if squared > explained * explained else NEVER

    @cython.cfunc
    @cython.exceptval(check=False)
    def kept(self, a: Index, b: Index, c: Index) -> float:
        """The cost of fix c after a and b. If a is b, there is no velocity to go by."""
        a, b, c = self.row[a], self.row[b], self.row[c]
        last_s, seconds = self.t[b] - self.t[a], self.t[c] - self.t[b]
        last: float = 0
        step: float = 0
        ahead: float = 0
        for k in range(3):
            old, new = self.point[b, k] - self.point[a, k], self.point[c, k] - self.point[b, k]
            last, step, ahead = last + old * old, step + new * new, ahead + old * new
        if a == b:
            scale = (9 + 6.3 * seconds) ** 2
            return logf(scale) + 3.3 * logf(1 + step / scale)
        last = sqrt(last) + 1e-9
        ahead /= last
        speed, apart = last / last_s, (last_s + seconds) / 2
        free_s = seconds * apart / (apart + 17)  # for how long the velocity may have been another
        unrest = 4.5 * (1 + seconds / last_s) + 6.3 * free_s  # from noise, and from pulling away
        along = unrest + 0.3 * min(speed, 20.0) * free_s
        across = 0.44 * unrest + 0.08 * min(speed, 30.0) * free_s
        late, aside = (ahead - speed * seconds * 86 / (86 + apart)) ** 2, abs(step - ahead * ahead)
        cost = logf(along * across) + 1.64 * (logf(1 + late / along**2) + logf(1 + aside / across**2))
        return min(cost, JUMP + logf(1 + late + aside + along * across))

    @cython.cfunc
    @cython.exceptval(check=False)
    def end_left_out(self, end: Index, inward: Index) -> float:
        """The cost of the first or last fix as a spike. A corner bends a step, but keeps its length."""
        i, a, b = self.row[end], self.row[end + inward], self.row[end + 2 * inward]
        outer: float = 0
        inner: float = 0
        for k in range(3):
            outer += (self.point[i, k] - self.point[a, k]) ** 2
            inner += (self.point[a, k] - self.point[b, k]) ** 2
        expected = sqrt(inner) * (self.t[i] - self.t[a]) / (self.t[a] - self.t[b])
        if abs(sqrt(outer) - expected) <= 0.3 * expected:
            return NEVER
        return AT_END + self.left_out(end, end + inward, end + 2 * inward)

    @cython.cfunc
    @cython.exceptval(check=False)
    def suspect(self, n: Index) -> cython.bint:
        """Sets the tolls, and tells whether any stride leaves a fix out."""
        found: cython.bint = False
        for c in range(n):
            self.toll[c, 0] = 0
            for stride in range(1, STRIDES):
                b = c - stride - 1
                cost: float = 0 if b >= 0 else NEVER
                i = c - 1
                while cost < NEVER and i > b:
                    cost += self.left_out(i, b, c)
                    i -= 1
                self.toll[c, stride] = cost
                if cost < NEVER:
                    found = True
                    for i in range(b + 1, c + 2):
                        self.contested[i] = True
        return found

    @cython.cfunc
    @cython.exceptval(check=False)
    def add_up(self, n: Index, without_first: float) -> cython.void:
        for c in range(n):
            self.total[c, START] = 0 if c == 0 else without_first if c == 1 else NEVER
            for stride in range(STRIDES):
                b, self.total[c, stride] = c - stride - 1, NEVER
                if b < 0 or self.toll[c, stride] >= NEVER:
                    continue
                for earlier in range(STRIDES + 1):
                    cost: float = self.total[b, earlier] + self.toll[c, stride]
                    if cost < NEVER and self.contested[c]:
                        cost += self.kept(b if earlier == START else b - earlier - 1, b, c)
                    if cost < self.total[c, stride]:
                        self.total[c, stride], self.before[c, stride] = cost, earlier

    def judge(self, rows: Ints) -> None:
        """Marks the spikes among the rows of one track."""
        n: Index = rows.shape[0]
        if n < 3:
            return
        self.row = cython.address(rows[0])
        self.contested[: n + 1] = False
        without_first = self.end_left_out(0, 1) if n > 3 else NEVER
        without_last = self.end_left_out(n - 1, -1) if n > 3 else NEVER
        if not self.suspect(n) and min(without_first, without_last) >= NEVER:
            return
        if without_first < NEVER:
            self.contested[:4] = True
        self.contested[n - 1] = True
        self.add_up(n, without_first)
        at: Index = n - 1
        stride: Index = 0
        lowest = NEVER
        for last in range(n - 2, n):
            for s in range(STRIDES):
                cost: float = self.total[last, s] + (without_last if last < n - 1 else 0)
                if cost < lowest:
                    at, stride, lowest = last, s, cost
        if not lowest < NEVER:  # absurd times have made every cost infinite, and there is no way back
            return
        if at < n - 1:
            self.verdict[rows[n - 1]] = SPIKE
        while stride != START:
            for i in range(at - stride, at):
                self.verdict[rows[i]] = SPIKE
            at, stride = at - stride - 1, self.before[at, stride]
        if at > 0:
            self.verdict[rows[0]] = SPIKE
