"""Makes exercises with known answers, by hiding parts of real trips the way that real logs lose them."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import expand, run_starts, starts_of, take
from pg_retrace.core.schema import Array, Tracks

WINDOW_ROWS = 120
SPARSER_SHARE = 0.05
ADDED_SHARE = 0.15  # of the windows, whose hidden rows pass for those of `every`


class Mix(NamedTuple):
    """The shares of the windows with scattered losses and with a lower rate. The others have outages."""

    scattered: float
    thinned: float


FOR_TIMING = Mix(0.15, 0.5)
FOR_FUSION = Mix(0.6, 0.25)


class Exercises(NamedTuple):
    question: Tracks  # each window of a trip is a trip here
    answer: Tracks
    source_trip: Array  # of each window


def moving_steps(tracks: Tracks) -> Array:
    """The steps in which a vehicle moved, as indexes among the rows with a position."""
    known = (~np.isnan(tracks.x)).nonzero()[0]
    step_s = np.diff(tracks.t[known])
    step_m = np.hypot(np.diff(tracks.x[known]), np.diff(tracks.y[known]))
    moved = (np.diff(tracks.trip[known]) == 0) & (step_m > 0.7 * step_s) & (step_s < 200)
    # Sparse logs teach little about the seconds between fixes, so they give way where there are dense ones.
    return np.asarray((moved & ((step_s < 35) | (np.arange(len(moved)) % 5 == 0))).nonzero()[0])


def pose(tracks: Tracks, moving: Array, rows: float, mix: Mix, rng: np.random.Generator) -> Exercises:
    """About that many rows, in windows around moving steps."""
    known = (~np.isnan(tracks.x)).nonzero()[0]
    trip = tracks.trip[known]
    centre = rng.choice(moving, int(rows / WINDOW_ROWS) + 1) if len(moving) else moving
    starts = run_starts(trip)
    run = np.searchsorted(starts, centre, "right")
    # Some windows skip fixes, and so stand for devices that report less often than this fleet's.
    stride = np.where(rng.random(len(centre)) < SPARSER_SHARE, rng.integers(2, 13, len(centre)), 1)
    low = np.maximum(centre - stride * (WINDOW_ROWS // 2), starts[run - 1])
    size = (np.minimum(centre + stride * (WINDOW_ROWS // 2), starts[run]) - 1 - low) // stride + 1
    window, nth = expand(size)
    answer = take(tracks, known[low[window] + nth * stride[window]])._replace(trip=window)

    def each(values: Array) -> Array:
        return np.asarray(values[window])

    n = len(size)
    elapsed = answer.t - each(answer.t[starts_of(size)[:-1]]) + each(rng.uniform(0, 400, n))
    pattern = each(rng.random(n))
    scattered = rng.random(len(window)) < each(rng.uniform(0.08, 0.85, n) ** 1.3)
    thinned = np.diff(elapsed // each(np.exp(rng.uniform(np.log(25), np.log(170), n))), prepend=-1) == 0
    outage_s = each(rng.uniform(100, 360, n))
    out_of_reach = elapsed % (outage_s + 80) < outage_s
    hidden = np.select(
        [pattern < mix.scattered, pattern < mix.scattered + mix.thinned], [scattered, thinned], out_of_reach
    )
    hidden &= (nth > 0) & (nth < each(size) - 1)

    # What is lost: mostly the whole fix, at times only one value, and some queries have no speeds at all.
    loss = each(rng.random(n))
    has_speeds = each(np.bincount(window, ~np.isnan(answer.speed), n) > 0)
    keeps_position = has_speeds & (loss < 0.3) & (pattern < mix.scattered)
    keeps_speed = has_speeds & (loss > 0.8)
    lacks = each(rng.random(n))
    no_position, no_speed = hidden & ~keeps_position, (hidden & ~keeps_speed) | (lacks < 0.05)
    question = Tracks(
        window,
        answer.t,
        np.where(no_position, np.nan, answer.x),
        np.where(no_position, np.nan, answer.y),
        np.where(no_speed, np.nan, answer.speed),
        np.where(hidden | (lacks < 0.15), np.nan, answer.heading),
        no_position & no_speed & each(rng.random(n) < ADDED_SHARE),
    )
    return Exercises(question, answer, trip[centre])
