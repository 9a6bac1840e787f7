"""Columns of eight-byte numbers: in from `array_send`, and out to `retrace._float8s` and its kin."""

import numpy as np

from pg_retrace.core.kernels import wire
from pg_retrace.core.tables import Array

FLOAT8_OID, TIMESTAMPTZ_OID = 701, 1184
SERVER_EPOCH_S = 946_684_800  # timestamps count microseconds from the year 2000


def read(sent: bytes) -> Array:
    """A float8[] or timestamptz[] (as epoch seconds) with NaN for NULL, or an int8[] without NULLs."""
    words, null = wire.read_array(sent)
    element_type = int.from_bytes(sent[8:12], "big")
    if element_type == FLOAT8_OID:
        return np.where(null, np.nan, words.view(np.float64))
    if element_type == TIMESTAMPTZ_OID:
        return np.where(null, np.nan, epoch_seconds(words))
    return np.asarray(words)


def epoch_seconds(microseconds: Array) -> Array:
    return microseconds / 1e6 + SERVER_EPOCH_S


def int8s(column: Array) -> bytes:
    """Ready for `retrace._int8s`."""
    return column.astype(np.int64).tobytes()


def float8s(column: Array) -> bytes:
    """Ready for `retrace._float8s`."""
    return column.astype(np.float64).tobytes()


def timestamps(seconds: Array) -> bytes:
    """Epoch seconds, ready for `retrace._timestamps`."""
    return int8s(np.rint((seconds - SERVER_EPOCH_S) * 1e6))


def join(sent: list[bytes]) -> bytes:
    """Several non-empty arrays of one type, as if they had been sent as one."""
    if len(sent) == 1:
        return sent[0]
    count = sum(map(length, sent)).to_bytes(4, "big")
    return b"".join([sent[0][:12], count, sent[0][16:20], *(one[20:] for one in sent)])


def length(sent: bytes) -> int:
    return int.from_bytes(sent[12:16], "big")
