# cython: infer_types=True
"""Between degrees and metres.

Points are vectors from the Earth's centre. A plane is the stereographic projection around an origin: it
keeps angles, has no seam at longitude 180, and stretches lengths by 0.15 % at 500 km from the origin.
"""

import cython
import numpy as np
from cython.cimports.libc.math import NAN, atan2, cos, fabs, pi, sin, sqrt
from cython.cimports.pg_retrace.core.c_types import Bytes, Doubles, Index, Ints, Longs

from pg_retrace.core.schema import Array

EARTH_RADIUS_M = 6_371_008.8
RADIUS = cython.declare(cython.double, EARTH_RADIUS_M)
PLANE_RADIUS_M = 2_000_000.0  # how far from its origin a shared plane is used; lengths there grow by 2.5 %


@cython.cfunc
@cython.exceptval(check=False)
def to_vector(lon: float, lat: float, point: cython.p_double) -> cython.void:
    if fabs(lon) <= 360 and fabs(lat) <= 90:
        east, north = lon * (pi / 180), lat * (pi / 180)
        ring = RADIUS * cos(north)
        point[0], point[1], point[2] = ring * cos(east), ring * sin(east), RADIUS * sin(north)
    else:
        point[0] = point[1] = point[2] = NAN


@cython.cfunc
@cython.exceptval(check=False)
def to_plane(point: cython.p_double, axes: cython.p_double) -> tuple[float, float]:
    east = north = up = 0.0
    for k in range(3):
        east, north = east + point[k] * axes[k], north + point[k] * axes[3 + k]
        up = up + point[k] * axes[6 + k]
    scale = 2 * RADIUS / max(RADIUS + up, 1.0)
    return scale * east, scale * north


def vectors(lon: Doubles, lat: Doubles) -> Array:
    """(n, 3) metres from the Earth's centre. NaN where the degrees are not a place."""
    result = np.empty((lon.shape[0], 3))
    out: cython.double[:, ::1] = result
    for i in range(lon.shape[0]):
        to_vector(lon[i], lat[i], cython.address(out[i, 0]))
    return result


@cython.cfunc
@cython.exceptval(check=False)
def to_axes(origin: cython.p_double, axes: cython.p_double) -> cython.void:
    east = atan2(origin[1], origin[0])
    north = atan2(origin[2], sqrt(origin[0] ** 2 + origin[1] ** 2))
    axes[0], axes[1], axes[2] = -sin(east), cos(east), 0
    axes[3], axes[4], axes[5] = -sin(north) * cos(east), -sin(north) * sin(east), cos(north)
    axes[6], axes[7], axes[8] = cos(north) * cos(east), cos(north) * sin(east), sin(north)


def plane(origin: Doubles) -> Array:
    """(1, 3, 3): the unit vectors east, north and up at an origin."""
    result = np.empty((1, 3, 3))
    axes: cython.double[:, :, ::1] = result
    to_axes(cython.address(origin[0]), cython.address(axes[0, 0, 0]))
    return result


def lay_out(
    points: cython.double[:, ::1], verdict: Bytes, track: Ints, shared: Array | None
) -> tuple[Array, Array, Array, Array, Array]:
    """Puts each track on a plane: around the shared origin if it starts near that, and else around its start.

    Returns the rows that are in tracks, their x and y (NaN unless the verdict is 0), and for each track its
    plane and whether that is the shared one.
    """
    origin: Doubles = np.full(3, NAN) if shared is None else shared
    count: Index = 0
    track_count: Index = 0
    for i in range(track.shape[0]):
        count, track_count = count + (track[i] >= 0), max(track_count, track[i] + 1)
    rows, xs, ys = np.empty(count, np.int64), np.empty(count), np.empty(count)
    planes, on_shared = np.empty((track_count, 3, 3)), np.empty(track_count, np.uint8)
    row: Longs = rows
    x: Doubles = xs
    y: Doubles = ys
    axes: cython.double[:, :, ::1] = planes
    is_near: Bytes = on_shared
    reach: float = PLANE_RADIUS_M
    count = track_count = 0
    for i in range(track.shape[0]):
        if track[i] < 0:
            continue
        row[count], x[count], y[count] = i, NAN, NAN
        if verdict[i] == 0:
            point, own = cython.address(points[i, 0]), cython.address(axes[track[i], 0, 0])
            if track[i] == track_count:
                squared = (
                    (point[0] - origin[0]) ** 2 + (point[1] - origin[1]) ** 2 + (point[2] - origin[2]) ** 2
                )
                is_near[track_count] = squared < reach * reach
                to_axes(cython.address(origin[0]) if is_near[track_count] else point, own)
                track_count += 1
            x[count], y[count] = to_plane(point, own)
        count += 1
    return rows, xs, ys, planes, on_shared.view(bool)


def unproject(x: Doubles, y: Doubles, axes: cython.double[:, :, ::1], which: Ints) -> tuple[Array, Array]:
    """Longitude and latitude of points on their planes."""
    lons, lats = np.empty(x.shape[0]), np.empty(x.shape[0])
    lon: Doubles = lons
    lat: Doubles = lats
    point = cython.declare(cython.double[3])
    for i in range(x.shape[0]):
        east, north = x[i] / RADIUS, y[i] / RADIUS
        up = 1 - (east * east + north * north) / 4
        p: Index = which[i]
        for k in range(3):
            point[k] = east * axes[p, 0, k] + north * axes[p, 1, k] + up * axes[p, 2, k]
        lon[i] = atan2(point[1], point[0]) * (180 / pi)
        lat[i] = atan2(point[2], sqrt(point[0] ** 2 + point[1] ** 2)) * (180 / pi)
    return lons, lats


def north(x: Doubles, y: Doubles, axes: cython.double[:, :, ::1], which: Ints) -> Array:
    """The direction of true north at each point, in radians clockwise from its plane's y axis."""
    angles = np.empty(x.shape[0])
    angle: Doubles = angles
    for i in range(x.shape[0]):
        u, v = x[i] / (2 * RADIUS), y[i] / (2 * RADIUS)
        cos_lat, sin_lat = axes[which[i], 1, 2], axes[which[i], 2, 2]
        # The gradient of the height above the equator's plane.
        angle[i] = atan2(-2 * u * (sin_lat + v * cos_lat), cos_lat * (1 + u * u - v * v) - 2 * v * sin_lat)
    return angles


class Points:
    """The base of kernels that measure between rows. `point` holds their `vectors`."""

    def metres(self, a: Index, b: Index) -> float:
        p, q = cython.address(self.point[a, 0]), cython.address(self.point[b, 0])
        return sqrt((p[0] - q[0]) ** 2 + (p[1] - q[1]) ** 2 + (p[2] - q[2]) ** 2)


@cython.final
@cython.cclass
class Plane:
    """Projects one point at a time, without making arrays."""

    axes: cython.double[:, :, ::1]

    def __init__(self, origin: Array) -> None:
        self.axes = plane(origin)

    def project(self, lon: float, lat: float) -> tuple[float, float]:
        point = cython.declare(cython.double[3])
        to_vector(lon, lat, point)
        return to_plane(point, cython.address(self.axes[0, 0, 0]))
