"""From reported rows to cleaned tracks in metres."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core import sphere
from pg_retrace.core.arrays import take
from pg_retrace.core.clean import coarse, headings
from pg_retrace.core.clean.arrange import arrange
from pg_retrace.core.clean.detector import MAX_GAP_S, clean
from pg_retrace.core.schema import Array, Cleaned, Fixes, Tracks


class Prepared(NamedTuple):
    tracks: Tracks
    rows: Array  # the row of the fixes behind each row of the tracks; not always rising
    planes: Array  # of each track; see `sphere`
    on_map: Array  # for each track: whether its plane is the roads'
    cleaned: Cleaned  # for each row of the fixes
    is_rearranged: bool  # whether the tracks have other times, or another order, than the fixes


def prepare(fixes: Fixes, origin: Array | None = None, max_gap_s: float = MAX_GAP_S) -> Prepared:
    """Tracks that start near `origin`, a vector, go on its plane. Every other gets a plane of its own."""
    points = sphere.vectors(fixes.lon, fixes.lat)
    fixes, order = arrange(fixes, points, max_gap_s)
    if order is None:
        return _lay_out(fixes, points, origin, *clean(fixes, points, max_gap_s))
    points, place = points[order], np.empty_like(order)
    place[order] = np.arange(len(order))
    prepared = _lay_out(fixes, points, origin, *clean(fixes, points, max_gap_s))
    cleaned = take(prepared.cleaned._replace(original=order[prepared.cleaned.original]), place)
    return prepared._replace(rows=order[prepared.rows], cleaned=cleaned, is_rearranged=True)


def prepare_sound(fixes: Fixes, origin: Array | None = None) -> Prepared:
    """Likewise for stored tracks, which are clean already. They come as vehicles, numbered from 0."""
    sound = np.zeros(len(fixes.t), np.uint8)
    cleaned = Cleaned(sound, sound, fixes.vehicle, np.arange(len(sound)))
    return _lay_out(fixes, sphere.vectors(fixes.lon, fixes.lat), origin, cleaned, fixes.speed_kmh / 3.6)


def _lay_out(fixes: Fixes, points: Array, origin: Array | None, cleaned: Cleaned, speed: Array) -> Prepared:
    rows, x, y, planes, on_map = sphere.lay_out(points, cleaned.position, cleaned.track, origin)
    kept = slice(None) if len(rows) == len(points) else rows
    track, heading = cleaned.track[kept], fixes.heading_deg[kept]
    blur = coarse.blur(track, fixes.lon[kept], fixes.lat[kept], x)
    if blur.any():
        x, y = coarse.smooth(track, fixes.t[kept], x, y, blur)
    if not np.isnan(heading).all():
        heading = headings.on_plane(heading, sphere.north(x, y, planes, track), track, x, y)
    tracks = Tracks(track, fixes.t[kept], x, y, speed[kept], heading, np.zeros(len(rows), bool), blur)
    return Prepared(tracks, rows, planes, on_map, cleaned, False)
