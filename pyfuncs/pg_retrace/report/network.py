"""What the report shows of all vehicles together: the roads, their speeds, and the account of the fixes."""

from typing import Any

import psycopg

from pg_retrace.errors import LimitError, RetraceError
from pg_retrace.report.resources import resource

Cursor = psycopg.Cursor[dict[str, Any]]
Box = tuple[float, float, float, float]

MOST_ROADS, MOST_CELLS = 250_000, 5_000_000

_FLEET = """
    SELECT count(DISTINCT (source, vehicle_id)) AS vehicles, sum(trips)::bigint AS trips,
           sum(metres) AS metres
    FROM retrace.vehicle_days HAVING count(*) > 0"""

_QUALITY = "SELECT source, reason, fixes, share FROM retrace.quality ORDER BY source, fixes DESC, reason"


def read(cursor: Cursor, bbox: Box | None) -> dict[str, Any]:
    area = dict(zip(("west", "south", "east", "north"), bbox or (-360.0, -90.0, 360.0, 90.0), strict=True))
    [size] = cursor.execute(resource("queries/size.sql"), area | {"roads": MOST_ROADS, "cells": MOST_CELLS})
    if size["roads"] > MOST_ROADS or size["cells"] > MOST_CELLS:
        raise LimitError(
            f"a report holds at most {MOST_ROADS:,} roads and {MOST_CELLS:,} cells of the cube",
            "Choose a part of the map with --bbox WEST SOUTH EAST NORTH.",
        )
    if bbox and not size["roads"]:
        raise RetraceError("there are no roads in that box", "Give west, south, east and north, in degrees.")
    [data] = cursor.execute(resource("queries/overview.sql"))
    data["fleet"] = cursor.execute(_FLEET).fetchone() if data.pop("personal") else None
    data["quality"] = cursor.execute(_QUALITY).fetchall()
    data["roads"] = cursor.execute(
        resource("queries/roads.sql"), area | {"bins": 1440 // data["binMinutes"]}, binary=True
    ).fetchall()
    return data
