"""Reads fixes from a file, or from a folder or ZIP archive of files."""

import csv
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pg_retrace.errors import RetraceError
from pg_retrace.files import delimited, gpx, nmea, spatial, times, zones
from pg_retrace.files.columns import Recognised, recognise
from pg_retrace.files.options import Format, ReadOptions, RepeatedHour
from pg_retrace.files.packed import Unpacker, uncompressed_name

EXTENSIONS = {
    Format.CSV: [".csv", ".tsv", ".txt"],
    Format.PARQUET: [".parquet", ".geoparquet", ".pq"],
    Format.GPX: [".gpx"],
    Format.GEOJSON: [".geojson", ".json", ".geojsonl"],
    Format.GEOPACKAGE: [".gpkg"],
    Format.NMEA: [".nmea", ".nma", ".txt", ".log"],
    Format.T_DRIVE: [".txt"],
    Format.GEOLIFE: [".plt"],
}
READERS = {  # Parquet is apart, since it unpacks itself.
    Format.CSV: delimited.read,
    Format.GPX: gpx.read,
    Format.GEOJSON: spatial.read_geojson,
    Format.GEOPACKAGE: spatial.read_with_gdal,
    Format.NMEA: nmea.read,
    Format.T_DRIVE: delimited.read_t_drive,
    Format.GEOLIFE: delimited.read_geolife,
}
# These may be anything, so in a folder they count only if nothing else does.
VAGUE_EXTENSIONS = {".txt", ".log", ".json"}
T_DRIVE_ZONE = "Asia/Shanghai"


@dataclass(frozen=True)
class Fixes:
    """What was read. Local times wait for their zone, which may be known only once the roads are."""

    path: Path
    _table: pa.Table
    _is_local: np.ndarray
    crs: str
    assumptions: list[str]

    def __len__(self) -> int:
        return len(self._table)

    @property
    def has_local_times(self) -> bool:
        return bool(self._is_local.any())

    def in_zone(self, zone: str, repeated_hour: RepeatedHour | None = None) -> pa.Table:
        """`vehicle_id, ts, lon, lat, speed_kmh, heading_deg` in UTC and WGS 84, then the other columns."""
        if not self.has_local_times:
            return self._table
        ts = self._table["ts"]
        local = pc.if_else(self._is_local, ts.cast(times.LOCAL), None)
        instants = zones.localize(local, self._table["vehicle_id"], zone, repeated_hour)
        return self._table.set_column(1, "ts", pc.if_else(self._is_local, instants, ts))


def read_fixes(
    path: Path, options: ReadOptions, progress: Callable[[list[Path]], Iterable[Path]] = iter
) -> Fixes:
    unpacker = Unpacker(sum(file.stat().st_size for file in _files_in(path, options)))
    if path.suffix.lower() == ".zip" and not path.is_dir():
        with tempfile.TemporaryDirectory(prefix="pg-retrace-") as folder:
            with _naming(path):
                unpacker.unzip(path, Path(folder))
            return _read(Path(folder), path, options, unpacker, progress)
    return _read(path, path, options, unpacker, progress)


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    """Says in an error which file it is about."""
    try:
        yield
    except RetraceError as error:
        raise RetraceError(f"{file}: {error}", error.hint) from None
    except MemoryError:  # Arrow's is also an ArrowException.
        raise
    except (pa.ArrowException, ValueError, csv.Error) as error:
        hint = "It is damaged, or a column holds something else than its name says."
        raise RetraceError(f"{file} cannot be read: {error}", hint) from None


def _read(
    path: Path,
    shown: Path,
    options: ReadOptions,
    unpacker: Unpacker,
    progress: Callable[[list[Path]], Iterable[Path]],
) -> Fixes:
    parts = []
    for file in progress(_files_in(path, options)):
        within = file.relative_to(path)
        vehicle = uncompressed_name(within if within.name else Path(file.name)).with_suffix("").as_posix()
        with _naming(shown / within):
            parts.append(_read_file(file, options, unpacker, vehicle))
    found = [part for part in parts if part]
    if not found:
        raise RetraceError(f"{shown} holds no fixes", None if parts else "See --format for what can be read.")
    if all(part.table["lon"].null_count == len(part.table) for part in found):
        raise RetraceError(f"{shown} has no position in any row", "There is nothing to restore them from.")
    return _joined(shown, found)


def _read_file(
    path: Path, options: ReadOptions, unpacker: Unpacker, default_vehicle: str
) -> Recognised | None:
    kind = _format(path, options)
    with unpacker.decompressed(path) as plain:
        table = READERS[kind](plain, options) if kind in READERS else spatial.read_parquet(plain, unpacker)
    if not len(table):
        return None
    # A file's name need not be valid UTF-8.
    part = recognise(table, options, default_vehicle.encode(errors="replace").decode())
    if kind == Format.T_DRIVE:
        ts = zones.localize(part.table["ts"], part.table["vehicle_id"], T_DRIVE_ZONE, None)
        return Recognised(part.table.set_column(1, "ts", ts), part.crs, part.assumptions)
    return part


def _extension(path: Path) -> str:
    return uncompressed_name(path).suffix.lower()


def _format(path: Path, options: ReadOptions) -> Format:
    fitting = [kind for kind, extensions in EXTENSIONS.items() if _extension(path) in extensions]
    if options.format and (options.format in fitting or not fitting or not options.where_they_fit):
        return options.format
    if not fitting:
        raise RetraceError("its extension names no known format", f"Give --format: {', '.join(Format)}.")
    return fitting[0]


def _files_in(folder: Path, options: ReadOptions) -> list[Path]:
    def is_hidden(file: Path) -> bool:
        return any(part.startswith((".", "_")) for part in file.relative_to(folder).parts)

    if not folder.is_dir():
        return [folder]
    files = [file for file in sorted(folder.rglob("*")) if file.is_file() and not is_hidden(file)]
    known = {extension for extensions in EXTENSIONS.values() for extension in extensions}
    choices = [set(EXTENSIONS[options.format])] if options.format else []
    if not options.format or options.where_they_fit:
        choices.append(known)
    for extensions in choices:
        for wanted in (extensions - VAGUE_EXTENSIONS, extensions):
            if chosen := [file for file in files if _extension(file) in wanted]:
                return chosen
    return []


def _joined(path: Path, parts: list[Recognised]) -> Fixes:
    is_local = np.repeat([not part.table["ts"].type.tz for part in parts], [len(p.table) for p in parts])
    tables = [part.table.set_column(1, "ts", part.table["ts"].cast(times.INSTANT)) for part in parts]
    types: dict[str, set[pa.DataType]] = {}
    for table in tables:
        for field in table.schema:
            types.setdefault(field.name, set()).add(field.type)
    # A column whose type differs from file to file becomes text.
    mixed = {name for name, kinds in types.items() if len(kinds - {pa.null()}) > 1}
    try:
        tables = [
            table.cast(pa.schema(f.with_type(pa.string()) if f.name in mixed else f for f in table.schema))
            for table in tables
        ]
    except pa.ArrowException:
        raise RetraceError(f"the files disagree on the type of: {', '.join(sorted(mixed))}") from None
    assumptions = list(dict.fromkeys(line for part in parts for line in part.assumptions))
    table = pa.concat_tables(tables, promote_options="default").combine_chunks()
    return Fixes(path, table, is_local, parts[0].crs, assumptions)
