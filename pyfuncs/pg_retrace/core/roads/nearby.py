# cython: infer_types=True
"""Finds the roads near a point."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import fabs, fabsf, sqrt, sqrtf
from cython.cimports.pg_retrace.core.c_types import Doubles, Index, Longs
from cython.cimports.pg_retrace.core.roads.records import MAX_NEARBY, Bits, Segment, Spot

from pg_retrace.core.schema import Array

GRID_M = 100.0
TILE_M = cython.declare(cython.double, GRID_M)
TAKEN = cython.declare(cython.longlong, 2**63 - 1)  # the rank of a segment whose road has its spot
SEGMENT = np.dtype([*((name, "f4") for name in ("x", "y", "dx", "dy", "offset")), ("road", "i4")])
CLOSE = np.dtype("i8,i8")


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def bucket(column: cython.longlong, row: cython.longlong, buckets: Index) -> Index:
    return (column * 40_503 + row) & (buckets - 1)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def tile_of(metres: float) -> cython.longlong:
    """Shifted so that the cast rounds down: `floor` is a call in portable code."""
    return cython.cast(cython.longlong, metres * (1 / TILE_M) + 1e8)


def bucket_of(x: Doubles, y: Doubles, buckets: Index) -> Array:
    result = np.empty(x.shape[0], np.int64)
    out: Longs = result
    for i in range(x.shape[0]):
        out[i] = bucket(tile_of(x[i]), tile_of(y[i]), buckets)
    return result


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def spot_on(segment: cython.pointer[Segment], x: float, y: float) -> Spot:
    px, py = x - segment.x, y - segment.y
    size: float = sqrtf(segment.dx * segment.dx + segment.dy * segment.dy)
    east, north = segment.dx / (size + 1e-9), segment.dy / (size + 1e-9)
    ahead = min(px * east + py * north, size)
    ahead = (ahead + fabs(ahead)) / 2
    distance = sqrt((px - ahead * east) ** 2 + (py - ahead * north) ** 2)
    return Spot(segment.road, segment.offset + ahead, distance, east, north)


class Finder:
    def __init__(self, graph: Any) -> None:
        self.twin, self.length = graph.twin, graph.length
        self.first_in_bucket, self.filed = graph.first_in_bucket, graph.filed.view(SEGMENT)[:, 0]
        self.close = np.empty(256, CLOSE)

    def find(self, x: float, y: float, radius: float, most: Index) -> Index:
        """Fills `spots` from the `most` nearest roads, in order, and then their twins. Counts them."""
        found = self.gather(x, y, radius) if fabs(x) + fabs(y) < 1e9 else 0
        close = cython.address(self.close[0])
        count: Index = 0
        road: cython.longlong = -1
        while count < min(most, MAX_NEARBY // 2):
            nearest: cython.longlong = TAKEN
            for k in range(found):
                close[k].rank |= TAKEN * cython.cast(cython.longlong, close[k].road == road)
                nearest = min(nearest, close[k].rank)
            if nearest == TAKEN:
                break
            segment = cython.address(self.filed[nearest & 0x7FFFFFFF])
            self.spots[count], road = spot_on(segment, x, y), segment.road
            count += 1
        total = count
        for k in range(count):
            spot = self.spots[k]
            twin = self.twin[spot.road]
            if twin >= 0:
                offset = max(self.length[twin] - spot.offset, 0.0)
                self.spots[total] = Spot(twin, offset, spot.distance, -spot.east, -spot.north)
                total += 1
        return total

    def gather(self, x: float, y: float, radius: float) -> Index:
        """Fills `close` with the segments within the radius, and counts them.

        Neither this nor `find` branches on a distance, which the processor could not predict.
        """
        count: Index = 0
        here_x: cython.float = x
        here_y: cython.float = y
        reach: cython.float = radius * radius
        one: cython.float = 1
        half: cython.float = 0.5
        tiny: cython.float = 1e-12
        squared = cython.declare(Bits)
        for column in range(tile_of(x - radius), tile_of(x + radius) + 1):
            for row in range(tile_of(y - radius), tile_of(y + radius) + 1):
                b = bucket(column, row, self.first_in_bucket.shape[0] - 1)
                first, end = self.first_in_bucket[b], self.first_in_bucket[b + 1]
                if count + end - first > self.close.shape[0]:
                    self.close = np.resize(np.asarray(self.close), 2 * (count + end - first))
                close = cython.address(self.close[0])
                for entry in range(first, end):
                    segment = cython.address(self.filed[entry])
                    px, py, dx, dy = here_x - segment.x, here_y - segment.y, segment.dx, segment.dy
                    share: cython.float = (px * dx + py * dy) / (dx * dx + dy * dy + tiny)
                    share = share if share < one else one
                    share = half * (share + fabsf(share))
                    px, py = px - share * dx, py - share * dy
                    squared.real = px * px + py * py
                    close[count].rank = cython.cast(cython.longlong, squared.whole) << 32 | entry
                    close[count].road = segment.road
                    count += cython.cast(Index, squared.real < reach)
        return count

    def distances(self, x: Doubles, y: Doubles, radius: float) -> Array:
        """From each point to the nearest road, or `radius` if that is less."""
        result = np.empty(x.shape[0])
        out: Doubles = result
        for i in range(x.shape[0]):
            out[i] = self.spots[0].distance if self.find(x[i], y[i], radius, 1) else radius
        return result
