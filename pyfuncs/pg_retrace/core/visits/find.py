"""From paths to visits."""

import numpy as np

from pg_retrace.core.arrays import expand, take
from pg_retrace.core.clean.stops import PARKING_S
from pg_retrace.core.schema import Array
from pg_retrace.core.visits import spans
from pg_retrace.core.visits.paths import Parkings, Path
from pg_retrace.core.visits.places import Places, short_way
from pg_retrace.core.visits.spans import Visits, moments

JITTER_M = 20.0  # a vehicle that is soon back, and was never further from the place, has not left
PARKED_SHARE = 0.25  # of a parking: if its fixes are in a place for this long, all of it is


def find(path: Path, parkings: Parkings, places: Places) -> Visits:
    return _without_jitter(_with_whole_parkings(_inside(path, places), path, parkings, places), path, places)


def _inside(path: Path, places: Places) -> Visits:
    """Crossings cut the time of a track into stretches, each of which is in a shape if its middle is."""
    last = (~path.goes_on).nonzero()[0]
    first, a = np.append(0, last[:-1] + 1), path.goes_on.nonzero()[0]
    lon_b = path.lon[a] + short_way(path.lon[a + 1] - path.lon[a])
    step, share, crossed = places.crossings(path.lon[a], path.lat[a], lon_b, path.lat[a + 1])
    row = a[step]
    crossed_at = path.t[row] + share * (path.t[row + 1] - path.t[row])
    starting, started_in = places.holding(path.lon[first], path.lat[first])
    crossing = moments(last.searchsorted(row), crossed)  # here a pair of a track and a shape
    met = np.unique(np.append(crossing, moments(starting, started_in)))
    met_track = met.real.astype(int)
    pair, t = (
        np.concatenate([crossing, met, met]),
        np.r_[crossed_at, path.t[first[met_track]], path.t[last[met_track]]],
    )
    order = np.lexsort((t, pair))
    pair, t = pair[order], t[order]
    cut = (pair[1:] == pair[:-1]).nonzero()[0]
    track, shape = pair.real[cut].astype(int), pair.imag[cut].astype(int)
    stretches = Visits(path.vehicle[first[track]], places.place[shape], t[cut], t[cut + 1])
    middle = _at(path, stretches.vehicle, (stretches.entered + stretches.left) / 2)
    is_lasting = (stretches.left > stretches.entered) | (first == last)[track]
    return spans.united(take(stretches, is_lasting & places.holds(shape, *middle)))


def _at(path: Path, vehicle: Array, t: Array) -> tuple[Array, Array]:
    a = moments(path.vehicle, path.t).searchsorted(moments(vehicle, t), "right") - 1
    b = a + path.goes_on[a]
    share = (t - path.t[a]) / np.maximum(path.t[b] - path.t[a], 1e-9)
    lon = path.lon[a] + share * short_way(path.lon[b] - path.lon[a])
    return lon, path.lat[a] + share * (path.lat[b] - path.lat[a])


def _with_whole_parkings(visits: Visits, path: Path, parkings: Parkings, places: Places) -> Visits:
    """A parked vehicle is in a place all the time or not at all, wherever its fixes stray."""
    visit, parking, shared_s = spans.overlaps(parkings.spans, visits.vehicle, visits.entered, visits.left)
    pairs, pair = np.unique(moments(parking, visits.place[visit]), return_inverse=True)
    own = take(parkings, pairs.real.astype(int))  # of which the path may have only some days
    first, last = path.vehicle.searchsorted(own.vehicle), path.vehicle.searchsorted(own.vehicle, "right") - 1
    seconds = np.minimum(own.end, path.t[last]) - np.maximum(own.start, path.t[first])
    pairs = pairs[np.bincount(pair, shared_s, len(pairs)) > PARKED_SHARE * seconds]
    centred, shape = places.holding(parkings.lon, parkings.lat)
    whole = take(parkings, np.append(pairs.real.astype(int), centred))
    parked = Visits(
        whole.vehicle, np.append(pairs.imag.astype(int), places.place[shape]), whole.start, whole.end
    )
    is_stray = np.zeros(len(visits.left), bool)
    is_stray[visit[shared_s >= (visits.left - visits.entered)[visit]]] = True
    return spans.united(take(visits, ~is_stray), parked)


def _without_jitter(visits: Visits, path: Path, places: Places) -> Visits:
    gap = (spans.is_same_group(visits) & (visits.entered[1:] - visits.left[:-1] < PARKING_S)).nonzero()[0]
    times = moments(path.vehicle, path.t)
    first = times.searchsorted(moments(visits.vehicle[gap], visits.left[gap]), "right")
    own, nth = expand(times.searchsorted(moments(visits.vehicle[gap], visits.entered[gap + 1])) - first)
    away = take(path, first[own] + nth)
    is_beside = places.is_beside(visits.place[gap[own]], away.lon, away.lat, JITTER_M)
    stayed = np.zeros(max(len(visits.left) - 1, 0), bool)
    stayed[gap] = np.bincount(own[~is_beside], minlength=len(gap)) == 0
    return spans.joined(visits, stayed)
