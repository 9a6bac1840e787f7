# cython: infer_types=True
"""Finds when and where vehicles stopped.

A stop is a stand, or a single fix, with the time that the steps into it and out of it do not explain:

    spare = dt - detour * d / v - time to brake or to gather speed

v is the vehicle's own recent speed. Where no stand is seen, the spare time must outweigh the doubt about it.
"""

from typing import Any, NamedTuple

import cython
import numpy as np
from cython.cimports.libc.math import sqrt
from cython.cimports.pg_retrace.core.c_types import Doubles, Index, Ints

from pg_retrace.core.clean import stands
from pg_retrace.core.schema import Array, Tracks

STOP_S = 30.0  # standing for less is no stop
PARKING_S = stands.PARKING_S
USUAL_SPEED = cython.declare(cython.double, 8)  # m/s, until the fixes tell
MOVING = cython.declare(cython.double, 1)  # m/s
CHORD_S = cython.declare(cython.double, 20)  # speed is measured over this long, so that noise adds little
MEMORY = cython.declare(cython.double, 0.9)  # what is left of a chord's weight after the next
ACCELERATION = cython.declare(cython.double, 1)  # m/s²
SILENCE = cython.declare(cython.double, 2.5)  # times the usual step
DETOUR = cython.declare(cython.double, 0.3)  # what a way adds that does not run straight on
DOUBT = cython.declare(cython.double, 0.5)  # of a driving time, if the vehicle's speed is steady
DOUBT_UNSTEADY = cython.declare(cython.double, 1.5)  # times its speed's relative deviation
ROUND_S = cython.declare(cython.double, 240)  # a step this long can be spent on a round
SHARE = cython.declare(cython.double, 0.7)  # of an ordinary step's spare time that is spent at a stand
LINGER_S = cython.declare(cython.double, 30)
CREEPING = cython.declare(cython.double, 0.4)  # m/s
STEADY = cython.declare(cython.double, 0.5)  # of the speed before and after
MARGIN_S = cython.declare(cython.double, 30)


class Stops(NamedTuple):
    """In the order of tracks and times. They do not overlap, and each lies within its track's known fixes."""

    track: Array
    arrived: Array
    departed: Array
    x: Array
    y: Array
    inferred: Array  # from a silence, not seen in the fixes


def find(tracks: Tracks, keys: Any, parked_rows: Array) -> Stops:
    """`keys` and `parked_rows` are from `stays.find`. Stays are too coarse to tell a queue from a stop."""
    columns = [tracks.track, tracks.t, tracks.x, tracks.y, tracks.speed]
    missing = np.isnan(tracks.x)
    if missing.any():
        known = (~missing).nonzero()[0]
        columns = [column.take(known) for column in columns]
    track: Ints = columns[0]
    t, x, y, speed = columns[1:]
    timer: _Timer = _Timer(t, x, y, speed, *stands.find(*columns))
    first: Index = 0
    k: Index
    for k in range(track.shape[0]):
        if k + 1 == track.shape[0] or track[k + 1] != track[k]:
            timer.follow(track[k], first, k)
            first = k + 1
    number, arrived, departed, x, y, inferred = np.array(timer.found, float).reshape(-1, 6).T.copy()
    return Stops(number.astype(np.int32), arrived, departed, x, y, inferred > 0)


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
    found: list[tuple[int, float, float, float, float, bool]]
    first: Index  # of the track
    last: Index
    # Fading sums over the chords that the vehicle drove.
    chord_start: Index
    chords: float
    speeds: float
    squares: float
    # What `share_out` gives to the two ends of a step.
    stayed_s: float
    early_s: float
    unseen: cython.bint

    def __init__(
        self, t: Array, x: Array, y: Array, speed: Array, stand_last: Array, centre_x: Array, centre_y: Array
    ) -> None:
        self.t, self.x, self.y, self.speed = t, x, y, speed
        self.stand_last, self.centre_x, self.centre_y = stand_last, centre_x, centre_y
        self.found = []

    @cython.cfunc
    def follow(self, track: cython.int, first: Index, last: Index) -> cython.int:
        """Goes through a track from place to place, and keeps those where it stayed long enough."""
        self.first, self.last, self.chord_start = first, last, first
        self.chords, self.speeds, self.squares = 1, USUAL_SPEED, 1.25 * USUAL_SPEED**2
        stop_s: float = STOP_S
        self.early_s, self.unseen = 0, False
        here: Index = first
        while here <= last:
            end: Index = max(here, self.stand_last[here])
            arrived: float = self.t[here] - self.early_s
            unseen_s: float = self.early_s if self.unseen else 0
            self.stayed_s, self.early_s, self.unseen = 0, 0, False
            if end > here:
                self.chord_start = end
            if end < last:
                if max(self.stand_last[here], self.stand_last[end + 1]) >= 0 or (
                    self.t[end + 1] - self.t[end] >= stop_s
                ):
                    self.share_out(here, end)
                if self.t[end + 1] - self.t[self.chord_start] >= CHORD_S:
                    self.learn_speed(end + 1)
            departed: float = self.t[end] + self.stayed_s
            unseen_s += self.stayed_s if self.unseen else 0
            if departed - arrived >= stop_s and (unseen_s > 0 or not self.crept(here, end)):
                unseen_s += self.longest_silence(here, end)
                inferred: cython.bint = 2 * unseen_s > departed - arrived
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
    @cython.exceptval(check=False)
    def learn_speed(self, k: Index) -> cython.void:
        speed = self.metres(self.chord_start, k) / (self.t[k] - self.t[self.chord_start])
        if speed > MOVING and not self.unseen:
            self.chords = MEMORY * self.chords + 1
            self.speeds = MEMORY * self.speeds + speed
            self.squares = MEMORY * self.squares + speed * speed
        self.chord_start = k

    @cython.cfunc
    @cython.exceptval(check=False)
    def usual_step(self, k: Index) -> float:
        """The mean of the steps around the one after fix k, without the longest of them."""
        low, high = max(k - 6, self.first), min(k + 2, self.last)
        longest: float = 0
        j: Index
        for j in range(low, high):
            if j != k:
                longest = max(longest, self.t[j + 1] - self.t[j])
        own = self.t[k + 1] - self.t[k]
        if high - low < 3:
            return longest or own
        return (self.t[high] - self.t[low] - own - longest) / (high - low - 2)

    @cython.cfunc
    @cython.exceptval(check=False)
    def longest_silence(self, first: Index, last: Index) -> float:
        longest: Index = first
        k: Index
        for k in range(first, last):
            if self.t[k + 1] - self.t[k] > self.t[longest + 1] - self.t[longest]:
                longest = k
        if first == last or self.t[longest + 1] - self.t[longest] <= SILENCE * self.usual_step(longest):
            return 0
        return self.t[longest + 1] - self.t[longest]

    @cython.cfunc
    @cython.exceptval(check=False)
    def crept(self, first: Index, last: Index) -> cython.bint:
        """Whether a stand is only slow driving: it drifts much as the vehicle moved around it."""
        half: Index = (last + 1 - first) // 2
        dx: float = 0
        dy: float = 0
        dt: float = 0
        k: Index
        for k in range(first, first + half):
            j = k + (last + 1 - first - half)
            dx, dy, dt = dx + self.x[j] - self.x[k], dy + self.y[j] - self.y[k], dt + self.t[j] - self.t[k]
        drift = sqrt(dx * dx + dy * dy)
        if drift <= CREEPING * dt:
            return False
        before, after = max(first - half, self.first), min(last + half, self.last)
        return drift * (self.t[after] - self.t[before]) > STEADY * self.metres(before, after) * dt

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
    def speed_at(self, k: Index, beyond: Index, otherwise: float) -> float:
        if self.speed[k] >= 0:
            return self.speed[k]
        seconds = abs(self.t[beyond] - self.t[k])
        return self.metres(k, beyond) / seconds if seconds > 0 else otherwise

    @cython.cfunc
    @cython.exceptval(check=False)
    def share_out(self, here: Index, k: Index) -> cython.void:
        """Gives the spare time of the step after fix k, which leaves the place `here`, to its two ends."""
        seconds = self.t[k + 1] - self.t[k]
        dx, dy = self.centre_x[k + 1] - self.centre_x[here], self.centre_y[k + 1] - self.centre_y[here]
        metres = sqrt(dx * dx + dy * dy)
        recent = self.speeds / self.chords
        if metres >= recent * seconds:
            return
        leaves: cython.bint = self.stand_last[here] >= 0
        reaches: cython.bint = self.stand_last[k + 1] >= 0
        before, after = self.beyond(k, -1), self.beyond(k + 1, 1)
        start = 0.0 if leaves else self.speed_at(k, before, recent)
        finish = 0.0 if reaches else self.speed_at(k + 1, after, recent)
        # The way is straight as far as the vehicle ran straight on at both ends.
        around = self.metres(before, k) + metres + self.metres(k + 1, after)
        bend = (around - self.metres(before, after)) / (around - metres + 1)
        driving_s = metres * (1 + DETOUR * min(sqrt(max(bend, 0.0)) * 2, 1.0)) / recent
        ramps = (max(recent - start, 0.0) ** 2 + max(recent - finish, 0.0) ** 2) / (2 * ACCELERATION * recent)
        spare_s = seconds - driving_s - min(ramps, sqrt(metres / ACCELERATION))
        if spare_s <= 0:
            return
        usual = self.usual_step(k)
        deviation = sqrt(max(self.squares / self.chords - recent**2, 0.0)) / recent
        doubt_s = driving_s * (DOUBT + DOUBT_UNSTEADY * deviation) + usual * min(usual / ROUND_S, 2.0)
        is_sure: cython.bint = spare_s > doubt_s + MARGIN_S
        if is_sure and (seconds > SILENCE * usual or not (leaves or reaches)):
            self.unseen = True
            # A tracker that was switched off needs time to find itself, so the start is the likelier end.
            if 2 * finish < start:
                self.early_s = spare_s
            else:
                self.stayed_s = spare_s
            return
        share = min(SHARE, 0.5) if leaves and reaches else SHARE
        if leaves:
            self.stayed_s = min(share * spare_s, LINGER_S + (self.t[k] - self.t[here]) / 2)
        if reaches:
            seen_s = self.t[self.stand_last[k + 1]] - self.t[k + 1]
            self.early_s = min(share * spare_s, LINGER_S + seen_s / 2)
