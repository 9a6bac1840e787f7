# cython: infer_types=True
"""Times the pieces of a match.

A step is driven in the time that halts leave of it. The pace of a short step is even, and a long one's leans
toward the map's speeds: of dt seconds, the share dt / (dt + LEAN_S) is spent as the map's times are.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import isnan
from cython.cimports.pg_retrace.core.c_types import Bytes, Doubles, Index, Ints, Longs

from pg_retrace.core.clean.stops import Stops
from pg_retrace.core.match import credible, halts
from pg_retrace.core.match.routes import map_seconds
from pg_retrace.core.schema import Array, Tracks

SURE_STEP_S = cython.declare(cython.double, 90)  # roads between fixes this far apart count half
# Where a halt takes so much of a step, the time that is left was guessed from a speed, and cannot give one.
GUESSED_S = cython.declare(cython.double, 20)
LEAN_S = cython.declare(cython.double, 120)
# Where a match starts or ends, so short a stretch of a road is the fixes' noise. Beside fixes that are off
# the roads, a longer one is still just the nearest thing to a way that the map lacks.
STUB_M, STUB_OFF_ROAD_M = 12.0, 60.0

# At a place on the route line: the time, and running totals of the driving that leave idle steps out.
Log = cython.struct(
    t=cython.double,
    metres=cython.double,
    seconds=cython.double,
    sure_s=cython.double,
    support_m=cython.double,
)
LOG = np.dtype("f8,f8,f8,f8,f8")


@cython.final
@cython.cclass
class Timer:
    """Goes through the parts of a match in order."""

    track: Ints
    t: Doubles
    x: Doubles
    along: Doubles
    part: Ints
    parked: Bytes
    arrived: Doubles  # see `Halts`
    departed: Doubles
    support: Doubles  # see `credible`
    map_s: Doubles
    row: Ints  # the placed rows of the current part,
    place: Doubles  # their places, made strictly rising so that a wait has one too,
    log = cython.declare(Log[::1])  # and the log at each
    count: Index
    cursor: Index

    def __init__(self, tracks: Tracks, found: Any, stood: Stops) -> None:
        self.track, self.t, self.x = tracks.track, tracks.t, tracks.x
        self.along, self.part, self.parked = found.along, found.part, found.parked.view(np.uint8)
        self.arrived, self.departed = halts.find(tracks, stood)
        self.support, self.map_s = credible.support(tracks), map_seconds(found, found.along)
        rows: Index = self.t.shape[0]
        self.row, self.place, self.log = np.empty(rows, np.int32), np.empty(rows), np.empty(rows, LOG)

    @cython.cfunc
    @cython.exceptval(check=False)
    def next_part(self, part: Index) -> cython.void:
        start: Index = self.row[self.count - 1] + 1 if self.count else 0
        self.count = self.cursor = 0
        for i in range(start, self.t.shape[0]):
            if self.part[i] > part:
                break
            if self.part[i] == part:
                self.row[self.count], self.place[self.count] = i, self.along[i] + self.count * 1e-7
                self.count += 1
        log = cython.address(self.log[0])
        log[0] = Log(self.t[self.row[0]], 0, 0, 0, 0)
        # Fixes beyond either end of a part pile up there, and their time was not spent on its roads.
        low, high = self.along[self.row[0]] + 0.01, self.along[self.row[self.count - 1]] - 0.01
        for k in range(1, self.count):
            a, b = self.row[k - 1], self.row[k]
            step_s, seconds = self.t[b] - self.t[a], self.arrived[b] - self.departed[a]
            log[k] = log[k - 1]
            log[k].t = self.t[b]
            idle: cython.bint = (self.parked[a] and self.parked[b]) or seconds <= 0
            if not idle and self.along[b] >= low and self.along[a] <= high:
                log[k].metres += self.place[k] - self.place[k - 1]
                log[k].seconds += seconds
                log[k].support_m += seconds * self.support[b]
                if step_s - seconds < GUESSED_S:
                    log[k].sure_s += seconds / (1 + (step_s / SURE_STEP_S) ** 2)

    @cython.cfunc
    @cython.exceptval(check=False)
    def log_at(self, place: float, map_s: float) -> Log:
        """For places in rising order, with their `map_seconds`."""
        while self.cursor + 1 < self.count and self.place[self.cursor + 1] <= place:
            self.cursor += 1
        k = self.cursor
        if k + 1 == self.count:
            return self.log[k]
        a, b = self.log[k], self.log[k + 1]
        share = (place - self.place[k]) / (self.place[k + 1] - self.place[k])
        i, j = self.row[k], self.row[k + 1]
        left, reached = self.departed[i], self.arrived[j]
        if reached <= left:
            left, reached = a.t, b.t
        of_time = share
        if self.map_s[j] - self.map_s[i] > 0.1:
            by_map = min(max((map_s - self.map_s[i]) / (self.map_s[j] - self.map_s[i]), 0.0), 1.0)
            of_time += (by_map - share) * (reached - left) / (reached - left + LEAN_S)
        return Log(
            left + of_time * (reached - left),
            a.metres + share * (b.metres - a.metres),
            a.seconds + of_time * (b.seconds - a.seconds),
            a.sure_s + of_time * (b.sure_s - a.sure_s),
            a.support_m + of_time * (b.support_m - a.support_m),
        )

    @cython.cfunc
    @cython.exceptval(check=False)
    def borders_off_road(self, row: Index, step: Index) -> cython.bint:
        """Whether the track's next fix in this direction is off the roads."""
        i = row + step
        while 0 <= i < self.t.shape[0] and self.track[i] == self.track[row]:
            if not isnan(self.x[i]):
                return self.part[i] < 0
            i += step
        return False

    def time(self, found: Any, lengths: Doubles, into: Any) -> tuple[Array, Array]:
        """Fills `Traversals` for the pieces, whose roads have these lengths.

        Tells which are no stubs, and the mean support of each one's speed.
        """
        end_map_s: Doubles = map_seconds(found, found.start + found.pieces.leave - found.pieces.enter)
        start: Doubles = found.start
        enter: Doubles = found.pieces.enter
        leave: Doubles = found.pieces.leave
        part: Ints = found.pieces.part
        n: Index = part.shape[0]
        track: Longs = into.track
        entered_at: Doubles = into.entered
        exited_at: Doubles = into.exited
        driven_m: Doubles = into.metres
        driven_s: Doubles = into.seconds
        weight: Doubles = into.weight
        partial: Bytes = into.partial.view(np.uint8)
        is_driven: Bytes = np.empty(n, np.uint8)
        support: Doubles = np.empty(n)
        stub: float = STUB_M
        stub_off_road: float = STUB_OFF_ROAD_M
        begin = end = 0.0
        entry = Log(0, 0, 0, 0, 0)
        for p in range(n):
            shortest = 1.0
            if p == 0 or part[p] != part[p - 1]:
                self.next_part(part[p])
                begin, entry = self.place[0], self.log[0]
                shortest = stub_off_road if self.borders_off_road(self.row[0], -1) else stub
            end = self.place[self.count - 1]
            if p + 1 == n or part[p + 1] != part[p]:
                off_road = self.borders_off_road(self.row[self.count - 1], 1)
                shortest = max(shortest, stub_off_road if off_road else stub)
            else:  # a wait in a junction belongs to the road that leads into it
                end = min(max(start[p] + leave[p] - enter[p], self.place[0]) + 0.05, end)
            exited = self.log_at(end, end_map_s[p])
            metres, seconds = max(exited.metres - entry.metres, 0.0), max(exited.seconds - entry.seconds, 0.0)
            entered_at[p], exited_at[p], driven_m[p], driven_s[p] = entry.t, exited.t, metres, seconds
            partial[p] = end - begin < lengths[p] - 1
            is_driven[p] = not partial[p] or end - begin > shortest
            sure = min(max(exited.sure_s - entry.sure_s, 0.0) / max(seconds, 1e-9), 1.0)
            weight[p] = 0 if partial[p] and metres < 10 else sure
            support[p] = (exited.support_m - entry.support_m) / max(seconds, 1e-9)
            track[p], begin, entry = self.track[self.row[0]], end, exited
        return is_driven.base, support.base
