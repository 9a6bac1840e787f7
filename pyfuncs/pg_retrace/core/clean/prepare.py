"""From reported rows to cleaned tracks in metres."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core import sphere
from pg_retrace.core.clean import headings
from pg_retrace.core.clean.detector import MAX_GAP_S, clean
from pg_retrace.core.schema import Array, Cleaned, Fixes, Tracks


class Prepared(NamedTuple):
    tracks: Tracks
    rows: Array  # the row of the fixes behind each row of the tracks
    planes: Array  # of each track; see `sphere`
    on_map: Array  # for each track: whether its plane is the roads'
    cleaned: Cleaned  # for each row of the fixes


def prepare(
    fixes: Fixes, origin: Array | None = None, max_gap_s: float = MAX_GAP_S, cleaned: Cleaned | None = None
) -> Prepared:
    """Tracks that start near `origin`, a vector, go on its plane. Every other gets a plane of its own."""
    points = sphere.vectors(fixes.lon, fixes.lat)
    cleaned = cleaned or clean(fixes, points, max_gap_s)
    rows, x, y, planes, on_map = sphere.lay_out(points, cleaned.position, cleaned.track, origin)
    kept = slice(None) if len(rows) == len(points) else rows
    track, heading = cleaned.track[kept], fixes.heading_deg[kept]
    if not np.isnan(heading).all():
        heading = headings.on_plane(heading, sphere.north(x, y, planes, track), track, x, y)
    metres_per_s = fixes.speed_kmh[kept] / 3.6
    metres_per_s[cleaned.speed[kept] != 0] = np.nan
    tracks = Tracks(track, fixes.t[kept], x, y, metres_per_s, heading, np.zeros(len(rows), bool))
    return Prepared(tracks, rows, planes, on_map, cleaned)


def prepare_sound(fixes: Fixes, origin: Array | None = None) -> Prepared:
    """Likewise for stored tracks, which are clean already. They come as vehicles, numbered from 0."""
    sound = np.zeros(len(fixes.t), np.uint8)
    return prepare(fixes, origin, cleaned=Cleaned(sound, sound, fixes.vehicle, np.arange(len(sound))))
