"""Small maps and drives that can be worked out by hand. Places are metres east and north of an origin.

streets = Streets.grid(3, 3)                      # two-way streets, 200 m blocks
streets.way([(0, 0), (-500, 0)], highway="motorway", tunnel="yes")
streets.load(db)
trace = drive([(0, 0), (400, 0), (400, 400)])     # 40 km/h, a fix every 5 s, 5 m of noise
trace.x[10:14] = np.nan                           # NaN is NULL
trace.insert(db)                                  # table fixes(fix_id, vehicle_id, ts, geom, speed_kmh)
rows = trace.call(db, "htb_kf")                   # named tuples, with x and y beside geom
"""

import tempfile
from collections import namedtuple
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from psycopg.rows import dict_row

from pg_retrace.admin.roads import import_roads
from pg_retrace.simulate.osm import write_osm
from pg_retrace.simulate.town import ORIGIN, to_degrees

START = datetime(2024, 5, 6, 8, tzinfo=UTC)  # a Monday


def to_metres(lon, lat, origin=ORIGIN):
    """The inverse of to_degrees."""
    lon_per_km, lat_per_km = to_degrees(np.float64(1000), np.float64(1000), (0, origin[1]))
    east = ((np.asarray(lon, float) - origin[0] + 180) % 360 - 180) / lon_per_km * 1000
    return east, (np.asarray(lat, float) - origin[1]) / (lat_per_km - origin[1]) * 1000


class Streets:
    """An OpenStreetMap file in the making. Ways meet where they list the same point.

    A point is (x, y), or (x, y, level) to pass over another at the same place.
    """

    def __init__(self, origin=ORIGIN):
        self.origin = origin
        self.nodes = {}
        self.ways = {}

    @classmethod
    def grid(cls, columns=4, rows=4, block=200, origin=ORIGIN, **tags):
        """Blocks north-east of the origin. Ways 1 to rows + 1 run east, and the following ones north."""
        streets = cls(origin)
        xs, ys = range(0, columns * block + 1, block), range(0, rows * block + 1, block)
        for y in ys:
            streets.way([(x, y) for x in xs], **tags)
        for x in xs:
            streets.way([(x, y) for y in ys], **tags)
        return streets

    def node(self, point):
        return self.nodes.setdefault((*point, 0)[:3], len(self.nodes) + 1)

    def way(self, points, **tags):
        """Adds a way, residential unless the tags say otherwise (None drops a tag), and returns its id."""
        tags = {
            key: str(value) for key, value in {"highway": "residential", **tags}.items() if value is not None
        }
        way_id = max(self.ways, default=0) + 1
        self.ways[way_id] = ([self.node(point) for point in points], tags)
        return way_id

    def write(self, path, keep=lambda x, y: True):
        """Leaves out the nodes that `keep` refuses, as a clipped extract does."""
        nodes = [
            (node, *to_degrees(x, y, self.origin)) for (x, y, _), node in self.nodes.items() if keep(x, y)
        ]
        return write_osm(path, nodes, [(way_id, *way) for way_id, way in self.ways.items()])

    def load(self, db, timezone="UTC", keep=lambda x, y: True):
        with tempfile.TemporaryDirectory() as directory:
            return import_roads(db.info.dsn, self.write(Path(directory) / "streets.osm", keep), timezone)

    def road(self, db, source, target):
        """The id of the one segment between two junctions."""
        query = "SELECT road_id FROM retrace.roads WHERE source = %s AND target = %s"
        [(road_id,)] = db.execute(query, [self.node(source), self.node(target)])
        return road_id


@dataclass
class Trace:
    """Columns to spoil at will. `t` is in seconds since 1970."""

    t: np.ndarray
    x: np.ndarray
    y: np.ndarray
    speed_kmh: np.ndarray
    true_x: np.ndarray
    true_y: np.ndarray
    origin: tuple = ORIGIN

    COLUMNS = ("t", "x", "y", "speed_kmh", "true_x", "true_y")

    def __len__(self):
        return len(self.t)

    def __getitem__(self, rows):
        return replace(self, **{name: getattr(self, name)[rows].copy() for name in self.COLUMNS})

    def __add__(self, other):
        return replace(
            self, **{name: np.r_[getattr(self, name), getattr(other, name)] for name in self.COLUMNS}
        )

    @property
    def end(self):
        return datetime.fromtimestamp(self.t[-1], UTC)

    def arrays(self):
        """Parameters for `%s::timestamptz[], %s::text[]::geometry[], %s::float8[]`."""
        lon, lat = to_degrees(self.x, self.y, self.origin)
        return [
            [None if np.isnan(t) else datetime.fromtimestamp(t, UTC) for t in self.t],
            [None if np.isnan(a + b) else f"SRID=4326;POINT({a} {b})" for a, b in zip(lon, lat, strict=True)],
            [None if np.isnan(speed) else float(speed) for speed in self.speed_kmh],
        ]

    def insert(self, db, vehicle="car", table="fixes"):
        db.execute(
            f"CREATE TABLE IF NOT EXISTS {table} (fix_id bigserial PRIMARY KEY, vehicle_id text,"
            " ts timestamptz, geom geometry(Point, 4326), speed_kmh float8)"
        )
        db.execute(
            f"INSERT INTO {table} (vehicle_id, ts, geom, speed_kmh)"
            " SELECT %s, * FROM unnest(%s::timestamptz[], %s::text[]::geometry[], %s::float8[])",
            [vehicle, *self.arrays()],
        )

    def call(self, db, function, speeds=True):
        """The rows of an array function in the schema retrace."""
        casts = ["%s::timestamptz[]", "%s::text[]::geometry[]", "%s::float8[]"][: 3 if speeds else 2]
        source = f"retrace.{function}({', '.join(casts)})"
        return select(db, source, self.arrays()[: len(casts)], self.origin)

    def errors(self, rows):
        """Metres from each of `rows`, one for each fix and in the same order, to the truth."""
        return np.hypot([row.x for row in rows] - self.true_x, [row.y for row in rows] - self.true_y)


def select(db, source, parameters=None, origin=ORIGIN):
    """`SELECT * FROM source` as named tuples, which also have x and y (NaN for NULL) if geom is a point."""
    columns = [
        column.name for column in db.execute(f"SELECT * FROM {source} LIMIT 0", parameters).description
    ]
    point = "CASE WHEN ST_Dimension(geom) = 0 THEN geom END" if "geom" in columns else "NULL::geometry"
    query = f"SELECT *, ST_X({point}) AS x, ST_Y({point}) AS y FROM {source}"
    rows = db.cursor(row_factory=dict_row).execute(query, parameters).fetchall()
    for row in rows:
        row["x"], row["y"] = map(float, to_metres(row["x"], row["y"], origin))
    Row = namedtuple("Row", [*columns, "x", "y"])
    return [Row(**row) for row in rows]


def drive(points, kmh=40, every=5, noise=5, start=START, seed=0, origin=ORIGIN):
    """An even drive along straight lines through the points."""
    corners = np.array([point[:2] for point in points], float)
    along = np.r_[0, np.cumsum(np.hypot(*np.diff(corners, axis=0).T))]
    seconds = np.arange(0, along[-1] / (kmh / 3.6) + 1e-6, every)
    x, y = (np.interp(seconds * kmh / 3.6, along, coordinate) for coordinate in corners.T)
    return _observe(start.timestamp() + seconds, x, y, kmh, noise, seed, origin)


def park(point, seconds, every=5, noise=5, start=START, seed=0, origin=ORIGIN):
    """Standing at the point, from one tick after `start`."""
    t = start.timestamp() + np.arange(every, seconds + 1e-6, every)
    x, y = (np.full(len(t), float(coordinate)) for coordinate in point[:2])
    return _observe(t, x, y, 0, noise, seed, origin)


def _observe(t, x, y, kmh, noise, seed, origin):
    east, north = np.random.default_rng(seed).normal(0, noise, (2, len(t)))
    return Trace(t, x + east, y + north, np.full(len(t), float(kmh)), x, y, origin)
