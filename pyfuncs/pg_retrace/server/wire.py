# cython: infer_types=True
"""Reads two binary formats into columns: the server's arrays of eight-byte numbers, and points in EWKB."""

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY, NAN, isnan
from cython.cimports.libc.string import memcpy
from cython.cimports.pg_retrace.core.c_types import Buffer, Bytes, Doubles, Index, Longs

from pg_retrace.core.schema import Array
from pg_retrace.errors import RetraceError

SERVER_EPOCH_S = 946_684_800  # timestamps count microseconds from the year 2000
NO_GEOMETRY = cython.declare(cython.int, 2)  # stands where a geometry's byte-order mark would
# An array is laid out as in utils/array.h, less its length word. With one dimension the header has five
# words: the dimensions, where the data start (0 without NULLs), the type, the length and the lower bound.
# A bitmap of the NULLs may follow.
HEADER = cython.declare(Index, 20)
NAN_BITS = cython.declare(cython.longlong, 0x7FF8 << 48)
LATEST = cython.declare(cython.longlong, 2**63 - 1)  # the timestamp `infinity`


@cython.cfunc
@cython.exceptval(-1)
def require(data: Buffer, size: Index) -> cython.int:
    if not 0 <= size <= data.shape[0]:
        raise RetraceError("binary data ends too early", sqlstate="22P03")
    return 0


@cython.cfunc
@cython.exceptval(-1, check=True)
def word(array: Buffer, nth: Index) -> cython.int:
    value: cython.int = 0
    require(array, 4 * nth + 4)
    memcpy(cython.address(value), cython.address(array[4 * nth]), 4)
    return value


def length(array: Buffer) -> int:
    if word(array, 0) > 1:
        raise RetraceError("arrays must have one dimension", "Build them with array_agg over rows.", "2202E")
    count: Index = word(array, 3) if word(array, 0) else 0
    require(array, count >> 3)
    return count


def read_arrays(arrays: list[bytes], words: Longs, given: Array) -> None:
    """Lays their elements end to end. A NULL, or a row that is left over, is NaN and not given."""
    is_given: Bytes = given.view(np.uint8)
    row: Index = 0
    array: Buffer
    for array in arrays:
        count: Index = length(array)
        if row + count > words.shape[0]:
            raise RetraceError("the arrays differ in length", sqlstate="2202E")
        has_nulls: cython.bint = word(array, 1) != 0
        at: Index = cython.cast(Index, word(array, 1)) - 4 if has_nulls else HEADER
        if has_nulls:
            require(array, HEADER + (count + 7) // 8)
        for i in range(count):
            is_given[row] = not has_nulls or array[HEADER + (i >> 3)] >> (i & 7) & 1
            words[row] = NAN_BITS
            if is_given[row]:
                if not 0 <= at <= array.shape[0] - 8:
                    require(array, -1)
                memcpy(cython.address(words[row]), cython.address(array[at]), 8)
                at += 8
            row += 1
    for i in range(row, words.shape[0]):
        words[i], is_given[i] = NAN_BITS, False


def epoch_seconds(microseconds: Longs, given: Array) -> Array:
    """Infinite where there is no time."""
    is_given: Bytes = given.view(np.uint8)
    result = np.empty(microseconds.shape[0])
    seconds: Doubles = result
    epoch: float = SERVER_EPOCH_S
    for i in range(microseconds.shape[0]):
        seconds[i] = (
            microseconds[i] / 1e6 + epoch if is_given[i] and -LATEST < microseconds[i] < LATEST else INFINITY
        )
    return result


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=True)
def number(data: Buffer, at: Index, size: Index, little_endian: cython.bint) -> cython.longlong:
    if at + size > data.shape[0]:
        require(data, at + size)
    value: cython.ulonglong = 0
    if little_endian:
        for i in range(size):
            value |= cython.cast(cython.ulonglong, data[at + i]) << (8 * i)
    else:
        for i in range(size):
            value = value << 8 | data[at + i]
    return value


def read_points(ewkb: Buffer, given: Array) -> tuple[dict[str, Array], tuple[int, int] | None]:
    """From joined points, one for each element of `given`, which is set to whether the point is there.

    Returns x and y, with z and m if any point has either, and the first SRID and another if there is one.
    """
    is_given: Bytes = given.view(np.uint8)
    coordinates = np.empty((4, is_given.shape[0]))
    words: cython.longlong[:, ::1] = coordinates.view(np.int64)
    values: cython.double[:, ::1] = coordinates
    first: cython.longlong = -1
    other: cython.longlong = -1
    beyond_plane: cython.bint = False
    at: Index = 0
    for i in range(is_given.shape[0]):
        values[0, i] = values[1, i] = values[2, i] = values[3, i] = NAN
        is_given[i] = False
        order: Index = number(ewkb, at, 1, False)
        at += 1
        if order == NO_GEOMETRY:
            continue
        kind = number(ewkb, at, 4, order)
        at += 4
        srid: cython.longlong = 0
        if kind >> 29 & 1:
            srid = number(ewkb, at, 4, order)
            at += 4
        if kind & 0xFFFF != 1:
            if number(ewkb, at, 4, order):  # its parts; an empty geometry of any type is a missing point
                raise RetraceError(
                    "a geometry is not a point", "Pass one point a fix; ST_DumpPoints takes a line apart."
                )
            at += 4
            continue
        for axis in range(4):
            if axis < 2 or kind >> (33 - axis) & 1:  # bit 31 announces z, and bit 30 m
                words[axis, i] = number(ewkb, at, 8, order)
                at += 8
        if srid != 0 or not isnan(values[0, i]):  # POINT EMPTY is written as NaN
            is_given[i] = True
            if first < 0:
                first = other = srid
            elif srid != first and other != 0:
                other = srid
            beyond_plane = beyond_plane or kind >> 30 != 0
    axes = dict(zip("xyzm" if beyond_plane else "xy", coordinates, strict=False))
    return axes, (first, other) if first >= 0 else None
