"""What a refresh keeps of one vehicle's day: tracks, legs, stops, traversals, and an account of every fix.

The day is worked out together with the nearest fixes of the days beside it, and then cut off at midnight.
"""

from typing import NamedTuple

import numpy as np

from pg_retrace.core import sphere
from pg_retrace.core.arrays import concatenate, expand, run_starts, take
from pg_retrace.core.clean import stays
from pg_retrace.core.clean.prepare import Prepared
from pg_retrace.core.clean.stops import PARKING_S, Stops
from pg_retrace.core.clean.timeline import DrivingClock, Timeline
from pg_retrace.core.match import distance, traversals
from pg_retrace.core.match.routes import Match, match_plainly
from pg_retrace.core.match.traversal_times import STUB_M
from pg_retrace.core.match.traversals import Traversals
from pg_retrace.core.roads.graph import FERRY, Graph
from pg_retrace.core.schema import Array, Fixes
from pg_retrace.core.verdicts import Verdict
from pg_retrace.store import route, track

BRIDGED_S = 120.0  # a longer step between fixes is a silence
SETTLING_S = 60.0
INSIDE, TRACK_END, MIDNIGHT = range(3)  # what a stop begins or ends at


class Span(NamedTuple):
    """From one local midnight to the next."""

    start: float
    end: float

    def holds(self, t: Array) -> Array:
        return (self.start <= t) & (t < self.end)


class DayTracks(NamedTuple):
    started: Array
    ended: Array
    fixes: Array


class DayLegs(NamedTuple):
    started: Array
    ended: Array
    is_trip: Array
    key: Array
    track_nth: Array  # among the day's tracks, or -1 if none of its fixes is of this day
    fixes: Array
    metres: Array
    bridged_metres: Array
    stops: Array
    stopped_s: Array
    traversals: Array
    start_lon: Array
    start_lat: Array
    end_lon: Array
    end_lat: Array


class DayStops(NamedTuple):
    """Also an instant at each end of a track, so that a silence between two can turn out to be a stop."""

    leg: Array
    arrived: Array
    departed: Array
    opens: Array
    closes: Array
    inferred: Array
    lon: Array
    lat: Array


class Day(NamedTuple):
    stored: list[track.Stored]
    tracks: DayTracks
    legs: DayLegs
    stops: DayStops
    traversals: Traversals  # with their leg in place of their track
    verdicts: Array  # how many fixes have each Verdict


def extract(fixes: Fixes, prepared: Prepared, graph: Graph | None, span: Span) -> Day:
    """The result depends only on the fixes and the roads."""
    tracks = prepared.tracks
    found = match_plainly(graph, tracks, prepared.on_map) if graph else None
    keys, parked = (found.keys, found.parked) if found else stays.find(tracks)
    timeline = Timeline(tracks, fixes.trip_key.take(prepared.rows))
    cut = _Cut(prepared, timeline, span)
    steps = distance.steps(keys, found)
    is_still = np.bincount(keys.track[1:], steps, len(prepared.on_map)) < STUB_M

    passed = traversals.find(graph, tracks, found, timeline.stops)[0] if graph and found else traversals.NONE
    passed = _parted(passed, cut.parkings, cut.clock)
    passed = take(passed, span.holds(passed.entered))
    leg = cut.kept(
        timeline.leg_of_spans(passed.track, passed.entered, np.minimum(passed.exited, span.end - 1e-6))
    )
    passed = take(passed._replace(track=leg), leg >= 0)

    own = cut.known[span.holds(tracks.t[cut.known])]
    starts = run_starts(tracks.track[own])
    sound = take(fixes, prepared.rows[own])._replace(t=tracks.t[own], speed_kmh=tracks.speed[own] * 3.6)
    routes = route.pack(graph, found, own, starts) if graph and found else [None] * (len(starts) - 1)
    stops = cut.stops()
    return Day(
        list(map(track.Stored, track.pack(sound, starts), routes)),
        DayTracks(sound.t[starts[:-1]], sound.t[starts[1:] - 1], np.diff(starts)),
        cut.legs(keys, steps, own, starts, stops, passed),
        stops,
        passed,
        np.bincount(
            _verdicts(graph, prepared, found, parked | is_still.take(tracks.track))[span.holds(fixes.t)]
        ),
    )


def _parted(passed: Traversals, parkings: Stops, clock: DrivingClock) -> Traversals:
    """A road on which the vehicle parked is driven in two parts, one by each trip. Slivers are left out."""
    if not (len(parkings.track) and len(passed.track)):
        return passed
    arrived, departed = (clock.plain(parkings.track, t) for t in (parkings.arrived, parkings.departed))
    entered, exited = (clock.plain(passed.track, t) for t in (passed.entered, passed.exited))
    first = departed.searchsorted(entered, "right")
    inside = np.maximum(arrived.searchsorted(exited) - first, 0)  # how many parkings each overlaps
    whole, nth = expand(inside + 1)
    parts, parking = take(passed, whole), np.minimum(first[whole] + nth, len(arrived))
    begins = np.where(nth > 0, parkings.departed[parking - 1], parts.entered)
    ends = np.where(nth < inside[whole], np.append(parkings.arrived, 0)[parking], parts.exited)
    driving_s = np.maximum(ends - begins, 0)
    is_cut = inside[whole] > 0
    share = np.where(is_cut, driving_s / np.maximum(np.bincount(whole, driving_s)[whole], 1e-9), 1)
    parts = parts._replace(
        entered=begins,
        exited=ends,
        metres=parts.metres * share,
        seconds=parts.seconds * share,
        partial=parts.partial | is_cut,
    )
    return take(parts, ~is_cut | (parts.metres >= STUB_M))


def _place_in(few: Array, values: Array) -> Array:
    """Of each value, or -1."""
    places = dict(zip(few.tolist(), range(len(few)), strict=True))
    return np.array([places.get(value, -1) for value in values.tolist()], int)


class _Cut:
    """The part of a timeline that lies in one day."""

    def __init__(self, prepared: Prepared, timeline: Timeline, span: Span) -> None:
        self.prepared, self.timeline, self.span, tracks = prepared, timeline, span, prepared.tracks
        self.known = (~np.isnan(tracks.x)).nonzero()[0]
        self.clock = DrivingClock(tracks, timeline.stops)
        self.parkings = take(timeline.stops, timeline.stops.departed - timeline.stops.arrived >= PARKING_S)
        self.in_day = self._overlaps(timeline.legs.started, timeline.legs.ended)
        self.count = np.count_nonzero(self.in_day)

    def _overlaps(self, first: Array, last: Array) -> Array:
        return (first < self.span.end) & (last >= self.span.start)

    def kept(self, leg: Array) -> Array:
        """The places of the timeline's legs among those of the day, or -1."""
        return np.append(np.where(self.in_day, self.in_day.cumsum() - 1, -1), -1).take(leg)

    def legs(
        self, keys: stays.Keys, steps: Array, own: Array, starts: Array, stops: DayStops, passed: Traversals
    ) -> DayLegs:
        legs, tracks = take(self.timeline.legs, self.in_day), self.prepared.tracks
        track, ends = np.tile(legs.track, 2), np.append(legs.started, legs.ended).clip(*self.span)
        at, at_keys = self.clock(track, ends), self.clock(keys.track, keys.t)
        # The last metres into a parking and the first out of it are the trips'.
        inward = (_place_in(self.parkings.arrived, ends) >= 0) * 1 - (
            _place_in(self.parkings.departed, ends) >= 0
        )
        settled = self.clock(track, (ends + SETTLING_S * inward).clip(*self.span))
        before_keys = self.known[np.maximum(self.known.searchsorted(keys.row[1:]) - 1, 0)]
        at_fixes = self.clock(tracks.track[self.known], tracks.t[self.known])

        def read(places: Array, values: Array, where: Array = at) -> Array:
            return np.interp(where, places, values) if len(where) else where

        def within(running: Array) -> Array:
            return np.asarray(running[self.count :] - running[: self.count]).clip(0)

        def count(leg: Array) -> Array:
            return np.bincount(leg + 1, minlength=self.count + 1)[1:]

        stored = tracks.track[own[starts[:-1]]]
        bridged = steps * (keys.t[1:] - tracks.t[before_keys] > BRIDGED_S)
        x, y = read(at_fixes, tracks.x[self.known]), read(at_fixes, tracks.y[self.known])
        lon, lat = sphere.unproject(x, y, self.prepared.planes, track)
        return DayLegs(
            started=ends[: self.count], ended=ends[self.count :], is_trip=legs.trip >= 0,
            key=legs.key,
            track_nth=_place_in(stored, legs.track),
            fixes=count(self.kept(self.timeline.leg_of_rows()[own])),
            metres=within(read(at_keys, np.append(0, steps.cumsum()), settled)),
            bridged_metres=within(read(at_keys, np.append(0, bridged.cumsum()), settled)),
            stops=count(stops.leg[(stops.departed > stops.arrived) & (stops.opens != MIDNIGHT)]),
            stopped_s=within(self.clock.stopped_s(track, ends)), traversals=count(passed.track),
            start_lon=lon[: self.count], start_lat=lat[: self.count],
            end_lon=lon[self.count :], end_lat=lat[self.count :],
        )  # fmt: skip

    def stops(self) -> DayStops:
        tracks, stood = self.prepared.tracks, self.timeline.stops
        bounds = run_starts(tracks.track[self.known])
        first, last = self.known[bounds[:-1]], self.known[bounds[1:] - 1]
        # An end of a track that is in no stop becomes one of no length.
        is_bare = np.stack([first < last] * 2)
        is_bare[0, stood.track[stood.arrived <= tracks.t[first][stood.track]]] = False
        is_bare[1, stood.track[stood.departed >= tracks.t[last][stood.track]]] = False
        ends = take(tracks, np.stack([first, last])[is_bare])
        instants = Stops(ends.track, ends.t, ends.t, ends.x, ends.y, np.zeros(len(ends.t), bool))
        every = concatenate([stood, instants])
        every = take(every, np.lexsort((every.arrived, every.track)))
        every = take(every, self._overlaps(every.arrived, every.departed))
        track = every.track.astype(np.int32)
        arrived, departed = every.arrived.clip(*self.span), every.departed.clip(*self.span)
        middle = np.minimum((arrived + departed) / 2, self.span.end - 1e-6)
        opens = np.where(every.arrived < self.span.start, MIDNIGHT, arrived <= tracks.t[first][track])
        closes = np.where(every.departed >= self.span.end, MIDNIGHT, departed >= tracks.t[last][track])
        lon, lat = sphere.unproject(every.x, every.y, self.prepared.planes, track)
        leg = self.kept(self.timeline.leg_of_spans(track, middle, middle))
        return take(DayStops(leg, arrived, departed, opens, closes, every.inferred, lon, lat), leg >= 0)


def _verdicts(graph: Graph | None, prepared: Prepared, found: Match | None, parked: Array) -> Array:
    """For each fix: why its position was rejected, or else what the cube makes of it."""
    track, cleaned, count = prepared.tracks.track, prepared.cleaned, len(prepared.on_map)
    use = np.full(len(track), Verdict.NO_ROADS.value)
    if graph and found:
        placed = found.part >= 0
        is_ferry = graph.kind.take(found.pieces.road) == FERRY
        by_piece = np.where(is_ferry, Verdict.FERRY.value, Verdict.LEARNED.value)
        use = np.where(found.shifted, Verdict.MAP_OFFSET.value, Verdict.OFF_ROAD.value).take(track)
        use[placed] = by_piece.take(found.line.piece.take(found.node[placed]))
    use[parked] = Verdict.PARKED
    use[(np.bincount(track, ~np.isnan(prepared.tracks.x), count) == 1).take(track)] = Verdict.SINGLE_FIX
    frozen = cleaned.speed.take(prepared.rows) == Verdict.FROZEN.value
    use[frozen & (use != Verdict.LEARNED.value)] = Verdict.FROZEN

    reason = cleaned.position.copy()
    in_tracks = reason.take(prepared.rows)
    reason[prepared.rows] = np.where(in_tracks == Verdict.OBSERVED.value, use, in_tracks)
    # Such a fix still teaches through its position, but the user should hear of the unit.
    reason[(cleaned.speed == Verdict.WRONG_UNIT.value) & (reason == Verdict.LEARNED.value)] = (
        Verdict.WRONG_UNIT
    )
    return np.asarray(reason)
