"""GeoAlchemy2 models of the public tables and views, for queries. The extension creates and fills them."""

import datetime as dt
from typing import Any, ClassVar

from geoalchemy2 import Geometry, WKBElement
from sqlalchemy import BigInteger, DateTime, Double, ForeignKey, MetaData, Text
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship


class Base(DeclarativeBase):
    metadata = MetaData(schema="retrace")
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        int: BigInteger,
        float: Double,
        str: Text,
        dt.datetime: DateTime(timezone=True),
        list[int]: ARRAY(BigInteger),
    }


class Road(Base):
    """A directed segment between two junctions."""

    __tablename__ = "roads"

    road_id: Mapped[int] = mapped_column(primary_key=True)
    osm_way_id: Mapped[int | None]
    osm_node_ids: Mapped[list[int] | None]
    source: Mapped[int]
    target: Mapped[int]
    road_class: Mapped[str | None] = mapped_column("class")
    name: Mapped[str | None]
    speed_limit_kmh: Mapped[float | None]
    length_m: Mapped[float]
    bus_only: Mapped[bool]
    roundabout: Mapped[bool]
    tunnel: Mapped[bool]
    bridge: Mapped[bool]
    geom: Mapped[WKBElement] = mapped_column(Geometry("LINESTRING", srid=4326))


class _Cell:
    road_id: Mapped[int] = mapped_column(ForeignKey(Road.road_id), primary_key=True, sort_order=-2)
    hour_bin: Mapped[int] = mapped_column(primary_key=True)
    count: Mapped[int]
    speed_kmh: Mapped[float]


class _MeasuredCell(_Cell):
    speed_stddev_kmh: Mapped[float | None]
    metres: Mapped[float]
    seconds: Mapped[float]


class Tdc(_MeasuredCell, Base):
    """The cube: a road's measured speed by ISO weekday and hour bin."""

    __tablename__ = "tdc"

    day: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)
    road: Mapped[Road] = relationship(viewonly=True)


class TdcDaily(_MeasuredCell, Base):
    """The same by local date."""

    __tablename__ = "tdc_daily"

    date: Mapped[dt.date] = mapped_column(primary_key=True, sort_order=-1)
    road: Mapped[Road] = relationship(viewonly=True)


class TdcEstimate(_Cell, Base):
    """A speed for every road and hour bin, and the level of the cube that it comes from."""

    __tablename__ = "tdc_estimate"

    day: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)
    level: Mapped[str]
    road: Mapped[Road] = relationship(viewonly=True)


class Trip(Base):
    """What a vehicle drove between two parkings, or under one of the source's trip keys."""

    __tablename__ = "trips"

    trip_id: Mapped[int] = mapped_column(primary_key=True)
    source: Mapped[str]
    vehicle_id: Mapped[str]
    date: Mapped[dt.date]
    started_at: Mapped[dt.datetime]
    ended_at: Mapped[dt.datetime]
    local_start: Mapped[dt.datetime] = mapped_column(DateTime)
    local_end: Mapped[dt.datetime] = mapped_column(DateTime)
    duration_s: Mapped[float]
    metres: Mapped[float]
    speed_kmh: Mapped[float | None]
    stops: Mapped[int]
    stopped_s: Mapped[float]
    fixes: Mapped[int]
    start_lon: Mapped[float]
    start_lat: Mapped[float]
    end_lon: Mapped[float]
    end_lat: Mapped[float]
    trip_key: Mapped[str | None]
    bridged_metres: Mapped[float]


class Stop(Base):
    """A vehicle standing for 30 seconds or more. Between trips it has no `trip`."""

    __tablename__ = "stops"

    stop_id: Mapped[int] = mapped_column(primary_key=True)
    source: Mapped[str]
    vehicle_id: Mapped[str]
    trip_id: Mapped[int | None] = mapped_column(ForeignKey(Trip.trip_id))
    arrived_at: Mapped[dt.datetime]
    departed_at: Mapped[dt.datetime]
    duration_s: Mapped[float]
    parked: Mapped[bool]
    inferred: Mapped[bool]
    geom: Mapped[WKBElement] = mapped_column(Geometry("POINT", srid=4326))
    trip: Mapped[Trip | None] = relationship(viewonly=True)


class Traversal(Base):
    """A vehicle passing a road."""

    __tablename__ = "traversals"

    trip_id: Mapped[int] = mapped_column(primary_key=True)
    ordinal: Mapped[int] = mapped_column(primary_key=True)
    source_id: Mapped[int]
    vehicle_id: Mapped[str]
    road_id: Mapped[int] = mapped_column(ForeignKey(Road.road_id))
    entered_at: Mapped[dt.datetime]
    exited_at: Mapped[dt.datetime]
    metres: Mapped[float]
    seconds: Mapped[float]
    speed_kmh: Mapped[float | None]
    partial: Mapped[bool]
    weight: Mapped[float]
    road: Mapped[Road] = relationship(viewonly=True)
