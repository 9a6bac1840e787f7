# cython: infer_types=True
"""Finds the roads near a point."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import fabs, floor, sqrt
from cython.cimports.pg_retrace.core.kernels.columns import Doubles, Index, Longs
from cython.cimports.pg_retrace.core.kernels.records import MAX_NEARBY, Spot

from pg_retrace.core.tables import Array

GRID_M = 100.0
CELL_M = cython.declare(cython.double, GRID_M)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def bucket(column: cython.longlong, row: cython.longlong, buckets: Index) -> Index:
    return (column * 40_503 + row) & (buckets - 1)


def bucket_of(x: Doubles, y: Doubles, buckets: Index) -> Array:
    result = np.empty(x.shape[0], np.int64)
    out: Longs = result
    for i in range(x.shape[0]):
        out[i] = bucket(
            cython.cast(cython.longlong, floor(x[i] / CELL_M)),
            cython.cast(cython.longlong, floor(y[i] / CELL_M)),
            buckets,
        )
    return result


class Finder:
    def __init__(self, graph: Any) -> None:
        self.x, self.y, self.offset = graph.vertex_x, graph.vertex_y, graph.vertex_offset
        self.vertex_road, self.twin, self.length = graph.vertex_road, graph.twin, graph.length
        self.first_in_bucket, self.bucket_vertex = graph.first_in_bucket, graph.bucket_vertex

    def find(self, x: float, y: float, radius: float, most: Index) -> Index:
        """Fills `spots` from the `most` nearest roads and their twins, and counts them."""
        if not fabs(x) + fabs(y) < 1e9:
            return 0
        count: Index = 0
        reach = radius * radius
        west: Index = cython.cast(Index, floor((x - radius) / CELL_M))
        south: Index = cython.cast(Index, floor((y - radius) / CELL_M))
        for column in range(west, cython.cast(Index, floor((x + radius) / CELL_M)) + 1):
            for row in range(south, cython.cast(Index, floor((y + radius) / CELL_M)) + 1):
                b = bucket(column, row, self.first_in_bucket.shape[0] - 1)
                for entry in range(self.first_in_bucket[b], self.first_in_bucket[b + 1]):
                    v = self.bucket_vertex[entry]
                    px, py = x - self.x[v], y - self.y[v]
                    dx, dy = self.x[v + 1] - self.x[v], self.y[v + 1] - self.y[v]
                    size = self.offset[v + 1] - self.offset[v]
                    share = min(max((px * dx + py * dy) / (size * size + 1e-12), 0.0), 1.0)
                    squared = (px - share * dx) ** 2 + (py - share * dy) ** 2
                    if squared < reach:
                        spot = cython.declare(Spot)
                        spot.road, spot.offset = self.vertex_road[v], self.offset[v] + share * size
                        spot.distance, spot.east, spot.north = squared, dx / (size + 1e-9), dy / (size + 1e-9)
                        count = self.keep(spot, count, most)
                        if count == most:
                            reach = self.spots[count - 1].distance
        total = count
        for k in range(count):
            self.spots[k].distance = sqrt(self.spots[k].distance)
            spot = self.spots[k]
            if self.twin[spot.road] >= 0:
                spot.road = self.twin[spot.road]
                spot.offset = max(self.length[spot.road] - spot.offset, 0.0)
                spot.east, spot.north = -spot.east, -spot.north
                self.spots[total] = spot
                total += 1
        return total

    def keep(self, spot: Spot, count: Index, most: Index) -> Index:
        """Inserts into the list, which stays sorted by distance and holds each road once."""
        place = count
        for k in range(count):
            if self.spots[k].road == spot.road:
                if self.spots[k].distance <= spot.distance:
                    return count
                place = k
                break
        if place == count:
            count = min(count + 1, most, MAX_NEARBY // 2)
            place = count - 1
        while place > 0 and self.spots[place - 1].distance > spot.distance:
            self.spots[place] = self.spots[place - 1]
            place -= 1
        self.spots[place] = spot
        return count

    def distances(self, x: Doubles, y: Doubles, radius: float) -> Array:
        """From each point to the nearest road, or `radius` if that is less."""
        result = np.empty(x.shape[0])
        out: Doubles = result
        for i in range(x.shape[0]):
            out[i] = self.spots[0].distance if self.find(x[i], y[i], radius, 1) else radius
        return result
