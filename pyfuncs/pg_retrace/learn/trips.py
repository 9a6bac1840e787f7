"""What a refresh keeps of some fixes: trips, traversals, and an account of every fix."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import run_starts, take
from pg_retrace.core.clean import stays, stops
from pg_retrace.core.clean.prepare import Prepared, prepare, prepare_sound
from pg_retrace.core.match import traversals
from pg_retrace.core.match.routes import Match, match_plainly
from pg_retrace.core.match.traversal_times import STUB_M
from pg_retrace.core.match.traversals import Traversals
from pg_retrace.core.roads.graph import FERRY, Graph
from pg_retrace.core.schema import Array, Fixes
from pg_retrace.core.verdicts import Verdict
from pg_retrace.store import route, track


class Trips(NamedTuple):
    started: Array
    ended: Array
    fixes: Array
    metres: Array
    stops: Array
    stopped_s: Array


class Extraction(NamedTuple):
    trips: Trips
    tracks: list[bytes]
    routes: list[bytes | None]
    traversals: Traversals
    verdicts: Array  # how many fixes have each Verdict


def extract_trips(fixes: Fixes, graph: Graph | None, is_clean: bool = False) -> Extraction:
    """The result depends only on the fixes and the roads. A stored trip `is_clean`, and stays whole."""
    prepared = (prepare_sound if is_clean else prepare)(fixes, graph.origin if graph else None)
    tracks, count = prepared.tracks, len(prepared.on_map)
    known = (~np.isnan(tracks.x)).nonzero()[0]
    starts = run_starts(tracks.track[known])
    found = match_plainly(graph, tracks, prepared.on_map) if graph else None
    keys, parked = (found.keys, found.parked) if found else stays.find(tracks)
    stood = stops.find(tracks, keys, parked)
    sound = take(fixes, prepared.rows[known])._replace(t=tracks.t[known], speed_kmh=tracks.speed[known] * 3.6)
    trips = Trips(
        sound.t[starts[:-1]],
        sound.t[starts[1:] - 1],
        starts[1:] - starts[:-1],
        _metres(keys, found, count),
        np.bincount(stood.track, minlength=count),
        np.bincount(stood.track, stood.departed - stood.arrived, count),
    )
    routes: list[bytes | None] = [None] * count
    passed = traversals.NONE
    if graph and found:
        routes[:] = route.pack(graph, tracks, found, known, starts)
        passed, _ = traversals.find(graph, tracks, found)
    verdicts = _verdicts(prepared, _uses(graph, prepared, found, parked, trips))
    return Extraction(trips, track.pack(sound, starts), routes, passed, verdicts)


def _metres(keys: stays.Keys, found: Match | None, trips: int) -> Array:
    """From key to key, so that jitter adds nothing; along the roads where they are known."""
    step = np.sqrt((keys.x[1:] - keys.x[:-1]) ** 2 + (keys.y[1:] - keys.y[:-1]) ** 2)
    if found:
        part, along = found.part.take(keys.row), found.along.take(keys.row)
        step = np.where((part[1:] >= 0) & (part[1:] == part[:-1]), along[1:] - along[:-1], step)
    return np.bincount(keys.track[1:], step * (keys.track[1:] == keys.track[:-1]), trips).astype(float)


def _uses(graph: Graph | None, prepared: Prepared, found: Match | None, parked: Array, trips: Trips) -> Array:
    """What the cube makes of each row of the tracks, if its position is sound."""
    trip = prepared.tracks.track
    use = np.full(len(trip), Verdict.NO_ROADS.value)
    if graph and found:
        placed = found.part >= 0
        is_ferry = graph.kind.take(found.pieces.road) == FERRY
        by_piece = np.where(is_ferry, Verdict.FERRY.value, Verdict.LEARNED.value)
        use = np.where(found.shifted, Verdict.MAP_OFFSET.value, Verdict.OFF_ROAD.value).take(trip)
        use[placed] = by_piece.take(found.line.piece.take(found.node[placed]))
    use[parked | (trips.metres < STUB_M).take(trip)] = Verdict.PARKED
    use[(trips.fixes == 1).take(trip)] = Verdict.SINGLE_FIX
    frozen = prepared.cleaned.speed.take(prepared.rows) == Verdict.FROZEN.value
    use[frozen & (use != Verdict.LEARNED.value)] = Verdict.FROZEN
    return use


def _verdicts(prepared: Prepared, use: Array) -> Array:
    reason = prepared.cleaned.position.copy()
    in_trips = reason.take(prepared.rows)
    reason[prepared.rows] = np.where(in_trips == Verdict.OBSERVED.value, use, in_trips)
    # Such a fix still teaches through its position, but the user should hear of the unit.
    wrong_unit = prepared.cleaned.speed == Verdict.WRONG_UNIT.value
    reason[wrong_unit & (reason == Verdict.LEARNED.value)] = Verdict.WRONG_UNIT
    return np.bincount(reason)
