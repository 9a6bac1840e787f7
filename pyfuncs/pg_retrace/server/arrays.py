"""Columns of eight-byte numbers: in from `retrace._bytes`, and out to `retrace._float8s` and its kin."""

import numpy as np

from pg_retrace.core.schema import Array
from pg_retrace.server import wire


def read_int8s(array: bytes) -> Array:
    words = np.empty(wire.length(array), np.int64)
    wire.read_arrays([array], words, np.empty(len(words), bool))
    return words


def read_float8s(array: bytes) -> Array:
    """With NaN for NULL."""
    return read_int8s(array).view(np.float64)


def microseconds(seconds: Array) -> Array:
    """From epoch seconds to the server's timestamps."""
    return np.asarray(np.rint((seconds - wire.SERVER_EPOCH_S) * 1e6), np.int64)


def int8s(column: Array) -> bytes:
    """Ready for `retrace._int8s`."""
    return np.asarray(column, np.int64).tobytes()


def float8s(column: Array) -> bytes:
    """Ready for `retrace._float8s`."""
    return np.asarray(column, np.float64).tobytes()


def timestamps(seconds: Array) -> bytes:
    """Epoch seconds, ready for `retrace._timestamps`."""
    return microseconds(seconds).tobytes()
