"""The extension's functions as SQLAlchemy expressions, with named and typed results."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Literal

import sqlalchemy as sa
from geoalchemy2 import Geometry
from sqlalchemy.dialects.postgresql.base import PGDialect

Value = sa.ColumnExpressionArgument[Any]

_INSTANT = sa.DateTime(timezone=True)
_RESTORED = {
    "ordinal": sa.BigInteger,
    "ts": _INSTANT,
    "geom": Geometry,
    "speed_kmh": sa.Double,
    "heading_deg": sa.Double,
    "road_id": sa.BigInteger,
    "position_source": sa.Text,
    "speed_source": sa.Text,
    "radius_m": sa.Double,
    "rejected_geom": Geometry,
    "rejected_speed_kmh": sa.Double,
}


def restore(
    fixes: sa.Select[Any] | str,
    *,
    every: str | timedelta | None = None,
    method: Literal["htb_kf", "tgain"] | None = None,
    model: str = "default",
) -> sa.TableValuedAlias:
    """`fixes` selects vehicle_id, ts, geom and, if it has them, speed_kmh, heading_deg and fix_id."""
    clock = f"{every.total_seconds()} s" if isinstance(every, timedelta) else every
    call = sa.func.retrace.restore(
        _as_text(fixes), sa.cast(sa.literal(clock, sa.Text), sa.Interval), method, model
    )
    return _rows(call, {"vehicle_id": sa.Text, "trip_id": sa.Integer, "fix_id": sa.BigInteger, **_RESTORED})


def htb_kf(
    ts: Value, geom: Value, speed_kmh: Value | None = None, heading_deg: Value | None = None
) -> sa.TableValuedAlias:
    """One trajectory, as arrays, with its positions and speeds restored."""
    return _rows(sa.func.retrace.htb_kf(ts, geom, speed_kmh, heading_deg), _RESTORED)


def _rows(call: sa.Function[Any], columns: Mapping[str, Any]) -> sa.TableValuedAlias:
    typed = (sa.column(name, kind) for name, kind in columns.items())
    return call.table_valued(*typed, joins_implicitly=True)


def _as_text(query: sa.Select[Any] | str) -> str:
    if isinstance(query, str):
        return query
    # As a subquery, its geometries are not wrapped for the trip to Python.
    everything = sa.select(sa.text("*")).select_from(query.subquery())
    dialect = PGDialect(paramstyle="named")  # type: ignore[no-untyped-call]
    return str(everything.compile(dialect=dialect, compile_kwargs={"literal_binds": True}))
