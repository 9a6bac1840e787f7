"""Puts the simulated town and its fleet into a database."""

import struct
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import psycopg
from psycopg import sql

from pg_retrace.admin.roads import RoadImport, import_roads
from pg_retrace.simulate.fleet import Drive
from pg_retrace.simulate.town import Town

POSTGRES_EPOCH_S = 946_684_800
POINT_4326 = np.void(struct.pack(">BII", 0, 0x20000001, 4326))  # the head of a big-endian EWKB point
POINT = [("head", "V9"), ("lon", ">f8"), ("lat", ">f8")]
FIELDS = {"vehicle_id": ">i4", "ts": ">i8", "geom": POINT, "speed_kmh": ">f8", "heading_deg": ">f8"}
COPY_HEAD, COPY_TAIL = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"


def load_town(dsn: str, town: Town) -> RoadImport:
    with tempfile.TemporaryDirectory() as directory:
        return import_roads(dsn, town.write_osm(Path(directory) / "town.osm"))


def load_drive(connection: psycopg.Connection[Any], table: str, drive: Drive) -> None:
    """Appends to `table` (vehicle_id, ts, geom, speed_kmh, heading_deg), which is created if need be.

    The rows all have one size, so numpy lays out the whole binary COPY. A standing vehicle's heading is NaN.
    """
    fields = [(name, [("size", ">i4"), ("value", kind)]) for name, kind in FIELDS.items()]
    rows = np.empty(len(drive.t), [("fields", ">i2"), *fields])
    rows["fields"] = len(FIELDS)
    for name in FIELDS:
        rows[name]["size"] = rows[name]["value"].itemsize
    rows["vehicle_id"]["value"] = drive.vehicle
    rows["ts"]["value"] = np.round((drive.t - POSTGRES_EPOCH_S) * 1e6)
    point = rows["geom"]["value"]
    point["head"], point["lon"], point["lat"] = POINT_4326, drive.lon, drive.lat
    rows["speed_kmh"]["value"] = drive.speed_kmh
    rows["heading_deg"]["value"] = drive.heading_deg

    target = sql.Identifier(table)
    connection.execute(
        sql.SQL(
            "CREATE TABLE IF NOT EXISTS {} (vehicle_id int, ts timestamptz, geom geometry(Point, 4326),"
            " speed_kmh float8, heading_deg float8)"
        ).format(target)
    )
    columns = sql.SQL(", ").join(map(sql.Identifier, FIELDS))
    statement = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT binary)").format(target, columns)
    with connection.cursor().copy(statement) as copy:
        copy.write(COPY_HEAD + rows.tobytes() + COPY_TAIL)
