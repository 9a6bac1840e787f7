"""A psycopg connection to a database with the extension, for all that runs outside the server."""

from typing import Any

import psycopg
from psycopg import sql

from pg_retrace.errors import RetraceError

Connection = psycopg.Connection[tuple[Any, ...]]


def postgis_schema(connection: Connection) -> sql.Identifier:
    """Where PostGIS is. Raises unless the database has the extension."""
    found = connection.execute(
        "SELECT nspname FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace"
        " WHERE extname = 'postgis' AND EXISTS (SELECT FROM pg_extension WHERE extname = 'retrace')"
    ).fetchone()
    if not found:
        raise RetraceError(
            f'the extension retrace is not in database "{connection.info.dbname}"',
            "As a superuser, run: CREATE EXTENSION retrace CASCADE",
        )
    return sql.Identifier(found[0])
