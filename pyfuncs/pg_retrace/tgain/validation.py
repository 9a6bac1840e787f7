"""Held-out trips, and how well a generator does on them."""

from typing import NamedTuple

import numpy as np
import torch

from pg_retrace.core.arrays import run_starts, take
from pg_retrace.core.schema import Array, Tracks
from pg_retrace.tgain import TooFewFixesError, masking
from pg_retrace.tgain.impute import impute
from pg_retrace.tgain.losses import COVERAGE
from pg_retrace.tgain.network import Generator

HELD_OUT_ONE_IN = 8
FEWEST_POSITIONS = 300  # on either side of the split


class Score(NamedTuple):
    error_m: float  # a geometric mean over the pieces, so that a few long outages do not decide it
    within_radius: float


def split(tracks: Tracks) -> tuple[Tracks, Tracks]:
    """Trips to learn from, and held-out ones. Each hour of a longer trip counts as a trip.

    The starting time alone decides, so no earlier model has learned from what a later one is scored on.
    """
    starts = run_starts(tracks.trip)
    started = np.repeat(tracks.t[starts[:-1]], np.diff(starts))
    hour = (started + (tracks.t - started) // 3600 * 3600).astype(np.int64)
    scrambled = hour.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    scrambled = (scrambled ^ scrambled >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(32)
    # Where the first eighth holds too little, the next trips in the same order make it up.
    order = scrambled % HELD_OUT_ONE_IN + scrambled / 2**32
    enough = np.sort(order[~np.isnan(tracks.x)])[:FEWEST_POSITIONS].max(initial=0)
    held = (order < 1) | (order <= enough)
    new_trip = (np.diff(hour, prepend=hour[:1]) != 0) | (np.diff(tracks.trip, prepend=-1) != 0)
    tracks = tracks._replace(trip=np.cumsum(new_trip, dtype=np.int32))
    counts = [int((~np.isnan(tracks.x[side])).sum()) for side in (~held, held)]
    if min(counts) < FEWEST_POSITIONS:
        raise TooFewFixesError(
            f"too few fixes to train on: {counts[0]:,} to learn from and {counts[1]:,} held out, "
            f"where each needs {FEWEST_POSITIONS}",
            "Whole trips are held out. Register a source with more trips. "
            "Until then the shipped model serves.",
        )
    return take(tracks, ~held), take(tracks, held)


def exam(tracks: Tracks, pieces: int, rng: np.random.Generator) -> masking.Exercise:
    return masking.hide(masking.Pool(tracks).draw(pieces, rng), rng)


def score(generator: Generator, exercise: masking.Exercise) -> Score:
    error, radius = _errors(generator, exercise)
    _, piece = np.unique(exercise.truth.trip[exercise.positions], return_inverse=True)
    means = np.bincount(piece, error) / np.bincount(piece)
    return Score(float(np.expm1(np.log1p(means).mean())), float((error <= radius).mean()))


@torch.no_grad()
def calibrate(generator: Generator, exercise: masking.Exercise) -> None:
    """Scales the radius so that it holds the right share of these positions."""
    error, radius = _errors(generator, exercise)
    generator.output.bias[-1] += np.log(max(np.quantile(error / radius, COVERAGE), 0.1))


def _errors(generator: Generator, exercise: masking.Exercise) -> tuple[Array, Array]:
    estimate, truth = impute(generator, exercise.question), exercise.truth
    error = np.hypot(estimate.x - truth.x, estimate.y - truth.y)
    return error[exercise.positions], estimate.radius[exercise.positions]
