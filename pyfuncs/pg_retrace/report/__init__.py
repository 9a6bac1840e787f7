"""One HTML file that shows what a database has learned, and works offline."""

from pathlib import Path

from psycopg import sql
from psycopg.rows import dict_row

from pg_retrace.connection import Connection, standard_transaction
from pg_retrace.errors import RetraceError
from pg_retrace.files import write
from pg_retrace.files.draft import replacing
from pg_retrace.report import html, network, trips
from pg_retrace.report.network import Box

__all__ = ["write_report"]


def write_report(
    connection: Connection,
    path: Path,
    *,
    title: str | None = None,
    bbox: Box | None = None,
    trip_count: int | None = None,
    fixes: str | None = None,
) -> None:
    """Writes the report, whole or not at all. The connection must not be in a transaction.

    `bbox` is west, south, east and north in degrees, and limits the map of speeds. Trips show single
    vehicles, so there are none unless `trip_count` or `fixes` asks for them. They come from the query
    `fixes`, which is as for `retrace.restore`, or else from the sources that the role may read.
    """
    write.check_target(path, [".html", ".htm"])
    with connection.transaction(), connection.cursor(row_factory=dict_row) as cursor:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL jit = off")
        with standard_transaction(connection) as postgis:
            _put_on_search_path(connection, postgis)
            data = network.read(cursor, bbox)
            data["trips"] = trips.read(cursor, trip_count, fixes)
    if not (data["roads"] or data["quality"] or data["trips"]):
        raise RetraceError(
            "there is nothing to report", "Import roads and fixes, then run `pg-retrace refresh`."
        )
    page = html.render(title or f"Fleet report: {connection.info.dbname}", data)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")


def _put_on_search_path(connection: Connection, schema: sql.Identifier) -> None:
    connection.execute(
        "SELECT set_config('search_path', array_to_string(ARRAY("
        "           SELECT quote_ident(unnest(current_schemas(false)))) || %s::text, ', '), true)",
        [schema.as_string()],
    )
