"""GeoDataFrames in and out."""

import warnings
from dataclasses import dataclass
from datetime import time, timedelta
from typing import Any, Literal, Self

import geopandas as gpd
import pandas as pd
import psycopg
import pyarrow as pa
import pyarrow.compute as pc

from pg_retrace.client import cube, load, restore
from pg_retrace.connection import standard_transaction
from pg_retrace.errors import RetraceError
from pg_retrace.files import names, numbers, scalars, zones
from pg_retrace.files.columns import FIX_COLUMNS, KMH, OPTIONAL_COLUMNS
from pg_retrace.files.options import SpeedUnit, checked_zone
from pg_retrace.files.times import INSTANT, LOCAL


@dataclass(frozen=True)
class Columns:
    """Where a frame keeps each part of a fix: in a column or in a level of its index.

    `vehicle=None` says that it is all one vehicle. `ts` falls back on a DatetimeIndex, as MovingPandas
    has. `speed_kmh`, `heading_deg`, `accuracy_m` and `trip` may be absent; the accuracy is by default a
    column of numbers with a usual name. Times without a zone are in `timezone`, by default the
    database's. `lon` and `lat`, in degrees, serve a frame without a geometry.
    """

    vehicle: str | None = "vehicle_id"
    ts: str = "ts"
    speed_kmh: str = "speed_kmh"
    heading_deg: str = "heading_deg"
    timezone: str | None = None
    accuracy_m: str | None = None
    trip: str = "trip_key"
    speed_unit: Literal["km/h", "m/s", "mph", "knots"] = "km/h"
    lon: str = "lon"
    lat: str = "lat"


USUAL = Columns()


class Client:
    """A database with the extension. Give it a DSN, or a psycopg connection that stays yours.

    The server's warnings become Python's, and its errors are psycopg's.
    """

    def __init__(self, database: str | psycopg.Connection[Any] = "") -> None:
        self._owns_connection = isinstance(database, str)
        if isinstance(database, str):
            database = psycopg.connect(database, autocommit=True, client_encoding="UTF8")
        self.connection = database
        self.connection.add_notice_handler(_warn)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.connection.remove_notice_handler(_warn)
        if self._owns_connection:
            self.connection.close()

    def restore(
        self,
        fixes: pd.DataFrame,
        columns: Columns = USUAL,
        *,
        every: str | timedelta | None = None,
        method: Literal["htb_kf", "tgain"] | None = None,
        model: str = "default",
    ) -> gpd.GeoDataFrame:
        """`retrace.restore`. The frame comes back with its own names, CRS, zone, unit and other columns."""
        with standard_transaction(self.connection):
            frame = _Frame(fixes, columns, self.connection)
            request = restore.Request(every, method, model, frame.srid)
            return frame.like_input(restore.restore([self.connection], frame.fixes(), request))

    def load(
        self, fixes: pd.DataFrame, columns: Columns = USUAL, *, table: str = "fixes", append: bool = False
    ) -> None:
        """Puts the fixes into a table and registers it as a source, as `pg-retrace import-fixes` does."""
        with standard_transaction(self.connection):
            frame = _Frame(fixes, columns, self.connection)
        rows = frame.fixes()
        others = frame.others().drop(columns=list(frame.optional.values()), errors="ignore")
        carried = names.distinct(map(str, others), [*FIX_COLUMNS, *OPTIONAL_COLUMNS])
        for name, column in zip(carried, others, strict=True):
            rows = rows.append_column(name, _arrow(others[column]))
        load.load(self.connection, rows, table, append, frame.srid, named=frame.optional)

    def refresh(self) -> None:
        """Learns from whatever is new. It commits as it goes, so the connection must be in autocommit."""
        self.connection.execute("CALL retrace.refresh()")

    def cube(self, day: int | None = None, at: time | None = None) -> gpd.GeoDataFrame:
        """The measured speeds on their roads: all, or of one ISO weekday, or of one local time of day."""
        with standard_transaction(self.connection):
            cells = cube.cells(self.connection, day, at).to_pandas()
        return gpd.GeoDataFrame(cells, geometry=gpd.GeoSeries.from_wkb(cells["geometry"], crs=4326))


class _Frame:
    """Translates between one frame's layout and FIX_COLUMNS."""

    def __init__(self, frame: pd.DataFrame, columns: Columns, connection: psycopg.Connection[Any]) -> None:
        self.kmh = _kmh(columns.speed_unit)
        self.lon_lat = [] if _has_geometry(frame) else [columns.lon, columns.lat]
        if self.lon_lat:
            frame = _with_points(frame, *self.lon_lat)
        self.srid = _srid(frame)
        self.geometry = frame.geometry
        ts = columns.ts
        if ts not in frame and isinstance(frame.index, pd.DatetimeIndex):
            ts = frame.index.name or ts
            frame = frame.rename_axis(ts)
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        self.time_index = levels if ts in levels else []
        self.flat = pd.DataFrame(frame).reset_index(levels or None, drop=not levels).reset_index(drop=True)
        self.names = {"vehicle_id": columns.vehicle, "ts": ts}
        self.names |= {"speed_kmh": columns.speed_kmh, "heading_deg": columns.heading_deg}
        numeric = (name for name in self.flat.select_dtypes("number") if isinstance(name, str))
        accuracy_m = columns.accuracy_m or names.find("accuracy", numeric) or "accuracy_m"
        optional = {"accuracy_m": accuracy_m, "trip_key": columns.trip}
        self.optional = {part: name for part, name in optional.items() if name in self.flat}
        for part, name in (self.names | optional).items():
            may_lack = name is None or (name == part and part not in ("vehicle_id", "ts"))
            if name not in self.flat and not may_lack:
                raise RetraceError(
                    f"the frame has no column {name!r}; it has: {', '.join(map(str, self.flat))}",
                    "Name its columns, as in Columns(vehicle='taxi', ts='seen').",
                )
        if not pd.api.types.is_datetime64_any_dtype(self.flat[ts]):
            raise RetraceError(
                f"column {ts!r} holds {self.flat[ts].dtype}", "Apply pandas.to_datetime to it."
            )
        self.own_zone = self.flat[ts].dt.tz
        self.zone = self.own_zone or checked_zone(columns.timezone) or _database_zone(connection)

    def fixes(self) -> pa.Table:
        def measured(part: str) -> pa.Array:
            name = str((self.names | self.optional)[part])
            absent = pa.nulls(len(self.flat), pa.float64())
            return numbers.parse(_arrow(self.flat[name]), name) if name in self.flat else absent

        name = self.names["vehicle_id"]
        vehicle = _arrow(self.flat[name]) if name else pa.chunked_array([pa.repeat("", len(self.flat))])
        ts = _arrow(self.flat[self.names["ts"]]).cast(INSTANT if self.own_zone else LOCAL, safe=False)
        if not self.own_zone:
            ts = zones.localize(ts, vehicle, self.zone, None)
        try:
            x, y = self.geometry.x.to_numpy(), self.geometry.y.to_numpy()
        except ValueError:
            raise RetraceError("the frame holds other shapes than points", "A row must be one fix.") from None
        speed_kmh = pc.multiply(measured("speed_kmh"), self.kmh)
        fixes = pa.table([vehicle, ts, x, y, speed_kmh, measured("heading_deg")], FIX_COLUMNS)
        if "accuracy_m" in self.optional:
            fixes = fixes.append_column("accuracy_m", measured("accuracy_m"))
        if "trip_key" in self.optional:
            keys = scalars.only(pa.table({"keys": _arrow(self.flat[self.optional["trip_key"]])}))
            fixes = fixes.append_column("trip_key", keys["keys"])
        return fixes

    def others(self) -> pd.DataFrame:
        return self.flat.drop(columns=[*self.names.values(), self.geometry.name], errors="ignore")

    def like_input(self, restored: pa.Table) -> gpd.GeoDataFrame:
        restored = restored.drop_columns(list(self.optional))  # They come back with the others, as they were.
        result = restored.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
        local = result["ts"].dt.tz_convert(self.zone)
        result["ts"] = local if self.own_zone else local.dt.tz_localize(None)
        result["rejected_geom"] = self._points(result.pop("rejected_lon"), result.pop("rejected_lat"))
        lon, lat = result.pop("lon"), result.pop("lat")
        result.insert(2, self.geometry.name, self._points(lon, lat))
        if self.kmh != 1:
            result["speed_kmh"] = self._in_own_unit(result)
        if vehicle := self.names["vehicle_id"]:
            # A row that `every` added follows a given row of its own vehicle.
            result["vehicle_id"] = self.flat[vehicle].array.take(result["ordinal"].ffill().to_numpy(int) - 1)
        else:
            del result["vehicle_id"]
        given = [*self.names.values(), *self.optional.values()]
        # With Columns(vehicle="trip_id"), the result's own trip_id steps aside.
        result.columns = [self.names.get(n, f"restored_{n}" if n in given else n) for n in result]
        if self.lon_lat:
            result[self.lon_lat[0]], result[self.lon_lat[1]] = lon, lat
        others = self.others()
        if restored["ordinal"].null_count:  # or integers would turn into floats
            exact = others.select_dtypes(["integer", "bool"]).convert_dtypes()
            others = others.astype(exact.dtypes)
        others = others.reindex(restored["ordinal"].fill_null(0).to_numpy() - 1).set_axis(result.index)
        others.columns = names.distinct(map(str, others), taken=map(str, result))
        joined = gpd.GeoDataFrame(pd.concat([result, others], axis=1), geometry=self.geometry.name)
        return joined.set_index(self.time_index) if self.time_index else joined

    def _in_own_unit(self, result: pd.DataFrame) -> pd.Series:
        """What was observed is taken from the frame, since converting it twice may change its last digit."""
        speeds, name = result["speed_kmh"] / self.kmh, str(self.names["speed_kmh"])
        if name in self.flat:
            given = numbers.parse(_arrow(self.flat[name]), name).to_numpy()
            observed = result["speed_source"] == "observed"
            speeds[observed] = given[result["ordinal"][observed].to_numpy(int) - 1]
        return speeds

    def _points(self, x: pd.Series, y: pd.Series) -> gpd.GeoSeries:
        known = x.notna()
        return gpd.GeoSeries.from_xy(x[known], y[known], crs=self.geometry.crs).reindex(x.index)


def _kmh(unit: str) -> float:
    if unit not in KMH:
        raise RetraceError(f"{unit!r} is no unit of speed", f"Give one of: {', '.join(KMH)}.")
    return KMH[SpeedUnit(unit)]


def _has_geometry(frame: pd.DataFrame) -> bool:
    if not isinstance(frame, pd.DataFrame):
        raise RetraceError(
            f"expected a GeoDataFrame, not a {type(frame).__name__}",
            "MovingPandas gives one with to_point_gdf().",
        )
    return isinstance(frame, gpd.GeoDataFrame) and frame.active_geometry_name in frame


def _with_points(frame: pd.DataFrame, lon: str, lat: str) -> gpd.GeoDataFrame:
    if lon not in frame or lat not in frame:
        raise RetraceError(
            f"expected a GeoDataFrame, or columns {lon!r} and {lat!r}; it has: {', '.join(map(str, frame))}",
            "Name them, as in Columns(lon='longitude', lat='latitude').",
        )
    x, y = (numbers.parse(_arrow(frame[name]), name).to_numpy() for name in (lon, lat))
    [name] = names.distinct(["geometry"], taken=map(str, frame))
    rest = pd.DataFrame(frame).drop(columns=[lon, lat])
    return gpd.GeoDataFrame(rest.assign(**{name: gpd.points_from_xy(x, y, crs=4326)}), geometry=name)


def _srid(frame: gpd.GeoDataFrame) -> int:
    if not frame.crs:
        raise RetraceError("the frame has no CRS", "Say what it is in, as in frame.set_crs(4326).")
    srid = 4326 if frame.crs.equals(4326, ignore_axis_order=True) else frame.crs.to_epsg()
    if srid is None:
        raise RetraceError("the frame's CRS has no EPSG code", "Convert it, as in frame.to_crs(4326).")
    return int(srid)


def _arrow(column: pd.Series) -> pa.ChunkedArray:
    try:
        values = pa.table({"values": column})["values"]
    except pa.ArrowException:  # objects of mixed or unknown types
        values = pa.chunked_array(
            [pa.array(column.astype(object).map(str, na_action="ignore"), from_pandas=True)]
        )
    return scalars.plain(values)


def _database_zone(connection: psycopg.Connection[Any]) -> str:
    [(zone,)] = connection.execute("SELECT timezone FROM retrace.settings")
    return str(zone)


def _warn(notice: psycopg.errors.Diagnostic) -> None:
    if notice.severity_nonlocalized == "WARNING":
        warnings.warn(f"{notice.message_primary} {notice.message_hint or ''}".strip(), stacklevel=1)
