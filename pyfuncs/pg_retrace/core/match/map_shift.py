"""Recognises tracks shifted against the map, which would otherwise be matched to the wrong streets."""

import numpy as np

from pg_retrace.core import sphere
from pg_retrace.core.arrays import expand
from pg_retrace.core.clean.stays import Keys
from pg_retrace.core.roads.graph import Graph
from pg_retrace.core.roads.nearby import Finder
from pg_retrace.core.schema import Array

FAR_M = 50.0
MIN_KEYS = 15
TRIED_KEYS = 20
CHINA = (72.0, 138.0, 1.0, 56.0)  # west, east, south, north


def is_shifted(
    graph: Graph, finder: Finder, keys: Keys, used: Array, distance: Array, track_count: int
) -> Array:
    """For each track. `distance` is each used key's from the nearest road, or NaN if none is near."""
    track = keys.track.take(used)
    count = np.bincount(track, minlength=track_count)
    as_given = np.bincount(track, np.fmin(distance, FAR_M), track_count)
    doubtful = (count >= MIN_KEYS // 2) & (as_given > 15 * count)
    if not np.count_nonzero(doubtful):
        return np.asarray(doubtful)
    near_roads = np.bincount(track, distance >= 0, track_count)
    # Always beside roads and seldom on one: a route that really leaves the map has no roads around it.
    shifted = (near_roads >= MIN_KEYS) & (np.bincount(track, distance < 30, track_count) < 0.1 * near_roads)
    # In a dense grid a shifted track is often near some street, so China's known shift is tried outright.
    tried = (doubtful[track] & _sample(track, count)).nonzero()[0]
    x, y = keys.x[used[tried]], keys.y[used[tried]]
    lon, lat = sphere.unproject(x, y, sphere.plane(graph.origin), np.zeros(len(x), np.int32))
    if CHINA[0] < lon[0] < CHINA[1] and CHINA[2] < lat[0] < CHINA[3]:
        east, north = gcj02_shift(lon, lat)
        total = np.bincount(track[tried], finder.distances(x - east, y - north, FAR_M), track_count)
        unshifted = total * count / np.maximum(np.bincount(track[tried], minlength=track_count), 1)
        shifted |= (unshifted > 0) & (unshifted < np.minimum(as_given / 2, 12 * count))
    return np.asarray(shifted)


def _sample(track: Array, count: Array) -> Array:
    """Picks keys evenly along each track: all of a short one, and at least TRIED_KEYS of any other."""
    return np.asarray(expand(count)[1] % np.maximum(count // TRIED_KEYS, 1)[track] == 0)


def gcj02_shift(lon: Array, lat: Array) -> tuple[Array, Array]:
    """The metres east and north by which GCJ-02, the datum of Chinese web maps, moves a WGS 84 point."""
    u, v = lon - 105, lat - 35

    def waves(at: Array, amplitudes: tuple[int, ...]) -> Array:
        return np.asarray(np.sin(np.pi * at[:, None] / [1, 3, 12, 30]) @ amplitudes)

    ripple = 20 * (np.sin(6 * np.pi * u) + np.sin(2 * np.pi * u))
    east = 300 + u + 2 * v + 0.1 * (u * u + u * v + np.sqrt(np.abs(u)))
    north = -100 + 2 * u + 3 * v + 0.1 * (2 * v * v + u * v + 2 * np.sqrt(np.abs(u)))
    return (
        east + (ripple + waves(u, (20, 40, 150, 300))) * 2 / 3,
        north + (ripple + waves(v, (20, 40, 160, 320))) * 2 / 3,
    )
