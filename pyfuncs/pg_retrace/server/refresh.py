"""The steps of a refresh that need the core: extracting the timelines of some units, and fitting."""

import json
from typing import Any

import numpy as np
import plpy

from pg_retrace.core import verdicts
from pg_retrace.core.arrays import concatenate, expand, run_starts, starts_of
from pg_retrace.core.clean.prepare import prepare, prepare_sound
from pg_retrace.core.roads.graph import Graph
from pg_retrace.core.schema import READINGS, Array, Fixes, fixes_of
from pg_retrace.errors import RetraceError
from pg_retrace.learn import day, day_input, fit
from pg_retrace.learn.day import Day, Span
from pg_retrace.server import arrays, snapshot, trips
from pg_retrace.server.calls import entry, release_memory

NO_FIXES = fixes_of(np.zeros(0, np.int32), *np.zeros((3, 0)))

Unit = dict[str, Any]  # a `retrace._unit_input`


@entry
def extract(units: list[Unit]) -> dict[str, object]:
    """The result columns of `retrace._extract`."""
    graph, max_gap_s = snapshot.graph(), snapshot.max_gap_s()
    # One at a time: in a shared array, even the rounding would depend on the others.
    days, counts, extents = zip(*(_extract(unit, graph, max_gap_s) for unit in units), strict=True)
    result: dict[str, object] = {
        "verdicts": list(map(json.dumps, counts)),
        "extents": extents,
        "tracks": [stored.track for one in days for stored in one.stored],
        "routes": [stored.route for one in days for stored in one.stored],
    }
    first_leg = starts_of(np.array([len(one.legs.started) for one in days]))
    for name in ("track", "leg", "stop", "traversal"):
        parts = [getattr(one, name + "s") for one in days]
        columns, (unit, nth) = (
            concatenate(parts)._asdict(),
            expand(np.array([len(part[0]) for part in parts])),
        )
        if name == "traversal":
            leg = columns.pop("track") + first_leg[unit]
            order = leg.argsort(kind="stable")
            columns = {key: column[order] for key, column in columns.items()}
            columns |= {"leg": leg[order] + 1, "ordinal": expand(np.diff(run_starts(leg[order])))[1] + 1}
        elif name == "stop":
            columns["leg"] = columns["leg"] + first_leg[unit] + 1
        for key, column in {"unit": unit + 1, "nth": nth, **columns}.items():
            result[f"{name}_{key}"] = _encoded(key, column)
    return result


def _encoded(name: str, column: Array) -> bytes:
    if name in ("started", "ended", "arrived", "departed", "entered", "exited"):
        return arrays.timestamps(column)
    return arrays.float8s(column) if column.dtype.kind == "f" else arrays.int8s(column)


def _extract(unit: Unit, graph: Graph | None, max_gap_s: float) -> tuple[Day, dict[str, int], str | None]:
    span, is_archived = Span(unit["start_s"], unit["end_s"]), unit["columns"] is None
    fixes = NO_FIXES
    if unit["tracks"]:
        fixes = day_input.with_keys(unit["tracks"], np.reshape(unit["keyed_legs"], (-1, 3)))
    if is_archived:
        fixes = day_input.archived(fixes, span, max_gap_s)
    else:
        fixes = day_input.reported(_unpack(unit["columns"]), fixes, span)

    def learn(some: Fixes, roads: Graph | None) -> Day:
        origin = roads.origin if roads else None
        prepared = prepare_sound(some, origin) if is_archived else prepare(some, origin, max_gap_s)
        return day.extract(some, prepared, roads, span)

    try:
        learned = learn(fixes, graph)
        counts = _by_reason(learned.verdicts)
    except (ArithmeticError, LookupError, ValueError, RetraceError) as error:
        # Raised, it would stop every refresh from now on. An archived day is kept, without its roads.
        counts = {"failed": int(np.count_nonzero(span.holds(fixes.t)))}
        plpy.warning(f"a vehicle's day of {counts['failed']} fixes could not be learned: {error!r}")
        learned = learn(fixes if is_archived else NO_FIXES, None)
    return learned, counts, _extent(fixes.lon, fixes.lat)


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
    return fixes_of(np.zeros(count, np.int32), t, lon, lat, **dict(zip(READINGS, readings, strict=False)))


def _by_reason(counts: Array) -> dict[str, int]:
    return {name: count for name, count in zip(verdicts.NAMES, counts.tolist(), strict=False) if count}


def _extent(lon: Array, lat: Array) -> str | None:
    placed = np.isfinite(lon) & np.isfinite(lat)
    lon, lat = lon[placed], lat[placed]
    return f"({lon.min()},{lat.min()}),({lon.max()},{lat.max()})" if len(lon) else None
