"""Puts fixes into a table, and registers it as a source to learn from."""

from collections.abc import Callable, Iterator

import pyarrow as pa
from psycopg import sql

from pg_retrace.client import transfer
from pg_retrace.connection import Connection, postgis_schema
from pg_retrace.errors import RetraceError
from pg_retrace.files import names, numbers, scalars
from pg_retrace.files.columns import FIX_COLUMNS

ROWS_AT_ONCE = 50_000
SYSTEM_COLUMNS = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"]


def load(
    connection: Connection,
    fixes: pa.Table,
    table: str,
    append: bool = False,
    srid: int = 4326,
    advance: Callable[[int], object] = lambda rows: None,
) -> None:
    """All or nothing. `table` is written as in SQL: `fixes`, `fleet.fixes` or `"May fixes"`."""
    postgis = postgis_schema(connection)
    rows = _rows(fixes)
    with connection.transaction():
        [(parts, existing)] = connection.execute(
            "SELECT parse_ident(%(name)s), to_regclass(%(name)s)::oid", {"name": table}
        )
        target = sql.Identifier(*parts)
        if existing and not append:
            raise RetraceError(
                f"the table {table} exists already", "Add to it with --append, or name another with --table."
            )
        if existing:
            _append(connection, target, existing, rows, postgis, srid, advance)
        else:
            _create(connection, target, rows, postgis, srid, advance)
        connection.execute(
            "SELECT retrace.add_source(%(name)s::regclass)"
            " WHERE %(name)s::regclass NOT IN (SELECT source FROM retrace.sources)",
            {"name": table},
        )


def _rows(fixes: pa.Table) -> pa.Table:
    others = fixes.drop_columns(FIX_COLUMNS)
    others = scalars.only(pa.table(list(map(numbers.where_they_are, others.columns)), others.column_names))
    measured = transfer.fix_rows(fixes)
    column_names = names.distinct(measured.column_names + others.column_names, ["fix_id", *SYSTEM_COLUMNS])
    return pa.table([*measured.columns, *map(transfer.storable, others.columns)], column_names)


def _create(
    connection: Connection,
    target: sql.Identifier,
    rows: pa.Table,
    postgis: sql.Identifier,
    srid: int,
    advance: Callable[[int], object],
) -> None:
    definitions = transfer.column_definitions(rows.schema, postgis, srid)
    connection.execute(
        sql.SQL("CREATE TABLE {} (fix_id bigint GENERATED ALWAYS AS IDENTITY (CACHE 1000), {})").format(
            target, definitions
        )
    )
    transfer.copy_in(connection, target, rows.schema, _batches(rows, advance))
    # Indexes are quicker to build at the end. With the second, a refresh finds one vehicle's day.
    for statement in (
        "ALTER TABLE {} ADD PRIMARY KEY (fix_id)",
        "CREATE INDEX ON {} (vehicle_id, ts)",
        "ANALYZE {}",
    ):
        connection.execute(sql.SQL(statement).format(target))


def _append(
    connection: Connection,
    target: sql.Identifier,
    oid: int,
    rows: pa.Table,
    postgis: sql.Identifier,
    srid: int,
    advance: Callable[[int], object],
) -> None:
    """By way of a temporary table, since binary COPY casts nothing and the target's types may differ."""
    catalog = "SELECT attname, format_type(atttypid, NULL) FROM pg_attribute WHERE attrelid = %s"
    types: dict[str, str] = dict(connection.execute(catalog, [oid]).fetchall())
    rows = rows.select([name for name in rows.column_names if rows[name].null_count < len(rows)])
    if unknown := [name for name in rows.column_names if name not in types]:
        raise RetraceError(
            f"the table {target.as_string()} has no column {unknown[0]!r}",
            "Add the column, or load these fixes into a table of their own.",
        )
    staged = sql.Identifier("pg_temp", "retrace_staged")
    definitions = transfer.column_definitions(rows.schema, postgis, srid)
    connection.execute(sql.SQL("CREATE TEMPORARY TABLE {} ({})").format(staged, definitions))
    transfer.copy_in(connection, staged, rows.schema, _batches(rows, advance))
    # Through text, so that 2.5 in an integer column is an error and not a 3.
    casts = (
        sql.SQL("{}::text::{}" if types[name] in ("bigint", "integer", "smallint") else "{}::{}").format(
            sql.Identifier(name), sql.SQL(types[name])
        )
        for name in rows.column_names
    )
    connection.execute(
        sql.SQL("INSERT INTO {0} ({1}) SELECT {2} FROM {3}; DROP TABLE {3}").format(
            target,
            sql.SQL(", ").join(map(sql.Identifier, rows.column_names)),
            sql.SQL(", ").join(casts),
            staged,
        )
    )


def _batches(rows: pa.Table, advance: Callable[[int], object]) -> Iterator[pa.RecordBatch]:
    for batch in rows.to_batches(ROWS_AT_ONCE):
        yield batch
        advance(len(batch))
