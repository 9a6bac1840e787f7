"""Columns in the few types that CSV, GDAL and PostgreSQL all have."""

import json

import pyarrow as pa


def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow has many ways to hold text. This leaves one."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if isinstance(column.type, pa.UuidType):
        return pa.chunked_array([[value and str(value) for value in column.to_pylist()]], pa.string())
    return column.cast(pa.string()) if column.type in (pa.large_string(), pa.string_view()) else column


def only(table: pa.Table) -> pa.Table:
    """Lists and records become JSON text, and rarer types their own text."""
    return pa.table(list(map(_scalar, table.columns)), table.column_names)


def _scalar(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp("us", kind.tz and "UTC"), safe=False)
    if kind in (pa.string(), pa.bool_(), pa.date32(), pa.float32(), pa.float64(), pa.int32(), pa.int64()):
        return column
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return column.cast(pa.int64())
    return pa.chunked_array([[_text(value) for value in column.to_pylist()]], pa.string())


def _text(value: object) -> str | None:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_text)
    if isinstance(value, bytes):
        return value.hex()
    return None if value is None else str(value)
