# cython: infer_types=True
"""The anomaly detector: judges every position and speed, and cuts each vehicle's rows into tracks.

What no vehicle could do is found here. What is merely unlikely is for the judges, each of which weighs one
kind of fault against driving, and sees only the fixes that those before it have left.
"""

import cython
import numpy as np
from cython.cimports.libc.math import fabs, isfinite, isnan
from cython.cimports.pg_retrace.core.c_types import Doubles, Index, Ints
from cython.cimports.pg_retrace.core.clean.motion import QUIET_S, Motion
from cython.cimports.pg_retrace.core.interrupt import check

from pg_retrace.core.arrays import run_starts
from pg_retrace.core.clean import accuracy, dates, excursions, noise, speeds, spikes, stale
from pg_retrace.core.schema import Array, Cleaned, Fixes
from pg_retrace.core.verdicts import Verdict

MAX_GAP_S = 7200.0  # a longer silence ends a track, unless the setting `max_gap` says otherwise
MAX_SPEED = 100.0  # m/s

FASTEST = cython.declare(cython.double, MAX_SPEED)
OVERHANG_S = cython.declare(cython.double, 60)  # how far past its known fixes a track is extrapolated
LOOKBACK = cython.declare(Index, 32)  # the longest run of wild fixes that one track can bridge
RESTART = cython.declare(cython.int, 8)  # fewer fixes than this beyond an impossible jump are outliers
ERRATIC_BOUNCES = cython.declare(cython.int, 5)  # this many jumps out and back, each close behind the last
SHORTEST_STRIDE = cython.declare(cython.double, 200)
WORTH = cython.declare(cython.int, 4)  # of a fix to a chain

OBSERVED = cython.declare(cython.uchar, Verdict.OBSERVED)
MISSING = cython.declare(cython.uchar, Verdict.MISSING)
INVALID = cython.declare(cython.uchar, Verdict.INVALID)
NULL_ISLAND = cython.declare(cython.uchar, Verdict.NULL_ISLAND)
DUPLICATE = cython.declare(cython.uchar, Verdict.DUPLICATE)
SPIKE = cython.declare(cython.uchar, Verdict.SPIKE)
INACCURATE = cython.declare(cython.uchar, Verdict.INACCURATE)
NO_TIME = cython.declare(cython.uchar, Verdict.NO_TIME)


@cython.final
@cython.cclass
class Cleaner(Motion):
    track: Ints
    original: Ints  # the row that speaks for each row's instant
    count: Index  # of the sound rows
    stride: Doubles  # the longest step by which each row may follow another
    score: Doubles
    parent: Ints
    track_count: cython.int
    max_gap_s: float
    dates: object
    inaccurate: object
    stale: object
    excursions: object
    gauge: object
    spikes: object
    speeds: object

    def __init__(self, fixes: Fixes, points: Array, cleaned: Cleaned, max_gap_s: float) -> None:
        n, self.max_gap_s = len(points), max_gap_s
        scatter = np.zeros(n)
        shared = fixes, points, cleaned, np.empty(n, np.int32), scatter
        super().__init__(*shared)
        self.track, self.original = cleaned.track, cleaned.original
        self.stride, self.score, self.parent = np.full(n, np.inf), np.empty(n), np.empty(n, np.int32)
        self.dates, self.inaccurate = dates.Judge(*shared), accuracy.Judge(*shared)
        self.stale, self.excursions = stale.Judge(*shared), excursions.Judge(*shared)
        self.gauge = noise.Gauge(fixes.t, points, fixes.speed_kmh, 3.6, fixes.vehicle, scatter)
        self.spikes = spikes.Judge(fixes.t, points, scatter, cleaned.position)
        self.speeds = speeds.Judge(*shared)

    @cython.cfunc
    @cython.exceptval(check=False)
    def reachable(self, a: Index, b: Index) -> cython.bint:
        return (
            self.metres(a, b)
            <= min(FASTEST * (self.t[b] - self.t[a]) + 50, self.stride[b]) + 6 * self.noise[b]
        )

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_silence(self, k: Index) -> cython.bint:
        """Whether the log starts, ends or pauses just before sound[k]."""
        return not 0 < k < self.count or self.t[self.sound[k]] - self.t[self.sound[k - 1]] > self.max_gap_s

    @cython.cfunc
    @cython.exceptval(check=False)
    def drop_rejected(self) -> cython.void:
        kept = 0
        for k in range(self.count):
            if self.position[self.sound[k]] == OBSERVED:
                self.sound[kept] = self.sound[k]
                kept += 1
        self.count = kept

    @cython.cfunc
    @cython.exceptval(check=False)
    def judge_values(self, first: Index, end: Index) -> cython.void:
        """Whatever can be told from a row alone, and from rows of the same instant."""
        for i in range(first, end):
            self.original[i] = i
            if isnan(self.lon[i]) and isnan(self.lat[i]):
                self.position[i] = MISSING
            elif isnan(self.point[i, 0]):
                self.position[i] = INVALID
            elif fabs(self.lon[i]) < 1e-6 and fabs(self.lat[i]) < 1e-6:
                self.position[i] = NULL_ISLAND
            if isnan(self.kmh[i]):
                self.speed[i] = MISSING
            elif not 0 <= self.kmh[i] <= 3.6 * FASTEST:
                self.speed[i] = INVALID
            if not isfinite(self.t[i]):
                self.position[i] = self.speed[i] = NO_TIME
        self.count = 0
        i = first
        while i < end:
            best, after = i, i + 1
            while after < end and self.t[after] == self.t[i] and self.position[i] != NO_TIME:
                if self.position[after] == OBSERVED and self.better_duplicate(after, best):
                    best = after
                after += 1
            for other in range(i, after):
                self.original[other] = best
                if other != best:
                    self.position[other] = self.speed[other] = DUPLICATE
            if self.position[best] == OBSERVED:
                self.sound[self.count] = best
                self.count += 1
            i = after

    @cython.cfunc
    @cython.exceptval(check=False)
    def better_duplicate(self, challenger: Index, best: Index) -> cython.bint:
        if self.position[best] != OBSERVED:
            return True
        if self.count == 0:
            return False
        before = self.sound[self.count - 1]
        return self.reachable(before, challenger) and not self.reachable(before, best)

    @cython.cfunc
    @cython.exceptval(check=False)
    def find_erratic(self) -> cython.void:
        """Stretches that keep jumping out and back, as when a dead receiver shares the id of a live one."""
        bounces = 0
        first: Index = 0
        jump: Index = -LOOKBACK
        for k in range(1, self.count):
            a, b = self.sound[k - 1], self.sound[k]
            if self.metres(a, b) < 30 * (self.t[b] - self.t[a]) + 100 + 6 * self.noise[b]:
                continue
            if k - jump > 12:
                first, bounces = k, 0
            elif self.metres(self.sound[jump - 1], b) < self.metres(self.sound[jump - 1], a):
                bounces += 1
            if bounces >= ERRATIC_BOUNCES:
                for m in range(first, k + 1):
                    self.shorten_stride(m)
                first = k + 1
            jump = k

    @cython.cfunc
    @cython.exceptval(check=False)
    def shorten_stride(self, k: Index) -> cython.void:
        """Lets a fix follow only the nearest of those just before it, or one about as near."""
        i = self.sound[k]
        for m in range(max(k - 8, 0), k):
            self.stride[i] = min(self.stride[i], 3 * self.metres(self.sound[m], i) + SHORTEST_STRIDE)

    @cython.cfunc
    @cython.exceptval(check=False)
    def keep_longest_chain(self, first: Index, end: Index) -> cython.void:
        """Of sound[first:end], keeps the most fixes that a vehicle could have visited in turn."""
        best = first
        for k in range(first, end):
            i = self.sound[k]
            # Where streams mix, a fix that only repeats a position counts less, so that a moving one wins.
            worth = 1 if self.stride[i] == SHORTEST_STRIDE else WORTH
            self.score[k], self.parent[k] = worth, -1
            if k > first and self.score[best] > RESTART * WORTH:
                self.score[k], self.parent[k] = self.score[best] + worth - RESTART * WORTH, best
            for m in range(k - 1, max(k - 1 - LOOKBACK, first - 1), -1):
                if self.score[m] + worth > self.score[k] and self.reachable(self.sound[m], i):
                    # Of chains with as many fixes, the shorter leaves out the wild fix, not its neighbour.
                    score = self.score[m] + worth - 1e-6 * self.metres(self.sound[m], i)
                    if score > self.score[k]:
                        self.score[k], self.parent[k] = score, m
                    if m == best and (m == first or self.parent[m] == m - 1):
                        break
            if self.score[k] > self.score[best]:
                best = k
        for k in range(first, end):
            self.position[self.sound[k]] = SPIKE
        while best >= 0:
            self.position[self.sound[best]] = OBSERVED
            m = self.parent[best]
            # Fixes that lead calmly up to a lasting jump, and on from it, are sound: the track breaks there.
            if m >= 0 and best - m > 2 and self.jumps(m, best) <= 1:
                for k in range(m + 1, best):
                    self.position[self.sound[k]] = OBSERVED
            best = m

    @cython.cfunc
    @cython.exceptval(check=False)
    def jumps(self, first: Index, last: Index) -> Index:
        """How many of the steps from sound[first] to sound[last] are not ordinary ones."""
        count: Index = 0
        for k in range(first, last):
            a, b = self.sound[k], self.sound[k + 1]
            count += self.metres(a, b) > min(40 * (self.t[b] - self.t[a]) + 30, 500.0, self.stride[b])
        return count

    @cython.cfunc
    @cython.exceptval(check=False)
    def joined(self, k: Index) -> cython.bint:
        """Whether sound[k] is in the same track as the fix before it."""
        a, b = self.sound[k - 1], self.sound[k]
        return self.t[b] - self.t[a] <= self.max_gap_s and self.reachable(a, b)

    @cython.cfunc
    @cython.exceptval(check=False)
    def overhangs(self, i: Index, end: Index) -> cython.bint:
        """Whether row i is near enough to a track's end to be extrapolated. A cold start lasts longer."""
        return fabs(self.t[i] - self.t[end]) <= OVERHANG_S * (4 if self.position[i] == INACCURATE else 1)

    @cython.cfunc
    @cython.exceptval(check=False)
    def cut_tracks(self, first: Index, end: Index) -> cython.void:
        k: Index = 0
        while k < self.count:
            after = k + 1
            while after < self.count and self.joined(after):
                after += 1
            start, stop = self.sound[k], self.sound[after - 1]
            low, high = start, stop
            if after - k > 1:
                limit = self.sound[after] if after < self.count else end
                while low > first and self.track[low - 1] < 0 and self.overhangs(low - 1, start):
                    low -= 1
                while high + 1 < limit and self.overhangs(high + 1, stop):
                    high += 1
            for i in range(low, high + 1):
                if self.original[i] == i and self.position[i] != NO_TIME:
                    self.track[i] = self.track_count
            self.track_count += 1
            k = after

    @cython.cfunc
    def clean_vehicle(self, first: Index, end: Index) -> None:
        self.judge_values(first, end)
        self.dates.judge(self.count, self.max_gap_s, FASTEST)
        self.drop_rejected()
        self.inaccurate.judge(self.count)
        self.drop_rejected()
        self.stale.judge(self.count)
        self.drop_rejected()
        self.gauge.measure(self.sound[: self.count])
        measured = self.count
        self.find_erratic()
        start: Index = 0
        for k in range(1, self.count + 1):
            if self.is_silence(k):
                self.keep_longest_chain(start, k)
                start = k
        self.drop_rejected()
        self.excursions.judge(self.count)
        self.drop_rejected()
        if self.count < measured:  # the wild fixes may have hidden where the vehicle stood
            self.gauge.measure(self.sound[: self.count])
        start = 0
        for k in range(1, self.count + 1):
            if (
                k == self.count
                or not self.joined(k)
                or self.t[self.sound[k]] - self.t[self.sound[k - 1]] > QUIET_S
            ):
                self.spikes.judge(self.sound[start:k])
                start = k
        self.drop_rejected()
        self.cut_tracks(first, end)
        self.speeds.judge(first, end, self.count)


def clean(fixes: Fixes, points: Array, max_gap_s: float) -> tuple[Cleaned, Array]:
    """The verdicts, and the speeds that can be used, in m/s. `points` are the fixes as `sphere.vectors`."""
    cleaned = Cleaned.blank(len(points))
    cleaner = Cleaner(fixes, points, cleaned, max_gap_s)
    starts: cython.longlong[::1] = run_starts(fixes.vehicle)
    for v in range(starts.shape[0] - 1):
        check()
        cleaner.clean_vehicle(starts[v], starts[v + 1])
    return cleaned, cleaner.speeds.usable.base
