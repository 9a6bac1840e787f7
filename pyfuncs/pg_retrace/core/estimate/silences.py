"""Gaps beyond what the networks were trained on. They see the spells between, and a plain rule fills these.

The vehicle stands through the halts at either end, and drives the m metres between them at the pace profile's
relative speeds, or evenly in a straight line. After the share u of the way, at the time t between t₀ and t₁:

    radius² = STANDING_M² + m² (early² + SPREAD² u (1 − u)) + WANDER τ min(m / AWAY_M, 1)²
    τ = (t − t₀) (t₁ − t) / (t₁ − t₀)

`early` is how far u could be off if the halt was elsewhere on the way. The last term is for ways that nobody
saw, which a vehicle that turns up where it fell silent is taken not to have driven.
"""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import blank, expand, take
from pg_retrace.core.clean import stops
from pg_retrace.core.estimate import gaps
from pg_retrace.core.match import halts
from pg_retrace.core.match.routes import NO_ROWS, Match
from pg_retrace.core.schema import Array, Estimate, Tracks

LONG_S = 900.0  # the networks have met no longer gap,
HALTED_S = 400.0  # and hardly a longer one that holds a halt
STANDING_M = 25.0
SPREAD = 0.5  # this and the next two hold about nine in ten of the fixes hidden from buses, taxis and cars
WANDER = 10_000.0  # m²/s
AWAY_M = 400.0
SPEED_OVER_S = 30.0  # before and after a row


class Silences(NamedTuple):
    before: Array  # the known rows at the two ends
    after: Array
    left: Array  # when the driving starts,
    reached: Array  # and when it ends; not later, if the vehicle stood throughout
    has_speeds: Array  # the rows inside report enough of them to tell the progress


class Route(NamedTuple):
    found: Match  # of the rows that are not inside a silence
    usual_s: Array  # to each node of its line


def runs(known: Tracks) -> Array:
    """For tracks that have every position: a number for each stretch between long silences."""
    return np.cumsum((np.diff(known.track, prepend=-1) != 0) | (np.diff(known.t, prepend=-np.inf) > LONG_S))


class Cut:
    """Tracks without the rows inside their silences: as `heard`, and as `spells`, each a track of its own."""

    def __init__(self, tracks: Tracks) -> None:
        self._tracks = self.heard = self.spells = tracks
        self._silent = _find(tracks)
        self.restarts = NO_ROWS  # the rows of `heard` that end a silence in which nothing is asked
        if self._silent:
            is_heard, is_new = np.ones(len(tracks.t), bool), np.diff(tracks.track, prepend=-1) != 0
            is_heard[_inside(self._silent)[0]], is_new[self._silent.after] = False, True
            self._rows = is_heard.nonzero()[0]
            self.heard = tracks if len(self._rows) == len(is_heard) else take(tracks, self._rows)
            self.spells = self.heard._replace(track=is_new[self._rows].cumsum(dtype=np.int32) - 1)
            self._ends = self._rows.searchsorted([self._silent.before, self._silent.after])
            # A fix that is a spell by itself has its speed and direction from a silence beside it.
            is_lone = np.bincount(self.spells.track, ~np.isnan(self.spells.x)) == 1
            self._lone_ends = is_lone[self.spells.track[self._ends]]
            self.restarts = self._ends[
                1, (self._silent.after == self._silent.before + 1) & ~self._lone_ends.any(0)
            ]

    def fill(
        self, of_spells: Estimate, spell_roads: Array, route: Route | None = None
    ) -> tuple[Estimate, Array]:
        """Completes an estimate of the spells, and their rows' roads, to those of all rows."""
        tracks, silent = self._tracks, self._silent
        if not silent:
            return of_spells, spell_roads
        estimate, road = blank(Estimate, len(tracks.t)), np.empty(len(tracks.t), np.int32)
        for whole, part in zip((*estimate, road), (*of_spells, spell_roads), strict=True):
            whole[self._rows] = part
        first, last = self._ends
        ends = (is_lone.nonzero()[0] for is_lone in self._lone_ends[::-1])
        lone = [(rows[nth], nth) for rows, nth in zip((silent.after, silent.before), ends, strict=True)]
        for rows, nth in (*lone, _inside(silent)):
            if len(rows):
                filled, road[rows] = _bridge(tracks, rows, take(silent, nth), route, first[nth], last[nth])
                for whole, part in zip(estimate, filled, strict=True):
                    whole[rows] = part
        return estimate, road


def _find(tracks: Tracks) -> Silences | None:
    known = (~np.isnan(tracks.x)).nonzero()[0]
    t = tracks.t.take(known)
    step = (t[1:] - t[:-1] > HALTED_S).nonzero()[0]
    step = step[tracks.track[known[step]] == tracks.track[known[step + 1]]]
    if not len(step):
        return None
    a, b, seconds = known[step], known[step + 1], t[step + 1] - t[step]
    reports = np.cumsum(~np.isnan(tracks.speed))
    found = Silences(a, b, t[step], t[step + 1], reports[b - 1] - reports[a] > seconds / 60)
    # Halts take time to find, and matter only where there is a row to fill, or a fix that may be left alone.
    is_short = np.pad((t[1:] - t[:-1] <= HALTED_S) & (np.diff(tracks.track.take(known)) == 0), 1)
    if (asked := (b - a > 1) | ~(is_short[step] & is_short[step + 2])).any():
        rows = np.isin(tracks.track, tracks.track[a[asked]]).nonzero()[0]
        some = take(tracks, rows)
        halted = halts.find(some, stops.find(some))
        found.left[asked] = halted.departed[rows.searchsorted(a[asked])]
        found.reached[asked] = halted.arrived[rows.searchsorted(b[asked])]
    has_halt = seconds - (found.reached - found.left) >= halts.UNSEEN_S
    chosen = (seconds > LONG_S) | (has_halt & ~found.has_speeds)
    return take(found, chosen) if chosen.any() else None


def _inside(silent: Silences) -> tuple[Array, Array]:
    """The rows inside silences, and the silence of each."""
    nth, within = expand(silent.after - silent.before - 1)
    return silent.before[nth] + 1 + within, nth


def _progress(tracks: Tracks, rows: Array, around: Silences) -> tuple[Array, Array, Array]:
    """The share of the driving that is done at each row, its rate, and how far off the halt could make it."""
    t, start, end = tracks.t[rows], tracks.t[around.before], tracks.t[around.after]
    drove = around.reached > around.left
    left, driving_s = (
        np.where(drove, around.left, start),
        np.where(drove, around.reached - around.left, end - start),
    )
    done = ((t - left) / driving_s).clip(0, 1)
    rate = np.where(drove & (around.left <= t) & (t <= around.reached), 1 / driving_s, 0)
    early = np.maximum(
        np.minimum((t - start) / driving_s, 1) - done, done - np.maximum(1 - (end - t) / driving_s, 0)
    )
    if around.has_speeds.any():
        reported = gaps.survey(tracks)
        zero, whole = reported.odometer[around.before], reported.odometer[around.after]
        by_speeds = around.has_speeds & (whole > zero)
        done[by_speeds] = (reported.odometer[rows] - zero)[by_speeds] / (whole - zero)[by_speeds]
        rate[by_speeds], early[by_speeds] = reported.speed[rows][by_speeds] / (whole - zero)[by_speeds], 0
    return done, rate, early


def _bridge(
    tracks: Tracks, rows: Array, around: Silences, route: Route | None, first: Array, last: Array
) -> tuple[Estimate, Array]:
    """`first` and `last` are the rows of the route's match at the ends of each row's silence."""
    done, rate, early = _progress(tracks, rows, around)
    a, b = (tracks.x[end] + 1j * tracks.y[end] for end in (around.before, around.after))
    point, direction, metres = a + done * (b - a), b - a, np.abs(b - a)
    speed, road = rate * metres, np.full(len(rows), -1, np.int32)
    if (
        route
        and (on := (route.found.part[first] >= 0) & (route.found.part[first] == route.found.part[last])).any()
    ):
        found, line = route.found, route.found.line
        start, end = found.along[first[on]], found.along[last[on]]
        start_s, end_s = np.interp([start, end], line.along, route.usual_s)
        shares = (done[on] + np.outer([0, -SPEED_OVER_S, SPEED_OVER_S], rate[on])).clip(0, 1)
        along, behind, ahead = np.interp(start_s + shares * (end_s - start_s), route.usual_s, line.along)
        nodes = line.x + 1j * line.y
        here, at_a, at_b = np.interp([along, start, end], line.along, nodes)
        # Near either fix the vehicle is as far from the centre line as that is.
        point[on] = here + (1 - done[on]) * np.exp((start - along) / 400) * (a[on] - at_a)
        point[on] += done[on] * np.exp((along - end) / 400) * (b[on] - at_b)
        node = (line.along.searchsorted(along) - 1).clip(found.node[first[on]], found.node[last[on]])
        direction[on], road[on] = nodes[node + 1] - nodes[node], found.pieces.road[line.piece[node]]
        metres[on], speed[on] = end - start, rate[on] * (ahead - behind) / (shares[2] - shares[1] + 1e-12)
    since, until = tracks.t[rows] - tracks.t[around.before], tracks.t[around.after] - tracks.t[rows]
    variance = STANDING_M**2 + metres**2 * (early**2 + SPREAD**2 * done * (1 - done))
    variance += WANDER * since * until / (since + until) * np.minimum(metres / AWAY_M, 1) ** 2
    heading = np.arctan2(direction.real, direction.imag)
    return Estimate(point.real, point.imag, speed, heading, np.sqrt(variance)), road
