"""From reported rows to restored rows, by any method."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pg_retrace.core import sphere
from pg_retrace.core.arrays import concatenate, take
from pg_retrace.core.clean.prepare import Prepared, prepare
from pg_retrace.core.estimate import gaps, htb, outcome, ticks
from pg_retrace.core.estimate.htb import Corrections
from pg_retrace.core.roads.graph import Graph
from pg_retrace.core.schema import Array, Estimate, Fixes, Tracks
from pg_retrace.core.traffic.clock import Clock
from pg_retrace.core.traffic.streets import Streets
from pg_retrace.core.verdicts import Verdict

STRETCH_M = 5e6
CONTEXT_FIXES = 60

Imputer = Callable[[Tracks], Estimate]


class Knowledge(NamedTuple):
    streets: Streets | None
    corrections: Corrections
    clock: Clock

    @property
    def graph(self) -> Graph | None:
        return self.streets.graph if self.streets else None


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
    shifted: Array  # the row's trip is shifted against the map


def restore(
    fixes: Fixes, knowledge: Knowledge, every_s: float | None = None, imputer: Imputer | None = None
) -> Restored:
    """A row for each fix, and with `every_s` one for each tick inside a trip; by vehicle and time."""
    streets = None if imputer else knowledge.streets
    prepared = prepare(fixes, streets.graph.origin if streets else None)
    tracks, rows = ticks.add(prepared, every_s) if every_s else (prepared.tracks, prepared.rows)
    if imputer:
        shifted = np.zeros(len(rows), bool)
        estimate, road = imputer(tracks), np.full(len(rows), -1, np.int32)
    else:
        estimate, road, shifted = _trace_back(prepared.on_map, tracks, knowledge)
    places = estimate.x, estimate.y, prepared.planes, tracks.trip
    off_road = Verdict.TGAIN if imputer else Verdict.MOTION
    reported = outcome.report(prepared, tracks, rows, estimate, road, sphere.north(*places), off_road)
    in_trips = Restored._make(
        (rows, tracks.added, tracks.t, tracks.trip, *sphere.unproject(*places), *reported, shifted)
    )
    if len(prepared.rows) == len(fixes.t):
        return in_trips
    every_row = concatenate([in_trips, _left_out(fixes, prepared, in_trips)])
    return take(every_row, np.lexsort((every_row.added, every_row.t, fixes.vehicle[every_row.row])))


def _trace_back(on_map: Array, tracks: Tracks, knowledge: Knowledge) -> tuple[Estimate, Array, Array]:
    """The estimate, and each row's road and whether its trip is shifted."""

    def trace(some: Tracks) -> tuple[Array, ...]:
        scene = htb.Scene(some, on_map, knowledge.streets, knowledge.clock)
        estimate, road = htb.estimate(scene, knowledge.corrections)
        return *estimate, road, scene.shifted.take(some.trip)

    if cuts := gaps.milestones(tracks, STRETCH_M):
        parts = [
            [column[inner] for column in trace(take(tracks, context))]
            for context, inner in _stretches(tracks, cuts)
        ]
        *columns, road, shifted = map(np.concatenate, zip(*parts, strict=True))
    else:
        *columns, road, shifted = trace(tracks)
    return Estimate(*columns), road, shifted


def _stretches(tracks: Tracks, cuts: list[int]) -> Iterator[tuple[slice, slice]]:
    """Routes take memory by their length, so a long job is done in stretches that overlap.

    Each is given as its rows with their context, and its own rows among those.
    """
    known = (~np.isnan(tracks.x)).nonzero()[0]
    start = low = 0
    for cut in known.searchsorted(cuts):
        high = known[min(cut + CONTEXT_FIXES, len(known) - 1)] + 1
        yield slice(low, high), slice(start - low, known[cut] - low)
        start, low = known[cut], known[max(cut - CONTEXT_FIXES, 0)]
    yield slice(low, None), slice(start - low, None)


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
