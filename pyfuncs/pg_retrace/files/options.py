"""What a user can say about a file of fixes, where the file does not say it itself."""

from dataclasses import dataclass
from enum import StrEnum
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pg_retrace.errors import RetraceError


class Format(StrEnum):
    CSV = "csv"
    PARQUET = "parquet"
    GPX = "gpx"
    GEOJSON = "geojson"
    GEOPACKAGE = "gpkg"
    NMEA = "nmea"
    T_DRIVE = "t-drive"
    GEOLIFE = "geolife"


class SpeedUnit(StrEnum):
    KMH = "km/h"
    MPS = "m/s"
    MPH = "mph"
    KNOTS = "knots"


class TimeUnit(StrEnum):
    SECONDS = "s"
    MILLISECONDS = "ms"
    MICROSECONDS = "us"
    NANOSECONDS = "ns"
    SPREADSHEET = "spreadsheet"


class DateOrder(StrEnum):
    DMY = "dmy"
    MDY = "mdy"
    YMD = "ymd"


class RepeatedHour(StrEnum):
    EARLIER = "earlier"
    LATER = "later"


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the command line's option of the same name."""

    vehicle: str | None = None
    time: str | None = None
    lon: str | None = None
    lat: str | None = None
    speed: str | None = None
    heading: str | None = None
    accuracy: str | None = None
    trip: str | None = None
    speed_unit: SpeedUnit | None = None
    time_unit: TimeUnit | None = None
    date_order: DateOrder | None = None
    repeated_hour: RepeatedHour | None = None
    crs: str | None = None
    format: Format | None = None
    columns: str | None = None
    encoding: str = "utf-8"
    layer: str | None = None
    # Set for a second file, which may be laid out like the first or in the usual way.
    where_they_fit: bool = False


def checked_zone(name: str | None) -> str | None:
    try:
        return name and ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise RetraceError(f"{name!r} is no time zone", "Give a name such as Europe/Berlin or UTC.") from None
