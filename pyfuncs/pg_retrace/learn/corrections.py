"""Trains HTB's two networks on masked tracks, and calibrates them on held-out ones."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import concatenate, take
from pg_retrace.core.estimate import network, smoother
from pg_retrace.core.estimate.htb import UNTRAINED, Corrections, Scene
from pg_retrace.core.estimate.outcome import RADIUS, RADIUS_SCALES, SPEED, SPEED_SCALE
from pg_retrace.core.schema import Array, Tracks
from pg_retrace.learn import calibration, gradients, perceptron
from pg_retrace.learn.calibration import GAINS
from pg_retrace.learn.gradients import FusionTargets, TimingTargets

ROWS_PER_GAP = 8
MIN_EXAMPLES = 2000
# The share of held-out rows that the radius is made to hold, without and with a route, by the gap's length.
# It is over nine in ten because later traffic always differs somewhat, and a long route leans most on habits.
COVERAGES = np.repeat([[0.915] * 8, [0.91, 0.91, 0.915, 0.92, 0.925, 0.93, 0.945, 0.945]], 2, axis=1)


class Effort(NamedTuple):
    masked_rows: int  # at most
    widths: tuple[int, int]
    epochs: int


# Half as wide again is 1 % more accurate and 10 % slower, and fresh examples do more than further epochs.
PLAIN = Effort(560_000, (64, 32), 6)
WITH_SPEEDS = Effort(900_000, (96, 48), 15)  # they are a second, finer thing for the fusion to learn


class Sample(NamedTuple):
    scene: Scene  # of the masked tracks
    truth: Tracks
    held_out: Array  # for each row


class Examples(NamedTuple):
    features: Array
    targets: Array  # float32, with the columns of TimingTargets or of FusionTargets
    case: Array
    routed: Array
    held_out: Array


def learn(for_timing: Iterable[Sample], for_fusion: Iterable[Sample], effort: Effort) -> Corrections:
    rng = np.random.default_rng(0)
    corrections = UNTRAINED
    if sides := _split([_timing_examples(one, rng) for one in for_timing if len(one.scene.routed)]):
        corrections = _learn_timing(*sides)
    del sides
    if sides := _split([_fusion_examples(one, corrections, rng) for one in for_fusion]):
        corrections = _learn_fusion(*sides, corrections, effort)
    return corrections


def _split(parts: list[Examples]) -> tuple[Examples, Examples] | None:
    """Those to train on and the held-out ones, unless they are too few. It frees each part as it goes."""
    if sum(len(part.case) for part in parts) < MIN_EXAMPLES:
        return None
    held_out = concatenate([take(part, part.held_out) for part in parts])
    for nth, part in enumerate(parts):
        parts[nth] = take(part, ~part.held_out)
    training = concatenate(parts)
    return (training, held_out) if len(training.case) else (held_out, training)


def _thin(scene: Scene, rows: Array, rng: np.random.Generator) -> Array:
    """The rows of one gap say much the same, so a few of each will do."""
    in_gap = scene.gaps.after[rows] - scene.gaps.before[rows]
    return np.asarray(rows[rng.random(len(rows)) * in_gap < ROWS_PER_GAP + in_gap / 10])


def _examples(
    sample: Sample, rows: Array, features: Array, targets: Iterable[Array], routed: Array
) -> Examples:
    matrix = np.stack(list(targets), axis=1, dtype=np.float32)
    return Examples(features, matrix, sample.scene.gaps.case[rows], routed, sample.held_out[rows])


def _timing_examples(sample: Sample, rng: np.random.Generator) -> Examples:
    scene, rows = sample.scene, _thin(sample.scene, sample.scene.routed, rng)
    features, along, scale = scene.timing_evidence(rows)
    place, aside = scene.timing.project(rows, sample.truth.x[rows], sample.truth.y[rows])
    targets = TimingTargets(shift=(place - along) / scale, aside=aside / scale, weight=scale**0.25)
    return _examples(sample, rows, features, targets, routed=np.ones(len(rows), bool))


def _learn_timing(training: Examples, held_out: Examples) -> Corrections:
    widths = (*PLAIN.widths, 1)
    trained = perceptron.train(training.features, training.targets, gradients.timing, widths, PLAIN.epochs)
    out, true = network.predict(trained, held_out.features)[:, 0], TimingTargets(*held_out.targets.T)
    losses = [true.weight * np.hypot(gain * out - true.shift, true.aside) for gain in GAINS]
    return UNTRAINED._replace(timing=trained, timing_gain=calibration.shrinkage(losses, held_out.case))


def _fusion_examples(sample: Sample, corrections: Corrections, rng: np.random.Generator) -> Examples:
    scene, truth = sample.scene, sample.truth
    hidden, reported = np.isnan(scene.tracks.x), ~np.isnan(truth.speed)
    # Where devices report no speed, that of the complete track stands in, and counts for less.
    complete = smoother.smooth(truth)
    true_speed = np.where(reported, truth.speed, np.hypot(complete.vx, complete.vy))
    wants_speed = np.isnan(scene.tracks.speed) & (hidden | reported | (rng.random(len(hidden)) < 0.03))
    rows = _thin(scene, (hidden | wants_speed).nonzero()[0].astype(np.int32), rng)
    road = scene.trace(corrections)
    features, guess = scene.fusion_evidence(rows)
    dx, dy = (truth.x[rows] - guess.x) / guess.scale, (truth.y[rows] - guess.y) / guess.scale
    targets = FusionTargets(
        ahead=dx * guess.east + dy * guess.north,
        left=dy * guess.east - dx * guess.north,
        pull_ahead=guess.pull_ahead,
        pull_left=guess.pull_left,
        faster=(true_speed[rows] - guess.speed) / SPEED_SCALE,
        weight=hidden[rows],
        speed_weight=wants_speed[rows] * np.where(reported[rows], 1, 0.1),
    )
    return _examples(sample, rows, features, targets, routed=road[rows] >= 0)


def _learn_fusion(training: Examples, held_out: Examples, so_far: Corrections, effort: Effort) -> Corrections:
    widths = (*effort.widths, RADIUS + 1)
    trained = perceptron.train(training.features, training.targets, gradients.fusion, widths, effort.epochs)
    out, true = network.predict(trained, held_out.features), FusionTargets(*held_out.targets.T)
    speeds, positions = true.speed_weight > 0, true.weight > 0
    speed_losses = [np.abs(gain * out[:, SPEED] - true.faster)[speeds] for gain in GAINS]
    speed_gain = calibration.shrinkage(speed_losses, held_out.case[speeds])

    out, true = out[positions], take(true, positions)
    case, routed = held_out.case[positions], held_out.routed[positions]
    gain = calibration.shrinkage([np.hypot(*gradients.position_miss(one * out, true)) for one in GAINS], case)
    error = np.hypot(*gradients.position_miss(gain[case, None] * out, true))
    error_in_radii = error / (RADIUS_SCALES * np.exp(out[:, RADIUS]))
    supported, radius = calibration.support(case) > 0, UNTRAINED.radius.copy()
    for (on_route, nth), coverage in np.ndenumerate(COVERAGES):
        if supported[nth]:
            alike = (case == nth) & (routed == on_route)
            radius[on_route, nth] = calibration.radius_factor(error_in_radii, coverage, alike)
    return so_far._replace(
        fusion=trained, position_gain=gain, speed_gain=speed_gain, radius_gain=1.0 * supported, radius=radius
    )
