# cython: infer_types=True
"""Applies what the fusion network says to the guesses."""

from typing import Any

import cython
from cython.cimports.libc.math import atan2, exp
from cython.cimports.pg_retrace.core.kernels.columns import Doubles, FloatRows, Ints

# The network's outputs, and their units.
AHEAD, LEFT, PULL, SPEED, RADIUS = range(5)
SPEED_SCALE = 2.0  # m/s
RADIUS_SCALES = 2.5  # the radius that holds nine in ten, in units of the scale, before any training


def apply(
    rows: Ints,
    guess: Any,
    out: FloatRows,
    corrections: Any,
    case: Ints,
    road: Ints,
    estimates: cython.double[:, ::1],
) -> None:
    """Writes these rows of `estimates`, whose five columns are those of an `Estimate`."""
    guesses: cython.double[:, ::1] = guess.x.base
    heed_position: Doubles = corrections.heed_position
    heed_speed: Doubles = corrections.heed_speed
    heed_radius: Doubles = corrections.heed_radius
    calibration: cython.double[:, ::1] = corrections.radius
    speed_scale: float = SPEED_SCALE
    radius_scales: float = RADIUS_SCALES
    for r in range(rows.shape[0]):
        i = rows[r]
        x, y, east, north = guesses[0, r], guesses[1, r], guesses[2, r], guesses[3, r]
        pull_ahead, pull_left, scale, speed = guesses[4, r], guesses[5, r], guesses[6, r], guesses[7, r]
        ahead = heed_position[case[i]] * scale * (out[r, 0] + out[r, 2] * pull_ahead)
        left = heed_position[case[i]] * scale * (out[r, 1] + out[r, 2] * pull_left)
        estimates[0, i], estimates[1, i] = x + ahead * east - left * north, y + ahead * north + left * east
        estimates[2, i] = max(speed + heed_speed[case[i]] * speed_scale * out[r, 3], 0.0)
        estimates[3, i] = atan2(east, north)
        estimates[4, i] = radius_scales * scale * exp(heed_radius[case[i]] * min(out[r, 4], 5.0))
        estimates[4, i] *= calibration[cython.cast(cython.int, road[i] >= 0), case[i]]
