"""`retrace.evaluate`."""

from pg_retrace.core.arrays import concatenate, take
from pg_retrace.core.clean.coordinates import Check
from pg_retrace.core.schema import Fixes
from pg_retrace.errors import RetraceError
from pg_retrace.learn import evaluate
from pg_retrace.learn.evaluate import Score
from pg_retrace.server import points, query, snapshot, trips
from pg_retrace.server.calls import entry


@entry
def scores(cursor: str | None, columns: list[str]) -> list[Score]:
    result = _on_stored() if cursor is None else _on_query(cursor, columns)
    if not result:
        raise RetraceError(
            "there is no trip to test on",
            "Evaluation needs trips that cover 500 m. Register a source and refresh, or pass a query.",
            "55000",
        )
    return result


def _on_stored() -> list[Score]:
    latest = trips.sample("retrace._track_bytes", "-pg_catalog.date_part('epoch', started_at)")
    return evaluate.on_stored(latest, snapshot.graph(), snapshot.clock()) if latest else []


def _on_query(cursor: str, columns: list[str]) -> list[Score]:
    knowledge, check = snapshot.knowledge(), Check(snapshot.graph())
    parts: list[Fixes] = []
    rows = 0
    for _, packed in query.batches(cursor, columns):
        fixes, _ = points.read(packed, check)
        parts.append(fixes._replace(vehicle=fixes.vehicle + rows))
        rows += len(fixes.t)
        if rows >= evaluate.MAX_FIXES:
            break
    check.finish()
    return evaluate.on_fixes(take(concatenate(parts), slice(evaluate.MAX_FIXES)), knowledge) if parts else []
