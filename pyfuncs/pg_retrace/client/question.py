"""Lends fixes to the SQL functions that take a query, through a temporary table."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql

from pg_retrace.client import transfer
from pg_retrace.connection import Connection, foreign_characters, postgis_schema
from pg_retrace.errors import RetraceError

TABLE = sql.Identifier("pg_temp", "retrace_question")


@contextmanager
def posed(connection: Connection, fixes: pa.Table, srid: int = 4326) -> Iterator[str]:
    """Gives the query, whose rows are in the order of `fixes`. On the way out everything is rolled back."""
    rows = transfer.fix_rows(fixes)
    with connection.transaction(force_rollback=True):
        rows = pa.table([_in_encoding(connection, column) for column in rows.columns], rows.column_names)
        columns = transfer.column_definitions(rows.schema, postgis_schema(connection), srid)
        try:
            connection.execute(sql.SQL("CREATE TEMPORARY TABLE {} ({})").format(TABLE, columns))
        except (psycopg.errors.ReadOnlySqlTransaction, psycopg.errors.InsufficientPrivilege) as error:
            raise RetraceError(
                f"the fixes travel through a temporary table, but: {error.diag.message_primary}",
                "Connect to the primary, as a role with the TEMPORARY privilege: it is left unchanged. "
                "On a replica, call the SQL functions on fixes that are in the database.",
                error.sqlstate,
            ) from None
        transfer.copy_in(connection, TABLE, rows.schema, rows.to_batches())
        yield f"SELECT * FROM {TABLE.as_string()}"


def _in_encoding(connection: Connection, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The server need only tell the vehicles and the trips apart."""
    if column.type == pa.string():
        for character in foreign_characters(connection, "".join(column.unique().drop_null().to_pylist())):
            column = pc.replace_substring(column, character, f"<U+{ord(character):X}>")
    return column
