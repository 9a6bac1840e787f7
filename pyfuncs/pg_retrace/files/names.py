"""The names under which people keep each part of a fix, likeliest first."""

import re
from collections.abc import Iterable

from pg_retrace.errors import LimitError
from pg_retrace.files.options import SpeedUnit

MOST_COLUMNS = 1600  # as in PostgreSQL

_SPEED_SUFFIXES = {
    SpeedUnit.KMH: ["kmh", "kph", "kmph", "kmhr"],
    SpeedUnit.MPS: ["mps", "ms", "msec"],
    SpeedUnit.MPH: ["mph"],
    SpeedUnit.KNOTS: ["knots", "kn", "kt", "kts"],
}
SPEEDS_WITH_UNIT = {
    stem + suffix: unit
    for unit, suffixes in _SPEED_SUFFIXES.items()
    for suffix in suffixes
    for stem in ("speed", "velocity", "gpsspeed")
} | {"sog": SpeedUnit.KNOTS}

_MOVERS = ("vehicle", "veh", "taxi", "bus", "truck", "car", "device", "unit", "asset", "tracker", "user")
# These name a time zone too, so their values are not local times.
UTC_TIMES = ["timestamputc", "datetimeutc", "timeutc", "utctimestamp", "utcdatetime", "utctime", "utc"]

USUAL = {
    "vehicle": [
        *(mover + suffix for mover in _MOVERS for suffix in ("id", "", "no", "number", "name")),
        *("imei", "mmsi", "vin", "plate", "licenseplate", "registration", "driverid", "objectid", "uid"),
        *("trajectoryid", "trajid", "trackid", "tripid", "id"),
    ],
    "time": [
        *("ts", "timestamp", "datetime", *UTC_TIMES, "gpstime", "fixtime", "time", "localtime"),
        *("recordedat", "basedatetime", "epoch", "unixtime", "timestampms", "seen", "t", "date"),
    ],
    "date": ["date", "utcdate", "dateutc", "gpsdate", "localdate", "day"],
    "lon": ["lon", "longitude", "lng", "long", "londeg", "longitudedeg", "gpslon", "gpslongitude", "x"],
    "lat": ["lat", "latitude", "latdeg", "latitudedeg", "gpslat", "gpslatitude", "y"],
    "geometry": ["geometry", "geom", "thegeom", "wkt", "wkb"],
    "east_west": ["ew"],
    "north_south": ["ns"],
    "speed": [*SPEEDS_WITH_UNIT, "speed", "velocity", "gpsspeed", "spd"],
    "heading": ["headingdeg", "heading", "bearing", "course", "cog", "azimuth", "direction"],
    # Not `acc`, which to many trackers is the ignition, nor `hAcc`, which u-blox counts in millimetres.
    "accuracy": [
        stem + suffix
        for suffix in ("m", "meters", "metres", "")
        for stem in (
            "accuracy",
            *(kind + "accuracy" for kind in ("horizontal", "gps", "location", "position")),
        )
    ],
    "trip": ["tripkey"],  # Not `trip_id`, which is what restore writes.
}


def plain(name: str) -> str:
    """`Vehicle ID`, `vehicleId` and `vehicle_id` are one name."""
    return re.sub(r"[\W_]+", "", name).casefold()


def find(part: str, among: Iterable[str], named: str | None = None) -> str | None:
    """The column that the user `named`, or else the one with the likeliest name for that part of a fix."""
    columns = list(among)
    if named in columns:
        return named
    by_plain_name = {plain(column): column for column in reversed(columns)}
    wanted = [plain(named)] if named else USUAL[part]
    return next((by_plain_name[name] for name in wanted if name in by_plain_name), None)


def check_count(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise LimitError(f"it has {columns:,} columns, and the limit is {MOST_COLUMNS:,}")


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Renames what would collide, in any letter case: `trip_id` becomes `input_trip_id`."""
    seen = {name.casefold() for name in taken}
    result = []
    for name in names:
        while name.casefold() in seen:
            name = f"input_{name}"
        seen.add(name.casefold())
        result.append(name)
    return result
