"""Some trips, as reported and as restored."""

from itertools import groupby
from typing import Any

from pg_retrace.report.network import Cursor
from pg_retrace.report.resources import resource

EVERY_S = 10
TRIPS_OF_A_QUERY = 12
MOST_ROWS = 2000  # of one trip


def read(cursor: Cursor, count: int | None, fixes: str | None) -> list[dict[str, Any]]:
    if count is None and fixes:
        count = TRIPS_OF_A_QUERY
    if not count:
        return []
    trips = []
    for query in [fixes] if fixes else _sample(cursor, count):
        arguments = {"query": query, "every": EVERY_S, "count": count, "rows": MOST_ROWS}
        rows = cursor.execute(resource("queries/restored.sql"), arguments).fetchall()
        for (_, vehicle), trip in groupby(rows, lambda row: (row.pop("trip"), row.pop("vehicle"))):
            trips.append({"vehicle": vehicle, "fixes": list(trip)})
    return trips[:count]


def _sample(cursor: Cursor, count: int) -> list[str]:
    [role] = cursor.execute("SELECT pg_has_role('retrace_admin', 'USAGE') AS is_admin")
    return (
        [row["query"] for row in cursor.execute(resource("queries/sample.sql"), [count])]
        if role["is_admin"]
        else []
    )
