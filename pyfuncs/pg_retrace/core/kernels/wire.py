# cython: infer_types=True
"""Reads two binary formats into columns: that of `array_send`, and points in extended WKB."""

import cython
import numpy as np
from cython.cimports.libc.math import NAN, isnan
from cython.cimports.pg_retrace.core.kernels.columns import Buffer, Bytes, Index, Longs

from pg_retrace.core.tables import Array
from pg_retrace.errors import RetraceError

NO_GEOMETRY = cython.declare(cython.int, 2)  # stands where a geometry's byte-order mark would


@cython.cfunc
@cython.inline
def number(data: Buffer, at: Index, size: Index, little_endian: cython.bint) -> cython.ulonglong:
    if at + size > data.shape[0]:
        raise RetraceError("binary data ends too early", sqlstate="22P03")
    value: cython.ulonglong = 0
    if little_endian:
        for i in range(size):
            value |= cython.cast(cython.ulonglong, data[at + i]) << (8 * i)
    else:
        for i in range(size):
            value = value << 8 | data[at + i]
    return value


def read_array(sent: Buffer) -> tuple[Array, Array]:
    """The eight-byte elements of an array, as int64, and which of them are NULL."""
    dimensions = number(sent, 0, 4, False)
    if dimensions > 1:
        raise RetraceError("arrays must have one dimension", "Build them with array_agg over rows.", "2202E")
    count: Index = number(sent, 12, 4, False) if dimensions else 0
    if count > sent.shape[0]:
        raise RetraceError("binary data ends too early", sqlstate="22P03")
    words, null = np.zeros(count, np.int64), np.zeros(count, np.uint8)
    word: Longs = words
    is_null: Bytes = null
    at: Index = 20
    for i in range(count):
        if number(sent, at, 4, False) == 8:
            word[i] = number(sent, at + 4, 8, False)
            at += 12
        else:
            is_null[i] = True
            at += 4
    return words, null.view(bool)


def read_points(ewkb: Buffer, count: Index) -> tuple[Array, Array, Array]:
    """From joined points: x, y, z and m as a (4, count) array, each point's SRID, and whether it is there."""
    coordinates, srids = np.full((4, count), NAN), np.zeros(count, np.int64)
    given = np.zeros(count, np.uint8)
    words: cython.longlong[:, ::1] = coordinates.view(np.int64)
    values: cython.double[:, ::1] = coordinates
    srid: Longs = srids
    is_given: Bytes = given
    at: Index = 0
    for i in range(count):
        order: Index = number(ewkb, at, 1, False)
        at += 1
        if order == NO_GEOMETRY:
            continue
        kind = number(ewkb, at, 4, order)
        at += 4
        if kind >> 29 & 1:
            srid[i] = number(ewkb, at, 4, order)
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
        is_given[i] = srid[i] != 0 or not isnan(values[0, i])  # POINT EMPTY is written as NaN
    return coordinates, srids, given.view(bool)
