"""A trip's path: its route and its track as one timed line, for the view `trip_paths`."""

import numpy as np

from pg_retrace.core import sphere
from pg_retrace.core.clean.prepare import prepare_sound
from pg_retrace.core.match.routes import match_plainly
from pg_retrace.core.roads.graph import Graph
from pg_retrace.core.schema import Array, Fixes
from pg_retrace.store import route


@np.errstate(invalid="ignore")  # a reader's bytes may hold signalling NaNs
def trip_path(fixes: Fixes, stored_route: bytes | None, graph: Graph | None) -> tuple[Array, Array, Array]:
    """Longitudes, latitudes and strictly rising times: along the roads, and through the fixes off them."""
    prepared = prepare_sound(fixes, graph.origin if graph else None)
    tracks, on_map = prepared.tracks, prepared.on_map
    t, x, y = tracks.t, tracks.x, tracks.y
    if graph:
        found = route.unpack([stored_route], graph, tracks, on_map) or match_plainly(graph, tracks, on_map)
        line, placed = found.line, (found.part >= 0).nonzero()[0]
        if len(placed):
            along = found.along[placed]
            x[placed], y[placed] = np.interp(along, line.along, line.x), np.interp(along, line.along, line.y)
            after = np.searchsorted(along, line.along).clip(1, len(placed) - 1)
            a, b = placed[after - 1], placed[after]
            low, high = found.along[a], found.along[b]
            between = (found.part[a] == found.part[b]) & (low < line.along) & (line.along < high)
            a, b, share = a[between], b[between], (line.along - low)[between] / (high - low)[between]
            t = np.append(t, t[a] + share * (t[b] - t[a]))
            x, y = np.append(x, line.x[between]), np.append(y, line.y[between])
    t, order = np.unique(t, return_index=True)
    return *sphere.unproject(x[order], y[order], prepared.planes, np.zeros(len(t), np.int32)), t
