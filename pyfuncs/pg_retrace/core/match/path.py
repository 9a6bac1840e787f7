"""A trip's path: its route and its track as one timed line, for the view `trip_paths`."""

import numpy as np

from pg_retrace.core import sphere
from pg_retrace.core.clean.prepare import prepare
from pg_retrace.core.match.routes import match_plainly
from pg_retrace.core.roads.graph import Graph
from pg_retrace.core.schema import Array
from pg_retrace.store.track import unpack


def trip_path(track: bytes, graph: Graph | None) -> tuple[Array, Array, Array]:
    """Longitudes, latitudes and strictly rising times: along the roads, and through the fixes off them."""
    prepared = prepare(unpack([track]), graph.origin if graph else None)
    tracks = prepared.tracks
    known = ~np.isnan(tracks.x)
    t, x, y, trip = tracks.t[known], tracks.x[known], tracks.y[known], tracks.trip[known]
    if graph is not None:
        found = match_plainly(graph, tracks, prepared.on_map)
        line, part, along = found.line, found.part[known], found.along[known]
        on_road = part >= 0
        if on_road.any():
            x[on_road], y[on_road] = (np.interp(along[on_road], line.along, axis) for axis in line[1:3])
            after = np.searchsorted(along[on_road], line.along).clip(1, on_road.sum() - 1)
            low, high = on_road.nonzero()[0][after - 1], on_road.nonzero()[0][after]
            between = (part[low] == part[high]) & (along[low] < line.along) & (line.along < along[high])
            low, high = low[between], high[between]
            share = (line.along[between] - along[low]) / (along[high] - along[low])
            t, trip = np.append(t, t[low] + share * (t[high] - t[low])), np.append(trip, trip[low])
            x, y = np.append(x, line.x[between]), np.append(y, line.y[between])
    t, order = np.unique(t, return_index=True)
    return *sphere.unproject(x[order], y[order], prepared.planes, trip[order]), t
