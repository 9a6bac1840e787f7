"""How far vehicles drove.

Between fixes that are far apart in time, a vehicle drives further than the simplest way: it cuts no corners,
and takes turns that nobody saw. Where its track bends, a step of dt seconds is lengthened by what that adds
on average. With θ the mean turn at the step's two ends, g the straight line and m the route:

    off the roads   g (1 + sin^(4/3)(θ/2) dt / (dt + 100))
    on them         m (1 + 1.4 sin²(θ/2) dt² / (dt² + 200²) slack² choice)

`slack` is the share of dt that the route leaves at the map's speeds, and `choice` is j / (j + m / 1 km) for a
route through j junctions. So nothing is added on a straight way, at speed, or where there is no other road.
The constants were fitted to thinned tracks of buses, taxis and cars.
"""

import numpy as np

from pg_retrace.core.clean.stays import Keys
from pg_retrace.core.match import route_line
from pg_retrace.core.match.routes import Match, map_seconds
from pg_retrace.core.schema import Array

USUAL_BEND = 0.5  # sin(θ/2), for a track of one step


def steps(keys: Keys, found: Match | None) -> Array:
    """The metres from each key to the next, so that jitter adds nothing; 0 between tracks.

    They are counted along the roads where those are known.
    """
    joined = keys.track[1:] == keys.track[:-1]
    dx, dy, seconds = (
        np.where(joined, column[1:] - column[:-1], np.nan) for column in (keys.x, keys.y, keys.t)
    )
    straight = np.hypot(dx, dy)
    # A step that is longer than both its neighbours holds a stop, and the time of that was not driven.
    seconds = np.fmin(seconds, np.fmax(*_beside(seconds)))
    cosine = (dx[1:] * dx[:-1] + dy[1:] * dy[:-1]) / (straight[1:] * straight[:-1] + 1e-9)
    bend = np.full(len(keys.t), np.nan)
    bend[1:-1] = np.sqrt(np.maximum(1 - cosine, 0) / 2)
    metres = straight * (1 + _at_ends(bend ** (4 / 3), USUAL_BEND ** (4 / 3)) * seconds / (seconds + 100))
    if found and len(found.start):
        part, along = found.part.take(keys.row), found.along.take(keys.row)
        driven = route_line.as_driven(found.line, found.pieces.part)
        route = np.maximum(np.diff(np.interp(along, found.line.along, driven)), 0)
        slack = np.maximum(1 - np.diff(map_seconds(found, along)) / (seconds + 1e-9), 0)
        junctions = np.maximum(np.diff(found.start.searchsorted(along)), 0)
        choice = junctions / (junctions + route / 1000 + 1e-9)
        bent = _at_ends(bend**2, np.maximum(1 - straight / (route + 1e-9), 0))
        route *= 1 + 1.4 * bent * seconds**2 / (seconds**2 + 200**2) * slack**2 * choice
        metres = np.where((part[1:] >= 0) & (part[1:] == part[:-1]), route, metres)
    return np.asarray(np.where(joined, metres, 0.0))


def _beside(values: Array) -> tuple[Array, Array]:
    padded = np.concatenate([[np.nan], values, [np.nan]])
    return padded[:-2], padded[2:]


def _at_ends(of_keys: Array, otherwise: Array | float) -> Array:
    """For each step: the mean of what its two keys have."""
    mean = (np.fmin(of_keys[:-1], of_keys[1:]) + np.fmax(of_keys[:-1], of_keys[1:])) / 2
    return np.asarray(np.where(np.isnan(mean), otherwise, mean))
