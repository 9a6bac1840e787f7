"""Held-out tracks, and how well a generator does on them."""

from typing import NamedTuple

import numpy as np
import torch

from pg_retrace.core.arrays import run_starts, take
from pg_retrace.core.schema import Array, Tracks
from pg_retrace.learn.calibration import radius_factor
from pg_retrace.learn.masking import Masked
from pg_retrace.tgain import TooFewFixesError
from pg_retrace.tgain.impute import impute
from pg_retrace.tgain.network import Generator

HELD_OUT_ONE_IN = 8
FEWEST_POSITIONS = 300  # on either side of the split


class Score(NamedTuple):
    error_m: float  # a geometric mean over the pieces, so that a few long outages do not decide it
    within_radius: float


def split(tracks: Tracks) -> tuple[Tracks, Tracks]:
    """Tracks to learn from, and held-out ones. Each hour of a longer track counts as a track.

    The starting time alone decides, so no earlier model has learned from what a later one is scored on.
    """
    starts = run_starts(tracks.track)
    started = np.repeat(tracks.t[starts[:-1]], np.diff(starts))
    hour = (started + (tracks.t - started) // 3600 * 3600).astype(np.int64)
    scrambled = hour.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    scrambled = (scrambled ^ scrambled >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(32)
    # Where the first eighth holds too little, the next tracks in the same order make it up.
    order = scrambled % HELD_OUT_ONE_IN + scrambled / 2**32
    enough = np.sort(order[~np.isnan(tracks.x)])[:FEWEST_POSITIONS].max(initial=0)
    held = (order < 1) | (order <= enough)
    new_track = (np.diff(hour, prepend=hour[:1]) != 0) | (np.diff(tracks.track, prepend=-1) != 0)
    tracks = tracks._replace(track=np.cumsum(new_track, dtype=np.int32))
    counts = [int((~np.isnan(tracks.x[side])).sum()) for side in (~held, held)]
    if min(counts) < FEWEST_POSITIONS:
        raise TooFewFixesError(
            f"too few fixes to train on: {counts[0]:,} to learn from and {counts[1]:,} held out, "
            f"where each needs {FEWEST_POSITIONS}",
            "Whole trips are held out. Register a source with more trips. "
            "Until then the shipped model serves.",
        )
    return take(tracks, ~held), take(tracks, held)


def score(generator: Generator, masked: Masked) -> Score:
    error, radius = _errors(generator, masked)
    _, piece = np.unique(masked.truth.track[masked.hidden], return_inverse=True)
    means = np.bincount(piece, error) / np.bincount(piece)
    return Score(float(np.expm1(np.log1p(means).mean())), float((error <= radius).mean()))


@torch.no_grad()
def calibrate(generator: Generator, masked: Masked) -> None:
    """Scales the radius so that it holds the right share of these positions."""
    error, radius = _errors(generator, masked)
    generator.output.bias[-1] += np.log(radius_factor(error / radius))


def _errors(generator: Generator, masked: Masked) -> tuple[Array, Array]:
    estimate = impute(generator, masked.question)
    return masked.errors(estimate.x, estimate.y), estimate.radius[masked.hidden]
