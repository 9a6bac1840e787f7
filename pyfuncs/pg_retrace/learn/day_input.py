"""A vehicle's day with the nearest fixes beside it, from the source's rows or from stored tracks."""

import numpy as np

from pg_retrace.core import sphere
from pg_retrace.core.arrays import concatenate, run_starts, take
from pg_retrace.core.clean.detector import MAX_SPEED
from pg_retrace.core.schema import Array, Fixes, in_order
from pg_retrace.learn.day import Span
from pg_retrace.store import track

# Of each neighbouring day, the more of these: enough to judge the fixes at midnight, and to tell a parking.
CONTEXT_S, CONTEXT_FIXES = 900.0, 8


def reported(rows: Fixes, stored: Fixes, span: Span) -> Fixes:
    """The rows that the source gave, and the stored fixes of an archived day before them."""
    fixes = concatenate([stored._replace(vehicle=0 * stored.vehicle), rows]) if len(stored.t) else rows
    order = in_order(fixes)
    return _near(fixes if order is None else take(fixes, order), span)


def archived(stored: Fixes, span: Span, max_gap_s: float) -> Fixes:
    """Every stored fix of the day, with tracks that follow on from one another numbered as one."""
    stored = _near(stored, span)
    after = run_starts(stored.vehicle)[1:-1]
    seconds, points = stored.t[after] - stored.t[after - 1], sphere.vectors(stored.lon, stored.lat)
    metres = np.linalg.norm(points[after] - points[after - 1], axis=1)
    joins = (seconds > 0) & (seconds <= max_gap_s) & (metres <= MAX_SPEED * seconds)
    is_first = np.zeros(len(stored.t), np.int32)
    is_first[after[~joins]] = 1
    return stored._replace(vehicle=is_first.cumsum(dtype=np.int32))


def with_keys(tracks: list[bytes], keyed_legs: Array) -> Fixes:
    """Stored fixes, with the trip keys of the legs that they lie in: rows of start, end and key."""
    fixes = track.unpack(tracks)
    for started, ended, key in sorted(keyed_legs.tolist(), key=lambda leg: leg[2] != 0):
        fixes.trip_key[(started - 1e-5 <= fixes.t) & (fixes.t <= ended + 1e-5)] = key
    return fixes


def _near(fixes: Fixes, span: Span) -> Fixes:
    earlier, later = np.sort(fixes.t[fixes.t < span.start]), np.sort(fixes.t[fixes.t >= span.end])
    if not (len(earlier) or len(later)):
        return fixes
    if np.isnan(fixes.trip_key[span.holds(fixes.t)]).all():
        # A day from before the source had keys is still cut at its parkings.
        fixes = fixes._replace(trip_key=np.full(len(fixes.t), np.nan))
    first = earlier[-CONTEXT_FIXES:].min(initial=span.start - CONTEXT_S)
    last = later[:CONTEXT_FIXES].max(initial=span.end + CONTEXT_S)
    return take(fixes, (first <= fixes.t) & (fixes.t <= last))
