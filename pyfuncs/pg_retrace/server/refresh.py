"""The steps of a refresh that need the core: digesting a batch of units, and fitting on a sample of trips."""

import json

import numpy as np
import plpy

from pg_retrace.core import fit, track, verdicts
from pg_retrace.core.digest import digest
from pg_retrace.core.tables import Array, Fixes, run_starts, take
from pg_retrace.server import arrays, entry, snapshot

COLUMNS = 5  # of a packed unit: time, longitude, latitude, speed and heading


@entry
def digest_batch(units: list[bytes]) -> dict[str, object]:
    """The result columns of `retrace._digest`, for units as `retrace._packed` holds them."""
    columns = [arrays.read(unit).reshape(COLUMNS, -1) for unit in units]
    numbers = np.repeat(np.arange(len(units), dtype=np.int32), [unit.shape[1] for unit in columns])
    digested = digest(_in_one_order(Fixes(numbers, *np.concatenate(columns, axis=1))), snapshot.graph())
    trips, passages, quality = digested.trips, digested.traversals, digested.quality

    counts: list[dict[str, int]] = [{} for _ in units]
    for number, reason, fixes in zip(quality.vehicle, quality.reason, quality.fixes, strict=True):
        counts[number][verdicts.NAMES[reason]] = int(fixes)
    return {
        "verdicts": [json.dumps(count) for count in counts],
        "extents": [_extent(unit[1], unit[2]) for unit in columns],
        "unit": _int8s(trips.vehicle + 1),
        "started_at": arrays.timestamps(trips.started),
        "ended_at": arrays.timestamps(trips.ended),
        "fixes": _int8s(trips.fixes),
        "trip_metres": _float8s(trips.metres),
        "stops": _int8s(trips.stops),
        "stopped_s": _float8s(trips.stopped_s),
        "tracks": digested.tracks,
        "trip": _int8s(passages.trip + 1),
        "ordinal": _int8s(np.arange(1, len(passages.trip) + 1) - passages.trip.searchsorted(passages.trip)),
        "road_id": _int8s(passages.road_id),
        "entered_at": arrays.timestamps(passages.entered),
        "exited_at": arrays.timestamps(passages.exited),
        "metres": _float8s(passages.metres),
        "seconds": _float8s(passages.seconds),
        "weight": _float8s(passages.weight),
        "partial": _int8s(passages.partial),
    }


@entry
def pack_tracks(tracks: list[bytes]) -> object:
    """One unit's stored trips, packed as if they had been read from the source."""
    plan = plpy.prepare("SELECT array_send(retrace._float8s($1)) AS packed", ["bytea"])
    return plan.execute([_float8s(np.concatenate(track.unpack(tracks)[1:]))])[0]["packed"]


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


def _in_one_order(fixes: Fixes) -> Fixes:
    """Orders fixes that share a time by their values, so that the order of the source's rows never matters."""
    moment = np.cumsum((np.diff(fixes.t, prepend=np.nan) != 0) | (np.diff(fixes.vehicle, prepend=-1) != 0))
    sizes = np.diff(run_starts(moment))
    tied = np.repeat(sizes > 1, sizes).nonzero()[0]
    order = np.arange(len(moment))
    order[tied] = tied[np.lexsort([column[tied] for column in (*fixes[:1:-1], moment)])]
    return take(fixes, order)


def _extent(lon: Array, lat: Array) -> str | None:
    placed = np.isfinite(lon) & np.isfinite(lat)
    lon, lat = lon[placed], lat[placed]
    return f"({lon.min()},{lat.min()}),({lon.max()},{lat.max()})" if len(lon) else None


def _int8s(column: Array) -> bytes:
    return column.astype(np.int64).tobytes()


def _float8s(column: Array) -> bytes:
    return column.astype(np.float64).tobytes()
