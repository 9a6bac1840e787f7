# cython: infer_types=True
"""Reads the cube: a thin cell borrows from other days, nearby hours and neighbouring roads."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import cos, exp, isnan, pi, sin
from cython.cimports.pg_retrace.core.kernels.columns import Bytes, Doubles, FloatRows, Floats, Index, Ints
from cython.cimports.pg_retrace.core.kernels.nearby import Finder

from pg_retrace.core.kernels import sphere
from pg_retrace.core.tables import Array

# What a pass in a related cell weighs, against DOUBT for the road's level and its class's rhythm alone.
DOUBT = cython.declare(cython.double, 2)
NEIGHBOUR = cython.declare(cython.double, 4)  # the same slot of the next road, mostly the same vehicles
SAME_HOUR, SAME_DAY = 0.15, 0.1


@cython.final
@cython.cclass
class Reader:
    kind: Bytes
    typical: Floats
    road_level: Bytes
    rhythm: FloatRows
    first_of_road: Ints
    slot: Ints
    passes: Floats
    residual: Floats
    first_neighbour: Ints
    neighbour: Ints
    bins: cython.int
    kinship: Doubles  # of two cells of a road, by the number of slots between them
    finder: Finder
    twin: Ints
    plane: object
    level: cython.int
    count: float

    def __init__(self, graph: Any, cube: Any) -> None:
        self.kind, self.typical, self.road_level, self.rhythm = (
            graph.kind,
            cube.typical,
            cube.level,
            cube.rhythm,
        )
        self.first_of_road, self.slot, self.passes = cube.first_of_road, cube.slot, cube.passes
        self.residual, self.first_neighbour, self.neighbour = (
            cube.residual,
            cube.first_neighbour,
            cube.neighbour,
        )
        self.finder, self.twin, self.plane = Finder(graph), graph.twin, sphere.Plane(graph.origin)
        self.bins = self.rhythm.shape[1] // 7
        hours = np.arange(7 * self.bins) * (24 / self.bins)
        by_clock, by_week = np.minimum(hours % 24, -hours % 24), np.minimum(hours, 168 - hours)
        kinship = SAME_HOUR * np.exp(-by_clock / 1.5) * (by_clock < 4)
        self.kinship = kinship + SAME_DAY * np.exp(-by_week / 1.5) * (by_week < 4)

    @cython.cfunc
    def log_speed(self, road: Index, slot: Index) -> float:
        """Also sets `level` and `count`."""
        total, weights = 0.0, DOUBT
        own = 0.0
        self.level, self.count = self.road_level[road], 0
        for c in range(self.first_of_road[road], self.first_of_road[road + 1]):
            apart: Index = self.slot[c] - slot
            weight = self.kinship[max(apart, -apart)]
            if weight == 0:
                continue
            if apart == 0:
                self.level, self.count, own = 0, self.passes[c], self.residual[c]
                continue
            if apart % self.bins == 0:
                self.level = min(self.level, 1)
            weight *= self.passes[c] / (1 + self.passes[c] / 10)
            total += weight * self.residual[c]
            weights += weight
        for k in range(self.first_neighbour[road], self.first_neighbour[road + 1]):
            low, end = self.first_of_road[self.neighbour[k]], self.first_of_road[self.neighbour[k] + 1]
            high = end
            while low < high:
                middle = (low + high) // 2
                if self.slot[middle] < slot:
                    low = middle + 1
                else:
                    high = middle
            if low < end and self.slot[low] == slot:
                weight = NEIGHBOUR * self.passes[low] / (1 + self.passes[low] / 5)
                total += weight * self.residual[low]
                weights += weight
        residual = (self.count * own + total / weights) / (self.count + 1)  # all that is borrowed is one pass
        return self.typical[road] + self.rhythm[self.kind[road], slot] + residual

    def cell(self, road: Index, slot: Index) -> tuple[float, float, int]:
        """The speed in m/s, the passes in the cell itself, and the index of its level."""
        if not (0 <= road < self.typical.shape[0] and 0 <= slot < self.rhythm.shape[1]):
            raise IndexError("no such cell")
        speed = exp(self.log_speed(road, slot))
        return speed, self.count, self.level

    def speed_at(self, lon: float, lat: float, heading_deg: float, slot: Index) -> float:
        """In m/s on the nearest road, or else 0. Without a heading both directions are pooled."""
        x, y = self.plane.project(lon, lat)
        road, lowest = -1, 1e30
        for k in range(self.finder.find(x, y, 80, 1 if isnan(heading_deg) else 6)):
            spot = self.finder.spots[k]
            if not isnan(heading_deg):
                angle = heading_deg * pi / 180
                spot.distance += 30 * (1 - sin(angle) * spot.east - cos(angle) * spot.north)
            if spot.distance < lowest:
                road, lowest = spot.road, spot.distance
        if road < 0:
            return 0
        speed = self.cell(road, slot)[0]
        if not isnan(heading_deg) or self.twin[road] < 0:
            return speed
        weight = self.count + 0.5 ** (2 * self.level)
        opposite = self.cell(self.twin[road], slot)[0]
        other_weight = self.count + 0.5 ** (2 * self.level)
        return (weight + other_weight) / (weight / speed + other_weight / opposite)

    def speeds(self, road: Ints, slot: Ints) -> Array:
        result = np.empty(road.shape[0])
        out: Doubles = result
        for i in range(road.shape[0]):
            out[i] = exp(self.log_speed(road[i], slot[i]))
        return result
