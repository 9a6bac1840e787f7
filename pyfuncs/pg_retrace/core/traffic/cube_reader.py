# cython: infer_types=True
"""Reads the cube: a thin cell is pooled with other days, nearby hours and neighbouring roads.

    residual = (n e + Σ w_c e_c / (DOUBT + Σ w_c)) / (n + 1),  w_c = kinship_c n_c / (1 + n_c / cap)

n and e are a cell's passes and residual. The sums are over the road's other cells (cap 10), whose kinship
falls with the hours between them, and the same slot of its neighbours (cap 5).
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import cos, exp, isnan, pi, sin
from cython.cimports.pg_retrace.core.c_types import Bytes, Doubles, FloatRows, Floats, Index, Ints
from cython.cimports.pg_retrace.core.roads.nearby import Finder

from pg_retrace.core import sphere
from pg_retrace.core.schema import Array

# What a pass in a related cell weighs, against DOUBT for the road's level and its class's rhythm alone.
DOUBT = cython.declare(cython.double, 2)
NEIGHBOUR = cython.declare(cython.double, 4)  # the same slot of the next road, mostly the same vehicles
SAME_HOUR, SAME_DAY = 0.15, 0.1  # the kinships by time of day and by time of week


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
    kinship: Doubles  # of two cells of a road, by the slots from one to the other plus those of a week
    finder: Finder
    twin: Ints
    plane: object

    def __init__(self, graph: Any, cube: Any) -> None:
        self.kind, self.typical, self.road_level = graph.kind, cube.typical, cube.level
        self.rhythm, self.first_of_road, self.slot = cube.rhythm, cube.first_of_road, cube.slot
        self.passes, self.residual = cube.passes, cube.residual
        self.first_neighbour, self.neighbour = cube.first_neighbour, cube.neighbour
        self.finder, self.twin, self.plane = Finder(graph), graph.twin, sphere.Plane(graph.origin)
        self.bins = self.rhythm.shape[1] // 7
        hours = np.abs(np.arange(-7 * self.bins, 7 * self.bins)) * (24 / self.bins)
        by_clock, by_week = np.minimum(hours % 24, -hours % 24), np.minimum(hours, 168 - hours)
        kinship = SAME_HOUR * np.exp(-by_clock / 1.5) * (by_clock < 4)
        self.kinship = (kinship + SAME_DAY * np.exp(-by_week / 1.5) * (by_week < 4)) * (hours > 0)

    @cython.cfunc
    @cython.exceptval(check=False)
    def find(self, road: Index, slot: Index) -> Index:
        """The cell, or -1."""
        low: Index = self.first_of_road[road]
        size: Index = self.first_of_road[road + 1] - low
        if size == 0:
            return -1
        while size > 1:
            half: Index = size >> 1
            low += half * cython.cast(Index, self.slot[low + half] <= slot)
            size -= half
        return low if self.slot[low] == slot else -1

    @cython.cfunc
    @cython.exceptval(check=False)
    def log_speed(self, road: Index, slot: Index) -> float:
        total, weights = 0.0, DOUBT
        kinship = cython.address(self.kinship[7 * self.bins - slot])
        for c in range(self.first_of_road[road], self.first_of_road[road + 1]):
            weight = kinship[self.slot[c]] * self.passes[c] / (10 + self.passes[c]) * 10
            total += weight * self.residual[c]
            weights += weight
        for k in range(self.first_neighbour[road], self.first_neighbour[road + 1]):
            beside = self.find(self.neighbour[k], slot)
            if beside >= 0:
                weight = NEIGHBOUR * self.passes[beside] / (5 + self.passes[beside]) * 5
                total += weight * self.residual[beside]
                weights += weight
        residual, own = total / weights, self.find(road, slot)
        if own >= 0:
            residual = (self.passes[own] * self.residual[own] + residual) / (self.passes[own] + 1)
        return self.typical[road] + self.rhythm[self.kind[road], slot] + residual

    def cell(self, road: Index, slot: Index) -> tuple[float, float, int]:
        """The speed in m/s, the passes in the cell itself, and the index of its level."""
        if not (0 <= road < self.typical.shape[0] and 0 <= slot < self.rhythm.shape[1]):
            raise IndexError("no such cell")
        speed, own = exp(self.log_speed(road, slot)), self.find(road, slot)
        if own >= 0:
            return speed, self.passes[own], 0
        for day in range(7):
            if self.find(road, day * self.bins + slot % self.bins) >= 0:
                return speed, 0, 1
        return speed, 0, self.road_level[road]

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
        speed, passes, level = self.cell(road, slot)
        if not isnan(heading_deg) or self.twin[road] < 0:
            return speed
        weight = passes + 0.25**level
        opposite, passes, level = self.cell(self.twin[road], slot)
        other_weight = passes + 0.25**level
        return (weight + other_weight) / (weight / speed + other_weight / opposite)

    def speeds(self, road: Ints, slot: Ints) -> Array:
        result = np.empty(road.shape[0])
        out: Doubles = result
        for i in range(road.shape[0]):
            out[i] = exp(self.log_speed(road[i], slot[i]))
        return result
