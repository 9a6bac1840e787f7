"""Users' coordinate systems: transforming them, and telling when points cannot be where they claim."""

import math
from typing import NamedTuple

import numpy as np

from pg_retrace.core import sphere
from pg_retrace.core.roads.graph import Graph
from pg_retrace.core.schema import Array
from pg_retrace.errors import RetraceError
from pg_retrace.server import snapshot

WGS84 = 4326
POINT_WKB = np.dtype([("order", "u1"), ("type", "<u4"), ("xy", "<f8", 2)])
SWAP_HINT = "ST_Point takes the longitude first; ST_FlipCoordinates mends existing points."


class Tally(NamedTuple):
    """Of the points, in one reading of their numbers."""

    on_earth: int = 0
    near_roads: int = 0


class Check:
    """Sees the points of one call, batch by batch, and judges at the end whether they made sense."""

    def __init__(self, graph: Graph | None) -> None:
        self.graph, self.srid, self.points = graph, 0, 0
        self.cleared = False  # by one point near the roads, or anywhere on Earth if there are none
        self.as_labelled = self.swapped = self.as_degrees = Tally()

    def note_srids(self, first: int, other: int) -> None:
        """Those of a batch that has points."""
        if min(first, other) <= 0:
            raise RetraceError(
                "a point has no SRID", "For longitude and latitude, use ST_SetSRID(geom, 4326)."
            )
        self.srid = self.srid or first
        if not self.srid == first == other:
            other = other if first == self.srid else first
            raise RetraceError(
                f"the points mix SRID {self.srid} and {other}", "Use ST_Transform to unify them."
            )

    def note_places(self, x: Array, y: Array, lon: Array, lat: Array) -> None:
        """The numbers as given, and as degrees by their SRID."""
        if self.graph and not self.cleared:  # nearly always, the first point settles it
            [first] = sphere.vectors(lon[:1], lat[:1]).tolist()
            self.cleared = math.dist(first, self.graph.origin) < self.graph.reach[0]
        if self.cleared:
            return
        real = np.isfinite(lon + lat) & (lon != 0)
        x, y, lon, lat = x[real], y[real], lon[real], lat[real]
        self.as_labelled = self._add(self.as_labelled, lon, lat)
        self.cleared = bool(self.as_labelled.near_roads if self.graph else self.as_labelled.on_earth)
        if not self.cleared:
            self.points += len(lon)
            self.swapped, self.as_degrees = (
                self._add(self.swapped, lat, lon),
                self._add(self.as_degrees, x, y),
            )

    def finish(self) -> None:
        if self.cleared:
            return
        if self.swapped.near_roads > self.points / 2:
            raise RetraceError(
                "latitude and longitude look swapped: no fix is near the roads, but swapped they are",
                SWAP_HINT,
            )
        nowhere = self.as_labelled.on_earth == 0
        if nowhere and self.swapped.on_earth:
            raise RetraceError("latitude and longitude look swapped: every latitude is beyond 90", SWAP_HINT)
        if (nowhere and self.points > 1) or self.as_degrees.near_roads > self.points / 2:
            raise RetraceError(
                f"the coordinates do not fit their SRID {self.srid}",
                "Label them with the SRID that they are really in, using ST_SetSRID.",
            )

    def _add(self, tally: Tally, lon: Array, lat: Array) -> Tally:
        points = sphere.vectors(lon, lat)
        near = np.linalg.norm(points - self.graph.origin, axis=1) < self.graph.reach[0] if self.graph else []
        on_earth = ~np.isnan(points[:, 0])
        return Tally(tally.on_earth + int(on_earth.sum()), tally.near_roads + int(np.count_nonzero(near)))


def transform(x: Array, y: Array, source: int, target: int) -> Array:
    """(2, rows), by PostGIS. NaN for a point that has no place in the target system."""
    result = np.full((2, len(x)), np.nan)
    rows = np.isfinite(x + y).nonzero()[0]
    points = np.empty(len(rows), POINT_WKB)
    points["order"], points["type"], points["xy"] = 1, 1, np.column_stack([x[rows], y[rows]])
    multipoint = b"\x01\x04\0\0\0" + len(rows).to_bytes(4, "little") + points.tobytes()
    query = snapshot.plan("SELECT retrace._transform($1, $2, $3) AS wkb", "bytea", "int", "int")
    moved = query.execute([multipoint, source, target])[0]["wkb"]
    if moved is not None:
        result[:, rows] = np.frombuffer(moved, POINT_WKB, offset=9)["xy"].T
    elif len(rows) > 1:  # one wild point fails them all, so halve until it is found
        for half in np.array_split(rows, 2):
            result[:, half] = transform(x[half], y[half], source, target)
    return result
