# cython: infer_types=True
"""Finds the boxes that overlap others. A box is a row of west, south, east and north."""

import cython
import numpy as np
from cython.cimports.pg_retrace.core.c_types import Bytes, Index, Longs
from cython.cimports.pg_retrace.core.interrupt import check

from pg_retrace.core.schema import Array


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def after(node: Index) -> Index:
    """The next node that is not below this one, or 0."""
    node += 1
    while node & 1 == 0:
        node >>= 1
    return node if node > 1 else 0


@cython.final
@cython.cclass
class Boxes:
    """A binary tree over boxes in their given order, which is quick if neighbours in that lie close.

    Node n bounds the nodes 2n and 2n + 1, and box i is node `leaves` + i.
    """

    bounds: cython.double[:, ::1]
    leaves: Index

    def __init__(self, boxes: Array) -> None:
        self.leaves = 1 << len(boxes).bit_length()
        bounds = np.full((2 * self.leaves, 4), np.nan)  # which overlaps nothing
        bounds[self.leaves : self.leaves + len(boxes)] = boxes
        level: Index = self.leaves // 2
        while level:
            left, right = bounds[2 * level : 4 * level : 2], bounds[2 * level + 1 : 4 * level : 2]
            bounds[level : 2 * level, :2] = np.fmin(left[:, :2], right[:, :2])
            bounds[level : 2 * level, 2:] = np.fmax(left[:, 2:], right[:, 2:])
            level //= 2
        self.bounds = bounds

    @cython.cfunc
    @cython.exceptval(check=False)
    def seek(self, node: Index, box: cython.p_double) -> Index:
        """The first leaf from this node on that overlaps the box, or 0."""
        while node:
            own = cython.address(self.bounds[node, 0])
            if not (own[0] <= box[2] and box[0] <= own[2] and own[1] <= box[3] and box[1] <= own[3]):
                node = after(node)
            elif node < self.leaves:
                node *= 2
            else:
                break
        return node

    def touched(self, asked: cython.double[:, ::1]) -> Array:
        """Whether each of these boxes overlaps any."""
        result = np.empty(asked.shape[0], np.uint8)
        touches: Bytes = result
        for i in range(asked.shape[0]):
            check()
            touches[i] = self.seek(1, cython.address(asked[i, 0])) > 0
        return result.view(bool)

    def pairs(self, asked: cython.double[:, ::1], most: Index = -1) -> tuple[Array, Array]:
        """The overlaps in rising order, up to `most` for each: the box asked about, and the tree's."""
        result = np.empty(2 * asked.shape[0] + 2, np.int64)
        found: Longs = result
        count: Index = 0
        for i in range(asked.shape[0]):
            check()
            leaf = self.seek(1, cython.address(asked[i, 0]))
            full = count + 2 * most
            while leaf and count != full:
                if count == found.shape[0]:
                    result = np.concatenate([result, result])
                    found = result
                found[count], found[count + 1] = i, leaf - self.leaves
                count += 2
                leaf = self.seek(after(leaf), cython.address(asked[i, 0]))
        return result[:count:2].copy(), result[1:count:2].copy()


def around(lon_a: Array, lat_a: Array, lon_b: Array, lat_b: Array) -> Array:
    """The box of each pair of points."""
    west, east = np.minimum(lon_a, lon_b), np.maximum(lon_a, lon_b)
    return np.column_stack([west, np.minimum(lat_a, lat_b), east, np.maximum(lat_a, lat_b)])
