"""The steps of a refresh that need the core: extracting the trips of some units, and fitting."""

import json

import numpy as np
import plpy

from pg_retrace.core import verdicts
from pg_retrace.core.arrays import concatenate, expand, starts_of, take
from pg_retrace.core.schema import READINGS, Array, Fixes, fixes_of, in_order
from pg_retrace.errors import RetraceError
from pg_retrace.learn import fit
from pg_retrace.learn.trips import extract_trips
from pg_retrace.server import arrays, snapshot, trips
from pg_retrace.server.calls import entry, release_memory
from pg_retrace.store import track


@entry
def extract(units: list[bytes]) -> dict[str, object]:
    """The result columns of `retrace._extract`, for units as `retrace._packed` holds them."""
    graph = snapshot.graph()
    days, counts, extents = [], [], []
    for unit in units:  # One at a time: in a shared array, even the rounding would depend on the others.
        is_archived = unit.startswith(track.FORMAT)
        fixes = track.unpack([unit]) if is_archived else _unpack(unit)
        try:
            days.append(extract_trips(fixes, graph, is_archived))
            counts.append(_by_reason(days[-1].verdicts))
        except (ArithmeticError, LookupError, ValueError, RetraceError) as error:
            # Raised, it would stop every refresh from now on. An archived trip is kept, without its roads.
            plpy.warning(f"a vehicle's day of {len(fixes.t)} fixes could not be learned: {error!r}")
            days.append(extract_trips(fixes if is_archived else take(fixes, slice(0)), None, is_archived))
            counts.append({"failed": len(fixes.t)})
        if is_archived:
            days[-1].tracks[:] = [unit]
        extents.append(_extent(fixes.lon, fixes.lat))
    driven = concatenate([one.trips for one in days])
    passages = concatenate([one.traversals for one in days])
    unit_trips = np.array([len(one.tracks) for one in days])
    trip = passages.track + np.repeat(starts_of(unit_trips)[:-1], [len(one.traversals.track) for one in days])
    return {
        "verdicts": list(map(json.dumps, counts)),
        "extents": extents,
        "unit": arrays.int8s(expand(unit_trips)[0] + 1),
        "started_at": arrays.timestamps(driven.started),
        "ended_at": arrays.timestamps(driven.ended),
        "fixes": arrays.int8s(driven.fixes),
        "trip_metres": arrays.float8s(driven.metres),
        "stops": arrays.int8s(driven.stops),
        "stopped_s": arrays.float8s(driven.stopped_s),
        "tracks": [stored for one in days for stored in one.tracks],
        "routes": [stored for one in days for stored in one.routes],
        "trip": arrays.int8s(trip + 1),
        "ordinal": arrays.int8s(np.arange(1, len(trip) + 1) - trip.searchsorted(trip)),
        "road_id": arrays.int8s(passages.road_id),
        "entered_at": arrays.timestamps(passages.entered),
        "exited_at": arrays.timestamps(passages.exited),
        "metres": arrays.float8s(passages.metres),
        "seconds": arrays.float8s(passages.seconds),
        "weight": arrays.float8s(passages.weight),
        "partial": arrays.int8s(passages.partial),
    }


@entry
def fit_model(lots: str) -> bytes | None:
    """`lots` is a regclass as the server prints it, and so quoted."""
    sample = trips.sample(lots, "lot")
    release_memory()
    model = fit.fit(sample, snapshot.graph(), snapshot.clock()) if sample else None
    del sample
    release_memory()
    return model


@entry
def warm() -> None:
    snapshot.warm()


def _unpack(unit: bytes) -> Fixes:
    numbers = arrays.read_float8s(unit)
    count = int(numbers[0])
    t, lon, lat, *readings = numbers[1:].reshape(-1, count)
    fixes = fixes_of(np.zeros(count, np.int32), t, lon, lat, **dict(zip(READINGS, readings, strict=False)))
    order = in_order(fixes)
    return fixes if order is None else take(fixes, order)


def _by_reason(counts: Array) -> dict[str, int]:
    return {name: count for name, count in zip(verdicts.NAMES, counts.tolist(), strict=False) if count}


def _extent(lon: Array, lat: Array) -> str | None:
    placed = np.isfinite(lon) & np.isfinite(lat)
    lon, lat = lon[placed], lat[placed]
    return f"({lon.min()},{lat.min()}),({lon.max()},{lat.max()})" if len(lon) else None
