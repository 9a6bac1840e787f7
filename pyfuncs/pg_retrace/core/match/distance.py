"""How far vehicles drove."""

import numpy as np

from pg_retrace.core.clean.stays import Keys
from pg_retrace.core.match.routes import Match
from pg_retrace.core.schema import Array


def steps(keys: Keys, found: Match | None) -> Array:
    """The metres from each key to the next, so that jitter adds nothing; 0 between tracks.

    They are counted along the roads where those are known, and otherwise in a straight line.
    """
    metres = np.hypot(np.diff(keys.x), np.diff(keys.y))
    if found:
        part, along = found.part.take(keys.row), found.along.take(keys.row)
        metres = np.where((part[1:] >= 0) & (part[1:] == part[:-1]), np.diff(along).clip(0), metres)
    return np.asarray(np.where(keys.track[1:] == keys.track[:-1], metres, 0.0))
