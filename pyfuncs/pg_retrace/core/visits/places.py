"""Places as polygons in degrees, whose edges are straight in longitude and latitude."""

import numpy as np

from pg_retrace.core.arrays import run_starts
from pg_retrace.core.schema import Array
from pg_retrace.core.sphere import EARTH_RADIUS_M
from pg_retrace.core.visits.boxes import Boxes, around

METRES_PER_DEGREE = np.radians(EARTH_RADIUS_M)


class Places:
    """A place is one shape or several, which may overlap. A shape is a polygon with its holes."""

    def __init__(self, shapes: list[list[Array]], place_of_shape: list[int]) -> None:
        """Each shape is a list of closed rings, of (lon, lat) rows. Longitudes may run on past 180."""
        edges = list(map(_edges, shapes))
        self.place = np.array(place_of_shape, np.int64)
        self.edges = np.vstack(edges)
        self.shape = np.repeat(np.arange(len(edges)), [len(own) for own in edges])
        boxes, first = around(*self.edges.T), run_starts(self.shape)[:-1]
        self.extents = np.hstack(
            [np.minimum.reduceat(boxes[:, :2], first), np.maximum.reduceat(boxes[:, 2:], first)]
        )
        self.edge_tree, self.shape_tree = Boxes(boxes), Boxes(self.extents)

    def holds(self, shape: Array, lon: Array, lat: Array) -> Array:
        """Whether each point is in its shape: a ray to the east then crosses an odd number of edges."""
        west, south, east, north = self.extents[shape].T
        in_extent = (west <= lon) & (south <= lat) & (lat <= north)
        point, edge = self.edge_tree.pairs(
            np.column_stack([lon, lat, np.where(in_extent, east, np.nan), lat])
        )
        (x0, y0, x1, y1), x, y = self.edges[edge].T, lon[point], lat[point]
        crosses = (self.shape[edge] == shape[point]) & ((y0 > y) != (y1 > y))
        crosses &= ((x0 - x) * (y1 - y) > (x1 - x) * (y0 - y)) == (y1 > y0)
        return np.asarray(np.bincount(point[crosses], minlength=len(lon)) % 2 == 1)

    def holding(self, lon: Array, lat: Array) -> tuple[Array, Array]:
        """Pairs of a point and a shape that it is in."""
        point, shape = self.shape_tree.pairs(around(lon, lat, lon, lat))
        inside = self.holds(shape, lon[point], lat[point])
        return point[inside], shape[inside]

    def crossings(self, lon_a: Array, lat_a: Array, lon_b: Array, lat_b: Array) -> tuple[Array, Array, Array]:
        """Where steps from a to b meet an edge: the step, the share of it that is done by then, the shape.

        a + share (b - a) = p + along (q - p), for an edge from p to q.
        """
        step, edge = self.edge_tree.pairs(around(lon_a, lat_a, lon_b, lat_b))
        x0, y0, x1, y1 = self.edges[edge].T
        dx, dy, px, py = (lon_b - lon_a)[step], (lat_b - lat_a)[step], x0 - lon_a[step], y0 - lat_a[step]
        with np.errstate(divide="ignore", invalid="ignore"):
            turn = dx * (y1 - y0) - dy * (x1 - x0)
            share, along = (px * (y1 - y0) - py * (x1 - x0)) / turn, (px * dy - py * dx) / turn
        meets = (np.abs(share - 0.5) < 0.5 + 1e-6) & (
            np.abs(along - 0.5) < 0.5 + 1e-6
        )  # better twice than never
        return step[meets], share[meets].clip(0, 1), self.shape[edge[meets]]

    def is_beside(self, place: Array, lon: Array, lat: Array, metres: float) -> Array:
        """Whether each point is within that distance of an edge of its place."""
        point, edge = self.edge_tree.pairs(widened(around(lon, lat, lon, lat), metres))
        (x0, y0, x1, y1), x, y = self.edges[edge].T, lon[point], lat[point]
        narrowing = np.cos(np.radians(y))
        px, py, dx, dy = (x - x0) * narrowing, y - y0, (x1 - x0) * narrowing, y1 - y0
        along = ((px * dx + py * dy) / (dx * dx + dy * dy + 1e-30)).clip(0, 1)
        is_close = np.hypot(px - along * dx, py - along * dy) * METRES_PER_DEGREE <= metres
        is_own = self.place[self.shape[edge]] == place[point]
        return np.bincount(point[is_close & is_own], minlength=len(lon)) > 0


def _edges(rings: list[Array]) -> Array:
    """What lies near longitude 180 is there twice, so that it is also seen from the other side."""
    edges = np.vstack([np.hstack([ring[:-1], ring[1:]]) for ring in rings])
    turn = np.array([360, 0, 360, 0])
    return np.vstack([edges, *(edges - side * turn for side in (-1, 1) if (side * edges[:, 0]).max() > 179)])


def widened(boxes: Array, metres: Array | float) -> Array:
    north = np.broadcast_to(metres / METRES_PER_DEGREE, len(boxes))
    east = north * _degrees_east(boxes)
    return np.asarray(boxes + np.column_stack([-east, -north, east, north]))


def diagonal_m(boxes: Array) -> Array:
    west, south, east, north = boxes.T
    return np.asarray(
        np.hypot(short_way(east - west) / _degrees_east(boxes), north - south) * METRES_PER_DEGREE
    )


def short_way(degrees_east: Array) -> Array:
    return np.asarray(degrees_east - 360 * np.rint(degrees_east / 360))


def _degrees_east(boxes: Array) -> Array:
    """That are as long as one degree north."""
    return np.asarray(1 / np.cos(np.radians(boxes[:, 1].clip(-89, 89))))
