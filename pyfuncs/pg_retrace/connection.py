"""A psycopg connection to a database with the extension, for all that runs outside the server."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import sql
from psycopg.rows import tuple_row
from psycopg.types.json import Json

from pg_retrace.errors import RetraceError

Connection = psycopg.Connection[tuple[Any, ...]]

# Under these, a value survives being written as text. Any of them may be set for a server, database or role.
STANDARD_SETTINGS = {
    "client_encoding": "UTF8",
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "extra_float_digits": "1",
    "TimeZone": "UTC",
}
_SET_LOCAL = "SELECT FROM json_each_text(%s), set_config(key, value, true)"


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


@contextmanager
def standard_transaction(connection: Connection) -> Iterator[sql.Identifier]:
    """Has STANDARD_SETTINGS, the extension's time zone and rows as tuples. Gives where PostGIS is.

    In a caller's transaction it is a savepoint, after which the caller's settings are back.
    """
    # Without autocommit this begins the caller's transaction, so that the commit stays the caller's.
    [(former,)] = connection.cursor(row_factory=tuple_row).execute(
        "SELECT json_object_agg(name, current_setting(name)) FROM json_object_keys(%s) AS name",
        [Json(STANDARD_SETTINGS)],
    )
    own_rows, connection.row_factory = connection.row_factory, tuple_row
    try:
        with connection.transaction():
            connection.execute(_SET_LOCAL, [Json(STANDARD_SETTINGS)])
            postgis = postgis_schema(connection)
            connection.execute("SELECT set_config('TimeZone', timezone, true) FROM retrace.settings")
            yield postgis
            connection.execute(_SET_LOCAL, [Json(former)])
    finally:
        connection.row_factory = own_rows


def foreign_characters(connection: Connection, text: str) -> set[str]:
    """Those that the database's encoding lacks. Python's codecs differ, so the server is asked."""
    foreign = set()
    if connection.info.parameter_status("server_encoding") != "UTF8":
        for character in filter(lambda each: not each.isascii(), set(text)):
            try:
                with connection.transaction():
                    connection.execute("SELECT %s", [character])
            except psycopg.errors.UntranslatableCharacter:
                foreign.add(character)
    return foreign
