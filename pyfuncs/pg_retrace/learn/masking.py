"""Hides measured values in the patterns in which logs lose them, to train on and to score with."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import concatenate, expand, run_starts, take
from pg_retrace.core.estimate import silences
from pg_retrace.core.schema import Array, Tracks

SPARSER_SHARE = 0.05  # of the windows, which skip fixes, as a device that reports less often would
BETWEEN_OUTAGES_S = 80


class Mix(NamedTuple):
    """Shares of the tracks, and the ranges that each track draws from. What is left of 1 has outages."""

    scattered: float
    thinned: float
    period_s: tuple[float, float] = (25, 170)
    outage_s: tuple[float, float] = (120, 380)
    keep_positions: float = 0.3  # and lose only speeds; of those with scattered losses
    keep_speeds: float = 0.2
    added: tuple[float, float] = (0.15, 0.15)  # hidden rows pass for those of `every`: if scattered, if not
    open_ended: float = 0  # may lose their first and last position


FOR_TIMING = Mix(scattered=0.15, thinned=0.5)
FOR_FUSION = Mix(scattered=0.6, thinned=0.25)
FOR_TGAIN = Mix(
    scattered=0.8, thinned=0.15, period_s=(10, 180), outage_s=(30, 600),
    keep_positions=0.08, keep_speeds=0.08, added=(0.04, 0.4), open_ended=0.3,
)  # fmt: skip


class Masked(NamedTuple):
    question: Tracks
    truth: Tracks  # has every position

    @property
    def hidden(self) -> Array:
        return np.asarray(np.isnan(self.question.x))

    def errors(self, x: Array, y: Array) -> Array:
        """Metres from the truth, for each hidden position."""
        return np.asarray(np.hypot(x - self.truth.x, y - self.truth.y)[self.hidden])


class Pool:
    """The fixes that have a position, to draw windows from."""

    def __init__(self, tracks: Tracks) -> None:
        self._tracks = tracks = take(tracks, ~np.isnan(tracks.x)) if np.isnan(tracks.x).any() else tracks
        self._starts = run_starts(silences.runs(tracks))
        step_s, dx, dy = (np.diff(column, append=np.nan) for column in (tracks.t, tracks.x, tracks.y))
        moved = (np.diff(tracks.track, append=-1) == 0) & (np.hypot(dx, dy) > 0.7 * step_s) & (step_s < 200)
        # Standing says little, and sparse logs little about the seconds between fixes, so both give way.
        odds = np.where(moved, np.where(step_s < 35, 1, 0.2), 0.001)
        self.moving_steps = float(odds[moved].sum())
        self._odds_so_far = odds.cumsum()

    def draw(self, count: int, rows: int, rng: np.random.Generator) -> tuple[Tracks, Array]:
        """Windows of up to so many rows, each as a track of its own, and the track that each is from."""
        centre = self._odds_so_far.searchsorted(rng.random(count) * self._odds_so_far[-1:])
        run = self._starts.searchsorted(centre, "right")
        stride = np.where(rng.random(count) < SPARSER_SHARE, rng.integers(2, 13, count), 1)
        low = np.maximum(centre - stride * (rows // 2), self._starts[run - 1])
        high = np.minimum(centre + stride * (rows // 2), self._starts[run])
        window, nth = expand((high - 1 - low) // stride + 1)
        drawn = take(self._tracks, low[window] + nth * stride[window])
        return drawn._replace(track=window), self._tracks.track[centre]


class Masker:
    """Picks rows of tracks that have every position, and hides them. An amount may be given for each row."""

    def __init__(self, truth: Tracks, rng: np.random.Generator) -> None:
        self._truth, self._rng, starts = truth, rng, run_starts(truth.track)
        self._firsts, self._sizes = starts[:-1], np.diff(starts)
        self.elapsed = truth.t - truth.t[self._firsts].repeat(self._sizes)
        self.inner = (self.elapsed > 0) & (np.diff(truth.track, append=-1) == 0)

    def scattered(self, share: Array | float) -> Array:
        return self._rng.random(len(self.elapsed)) < share

    def thinned(self, period_s: Array | float) -> Array:
        """All but the first fix of each period."""
        return np.asarray(np.diff(self.elapsed // period_s, prepend=-1) == 0)

    def outages(self, seconds: Array | float, between_s: float = np.inf) -> Array:
        """One lies wholly inside the track if it can, and the others follow and precede it."""
        spare_s = np.maximum(self._per_track(np.maximum, self.elapsed) - seconds, 0)
        return np.asarray((self.elapsed - self._uniform() * spare_s) % (seconds + between_s) < seconds)

    def mixed(self, mix: Mix) -> Masked:
        """Gives each track a pattern, and a kind of loss: mostly the whole fix, at times only one value."""
        pattern, loss, lacks = self._uniform(), self._uniform(), self._uniform()
        period_s, outage_s = (np.exp(self._uniform(*np.log(span))) for span in (mix.period_s, mix.outage_s))
        is_scattered = pattern < mix.scattered
        lost = np.select(
            [is_scattered, pattern < mix.scattered + mix.thinned],
            [self.scattered(self._uniform(0.08, 0.85) ** 1.3), self.thinned(period_s)],
            self.outages(outage_s, BETWEEN_OUTAGES_S),
        )
        lost &= self.inner | ((self._uniform() < mix.open_ended) & self._per_track(np.maximum, ~lost))
        has_speeds = self._per_track(np.maximum, ~np.isnan(self._truth.speed))
        positions = lost & ~(has_speeds & is_scattered & (loss < mix.keep_positions))
        speeds = (lost & ~(has_speeds & (loss > 1 - mix.keep_speeds))) | (
            lacks < 0.05
        )  # some queries give none at all
        added = positions & speeds & (self._uniform() < np.where(is_scattered, *mix.added))
        question, truth = self.hide(positions, speeds, headings=lost | (lacks < 0.15))
        return Masked(question._replace(added=added), truth)

    def hide(self, positions: Array, speeds: Array, headings: Array) -> Masked:
        hidden = {"x": positions, "y": positions, "speed": speeds, "heading": headings}
        columns = {name: np.where(rows, np.nan, getattr(self._truth, name)) for name, rows in hidden.items()}
        return Masked(self._truth._replace(**columns), self._truth)

    def _uniform(self, low: float = 0, high: float = 1) -> Array:
        """One draw for all rows of a track."""
        return self._rng.uniform(low, high, len(self._sizes)).repeat(self._sizes)

    def _per_track(self, summary: np.ufunc, values: Array) -> Array:
        return summary.reduceat(values, self._firsts).repeat(self._sizes)


def join(parts: list[Tracks]) -> Tracks:
    """One after another, with tracks numbered anew."""
    new_track = np.concatenate([np.diff(part.track, prepend=-1) != 0 for part in parts])
    return concatenate(parts)._replace(track=np.cumsum(new_track, dtype=np.int32) - 1)
