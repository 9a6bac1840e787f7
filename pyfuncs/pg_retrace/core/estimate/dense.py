# cython: infer_types=True
"""The element-wise steps of a network, each in one pass over memory."""

import cython
from cython.cimports.libc.math import copysignf, fabsf, sqrtf
from cython.cimports.pg_retrace.core.c_types import FloatRows, Floats

from pg_retrace.core.schema import Array


def squash(features: Array) -> Array:
    """Tames large features in place, and keeps small ones nearly as they are."""
    if not features.size:
        return features
    flat: Floats = features.reshape(-1)
    value = cython.address(flat[0])
    one: cython.float = 1
    most: cython.float = 60
    bend: cython.float = 0.3
    gain: cython.float = 2 / 0.3
    for i in range(flat.shape[0]):
        size = fabsf(value[i])
        value[i] = copysignf(gain * (sqrtf(one + bend * (size if size < most else most)) - one), value[i])
    return features


def activate(values: FloatRows, bias: Floats, rectify: cython.bint) -> None:
    floor: cython.float = 0 if rectify else -1e30
    shift = cython.address(bias[0])
    for i in range(values.shape[0]):
        row = cython.address(values[i, 0])
        for k in range(values.shape[1]):
            value = row[k] + shift[k]
            row[k] = value if value > floor else floor
