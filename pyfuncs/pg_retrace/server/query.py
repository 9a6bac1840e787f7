"""Hands on the rows of a user's query, which `retrace._open_vehicles` has opened, in batches of vehicles."""

import struct
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pg_retrace.server import snapshot, wire
from pg_retrace.server.calls import entry
from pg_retrace.server.points import MAX_VEHICLE_FIXES, Packed, check_size

BATCH_ROWS = 16_000
SURE_EXCESS = 1.25  # over the limit, an estimate from a sample is more than ten standard deviations too high

_estimates: dict[
    str, Counter[bytes | None]
] = {}  # for each open cursor: about how many rows each vehicle has


@entry
def note_sample(cursor: str, vehicle: bytes | None, one_in: int) -> bool:
    """Refuses before the server has sorted and packed a vehicle that is far past the limit."""
    rows = _estimates[cursor]
    rows[vehicle] += one_in
    if rows[vehicle] > SURE_EXCESS * MAX_VEHICLE_FIXES:
        check_size(rows[vehicle], _has(vehicle))
    return True


def batches(cursor: str, columns: list[str]) -> Iterator[tuple[list[bytes | None], Packed]]:
    """With the vehicles' ids, which are bytes in the database's encoding."""
    fetch = snapshot.plan("SELECT retrace._next_vehicle($1) AS packed", "refcursor")
    waiting: list[dict[str, Any]] = []
    waiting_rows = 0.0
    _estimates[cursor] = Counter()
    try:
        while packed := fetch.execute([cursor])[0]["packed"]:
            vehicle = dict(zip(columns, packed, strict=True))
            rows, [ticks] = wire.length(vehicle["ts"]), struct.unpack(">d", vehicle.pop("ticks") or bytes(8))
            check_size(rows, _has(vehicle["vehicle"]))
            if waiting and waiting_rows + rows + ticks > BATCH_ROWS:
                yield _joined(waiting)
                waiting, waiting_rows = [], 0
            waiting.append(vehicle)
            waiting_rows += rows + ticks
    finally:
        del _estimates[cursor]
    if waiting:
        yield _joined(waiting)


def _has(vehicle: bytes | None) -> str:
    return f"vehicle {vehicle and vehicle.decode(errors='replace')!a} has"


def _joined(vehicles: list[dict[str, Any]]) -> tuple[list[bytes | None], Packed]:
    columns = {name: [vehicle[name] for vehicle in vehicles] for name in vehicles[0]}
    return columns.pop("vehicle"), columns
