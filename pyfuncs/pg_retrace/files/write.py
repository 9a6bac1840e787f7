"""Writes a table as the file that its extension names, whole or not at all."""

import json
import os
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from pg_retrace.errors import RetraceError
from pg_retrace.files import names, numbers, points, scalars
from pg_retrace.files.draft import replacing

CSV = [".csv", ".csv.gz", ".tsv"]
PARQUET = [".parquet", ".geoparquet"]
GDAL_DRIVERS = {".geojson": "GeoJSON", ".gpkg": "GPKG"}
FEATURE_EXTENSIONS = [*PARQUET, *GDAL_DRIVERS]
FIX_EXTENSIONS = [*CSV, *FEATURE_EXTENSIONS, ".gpx"]
ROWS_AT_ONCE = 100_000


def check_target(path: Path, extensions: Collection[str]) -> None:
    """Call this before the work, so that a slip in the name does not cost the result."""
    if _extension(path) not in extensions:
        raise RetraceError(f"cannot tell what to write in {path}", f"End it in: {', '.join(extensions)}.")
    if path.is_dir() or not os.access(path.resolve().parent, os.W_OK | os.X_OK):
        raise RetraceError(f"cannot write {path}", "Name a file in a folder that exists and is writable.")


def write_fixes(fixes: pa.Table, path: Path, crs: str = points.WGS84) -> None:
    """`fixes` has `lon` and `lat`. Formats with a geometry get one too, in `crs` where they allow that."""
    extension = _extension(path)
    if extension in CSV:
        write_csv(fixes, path)
        return
    # A vehicle's id is a name, whatever it looks like.
    typed = [fixes[n] if n == "vehicle_id" else numbers.where_they_are(fixes[n]) for n in fixes.column_names]
    fixes = pa.table(typed, names.distinct(fixes.column_names, taken=["geometry"]))
    if extension == ".gpx":
        _write_gpx(fixes, path)
        return
    crs = points.WGS84 if extension == ".geojson" else crs
    geometry = points.to_wkb(*points.transform(fixes["lon"], fixes["lat"], points.WGS84, crs))
    write_features(fixes.append_column("geometry", geometry), path, "Point", crs)


def write_features(table: pa.Table, path: Path, geometry_type: str, crs: str = points.WGS84) -> None:
    """`table` has WKB in its column `geometry`."""
    if _extension(path) in PARQUET:
        _write_geoparquet(table, path, geometry_type, crs)
    elif _extension(path) == ".gpkg":
        # A GeoPackage numbers its rows in `fid`, and would take a column of that name for it.
        table = table.rename_columns(names.distinct(table.column_names, taken=["fid", "geom"]))
        layer = path.stem if path.stem[:1].isalpha() and not path.stem.startswith("gpkg") else "features"
        _write_with_gdal(table, path, geometry_type, crs, layer)
    else:
        _write_with_gdal(table, path, geometry_type, crs, path.stem)


def write_csv(table: pa.Table, path: Path, header: bool = True) -> None:
    column_names = _as_text_in_spreadsheets(pa.array(table.column_names)).to_pylist()
    separator = "\t" if _extension(path) == ".tsv" else ","
    compression = "gzip" if _extension(path) == ".csv.gz" else None
    with replacing(path) as draft, pa.output_stream(draft.open("wb"), compression=compression) as stream:
        for start in range(0, max(len(table), 1), ROWS_AT_ONCE):
            rows = scalars.only(table.slice(start, ROWS_AT_ONCE))
            options = pyarrow.csv.WriteOptions(include_header=header and start == 0, delimiter=separator)
            pyarrow.csv.write_csv(pa.table(list(map(_for_csv, rows.columns)), column_names), stream, options)


def _for_csv(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_timestamp(column.type) and column.type.tz:
        # ISO 8601 in UTC. Arrow's own way with zones is ten times slower.
        text = column.cast(pa.timestamp("us"), safe=False).cast(pa.string())
        seconds = pc.ascii_rtrim(pc.ascii_rtrim(pc.binary_replace_slice(text, 10, 11, "T"), "0"), ".")
        return pc.binary_join_element_wise(seconds, "Z", "")
    return _as_text_in_spreadsheets(column) if numbers.is_text(column) else column


def _as_text_in_spreadsheets(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Puts an apostrophe before what a spreadsheet would run as a formula."""
    formula = r"^\s*[=+\-@]"
    if not pc.any(pc.match_substring_regex(text.unique(), formula)).as_py():
        return text
    defused = pc.replace_substring_regex(text, f"({formula})", r"'\1", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(pc.utf8_trim_whitespace(text), numbers.NUMBER), text, defused)


def _write_geoparquet(table: pa.Table, path: Path, geometry_type: str, crs: str) -> None:
    column: dict[str, object] = {"encoding": "WKB", "geometry_types": [geometry_type]}
    if crs != points.WGS84:  # which is the format's default
        import pyproj

        column["crs"] = pyproj.CRS(crs).to_json_dict()
    geo = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}}
    repetitive = [name for name in table.column_names if numbers.is_text(table[name])]
    with replacing(path) as draft, draft.open("wb") as file:
        table = table.replace_schema_metadata({"geo": json.dumps(geo)})
        pyarrow.parquet.write_table(table, file, compression="zstd", use_dictionary=repetitive)


def _write_gpx(fixes: pa.Table, path: Path) -> None:
    """A track for each vehicle, a segment for each trip. GPX has no place for a row without a position."""
    import geopandas
    import pandas

    fixes = fixes.filter(pc.and_(pc.is_finite(fixes["lon"]), pc.less_equal(pc.abs(fixes["lat"]), 90)))
    vehicle = fixes["vehicle_id"].cast(pa.string()).fill_null("")
    track = vehicle.combine_chunks().dictionary_encode().indices
    trip = fixes["trip_id"].fill_null(-1).to_numpy()
    gpx_columns = {
        "track_fid": track,
        "track_seg_id": pa.array(np.cumsum(np.diff(trip, prepend=trip[:1]) != 0), pa.int32()),
        "track_name": vehicle,
        "time": fixes["ts"],
        "geometry": points.to_wkb(fixes["lon"], fixes["lat"]),
    }
    others = scalars.only(fixes.drop_columns(["ts", "lon", "lat"]))
    tags = [re.sub(r"\W+|^(?=\d)", "_", name) for name in others.column_names]
    table = pa.table([*gpx_columns.values(), *others.columns], names.distinct([*gpx_columns, *tags]))
    # GDAL's GPX driver takes no Arrow.
    frame = table.to_pandas(types_mapper={pa.int64(): pandas.Int64Dtype()}.get)
    frame = geopandas.GeoDataFrame(frame, geometry=geopandas.GeoSeries.from_wkb(frame.pop("geometry")))
    with _through_gdal(path, "track_points") as draft:
        frame.to_file(draft, driver="GPX", layer="track_points", GPX_USE_EXTENSIONS="YES")


def _write_with_gdal(table: pa.Table, path: Path, geometry_type: str, crs: str, layer: str) -> None:
    import pyogrio

    table = scalars.only(table.drop_columns(["geometry"])).append_column("geometry", table["geometry"])
    with _through_gdal(path, layer) as draft:
        driver = GDAL_DRIVERS[_extension(path)]
        # Debian 12's GDAL warns of a newer GeoPackage.
        options = {"VERSION": "1.2"} if driver == "GPKG" else {}
        pyogrio.write_arrow(
            table, draft, layer, driver, "geometry", geometry_type, crs, dataset_options=options
        )


@contextmanager
def _through_gdal(path: Path, layer: str) -> Iterator[Path]:
    import pyogrio

    with replacing(path) as draft, warnings.catch_warnings(action="ignore"):
        try:
            yield draft
            # GDAL does not report a disk that fills up under its text formats, so read it back.
            pyogrio.read_info(draft, layer=layer, force_feature_count=True)
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, OSError) as error:
            raise RetraceError(f"GDAL could not write {path}: {error}") from None


def _extension(path: Path) -> str:
    return ".csv.gz" if path.name.lower().endswith(".csv.gz") else path.suffix.lower()
