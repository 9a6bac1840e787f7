"""From a file's own columns to `vehicle_id, ts, lon, lat, speed_kmh, heading_deg` and the rest."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pg_retrace.errors import RetraceError
from pg_retrace.files import names, numbers, points, scalars, times
from pg_retrace.files.options import ReadOptions, SpeedUnit
from pg_retrace.files.spatial import CRS_KEY

FIX_COLUMNS = ["vehicle_id", "ts", "lon", "lat", "speed_kmh", "heading_deg"]
# These follow only where the input has them. Each maps to its part in `names.USUAL`.
OPTIONAL_COLUMNS = {"accuracy_m": "accuracy", "trip_key": "trip"}
KMH = {SpeedUnit.KMH: 1.0, SpeedUnit.MPS: 3.6, SpeedUnit.MPH: 1.609344, SpeedUnit.KNOTS: 1.852}


@dataclass(frozen=True)
class Recognised:
    table: pa.Table  # FIX_COLUMNS in WGS 84, then the other columns. `ts` has no zone if it is local time.
    crs: str  # of the file
    assumptions: list[str]  # to tell the user


def recognise(table: pa.Table, options: ReadOptions, default_vehicle: str) -> Recognised:
    columns = _Columns(table, options)
    ts = columns.time()
    (lon, lat), crs = columns.position()
    vehicle = columns.vehicle()
    nameless = vehicle.is_null() if vehicle is not None else False
    if vehicle is None:
        _check_one_vehicle(ts, lon, lat, table.column_names)
        columns.assumptions.append("No column names a vehicle, so each file is one (see --vehicle).")
        vehicle = pa.repeat(default_vehicle, len(table))
    fix = [vehicle, ts, lon, lat, columns.speed_kmh(), columns.heading_deg()]
    optional = {"accuracy_m": columns.accuracy_m(), "trip_key": columns.trip_key()}
    optional = {name: column for name, column in optional.items() if column is not None}
    carried = names.distinct(columns.unused, taken=[*FIX_COLUMNS, *OPTIONAL_COLUMNS])
    fixes = pa.table(
        [*fix, *optional.values(), *columns.unused.values()], [*FIX_COLUMNS, *optional, *carried]
    )
    # Rows of units or of totals have no time, and either no vehicle and no position, or an impossible one.
    no_fix = pc.and_(ts.is_null(), pc.coalesce(pc.invert(_on_earth(lon, lat)), nameless))
    if pc.any(no_fix).as_py():
        columns.assumptions.append("Rows with neither a time nor a possible position are left out.")
        fixes = fixes.filter(pc.invert(no_fix))
    return Recognised(fixes, crs, columns.assumptions)


def measured_columns(fixes: pa.Table) -> list[str]:
    """Those that the extension reads."""
    return [*FIX_COLUMNS, *(name for name in OPTIONAL_COLUMNS if name in fixes.column_names)]


class _Columns:
    """Hands out each column once. What nothing asked for is carried through."""

    def __init__(self, table: pa.Table, options: ReadOptions) -> None:
        self.table, self.options = table, options
        self.unused = dict(
            zip(names.distinct(table.column_names), map(scalars.plain, table.columns), strict=True)
        )
        self.assumptions: list[str] = []
        # A column that the user named for one part is not up for another.
        self.named: dict[str, str] = {}
        for part in ("vehicle", "time", "lon", "lat", "speed", "heading", "accuracy", "trip"):
            wanted = getattr(options, part)
            if wanted and (name := names.find(part, self.unused, wanted)):
                if name in self.named.values():
                    raise RetraceError(f"column {name!r} is named by two options")
                self.named[part] = name
            elif wanted and not options.where_they_fit:
                raise self._lacks(f"column {wanted!r}", f"Give --{part} one of those.")

    def time(self) -> pa.ChunkedArray:
        name = self._find("time")
        if not name:
            raise self._lacks("times", "A fix needs its time. If a column has it, name that with --time.")
        column = self.unused.pop(name)
        if (date := self._find("date")) and _is_time_of_day(column):
            parts = [self.unused.pop(date).cast(pa.string()), column.cast(pa.string())]
            day = pc.replace_substring_regex(parts[0], r"[ T]00:00:00(\.0+)?$", "")
            column = pc.binary_join_element_wise(day, parts[1], " ")
        ts = times.parse(column, name, self.options)
        return ts.cast(times.INSTANT) if names.plain(name) in names.UTC_TIMES else ts

    def position(self) -> tuple[points.Coordinates, str]:
        lon, lat, geometry = self._find("lon"), self._find("lat"), self._find("geometry")
        stated = None
        # A real geometry is the position even beside lon and lat: it is what a map shows, and edits.
        is_real = geometry and not numbers.is_text(self.unused[geometry]) and "lon" not in self.named
        if geometry and (is_real or not (lon and lat)):
            (x, y), stated = points.from_geometry(self.unused.pop(geometry))
            stated = (self.table.schema.metadata or {}).get(CRS_KEY, b"").decode() or stated
        elif lon and lat:
            x, y = self._coordinate(lon, "east_west", "EW"), self._coordinate(lat, "north_south", "NS")
        else:
            raise self._lacks("positions", "Name their columns with --lon and --lat.")
        fits = not self.options.where_they_fit or not (stated or _in_degrees(x, y))
        crs = (fits and self.options.crs) or stated or points.WGS84
        x, y = points.transform(x, y, crs, points.WGS84)
        if not _in_degrees(x, y):
            example = pa.table({"x": x, "y": y}).drop_null().slice(0, 1).to_pylist()[0]
            raise RetraceError(
                f"positions such as {example['x']}, {example['y']} are not a longitude and a latitude",
                "If they are swapped, name --lon and --lat."
                if _in_degrees(y, x)
                else "Name their coordinate system, as in --crs EPSG:3857.",
            )
        for name, coordinate in ((lon, x), (lat, y)):
            if name in self.unused and _repeats(self.unused[name], coordinate):
                del self.unused[name]
        return (x, y), crs

    def vehicle(self) -> pa.ChunkedArray | None:
        while name := self._find("vehicle"):
            column = self.unused[name]
            if pa.types.is_nested(column.type):
                raise RetraceError(f"column {name!r} holds {column.type}", "Name another with --vehicle.")
            numbers_rows = names.plain(name) in ("id", "objectid", "uid") and _mostly_distinct(column)
            if "vehicle" in self.named or not (numbers_rows or column.null_count == len(column)):
                del self.unused[name]
                ids = scalars.only(pa.table([column], [name]))[name]
                return pc.utf8_trim_whitespace(ids) if numbers.is_text(ids) else ids
            self.named[f"not a vehicle: {name}"] = name
        return None

    def speed_kmh(self) -> pa.ChunkedArray:
        name = self._find("speed")
        if not name:
            return pa.nulls(len(self.table), pa.float64())
        own_unit, given_unit = names.SPEEDS_WITH_UNIT.get(names.plain(name)), self.options.speed_unit
        unit = (own_unit or given_unit) if self.options.where_they_fit else (given_unit or own_unit)
        if not unit:
            self.assumptions.append(f"Column {name!r} is read as km/h (see --speed-unit).")
        return pc.multiply(numbers.parse(self.unused.pop(name), name), KMH[unit or SpeedUnit.KMH])

    def heading_deg(self) -> pa.ChunkedArray:
        name = self._find("heading")
        if name and names.plain(name) == "direction" and "heading" not in self.named:
            # In transit data this is the way along the line: 0 or 1, or a word.
            degrees = pc.match_substring_regex(self.unused[name].cast(pa.string()), r"^\s*\d\d")
            name = name if pc.any(degrees).as_py() else None
        return numbers.parse(self.unused.pop(name), name) if name else pa.nulls(len(self.table), pa.float64())

    def accuracy_m(self) -> pa.ChunkedArray | None:
        name = self._find("accuracy")
        if not name:
            return None
        try:
            metres = numbers.parse(numbers.ungrouped(self.unused[name]), name)
        except RetraceError:
            if "accuracy" in self.named or not names.plain(name).endswith("accuracy"):
                raise
            self.assumptions.append(f"Column {name!r} is not all numbers, so it is only carried through.")
            return None
        if "accuracy" not in self.named and names.plain(name).endswith("accuracy"):
            self.assumptions.append(f"Column {name!r} is read as the position's accuracy in metres.")
        del self.unused[name]
        return metres

    def trip_key(self) -> pa.ChunkedArray | None:
        name = self._find("trip")
        if not name:
            return None
        keys = scalars.only(pa.table([self.unused.pop(name)], [name]))[name]
        return numbers.present(keys) if numbers.is_text(keys) else keys

    def _coordinate(self, name: str, hemisphere_part: str, letters: str) -> pa.ChunkedArray:
        values = numbers.parse(self.unused.pop(name), name)
        if hemisphere := self._find(hemisphere_part):
            side = pc.utf8_upper(numbers.present(self.unused[hemisphere].cast(pa.string())))
            if set(side.drop_null().unique().to_pylist()) <= set(letters):
                del self.unused[hemisphere]
                return pc.if_else(
                    pc.equal(side, letters[1]).fill_null(False), pc.negate(pc.abs(values)), values
                )
        return values

    def _find(self, part: str) -> str | None:
        free = (name for name in self.unused if name not in self.named.values())
        return self.named.get(part) or names.find(part, free)

    def _lacks(self, what: str, hint: str) -> RetraceError:
        return RetraceError(f"it has no {what}; its columns are: {_listed(self.table.column_names)}", hint)


def _listed(columns: list[str]) -> str:
    return ", ".join(repr(name[:60]) for name in columns[:40])


def _is_time_of_day(column: pa.ChunkedArray) -> bool:
    if numbers.is_text(column):
        return bool(pc.any(pc.match_substring_regex(column.drop_null()[:10], r"^\s*\d\d?:\d\d")).as_py())
    return bool(pa.types.is_time(column.type))


def _repeats(column: pa.ChunkedArray, coordinate: pa.ChunkedArray) -> bool:
    return pa.types.is_floating(column.type) and np.allclose(column, coordinate, 0, 1e-7, equal_nan=True)


def _mostly_distinct(column: pa.ChunkedArray) -> bool:
    return len(column.unique()) > len(column) / 2


def _on_earth(lon: pa.ChunkedArray, lat: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.and_(pc.less_equal(pc.abs(lon), 180), pc.less_equal(pc.abs(lat), 90))


def _in_degrees(lon: pa.ChunkedArray, lat: pa.ChunkedArray) -> bool:
    """True of most rows. The odd wild one is the cleaning stage's business."""
    share = pc.mean(_on_earth(lon, lat)).as_py()
    return bool(share is None or share >= 0.5)


def _check_one_vehicle(
    ts: pa.ChunkedArray, lon: pa.ChunkedArray, lat: pa.ChunkedArray, columns: list[str]
) -> None:
    """A fleet that is read as one vehicle would come back as nonsense: it leaps about all the time."""
    fixes = pa.table({"ts": ts.cast(pa.int64()), "lon": lon, "lat": lat}).drop_null().sort_by("ts")
    microseconds, east, north = (np.diff(column.to_numpy()) for column in fixes.columns)
    with np.errstate(invalid="ignore"):
        metres = 111_000 * np.hypot(east * np.cos(np.radians(fixes["lat"].to_numpy()[1:])), north)
    leaps = metres > 200 + 100 * microseconds / 1e6
    if leaps.sum() > max(10, 0.2 * len(leaps)):
        raise RetraceError(
            f"it seems to hold several vehicles, but none of its columns names them: {_listed(columns)}",
            "Name that column with --vehicle.",
        )
