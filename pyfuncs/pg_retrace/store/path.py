"""A trip's path: its route and its track as one timed line, for the view `trip_paths`."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pg_retrace.core import sphere
from pg_retrace.core.arrays import concatenate, take
from pg_retrace.core.clean import stops
from pg_retrace.core.clean.prepare import prepare_sound
from pg_retrace.core.clean.timeline import DrivingClock
from pg_retrace.core.match.routes import match_plainly
from pg_retrace.core.roads.graph import Graph
from pg_retrace.core.schema import Array, Fixes, fixes_of
from pg_retrace.store import route, track


class Path(NamedTuple):
    """A track's line on its plane. Its times rise strictly, and so do those of its clock."""

    t: Array
    driven_s: Array
    x: Array
    y: Array
    planes: Array
    clock: DrivingClock

    def holds(self, t: Array) -> bool:
        """Whether a trip's ends lie in it, and not beside a parking that midnight cut too short to see."""
        margins_s = t[0] - self.t[0], self.t[-1] - t[1]
        return all(abs(seconds) < 1 or seconds >= stops.STOP_S for seconds in margins_s)


class Drawer:
    """Keeps the last track's path, since a day's trips are mostly read one after the other."""

    def __init__(self, graph: Graph | None) -> None:
        self.graph = graph
        self.whole = lru_cache(maxsize=1)(
            lambda one, its_route: self._draw(track.unpack_checked(one), its_route)
        )

    def between(
        self, tracks: list[bytes], routes: list[bytes], t: Array, lon: Array, lat: Array
    ) -> tuple[Array, Array, Array]:
        """Longitudes, latitudes and rising times between a trip's two ends, whose places may be unknown.

        The line runs along the roads, and through the fixes off them. A missing route is an empty one.
        """
        path = self.whole(tracks[0], routes[0]) if len(tracks) == 1 else None
        if path is None or (not path.holds(t) and np.isfinite(lon + lat).all()):
            # Around midnight, where no stored route joins the two days.
            fixes = concatenate(
                [fixes_of(np.zeros(2, np.int32), t, lon, lat), *map(track.unpack_checked, tracks)]
            )
            fixes = take(
                fixes, (t[0] + 1e-3 < fixes.t) & (fixes.t < t[1] - 1e-3) | (np.arange(len(fixes.t)) < 2)
            )
            fixes = take(fixes, np.unique(fixes.t, return_index=True)[1])
            path = self._draw(track.checked(fixes), b"")
        ends = np.clip(t, path.t[0], path.t[-1])
        t = np.unique(np.append(ends, path.t[(ends[0] + 1e-5 < path.t) & (path.t < ends[1] - 1e-5)]))
        x, y = (np.interp(path.clock(0, t), path.driven_s, axis) for axis in (path.x, path.y))
        return *sphere.unproject(x, y, path.planes, np.zeros(len(t), np.int32)), t

    @np.errstate(invalid="ignore")  # a reader's bytes may hold signalling NaNs
    def _draw(self, fixes: Fixes, stored_route: bytes) -> Path:
        graph, found = self.graph, None
        prepared = prepare_sound(fixes, graph.origin if graph else None)
        tracks, on_map = prepared.tracks, prepared.on_map
        if graph:
            found = route.unpack([stored_route], graph, tracks, on_map) or match_plainly(
                graph, tracks, on_map
            )
        stood = stops.find(tracks)
        clock = DrivingClock(tracks, stood)
        t, x, y, driven_s = tracks.t, tracks.x, tracks.y, clock(0, tracks.t)
        if found and len(placed := (found.part >= 0).nonzero()[0]):
            line, along = found.line, found.along[placed]
            x[placed], y[placed] = np.interp(along, line.along, line.x), np.interp(along, line.along, line.y)
            after = np.searchsorted(along, line.along).clip(1, len(placed) - 1)
            a, b = placed[after - 1], placed[after]
            low, high = found.along[a], found.along[b]
            between = (found.part[a] == found.part[b]) & (low < line.along) & (line.along < high)
            a, b, share = a[between], b[between], (line.along - low)[between] / (high - low)[between]
            passed_s = driven_s[a] + share * (driven_s[b] - driven_s[a])
            t, driven_s = np.append(t, clock.time_at(passed_s)), np.append(driven_s, passed_s)
            x, y = np.append(x, line.x[between]), np.append(y, line.y[between])
        t, order = np.unique(t, return_index=True)
        return Path(t, driven_s[order], x[order], y[order], prepared.planes, clock)
