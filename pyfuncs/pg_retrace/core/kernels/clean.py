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
NOISE_M = cython.declare(cython.double, 70)  # a fix that is off by less is never a spike
UNKNOWN_UNREST = cython.declare(cython.double, 30)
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
    @cython.exceptval(check=False)
    def metres(self, a: Index, b: Index) -> float:
        total: float = 0
        for k in range(3):
            total += (self.point[a, k] - self.point[b, k]) ** 2
        return sqrt(total)

    @cython.cfunc
    @cython.exceptval(check=False)
    def reachable(self, a: Index, b: Index) -> cython.bint:
        return self.metres(a, b) <= min(FASTEST * (self.t[b] - self.t[a]) + 50, self.stride[b])

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_silence(self, k: Index) -> cython.bint:
        """Whether the log starts, ends or pauses just before sound[k]."""
        return not 0 < k < self.count or self.t[self.sound[k]] - self.t[self.sound[k - 1]] > LONGEST_GAP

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
    def find_rollover(self) -> cython.void:
        """Rejects fixes that carry on from the vehicle's last one, but 1024 weeks earlier."""
        if self.count < 2:
            return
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
        self.drop_rejected()

    @cython.cfunc
    @cython.exceptval(check=False)
    def find_frozen(self) -> cython.void:
        """Runs of one position, during which the speeds show that the vehicle moved.

        A jump after a run is no proof alone: it does not tell when the vehicle set off.
        """
        k: Index = 0
        while k < self.count:
            first = last = self.sound[k]
            after = k + 1
            varied: cython.bint = False
            claimed: float = 0
            while after < self.count and self.metres(first, self.sound[after]) == 0:
                i = self.sound[after]
                if self.speed[i] == OBSERVED and self.kmh[i] > 5:
                    claimed += self.kmh[i] / 3.6 * min(self.t[i] - self.t[last], 60.0)
                    varied = varied or self.kmh[i] != self.kmh[last]
                last = i
                after += 1
            claims_motion: cython.bint = after - k > 2 and claimed > 200
            stale: cython.bint = claims_motion and (varied or (after == self.count and claimed > 5000))
            if claims_motion and after < self.count:
                stale = stale or self.metres(last, self.sound[after]) > claimed / 2
            for m in range(k, after):
                i = self.sound[m]
                if stale and m > k:
                    self.position[i] = FROZEN
                if claims_motion and self.speed[i] == OBSERVED:
                    self.speed[i] = FROZEN
            k = after
        self.drop_rejected()

    @cython.cfunc
    @cython.exceptval(check=False)
    def find_erratic(self) -> cython.void:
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
                    self.score[k], self.parent[k] = self.score[m] + worth, m
                    if m == best:
                        break
            if self.score[k] > self.score[best]:
                best = k
        for k in range(first, end):
            self.position[self.sound[k]] = SPIKE
        while best >= 0:
            self.position[self.sound[best]] = OBSERVED
            m = self.parent[best]
            # Fixes that lead calmly up to a lasting jump, or on from it, are sound: the trip breaks there.
            if m >= 0 and best - m > 2 and (self.is_calm(m, best - 1) or self.is_calm(m + 1, best)):
                for k in range(m + 1, best):
                    self.position[self.sound[k]] = OBSERVED
            best = m

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_calm(self, first: Index, last: Index) -> cython.bint:
        """Whether every step from sound[first] to sound[last] is an ordinary one."""
        for k in range(first, last):
            a, b = self.sound[k], self.sound[k + 1]
            if self.metres(a, b) > min(40 * (self.t[b] - self.t[a]) + 30, 500.0, self.stride[b]):
                return False
        return True

    @cython.cfunc
    @cython.exceptval(check=False)
    def swerve(self, a: Index, i: Index, b: Index, unrest: float) -> float:
        """How far fix i lies from the even run between a and b, over what a vehicle and noise explain.

        `unrest` is by how much the velocity changes at a and b, in m/s. A calm run leaves less room.
        """
        before, after = self.t[i] - self.t[a], self.t[b] - self.t[i]
        share: float = before / (before + after)
        squared: float = 0
        ahead: float = 0
        chord: float = 0
        for k in range(3):
            step, span = self.point[i, k] - self.point[a, k], self.point[b, k] - self.point[a, k]
            squared, ahead, chord = squared + step * step, ahead + step * span, chord + span * span
        late: float = squared - 2 * share * ahead + share * share * chord
        if late < (NOISE_M / 4) ** 2:
            return 0
        leeway: float = share * after  # seconds
        by_acceleration = 30 + 1.5 * before * after + leeway * min(unrest, 10.0)
        late /= max(NOISE_M, min(by_acceleration, 70 + 70 * leeway)) ** 2
        if max(before, after) > max(35.0, 2 * min(before, after)):  # a long gap may hide any turn
            return sqrt(late)
        # A wait only moves a fix along the line, whereas a turn shows in the steps around it.
        share = min(max(ahead / (chord + 1e-9), 0.0), 1.0)
        aside: float = squared - 2 * share * ahead + share * share * chord
        aside /= max(NOISE_M, 30 + 0.2 * sqrt(chord) + leeway * (2 * unrest + 0.35 * leeway)) ** 2
        return sqrt(max(late, aside))

    @cython.cfunc
    @cython.exceptval(check=False)
    def change(self, a: Index, b: Index, c: Index) -> float:
        """Between the velocities from a to b and from b to c."""
        total: float = 0
        for k in range(3):
            total += (
                (self.point[c, k] - self.point[b, k]) / (self.t[c] - self.t[b])
                - (self.point[b, k] - self.point[a, k]) / (self.t[b] - self.t[a])
            ) ** 2
        return sqrt(total)

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_spike(self, earlier: Index, before: Index, k: Index, end: Index) -> cython.bint:
        """Whether all of sound[k:end] swerve, and their neighbours agree without them."""
        after = self.sound[end]
        rest, unrest_before, unrest_after = 0.0, -1.0, -1.0
        if not self.is_silence(end + 1):
            later = self.sound[end + 1]
            rest = self.swerve(before, after, later, UNKNOWN_UNREST)
            if rest > 0.5 and end + 2 < self.count:  # that fix may be the next spike
                other = self.swerve(before, after, self.sound[end + 2], UNKNOWN_UNREST)
                if other < 0.3:
                    rest, later = other, self.sound[end + 2]
            unrest_after = self.change(before, after, later)
        if earlier >= 0 and self.t[before] - self.t[earlier] <= LONGEST_GAP:
            rest = max(rest, self.swerve(earlier, before, after, UNKNOWN_UNREST))
            unrest_before = self.change(earlier, before, after)
        if min(unrest_before, unrest_after) < 0:  # at the end of a log, the other side speaks for both
            unrest_before = unrest_after = max(unrest_before, unrest_after)
        least = 1e30
        for m in range(k, end):
            share = (self.t[self.sound[m]] - self.t[before]) / (self.t[after] - self.t[before])
            unrest = (1 - share) * unrest_before + share * unrest_after
            least = min(
                least, self.swerve(before, self.sound[m], after, unrest if unrest >= 0 else UNKNOWN_UNREST)
            )
        return least > 1 and rest < min(1.0, least / 2)

    @cython.cfunc
    @cython.exceptval(check=False)
    def find_spikes(self) -> cython.void:
        """Rejects up to three fixes in a row."""
        earlier: Index = -1
        k: Index = 1
        while k + 1 < self.count:
            before = self.sound[k - 1]
            skip: Index = 0
            if self.swerve(before, self.sound[k], self.sound[k + 1], 0) > 0.4:
                for length in range(1, min(4, self.count - k)):
                    if self.is_spike(earlier, before, k, k + length):
                        skip = length
                        break
            for m in range(k, k + skip):
                self.position[self.sound[m]] = SPIKE
            earlier = before
            k += skip + 1
        self.drop_rejected()

    @cython.cfunc
    @cython.exceptval(check=False)
    def judge_end(self, k: Index, inward: Index) -> cython.void:
        """A log's first or last fix is a spike if it alone disturbs four fixes in quick succession."""
        if 0 <= k < self.count and 0 <= k + 3 * inward < self.count:
            end, second = self.sound[k], self.sound[k + inward]
            third, fourth = self.sound[k + 2 * inward], self.sound[k + 3 * inward]
            if inward < 0:
                outer, inner = self.swerve(third, second, end, 10), self.swerve(fourth, third, second, 10)
            else:
                outer, inner = self.swerve(end, second, third, 10), self.swerve(second, third, fourth, 10)
            if fabs(self.t[fourth] - self.t[end]) <= 90 and outer > 0.7 and inner < outer / 4:
                ratio = (self.t[end] - self.t[second]) / (self.t[second] - self.t[third])
                expected = ratio * self.metres(second, third)  # a corner bends a step, but keeps its length
                if fabs(self.metres(end, second) - expected) > 0.3 * expected:
                    self.position[end] = SPIKE

    @cython.cfunc
    @cython.exceptval(check=False)
    def joined(self, k: Index) -> cython.bint:
        """Whether sound[k] is in the same trip as the fix before it."""
        a, b = self.sound[k - 1], self.sound[k]
        return self.t[b] - self.t[a] <= LONGEST_GAP and self.reachable(a, b)

    @cython.cfunc
    @cython.exceptval(check=False)
    def cut_trips(self, first: Index, end: Index) -> cython.void:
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
                    if not self.joined(after) or self.metres(a, b) < self.t[b] - self.t[a]:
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
            if self.is_silence(m):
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

    @cython.cfunc
    @cython.exceptval(check=False)
    def clean_vehicle(self, first: Index, end: Index) -> cython.void:
        self.judge_values(first, end)
        self.find_rollover()
        self.find_frozen()
        self.find_erratic()
        start: Index = 0
        for k in range(1, self.count + 1):
            if self.is_silence(k):
                self.keep_longest_chain(start, k)
                start = k
        self.drop_rejected()
        self.find_spikes()
        for k in range(self.count + 1):
            if self.is_silence(k):
                self.judge_end(k - 1, -1)
                self.judge_end(k, 1)
        self.drop_rejected()
        self.cut_trips(first, end)
        self.find_stuck_zeros()
        self.find_wrong_unit(first, end)
        self.find_wild_speeds(first, end)


def clean(fixes: Fixes, points: Array) -> tuple[Array, Array, Array, Array]:
    """For each row: the verdicts on its position and speed, its trip or -1, and the row that it duplicates
    or else itself. `points` are the fixes as `sphere.vectors`."""
    cleaner = Cleaner(fixes, points)
    starts: cython.longlong[::1] = run_starts(fixes.vehicle)
    for v in range(starts.shape[0] - 1):
        check()
        cleaner.clean_vehicle(starts[v], starts[v + 1])
    return cleaner.position.base, cleaner.speed.base, cleaner.trip.base, cleaner.original.base
