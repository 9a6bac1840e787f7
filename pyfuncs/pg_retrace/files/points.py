"""Points as coordinates and as WKB, and their coordinate systems."""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pg_retrace.errors import RetraceError
from pg_retrace.files import numbers

if TYPE_CHECKING:
    from pyproj import Transformer

WGS84 = "EPSG:4326"
WKB_POINT = np.dtype([("little_endian", "u1"), ("type", "<u4"), ("x", "<f8"), ("y", "<f8")])

Coordinates = tuple[pa.ChunkedArray, pa.ChunkedArray]


def to_wkb(x: pa.ChunkedArray, y: pa.ChunkedArray) -> pa.Array:
    """Null where a coordinate is. Shapely would build an object for each point, at ten times the cost."""
    points = np.empty(len(x), WKB_POINT)
    points["little_endian"], points["type"], points["x"], points["y"] = 1, 1, x.to_numpy(), y.to_numpy()
    packed = pa.Array.from_buffers(pa.binary(WKB_POINT.itemsize), len(x), [None, pa.py_buffer(points)])
    return pc.if_else(np.isfinite(points["x"] + points["y"]), packed.cast(pa.binary()), None)


def from_geometry(column: pa.ChunkedArray) -> tuple[Coordinates, str | None]:
    """The coordinates in WKB, hexadecimal WKB, WKT or GeoArrow points, and the system that EWKB states."""
    import shapely

    if pa.types.is_struct(column.type) and column.type.names[:2] == ["x", "y"]:
        return (column.flatten()[0], column.flatten()[1]), None
    values = (numbers.present(column) if numbers.is_text(column) else column).to_numpy()
    is_wkt = numbers.is_text(column) and pc.any(pc.match_substring(column, "(")).as_py()
    try:
        shapes = shapely.from_wkt(values) if is_wkt else shapely.from_wkb(values)
    except (shapely.errors.ShapelyError, TypeError) as error:
        raise RetraceError(f"its geometry cannot be read: {error}", "Name --lon and --lat instead.") from None
    shapes[shapely.is_empty(shapes)] = None
    if (others := shapes[shapely.get_type_id(shapes) > shapely.GeometryType.POINT]).size:
        raise RetraceError(f"it holds a {others[0].geom_type}", "Each fix must be a point, with its time.")
    srid = shapely.get_srid(shapes).max(initial=0)
    return (_column(shapely.get_x(shapes)), _column(shapely.get_y(shapes))), f"EPSG:{srid}" if srid else None


def transform(x: pa.ChunkedArray, y: pa.ChunkedArray, source: str, target: str) -> Coordinates:
    if source == target:
        return x, y
    new_x, new_y = _transformer(source, target).transform(x.to_numpy(), y.to_numpy())
    known = np.isfinite(new_x + new_y)
    return _column(np.where(known, new_x, np.nan)), _column(np.where(known, new_y, np.nan))


@cache
def _transformer(source: str, target: str) -> "Transformer":
    import pyproj

    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise RetraceError(f"unusable coordinate system: {error}", "Name one like --crs EPSG:3857.") from None


def _column(values: np.ndarray) -> pa.ChunkedArray:
    return pa.chunked_array([pa.array(values, from_pandas=True)])
