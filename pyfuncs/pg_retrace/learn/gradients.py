"""The losses of HTB's two networks, as their gradients by the outputs. Lengths are in units of the scale."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.estimate.outcome import AHEAD, LEFT, PULL, RADIUS, RADIUS_SCALES, SPEED
from pg_retrace.core.schema import Array
from pg_retrace.learn.calibration import COVERAGE

SOFTNESS = 1e-3  # ε, which rounds the distance off at zero


class TimingTargets(NamedTuple):
    shift: Array  # along the route, to the true place
    aside: Array  # what no shift can mend
    weight: Array


class FusionTargets(NamedTuple):
    ahead: Array  # to the true position
    left: Array
    pull_ahead: Array  # see `Guess`
    pull_left: Array
    faster: Array  # to the true speed
    weight: Array  # of the position
    speed_weight: Array


def timing(out: Array, targets: Array) -> Array:
    """L = weight √((out − shift)² + aside² + ε)"""
    true = TimingTargets(*targets.T)
    miss = out[:, 0] - true.shift
    return np.asarray(true.weight * miss / np.sqrt(miss * miss + true.aside**2 + SOFTNESS))[:, None]


def fusion(out: Array, targets: Array) -> Array:
    """L = weight (d + 2 pinball(log(d / RADIUS_SCALES) − out_radius)) + 3 speed_weight huber(speed's miss)

    d = √(|position's miss|² + ε), which the pinball term takes as given: the radius must not move the answer.
    pinball(e) = max(COVERAGE e, (COVERAGE − 1) e), and huber(e) = 10 e² up to |e| = 0.05, then |e| − 0.025.
    """
    true = FusionTargets(*targets.T)
    ahead, left = position_miss(out, true)
    distance = np.sqrt(ahead * ahead + left * left + SOFTNESS)
    slope = np.empty_like(out)
    slope[:, AHEAD], slope[:, LEFT] = true.weight * ahead / distance, true.weight * left / distance
    slope[:, PULL] = slope[:, AHEAD] * true.pull_ahead + slope[:, LEFT] * true.pull_left
    slope[:, SPEED] = 3 * true.speed_weight * (20 * (out[:, SPEED] - true.faster)).clip(-1, 1)
    slope[:, RADIUS] = 2 * true.weight * ((np.log(distance / RADIUS_SCALES) < out[:, RADIUS]) - COVERAGE)
    return slope


def position_miss(out: Array, true: FusionTargets) -> tuple[Array, Array]:
    """From the true position to the corrected one, ahead and to the left."""
    ahead, left, pull = out[:, AHEAD], out[:, LEFT], out[:, PULL]
    return ahead + pull * true.pull_ahead - true.ahead, left + pull * true.pull_left - true.left
