"""Reads a batch of users' rows into the core's columns, keeping what must go back unchanged."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import take
from pg_retrace.core.schema import Array, Fixes, in_order
from pg_retrace.errors import LimitError
from pg_retrace.server import wire
from pg_retrace.server.coordinates import WGS84, Check, transform

MAX_VEHICLE_FIXES = 2_000_000


class Packed(NamedTuple):
    """The rows of one or more vehicles. Each column has an array for each of them, from `retrace._bytes`."""

    points: bytes  # of all, for `wire.read_points`
    ts: list[bytes]
    speed_kmh: list[bytes]  # this and the others are empty if they were not given
    heading_deg: list[bytes]
    ordinal: list[bytes]
    fix_id: list[bytes]


class Reported(NamedTuple):
    """As the user gave them, in the order of the fixes."""

    ordinal: Array
    microseconds: Array
    xyzm: Array  # (4, rows), in the user's SRID
    speed_kmh: Array
    fix_id: Array | None
    has: Array  # (4, rows): a time, a point, a speed, a fix_id
    srid: int
    beyond_plane: bool  # some point has a z or an m


def check_size(ts: bytes, subject: str) -> int:
    """The number of one vehicle's rows, if it is within the limit."""
    rows: int = wire.length(ts)
    if rows > MAX_VEHICLE_FIXES:
        raise LimitError(
            f"{subject} {rows:,} fixes; the limit in one call is {MAX_VEHICLE_FIXES:,}",
            "Restore a shorter period in each call.",
        )
    return rows


def one_vehicle(ts: bytes, points: bytes, speed_kmh: bytes | None, heading_deg: bytes | None) -> Packed:
    """From `retrace._pack_arrays`."""
    check_size(ts, "the arrays have")
    return Packed(
        points, [ts], [speed_kmh] if speed_kmh else [], [heading_deg] if heading_deg else [], [], []
    )


def read(packed: Packed, check: Check) -> tuple[Fixes, Reported]:
    sizes = list(map(wire.length, packed.ts))
    rows = sum(sizes)
    words, has = np.empty((5, rows), np.int64), np.empty((6, rows), bool)
    columns = packed.ts, packed.speed_kmh, packed.fix_id, packed.heading_deg, packed.ordinal
    for column, into, given in zip(columns, words, (has[0], *has[2:]), strict=True):
        wire.read_arrays(column, into, given)
    microseconds, speed, fix_id, heading, ordinal = words
    speed, heading = speed.view(np.float64), heading.view(np.float64)
    xyzm, srids, beyond_plane = wire.read_points(packed.points, has[1])
    if srids:
        check.note_srids(*srids)
    x, y = xyzm[:2]
    lon, lat = (x, y) if check.srid in (0, WGS84) else transform(x, y, check.srid, WGS84)
    fixes = Fixes(
        np.arange(len(sizes), dtype=np.int32).repeat(sizes),
        wire.epoch_seconds(microseconds, has[0]),
        wire.as_reported(lon, has[1]),
        lat,
        wire.as_reported(speed, has[2]),
        heading,
    )
    check.note_places(x, y, fixes.lon, lat)
    if not packed.ordinal:
        ordinal = np.arange(1, rows + 1)
    order = in_order(fixes, ordinal)
    if order is not None:
        fixes, xyzm, has = take(fixes, order), xyzm.take(order, axis=1), has.take(order, axis=1)
        ordinal, microseconds, speed, fix_id = (
            ordinal[order],
            microseconds[order],
            speed[order],
            fix_id[order],
        )
    return fixes, Reported(
        ordinal,
        microseconds,
        xyzm,
        speed,
        fix_id if packed.fix_id else None,
        has[:4],
        check.srid,
        beyond_plane,
    )
