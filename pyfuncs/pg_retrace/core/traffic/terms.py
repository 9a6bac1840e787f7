"""What a traversal adds to the cube. The stored cube and the folds of a fit are both sums of these terms."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import take
from pg_retrace.core.schema import Array
from pg_retrace.core.traffic.clock import Clock

UNIT = 1e6  # whole millionths, so that taking a term out undoes putting it in, exactly and in any order


class Terms(NamedTuple):
    road: Array
    day: Array  # the local date of entry, from 1 January 1970
    hour_bin: Array
    passes: Array
    distance: Array  # this and the others are weighted by how sure the traversal is
    duration: Array
    squares: Array  # seconds times (m/s)², for the spread


def of(road: Array, entered: Array, metres: Array, seconds: Array, weight: Array, clock: Clock) -> Terms:
    units = weight * UNIT
    sums = np.rint([units * metres, units * seconds, units * metres * metres / np.maximum(seconds, 1 / UNIT)])
    counts = (units * seconds >= 1) & (sums < 2**53).all(axis=0)  # no real traversal is that long
    whole = np.where(counts, sums, 0).astype(np.int64)
    return take(Terms(road, *clock.days_and_bins(entered), np.ones(len(road), np.int64), *whole), counts)
