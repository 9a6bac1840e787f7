"""From reported rows to cleaned trips in metres."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.kernels import sphere
from pg_retrace.core.kernels.clean import clean
from pg_retrace.core.tables import Array, Fixes, Tracks, run_starts

# How far from its origin the roads' plane is used. Lengths there are stretched by 2.5 %.
PLANE_RADIUS_M = 2_000_000.0


class Prepared(NamedTuple):
    tracks: Tracks
    rows: Array  # the row of the fixes behind each row of the tracks
    planes: Array  # of each trip; see `sphere`
    on_map: Array  # for each trip: whether its plane is the roads'
    position: Array  # for each row of the fixes: the verdict on its position,
    speed: Array  # that on its speed,
    original: Array  # and the row that it duplicates, or else itself


def prepare(fixes: Fixes, origin: Array | None = None) -> Prepared:
    """Trips that start near `origin`, a vector, go on its plane. Every other trip gets a plane of its own."""
    points = sphere.vectors(fixes.lon, fixes.lat)
    position, speed, trip, original = clean(fixes, points)
    points[position != 0] = np.nan
    rows = (trip >= 0).nonzero()[0]
    known = (position == 0).nonzero()[0]
    origins = points[known[run_starts(trip[known])[:-1]]]
    on_map = np.zeros(len(origins), bool)
    if origin is not None:
        on_map = ((origins - origin) ** 2).sum(axis=1) < PLANE_RADIUS_M**2
        origins[on_map] = origin
    planes, trip = sphere.planes(origins), trip[rows]
    x, y = sphere.project(points.take(rows, axis=0), planes, trip)
    heading = fixes.heading_deg[rows]
    if not np.isnan(heading).all():
        heading[~(np.abs(heading - 180) <= 180)] = np.nan  # devices mark "unknown" with -1, 361 or 511
        heading = np.radians(heading) + sphere.north(x, y, planes, trip)
        heading[_heading_is_wrong(trip, x, y, heading)] = np.nan
    metres_per_s = np.where(speed[rows] == 0, fixes.speed_kmh[rows] / 3.6, np.nan)
    tracks = Tracks(trip, fixes.t[rows], x, y, metres_per_s, heading, np.zeros(len(rows), bool))
    return Prepared(tracks, rows, planes, on_map, position, speed, original)


def _heading_is_wrong(trip: Array, x: Array, y: Array, heading: Array) -> Array:
    """Marks the trips whose headings have little to do with their movement: stuck, or in another unit."""
    known = (~np.isnan(x + heading)).nonzero()[0]
    before, after = known[:-1], known[1:]
    dx, dy = x[after] - x[before], y[after] - y[before]
    metres = np.hypot(dx, dy)
    moved = (metres > 10) & (trip[before] == trip[after])
    agreement = (dx * np.sin(heading[after]) + dy * np.cos(heading[after]))[moved] / metres[moved]
    return np.bincount(trip[after[moved]], agreement - 0.5, trip[-1] + 1)[trip] < 0
