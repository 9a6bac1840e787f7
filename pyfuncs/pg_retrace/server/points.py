"""Reads a batch of users' rows into the core's columns, keeping what must go back unchanged."""

import math
from typing import NamedTuple

import numpy as np

from pg_retrace.core.graph import Graph
from pg_retrace.core.kernels import sphere, wire
from pg_retrace.core.tables import Array, Fixes, take
from pg_retrace.errors import RetraceError
from pg_retrace.server import arrays, snapshot

WGS84 = 4326
POINT_WKB = np.dtype([("order", "u1"), ("type", "<u4"), ("xy", "<f8", 2)])
INFINITIES = np.iinfo(np.int64).min, np.iinfo(np.int64).max  # as timestamps


class Packed(NamedTuple):
    """The rows of one or more vehicles. All but the points are from `array_send`."""

    sizes: list[int]  # rows of each vehicle
    ts: bytes
    points: bytes  # for `wire.read_points`
    speed_kmh: bytes | None = None
    heading_deg: bytes | None = None
    ordinal: bytes | None = None
    fix_id: bytes | None = None


class Reported(NamedTuple):
    """As the user gave them, in the order of the fixes."""

    ordinal: Array
    microseconds: Array
    has_time: Array
    xyzm: Array  # (4, rows), in the user's SRID
    has_point: Array
    speed_kmh: Array
    has_speed: Array
    fix_id: Array | None
    has_fix_id: Array


class Reader:
    """Reads the batches of one call, and judges at the end whether its coordinates made sense."""

    def __init__(self, graph: Graph | None) -> None:
        self.graph, self.srid = graph, 0
        self.points = self.valid = self.near = self.near_if_swapped = self.valid_if_swapped = (
            self.near_if_degrees
        ) = 0

    def read(self, packed: Packed) -> tuple[Fixes, Reported]:
        microseconds, no_time = wire.read_array(packed.ts)
        rows = len(microseconds)
        xyzm, srids, has_point = wire.read_points(packed.points, rows)
        self._note_srid(srids[has_point])
        speed, no_speed = _optional(packed.speed_kmh, rows)
        heading, no_heading = _optional(packed.heading_deg, rows)
        fix_id, no_fix_id = _optional(packed.fix_id, rows)
        speed, heading = speed.view(np.float64), heading.view(np.float64)
        lon, lat = xyzm[:2] if self.srid in (0, WGS84) else transform(xyzm[0], xyzm[1], self.srid, WGS84)
        timeless = no_time | (microseconds == INFINITIES[0]) | (microseconds == INFINITIES[1])
        # To the core NaN is a missing value, so one that a device really sent becomes infinite.
        fixes = Fixes(
            np.arange(len(packed.sizes), dtype=np.int32).repeat(packed.sizes),
            np.where(timeless, np.inf, arrays.epoch_seconds(microseconds)),
            np.where(has_point & np.isnan(lon), np.inf, lon),
            lat,
            np.where(no_speed, np.nan, np.fmin(speed, np.inf)),
            np.where(no_heading, np.nan, heading),
        )
        self._note_places(fixes.lon, fixes.lat)
        if self.graph and not self.near and self.srid != WGS84:
            self.near_if_degrees += self._count(xyzm[0], xyzm[1])[1]
        ordinal = arrays.read(packed.ordinal) if packed.ordinal else np.arange(1, rows + 1)
        order = _order(fixes, ordinal)
        return take(fixes, order), Reported(
            ordinal[order], microseconds[order], ~no_time[order], xyzm[:, order], has_point[order],
            speed[order], ~no_speed[order], fix_id[order] if packed.fix_id else None, ~no_fix_id[order],
        )  # fmt: skip

    def finish(self) -> None:
        swap_hint = "ST_Point takes the longitude first; ST_FlipCoordinates mends existing points."
        if self.near == 0 and self.near_if_swapped > self.points / 2:
            raise RetraceError(
                "latitude and longitude look swapped: no fix is near the roads, but swapped they are",
                swap_hint,
            )
        if self.valid == 0 and self.valid_if_swapped:
            raise RetraceError("latitude and longitude look swapped: every latitude is beyond 90", swap_hint)
        if (self.valid == 0 and self.points > 1) or (
            self.near == 0 and self.near_if_degrees > self.points / 2
        ):
            raise RetraceError(
                f"the coordinates do not fit their SRID {self.srid}",
                "Label them with the SRID that they are really in, using ST_SetSRID.",
            )

    def _note_srid(self, srids: Array) -> None:
        if not len(srids):
            return
        if srids.min() <= 0:
            raise RetraceError(
                "a point has no SRID", "For longitude and latitude, use ST_SetSRID(geom, 4326)."
            )
        self.srid = self.srid or int(srids[0])
        if (srids != self.srid).any():
            other = srids[srids != self.srid][0]
            raise RetraceError(
                f"the points mix SRID {self.srid} and {other}", "Use ST_Transform to unify them."
            )

    def _note_places(self, lon: Array, lat: Array) -> None:
        """One fix near the roads, or anywhere on Earth if there are none, clears the whole call."""
        if self.near or (self.valid and not self.graph):
            return
        [first] = sphere.vectors(lon[:1], lat[:1]).tolist()
        if self.graph and math.dist(first, self.graph.origin) < self.graph.reach[0]:  # nearly always
            self.valid = self.near = 1
            return
        real = np.isfinite(lon + lat) & (lon != 0)
        x, y = lon[real], lat[real]
        valid, near = self._count(x, y)
        self.valid, self.near = self.valid + valid, self.near + near
        if near or (valid and not self.graph):
            return
        valid, near = self._count(y, x)
        self.points += len(x)
        self.valid_if_swapped, self.near_if_swapped = (
            self.valid_if_swapped + valid,
            self.near_if_swapped + near,
        )

    def _count(self, lon: Array, lat: Array) -> tuple[int, int]:
        points = sphere.vectors(lon, lat)
        near = (
            ((points - self.graph.origin) ** 2).sum(axis=1) < self.graph.reach[0] ** 2 if self.graph else []
        )
        return int(np.count_nonzero(points[:, 0] == points[:, 0])), int(np.count_nonzero(near))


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


def _optional(sent: bytes | None, rows: int) -> tuple[Array, Array]:
    if sent is None:
        return np.zeros(rows, np.int64), np.ones(rows, bool)
    values, null = wire.read_array(sent)
    return values, null


def _order(fixes: Fixes, ordinal: Array) -> Array | slice:
    """By vehicle and time. Rows of one instant go by their values, so the input's order never matters."""
    if ((fixes.t[1:] > fixes.t[:-1]) | (fixes.vehicle[1:] != fixes.vehicle[:-1])).all():
        return slice(None)
    order = np.lexsort((fixes.t, fixes.vehicle))
    t = fixes.t[order]
    return np.lexsort((ordinal, *fixes[::-1])) if (t[1:] == t[:-1]).any() else order
