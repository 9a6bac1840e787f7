"""What a refresh keeps of some fixes: trips, traversals, and an account of every fix."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core import track, traversals
from pg_retrace.core.graph import FERRY, Graph
from pg_retrace.core.kernels import stays
from pg_retrace.core.match import Match, match_plainly
from pg_retrace.core.prepare import Prepared, prepare
from pg_retrace.core.tables import Array, Fixes, Tracks, run_starts, take
from pg_retrace.core.traversals import Traversals
from pg_retrace.core.verdicts import Verdict

STOP_S = 30.0  # standing for less is not counted as a stop
STANDING = 0.7  # m/s


class Trips(NamedTuple):
    vehicle: Array
    started: Array
    ended: Array
    fixes: Array
    metres: Array
    stops: Array
    stopped_s: Array


class Quality(NamedTuple):
    vehicle: Array
    reason: Array  # a Verdict
    fixes: Array


class Digest(NamedTuple):
    trips: Trips
    tracks: list[bytes]
    traversals: Traversals
    quality: Quality


def digest(fixes: Fixes, graph: Graph | None) -> Digest:
    """Each vehicle's share of the result depends only on its own fixes and the roads."""
    prepared = prepare(fixes, graph.origin if graph else None)
    tracks = prepared.tracks
    known = (~np.isnan(tracks.x)).nonzero()[0]
    rows, starts = prepared.rows[known], run_starts(tracks.trip[known])
    found = match_plainly(graph, prepared) if graph else None
    keys, parked = stays.find(tracks, known)
    sound = take(fixes, rows)._replace(speed_kmh=tracks.speed[known] * 3.6)
    trips = Trips(
        sound.vehicle[starts[:-1]],
        sound.t[starts[:-1]],
        sound.t[starts[1:] - 1],
        np.diff(starts),
        _metres(tracks, keys, found, len(prepared.on_map)),
        *_stops(tracks, known, parked, len(prepared.on_map)),
    )
    passed = traversals.find(graph, tracks, found)[0] if graph and found else traversals.NONE
    uses = _uses(graph, prepared, found, parked, trips)
    return Digest(trips, track.pack(sound, starts), passed, _quality(fixes, prepared, uses))


def _metres(tracks: Tracks, keys: stays.Keys, found: Match | None, trips: int) -> Array:
    """From key to key, so that jitter adds nothing; along the roads where they are known."""
    a, b = keys.row[:-1], keys.row[1:]
    step = np.hypot(np.diff(keys.x), np.diff(keys.y))
    if found:
        step = np.where(
            (found.part[a] >= 0) & (found.part[a] == found.part[b]), found.along[b] - found.along[a], step
        )
    return np.bincount(tracks.trip[b], step * (tracks.trip[a] == tracks.trip[b]), trips).astype(float)


def _stops(tracks: Tracks, known: Array, parked: Array, trips: int) -> tuple[Array, Array]:
    """How often each trip stood still, and for how long in all."""
    trip, t, x, y = (column[known] for column in (tracks.trip, tracks.t, tracks.x, tracks.y))
    # Movement is judged over windows of STOP_S, which is long enough for it to outweigh jitter.
    elapsed = np.cumsum(np.where(np.diff(trip, prepend=-1) == 0, np.diff(t, prepend=0), 2 * STOP_S))
    first = np.arange(len(t))
    last = np.minimum(np.searchsorted(elapsed, elapsed + STOP_S - 1e-3), len(t) - 1)
    reach = np.maximum(*(np.hypot(x[end] - x, y[end] - y) for end in (last, (first + last) // 2)))
    still = (trip[last] == trip) & (reach < STANDING * (t[last] - t))
    slow = np.maximum.accumulate(np.where(still, last, 0))[:-1] > first[:-1]
    standing = (slow | (parked[known[1:]] & parked[known[:-1]])) & (np.diff(trip) == 0)
    edges = np.diff(standing, prepend=False, append=False).nonzero()[0]
    seconds = t[edges[1::2]] - t[edges[::2]]
    owner, seconds = trip[edges[::2]][seconds >= STOP_S], seconds[seconds >= STOP_S]
    return np.bincount(owner, minlength=trips), np.bincount(owner, seconds, trips).astype(float)


def _uses(graph: Graph | None, prepared: Prepared, found: Match | None, parked: Array, trips: Trips) -> Array:
    """What the cube makes of each row of the tracks, if its position is sound."""
    trip = prepared.tracks.trip
    use = np.full(len(trip), Verdict.NO_ROADS)
    if graph and found:
        placed = found.part >= 0
        kind = graph.kind[found.pieces.road[found.course.piece[found.node[placed]]]]
        use[:] = np.where(found.offset[trip], Verdict.MAP_OFFSET, Verdict.OFF_ROAD)
        use[placed] = np.where(kind == FERRY, Verdict.FERRY, Verdict.LEARNED)
    use[parked | (trips.metres[trip] < traversals.STUB_M)] = Verdict.PARKED
    use[trips.fixes[trip] == 1] = Verdict.SINGLE_FIX
    use[(use != Verdict.LEARNED) & (prepared.speed[prepared.rows] == Verdict.FROZEN)] = Verdict.FROZEN
    return use


def _quality(fixes: Fixes, prepared: Prepared, use: Array) -> Quality:
    reason = prepared.position.astype(np.int64)
    reason[prepared.rows] = np.where(reason[prepared.rows] == Verdict.OBSERVED, use, reason[prepared.rows])
    # Such a fix still teaches through its position, but the user should hear of the unit.
    reason[(reason == Verdict.LEARNED) & (prepared.speed == Verdict.WRONG_UNIT)] = Verdict.WRONG_UNIT
    pairs, counts = np.unique(fixes.vehicle * np.int64(256) + reason, return_counts=True)
    return Quality(pairs // 256, pairs % 256, counts)
