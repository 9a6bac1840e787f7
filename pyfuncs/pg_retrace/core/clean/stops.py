# cython: infer_types=True
"""Finds when and where vehicles stopped.

A stop is a stand, or a single fix, with a share of the time that the steps into it and out of it leave
unexplained. For a step of dt seconds whose way is m metres long, and whose ends have the speeds v0 and v1:

    spare = dt - m / v - ((v - v0)² + (v - v1)²) / (2 ACCELERATION v)

v is the vehicle's own recent speed. Where no stand is seen, the spare time must outweigh the doubt about it.
"""

from typing import NamedTuple

import cython
import numpy as np
from cython.cimports.libc.math import sqrt
from cython.cimports.pg_retrace.core.c_types import Doubles, Index, Ints

from pg_retrace.core.arrays import take
from pg_retrace.core.clean import stands
from pg_retrace.core.schema import Array, Tracks

STOP_S = 30.0  # standing for less is no stop
PARKING_S = stands.PARKING_S

USUAL_SPEED = cython.declare(cython.double, 10)  # m/s, until the fixes tell
MOVING = cython.declare(cython.double, 0.8)  # m/s
CHORD_S = cython.declare(cython.double, 20)  # speed is measured over this long, so that noise adds little
MEMORY = cython.declare(cython.double, 0.75)  # what is left of a chord's weight after the next
FREE = cython.declare(cython.double, 0.75)  # deviations by which driving freely is faster than the mean
ACCELERATION = cython.declare(cython.double, 2)  # m/s²
DETOUR = cython.declare(cython.double, 0.3)  # what a way adds that does not run straight on

SILENCE = cython.declare(cython.double, 2.5)  # times the vehicle's usual step
DOUBT = cython.declare(cython.double, 0.5)  # of a driving time, even if the vehicle's speed is steady
UNSTEADY_DOUBT = cython.declare(cython.double, 1.5)  # more, times the relative deviation of its speed
ROUND_S = cython.declare(cython.double, 240)  # a usual step this long can be spent on driving a round

LONGEST_DIP_S = cython.declare(cython.double, 150)  # a longer step may have been slow for being winding
DIP_BELOW_BOTH = cython.declare(cython.double, 0.75)  # of the speeds at its ends
DIP_BELOW_ONE = cython.declare(cython.double, 0.5)
DIP_DOUBT = cython.declare(cython.double, 0.35)

# How much of an ordinary step's spare time was spent at a stand, and not on the way.
SHARE = cython.declare(cython.double, 0.6)  # without reported speeds; with them, all
SHARE_OF_ONE = cython.declare(cython.double, 0.8)  # if the stand is a single fix
SHARE_IN_QUEUE = cython.declare(cython.double, 0.15)  # if the step joins two stands
LINGER_S = cython.declare(cython.double, 45)  # at most, beside a third of the time that was seen
NOISE_IN_WAY = cython.declare(cython.double, 2.5)  # jitters that the way to a stand may owe to noise


class Stops(NamedTuple):
    """In the order of tracks and times. They do not overlap, and each lies within its track's known fixes."""

    track: Array
    arrived: Array
    departed: Array
    x: Array
    y: Array
    inferred: Array  # from a silence, not seen in the fixes


def find(tracks: Tracks) -> Stops:
    """They come from stands, because the matcher's stays are too coarse to tell a queue from a stop."""
    missing = np.isnan(tracks.x)
    known = take(tracks, (~missing).nonzero()[0]) if missing.any() else tracks
    timer: _Timer = _Timer(known, stands.find(known))
    track: Ints = known.track
    first: Index = 0
    k: Index
    for k in range(track.shape[0]):
        if k + 1 == track.shape[0] or track[k + 1] != track[k]:
            timer.follow(track[k], first, k)
            first = k + 1
    number, arrived, departed, x, y, inferred = np.array(timer.found, float).reshape(-1, 6).T.copy()
    return Stops(number.astype(np.int32), arrived, departed, x, y, inferred > 0)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _driving_s(metres: float, speed: float, start: float, finish: float) -> float:
    ramps_s = (max(speed - start, 0.0) ** 2 + max(speed - finish, 0.0) ** 2) / (2 * ACCELERATION * speed)
    return metres / speed + min(ramps_s, sqrt(metres / ACCELERATION))  # a hop never gets up to speed


@cython.final
@cython.cclass
class _Timer:
    t: Doubles
    x: Doubles
    y: Doubles
    speed: Doubles
    stand_last: Ints
    centre_x: Doubles
    centre_y: Doubles
    jitter: Doubles
    stop_s: float
    settled_s: float
    found: list[tuple[int, float, float, float, float, bool]]
    first: Index  # of the track
    last: Index
    # How the vehicle has been driving: the fading moments of its speed, and a ring of its last steps.
    chord_start: Index
    mean_speed: float
    mean_square: float
    steps_s: cython.double[12]
    steps: Index
    # What `share_out` gives to the two ends of a step, and whether it inferred a stop there.
    stayed_s: float
    early_s: float
    unseen: cython.bint

    def __init__(self, known: Tracks, stood: stands.Stands) -> None:
        self.t, self.x, self.y, self.speed = known.t, known.x, known.y, known.speed
        self.stand_last, self.centre_x, self.centre_y, self.jitter = stood
        self.stop_s, self.settled_s, self.found = STOP_S, stands.SETTLED_S, []

    @cython.cfunc
    def follow(self, track: cython.int, first: Index, last: Index) -> cython.int:
        """Goes through a track from place to place, and keeps those where it stayed long enough."""
        self.first, self.last, self.chord_start, self.steps = first, last, first, 0
        self.mean_speed, self.mean_square = USUAL_SPEED, USUAL_SPEED**2
        self.early_s, self.unseen = 0, False
        here: Index = first
        while here <= last:
            end: Index = max(here, self.stand_last[here])
            early_s: float = self.early_s
            unseen_s: float = early_s if self.unseen else 0
            self.stayed_s, self.early_s, self.unseen = 0, 0, False
            if end < last:
                at_stand: cython.bint = max(self.stand_last[here], self.stand_last[end + 1]) >= 0
                if at_stand or self.t[end + 1] - self.t[end] >= self.stop_s:
                    self.share_out(here, end)
                self.learn(here, end)
            unseen_s += self.stayed_s if self.unseen else 0
            arrived, departed = self.t[here] - early_s, self.t[end] + self.stayed_s
            if departed - arrived >= self.stop_s and (unseen_s > 0 or not self.crept(here, end)):
                inferred: cython.bint = 2 * (unseen_s + self.longest_silence(here, end)) > departed - arrived
                self.found.append(
                    (track, arrived, departed, self.centre_x[here], self.centre_y[here], inferred)
                )
            here = end + 1
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def metres(self, a: Index, b: Index) -> float:
        return sqrt((self.x[a] - self.x[b]) ** 2 + (self.y[a] - self.y[b]) ** 2)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def learn(self, here: Index, k: Index) -> cython.void:
        """From the step after fix k, which leaves the place `here`, unless the vehicle stopped in it."""
        if self.unseen:
            self.chord_start = k + 1
            return
        self.steps_s[self.steps % 12] = self.t[k + 1] - self.t[k]
        self.steps += 1
        if k > here:
            self.chord_start = k
        seconds = self.t[k + 1] - self.t[self.chord_start]
        if seconds >= CHORD_S:
            speed = self.metres(self.chord_start, k + 1) / seconds
            if speed > MOVING:
                self.mean_speed += (1 - MEMORY) * (speed - self.mean_speed)
                self.mean_square += (1 - MEMORY) * (speed * speed - self.mean_square)
            self.chord_start = k + 1

    @cython.cfunc
    @cython.exceptval(check=False)
    def usual_step(self, k: Index) -> float:
        """The second longest of the last steps driven; at first, the longer of the two after k's."""
        longest = second = 0.0
        j: Index
        if self.steps < 2:
            for j in range(min(k + 1, self.last - 1), min(k + 3, self.last)):
                longest = max(longest, self.t[j + 1] - self.t[j])
            return longest
        for j in range(min(self.steps, 12)):
            longest, second = max(longest, self.steps_s[j]), max(second, min(longest, self.steps_s[j]))
        return second

    @cython.cfunc
    @cython.exceptval(check=False)
    def longest_silence(self, first: Index, last: Index) -> float:
        """In a stand. It has none if it is logged as seldom all through."""
        longest = second = 0.0
        k: Index
        for k in range(first, last):
            seconds = self.t[k + 1] - self.t[k]
            longest, second = max(longest, seconds), max(second, min(longest, seconds))
        return longest if longest > SILENCE * max(second, self.usual_step(last)) else 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def crept(self, first: Index, last: Index) -> cython.bint:
        """Whether a stand is only slow driving: it drifts at half the speed around it, or more."""
        if self.speed[first] + self.speed[last] < 2 * MOVING:
            return False
        half: Index = (last + 1 - first) // 2
        dx: float = 0
        dy: float = 0
        dt: float = 0
        k: Index
        for k in range(first, first + half):
            j = k + (last + 1 - first - half)
            dx, dy, dt = dx + self.x[j] - self.x[k], dy + self.y[j] - self.y[k], dt + self.t[j] - self.t[k]
        drift = sqrt(dx * dx + dy * dy)
        if drift <= MOVING * dt or drift <= 2 * self.jitter[first] * sqrt(2.0 * half):
            return False
        before, after = max(first - half, self.first), min(last + half, self.last)
        return 2 * drift * (self.t[after] - self.t[before]) > self.metres(before, after) * dt

    @cython.cfunc
    @cython.exceptval(check=False)
    def beyond(self, k: Index, direction: Index) -> Index:
        """The fix about half a chord before or after fix k."""
        j: Index = k
        while self.first <= j + direction <= self.last and abs(j - k) < 20:
            j += direction
            if abs(self.t[j] - self.t[k]) >= CHORD_S / 2:
                break
        return j

    @cython.cfunc
    @cython.exceptval(check=False)
    def speed_at(self, k: Index, beyond: Index) -> float:
        if self.speed[k] >= 0:
            return self.speed[k]
        seconds = abs(self.t[beyond] - self.t[k])
        return self.metres(k, beyond) / seconds if seconds > 0 else self.mean_speed

    @cython.cfunc
    @cython.exceptval(check=False)
    def detour(self, before: Index, k: Index, after: Index) -> float:
        """The way over the straight line. It is 1 as far as the vehicle ran straight on at both ends."""
        ends = self.metres(before, k) + self.metres(k + 1, after)
        bend = (ends + self.metres(k, k + 1) - self.metres(before, after)) / (ends + 1)
        return 1 + DETOUR * min(2 * sqrt(max(bend, 0.0)), 1.0)

    @cython.cfunc
    @cython.exceptval(check=False)
    def share_out(self, here: Index, k: Index) -> cython.void:
        """Gives the spare time of the step after fix k, which leaves the place `here`, to its two ends."""
        seconds, mean = self.t[k + 1] - self.t[k], self.mean_speed
        dx, dy = self.centre_x[k + 1] - self.centre_x[here], self.centre_y[k + 1] - self.centre_y[here]
        straight = sqrt(dx * dx + dy * dy)
        leaves: cython.bint = self.stand_last[here] >= 0
        reaches: cython.bint = self.stand_last[k + 1] >= 0
        deviation = sqrt(max(self.mean_square - mean**2, 0.0))
        free = mean + FREE * deviation
        if straight >= free * (seconds - self.stop_s) and not (leaves or reaches):
            return
        before, after = self.beyond(k, -1), self.beyond(k + 1, 1)
        start = 0.0 if leaves else self.speed_at(k, before)
        finish = 0.0 if reaches else self.speed_at(k + 1, after)
        way = straight * self.detour(before, k, after)

        usual = self.usual_step(k) if seconds > self.stop_s else seconds
        silent: cython.bint = seconds > SILENCE * usual
        if silent:
            spare_s = seconds - _driving_s(way, mean, start, finish)
            running = min(start, finish, mean) / mean  # an outage, unlike a stop, has speed at both ends
            doubt_s = way / mean * (DOUBT + UNSTEADY_DOUBT * (1 + 2 * running) * deviation / mean)
            if spare_s > self.stop_s + doubt_s + usual * min(usual / ROUND_S, 2.0):
                self.infer(spare_s, start, finish)
                return

        if self.speed[k] >= 0 and (leaves or reaches):  # without speeds, noise has widened the stand already
            way = max(way - NOISE_IN_WAY * self.jitter[k], 0.0)
        driving_s = _driving_s(way, free, start, finish)
        if leaves or reaches:
            if leaves:
                self.stayed_s = self.lingered(here, k, seconds - driving_s, reaches)
            if reaches:
                self.early_s = self.lingered(k + 1, self.stand_last[k + 1], seconds - driving_s, leaves)
        elif not silent and seconds <= LONGEST_DIP_S:
            dip = min(DIP_BELOW_BOTH * min(start, finish), DIP_BELOW_ONE * max(start, finish))
            if straight < dip * seconds and seconds - (1 + DIP_DOUBT) * driving_s > self.stop_s:
                self.infer(seconds - driving_s, start, finish)

    @cython.cfunc
    @cython.exceptval(check=False)
    def infer(self, spare_s: float, start: float, finish: float) -> cython.void:
        self.unseen = True
        # A tracker that was switched off needs time to find itself, so the start is the likelier end.
        if 2 * finish < start:
            self.early_s = spare_s
        else:
            self.stayed_s = spare_s

    @cython.cfunc
    @cython.exceptval(check=False)
    def lingered(self, first: Index, last: Index, spare_s: float, in_queue: cython.bint) -> float:
        """How long a stand lasted beyond its fixes. It is negative if the outermost were still moving."""
        seen_s = min(self.t[last] - self.t[first], self.settled_s)
        has_speed: cython.bint = self.speed[first] >= 0
        if spare_s < 0:
            return 0 if has_speed else -min(-spare_s * SHARE, seen_s / 2, LINGER_S)
        share = SHARE_OF_ONE if first == last else 1.0 if has_speed else SHARE
        return min((SHARE_IN_QUEUE if in_queue else share) * spare_s, LINGER_S + seen_s / 3)
