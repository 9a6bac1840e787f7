# cython: infer_types=True
"""Cuts tracks into legs: trips, and what lies between them. Parking cuts, unless the user has trip keys."""

from typing import NamedTuple

import cython
import numpy as np
from cython.cimports.libc.math import NAN, isnan
from cython.cimports.pg_retrace.core.c_types import Bytes, Doubles, Index, Ints

from pg_retrace.core.clean.stops import PARKING_S, Stops
from pg_retrace.core.schema import Array, Tracks

# A trip leads further than this from where it began. Beside a parking, less is a shunt or the noise.
MOVED_M = cython.declare(cython.double, 25)
LEFT_PARKING_M = cython.declare(cython.double, 100)
UNKEYED_S = cython.declare(cython.double, 900)  # no more than a day sees of the days beside it


class Legs(NamedTuple):
    """They cover each track that has two positions or more, from its first to its last."""

    track: Array
    started: Array
    ended: Array
    key: Array  # NaN without trip keys, and 0 between the user's trips
    trip: Array  # rising from 0, and -1 between trips. A key that goes on in the next track keeps its number


@cython.final
@cython.cclass
class Cutter:
    t: Doubles
    x: Doubles
    y: Doubles
    key: Doubles
    legs: list[tuple[int, float, float, float, int]]
    track: Index
    reached: float  # the time up to which the track has legs
    trips: Index
    last_key: float

    def __init__(self, tracks: Tracks, key: Array) -> None:
        self.t, self.x, self.y, self.key = tracks.t, tracks.x, tracks.y, key
        self.legs, self.last_key = [], NAN

    @cython.cfunc
    def add_trip(self, started: float, ended: float, key: float) -> None:
        self.fill_to(started, key)
        self.trips += key != self.last_key
        self.legs.append((self.track, started, ended, key, self.trips - 1))
        self.reached, self.last_key = ended, key

    @cython.cfunc
    def fill_to(self, time: float, key: float) -> None:
        if time > self.reached:
            self.legs.append((self.track, self.reached, time, 0 * key, -1))
            self.last_key = NAN

    @cython.cfunc
    def by_keys(self, first: Index, last: Index) -> None:
        """Rows without a key belong to a trip whose key soon comes again after them."""
        begin = end = -1
        for i in range(first, last + 1):
            if isnan(self.key[i]) or self.key[i] == 0:
                continue
            if begin >= 0 and (
                self.key[i] != self.key[begin] or (i > end + 1 and self.t[i] - self.t[end] > UNKEYED_S)
            ):
                self.add_trip(self.t[begin], self.t[end], self.key[begin])
                begin = -1
            begin, end = (i if begin < 0 else begin), i
        if begin >= 0:
            self.add_trip(self.t[begin], self.t[end], self.key[begin])
        self.fill_to(self.t[last], 0)

    @cython.cfunc
    def try_trip(
        self, row: Index, last: Index, started: float, ended: float, x: float, y: float, m: float
    ) -> Index:
        """Adds a trip if the rows until `ended` get `m` metres from a place. Returns the last of them."""
        moved: cython.bint = False
        while True:
            if self.t[row] >= started:
                moved = moved or (self.x[row] - x) ** 2 + (self.y[row] - y) ** 2 > m * m
            if row == last or (self.t[row] >= ended and not isnan(self.x[row])):
                break
            row += 1
        if moved and ended > started:
            self.add_trip(started, ended, NAN)
        return row

    def cut(self, track: Ints, stops: Stops) -> None:
        stop_track: Ints = stops.track.astype(np.int32)
        arrived: Doubles = stops.arrived
        departed: Doubles = stops.departed
        stop_x: Doubles = stops.x
        stop_y: Doubles = stops.y
        parking_s: float = PARKING_S
        s: Index = 0
        end: Index = 0
        while end < track.shape[0]:
            self.track, first, last, has_keys = track[end], -1, -1, False
            while end < track.shape[0] and track[end] == self.track:
                has_keys = has_keys or not isnan(self.key[end])
                if not isnan(self.x[end]):
                    first, last = (end if first < 0 else first), end
                end += 1
            if first == last:
                continue
            self.reached = self.t[first]
            if has_keys:
                self.by_keys(first, last)
                continue
            row, since, x, y, moved_m = first, self.t[first], self.x[first], self.y[first], MOVED_M
            moved_m = min(moved_m, self.t[last] - since)  # for a few seconds, 1 m/s will do
            while s < arrived.shape[0] and stop_track[s] <= self.track:
                if stop_track[s] == self.track and departed[s] - arrived[s] >= parking_s:
                    if (
                        moved_m < LEFT_PARKING_M
                    ):  # the track's first fix is less sure than the parking's centre
                        x, y = stop_x[s], stop_y[s]
                    row = self.try_trip(row, last, since, arrived[s], x, y, LEFT_PARKING_M)
                    since, x, y, moved_m = departed[s], stop_x[s], stop_y[s], LEFT_PARKING_M
                s += 1
            self.try_trip(row, last, since, self.t[last], x, y, moved_m)
            self.fill_to(self.t[last], NAN)


def cut(tracks: Tracks, stops: Stops, key: Array) -> Legs:
    """`key` is `Fixes.trip_key` for each row of the tracks."""
    cutter = Cutter(tracks, key)
    cutter.cut(tracks.track, stops)
    track, started, ended, keys, trip = np.array(cutter.legs, float).reshape(-1, 5).T.copy()
    return Legs(track.astype(np.int32), started, ended, keys, trip.astype(np.int32))


def leg_at(legs: Legs, track: Ints, t: Doubles) -> Array:
    """For rising times in rising tracks: the nearest leg, or -1. A trip has the instants at its ends."""
    leg_track: Ints = legs.track
    ended: Doubles = legs.ended
    is_trip: Bytes = (legs.trip >= 0).view(np.uint8)
    result = np.full(t.shape[0], -1, np.int32)
    leg: Ints = result
    n: Index = ended.shape[0]
    k: Index = 0
    for i in range(t.shape[0] if n else 0):
        while k + 1 < n and (
            leg_track[k] < track[i]
            or (leg_track[k + 1] == track[i] and (t[i] > ended[k] or (t[i] == ended[k] and not is_trip[k])))
        ):
            k += 1
        if leg_track[k] == track[i]:
            leg[i] = k
    return result
