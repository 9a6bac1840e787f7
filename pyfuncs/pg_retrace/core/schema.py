"""The named columns of fixes and of results, declared once for every layer. NaN marks a missing number."""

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
    speed_kmh: Array  # this and any below are READINGS
    heading_deg: Array
    accuracy_m: Array  # as the receiver estimates it
    trip_key: Array  # a whole number that stands for the user's own name of the trip


class Input(NamedTuple):
    """A column of a fix, as SQL gives it."""

    name: str
    sql_type: str  # that it is cast to
    optional: bool


# The numbers that a device may report beside a position. They have the same names in SQL.
READINGS = tuple(name for name in Fixes._fields if name not in ("vehicle", "t", "lon", "lat"))
INPUTS = (
    Input("ts", "timestamptz", False),
    Input("geom", "geometry", False),
    *(Input(name, "float8", True) for name in READINGS),
    Input("fix_id", "int8", True),
)


class Cleaned(NamedTuple):
    """What the detector says of each row of some `Fixes`."""

    position: Array  # Verdicts
    speed: Array
    track: Array  # -1 outside any
    original: Array  # the row that it duplicates, or else itself

    @classmethod
    def blank(cls, rows: int) -> "Cleaned":
        return cls(np.zeros(rows, "u1"), np.zeros(rows, "u1"), np.full(rows, -1, "i4"), np.empty(rows, "i4"))


class Tracks(NamedTuple):
    """Cleaned tracks on a plane. Whatever cleaning rejected is missing here."""

    track: Array  # int32, rising
    t: Array  # seconds, never falling within a track
    x: Array  # metres; every track has at least one position
    y: Array
    speed: Array  # m/s
    heading: Array  # radians, clockwise from the y axis
    added: Array  # bool: a row of our own clock, whose time says nothing about the vehicle
    blur: Array  # metres by which rounding may have moved the position along an axis; mostly 0


class Estimate(NamedTuple):
    """What a method makes of every row of some `Tracks`. Only the missing values are taken from it."""

    x: Array
    y: Array
    speed: Array  # m/s
    heading: Array
    radius: Array  # metres; holds the true position nine times in ten


class Restored(NamedTuple):
    """The result. Where a source is OBSERVED, the value is the reported one, bit for bit."""

    row: Array  # of the fixes; for an added row, the one before it
    added: Array
    t: Array
    trip: Array  # from 0 for each vehicle; -1 outside any trip
    lon: Array
    lat: Array
    speed_kmh: Array
    heading_deg: Array
    road: Array  # index into the graph, or -1
    position_source: Array  # Verdicts
    speed_source: Array
    radius_m: Array
    shifted: Array  # the row's track is shifted against the map


def fixes_of(vehicle: Array, t: Array, lon: Array, lat: Array, **readings: Array) -> Fixes:
    """Readings that are not given are missing."""
    missing = {name: np.full(len(t), np.nan) for name in READINGS if name not in readings}
    return Fixes(vehicle, t, lon, lat, **readings, **missing)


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
