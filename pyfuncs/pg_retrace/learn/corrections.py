"""Trains the two networks on exercises, and finds out on others how far each can be heeded."""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from pg_retrace.core.arrays import concatenate, take
from pg_retrace.core.estimate import network, smoother
from pg_retrace.core.estimate.gaps import CASES
from pg_retrace.core.estimate.htb import UNTRAINED, Corrections, Scene
from pg_retrace.core.estimate.outcome import AHEAD, LEFT, PULL, RADIUS, RADIUS_SCALES, SPEED, SPEED_SCALE
from pg_retrace.core.schema import Array, Tracks

HIDDEN_WIDTHS = (64, 32)  # half as wide again is 1 % more accurate and 10 % slower
SPEED_WIDTHS = (96, 48)
EPOCHS = 6  # fresh exercises teach more than further passes over the same
ROWS_PER_GAP = 8
SPEED_WEIGHT = 3.0  # against that of the position
MIN_EXAMPLES = 2000
MIN_PROOF = 100  # examples of one case
DOUBT = 2000  # examples
# The share of test rows that the radius is made to hold, without and with a route, by the length of the gap.
# It is over nine in ten because later traffic always differs somewhat, and a long route leans most on habits.
COVERAGE = np.repeat([[0.915] * 8, [0.91, 0.91, 0.915, 0.92, 0.925, 0.93, 0.945, 0.945]], 2, axis=1)
HEEDS = np.array([0, 0.5, 0.8, 1])


class Lesson(NamedTuple):
    scene: Scene
    answer: Tracks
    is_test: Array  # for each row: kept from training


class TimingExamples(NamedTuple):
    features: Array
    shift: Array  # to the true place, in units of the scale
    aside: Array  # what no shift can mend
    weight: Array
    case: Array
    is_test: Array


class FusionExamples(NamedTuple):
    features: Array
    ahead: Array  # to the true position, in units of the scale
    left: Array
    pull_ahead: Array
    pull_left: Array
    faster: Array
    weight: Array  # of the position
    speed_weight: Array
    case: Array
    routed: Array
    is_test: Array


Examples = TypeVar("Examples", TimingExamples, FusionExamples)


def learn(for_timing: Iterable[Lesson], for_fusion: Iterable[Lesson]) -> Corrections:
    rng = np.random.default_rng(0)
    corrections = UNTRAINED
    timing = [_timing_examples(lesson, rng) for lesson in for_timing if len(lesson.scene.routed)]
    if sum(len(examples.case) for examples in timing) >= MIN_EXAMPLES:
        corrections = _learn_timing(*_set_aside(timing))
    fusion = [_fusion_examples(lesson, corrections, rng) for lesson in for_fusion]
    if sum(len(examples.case) for examples in fusion) >= MIN_EXAMPLES:
        corrections = _learn_fusion(*_set_aside(fusion), corrections)
    return corrections


def _set_aside(parts: list[Examples]) -> tuple[Examples, Examples]:
    """The examples to teach and those to test with. Empties `parts`, which take much memory."""
    test = concatenate([take(part, part.is_test) for part in parts])
    for nth, part in enumerate(parts):
        parts[nth] = take(part, ~part.is_test)
    taught = concatenate(parts)
    parts.clear()
    return (taught, test) if len(taught.case) else (test, taught)


def _thin(scene: Scene, rows: Array, rng: np.random.Generator) -> Array:
    """The rows of one gap say much the same, so a few of each will do."""
    in_gap = scene.gaps.after[rows] - scene.gaps.before[rows]
    return np.asarray(rows[rng.random(len(rows)) * in_gap < ROWS_PER_GAP + in_gap / 10])


def _timing_examples(lesson: Lesson, rng: np.random.Generator) -> TimingExamples:
    scene, rows = lesson.scene, _thin(lesson.scene, lesson.scene.routed, rng)
    features, along, scale = scene.timing_evidence(rows)
    place, aside = scene.timing.project(rows, lesson.answer.x[rows], lesson.answer.y[rows])
    return TimingExamples(
        features,
        (place - along) / scale,
        aside / scale,
        scale**0.25,
        scene.gaps.case[rows],
        lesson.is_test[rows],
    )


def _learn_timing(taught: TimingExamples, test: TimingExamples) -> Corrections:
    shift, softness, weight = (
        c.astype(np.float32) for c in (taught.shift, taught.aside**2 + 1e-3, taught.weight)
    )

    def gradient(out: Array, batch: Array) -> Array:
        miss = out[:, 0] - shift[batch]
        return np.asarray(weight[batch] * miss / np.sqrt(miss * miss + softness[batch]))[:, None]

    trained = network.train(taught.features, gradient, (*HIDDEN_WIDTHS, 1), EPOCHS)
    out = network.predict(trained, test.features)[:, 0]
    loss = test.weight * np.hypot(HEEDS[:, None] * out - test.shift, test.aside)
    return UNTRAINED._replace(timing=trained, timing_gain=_best_heed(loss, test.case, test.weight > 0))


def _fusion_examples(lesson: Lesson, corrections: Corrections, rng: np.random.Generator) -> FusionExamples:
    scene, answer = lesson.scene, lesson.answer
    hidden = np.isnan(scene.tracks.x)
    # Where devices report no speed, that of the complete trip stands in.
    complete = smoother.smooth(answer)
    true_speed = np.where(np.isnan(answer.speed), np.hypot(complete.vx, complete.vy), answer.speed)
    wants_speed = np.isnan(scene.tracks.speed) & (
        hidden | ~np.isnan(answer.speed) | (rng.random(len(hidden)) < 0.03)
    )
    rows = _thin(scene, (hidden | wants_speed).nonzero()[0].astype(np.int32), rng)
    road = scene.trace(corrections)
    features, guess = scene.fusion_evidence(rows)
    dx, dy = (answer.x[rows] - guess.x) / guess.scale, (answer.y[rows] - guess.y) / guess.scale
    return FusionExamples(
        features,
        dx * guess.east + dy * guess.north,
        dy * guess.east - dx * guess.north,
        guess.pull_ahead,
        guess.pull_left,
        (true_speed[rows] - guess.speed) / SPEED_SCALE,
        hidden[rows].astype(float),
        wants_speed[rows] * np.where(np.isnan(answer.speed[rows]), 0.1, 1),
        scene.gaps.case[rows],
        road[rows] >= 0,
        lesson.is_test[rows],
    )


def _learn_fusion(taught: FusionExamples, test: FusionExamples, corrections: Corrections) -> Corrections:
    targets = np.array(taught[1:8], np.float32).T.copy()

    def gradient(out: Array, batch: Array) -> Array:
        ahead, left, pull_ahead, pull_left, faster, weight, speed_weight = targets.take(batch, axis=0).T
        ahead = out[:, AHEAD] + out[:, PULL] * pull_ahead - ahead
        left = out[:, LEFT] + out[:, PULL] * pull_left - left
        miss = np.sqrt(ahead * ahead + left * left + 1e-3)
        slope = np.empty_like(out)
        slope[:, AHEAD], slope[:, LEFT] = weight * ahead / miss, weight * left / miss
        slope[:, PULL] = slope[:, AHEAD] * pull_ahead + slope[:, LEFT] * pull_left
        slope[:, SPEED] = SPEED_WEIGHT * speed_weight * np.clip(20 * (out[:, SPEED] - faster), -1, 1)
        slope[:, RADIUS] = 2 * weight * ((np.log(miss / RADIUS_SCALES) < out[:, RADIUS]) - 0.9)
        return slope

    # Reported speeds are a second, finer thing to learn, and repay a larger network.
    has_speeds = (taught.speed_weight == 1).mean() > 0.1
    widths, epochs = (SPEED_WIDTHS, 5 * EPOCHS // 2) if has_speeds else (HIDDEN_WIDTHS, EPOCHS)
    trained = network.train(taught.features, gradient, (*widths, RADIUS + 1), epochs)
    out = network.predict(trained, test.features)
    ahead, left = out[:, AHEAD] + out[:, PULL] * test.pull_ahead, out[:, LEFT] + out[:, PULL] * test.pull_left
    misses = np.hypot(HEEDS[:, None] * ahead - test.ahead, HEEDS[:, None] * left - test.left)
    hidden = test.weight > 0
    heed = _best_heed(misses, test.case, hidden)
    speed_gain = _best_heed(
        np.abs(HEEDS[:, None] * out[:, SPEED] - test.faster), test.case, test.speed_weight > 0
    )
    miss = misses[np.abs(HEEDS[:, None] - heed[test.case]).argmin(axis=0), np.arange(len(out))]
    needed = miss / (RADIUS_SCALES * np.exp(out[:, RADIUS]))
    proven = _proof(test.case[hidden]) > 0
    radius = UNTRAINED.radius.copy()
    for routed, case in np.ndindex(radius.shape):
        if proven[case]:
            alike = hidden & (test.case == case) & (test.routed == routed)
            # A few gaps give a poor quantile, so all the others count too, as much as DOUBT of its own.
            weight = alike + hidden * DOUBT / hidden.sum()
            share = COVERAGE[routed, case]
            radius[routed, case] = np.quantile(needed, share, weights=weight, method="inverted_cdf")
    return corrections._replace(
        fusion=trained,
        position_gain=heed,
        speed_gain=speed_gain,
        radius_gain=proven.astype(float),
        radius=radius,
    )


def _proof(case: Array) -> Array:
    """For each case: 1 if it was tested, less if only the next longer or shorter gaps were, or else 0."""
    tested = np.bincount(case, minlength=CASES).reshape(-1, 2) >= MIN_PROOF
    beside = np.pad(tested, ((1, 1), (0, 0)))
    return np.asarray(np.maximum(tested, 0.8 * (beside[2:] | beside[:-2])).ravel())


def _best_heed(loss: Array, case: Array, counted: Array) -> Array:
    """For each case, the one of HEEDS (the rows of `loss`) that did best there and overall."""
    totals = np.array([np.bincount(case[counted], row[counted], CASES) for row in loss])
    overall = totals.sum(axis=1, keepdims=True) / max(counted.sum(), 1)
    return np.asarray(HEEDS[(totals + DOUBT * overall).argmin(axis=0)] * _proof(case[counted]))
