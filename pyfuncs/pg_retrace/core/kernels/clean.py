# cython: infer_types=True
"""The anomaly detector: judges every position and speed, and cuts each vehicle's rows into trips."""

import cython
import numpy as np
from cython.cimports.libc.math import fabs, isfinite, isnan, sqrt
from cython.cimports.pg_retrace.core.kernels.columns import Bytes, Doubles, Index, Ints
from cython.cimports.pg_retrace.core.kernels.interrupt import check

from pg_retrace.core.tables import Array, Fixes, run_starts
from pg_retrace.core.verdicts import Verdict

MAX_GAP_S = 900.0  # a longer silence ends a trip
MAX_SPEED = 100.0  # m/s

LONGEST_GAP = cython.declare(cython.double, MAX_GAP_S)
FASTEST = cython.declare(cython.double, MAX_SPEED)
OVERHANG_S = cython.declare(cython.double, 60)  # how far past its known fixes a trip is extrapolated
ROLLOVER_S = cython.declare(cython.double, 1024 * 7 * 86400)
LOOKBACK = cython.declare(Index, 32)  # the longest run of wild fixes that one trip can bridge
RESTART = cython.declare(cython.int, 8)  # fewer fixes than this beyond an impossible jump are outliers
ERRATIC_BOUNCES = cython.declare(cython.int, 5)  # this many jumps out and back, each close behind the last
MARKER_KMH = cython.declare(cython.double, 250)  # devices send 250 to 255 for "unknown"
SHORTEST_STRIDE = cython.declare(cython.double, 200)
WORTH = cython.declare(cython.int, 4)  # of a fix to a chain

OBSERVED = cython.declare(cython.uchar, Verdict.OBSERVED)
MISSING = cython.declare(cython.uchar, Verdict.MISSING)
INVALID = cython.declare(cython.uchar, Verdict.INVALID)
NULL_ISLAND = cython.declare(cython.uchar, Verdict.NULL_ISLAND)
DUPLICATE = cython.declare(cython.uchar, Verdict.DUPLICATE)
SPIKE = cython.declare(cython.uchar, Verdict.SPIKE)
FROZEN = cython.declare(cython.uchar, Verdict.FROZEN)
IMPLAUSIBLE = cython.declare(cython.uchar, Verdict.IMPLAUSIBLE)
WRONG_UNIT = cython.declare(cython.uchar, Verdict.WRONG_UNIT)
ROLLOVER = cython.declare(cython.uchar, Verdict.ROLLOVER)
NO_TIME = cython.declare(cython.uchar, Verdict.NO_TIME)


@cython.final
@cython.cclass
class Cleaner:
    t: Doubles
    lon: Doubles
    lat: Doubles
    kmh: Doubles
    point: cython.double[:, ::1]
    position: Bytes
    speed: Bytes
    trip: Ints
    original: Ints  # the row that speaks for each row's instant
    sound: Ints  # the current vehicle's rows whose position still stands
    count: Index
    stride: Doubles  # the longest step by which each row may follow another
    score: Ints
    parent: Ints
    trips: cython.int

    def __init__(self, fixes: Fixes, points: Array) -> None:
        n = len(points)
        self.t, self.lon, self.lat, self.kmh, self.point = (
            fixes.t,
            fixes.lon,
            fixes.lat,
            fixes.speed_kmh,
            points,
        )
        self.position, self.speed = np.zeros((2, n), np.uint8)
        self.stride = np.full(n, np.inf)
        self.trip, self.original, self.sound, self.score, self.parent = np.full((5, n), -1, np.int32)

    @cython.cfunc
    def metres(self, a: Index, b: Index) -> float:
        total = 0.0
        for k in range(3):
            total += (self.point[a, k] - self.point[b, k]) ** 2
        return sqrt(total)

    @cython.cfunc
    def reachable(self, a: Index, b: Index) -> cython.bint:
        return self.metres(a, b) <= min(FASTEST * (self.t[b] - self.t[a]) + 50, self.stride[b])

    @cython.cfunc
    def drop_rejected(self) -> cython.int:
        kept = 0
        for k in range(self.count):
            if self.position[self.sound[k]] == OBSERVED:
                self.sound[kept] = self.sound[k]
                kept += 1
        self.count = kept
        return 0

    @cython.cfunc
    def judge_values(self, first: Index, end: Index) -> cython.int:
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
        return 0

    @cython.cfunc
    def better_duplicate(self, challenger: Index, best: Index) -> cython.bint:
        if self.position[best] != OBSERVED:
            return True
        if self.count == 0:
            return False
        before = self.sound[self.count - 1]
        return self.reachable(before, challenger) and not self.reachable(before, best)

    @cython.cfunc
    def find_rollover(self) -> cython.int:
        """Rejects fixes that carry on from the vehicle's last one, but 1024 weeks earlier."""
        if self.count < 2:
            return 0
        last = self.sound[self.count - 1]
        for k in range(self.count):
            i = self.sound[k]
            late = self.t[i] + ROLLOVER_S - self.t[last]
            if late > LONGEST_GAP:
                break
            if late > 0 and self.metres(last, i) <= FASTEST * late + 50:
                for m in range(k, self.count):
                    if self.t[self.sound[m]] < self.t[last] - ROLLOVER_S / 2:
                        self.position[self.sound[m]] = ROLLOVER
                break
        return self.drop_rejected()

    @cython.cfunc
    def find_frozen(self) -> cython.int:
        """Runs of one position, during which the speeds or the next fix show that the vehicle moved."""
        k: Index = 0
        while k < self.count:
            first = last = self.sound[k]
            after, claimed, varied = k + 1, 0.0, False
            while after < self.count and self.metres(first, self.sound[after]) == 0:
                i = self.sound[after]
                if self.speed[i] == OBSERVED and self.kmh[i] > 5:
                    claimed += self.kmh[i] / 3.6 * min(self.t[i] - self.t[last], 60.0)
                    varied = varied or self.kmh[i] != self.kmh[last]
                last = i
                after += 1
            claims_motion = after - k > 2 and claimed > 200
            stale = claims_motion and (varied or (after == self.count and claimed > 5000))
            if after - k > 1 and after < self.count:
                following = self.sound[after]
                jump = self.metres(last, following)
                stale = stale or (claims_motion and jump > claimed / 2)
                if jump > 50 * (self.t[following] - self.t[last]) + 100 and self.reachable(first, following):
                    stale = stale or self.stays_away(first, after, jump)
            for m in range(k, after):
                i = self.sound[m]
                if stale and m > k:
                    self.position[i] = FROZEN
                if (claims_motion or (stale and m > k)) and self.speed[i] == OBSERVED:
                    self.speed[i] = FROZEN
            k = after
        return self.drop_rejected()

    @cython.cfunc
    def stays_away(self, origin: Index, k: Index, jump: float) -> cython.bint:
        """Tells a receiver that caught up from a standing one that threw a spike."""
        if k + 3 >= self.count:
            return False
        return self.metres(origin, self.sound[k + 3]) > jump / 2 and self.reachable(
            self.sound[k], self.sound[k + 3]
        )

    @cython.cfunc
    def find_erratic(self) -> cython.int:
        """Stretches that keep jumping out and back, as when two receivers share one id."""
        bounces = 0
        first: Index = 0
        jump: Index = -LOOKBACK
        for k in range(1, self.count):
            a, b = self.sound[k - 1], self.sound[k]
            if self.metres(a, b) < 30 * (self.t[b] - self.t[a]) + 100:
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
        return 0

    @cython.cfunc
    def shorten_stride(self, k: Index) -> cython.int:
        """Lets a fix follow only the nearest of those just before it, or one about as near."""
        i = self.sound[k]
        for m in range(max(k - 8, 0), k):
            self.stride[i] = min(self.stride[i], 3 * self.metres(self.sound[m], i) + SHORTEST_STRIDE)
        return 0

    @cython.cfunc
    def keep_longest_chain(self, first: Index, end: Index) -> cython.int:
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
                    self.score[k], self.parent[k] = self.score[m] + worth, m
                    if m == best:
                        break
            if self.score[k] > self.score[best]:
                best = k
        for k in range(first, end):
            self.position[self.sound[k]] = SPIKE
        while best >= 0:
            self.position[self.sound[best]] = OBSERVED
            best = self.parent[best]
        return 0

    @cython.cfunc
    def swerve(self, a: Index, i: Index, b: Index) -> float:
        """How far fix i lies from the even run between a and b, over what a vehicle and noise explain."""
        before, after = self.t[i] - self.t[a], self.t[b] - self.t[i]
        share, total = before / (before + after), 0.0
        for k in range(3):
            total += (self.point[i, k] - (1 - share) * self.point[a, k] - share * self.point[b, k]) ** 2
        by_acceleration = 55 + 1.5 * before * after  # room for a U-turn between fixes 5 s apart
        by_speed = 70 + 70 * share * after
        return sqrt(total) / max(70.0, min(by_acceleration, by_speed))

    @cython.cfunc
    def find_spikes(self) -> cython.int:
        """Rejects up to three fixes in a row that swerve, if their neighbours agree without them."""
        earlier: Index = -1
        k: Index = 1
        while k + 1 < self.count:
            before = self.sound[k - 1]
            skip: Index = 0
            if self.swerve(before, self.sound[k], self.sound[k + 1]) > 0.3:
                for length in range(1, min(4, self.count - k)):
                    after, least, rest = self.sound[k + length], 1e30, 0.0
                    for m in range(k, k + length):
                        least = min(least, self.swerve(before, self.sound[m], after))
                    if earlier >= 0:
                        rest = self.swerve(earlier, before, after)
                    if k + length + 1 < self.count:
                        rest = max(rest, self.swerve(before, after, self.sound[k + length + 1]))
                    if least > 1 and rest < min(1.0, least / 2):
                        skip = length
                        break
            for m in range(k, k + skip):
                self.position[self.sound[m]] = SPIKE
            earlier = before
            k += skip + 1
        return self.drop_rejected()

    @cython.cfunc
    def joined(self, k: Index) -> cython.bint:
        """Whether sound[k] is in the same trip as the fix before it."""
        a, b = self.sound[k - 1], self.sound[k]
        return self.t[b] - self.t[a] <= LONGEST_GAP and self.reachable(a, b)

    @cython.cfunc
    def cut_trips(self, first: Index, end: Index) -> cython.int:
        k: Index = 0
        while k < self.count:
            after = k + 1
            while after < self.count and self.joined(after):
                after += 1
            start, stop = self.sound[k], self.sound[after - 1]
            low, high = start, stop
            if after - k > 1:
                limit = self.sound[after] if after < self.count else end
                while (
                    low > first and self.trip[low - 1] < 0 and self.t[start] - self.t[low - 1] <= OVERHANG_S
                ):
                    low -= 1
                while high + 1 < limit and self.t[high + 1] - self.t[stop] <= OVERHANG_S:
                    high += 1
            for i in range(low, high + 1):
                if self.original[i] == i and self.position[i] != NO_TIME:
                    self.trip[i] = self.trips
            self.trips += 1
            k = after
        return 0

    @cython.cfunc
    def find_stuck_zeros(self) -> cython.int:
        """Runs of speed 0 during which the vehicle drove on."""
        k: Index = 0
        while k < self.count:
            after = k
            while after < self.count and self.kmh[self.sound[after]] == 0:
                if after > k:
                    a, b = self.sound[after - 1], self.sound[after]
                    if not self.joined(after) or self.metres(a, b) < self.t[b] - self.t[a]:
                        break
                after += 1
            if after - k >= 5:
                a, b = self.sound[k], self.sound[after - 1]
                travelled = 0.0
                for m in range(k, after - 4, 4):
                    travelled += self.metres(self.sound[m], self.sound[m + 4])
                if travelled > 3 * (self.t[b] - self.t[a]) and travelled > 40 * ((after - k) // 4) + 60:
                    for i in range(a, b + 1):
                        if self.speed[i] == OBSERVED and self.kmh[i] == 0:
                            self.speed[i] = IMPLAUSIBLE
            k = max(after, k + 1)
        return 0

    @cython.cfunc
    def find_wrong_unit(self, first: Index, end: Index) -> cython.int:
        """Rejects all of a vehicle's speeds if nearly every step is off in the same direction."""
        steps = low = high = 0
        anchor: Index = 0
        for k in range(1, self.count):
            a, b = self.sound[anchor], self.sound[k]
            seconds, metres = self.t[b] - self.t[a], self.metres(a, b)
            if seconds < 5:  # too short for the movement to stand out from the noise
                continue
            anchor = k
            usable = (
                self.speed[a] == OBSERVED and self.speed[b] == OBSERVED and min(self.kmh[a], self.kmh[b]) > 0
            )
            if usable and seconds <= 120 and metres > 5 * seconds + 10:
                ratio = (self.kmh[a] + self.kmh[b]) / 7.2 * seconds / metres
                steps += 1
                low += ratio < 0.8
                high += ratio > 1.5
        if steps >= 10 and (low > 0.7 * steps or high > 0.8 * steps):
            for i in range(first, end):
                if self.speed[i] == OBSERVED:
                    self.speed[i] = INVALID if self.kmh[i] >= MARKER_KMH else WRONG_UNIT
        return 0

    @cython.cfunc
    def never_stood(self, k: Index) -> cython.bint:
        """Whether the steps on both sides are too long for braking and pulling away at 3 m/s²."""
        for m in range(k, k + 2):
            a, b = self.sound[m - 1], self.sound[m]
            if self.metres(a, b) < 1.5 * (self.t[b] - self.t[a]) ** 2 + 12:
                return False
        return True

    @cython.cfunc
    def find_wild_speeds(self, first: Index, end: Index) -> cython.int:
        """Speeds far above the movement around them, and lone zeros in the midst of it."""
        k: Index = 0
        for i in range(first, end):
            while k < self.count and self.sound[k] <= i:
                k += 1
            if self.speed[i] != OBSERVED:
                continue
            ceiling = 0.0
            for m in range(max(k - 2, 1), min(k + 2, self.count)):
                a, b = self.sound[m - 1], self.sound[m]
                seconds = self.t[b] - self.t[a]
                ceiling = max(ceiling, 1.3 * self.metres(a, b) / seconds + min(15 + seconds, 40.0))
            if self.kmh[i] > 3.6 * (ceiling if ceiling > 0 else 70):
                self.speed[i] = INVALID if self.kmh[i] >= MARKER_KMH else IMPLAUSIBLE
            elif (
                self.kmh[i] == 0 and 1 < k < self.count and self.sound[k - 1] == i and self.never_stood(k - 1)
            ):
                self.speed[i] = IMPLAUSIBLE
        return 0

    @cython.cfunc
    def clean_vehicle(self, first: Index, end: Index) -> cython.int:
        self.judge_values(first, end)
        self.find_rollover()
        self.find_frozen()
        self.find_erratic()
        start: Index = 0
        for k in range(1, self.count + 1):
            if k == self.count or self.t[self.sound[k]] - self.t[self.sound[k - 1]] > LONGEST_GAP:
                self.keep_longest_chain(start, k)
                start = k
        self.drop_rejected()
        self.find_spikes()
        self.cut_trips(first, end)
        self.find_stuck_zeros()
        self.find_wrong_unit(first, end)
        return self.find_wild_speeds(first, end)


def clean(fixes: Fixes, points: Array) -> tuple[Array, Array, Array, Array]:
    """For each row: the verdicts on its position and speed, its trip or -1, and the row that it duplicates
    or else itself. `points` are the fixes as `sphere.vectors`."""
    cleaner = Cleaner(fixes, points)
    starts: cython.longlong[::1] = run_starts(fixes.vehicle)
    for v in range(starts.shape[0] - 1):
        check()
        cleaner.clean_vehicle(starts[v], starts[v + 1])
    return cleaner.position.base, cleaner.speed.base, cleaner.trip.base, cleaner.original.base
