"""Puts the simulated town and its fleet into a database."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from psycopg import sql

from pg_retrace.admin.roads import RoadImport, import_roads
from pg_retrace.client import transfer
from pg_retrace.connection import Connection, postgis_schema
from pg_retrace.files import points
from pg_retrace.simulate.fleet import Drive
from pg_retrace.simulate.town import Town


def load_town(dsn: str, town: Town) -> RoadImport:
    with tempfile.TemporaryDirectory() as directory:
        return import_roads(dsn, town.write_osm(Path(directory) / "town.osm"))


def load_drive(connection: Connection, table: str, drive: Drive) -> None:
    """Appends to `table`, which is created if need be. A standing vehicle's heading is NaN."""
    rows = pa.table(
        {
            "vehicle_id": pa.array(drive.vehicle, pa.int32()),
            "ts": pa.array(np.rint(drive.t * 1e6).astype(np.int64), transfer.TIMESTAMPTZ),
            "geom": points.to_wkb(pa.array(drive.lon), pa.array(drive.lat)),
            "speed_kmh": drive.speed_kmh,
            "heading_deg": drive.heading_deg,
        }
    )
    target = sql.Identifier(table)
    columns = transfer.column_definitions(rows.schema, postgis_schema(connection), 4326)
    with connection.transaction():
        connection.execute(sql.SQL("CREATE TABLE IF NOT EXISTS {} ({})").format(target, columns))
        transfer.copy_in(connection, target, rows.schema, rows.to_batches(50_000))
