"""Runs a user's query for fixes, with their rights, and hands its rows on in batches of whole vehicles."""

from collections.abc import Iterator
from typing import Any

import plpy

from pg_retrace.core.schema import INPUTS
from pg_retrace.errors import RetraceError
from pg_retrace.server import snapshot
from pg_retrace.server.points import Packed, check_size

BATCH_ROWS = 16_000

INTEGERS = ("smallint", "integer", "bigint")
# For each SQL type of INPUTS: the types that a user's column may have.
ACCEPTED = {
    "timestamptz": ("timestamp with time zone", "timestamp without time zone"),
    "geometry": ("geometry", "geography"),
    "float8": (*INTEGERS, "real", "double precision", "numeric"),
    "int8": (*INTEGERS, "numeric"),
}
COLUMN_TYPES = {column.name: ACCEPTED[column.sql_type] for column in INPUTS}


def batches(query: str, timezone: str, every_s: float | None) -> Iterator[tuple[list[str | None], Packed]]:
    cursor = plpy.cursor(_by_vehicle(query, timezone, every_s))
    waiting: list[dict[str, Any]] = []
    waiting_rows = 0.0
    for vehicle in cursor:
        expected = check_size(vehicle["ts"], f"vehicle {vehicle['name']!r} has") + (vehicle["ticks"] or 0)
        if waiting and waiting_rows + expected > BATCH_ROWS:
            yield _joined(waiting)
            waiting, waiting_rows = [], 0
        waiting.append(vehicle)
        waiting_rows += expected
    cursor.close()
    if waiting:
        yield _joined(waiting)


def _joined(vehicles: list[dict[str, Any]]) -> tuple[list[str | None], Packed]:
    columns = {name: [vehicle[name] for vehicle in vehicles] for name in vehicles[0] if name != "ticks"}
    return columns.pop("name"), columns


def _by_vehicle(query: str, timezone: str, every_s: float | None) -> str:
    """The query runs under the caller's search_path, so everything of ours is qualified."""
    source = f"(\n{query.rstrip().rstrip(';')}\n) AS given"
    types, postgis = _column_types(source), snapshot.postgis()
    ts = "ts" if types["ts"] == COLUMN_TYPES["ts"][0] else f"ts AT TIME ZONE {plpy.quote_literal(timezone)}"
    numbers = {"ordinal": "pg_catalog.row_number() OVER ()", "ts": ts}
    numbers |= {
        name: f"{name}::pg_catalog.{cast}" for name, cast, optional in INPUTS if optional and name in types
    }
    sent = [f"retrace._bytes(pg_catalog.array_agg({name})) AS {name}" for name in numbers]
    ticks = "0"
    if every_s:
        finite = "FILTER (WHERE pg_catalog.isfinite(ts))"
        ticks = f"pg_catalog.date_part('epoch', max(ts) {finite} - min(ts) {finite}) / {every_s!r}"
    return f"""
        SELECT name, {ticks} AS ticks,
               pg_catalog.string_agg(coalesce({postgis}.ST_AsEWKB(geom), '\\x02'), ''::bytea) AS geom,
               {", ".join(sent)}
        FROM (SELECT vehicle_id::text COLLATE "C" AS name, geom::{postgis}.geometry,
                     {", ".join(f"{value} AS {name}" for name, value in numbers.items())}
              FROM {source} ORDER BY 1) AS sorted
        GROUP BY name ORDER BY name"""


def _column_types(source: str) -> dict[str, str]:
    try:
        result = plpy.execute(f"SELECT * FROM {source} LIMIT 0")
    except plpy.spiexceptions.SyntaxError as error:
        hint = "The query must be one SELECT, such as 'SELECT * FROM fixes'."
        raise RetraceError(str(error), hint, "42601") from None
    names = snapshot.plan("SELECT retrace._type_names($1) AS names", "oid[]").execute([result.coltypes()])
    types = dict(zip(result.colnames(), names[0]["names"], strict=True))
    for name in ("vehicle_id", *(column.name for column in INPUTS if not column.optional)):
        if name not in types:
            raise RetraceError(
                f'the query has no column "{name}"; its columns are: {", ".join(types)}',
                "Name them with AS: SELECT taxi AS vehicle_id, seen AS ts, location AS geom FROM ...",
                "42703",
            )
    for name in ("vehicle_id", *COLUMN_TYPES):
        if result.colnames().count(name) > 1:
            raise RetraceError(
                f'the query has more than one column "{name}"', "List its columns once each.", "42702"
            )
    for name, allowed in COLUMN_TYPES.items():
        if name in types and types[name] not in allowed:
            hint = f"It must be one of: {', '.join(allowed)}."
            if name == "fix_id":
                hint += " With another kind of key, leave it out and join on vehicle_id and ts."
            raise RetraceError(f'the query\'s column "{name}" is of type {types[name]}', hint, "42804")
    return types
