"""What held-out examples say of a trained network: how far to shrink it, and how to scale its radius."""

import numpy as np

from pg_retrace.core.estimate.gaps import CASES
from pg_retrace.core.schema import Array

COVERAGE = 0.9  # the share of true positions that a radius promises to hold
GAINS = np.array([0, 0.5, 0.8, 1])
MIN_SUPPORT = 100  # examples of one case
PRIOR = 2000  # a few gaps say little, so all examples count too, as much as this many of a group's own


def radius_factor(error_in_radii: Array, coverage: float = COVERAGE, group: Array | bool = False) -> float:
    """The factor that makes the radius hold that share of the errors, or of a group among them."""
    weights = group + np.full(len(error_in_radii), PRIOR / len(error_in_radii))
    return max(float(np.quantile(error_in_radii, coverage, weights=weights, method="inverted_cdf")), 0.1)


def support(case: Array) -> Array:
    """For each case: 1 if it has enough examples, less if only the next longer or shorter gaps do, or 0."""
    enough = np.bincount(case, minlength=CASES).reshape(-1, 2) >= MIN_SUPPORT
    beside = np.pad(enough, ((1, 1), (0, 0)))
    return np.asarray(np.maximum(enough, 0.8 * (beside[2:] | beside[:-2])).ravel())


def shrinkage(losses: list[Array], case: Array) -> Array:
    """For each case, the gain on a network's output that does best. `losses` has those of each of GAINS."""
    totals = np.array([np.bincount(case, loss, CASES) for loss in losses])
    overall = totals.sum(axis=1, keepdims=True) / max(len(case), 1)
    return np.asarray(GAINS[(totals + PRIOR * overall).argmin(axis=0)] * support(case))
