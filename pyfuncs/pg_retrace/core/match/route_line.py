# cython: infer_types=True
"""Lays the matched pieces out as one line of short sections, and places every known fix on it."""

from typing import Any, NamedTuple

import cython
import numpy as np
from cython.cimports.libc.math import isnan, sqrt
from cython.cimports.pg_retrace.core.c_types import Doubles, Index, Ints
from cython.cimports.pg_retrace.core.interrupt import check

from pg_retrace.core.arrays import run_starts, take
from pg_retrace.core.schema import Array, Tracks

SECTION_M = 10.0
ROUNDING_M = cython.declare(cython.double, 10)


class RouteLine(NamedTuple):
    """Nodes along the driven roads. The stretch from one to the next lies within one section of one road."""

    along: Array  # metres from the first node; never falls
    x: Array
    y: Array
    piece: Array  # of the stretch that starts here; the last node of a part repeats the one before
    section: Array  # counted from the start of the road


def sections_of(length: Array) -> Array:
    """Roads are cut into equal sections of at most SECTION_M."""
    return (length / SECTION_M).astype(np.int32) + 1


def lay(graph: Any, pieces: Any) -> tuple[RouteLine, Array]:
    """The line, and the first node of each piece."""
    road: Ints = pieces.road
    enter: Doubles = pieces.enter
    leave: Doubles = pieces.leave
    part: Ints = pieces.part
    sections: Ints = sections_of(graph.length.take(pieces.road))
    length: Doubles = graph.length
    first_vertex: Ints = graph.first_vertex
    vertex_x: Doubles = graph.vertex_x
    vertex_y: Doubles = graph.vertex_y
    vertex_offset: Doubles = graph.vertex_offset
    most: Index = 0
    for p in range(road.shape[0]):
        most += cython.cast(Index, (leave[p] - enter[p]) * sections[p] / (length[road[p]] + 1e-9)) + 4
    line = RouteLine(
        np.empty(most), np.empty(most), np.empty(most), np.empty(most, "i4"), np.empty(most, "i4")
    )
    along: Doubles = line.along
    x: Doubles = line.x
    y: Doubles = line.y
    node_piece: Ints = line.piece
    node_section: Ints = line.section
    first_nodes = np.empty(road.shape[0], np.int32)
    first_node: Ints = first_nodes
    n: Index = 0
    start: float = 0
    for p in range(road.shape[0]):
        size = (length[road[p]] + 1e-9) / sections[p]
        section: Index = min(cython.cast(Index, enter[p] / size), sections[p] - 1)
        v, offset = first_vertex[road[p]], enter[p]
        ends_part: cython.bint = p + 1 == road.shape[0] or part[p + 1] != part[p]
        first_node[p], closing = n, False
        while True:
            while v + 2 < first_vertex[road[p] + 1] and vertex_offset[v + 1] < offset:
                v += 1
            share = (offset - vertex_offset[v]) / (vertex_offset[v + 1] - vertex_offset[v] + 1e-9)
            along[n] = start + offset - enter[p]
            x[n] = vertex_x[v] + share * (vertex_x[v + 1] - vertex_x[v])
            y[n] = vertex_y[v] + share * (vertex_y[v + 1] - vertex_y[v])
            node_piece[n], node_section[n] = p, section
            n += 1
            if (section + 1) * size < leave[p] and section + 1 < sections[p]:
                section += 1
                offset = max(section * size, offset)
            elif ends_part and not closing:
                offset, closing = leave[p], True
            else:
                break
        start = max(start + leave[p] - enter[p], along[n - 1]) + ends_part
    return take(line, slice(n)), first_nodes


def as_driven(line: RouteLine, piece_part: Array) -> Array:
    """The metres to each node if corners and jogs are rounded off, as vehicles do.

    A node moves to the mean of itself and the points ROUNDING_M before and after it; less at a part's ends.
    """
    along: Doubles = line.along
    x: Doubles = line.x
    y: Doubles = line.y
    starts: cython.longlong[::1] = run_starts(piece_part.take(line.piece))
    result = np.empty(along.shape[0])
    metres: Doubles = result
    total: float = 0
    last_x = last_y = 0.0
    near = cython.declare(Index[2])
    for k in range(starts.shape[0] - 1):
        first, last = starts[k], starts[k + 1] - 1
        near[0] = near[1] = first
        for v in range(first, last + 1):
            reach = min(along[v] - along[first], along[last] - along[v], ROUNDING_M)
            sum_x, sum_y = x[v], y[v]
            for side in range(2):
                at: float = along[v] + (reach if side else -reach)
                while near[side] + 1 < last and along[near[side] + 1] < at:
                    near[side] += 1
                a, b = near[side], min(near[side] + 1, last)
                share = min(max((at - along[a]) / (along[b] - along[a] + 1e-9), 0.0), 1.0)
                sum_x, sum_y = sum_x + x[a] + share * (x[b] - x[a]), sum_y + y[a] + share * (y[b] - y[a])
            if v > first:
                total += sqrt((sum_x - last_x) ** 2 + (sum_y - last_y) ** 2) / 3
            metres[v], last_x, last_y = total, sum_x, sum_y
    return result


def place(
    tracks: Tracks, anchors: Any, line: RouteLine, pieces: Any, first_node: Ints
) -> tuple[Array, Array, Array]:
    """For each row: its metres along the line, the node before it, and its part (-1 if it has no place)."""
    track: Ints = tracks.track
    x: Doubles = tracks.x
    y: Doubles = tracks.y
    key_row: Ints = anchors.row
    key_piece: Ints = anchors.piece
    key_along: Doubles = anchors.offset.copy()
    enter: Doubles = pieces.enter
    node_part: Ints = pieces.part.take(line.piece)
    node_along: Doubles = line.along
    node_x: Doubles = line.x
    node_y: Doubles = line.y
    n: Index = x.shape[0]
    alongs, nodes, parts = np.full(n, np.nan), np.zeros(n, np.int32), np.full(n, -1, np.int32)
    along: Doubles = alongs
    node: Ints = nodes
    part: Ints = parts
    # Pooling adjacent violators: each block of rows shares one mean, and the means rise.
    block_row: Ints = np.empty(n + 1, np.int32)
    block_size: Ints = np.empty(n, np.int32)
    block_mean: Doubles = np.empty(n)
    blocks: Index = 0
    last_node: Index = node_along.shape[0] - 1
    v: Index = 0
    for k in range(key_row.shape[0]):
        if key_piece[k] >= 0:
            key_along[k] += node_along[first_node[key_piece[k]]] - enter[key_piece[k]]
    for k in range(key_row.shape[0]):
        if key_piece[k] < 0:
            continue
        here = node_part[first_node[key_piece[k]]]
        v = max(v, first_node[key_piece[k]])
        while v + 1 < last_node and node_along[v + 1] < key_along[k]:
            v += 1
        low, high, end = key_along[k] - 30, key_along[k] + 170, n
        if k > 0 and key_piece[k - 1] >= 0:
            low = max(low, key_along[k - 1])
        if k + 1 < key_row.shape[0]:
            end = key_row[k + 1]
            if key_piece[k + 1] >= 0:
                high = min(high, key_along[k + 1])
        for i in range(key_row[k], end):
            if track[i] != track[key_row[k]]:
                break
            if isnan(x[i]):
                continue
            check()
            s, nearest = key_along[k], 1e30
            u = v
            while i > key_row[k] and u > 0 and node_along[u] > low and node_part[u - 1] == here:
                u -= 1
            while i > key_row[k] and u < last_node and node_along[u] <= high:
                if node_part[u + 1] != here:
                    break
                dx, dy = node_x[u + 1] - node_x[u], node_y[u + 1] - node_y[u]
                px, py = x[i] - node_x[u], y[i] - node_y[u]
                share = min(max((px * dx + py * dy) / (dx * dx + dy * dy + 1e-9), 0.0), 1.0)
                squared = (px - share * dx) ** 2 + (py - share * dy) ** 2
                squared += 0.5 * max(key_along[k] - node_along[u + 1], 0.0)  # settles a tie after a U-turn
                if squared < nearest:
                    s, nearest = node_along[u] + share * (node_along[u + 1] - node_along[u]), squared
                u += 1
            if 70**2 < nearest < 1e30:  # it has left the road that its key is on
                continue
            part[i], node[i] = here, v
            block_row[blocks], block_size[blocks], block_mean[blocks] = i, 1, s
            while blocks > 0 and block_mean[blocks - 1] > block_mean[blocks]:
                block_size[blocks - 1] += block_size[blocks]
                fall = block_mean[blocks] - block_mean[blocks - 1]
                block_mean[blocks - 1] += fall * block_size[blocks] / block_size[blocks - 1]
                blocks -= 1
            blocks += 1
    block_row[blocks] = n
    for b in range(blocks):
        for i in range(block_row[b], block_row[b + 1]):
            if part[i] >= 0:
                check()
                v, along[i] = node[i], block_mean[b]
                while v > 0 and node_along[v] > along[i] and node_part[v - 1] == part[i]:
                    v -= 1
                while v + 1 < last_node and node_along[v + 1] < along[i] and node_part[v + 2] == part[i]:
                    v += 1
                node[i] = v
    return alongs, nodes, parts
