"""Transforms between users' coordinate systems and degrees."""

import numpy as np

from pg_retrace.core.schema import Array
from pg_retrace.server import snapshot

WGS84 = 4326
POINT_WKB = np.dtype([("order", "u1"), ("type", "<u4"), ("xy", "<f8", 2)])


def transform(x: Array, y: Array, source: int, target: int) -> Array:
    """(2, rows), by PostGIS. NaN for a point that has no place in the target system."""
    result = np.full((2, len(x)), np.nan)
    rows = np.isfinite(x + y).nonzero()[0]
    points = np.empty(len(rows), POINT_WKB)
    points["order"], points["type"], points["xy"] = 1, 1, np.column_stack([x[rows], y[rows]])
    multipoint = b"\x01\x04\0\0\0" + len(rows).to_bytes(4, "little") + points.tobytes()
    query = snapshot.plan("SELECT retrace._transform($1, $2, $3) AS wkb", "bytea", "int", "int")
    moved = query.execute([multipoint, source, target])[0]["wkb"]
    if moved is not None:
        result[:, rows] = np.frombuffer(moved, POINT_WKB, offset=9)["xy"].T
    elif len(rows) > 1:  # one wild point fails them all, so halve until it is found
        for half in np.array_split(rows, 2):
            result[:, half] = transform(x[half], y[half], source, target)
    return result
