"""Reads stored trips: samples to learn from, and what the views `trips` and `trip_paths` show."""

import struct

import numpy as np
import plpy

from pg_retrace.learn import fit
from pg_retrace.server import snapshot
from pg_retrace.server.calls import entry
from pg_retrace.store.path import trip_path
from pg_retrace.store.track import Stored, unpack, unpack_checked

LITTLE_ENDIAN, LINESTRING_M = 1, 2002  # in WKB


def sample(relation: str, rank: str) -> list[Stored]:
    """The trips that rank lowest by an expression, as many as can be fitted. Both arguments are SQL."""
    query = f"""
        SELECT track, route FROM {relation} WHERE fixes <= $1 AND {rank} <= (
            SELECT max(rank) FROM (  -- the tracks stay out of the sort
                SELECT {rank} AS rank, sum(fixes) OVER (ORDER BY {rank}) AS so_far
                FROM {relation} WHERE fixes <= $1
            ) AS ranked WHERE so_far <= $1)"""
    return [Stored(**row) for row in plpy.prepare(query, ["bigint"]).execute([fit.MAX_FIXES])]


@entry
def ends(track: bytes) -> list[float]:
    fixes = unpack([track])
    return [float(axis[row]) for row in (0, -1) for axis in (fixes.lon, fixes.lat)]


@entry
def path(track: bytes, route: bytes) -> bytes | None:
    """As WKB. None if fewer than two points are left. A trip without a route has an empty one."""
    points = np.column_stack(trip_path(unpack_checked(track), route, snapshot.graph())).astype("<f8")
    if len(points) < 2:
        return None
    return struct.pack("<BII", LITTLE_ENDIAN, LINESTRING_M, len(points)) + points.tobytes()
