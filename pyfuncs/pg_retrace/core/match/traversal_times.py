# cython: infer_types=True
"""Times the pieces of a match. Between fixes the pace is taken as even."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import isnan
from cython.cimports.pg_retrace.core.c_types import Bytes, Doubles, Index, Ints, Longs

from pg_retrace.core.schema import Array, Tracks

SURE_STEP_S = cython.declare(cython.double, 90)  # roads between fixes this far apart count half
# Where a match starts or ends, so short a stretch of a road is the fixes' noise. Beside fixes that are off
# the roads, a longer one is still just the nearest thing to a way that the map lacks.
STUB_M, STUB_OFF_ROAD_M = 12.0, 60.0

# At a place on the route line: the time, and running totals of the driving that leave idle steps out.
Log = cython.struct(t=cython.double, metres=cython.double, seconds=cython.double, sure_s=cython.double)
LOG = np.dtype("f8,f8,f8,f8")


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
    row: Ints  # the placed rows of the current part,
    place: Doubles  # their places, made strictly rising so that a wait has one too,
    log = cython.declare(Log[::1])  # and the log at each
    count: Index
    cursor: Index

    def __init__(self, tracks: Tracks, found: Any) -> None:
        self.track, self.t, self.x = tracks.track, tracks.t, tracks.x
        self.along, self.part, self.parked = found.along, found.part, found.parked.view(np.uint8)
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
        log[0] = Log(self.t[self.row[0]], 0, 0, 0)
        # Fixes beyond either end of a part pile up there, and their time was not spent on its roads.
        low, high = self.along[self.row[0]] + 0.01, self.along[self.row[self.count - 1]] - 0.01
        for k in range(1, self.count):
            a, b = self.row[k - 1], self.row[k]
            seconds, metres = self.t[b] - self.t[a], self.place[k] - self.place[k - 1]
            log[k] = log[k - 1]
            log[k].t = self.t[b]
            idle: cython.bint = (self.parked[a] and self.parked[b]) or (seconds >= 300 and metres < seconds)
            if not idle and self.along[b] >= low and self.along[a] <= high:
                log[k].metres += metres
                log[k].seconds += seconds
                log[k].sure_s += seconds / (1 + (seconds / SURE_STEP_S) ** 2)

    @cython.cfunc
    @cython.exceptval(check=False)
    def log_at(self, place: float) -> Log:
        """For places in rising order."""
        while self.cursor + 1 < self.count and self.place[self.cursor + 1] <= place:
            self.cursor += 1
        k = self.cursor
        if k + 1 == self.count:
            return self.log[k]
        a, b = self.log[k], self.log[k + 1]
        share = (place - self.place[k]) / (self.place[k + 1] - self.place[k])
        return Log(
            a.t + share * (b.t - a.t),
            a.metres + share * (b.metres - a.metres),
            a.seconds + share * (b.seconds - a.seconds),
            a.sure_s + share * (b.sure_s - a.sure_s),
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

    def time(self, found: Any, lengths: Doubles, into: Any) -> Array:
        """Fills `Traversals` for the pieces, whose roads have these lengths. Tells which are no stubs."""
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
        stub: float = STUB_M
        stub_off_road: float = STUB_OFF_ROAD_M
        begin = end = 0.0
        entry = Log(0, 0, 0, 0)
        for p in range(n):
            shortest = 1.0
            if p == 0 or part[p] != part[p - 1]:
                self.next_part(part[p])
                begin, entry = self.place[0], self.log_at(self.place[0])
                shortest = stub_off_road if self.borders_off_road(self.row[0], -1) else stub
            end = self.place[self.count - 1]
            if p + 1 == n or part[p + 1] != part[p]:
                off_road = self.borders_off_road(self.row[self.count - 1], 1)
                shortest = max(shortest, stub_off_road if off_road else stub)
            else:  # a wait in a junction belongs to the road that leads into it
                end = min(max(start[p] + leave[p] - enter[p], self.place[0]) + 0.05, end)
            exited = self.log_at(end)
            metres, seconds = max(exited.metres - entry.metres, 0.0), max(exited.seconds - entry.seconds, 0.0)
            entered_at[p], exited_at[p], driven_m[p], driven_s[p] = entry.t, exited.t, metres, seconds
            partial[p] = end - begin < lengths[p] - 1
            is_driven[p] = not partial[p] or end - begin > shortest
            sure = min(max(exited.sure_s - entry.sure_s, 0.0) / max(seconds, 1e-9), 1.0)
            weight[p] = 0 if metres > 60 * seconds or (partial[p] and metres < 10) else sure
            track[p], begin, entry = self.track[self.row[0]], end, exited
        return is_driven.base
