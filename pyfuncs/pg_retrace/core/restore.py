"""From reported rows to restored rows, by any method."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import concatenate, take
from pg_retrace.core.clean.detector import MAX_GAP_S
from pg_retrace.core.clean.prepare import Prepared, prepare
from pg_retrace.core.clean.timeline import Timeline
from pg_retrace.core.estimate import gaps, htb, outcome, silences, ticks
from pg_retrace.core.estimate.htb import Corrections
from pg_retrace.core.roads.graph import Graph
from pg_retrace.core.schema import Array, Estimate, Fixes, Restored, Tracks
from pg_retrace.core.traffic.clock import Clock
from pg_retrace.core.traffic.streets import Streets
from pg_retrace.core.verdicts import Verdict

STRETCH_M = 5e6
CONTEXT_FIXES = 60
OUTSIDE_TRACKS = {"trip": -1, "road": -1, "heading_deg": np.nan, "radius_m": np.nan, "shifted": False}

Imputer = Callable[[Tracks], Estimate]


class Knowledge(NamedTuple):
    streets: Streets | None
    corrections: Corrections
    clock: Clock
    max_gap_s: float = MAX_GAP_S

    @property
    def graph(self) -> Graph | None:
        return self.streets.graph if self.streets else None


def restore(
    fixes: Fixes,
    knowledge: Knowledge,
    every_s: float | None = None,
    imputer: Imputer | None = None,
    numbers_trips: bool = True,
) -> Restored:
    """A row for each fix, and with `every_s` one for each tick inside a track; by vehicle and time."""
    streets = None if imputer else knowledge.streets
    prepared = prepare(fixes, streets.graph.origin if streets else None, knowledge.max_gap_s)
    tracks, rows = ticks.add(prepared, every_s) if every_s else (prepared.tracks, prepared.rows)
    if imputer:
        shifted, cut = np.zeros(len(rows), bool), silences.Cut(tracks)
        estimate, road = cut.fill(imputer(cut.spells), np.full(len(cut.spells.t), -1, np.int32))
    else:
        estimate, road, shifted = _trace_back(prepared.on_map, tracks, knowledge)
    method = Verdict.TGAIN if imputer else Verdict.MOTION
    restored = outcome.report(prepared, tracks, rows, estimate, road, shifted, method)
    if numbers_trips:
        timeline = Timeline(prepared.tracks, fixes.trip_key.take(prepared.rows))
        restored = restored._replace(trip=timeline.trip_at(tracks.track, tracks.t))
    if prepared.is_rearranged:  # a user's row comes back with its own time
        restored = restored._replace(t=np.where(restored.added, restored.t, fixes.t[restored.row]))
    if prepared.is_rearranged or len(prepared.rows) < len(fixes.t):
        restored = concatenate([restored, _left_out(fixes, prepared, restored)])
        ties = restored.row + len(fixes.t) * restored.added
        restored = take(restored, np.lexsort((ties, restored.t, fixes.vehicle[restored.row])))
    outcome.keep_observed(restored, fixes)
    return restored


def _trace_back(on_map: Array, tracks: Tracks, knowledge: Knowledge) -> tuple[Estimate, Array, Array]:
    """The estimate, and each row's road and whether its track is shifted."""

    def trace(some: Tracks) -> tuple[Estimate, Array, Array]:
        cut = silences.Cut(some)
        scene = htb.Scene(cut.heard, on_map, knowledge.streets, knowledge.clock, cut.spells, cut.restarts)
        route = silences.Route(scene.found, scene.pace.mean) if scene.found else None
        return *cut.fill(*htb.estimate(scene, knowledge.corrections), route), scene.shifted.take(some.track)

    if not (cuts := gaps.milestones(tracks, STRETCH_M)):
        return trace(tracks)
    parts = []
    for context, inner in _stretches(tracks, cuts):
        estimate, road, moved = trace(take(tracks, context))
        parts.append((take(estimate, inner), road[inner], moved[inner]))
    estimates, roads, shifted = zip(*parts, strict=True)
    return concatenate(list(estimates)), np.concatenate(roads), np.concatenate(shifted)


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


def _left_out(fixes: Fixes, prepared: Prepared, in_tracks: Restored) -> Restored:
    """Duplicates take the values of the row that they repeat. Other rows outside tracks stay empty."""
    cleaned, place = prepared.cleaned, np.full(len(fixes.t), -1)
    place[prepared.rows] = (~in_tracks.added).nonzero()[0]
    rows = (place < 0).nonzero()[0]
    original = cleaned.original[rows]
    repeated = place[original]

    def copied(name: str, empty: float) -> Array:
        column = getattr(in_tracks, name)
        return np.asarray(np.append(column, np.array(empty, column.dtype))[repeated])

    columns = {name: copied(name, empty) for name, empty in OUTSIDE_TRACKS.items()}
    for name in ("lon", "lat", "speed_kmh"):
        observed = (cleaned.speed if name == "speed_kmh" else cleaned.position)[original] == Verdict.OBSERVED
        columns[name] = np.where(observed, getattr(fixes, name)[original], copied(name, np.nan))
    sources = {"position_source": cleaned.position[rows], "speed_source": cleaned.speed[rows]}
    return Restored(rows, np.zeros(len(rows), bool), fixes.t[rows], **columns, **sources)
