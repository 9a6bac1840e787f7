"""The steps of a refresh that need the core: digesting a batch of units, and fitting on a sample of trips."""

import json

import numpy as np
import plpy

from pg_retrace.core import fit, track, verdicts
from pg_retrace.core.digest import Quality, digest
from pg_retrace.core.tables import Array, Fixes, concatenate, expand, offsets, take
from pg_retrace.errors import RetraceError
from pg_retrace.server import arrays, entry, snapshot


@entry
def digest_batch(units: list[bytes]) -> dict[str, object]:
    """The result columns of `retrace._digest`, for units as `retrace._packed` holds them."""
    graph = snapshot.graph()
    digests, counts, extents = [], [], []
    for unit in units:  # One at a time: in a shared array, even the rounding would depend on the others.
        fixes = _in_one_order(_unpack(unit))
        try:
            digests.append(digest(fixes, graph))
            counts.append(_by_reason(digests[-1].quality))
        except (ArithmeticError, LookupError, ValueError, RetraceError) as error:
            # Raised, it would stop every refresh from now on.
            plpy.warning(f"a vehicle's day of {len(fixes.t)} fixes could not be learned: {error!r}")
            digests.append(digest(take(fixes, slice(0)), None))
            counts.append({"failed": len(fixes.t)})
        extents.append(_extent(fixes.lon, fixes.lat))
    trips = concatenate([one.trips for one in digests])
    passages = concatenate([one.traversals for one in digests])
    unit_trips = np.array([len(one.tracks) for one in digests])
    trip = passages.trip + np.repeat(offsets(unit_trips)[:-1], [len(one.traversals.trip) for one in digests])
    return {
        "verdicts": list(map(json.dumps, counts)),
        "extents": extents,
        "unit": arrays.int8s(expand(unit_trips)[0] + 1),
        "started_at": arrays.timestamps(trips.started),
        "ended_at": arrays.timestamps(trips.ended),
        "fixes": arrays.int8s(trips.fixes),
        "trip_metres": arrays.float8s(trips.metres),
        "stops": arrays.int8s(trips.stops),
        "stopped_s": arrays.float8s(trips.stopped_s),
        "tracks": [stored for one in digests for stored in one.tracks],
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
def pack_tracks(tracks: list[bytes]) -> object:
    """One unit's stored trips, packed as if they had been read from the source."""
    plan = plpy.prepare("SELECT array_send(retrace._float8s($1)) AS packed", ["bytea"])
    fixes = track.unpack(tracks)
    return plan.execute([arrays.float8s(np.concatenate([[len(fixes.t)], *fixes[1:]]))])[0]["packed"]


@entry
def fit_model(lots: str) -> bytes | None:
    """`lots` is a regclass as the server prints it, and so quoted. The tracks stay out of the sort."""
    sample = plpy.prepare(
        f"""
        SELECT track FROM {lots} WHERE fixes <= $1 AND lot <= (
            SELECT max(lot) FROM (
                SELECT lot, sum(fixes) OVER (ORDER BY lot) AS so_far FROM {lots} WHERE fixes <= $1) AS trips
            WHERE so_far <= $1)
        ORDER BY lot, track""",
        ["bigint"],
    ).execute([fit.MAX_FIXES])
    tracks = [row["track"] for row in sample]
    return fit.fit(tracks, snapshot.graph(), snapshot.clock()) if tracks else None


@entry
def warm() -> None:
    snapshot.warm()


def _unpack(unit: bytes) -> Fixes:
    numbers = arrays.read(unit)
    count = int(numbers[0])
    t, lon, lat, *motion = numbers[1:].reshape(-1, count)
    return Fixes(np.zeros(count, np.int32), t, lon, lat, *(motion or np.full((2, count), np.nan)))


def _in_one_order(fixes: Fixes) -> Fixes:
    """Orders fixes that share a time by their values, so that the source's row order never matters."""
    if np.diff(fixes.t).all():
        return fixes
    return take(fixes, np.lexsort(fixes[:0:-1]))


def _by_reason(quality: Quality) -> dict[str, int]:
    names = (verdicts.NAMES[reason] for reason in quality.reason)
    return dict(zip(names, quality.fixes.tolist(), strict=True))


def _extent(lon: Array, lat: Array) -> str | None:
    placed = np.isfinite(lon) & np.isfinite(lat)
    lon, lat = lon[placed], lat[placed]
    return f"({lon.min()},{lat.min()}),({lon.max()},{lat.max()})" if len(lon) else None
