"""Adds rows to a table of any types. Casts cut and round without a word, so each value is checked."""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql

from pg_retrace.client import transfer
from pg_retrace.connection import Connection
from pg_retrace.errors import RetraceError

STAGED = sql.Identifier("pg_temp", "retrace_staged")
DATES = ("date", "timestamp", "timestamptz")


@dataclass(frozen=True)
class _Column:
    name: str
    kind: str  # as in pg_type, with domains resolved
    declared: str  # such as character(6)
    unlimited: str  # the same without its length or precision
    srid: int  # of a geometry or geography, or else 0


def append(
    connection: Connection,
    target: sql.Identifier,
    rows: pa.Table,
    batches: Iterable[pa.RecordBatch],
    postgis: sql.Identifier,
    srid: int,
) -> None:
    """Call it in a `standard_transaction`. The rows are staged, since binary COPY casts nothing."""
    known = _columns(connection, target, postgis)
    filled = [name for name in rows.column_names if rows[name].null_count < len(rows)]
    if unknown := [name for name in filled if name not in known]:
        raise RetraceError(
            f"the table {target.as_string()} has no column {unknown[0]!r}",
            "Add the column, or load these fixes into a table of their own.",
        )
    definitions = transfer.column_definitions(rows.schema, postgis, srid)
    connection.execute(sql.SQL("CREATE TEMPORARY TABLE {} ({})").format(STAGED, definitions))
    transfer.copy_in(connection, STAGED, rows.schema, batches)
    staged = _columns(connection, STAGED, postgis)
    values: list[sql.Composable] = []
    for name in filled:
        if known[name].kind in DATES and staged[name].kind == "text":
            _check_year_first(rows[name], name)
        fits = known[name] == staged[name]
        values.append(sql.Identifier(name) if fits else _converted(connection, known[name], postgis, srid))
    connection.execute(
        sql.SQL("INSERT INTO {0} ({1}) SELECT {2} FROM {3}; DROP TABLE {3}").format(
            target, sql.SQL(", ").join(map(sql.Identifier, filled)), sql.SQL(", ").join(values), STAGED
        )
    )


def _columns(connection: Connection, table: sql.Identifier, postgis: sql.Identifier) -> dict[str, _Column]:
    """A result's description has the types under the domains, with their modifiers."""
    cursor = connection.execute(sql.SQL("SELECT * FROM {} LIMIT 0").format(table))
    assert cursor.description is not None and cursor.pgresult
    describe = sql.SQL(
        "SELECT typname, format_type(oid, {modifier}), format_type(oid, -1),"
        " CASE WHEN typname IN ('geometry', 'geography') THEN {postgis}.postgis_typmod_srid({modifier})"
        " ELSE 0 END FROM pg_type WHERE oid = {type}"
    )
    columns = {}
    for number, each in enumerate(cursor.description):
        query = describe.format(postgis=postgis, type=each.type_code, modifier=cursor.pgresult.fmod(number))
        [facts] = connection.execute(query)
        columns[each.name] = _Column(each.name, *facts)
    return columns


def _converted(connection: Connection, column: _Column, postgis: sql.Identifier, srid: int) -> sql.Composed:
    """The staged column in the target's type. Raises if that would change a value."""
    stored, is_kept = _conversion(column, postgis, srid)
    query = sql.SQL("SELECT {}::text, {}::text FROM {} WHERE NOT ({}) LIMIT 1")
    for given, result in connection.execute(
        query.format(sql.Identifier(column.name), stored, STAGED, is_kept)
    ):
        hint = "Change the column's type or the values. Nothing was added."
        if column.kind == "timestamp":
            hint += " Only timestamptz can hold both passes of the hour when the clocks go back."
        raise RetraceError(
            f"column {column.name!r} is {column.declared}, and would turn {given!r} into {result!r}", hint
        )
    return stored


def _conversion(column: _Column, postgis: sql.Identifier, srid: int) -> tuple[sql.Composed, sql.Composed]:
    """The value to store, and the condition that it is still the given one."""
    stored = "{given}::text::{declared}"
    match column.kind:
        case "int2" | "int4" | "int8" | "numeric" | "money":
            stored = "{given}::text::numeric::{declared}"
            # A float's direct cast keeps 15 digits, and so drops the noise of a change of unit.
            is_kept = "{stored}::numeric IN ({given}::text::numeric, {given}::numeric) AND {is_no_code}"
            if column.name in ("vehicle_id", "trip_key"):
                is_kept = "{stored}::text = {given}"
        case "float4" | "float8":  # A fraction is stored as nearly as the type can.
            is_kept = "{given}::text !~ '^-?[0-9]+$' OR {stored}::text::numeric = {given}::text::numeric"
            is_kept = f"({is_kept}) AND {{is_no_code}}"
        case kind if kind in DATES:
            stored, is_kept = "{given}::{declared}", "{stored}::timestamptz = {given}::timestamptz"
        case "geometry" | "geography" if column.name == "geom":
            point = "{postgis}.ST_Transform({given}, {srid})"
            stored, is_kept = f"{point}::{{declared}}", f"{{stored}}::text = {point}::text"
        case "name" | "char":
            is_kept = "{stored}::text = {given}::text"
        case _:
            is_kept = "{stored}::text = {given}::text::{unlimited}::text"
    given = sql.Identifier(column.name)
    parts = {
        "given": given,
        "is_no_code": sql.SQL("{}::text !~ '^ *0[0-9]'").format(given),  # such as 007
        "declared": sql.SQL(column.declared),
        "unlimited": sql.SQL(column.unlimited),
        "postgis": postgis,
        "srid": column.srid or (4326 if column.kind == "geography" else srid),
    }
    value = sql.SQL(stored).format(**parts)
    return value, sql.SQL(is_kept).format(**parts, stored=value)


def _check_year_first(dates: pa.ChunkedArray, name: str) -> None:
    """The server would read 03/04/2024 by its DateStyle, which says nothing about the file."""
    row = pc.index(pc.match_substring_regex(dates, r"^\s*\d\d?[/. -]\d"), True).as_py()
    if row >= 0:
        raise RetraceError(
            f"the date {dates[row].as_py()!r} in column {name!r} does not begin with its year",
            "Write it like 2024-01-31, or keep it in a column of type text.",
        )
