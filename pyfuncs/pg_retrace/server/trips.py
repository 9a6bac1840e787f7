"""Reads stored trips: samples to learn from, and what the views `trips` and `trip_paths` show."""

import struct

import numpy as np
import plpy

from pg_retrace.learn import fit
from pg_retrace.server import snapshot
from pg_retrace.server.calls import entry
from pg_retrace.store.path import Drawer
from pg_retrace.store.track import Stored, unpack

LITTLE_ENDIAN, LINESTRING_M = 1, 2002  # in WKB

_drawers: list[Drawer] = []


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
def path(tracks: list[bytes], routes: list[bytes], ends: list[float | None]) -> bytes | None:
    """As WKB, or None for under two points. `ends` has two times, two longitudes and two latitudes."""
    if not _drawers or _drawers[0].graph is not snapshot.graph():
        _drawers[:] = [Drawer(snapshot.graph())]
    points = np.column_stack(
        _drawers[0].between(tracks, routes, *np.array(ends, float).reshape(3, 2))
    ).astype("<f8")
    if len(points) < 2:
        return None
    return struct.pack("<BII", LITTLE_ENDIAN, LINESTRING_M, len(points)) + points.tobytes()
