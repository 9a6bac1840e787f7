"""Hides measured values in the patterns in which they really go missing, to learn and to score from."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import concatenate, expand, run_starts, take
from pg_retrace.core.schema import Array, Tracks
from pg_retrace.tgain import windows

PIECE = 4 * windows.LENGTH  # rows that share one pattern
DENSE_S = 8

SCATTER, THINNED, OUTAGE = range(3)
PATTERN_ODDS = (0.8, 0.13, 0.07)


class Exercise(NamedTuple):
    question: Tracks
    truth: Tracks
    positions: Array  # bool: measured, and hidden in the question
    speeds: Array


class Pool:
    """Trips cut into pieces, to draw from."""

    def __init__(self, tracks: Tracks) -> None:
        starts = run_starts(tracks.trip)
        _, place = expand(np.diff(starts))
        firsts = np.flatnonzero(place % PIECE == 0)
        lengths = np.diff(firsts, append=len(place))
        # Standing still teaches little, a short piece is mostly padding, and a dense one can be
        # thinned to stand for a sparse one. A piece without a position is never drawn.
        spans = [
            np.fmax.reduceat(axis, firsts) - np.fmin.reduceat(axis, firsts) for axis in (tracks.x, tracks.y)
        ]
        moving = np.nan_to_num(np.clip(np.hypot(*spans) / 300, 0.05, 1))
        interval = (tracks.t[firsts + lengths - 1] - tracks.t[firsts]) / lengths
        odds = moving * np.minimum(lengths, windows.LENGTH) / np.maximum(interval, DENSE_S)
        self._tracks, self._firsts, self._lengths, self._odds = tracks, firsts, lengths, odds / odds.sum()

    def draw(self, count: int, rng: np.random.Generator) -> Tracks:
        """So many pieces, with replacement, each as a trip of its own."""
        chosen = rng.choice(len(self._odds), count, p=self._odds)
        piece, nth = expand(self._lengths[chosen])
        return take(self._tracks, self._firsts[chosen][piece] + nth)._replace(trip=piece)


def join(parts: list[Tracks]) -> Tracks:
    """One after another, with trips numbered anew."""
    new_trip = np.concatenate([np.diff(part.trip, prepend=-1) != 0 for part in parts])
    return concatenate(parts)._replace(trip=np.cumsum(new_trip, dtype=np.int32) - 1)


def hide(truth: Tracks, rng: np.random.Generator) -> Exercise:
    """Gives each trip a pattern: fixes lost at random, one fix a period, or one long outage."""
    starts = run_starts(truth.trip)
    firsts, lasts = starts[:-1], starts[1:] - 1
    trip, _ = expand(np.diff(starts))

    def uniform(low: float = 0, high: float = 1) -> Array:
        return rng.uniform(low, high, len(firsts))[trip]

    elapsed, duration = truth.t - truth.t[firsts][trip], (truth.t[lasts] - truth.t[firsts])[trip]
    pattern = rng.choice(len(PATTERN_ODDS), len(firsts), p=PATTERN_ODDS)[trip]
    period = np.exp(uniform(np.log(10), np.log(180)))
    outage = np.exp(uniform(np.log(30), np.log(600)))
    in_outage = np.abs(elapsed - uniform() * duration) < outage / 2
    hidden = np.select(
        [pattern == SCATTER, pattern == THINNED],
        [rng.random(len(trip)) < uniform(0.05, 0.8), np.diff(elapsed // period, prepend=-1) == 0],
        in_outage | (rng.random(len(trip)) < 0.1),
    )
    # A sparse device leaves no rows behind: those that `every` adds carry no time of the device's.
    added = hidden & (uniform() < np.where(pattern == SCATTER, 0.04, 0.4))

    kind = np.where(added, 1, uniform())
    positions = hidden & (kind > 0.08) & ~np.isnan(truth.x)
    speeds = hidden & ((kind <= 0.08) | (kind > 0.16))
    # Most trips keep their ends, and every trip keeps a position.
    ends = np.append(firsts, lasts)
    positions[ends[uniform()[ends] < 0.7]] = False
    bare = np.bincount(trip, ~np.isnan(truth.x) & ~positions) == 0
    positions &= ~bare[trip]
    added &= positions

    no_speed, no_heading = uniform() < 0.04, uniform() < 0.1
    question = truth._replace(
        x=np.where(positions, np.nan, truth.x),
        y=np.where(positions, np.nan, truth.y),
        speed=np.where(speeds | no_speed, np.nan, truth.speed),
        heading=np.where(hidden | no_speed | no_heading, np.nan, truth.heading),
        added=added,
    )
    return Exercise(question, truth, positions, speeds & ~no_speed & ~np.isnan(truth.speed))
