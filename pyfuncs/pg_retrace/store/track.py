"""The stored form of a track: its sound fixes, in a few bytes each."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import expand
from pg_retrace.core.schema import Array, Fixes, fixes_of
from pg_retrace.errors import RetraceError

FORMAT = b"T1"
RECORD = np.dtype(
    [("t", "<f8"), ("lon", "<i4"), ("lat", "<i4"), ("speed_kmh", "<f2"), ("heading_deg", "<f2")]
)
STEPS_PER_DEGREE = 1e7
LATEST_S, SHORTEST_STEP_S = 1e10, 1e-7


class Stored(NamedTuple):
    """A track as `retrace._track_bytes` gives it."""

    track: bytes
    route: bytes | None  # see `route`


def pack(fixes: Fixes, starts: Array) -> list[bytes]:
    """A track for each run of rows between `starts`."""
    records = np.empty(len(fixes.t), RECORD)
    records["t"], records["speed_kmh"] = fixes.t, fixes.speed_kmh
    records["lon"] = np.rint(((fixes.lon + 180) % 360 - 180) * STEPS_PER_DEGREE)
    records["lat"] = np.rint(fixes.lat * STEPS_PER_DEGREE)
    records["heading_deg"] = fixes.heading_deg.clip(-1, 361)
    return [FORMAT + records[a:b].tobytes() for a, b in pairwise(starts.tolist())]


def size(track: bytes) -> int:
    """In fixes."""
    return (len(track) - len(FORMAT)) // RECORD.itemsize


def seconds(track: bytes) -> float:
    times = np.frombuffer(track, RECORD, offset=len(FORMAT))["t"]
    return float(times[-1] - times[0])


def longest_step_s(track: bytes) -> float:
    return float(np.diff(np.frombuffer(track, RECORD, offset=len(FORMAT))["t"]).max(initial=0))


def unpack(tracks: list[bytes]) -> Fixes:
    """Each track is numbered as a vehicle of its own."""
    if not all(
        track.startswith(FORMAT) and (len(track) - len(FORMAT)) % RECORD.itemsize == 0 for track in tracks
    ):
        raise RetraceError("a stored trip has an unknown format", "Install the newest pg-retrace.", "XX001")
    records = np.frombuffer(b"".join(memoryview(track)[len(FORMAT) :] for track in tracks), RECORD)
    return fixes_of(
        expand(np.array([size(track) for track in tracks], np.int64))[0],
        records["t"].astype(float),
        records["lon"] / STEPS_PER_DEGREE,
        records["lat"] / STEPS_PER_DEGREE,
        speed_kmh=records["speed_kmh"].astype(float),
        heading_deg=records["heading_deg"].astype(float),
    )


def unpack_checked(track: bytes) -> Fixes:
    """For bytes that any reader may have passed. The kernels trust a track's times and places."""
    return checked(unpack([track] if size(track) > 0 else []))


def checked(fixes: Fixes) -> Fixes:
    in_range = (np.abs(fixes.t) < LATEST_S) & (np.abs(fixes.lat) <= 90) & (np.abs(fixes.lon) <= 360)
    if not (len(fixes.t) and in_range.all() and (np.diff(fixes.t) > SHORTEST_STEP_S).all()):
        raise RetraceError("these bytes are not a stored trip")
    return fixes


def order(trip: Stored) -> tuple[float, bytes]:
    """A key that sorts by starting time, and leaves no ties to chance."""
    return float(np.frombuffer(trip.track, "<f8", 1, len(FORMAT))[0]), trip.track
