"""The rows that `every` adds to tracks, on a regular clock."""

import numpy as np

from pg_retrace.core.arrays import expand, run_starts, take
from pg_retrace.core.clean.prepare import Prepared
from pg_retrace.core.schema import Array, Tracks
from pg_retrace.errors import LimitError

MAX_ADDED_ROWS = 2_000_000  # for one batch of vehicles


def add(prepared: Prepared, every_s: float, after: Array | None = None) -> tuple[Tracks, Array]:
    """Adds a row at each multiple of `every_s` that lies between two rows of a track.

    With `after`, only where the first of the two is marked in that.

    Returns the tracks, and for each of their rows that of the fixes which it is or follows.
    """
    tracks = prepared.tracks
    slack = min(1e-5, every_s / 4)  # seconds since 1970 are not exact to the microsecond
    first = np.floor((tracks.t + slack) / every_s) + 1
    count = np.zeros(len(first))
    count[:-1] = np.maximum(np.ceil((tracks.t[1:] - slack) / every_s) - first[:-1], 0)
    count[run_starts(tracks.track)[1:] - 1] = 0
    if after is not None:
        count[~after] = 0
    if count.sum() > MAX_ADDED_ROWS:
        raise LimitError(
            f"every would add {count.sum():,.0f} rows to one vehicle; the limit is {MAX_ADDED_ROWS:,}",
            "Use a longer interval, or restore a shorter period in each call.",
        )
    row, nth = expand(count.astype(np.int64) + 1)
    added, denser = nth > 0, take(tracks, row)
    denser.t[added] = ((first[row] + nth - 1) * every_s)[added]
    for column in (denser.x, denser.y, denser.speed, denser.heading):
        column[added] = np.nan
    return denser._replace(added=added), prepared.rows[row]
