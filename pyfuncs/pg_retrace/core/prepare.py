"""From reported rows to cleaned trips in metres."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.kernels import headings, sphere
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
        heading = headings.on_plane(heading, sphere.north(x, y, planes, trip), trip, x, y)
    metres_per_s = np.where(speed[rows] == 0, fixes.speed_kmh[rows] / 3.6, np.nan)
    tracks = Tracks(trip, fixes.t[rows], x, y, metres_per_s, heading, np.zeros(len(rows), bool))
    return Prepared(tracks, rows, planes, on_map, position, speed, original)
