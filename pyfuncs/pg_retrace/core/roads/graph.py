"""The road network as flat arrays, which backends can share through one mapped file."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core import sphere
from pg_retrace.core.arrays import expand, run_starts, starts_of
from pg_retrace.core.roads.nearby import GRID_M, SEGMENT, bucket_of
from pg_retrace.core.schema import Array
from pg_retrace.core.sphere import PLANE_RADIUS_M
from pg_retrace.errors import LimitError

# What a road of each class is driven at before anything is learned. The first stands for any other class.
CLASS_KMH = {
    "unclassified": 30, "motorway": 90, "trunk": 70, "primary": 50, "secondary": 45, "tertiary": 40,
    "motorway_link": 55, "trunk_link": 45, "primary_link": 40, "secondary_link": 35, "tertiary_link": 35,
    "residential": 25, "living_street": 12, "service": 15, "track": 12, "busway": 40, "ferry": 15,
}  # fmt: skip
# The limit of a road that names none, at its most generous. Other classes may have no limit at all.
LIMIT_KMH = {
    "trunk": 110, "primary": 90, "secondary": 80, "tertiary": 70,
    "motorway_link": 100, "trunk_link": 80, "primary_link": 60, "secondary_link": 50, "tertiary_link": 50,
    "residential": 45, "living_street": 20, "service": 30, "track": 30, "busway": 70,
}  # fmt: skip
CLASSES = list(CLASS_KMH)
FERRY = CLASSES.index("ferry")
MAX_TURNS_PER_ROAD = 50
LINK = np.dtype([(name, "f4") for name in ("end_x", "end_y", "length", "detour")])


class Roads(NamedTuple):
    """Directed segments in the order of their ids. Their vertices follow one another in `lon` and `lat`."""

    road_id: Array
    source: Array
    target: Array
    kind: Array  # index into CLASSES
    limit_kmh: Array
    metres: Array
    vertices: Array  # how many each road has
    lon: Array
    lat: Array


class Graph(NamedTuple):
    origin: Array  # of the plane, as a vector
    reach: Array  # one number: the metres from there within which all roads lie, and a little more
    road_id: Array
    kind: Array
    metres: Array  # the true length
    length: Array  # that on the plane, in which all offsets are measured
    speed: Array  # m/s, from the class and the limit
    top_speed: Array  # m/s; nobody drives the road faster
    twin: Array  # the same road in the other direction, or -1
    link: Array  # (roads, 4): the floats of a `Link`, in records.pxd
    first_vertex: Array
    vertex_x: Array
    vertex_y: Array
    vertex_offset: Array
    first_turn: Array
    turn_to: Array
    turn_cost: Array  # minus the logarithm of the turn's odds
    first_in_bucket: Array  # a hashed grid of the segments
    filed: Array  # (entries, 6): the words of a `Segment`, in records.pxd


def build(roads: Roads) -> Graph:
    origin, reach, x, y = _on_plane(roads)
    first_vertex = starts_of(roads.vertices)
    last_vertex, (vertex_road, _) = first_vertex[1:] - 1, expand(roads.vertices)
    offset, entering, leaving = _measure(first_vertex, vertex_road, x, y)
    length = offset[last_vertex]
    limit_kmh = roads.limit_kmh.clip(3, 200)
    by_class = np.array(list(CLASS_KMH.values()), float)[roads.kind]
    speed = np.where(roads.limit_kmh > 0, np.minimum(np.sqrt(by_class * limit_kmh), limit_kmh), by_class)
    implied_kmh = np.array([LIMIT_KMH.get(name, np.inf) for name in CLASSES])[roads.kind]
    top_speed = np.minimum(1.7 * np.where(roads.limit_kmh > 0, limit_kmh, implied_kmh) + 20, 360)
    first_turn, turn_from, turn_to = _turns(roads)
    twin = _twins(first_vertex, x, y, length, turn_from, turn_to)
    turn_cost = _turn_costs(turn_from, turn_to, entering[turn_to] - leaving[turn_from], speed, twin)
    detour = np.sqrt(np.maximum(np.quantile(speed, 0.9) / speed, 1))
    link = np.column_stack([x[last_vertex], y[last_vertex], length, detour]).astype(np.float32)
    return Graph(
        origin, reach, roads.road_id, roads.kind.astype(np.uint8), roads.metres, length,
        (speed / 3.6).astype(np.float32), (top_speed / 3.6).astype(np.float32), twin, link,
        first_vertex, x, y, offset, first_turn, turn_to, turn_cost, *_grid(x, y, offset, vertex_road, twin),
    )  # fmt: skip


def find_roads(graph: Graph, road_id: Array) -> tuple[Array, Array]:
    """The index of each id, and whether the graph has it at all."""
    road = np.minimum(np.searchsorted(graph.road_id, road_id), len(graph.road_id) - 1)
    return road, graph.road_id[road] == road_id


def _on_plane(roads: Roads) -> tuple[Array, Array, Array, Array]:
    """The origin and the reach, and x and y of the vertices."""
    points = sphere.vectors(roads.lon, roads.lat)
    if np.isnan(points).any():
        raise LimitError(
            "a road has coordinates that are not degrees", "Check the SRID of the roads.", "22023"
        )
    origin = points[(points @ points.mean(axis=0)).argmax()].copy()
    reach = np.sqrt(((points - origin) ** 2).sum(axis=1).max(keepdims=True)) + 5000
    if reach > PLANE_RADIUS_M:
        raise LimitError(
            f"the roads reach over {PLANE_RADIUS_M / 1000:.0f} km from their centre",
            "Keep each region in a database of its own.",
        )
    as_one_track = np.zeros(len(points), np.uint8), np.zeros(len(points), np.int32)
    _, x, y, _, _ = sphere.lay_out(points, *as_one_track, origin)
    return origin, reach, x, y


def _turn_costs(turn_from: Array, turn_to: Array, angle: Array, speed: Array, twin: Array) -> Array:
    odds = np.exp(-1.5 * (1 - np.cos(angle))) * np.minimum(speed[turn_to] / speed[turn_from], 1.5)
    odds /= np.bincount(turn_from, odds, len(speed))[turn_from]
    return np.asarray(-np.log(odds) + 3.0 * (twin[turn_from] == turn_to), np.float32)


def _turns(roads: Roads) -> tuple[Array, Array, Array]:
    """For each road, the roads that start where it ends, in rising order."""
    by_source = np.argsort(roads.source, kind="stable").astype(np.int32)
    low, high = (np.searchsorted(roads.source[by_source], roads.target, side) for side in ("left", "right"))
    if (high - low).sum() > MAX_TURNS_PER_ROAD * len(low) + 1e6:
        raise LimitError("thousands of roads meet in one junction", "Check their source and target columns.")
    turn_from, nth = expand(high - low)
    return starts_of(high - low), turn_from, by_source[low[turn_from] + nth]


def _twins(first_vertex: Array, x: Array, y: Array, length: Array, turn_from: Array, turn_to: Array) -> Array:
    same = (turn_from != turn_to) & (np.abs(length[turn_from] - length[turn_to]) < 1e-3)
    a, b = turn_from[same], turn_to[same]
    start, end = first_vertex[a], first_vertex[b + 1] - 1
    mirrored = np.diff(first_vertex)[a] == np.diff(first_vertex)[b]
    for k in (0, 1):
        mirrored &= (x[start + k] == x[end - k]) & (y[start + k] == y[end - k])
    twin = np.full(len(length), -1, np.int32)
    twin[a[mirrored]] = b[mirrored]
    twin[twin[twin] != np.arange(len(twin))] = -1  # a way that is mapped twice has rivals for its twin
    return twin


def _measure(first_vertex: Array, vertex_road: Array, x: Array, y: Array) -> tuple[Array, Array, Array]:
    """Each vertex's offset along its road, and the direction of each road's first and last 15 m."""
    first, last = first_vertex[:-1], first_vertex[1:] - 1
    step = np.hypot(np.diff(x, prepend=0), np.diff(y, prepend=0))
    step[first] = 0
    travelled = step.cumsum()
    offset = travelled - travelled[first][vertex_road]
    reach = np.minimum(15, offset[last] / 2)
    inner, outer = travelled[first] + reach, travelled[last] - reach
    return (
        offset,
        np.arctan2(np.interp(inner, travelled, x) - x[first], np.interp(inner, travelled, y) - y[first]),
        np.arctan2(x[last] - np.interp(outer, travelled, x), y[last] - np.interp(outer, travelled, y)),
    )


def _grid(x: Array, y: Array, offset: Array, vertex_road: Array, twin: Array) -> tuple[Array, Array]:
    """Files each segment under the grid's tiles that it touches. Of two twins only the first is filed."""
    road = vertex_road[:-1]
    segment = ((road == vertex_road[1:]) & ((twin[road] < 0) | (twin[road] > road))).nonzero()[0]
    dx, dy = x[segment + 1] - x[segment], y[segment + 1] - y[segment]
    pieces = (np.hypot(dx, dy) / GRID_M).astype(np.int64) + 1
    buckets = 1 << int(pieces.sum()).bit_length()

    def entries(some: slice) -> Array:
        owner, nth = expand(pieces[some])
        v, shares = segment[some][owner], (nth / pieces[some][owner], (nth + 1) / pieces[some][owner])
        east, north = dx[some][owner], dy[some][owner]
        corners = [
            bucket_of(x[v] + a * east, y[v] + b * north, buckets) << 32 | v for a in shares for b in shares
        ]
        found = np.sort(np.concatenate(corners))
        return np.asarray(found[run_starts(found)[:-1]])

    # In blocks, because nearly all corners repeat one another.
    filed = np.concatenate([entries(slice(at, at + 50_000)) for at in range(0, len(segment) + 1, 50_000)])
    filed.sort()
    v = (filed & 0xFFFFFFFF).astype(np.int32)
    words = np.empty((len(v), SEGMENT.itemsize // 4), np.float32)
    segments = words.view(SEGMENT)[:, 0]
    segments["x"], segments["y"], segments["offset"], segments["road"] = x[v], y[v], offset[v], vertex_road[v]
    segments["dx"], segments["dy"] = x[v + 1] - x[v], y[v + 1] - y[v]
    return starts_of(np.bincount(filed >> 32, minlength=buckets)), words
