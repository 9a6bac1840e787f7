"""Tells when points cannot be where they claim: swapped, or labelled with the wrong coordinate system."""

import math

import numpy as np

from pg_retrace.core import sphere
from pg_retrace.core.roads.graph import Graph
from pg_retrace.core.schema import Array
from pg_retrace.errors import RetraceError

SWAP_HINT = "ST_Point takes the longitude first; ST_FlipCoordinates mends existing points."


class Check:
    """Sees the points of one call, batch by batch, and judges at the end whether they made sense."""

    def __init__(self, graph: Graph | None) -> None:
        self.graph, self.srid, self.points = graph, 0, 0
        self.cleared = False  # by one point near the roads, or anywhere on Earth if there are none
        # How many points are there, by the way in which their numbers are read.
        self.on_earth = {"labelled": 0, "swapped": 0, "degrees": 0}
        self.near_roads = self.on_earth.copy()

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
        self.points += int(real.sum())
        for reading, (east, north) in {
            "labelled": (lon, lat),
            "swapped": (lat, lon),
            "degrees": (x, y),
        }.items():
            points = sphere.vectors(east[real], north[real])
            self.on_earth[reading] += int(np.isfinite(points).all(axis=1).sum())
            if self.graph:
                distance = np.linalg.norm(points - self.graph.origin, axis=1)
                self.near_roads[reading] += int((distance < self.graph.reach[0]).sum())
            self.cleared = (self.near_roads if self.graph else self.on_earth)["labelled"] > 0
            if self.cleared:
                break

    def finish(self) -> None:
        if self.cleared:
            return
        if self.near_roads["swapped"] > self.points / 2:
            raise RetraceError(
                "latitude and longitude look swapped: no fix is near the roads, but swapped they are",
                SWAP_HINT,
            )
        nowhere = self.on_earth["labelled"] == 0
        if nowhere and self.on_earth["swapped"]:
            raise RetraceError("latitude and longitude look swapped: every latitude is beyond 90", SWAP_HINT)
        if (nowhere and self.points > 1) or self.near_roads["degrees"] > self.points / 2:
            raise RetraceError(
                f"the coordinates do not fit their SRID {self.srid}",
                "Label them with the SRID that they are really in, using ST_SetSRID.",
            )
