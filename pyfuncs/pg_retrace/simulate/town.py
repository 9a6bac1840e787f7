"""The town: an uneven, bent grid of two-way streets, with main roads, signals and stopping places."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pg_retrace.core.schema import Array
from pg_retrace.simulate.osm import Way, write_osm

ORIGIN = (10.0, 52.0)
TIMEZONE = "Europe/Berlin"
MAIN_ROAD_EVERY = 4
MAIN_LIMIT_KMH, SIDE_LIMIT_KMH = 50, 30
VERTICES_PER_BLOCK = 4
BEND_M, BEND_WAVE_M = 70.0, 420.0


def to_degrees(east: Array, north: Array, origin: tuple[float, float] = ORIGIN) -> tuple[Array, Array]:
    """Longitude and latitude of places given in metres from an origin, by WGS 84's radii of curvature."""
    equator_m, eccentricity2 = 6378137.0, 0.00669438
    flattened = 1 - eccentricity2 * np.sin(np.radians(origin[1])) ** 2
    lat = origin[1] + np.degrees(north * flattened**1.5 / (equator_m * (1 - eccentricity2)))
    lon = origin[0] + np.degrees(east * flattened**0.5 / (equator_m * np.cos(np.radians(origin[1]))))
    return (lon + 180) % 360 - 180, lat


class Town:
    """`blocks` × `blocks` blocks, which make 4 × blocks × (blocks + 1) directed segments.

    A junction is (column, row). Arrays by block are indexed [axis, column, row] of the block's lower end,
    where axis 0 runs east and axis 1 north.
    """

    def __init__(self, blocks: int = 12, seed: int = 0) -> None:
        random = np.random.default_rng(seed)
        streets = blocks + 1
        self.blocks = blocks
        self.offsets = np.cumsum(random.uniform(150, 260, (2, streets)), axis=1)  # of each street, by axis
        self.is_main = np.arange(streets) % MAIN_ROAD_EVERY == MAIN_ROAD_EVERY // 2
        main_streets = self.is_main[:, None].astype(int) + self.is_main
        self.has_signal = random.random((streets, streets)) < np.array([0, 0.25, 1])[main_streets]
        self.signal_phase = random.random((streets, streets))
        self.free_flow = random.uniform(0.75, 1.05, (2, streets, streets))  # as a share of the limit
        self.rush_slowdown = random.uniform(0.2, 0.6, (2, streets, streets))
        self.has_stop = random.random((2, streets, streets)) < 0.12

    @staticmethod
    def bend(x: Array, y: Array) -> tuple[Array, Array]:
        """From the straight grid to metres east and north."""
        return x + BEND_M * np.sin(y / BEND_WAVE_M), y + BEND_M * np.sin(x / BEND_WAVE_M)

    def write_osm(self, path: Path) -> Path:
        """Writes the map to a file whose name ends in .osm."""
        side = self.blocks * VERTICES_PER_BLOCK + 1
        ids = 1 + np.arange(side * side).reshape(side, side)
        on_street = np.arange(side) % VERTICES_PER_BLOCK == 0
        column, row = np.nonzero(on_street[:, None] | on_street)
        x, y = (
            np.interp(vertex / VERTICES_PER_BLOCK, np.arange(self.blocks + 1), offsets)
            for vertex, offsets in zip((column, row), self.offsets, strict=True)
        )
        lon, lat = to_degrees(*self.bend(x, y))
        nodes = zip(ids[column, row].tolist(), lon.tolist(), lat.tolist(), strict=True)
        return write_osm(path, nodes, self._ways(ids))

    def _ways(self, ids: Array) -> Iterator[Way]:
        for axis, (kind, lines) in enumerate((("Street", ids.T), ("Avenue", ids))):
            for street, nodes in enumerate(lines[::VERTICES_PER_BLOCK]):
                main = self.is_main[street]
                tags = {
                    "highway": "primary" if main else "residential",
                    "maxspeed": str(MAIN_LIMIT_KMH if main else SIDE_LIMIT_KMH),
                    "name": f"{kind} {street + 1}",
                }
                yield 1 + axis * (self.blocks + 1) + street, nodes.tolist(), tags
