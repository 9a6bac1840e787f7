"""Vehicles' paths: their stored fixes, and restored points where they may cross an edge."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pg_retrace.core import sphere
from pg_retrace.core.arrays import concatenate, expand, run_starts, take
from pg_retrace.core.clean.detector import MAX_SPEED
from pg_retrace.core.clean.prepare import prepare_sound
from pg_retrace.core.estimate import htb, ticks
from pg_retrace.core.restore import Knowledge
from pg_retrace.core.schema import Array, Fixes, fixes_of
from pg_retrace.core.visits.boxes import around
from pg_retrace.core.visits.passages import DENSE_STEP_S, Passages
from pg_retrace.core.visits.places import Places, diagonal_m, widened
from pg_retrace.core.visits.spans import Spans, moments, overlaps

EVERY_S = 2.0  # finer points make crossings no more exact
CONTEXT_FIXES = 12  # on each side of a step; the timing looks no further
ROWS_AT_ONCE = 50_000


class Parkings(NamedTuple):
    """By vehicle and time."""

    vehicle: Array
    start: Array
    end: Array
    lon: Array
    lat: Array

    @property
    def spans(self) -> Spans:
        return Spans(self.vehicle, self.start, self.end)


class Path(NamedTuple):
    """By vehicle and time."""

    vehicle: Array
    t: Array
    lon: Array
    lat: Array
    goes_on: Array  # to the next point. If not, nobody knows where the vehicle was until then


class Known(NamedTuple):
    """What the database knows."""

    learned: Knowledge
    max_gap_s: float
    passages: Callable[[], Passages | None]  # read only if a step needs them


def trace(fixes: Fixes, is_cut: Array, parkings: Parkings, places: Places, known: Known) -> Path:
    """`fixes` are sound, by vehicle and time. `is_cut` marks those after which cleaning ended a track."""
    fixes, is_cut = _with_parkings(fixes, is_cut, parkings)
    boxes = around(fixes.lon[:-1], fixes.lat[:-1], fixes.lon[1:], fixes.lat[1:])
    seconds, metres = np.diff(fixes.t), diagonal_m(boxes)
    step, _, shared_s = overlaps(parkings.spans, fixes.vehicle[:-1], fixes.t[:-1], fixes.t[1:])
    is_parked = np.bincount(step, shared_s, len(seconds)) > seconds / 2
    is_driven = ~is_cut[:-1] & (seconds <= known.max_gap_s) & (metres <= MAX_SPEED * seconds + 100)
    goes_on = (fixes.vehicle[1:] == fixes.vehicle[:-1]) & (seconds > 0) & (is_driven | is_parked)
    wanted = (goes_on & ~is_parked & (seconds > 1.5 * EVERY_S)).nonzero()[0]
    wanted = wanted[
        places.edge_tree.touched(widened(boxes[wanted], _reach_m(seconds[wanted], metres[wanted])))
    ]
    parts = [Path(fixes.vehicle, fixes.t, fixes.lon, fixes.lat, np.append(goes_on, False))]
    if len(wanted):
        track = np.append(0, np.cumsum(~goes_on))
        rows = np.cumsum(seconds[wanted] / EVERY_S + 1) // ROWS_AT_ONCE
        parts += [_restored(fixes, track, steps, known) for steps in np.split(wanted, run_starts(rows)[1:-1])]
    path = concatenate(parts)
    return take(path, moments(path.vehicle, path.t).argsort(kind="stable"))


def _reach_m(seconds: Array, metres: Array) -> Array:
    """How far from the box of a step's ends its restored way may lead: round a corner, or over a bridge."""
    return np.asarray(15 + metres * np.minimum(seconds / 60, 0.5) + np.minimum(seconds**2 / 10, 1000))


def _with_parkings(fixes: Fixes, is_cut: Array, parkings: Parkings) -> tuple[Fixes, Array]:
    """A parking that begins or ends in a silence gets a fix there, so that the path agrees with it."""
    lon, lat, vehicle = (np.repeat(column, 2) for column in (parkings.lon, parkings.lat, parkings.vehicle))
    t = np.column_stack([parkings.start, parkings.end]).ravel()
    ends = fixes_of(vehicle, t, lon, lat)
    after = moments(fixes.vehicle, fixes.t).searchsorted(moments(vehicle, t))
    a, b = (after - 1).clip(0), after.clip(max=len(fixes.t) - 1)
    is_new = (fixes.vehicle[a] == vehicle) & (fixes.vehicle[b] == vehicle) & (np.diff(t, prepend=np.nan) != 0)
    is_new &= (fixes.t[a] + EVERY_S < t) & (t < fixes.t[b] - EVERY_S)
    after, ends, is_cut = after[is_new], take(ends, is_new), is_cut.copy()
    is_cut[after - 1] = False
    merged = Fixes(*(np.insert(own, after, new) for own, new in zip(fixes, ends, strict=True)))
    return merged, np.insert(is_cut, after, False)


def _restored(fixes: Fixes, track: Array, steps: Array, known: Known) -> Path:
    """The points inside these steps. A stretch of them, with the fixes around it, is a track of its own."""
    low = np.maximum(steps - CONTEXT_FIXES, track.searchsorted(track[steps]))
    high = np.minimum(steps + 2 + CONTEXT_FIXES, track.searchsorted(track[steps], "right"))
    begins = np.append(True, low[1:] >= high[:-1])
    low, high = low[begins], high[np.append(begins[1:], True)]
    stretch, nth = expand(high - low)
    rows = low[stretch] + nth
    knowledge, graph = known.learned, known.learned.graph
    prepared = prepare_sound(take(fixes, rows)._replace(vehicle=stretch), graph.origin if graph else None)
    is_wanted = np.isin(rows, steps)
    tracks, before = ticks.add(prepared, EVERY_S, is_wanted)
    scene = htb.Scene(tracks, prepared.on_map, knowledge.streets, knowledge.clock)
    estimate, _ = htb.estimate(scene, knowledge.corrections)
    added, given = tracks.added, (~tracks.added).nonzero()[0]
    x, y = np.where(added, estimate.x, tracks.x), np.where(added, estimate.y, tracks.y)
    lon, lat = sphere.unproject(x, y, prepared.planes, tracks.track)
    a, b = given[:-1][is_wanted[:-1]], given[1:][is_wanted[:-1]]
    if (tracks.t[b] - tracks.t[a] > DENSE_STEP_S).any() and (passages := known.passages()):
        passages.retime(tracks.t, lon, lat, tracks.speed, a, b)
    return take(Path(fixes.vehicle[rows[before]], tracks.t, lon, lat, added), added)
