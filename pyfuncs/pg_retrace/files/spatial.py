"""Parquet, GeoParquet, and what GDAL reads. Points come back as WKB in a column `geometry`."""

import json
import warnings
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from pg_retrace.errors import RetraceError
from pg_retrace.files import names
from pg_retrace.files.options import ReadOptions
from pg_retrace.files.packed import Unpacker

CRS_KEY = b"crs"  # in the table's metadata, where the file states a coordinate system


def read_parquet(path: Path, unpacker: Unpacker) -> pa.Table:
    content = path.read_bytes()
    try:
        unpacker.count_parquet(content)
        table = pyarrow.parquet.ParquetFile(pa.BufferReader(content)).read()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        raise RetraceError(f"it is not sound Parquet: {error}", "Is it cut short or misnamed?") from None
    table = table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])
    if b"geo" not in (table.schema.metadata or {}):
        return table.replace_schema_metadata()
    geo = json.loads(table.schema.metadata[b"geo"])
    column = geo["primary_column"]
    crs = geo["columns"][column].get("crs")
    return _with_geometry(table, column, json.dumps(crs) if isinstance(crs, dict) else crs)


def read_geojson(path: Path, options: ReadOptions) -> pa.Table:
    """GDAL skips a malformed feature without a word, so they are counted."""
    table = read_with_gdal(path, options)
    with suppress(ValueError):  # a feature to a line, or laxer than JSON
        features = json.loads(path.read_bytes(), object_hook=lambda members: members.get("features"))
        if isinstance(features, list) and len(features) > len(table):
            raise RetraceError(
                f"only {len(table)} of its {len(features)} features are valid GeoJSON",
                'Each must have "type": "Feature".',
            )
    return table


def read_with_gdal(path: Path, options: ReadOptions) -> pa.Table:
    import pyogrio

    source = path.resolve()
    try:
        with warnings.catch_warnings(action="ignore"):
            layers = dict(pyogrio.list_layers(source))
            about, table = pyogrio.read_arrow(source, layer=_layer(layers, options), datetime_as_string=True)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, OSError, ValueError) as error:
        raise RetraceError(f"GDAL cannot read it: {error}", "Is it cut short or misnamed?") from None
    if about["geometry_type"] is None:
        return table
    # GeoPackage has a placeholder for "not stated".
    crs = None if "Undefined" in (about["crs"] or "") else about["crs"]
    return _with_geometry(table, about["geometry_name"] or "wkb_geometry", crs)


def _layer(geometry_types: dict[str, str | None], options: ReadOptions) -> str:
    if options.layer in geometry_types:
        return str(options.layer)
    points = [name for name, kind in geometry_types.items() if (kind or "").startswith("Point")]
    candidates = points or list(geometry_types)
    if len(candidates) == 1 and (not options.layer or options.where_they_fit):
        return candidates[0]
    raise RetraceError(f"its layers are: {', '.join(geometry_types)}", "Choose one with --layer.")


def _with_geometry(table: pa.Table, column: str, crs: str | None) -> pa.Table:
    others = table.drop_columns([column])
    others = others.rename_columns(names.distinct(others.column_names, taken=["geometry"]))
    geometry = table[column].combine_chunks()
    if isinstance(geometry, pa.ExtensionArray):
        geometry = geometry.storage
    return others.append_column("geometry", geometry).replace_schema_metadata({CRS_KEY: crs} if crs else None)
