"""Arrow tables to and from the server, in binary and without a Python object for each row."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pgpq import ArrowToPostgresBinaryEncoder
from psycopg import sql

from pg_retrace.connection import Connection
from pg_retrace.files import points

TIMESTAMPTZ = pa.timestamp("us", "UTC")
SQL_TYPES = {
    pa.string(): "text",
    pa.bool_(): "boolean",
    pa.int32(): "integer",
    pa.int64(): "bigint",
    pa.float32(): "real",
    pa.float64(): "float8",
    pa.date32(): "date",
    pa.timestamp("us"): "timestamp",
    TIMESTAMPTZ: "timestamptz",
}

ARRAY_HEADER_BYTES = 20  # of array_send, in one dimension; each element then has its length before it
LEAST_INT8 = -(1 << 63)  # which is also how the timestamp -infinity is sent
SERVER_EPOCH_US = 946_684_800_000_000
# What stands in for NULL, so that all elements have one width.
STAND_INS = {pa.float64(): "NaN", pa.int64(): str(LEAST_INT8), TIMESTAMPTZ: "-infinity"}


def fix_rows(fixes: pa.Table) -> pa.Table:
    """The measured columns, as the extension names and types them."""
    columns = {
        "vehicle_id": _as_names(fixes["vehicle_id"]),
        "ts": fixes["ts"],
        "geom": points.to_wkb(fixes["lon"], fixes["lat"]),
        "speed_kmh": fixes["speed_kmh"],
        "heading_deg": fixes["heading_deg"],
    }
    if "accuracy_m" in fixes.column_names:
        columns["accuracy_m"] = fixes["accuracy_m"].cast(pa.float64())
    if "trip_key" in fixes.column_names:
        columns["trip_key"] = _as_names(fixes["trip_key"])
    return pa.table(columns)


def _as_names(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_floating(ids.type):  # as pandas has integers with a gap, which must not become 1.2e+14
        ids = pc.if_else(pc.is_nan(ids), None, ids)
        with suppress(pa.ArrowInvalid):
            ids = ids.cast(pa.int64())
    return storable(ids.cast(pa.string()))


def storable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """PostgreSQL's text cannot hold NUL, with which some exports pad their fields."""
    return pc.replace_substring(column, "\0", "") if column.type == pa.string() else column


def column_definitions(schema: pa.Schema, postgis: sql.Identifier, srid: int) -> sql.Composed:
    """For CREATE TABLE. A binary column holds points, as WKB."""
    point = sql.SQL("{}.geometry(Point, {})").format(postgis, srid)
    return sql.SQL(", ").join(
        sql.SQL("{} {}").format(
            sql.Identifier(field.name), point if field.type == pa.binary() else sql.SQL(SQL_TYPES[field.type])
        )
        for field in schema
    )


def copy_in(
    connection: Connection, target: sql.Composable, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> None:
    """The connection must speak UTF-8, and the target have the types of `column_definitions`."""
    columns = sql.SQL(", ").join(map(sql.Identifier, schema.names))
    encoder = ArrowToPostgresBinaryEncoder(schema)
    statement = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT binary)").format(target, columns)
    with connection.cursor().copy(statement) as copy:
        copy.write(encoder.write_header())
        for batch in batches:
            copy.write(encoder.write_batch(batch))
        copy.write(encoder.finish())


def copy_out(
    connection: Connection, source: sql.Composable, columns: Mapping[str, tuple[sql.Composable, pa.DataType]]
) -> pa.Table:
    """Expressions over the rows of `source`, in the order they come. Text must be words, without commas.

    psycopg takes COPY's output a row at a time, so each row of it is a whole column.
    """
    packed = (
        sql.SQL("{} AS {}").format(_packed(*each), sql.Identifier(name)) for name, each in columns.items()
    )
    as_rows = (sql.SQL("({})").format(sql.Identifier(name)) for name in columns)
    statement = sql.SQL(
        "COPY (SELECT block FROM (SELECT {} FROM {}) AS packed, LATERAL (VALUES {}) AS blocks (block))"
        " TO STDOUT (FORMAT binary)"
    ).format(sql.SQL(", ").join(packed), source, sql.SQL(", ").join(as_rows))
    with connection.cursor().copy(statement) as copy:
        copy.set_types(["bytea"])
        blocks = zip(copy.rows(), columns.values(), strict=True)
        return pa.table([_unpacked(block, kind) for (block,), (_, kind) in blocks], list(columns))


def _packed(expression: sql.Composable, kind: pa.DataType) -> sql.Composed:
    if kind == pa.string():
        return sql.SQL("textsend(string_agg(coalesce({}, ''), ','))").format(expression)
    return sql.SQL("array_send(array_agg(coalesce({}::{}, {})))").format(
        expression, sql.SQL(SQL_TYPES[kind]), STAND_INS[kind]
    )


def _unpacked(block: bytes | None, kind: pa.DataType) -> pa.Array:
    if block is None:
        return pa.array([], kind)
    if kind == pa.string():
        words = pc.split_pattern(pa.array([block]).cast(pa.string()), ",").flatten()
        return pc.if_else(pc.equal(words, ""), None, words)
    elements = np.frombuffer(block, [("length", ">i4"), ("value", ">i8")], offset=ARRAY_HEADER_BYTES)
    values = elements["value"].astype(np.int64)
    if kind == pa.float64():
        return pa.array(values.view(np.float64), from_pandas=True)
    return pa.array(
        values + SERVER_EPOCH_US if kind == TIMESTAMPTZ else values, kind, mask=values == LEAST_INT8
    )
