"""From reported rows to restored rows, by any method."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pg_retrace.core import htb
from pg_retrace.core.clock import Clock
from pg_retrace.core.htb import Corrections
from pg_retrace.core.kernels import sphere
from pg_retrace.core.kernels.clean import MAX_SPEED
from pg_retrace.core.prepare import Prepared, prepare
from pg_retrace.core.tables import Array, Estimate, Fixes, Tracks, concatenate, expand, run_starts, take
from pg_retrace.core.traffic import Streets
from pg_retrace.core.verdicts import Verdict
from pg_retrace.errors import LimitError

STRETCH_M = 5e6
CONTEXT_FIXES = 60
MAX_ADDED_ROWS = 2_000_000  # for one batch of vehicles
STANDING = 0.1  # m/s; a slower vehicle's direction would only be that of the noise

ROAD, MOTION, MISSING, SINGLE_FIX = map(
    np.uint8, (Verdict.ROAD, Verdict.MOTION, Verdict.MISSING, Verdict.SINGLE_FIX)
)

Imputer = Callable[[Tracks], Estimate]


class Knowledge(NamedTuple):
    streets: Streets | None
    corrections: Corrections
    clock: Clock


class Restored(NamedTuple):
    """Estimates for every row. Where a source is OBSERVED, the reported value stands instead."""

    row: Array  # of the fixes; for an added row, the one before it
    added: Array
    t: Array
    trip: Array  # -1 outside any trip
    lon: Array
    lat: Array
    speed_kmh: Array
    heading_deg: Array
    road: Array  # index into the graph, or -1
    position_source: Array  # Verdicts
    speed_source: Array
    radius_m: Array
    shifted: Array  # the row's trip is offset from the map


def restore(
    fixes: Fixes, knowledge: Knowledge, every_s: float | None = None, imputer: Imputer | None = None
) -> Restored:
    """A row for each fix, and with `every_s` one for each tick inside a trip; by vehicle and time."""
    streets = None if imputer else knowledge.streets
    prepared = prepare(fixes, streets.graph.origin if streets else None)
    tracks, rows = _add_ticks(prepared, every_s) if every_s else (prepared.tracks, prepared.rows)
    if imputer:
        shifted = np.zeros(len(rows), bool)
        estimate, road = imputer(tracks), np.full(len(rows), -1, np.int32)
        how = np.full(len(rows), Verdict.TGAIN, np.uint8)
    else:
        estimate, road, shifted = _trace_back(prepared.on_map, tracks, knowledge)
        how = np.where(road >= 0, ROAD, MOTION)
    hidden = np.isnan(tracks.x)
    lonely = (np.bincount(tracks.trip, ~hidden) == 1)[tracks.trip]  # one position has no speed or direction
    position_source = np.where(tracks.added, MISSING, prepared.position[rows])
    speed_source = np.where(tracks.added, MISSING, prepared.speed[rows])
    heading = estimate.heading - sphere.north(estimate.x, estimate.y, prepared.planes, tracks.trip)
    in_trips = Restored(
        rows,
        tracks.added,
        tracks.t,
        tracks.trip,
        *sphere.unproject(estimate.x, estimate.y, prepared.planes, tracks.trip),
        np.where(lonely, np.nan, np.minimum(estimate.speed, MAX_SPEED) * 3.6),
        np.where(lonely | (estimate.speed < STANDING), np.nan, np.degrees(heading) % 360),
        np.where(lonely, -1, road),
        np.where(position_source == MISSING, how, position_source),
        np.where(speed_source == MISSING, np.where(lonely, SINGLE_FIX, how), speed_source),
        np.where(hidden, estimate.radius, np.nan),
        shifted,
    )
    if len(prepared.rows) == len(fixes.t):
        return in_trips
    every_row = concatenate([in_trips, _left_out(fixes, prepared, in_trips)])
    return take(every_row, np.lexsort((every_row.added, every_row.t, fixes.vehicle[every_row.row])))


def _trace_back(on_map: Array, tracks: Tracks, knowledge: Knowledge) -> tuple[Estimate, Array, Array]:
    """The estimate, and each row's road and whether its trip is offset."""
    parts = []
    for context, inner in _stretches(tracks):
        some = take(tracks, context)
        scene = htb.Scene(some, on_map, knowledge.streets, knowledge.clock)
        estimate, road = htb.estimate(scene, knowledge.corrections)
        parts.append([column[inner] for column in (*estimate, road, scene.shifted[some.trip])])
    *columns, road, shifted = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    return Estimate(*columns), road, shifted


def _stretches(tracks: Tracks) -> Iterator[tuple[slice, slice]]:
    """Routes take memory by their length, so a long job is done in stretches that overlap.

    Each is given as its rows with their context, and its own rows among those.
    """
    rows = len(tracks.t)
    start = low = 0
    if rows > 2 * CONTEXT_FIXES:
        known = (~np.isnan(tracks.x)).nonzero()[0]
        metres = np.hypot(np.diff(tracks.x[known]), np.diff(tracks.y[known]))
        driven = np.cumsum(metres * (np.diff(tracks.trip[known]) == 0))
        for cut in run_starts(driven // STRETCH_M)[1:-1]:
            high = known[min(cut + CONTEXT_FIXES, len(known) - 1)] + 1
            yield slice(low, high), slice(start - low, known[cut] - low)
            start, low = known[cut], known[max(cut - CONTEXT_FIXES, 0)]
    yield slice(low, rows), slice(start - low, None)


def _add_ticks(prepared: Prepared, every_s: float) -> tuple[Tracks, Array]:
    """Adds a row at each multiple of `every_s` that lies between two rows of a trip."""
    tracks = prepared.tracks
    slack = min(1e-5, every_s / 4)  # seconds since 1970 are not exact to the microsecond
    first = np.floor((tracks.t + slack) / every_s) + 1
    count = np.zeros(len(first))
    count[:-1] = np.maximum(np.ceil((tracks.t[1:] - slack) / every_s) - first[:-1], 0)
    count[run_starts(tracks.trip)[1:] - 1] = 0
    if count.sum() > MAX_ADDED_ROWS:
        raise LimitError(
            f"every would add {count.sum():,.0f} rows to one vehicle; the limit is {MAX_ADDED_ROWS:,}",
            "Use a longer interval, or restore a shorter period in each call.",
        )
    row, nth = expand(count.astype(np.int64) + 1)
    added, denser = nth > 0, take(tracks, row)
    denser.t[added] = ((first[row] + nth - 1) * every_s)[added]
    for column in (denser.x, denser.y, denser.speed, denser.heading):
        column[added] = np.nan
    return denser._replace(added=added), prepared.rows[row]


def _left_out(fixes: Fixes, prepared: Prepared, in_trips: Restored) -> Restored:
    """Duplicates take the values of the row that they repeat. Other rows outside trips stay empty."""
    place = np.full(len(fixes.t), -1)
    place[prepared.rows] = (~in_trips.added).nonzero()[0]
    rows = (place < 0).nonzero()[0]
    original = prepared.original[rows]
    repeated = place[original]

    def copied(column: Array, empty: float) -> Array:
        return np.asarray(np.append(column, np.array(empty, column.dtype))[repeated])

    def as_original(verdict: Array, reported: Array, restored: Array) -> Array:
        return np.where(verdict[original] == Verdict.OBSERVED, reported[original], copied(restored, np.nan))

    return Restored(
        rows,
        np.zeros(len(rows), bool),
        fixes.t[rows],
        copied(in_trips.trip, -1),
        as_original(prepared.position, fixes.lon, in_trips.lon),
        as_original(prepared.position, fixes.lat, in_trips.lat),
        as_original(prepared.speed, fixes.speed_kmh, in_trips.speed_kmh),
        copied(in_trips.heading_deg, np.nan),
        copied(in_trips.road, -1),
        prepared.position[rows],
        prepared.speed[rows],
        copied(in_trips.radius_m, np.nan),
        copied(in_trips.shifted, False),
    )
