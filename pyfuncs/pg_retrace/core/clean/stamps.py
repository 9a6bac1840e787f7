# cython: infer_types=True
"""Re-times fixes whose stamps are bunched: they have lost their seconds, or tell when a buffer arrived.

No vehicle could have driven such a bunch as it is stamped, but it fits the time beside it. Its fixes are
spread evenly over that time, as a device takes them, in the order that makes the shortest way.
"""

import cython
from cython.cimports.libc.math import INFINITY, fmod
from cython.cimports.pg_retrace.core.c_types import Doubles, Index
from cython.cimports.pg_retrace.core.clean.motion import NOISE_M, Motion
from cython.cimports.pg_retrace.core.interrupt import check

MINUTE_S = cython.declare(cython.double, 60)
HASTE = cython.declare(cython.double, 2.5)  # a bunch comes so much faster than the vehicle and its log
SLOWEST_UPLOAD_S = cython.declare(cython.double, 4)  # for a fix
MOST_ORDERED = cython.declare(
    Index, 1024
)  # ordering takes quadratic time, so a larger bunch stays as it came


@cython.final
@cython.cclass
class Timer(Motion):
    """Fixes are named by their place in `sound`, and a bunch by its first fix and its end."""

    count: Index
    time: Doubles  # the result, for each row

    @cython.cfunc
    @cython.exceptval(check=False)
    def apart(self, k: Index, m: Index) -> float:
        """0 if either fix is beyond the log."""
        return self.metres(self.sound[k], self.sound[m]) if min(k, m) >= 0 and max(k, m) < self.count else 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def step_s(self, k: Index) -> float:
        """From the stamp before fix k to its own."""
        return self.t[self.sound[k]] - self.t[self.sound[k - 1]] if 0 < k < self.count else INFINITY

    @cython.cfunc
    @cython.exceptval(check=False)
    def ties(self, k: Index, direction: Index) -> Index:
        """How many fixes from k on, in that direction, have its stamp."""
        n: Index = 1
        while self.step_s(k + direction * n + (direction < 0)) == 0:
            n += 1
        return n

    @cython.cfunc
    @cython.exceptval(check=False)
    def relocate(self, k: Index, first: Index, last: Index, before: Index, after: Index) -> cython.void:
        """Moves fix k to where it makes the least detour on the way from `before` over first to last."""
        row = self.sound[k]
        for m in range(k, last):
            self.sound[m] = self.sound[m + 1]
        self.sound[last] = row
        place, least = last, INFINITY
        for m in range(first, last + 1):
            a, b = (m - 1 if m > first else before), (m if m < last else after)
            detour = self.apart(a, last) + self.apart(last, b) - self.apart(a, b)
            if detour < least:
                place, least = m, detour
        for m in range(last, place, -1):
            self.sound[m] = self.sound[m - 1]
        self.sound[place] = row

    @cython.cfunc
    @cython.exceptval(check=False)
    def put_in_order(self, first: Index, end: Index, before: Index, after: Index) -> cython.void:
        """A short way between the fixes `before` and `after`, which may be -1.

        The fix that is farthest from those on the way goes in next.
        """
        if end - first > MOST_ORDERED:
            return
        away = cython.declare(cython.double[1024])
        for k in range(first, end):
            away[k - first] = self.apart(k, max(before, after) if max(before, after) >= 0 else first)
        for k in range(first, end):
            farthest = k
            for m in range(k, end):
                farthest = m if away[m - first] > away[farthest - first] else farthest
            row = self.sound[farthest]
            self.sound[farthest], self.sound[k], away[farthest - first] = self.sound[k], row, away[k - first]
            for m in range(k + 1, end):
                away[m - first] = min(away[m - first], self.apart(k, m))
            self.relocate(k, first, k, before, after)
        # An early choice may have put a fix on the wrong side of a hairpin.
        for k in range(2 * (end - first)):
            self.relocate(first + k // 2, first, end - 1, before, after)

    @cython.cfunc
    @cython.exceptval(check=False)
    def spread(self, first: Index, end: Index, start: float, step_s: float) -> cython.void:
        for k in range(first, end):
            self.time[self.sound[k]] = start + (k - first) * step_s

    @cython.cfunc
    @cython.exceptval(check=False)
    def extent(self, first: Index, end: Index) -> float:
        farthest: float = 0
        for k in range(first + 1, end):
            farthest = max(farthest, self.apart(first, k))
        return farthest

    @cython.cfunc
    @cython.exceptval(check=False)
    def mend_minute(self, first: Index, end: Index) -> cython.bint:
        """Fixes of one stamp, if it and those beside it are whole minutes."""
        stamp, n = self.t[self.sound[first]], end - first
        earlier = self.ties(first - 1, -1) if self.step_s(first) == MINUTE_S else 0
        later = self.ties(end, 1) if self.step_s(end) == MINUTE_S else 0
        if fmod(stamp, MINUTE_S) != 0 or earlier + later == 0:
            return False
        # Otherwise they are duplicates: of one place, or with a wild one among them.
        extent = self.extent(first, end)
        if extent > 70 * MINUTE_S or (extent < 2 * NOISE_M and (extent == 0 or n < 3)):
            return False
        if n == 2 and max(earlier, later) < 2:
            detour = min(
                self.apart(first - 1, first) + self.apart(first + 1, end),
                self.apart(first - 1, first + 1) + self.apart(first, end),
            )
            if not (earlier and later) or detour + extent > 1.5 * self.apart(first - 1, end):
                return False
        nearest: Index = end if later else -1
        for k in range(end, end + min(later, MOST_ORDERED)):
            if self.apart(first, k) < self.apart(first, nearest):
                nearest = k
        self.put_in_order(first, end, first - 1 if earlier else -1, nearest)
        # A log's first and last minute are only partly filled.
        step_s = MINUTE_S / (n if earlier and later else max(n, earlier, later))
        self.spread(first, end, stamp if earlier else stamp + MINUTE_S - n * step_s, step_s)
        if earlier == 1 and self.step_s(first - 1) > MINUTE_S:
            self.time[self.sound[first - 1]] = stamp - step_s
        return True

    @cython.cfunc
    @cython.exceptval(check=False)
    def mend_upload(self, first: Index, end: Index, max_gap_s: float) -> cython.bint:
        """Fixes that follow a silence in haste."""
        n, arrived = end - first, self.t[self.sound[first]]
        silence_s, stamped_s = self.step_s(first), self.t[self.sound[end - 1]] - arrived
        # Two pairs of fixes must show the haste, so that one wild fix proves nothing.
        middle = first + n // 2
        metres = 2 * min(self.extent(first, middle + 1), self.extent(middle, end))
        metres = max(metres, min(self.apart(first, end - 1), self.apart(first + 1, end - 2))) - 2 * NOISE_M
        if metres <= 8 * stamped_s or (stamped_s == 0 and metres < 3 * NOISE_M):
            return False
        usual_s = min(self.step_s(first - 1), self.step_s(end + 1))
        if usual_s <= stamped_s / (n - 1) * HASTE:  # the bunches follow each other
            usual_s = INFINITY
        fills_silence: cython.bint = 0.5 * n * usual_s < silence_s + stamped_s < 2 * (n + 1) * usual_s
        has_before: cython.bint = silence_s <= max_gap_s
        is_impossible: cython.bint = metres > 70 * stamped_s and (stamped_s > 0 or usual_s == INFINITY)
        if not (is_impossible or fills_silence):
            return False
        is_live: cython.bint = usual_s < INFINITY
        if not is_live and self.step_s(end) <= max_gap_s and self.step_s(end + 1) < SLOWEST_UPLOAD_S:
            usual_s = (stamped_s + self.step_s(end)) / n
        if not (has_before or usual_s < max_gap_s):
            return False
        available_s = silence_s + stamped_s if has_before else n * usual_s
        direct = self.apart(first - 1, first) if has_before and stamped_s > 0 else 0
        if (metres + direct) / available_s > min(metres / (HASTE * stamped_s + 1e-9), 70.0):
            return False
        goes_on: cython.bint = is_live and self.step_s(end) <= 1.5 * available_s / n
        # Live fixes may have come in between those of the buffer.
        jumbled: cython.bint = False
        for k in range(first + 1, end):
            is_far = self.apart(k - 1, k) > 3 * metres / n + 5 * NOISE_M
            jumbled = jumbled or self.step_s(k) == 0 or is_far
        until = self.t[self.sound[end]] if goes_on else arrived
        if jumbled:
            self.put_in_order(first, end, first - 1 if has_before else -1, end if goes_on else -1)
        since = self.time[self.sound[first - 1]] if has_before else until - (n + goes_on) * usual_s
        step_s = (until - since) / (n + goes_on)
        start = since + step_s
        if step_s > 1.5 * usual_s:  # the device was silent as well, at the end where it moved farther unseen
            step_s = usual_s
            spare_s = until - since - (n + goes_on) * step_s
            is_late = not goes_on or 2 * self.apart(first - 1, first) > self.apart(end - 1, end)
            start = since + step_s + spare_s * is_late
        self.spread(first, end, start, step_s)
        return True

    def mend(self, count: Index, time: Doubles, max_gap_s: float) -> bool:
        """Writes new times for the rows of one device, and tells whether there are any."""
        self.count, self.time = count, time
        mended: cython.bint = False
        first: Index = 0
        while first + 2 <= count:
            end = first + 1
            if self.step_s(end) < min(self.step_s(first) / HASTE, SLOWEST_UPLOAD_S):
                check()
                end = first + self.ties(first, 1)
                if end - first > 1 and self.mend_minute(first, end):
                    mended = True
                else:
                    end = self.bunch_end(first)
                    mended |= end - first > 2 and self.mend_upload(first, end, max_gap_s)
            first = end
        return mended

    @cython.cfunc
    @cython.exceptval(check=False)
    def bunch_end(self, first: Index) -> Index:
        """The first fix after a step that is much longer than those of the bunch."""
        end: Index = first + 2
        while end < self.count:
            seconds = self.step_s(end)
            mean_s = (self.t[self.sound[end - 1]] - self.t[self.sound[first]]) / (end - 1 - first)
            if seconds > min(self.step_s(first) / HASTE, SLOWEST_UPLOAD_S):
                break
            # Where stamps are whole seconds, a single step of one second lies within the bunch.
            if seconds > HASTE * mean_s and (seconds > 1 or min(seconds, self.step_s(end + 1)) > 0.5):
                break
            end += 1
        return end
