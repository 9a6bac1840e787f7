"""Restored rows as the columns of `retrace._packed_rows`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pg_retrace.core.arrays import run_starts
from pg_retrace.core.roads.graph import Graph
from pg_retrace.core.schema import Fixes, Restored
from pg_retrace.core.verdicts import NAMES, Verdict
from pg_retrace.server import arrays, row_codes
from pg_retrace.server.coordinates import WGS84, transform
from pg_retrace.server.points import Reported

OUTPUT_ROWS = 50_000  # in one row of the result
SOURCES = ",".join(NAMES)

Row = dict[str, Any]


def pack(
    names: list[bytes | None], fixes: Fixes, reported: Reported, restored: Restored, graph: Graph | None
) -> Iterator[Row]:
    row, values, x, y = restored.row, reported.values, restored.lon, restored.lat
    if reported.srid not in (0, WGS84):  # observed points would not survive the way back bit for bit
        observed = restored.position_source == Verdict.OBSERVED
        moved = transform(np.where(observed, np.nan, x), y, WGS84, reported.srid)
        x, y = np.where(observed, [values["x"][row], values["y"][row]], moved)
    code, rejects_point, rejects_speed = row_codes.codes(restored, reported.given)
    ts, ordinal = values["ts"][row], values["ordinal"][row]
    if len(row) > len(fixes.t):
        ts[restored.added], ordinal[restored.added] = arrays.microseconds(restored.t[restored.added]), 0
    columns = {
        "code": code,
        "ordinal": ordinal,
        "ts": ts,
        "x": x,
        "y": y,
        "speed_kmh": restored.speed_kmh,
        "heading_deg": restored.heading_deg,
        "radius_m": restored.radius_m,
        # Columns that are seldom needed are left out, which the server reads as all NULL.
        "road_id": graph.road_id[restored.road] if graph else None,
        **{name: values[name][row] if name in values else None for name in ("fix_id", "z", "m")},
        "rejected_x": values["x"][row] if rejects_point else None,
        "rejected_y": values["y"][row] if rejects_point else None,
        "rejected_speed_kmh": values["speed_kmh"][row] if rejects_speed else None,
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
