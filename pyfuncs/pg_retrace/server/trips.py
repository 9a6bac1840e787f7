"""What the views `trips` and `trip_paths` read from a stored track."""

import struct

import numpy as np

from pg_retrace.core import track as tracks
from pg_retrace.errors import RetraceError
from pg_retrace.server import entry, snapshot

LITTLE_ENDIAN, LINESTRING_M = 1, 2002  # in WKB
LATEST_S = 1e10


@entry
def ends(track: bytes) -> list[float]:
    fixes = tracks.unpack([track])
    return [float(axis[row]) for row in (0, -1) for axis in (fixes.lon, fixes.lat)]


@entry
def path(track: bytes) -> bytes | None:
    """As WKB. None if fewer than two points are left."""
    # Any reader can pass any bytes, and the kernels trust their times.
    if tracks.size(track) < 1 or not (np.abs(tracks.unpack([track]).t) < LATEST_S).all():
        raise RetraceError("these bytes are not a stored trip", None, "22023")
    points = np.column_stack(tracks.path(track, snapshot.graph())).astype("<f8")
    if len(points) < 2:
        return None
    return struct.pack("<BII", LITTLE_ENDIAN, LINESTRING_M, len(points)) + points.tobytes()
