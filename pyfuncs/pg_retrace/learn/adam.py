# cython: infer_types=True
"""A step of AdamW with β = (0.9, 0.99), in one pass over the weights."""

import cython
from cython.cimports.libc.math import sqrtf
from cython.cimports.pg_retrace.core.c_types import Floats, Index


def update(
    weights: Floats, slopes: Floats, mean: Floats, square: Floats, step: Index, rate: float, decay: float
) -> None:
    quick: cython.float = 0.1
    slow: cython.float = 0.01
    tiny: cython.float = 1e-12  # also keeps the averages from sinking into slow denormal numbers
    stride: cython.float = rate * sqrtf(1 - 0.99**step) / (1 - 0.9**step)
    kept: cython.float = 1 - rate * decay
    for i in range(weights.shape[0]):
        mean[i] += quick * (slopes[i] + tiny * tiny - mean[i])
        square[i] += slow * (slopes[i] * slopes[i] + tiny - square[i])
        weights[i] = kept * weights[i] - stride * mean[i] / sqrtf(square[i])
