"""Reads a batch of users' rows into the core's columns, keeping what must go back unchanged."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import take
from pg_retrace.core.clean.coordinates import Check
from pg_retrace.core.schema import INPUTS, READINGS, Array, Fixes, fixes_of, in_order
from pg_retrace.errors import LimitError
from pg_retrace.server import wire
from pg_retrace.server.coordinates import WGS84, transform

MAX_VEHICLE_FIXES = 2_000_000
NAMES = ("ordinal", *(column.name for column in INPUTS))

# Those of NAMES that were given. Each has an element for each vehicle: for `geom` the
# joined points, and for the others an array from `retrace._bytes`.
Packed = dict[str, list[bytes]]


class Reported(NamedTuple):
    """As the user gave them, in the order of the fixes."""

    values: dict[str, Array]  # `geom` is x and y in the user's SRID, and z and m if any point has them
    given: dict[str, Array]  # for each of NAMES: whether it was not NULL
    srid: int


def check_size(rows: int, subject: str) -> None:
    """Of one vehicle."""
    if rows > MAX_VEHICLE_FIXES:
        raise LimitError(
            f"{subject} more than {MAX_VEHICLE_FIXES:,} fixes, which is the limit in one call",
            "Restore a shorter period in each call.",
        )


def one_vehicle(**columns: bytes | None) -> Packed:
    """From `retrace._pack_arrays`."""
    check_size(wire.length(columns["ts"] or b""), "the arrays have")
    return {name: [column] for name, column in columns.items() if column is not None}


def _as_reported(values: Array, given: Array) -> Array:
    """To the core NaN is a missing value, so one that a device really sent becomes infinite."""
    return np.where(given & np.isnan(values), np.inf, values)


def read(packed: Packed, check: Check) -> tuple[Fixes, Reported]:
    sizes = list(map(wire.length, packed["ts"]))
    rows = sum(sizes)
    given = {name: np.zeros(rows, bool) for name in NAMES}
    values, srids = wire.read_points(b"".join(packed["geom"]), given["geom"])
    for name in packed.keys() - {"geom"}:
        values[name] = np.empty(rows, np.float64 if name in READINGS else np.int64)
        wire.read_arrays(packed[name], values[name].view(np.int64), given[name])
    if "ordinal" not in values:
        values["ordinal"] = np.arange(1, rows + 1)
    if srids:
        check.note_srids(*srids)
    x, y = values["x"], values["y"]
    lon, lat = (x, y) if check.srid in (0, WGS84) else transform(x, y, check.srid, WGS84)
    lon = _as_reported(lon, given["geom"])
    check.note_places(x, y, lon, lat)
    readings = {name: values[name] for name in READINGS if name in values}
    if "speed_kmh" in readings:  # like the position, it gets a verdict
        readings["speed_kmh"] = _as_reported(values["speed_kmh"], given["speed_kmh"])
    vehicle = np.arange(len(sizes), dtype=np.int32).repeat(sizes)
    fixes = fixes_of(vehicle, wire.epoch_seconds(values["ts"], given["ts"]), lon, lat, **readings)
    order = in_order(fixes, values["ordinal"])
    if order is not None:
        fixes = take(fixes, order)
        values, given = ({name: column[order] for name, column in one.items()} for one in (values, given))
    return fixes, Reported(values, given, check.srid)
