"""`retrace.evaluate`."""

import plpy

from pg_retrace.core import evaluate, fit
from pg_retrace.core.evaluate import Score
from pg_retrace.core.tables import Fixes, concatenate, take
from pg_retrace.errors import RetraceError
from pg_retrace.server import entry, query, snapshot
from pg_retrace.server.points import Reader

LATEST_TRIPS = """
    SELECT track FROM retrace._trips WHERE fixes <= $1 AND started_at >= (
        SELECT min(started_at) FROM (
            SELECT started_at, sum(fixes) OVER (ORDER BY started_at DESC, trip_id) AS so_far
            FROM retrace._trips WHERE fixes <= $1) AS trips
        WHERE so_far <= $1)"""


@entry
def scores(text: str | None) -> list[Score]:
    result = _on_stored() if text is None else _on_query(text)
    if not result:
        raise RetraceError(
            "there is no trip to test on",
            "Evaluation needs trips that cover 500 m. Register a source and refresh, or pass a query.",
            "55000",
        )
    return result


def _on_stored() -> list[Score]:
    tracks = [row["track"] for row in plpy.prepare(LATEST_TRIPS, ["bigint"]).execute([fit.MAX_FIXES])]
    return evaluate.on_stored(tracks, snapshot.graph(), snapshot.clock()) if tracks else []


def _on_query(text: str) -> list[Score]:
    knowledge, reader = snapshot.knowledge(), Reader(snapshot.graph())
    parts: list[Fixes] = []
    rows = 0
    for _, packed in query.batches(text, knowledge.clock.timezone, None):
        fixes, _ = reader.read(packed)
        parts.append(fixes._replace(vehicle=fixes.vehicle + rows))
        rows += len(fixes.t)
        if rows >= evaluate.MAX_FIXES:
            break
    reader.finish()
    return evaluate.on_fixes(take(concatenate(parts), slice(evaluate.MAX_FIXES)), knowledge) if parts else []
