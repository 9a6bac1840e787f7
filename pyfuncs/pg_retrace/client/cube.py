"""The cube in the shapes that other programs take."""

from datetime import time

import pyarrow as pa

from pg_retrace.connection import Connection, postgis_schema
from pg_retrace.errors import RetraceError

ROWS_AT_ONCE = 100_000
CELLS = pa.schema(
    {
        "road_id": pa.int64(),
        "osm_way_id": pa.int64(),
        "name": pa.string(),
        "class": pa.string(),
        "speed_limit_kmh": pa.float32(),
        "length_m": pa.float64(),
        "day": pa.int32(),
        "hour_bin": pa.int32(),
        "local_time": pa.string(),
        "count": pa.int64(),
        "speed_kmh": pa.float64(),
        "speed_stddev_kmh": pa.float64(),
        "geometry": pa.binary(),
    }
)
SEGMENTS = pa.schema({"from_node": pa.int64(), "to_node": pa.int64(), "speed_kmh": pa.int32()})

_HOUR_BIN = "floor(extract(epoch FROM %(at)s::time) / extract(epoch FROM settings.bin))"


def cells(connection: Connection, day: int | None = None, at: time | None = None) -> pa.Table:
    """The measured cells with their roads, of one ISO weekday or time of day if these are given."""
    postgis = postgis_schema(connection).as_string().replace("%", "%%")
    query = f"""
        SELECT road_id, osm_way_id, name, class, speed_limit_kmh, length_m, day, hour_bin,
               to_char(hour_bin * settings.bin, 'HH24:MI'), count, speed_kmh, speed_stddev_kmh,
               {postgis}.ST_AsBinary(geom)
        FROM retrace.tdc JOIN retrace.roads USING (road_id) CROSS JOIN retrace.settings
        WHERE coalesce(day = %(day)s, true) AND coalesce(hour_bin = {_HOUR_BIN}, true)
        ORDER BY road_id, day, hour_bin"""
    return _fetch(connection, query, day, at, CELLS)


def osrm_segments(connection: Connection, day: int, at: time) -> pa.Table:
    """A speed for each pair of OSM nodes on the roads that the fleet has driven, at any time.

    Where this hour is thin, the estimate borrows from others: a router would otherwise prefer the very
    roads that have no data. OSRM closes a segment whose speed is 0, so the least is 1.
    """
    query = f"""
        SELECT osm_node_ids[i], osm_node_ids[i + 1], greatest(1, round(avg(speed_kmh)))::integer
        FROM retrace.tdc_estimate JOIN retrace.roads USING (road_id)
        CROSS JOIN generate_series(1, cardinality(osm_node_ids) - 1) AS i
        WHERE day = %(day)s AND hour_bin = (SELECT {_HOUR_BIN} FROM retrace.settings)::integer
          AND road_id IN (SELECT road_id FROM retrace.tdc) AND speed_kmh IS NOT NULL
        GROUP BY 1, 2 ORDER BY 1, 2"""
    [(from_osm,)] = connection.execute("SELECT bool_or(osm_node_ids IS NOT NULL) FROM retrace.roads")
    if from_osm is False:
        raise RetraceError(
            "the roads have no OSM node ids", "OSRM needs them: use `pg-retrace import-roads`."
        )
    return _fetch(connection, query, day, at, SEGMENTS)


def _fetch(
    connection: Connection, query: str, day: int | None, at: time | None, schema: pa.Schema
) -> pa.Table:
    batches = []
    with connection.transaction(), connection.cursor("retrace_export", binary=True) as cursor:
        cursor.execute(query, {"day": day, "at": at})
        while rows := cursor.fetchmany(ROWS_AT_ONCE):
            batches.append(pa.record_batch(list(zip(*rows, strict=True)), schema))
    if not batches:
        [(learned,)] = connection.execute("SELECT EXISTS (SELECT FROM retrace.tdc)")
        if learned:
            raise RetraceError("the cube has no cell at that day and time", "Leave out --day or --at.")
        raise RetraceError("the cube is empty", "Import roads and fixes, then run `pg-retrace refresh`.")
    return pa.Table.from_batches(batches)
