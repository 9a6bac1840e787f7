"""Restored rows as the columns of `retrace._packed_rows`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pg_retrace.core.arrays import run_starts
from pg_retrace.core.restore import Restored
from pg_retrace.core.roads.graph import Graph
from pg_retrace.core.schema import Fixes
from pg_retrace.core.verdicts import NAMES, Verdict
from pg_retrace.server import arrays, row_codes
from pg_retrace.server.coordinates import WGS84, transform
from pg_retrace.server.points import Reported

OUTPUT_ROWS = 50_000  # in one row of the result
SOURCES = ",".join(NAMES)

Row = dict[str, Any]


def pack(
    names: list[str | None], fixes: Fixes, reported: Reported, restored: Restored, graph: Graph | None
) -> Iterator[Row]:
    row, ticks = restored.row, len(restored.row) > len(fixes.t)
    if reported.srid not in (0, WGS84):
        lon = np.where(restored.position_source == Verdict.OBSERVED, np.nan, restored.lon)
        x, y = transform(lon, restored.lat, WGS84, reported.srid)
        restored = restored._replace(lon=x, lat=y)
    code, rejects_point, rejects_speed = row_codes.codes(fixes, reported, restored)
    x, y, speed_kmh, heading_deg = row_codes.values(fixes, reported, restored)
    ts, ordinal = reported.microseconds[row], reported.ordinal[row]
    if ticks:
        ts[restored.added], ordinal[restored.added] = arrays.microseconds(restored.t[restored.added]), 0
    columns = {
        "code": code,
        "ordinal": ordinal,
        "ts": ts,
        "x": x,
        "y": y,
        "speed_kmh": speed_kmh,
        "heading_deg": heading_deg,
        "radius_m": restored.radius_m,
        # Columns that are seldom needed are left out, which the server reads as all NULL.
        "road_id": graph.road_id[restored.road] if graph else None,
        "fix_id": None if reported.fix_id is None else reported.fix_id[row],
        "z": reported.xyzm[2, row] if reported.beyond_plane else None,
        "m": reported.xyzm[3, row] if reported.beyond_plane else None,
        "rejected_x": reported.xyzm[0, row] if rejects_point else None,
        "rejected_y": reported.xyzm[1, row] if rejects_point else None,
        "rejected_speed_kmh": reported.speed_kmh[row] if rejects_speed else None,
    }
    for start in range(0, len(row), OUTPUT_ROWS):
        part = slice(start, start + OUTPUT_ROWS)
        vehicle = fixes.vehicle[row[part]]
        starts = run_starts(vehicle)
        yield {
            "vehicles": [names[number] for number in vehicle[starts[:-1]].tolist()],
            "starts": starts.tolist(),
            "srid": reported.srid,
            "sources": SOURCES,
            **{name: None if column is None else column[part].tobytes() for name, column in columns.items()},
        }
