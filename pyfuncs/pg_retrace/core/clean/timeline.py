"""The stops and legs of some tracks, and a clock that stands while the vehicle does."""

import numpy as np

from pg_retrace.core.clean import legs, stops
from pg_retrace.core.schema import Array, Tracks

STOPPED_RATE = 1e-6  # of the driving clock during a stop; not 0, so that it can be read backward
DAYS_S = 2.0**18  # the least room for a track on that clock. Being fixed, it keeps a growing day's rounding


class Timeline:
    def __init__(self, tracks: Tracks, trip_key: Array | None = None) -> None:
        """`trip_key` is for each row of the tracks."""
        self.tracks, self.stops = tracks, stops.find(tracks)
        self.legs = legs.cut(
            tracks, self.stops, np.full(len(tracks.t), np.nan) if trip_key is None else trip_key
        )

    def leg_of_rows(self) -> Array:
        return legs.leg_at(self.legs, self.tracks.track, self.tracks.t)

    def leg_of_spans(self, track: Array, first: Array, last: Array) -> Array:
        """The leg in which each begins. One that begins between trips and ends in one belongs to that."""
        begins, ends = (legs.leg_at(self.legs, track.astype(np.int32), t) for t in (first, last))
        return np.where((self.trip_of(begins) < 0) & (self.trip_of(ends) >= 0), ends, begins)

    def trip_at(self, track: Array, t: Array) -> Array:
        return self.trip_of(legs.leg_at(self.legs, track, t))

    def trip_of(self, leg: Array) -> Array:
        return np.append(self.legs.trip, np.int32(-1)).take(leg)


class DrivingClock:
    """One rising scale for the times of all tracks, on which stops take next to no time.

    So whatever is interpolated on it, such as a place or the distance, changes only while a vehicle drives.
    """

    def __init__(self, tracks: Tracks, stood: stops.Stops) -> None:
        self.epoch = tracks.t[:1].sum()
        self.longest_s = max(DAYS_S, np.abs(tracks.t - self.epoch).max(initial=0) + 1)
        ends = [self.plain(stood.track, stood.arrived), self.plain(stood.track, stood.departed)]
        self.edges = np.append(-self.longest_s, np.column_stack(ends))
        stood_s = np.cumsum(stood.departed - stood.arrived).repeat(2)
        self.stood_s = np.concatenate([[0, 0], stood_s])[: len(self.edges)]

    def plain(self, track: Array | int, t: Array) -> Array:
        return np.asarray(t - self.epoch + 2 * self.longest_s * track)

    def stopped_s(self, track: Array | int, t: Array) -> Array:
        """A running total."""
        return np.asarray(np.interp(self.plain(track, t), self.edges, self.stood_s))

    def __call__(self, track: Array | int, t: Array) -> Array:
        return np.asarray(self.plain(track, t) - (1 - STOPPED_RATE) * self.stopped_s(track, t))

    def time_at(self, driven_s: Array) -> Array:
        """The inverse, in the first track."""
        stopped_s = np.interp(driven_s, self.edges - (1 - STOPPED_RATE) * self.stood_s, self.stood_s)
        return np.asarray(self.epoch + driven_s + (1 - STOPPED_RATE) * stopped_s)
