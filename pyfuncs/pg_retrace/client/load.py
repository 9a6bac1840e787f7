"""Puts fixes into a table, and registers it as a source to learn from."""

from collections.abc import Callable, Iterator, Mapping

import pyarrow as pa
from psycopg import sql

from pg_retrace.client import transfer
from pg_retrace.client.append import append as append_rows
from pg_retrace.connection import Connection, standard_transaction
from pg_retrace.errors import RetraceError
from pg_retrace.files import names, numbers, scalars
from pg_retrace.files.columns import OPTIONAL_COLUMNS, measured_columns

ROWS_AT_ONCE = 50_000
SYSTEM_COLUMNS = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"]


def load(
    connection: Connection,
    fixes: pa.Table,
    table: str,
    append: bool = False,
    srid: int = 4326,
    advance: Callable[[int], object] = lambda rows: None,
    named: Mapping[str, str | None] | None = None,
) -> None:
    """All or nothing. `table` is written as in SQL: `fixes`, `fleet.fixes` or `"May fixes"`.

    `named` has what the user called the OPTIONAL_COLUMNS, as a table that exists may call them too.
    """
    with standard_transaction(connection) as postgis:
        [(parts, existing)] = connection.execute(
            "SELECT parse_ident(%(name)s), to_regclass(%(name)s)::oid", {"name": table}
        )
        target = sql.Identifier(*parts)
        if existing and not append:
            raise RetraceError(
                f"the table {table} exists already", "Add to it with --append, or name another with --table."
            )
        rows = _rows(fixes, find_numbers=not existing)  # A table that exists knows its types.
        homes = {name: name for name in OPTIONAL_COLUMNS if name in rows.column_names}
        if existing:
            homes = {name: _home(connection, target, rows, name, (named or {}).get(name)) for name in homes}
            rows = rows.rename_columns(homes)
            append_rows(connection, target, rows, _batches(rows, advance), postgis, srid)
        else:
            _create(connection, target, rows, postgis, srid, advance)
        connection.execute(
            "SELECT retrace.add_source(%(name)s::regclass, accuracy_m => %(accuracy_m)s,"
            " trip => %(trip_key)s)"
            " WHERE %(name)s::regclass NOT IN (SELECT source FROM retrace.sources)",
            {"name": table, **dict.fromkeys(OPTIONAL_COLUMNS), **homes},
        )


def _home(
    connection: Connection, target: sql.Identifier, rows: pa.Table, column: str, named: str | None
) -> str:
    """Where a table keeps one of the OPTIONAL_COLUMNS: under our name, the user's, or a usual one."""
    description = connection.execute(sql.SQL("SELECT * FROM {} LIMIT 0").format(target)).description
    free = [
        each.name for each in description or [] if each.name == column or each.name not in rows.column_names
    ]
    return column if column in free else names.find(OPTIONAL_COLUMNS[column], free, named) or column


def _rows(fixes: pa.Table, find_numbers: bool) -> pa.Table:
    others = fixes.drop_columns(measured_columns(fixes))
    if find_numbers:
        others = pa.table(list(map(numbers.where_they_are, others.columns)), others.column_names)
    others = scalars.only(others)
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


def _batches(rows: pa.Table, advance: Callable[[int], object]) -> Iterator[pa.RecordBatch]:
    for batch in rows.to_batches(ROWS_AT_ONCE):
        yield batch
        advance(len(batch))
