"""The column sets that flow through the core. NaN marks a missing number."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Table = TypeVar("Table", bound=tuple[Array, ...])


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


def take(table: Table, rows: Array | slice) -> Table:
    """The same rows of every column."""
    return type(table)(*(column[rows] for column in table))


def concatenate(tables: list[Table]) -> Table:
    return type(tables[0])(*map(np.concatenate, zip(*tables, strict=True)))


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


def run_starts(labels: Array) -> Array:
    """Where each run of equal labels starts, and then the total length."""
    changes = np.empty(len(labels) + 1, bool)
    changes[0] = changes[-1] = True
    np.not_equal(labels[1:], labels[:-1], out=changes[1:-1])
    return changes.nonzero()[0]


def sum_by(keys: Sequence[Array], values: Iterable[Array]) -> list[Array]:
    """The distinct rows of columns of small whole numbers, in rising order, and their sums of each value."""
    if not len(keys[0]):
        return [*keys, *values]
    sizes = [int(key.max()) - int(key.min()) + 1 for key in keys]
    joint = np.ravel_multi_index([key - key.min() for key in keys], sizes)
    order = joint.argsort(kind="stable")
    starts = run_starts(joint.take(order))[:-1]
    first = order.take(starts)
    return [*(key.take(first) for key in keys), *(np.add.reduceat(one.take(order), starts) for one in values)]


def offsets(counts: Array) -> Array:
    """Where each of these many items starts if they are laid end to end, and then the total."""
    result = np.zeros(len(counts) + 1, np.int32)
    np.cumsum(counts, out=result[1:])
    return result


def expand(counts: Array) -> tuple[Array, Array]:
    """For items laid end to end: the index of each one's count, and its place among those."""
    owner = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return owner, np.arange(len(owner), dtype=np.int32) - offsets(counts)[owner]
