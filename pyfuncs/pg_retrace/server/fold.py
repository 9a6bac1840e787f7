"""Changes to the cube, and their sums by cell, which numpy finds several times as fast as the server."""

from collections.abc import Iterator

import numpy as np

from pg_retrace.core.arrays import sum_by
from pg_retrace.core.schema import Array
from pg_retrace.core.traffic import terms
from pg_retrace.server import arrays, snapshot, wire

QUEUED = "retrace._cube_queue WHERE change_id <= $1 ORDER BY change_id"
SUMS = ("count", "distance", "duration", "squares")
SATURDAY = 5  # the weekday of 1 January 2000, from 0
CELLS_PER_ROW = 20_000  # the server makes many copies of a row


def changes(
    sign: int, road_id: bytes, entered_s: bytes, metres: bytes, seconds: bytes, weight: bytes
) -> list[bytes]:
    """The columns of `retrace._cube_queue` for some traversals."""
    entered, way, time, sure = map(arrays.read_float8s, (entered_s, metres, seconds, weight))
    road, day, hour_bin, *sums = terms.of(
        arrays.read_int8s(road_id), entered, way, time, sure, snapshot.clock()
    )
    columns = road, day - wire.SERVER_EPOCH_S // 86_400, hour_bin, *(sign * one for one in sums)
    return list(map(arrays.int8s, columns))


def summed(last_change_id: int) -> Iterator[dict[str, object]]:
    """The rows of `retrace._summed_changes`. The cells come in the order in which their table stores them."""

    def read(column: str) -> Array:
        query = f"SELECT retrace._bytes({column}) FROM {QUEUED}"
        rows = snapshot.plan(query, "bigint").execute([last_change_id])
        return np.concatenate([arrays.read_int8s(row["_bytes"]) for row in rows])

    def in_parts(weekly: bool, road: Array, *others: Array) -> Iterator[dict[str, object]]:
        for start in range(0, len(road), CELLS_PER_ROW):
            part = slice(start, start + CELLS_PER_ROW)
            cells = np.column_stack([road_ids[road[part]], *(column[part] for column in others)])
            yield {"weekly": weekly, "cells": cells.tobytes()}

    road_ids, road = np.unique(read("road_id"), return_inverse=True)
    day, road, hour_bin, *sums = sum_by([read("day"), road, read("hour_bin")], map(read, SUMS))
    yield from in_parts(False, road, day, hour_bin, *sums)
    yield from in_parts(True, *sum_by([road, (day + SATURDAY) % 7 + 1, hour_bin], sums))
