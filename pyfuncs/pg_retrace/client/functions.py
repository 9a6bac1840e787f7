"""The extension's functions as SQLAlchemy expressions, with named and typed results.

The arguments are those of the SQL functions, in the same order.
"""

from collections.abc import Mapping
from datetime import date, timedelta
from typing import Any, Literal

import psycopg
import sqlalchemy as sa
from geoalchemy2 import Geometry
from psycopg import sql
from sqlalchemy.dialects.postgresql.base import PGCompiler
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

Argument = sa.ColumnExpressionArgument[Any]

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
_MATCHED = {
    "ordinal": sa.BigInteger,
    "trip_id": sa.Integer,
    "road_id": sa.BigInteger,
    "osm_way_id": sa.BigInteger,
    "osm_node_ids": sa.ARRAY(sa.BigInteger),
    "source": sa.BigInteger,
    "target": sa.BigInteger,
    "name": sa.Text,
    "bus_only": sa.Boolean,
    "entered_at": _INSTANT,
    "exited_at": _INSTANT,
    "metres": sa.Double,
    "speed_kmh": sa.Double,
    "partial": sa.Boolean,
    "confidence": sa.Double,
    "break_before": sa.Text,
    "geom": Geometry,
}
_JUDGED = {
    "ordinal": sa.BigInteger,
    "ts": _INSTANT,
    "trip_id": sa.Integer,
    "position_verdict": sa.Text,
    "speed_verdict": sa.Text,
}
_VISITED = {
    "place_id": sa.Text,
    "vehicle_id": sa.Text,
    "trip_id": sa.BigInteger,
    "entered_at": _INSTANT,
    "left_at": _INSTANT,
    "stopped_s": sa.Double,
    "source": sa.Text,
}


def restore(
    fixes: sa.SelectBase | str,
    *,
    every: str | timedelta | None = None,
    method: Literal["htb_kf", "tgain"] | None = None,
    model: str = "default",
) -> sa.TableValuedAlias:
    """`fixes` selects vehicle_id, ts, geom and, if it has them, the other columns of a fix."""
    spelled = f"{every.total_seconds()} s" if isinstance(every, timedelta) else every
    interval = sa.cast(sa.literal(spelled, sa.Text), sa.Interval)
    call = sa.func.retrace.restore(_as_text(fixes), interval, method, model)
    return _rows(call, {"vehicle_id": sa.Text, "trip_id": sa.Integer, "fix_id": sa.BigInteger, **_RESTORED})


def visits(
    places: sa.SelectBase | str, first_date: date | None = None, last_date: date | None = None
) -> sa.TableValuedAlias:
    """`places` selects place_id, geom and, if it has one, radius_m."""
    return _rows(sa.func.retrace.visits(_as_text(places), first_date, last_date), _VISITED)


def htb_kf(ts: Argument, geom: Argument, *speed_and_heading: Argument) -> sa.TableValuedAlias:
    """One trajectory, as arrays, with its positions and speeds restored."""
    return _rows(sa.func.retrace.htb_kf(ts, geom, *speed_and_heading), _RESTORED)


def tgain_impute(ts: Argument, geom: Argument, *speed_heading_model: Argument) -> sa.TableValuedAlias:
    """The same without roads, by a TGAIN model."""
    return _rows(sa.func.retrace.tgain_impute(ts, geom, *speed_heading_model), _RESTORED)


def match(ts: Argument, geom: Argument, *speed_and_heading: Argument) -> sa.TableValuedAlias:
    """The roads that one trajectory took."""
    return _rows(sa.func.retrace.match(ts, geom, *speed_and_heading), _MATCHED)


def detect_anomalies(ts: Argument, geom: Argument, *speed_and_heading: Argument) -> sa.TableValuedAlias:
    """A verdict on each position and speed of one trajectory."""
    return _rows(sa.func.retrace.detect_anomalies(ts, geom, *speed_and_heading), _JUDGED)


def htb_restore_velocity(geom: Argument, ts: Argument, *heading: Argument) -> sa.Function[float]:
    """One value: the cube's speed in km/h at that place and time."""
    return sa.func.retrace.htb_restore_velocity(geom, ts, *heading, type_=sa.Double)


def htb_restore_position(
    before_geom: Argument,
    before_ts: Argument,
    after_geom: Argument,
    after_ts: Argument,
    ts: Argument,
    *heading: Argument,
) -> sa.Function[Any]:
    """One value: the position at `ts`, between two known fixes."""
    around = (before_geom, before_ts, after_geom, after_ts)
    return sa.func.retrace.htb_restore_position(*around, ts, *heading, type_=Geometry)


def _rows(call: sa.Function[Any], columns: Mapping[str, Any]) -> sa.TableValuedAlias:
    typed = (sa.column(name, kind) for name, kind in columns.items())
    return call.table_valued(*typed, joins_implicitly=True)


def _as_text(query: sa.SelectBase | str) -> str:
    if isinstance(query, str):
        return query
    # As a subquery, its geometries are not wrapped for the trip to Python.
    everything = sa.select(sa.text("*")).select_from(query.subquery())
    dialect = PGDialect_psycopg(dbapi=psycopg, paramstyle="named")  # type: ignore[no-untyped-call]
    return str(_WithValues(dialect, everything, compile_kwargs={"literal_binds": True}))


class _WithValues(PGCompiler):
    """SQLAlchemy has literals for few types. This converts a value as if to bind it, and quotes that."""

    def render_literal_value(self, value: Any, type_: sa.types.TypeEngine[Any]) -> str:
        kind = type_.dialect_impl(self.dialect)
        convert = kind.bind_processor(self.dialect)
        literal = f"({sql.quote(convert(value) if convert else value)})"
        if kind.render_bind_cast:
            return str(self.render_bind_cast(type_, kind, literal))  # type: ignore[no-untyped-call]
        return literal
