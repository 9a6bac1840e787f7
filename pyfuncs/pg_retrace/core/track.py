"""The stored form of a trip: its sound fixes, in a few bytes each."""

import numpy as np

from pg_retrace.core.graph import Graph
from pg_retrace.core.kernels import sphere
from pg_retrace.core.match import match_plainly
from pg_retrace.core.prepare import prepare
from pg_retrace.core.tables import Array, Fixes, expand
from pg_retrace.errors import RetraceError

FORMAT = b"T1"
RECORD = np.dtype(
    [("t", "<f8"), ("lon", "<i4"), ("lat", "<i4"), ("speed_kmh", "<f2"), ("heading_deg", "<f2")]
)
STEPS_PER_DEGREE = 1e7


def pack(fixes: Fixes, starts: Array) -> list[bytes]:
    """A track for each run of rows between `starts`."""
    records = np.empty(len(fixes.t), RECORD)
    records["t"], records["speed_kmh"] = fixes.t, fixes.speed_kmh
    records["lon"] = np.rint(((fixes.lon + 180) % 360 - 180) * STEPS_PER_DEGREE)
    records["lat"] = np.rint(fixes.lat * STEPS_PER_DEGREE)
    records["heading_deg"] = fixes.heading_deg.clip(-1, 361)
    return [
        FORMAT + records[a:b].tobytes()
        for a, b in zip(starts[:-1].tolist(), starts[1:].tolist(), strict=True)
    ]


def size(track: bytes) -> int:
    """In fixes."""
    return (len(track) - len(FORMAT)) // RECORD.itemsize


def seconds(track: bytes) -> float:
    times = np.frombuffer(track, RECORD, offset=len(FORMAT))["t"]
    return float(times[-1] - times[0])


def unpack(tracks: list[bytes]) -> Fixes:
    """Each track is numbered as a vehicle of its own."""
    if not all(
        track.startswith(FORMAT) and (len(track) - len(FORMAT)) % RECORD.itemsize == 0 for track in tracks
    ):
        raise RetraceError("a stored trip has an unknown format", "Install the newest pg-retrace.", "XX001")
    records = np.frombuffer(b"".join(memoryview(track)[len(FORMAT) :] for track in tracks), RECORD)
    return Fixes(
        expand(np.array([size(track) for track in tracks], np.int64))[0],
        records["t"].astype(float),
        records["lon"] / STEPS_PER_DEGREE,
        records["lat"] / STEPS_PER_DEGREE,
        records["speed_kmh"].astype(float),
        records["heading_deg"].astype(float),
    )


def path(track: bytes, graph: Graph | None) -> tuple[Array, Array, Array]:
    """Longitudes, latitudes and strictly rising times: along the roads, and through the fixes off them."""
    prepared = prepare(unpack([track]), graph.origin if graph else None)
    tracks = prepared.tracks
    known = ~np.isnan(tracks.x)
    t, x, y, trip = tracks.t[known], tracks.x[known], tracks.y[known], tracks.trip[known]
    if graph is not None:
        found = match_plainly(graph, prepared)
        course, part, along = found.course, found.part[known], found.along[known]
        on_road = part >= 0
        if on_road.any():
            x[on_road], y[on_road] = (np.interp(along[on_road], course.along, axis) for axis in course[1:3])
            after = np.searchsorted(along[on_road], course.along).clip(1, on_road.sum() - 1)
            low, high = on_road.nonzero()[0][after - 1], on_road.nonzero()[0][after]
            between = (part[low] == part[high]) & (along[low] < course.along) & (course.along < along[high])
            low, high = low[between], high[between]
            share = (course.along[between] - along[low]) / (along[high] - along[low])
            t, trip = np.append(t, t[low] + share * (t[high] - t[low])), np.append(trip, trip[low])
            x, y = np.append(x, course.x[between]), np.append(y, course.y[between])
    t, order = np.unique(t, return_index=True)
    return *sphere.unproject(x[order], y[order], prepared.planes, trip[order]), t


def order(track: bytes) -> tuple[float, bytes]:
    """A key that sorts by starting time, and leaves no ties to chance."""
    return float(np.frombuffer(track, "<f8", 1, len(FORMAT))[0]), track
