"""The column sets that flow through the core. NaN marks a missing number."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Fixes(NamedTuple):
    """Rows as a device reported them, sorted by vehicle and time."""

    vehicle: Array  # int32, any numbering
    t: Array  # float64 seconds since 1970; the other columns are float64 too
    lon: Array
    lat: Array
    speed_kmh: Array
    heading_deg: Array


class Tracks(NamedTuple):
    """Cleaned trips on a plane. Whatever cleaning rejected is missing here."""

    trip: Array  # int32, rising
    t: Array  # seconds, never falling within a trip
    x: Array  # metres; every trip has at least one position
    y: Array
    speed: Array  # m/s
    heading: Array  # radians, clockwise from the y axis
    added: Array  # bool: a row of our own clock, whose time says nothing about the vehicle


class Estimate(NamedTuple):
    """What a method makes of every row of some `Tracks`. Only the missing values are taken from it."""

    x: Array
    y: Array
    speed: Array  # m/s
    heading: Array
    radius: Array  # metres; holds the true position nine times in ten


def in_order(fixes: Fixes, *last_resort: Array) -> Array | None:
    """The order by vehicle and time of rows that are grouped by vehicle, or None if they have it.

    Rows of one instant go by their values, so that the order in which they came never matters.
    """
    next_vehicle = fixes.vehicle[1:] != fixes.vehicle[:-1]
    if ((fixes.t[1:] > fixes.t[:-1]) | next_vehicle).all():
        return None
    order = np.lexsort((fixes.t, fixes.vehicle))
    t = fixes.t[order]
    tied = np.zeros(len(t) + 1, bool)
    tied[1:-1] = (t[1:] == t[:-1]) & ~next_vehicle
    places = (tied[1:] | tied[:-1]).nonzero()[0]
    if len(places):
        rows = order[places]
        order[places] = rows[np.lexsort([column[rows] for column in (*last_resort, *fixes[::-1])])]
    return order
