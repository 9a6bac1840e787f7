"""Stretches of time, each in a group such as a vehicle.

A *moment* is the complex number group + 1j * seconds. numpy sorts and searches those by group, then time.
"""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import concatenate, expand, take
from pg_retrace.core.schema import Array


class Visits(NamedTuple):
    vehicle: Array
    place: Array
    entered: Array
    left: Array


class Spans(NamedTuple):
    """By vehicle and time. One vehicle's do not overlap."""

    vehicle: Array
    start: Array
    end: Array


NO_VISITS = Visits(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0), np.zeros(0))


def moments(group: Array, t: Array) -> Array:
    return np.column_stack([group, t]).astype(float).view(complex)[:, 0]


def overlaps(spans: Spans, vehicle: Array, start: Array, end: Array) -> tuple[Array, Array, Array]:
    """Each pair of a given stretch and a span that it touches, in order, and the seconds that they share."""
    first = moments(spans.vehicle, spans.end).searchsorted(moments(vehicle, start))
    last = moments(spans.vehicle, spans.start).searchsorted(moments(vehicle, end), "right")
    given, nth = expand(np.maximum(last - first, 0))
    span = first[given] + nth
    return given, span, np.minimum(end[given], spans.end[span]) - np.maximum(start[given], spans.start[span])


def united(*parts: Visits) -> Visits:
    """Those of one vehicle and place that touch become one. By vehicle, place and time."""
    visits = concatenate(list(parts))
    visits = take(visits, np.lexsort((visits.entered, visits.place, visits.vehicle)))
    group = np.cumsum(np.append(0, ~is_same_group(visits)))[: len(visits.left)]
    visits = visits._replace(left=np.maximum.accumulate(moments(group, visits.left)).imag)
    return joined(visits, is_same_group(visits) & (visits.entered[1:] <= visits.left[:-1]))


def is_same_group(visits: Visits) -> Array:
    """Whether each visit but the last has the vehicle and the place of the next."""
    return np.asarray((visits.vehicle[1:] == visits.vehicle[:-1]) & (visits.place[1:] == visits.place[:-1]))


def joined(visits: Visits, with_next: Array) -> Visits:
    if not with_next.any():
        return visits
    return take(visits, np.append(True, ~with_next))._replace(left=visits.left[np.append(~with_next, True)])
