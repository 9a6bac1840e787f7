"""The peers that use a map: OSRM, Valhalla and FMM. They need the packages of requirements.txt.

A matcher's route is walked between matched fixes; where it fails, the straight line stands in.
"""

import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import fastmm
import numpy as np
import osmium
import osrm
import valhalla
from valhalla.utils import decode_polyline

from .motion import Plane, along, interpolate, linear

# One leg between two fixes: their indexes among the known fixes, the path, its cost so far at each vertex.
Leg = tuple[int, int, np.ndarray, np.ndarray]


class Matcher:
    engine_s = engine_cpu_s = 0.0  # time inside the matcher itself, without this file's glue

    def timed(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        start, cpu_start = time.perf_counter(), time.process_time()
        try:
            return call(*args, **kwargs)
        finally:
            self.engine_s += time.perf_counter() - start
            self.engine_cpu_s += time.process_time() - cpu_start

    def match(self, t: np.ndarray, xy: np.ndarray, sigma_m: float) -> Any:
        """The engine's reply, or None if it finds no match."""
        raise NotImplementedError

    def legs(self, reply: Any) -> Iterator[Leg]:
        raise NotImplementedError

    def paths(self, reply: Any) -> Iterator[np.ndarray]:
        """The matched route, in as many pieces as the matcher gives."""
        raise NotImplementedError

    def __call__(self, t: np.ndarray, xy: np.ndarray, sigma_m: float, guard: float) -> np.ndarray:
        """Legs longer than `guard` times the straight line (plus 50 m) are taken as mismatches."""
        known = np.flatnonzero(~np.isnan(xy[:, 0]))
        result = linear(t, xy)
        reply = self.match(t[known], xy[known], sigma_m)
        for first, last, path, cost in self.legs(reply) if reply is not None else []:
            a, b = known[first], known[last]
            if b - a > 1 and cost[-1] > 0 and along(path)[-1] <= guard * np.hypot(*(xy[b] - xy[a])) + 50:
                result[a + 1 : b] = interpolate((t[a + 1 : b] - t[a]) / (t[b] - t[a]) * cost[-1], cost, path)
        return result


class Osrm(Matcher):
    def __init__(self, roads: Path, plane: Plane, cache: Path) -> None:
        self.plane, base = plane, cache / "osrm" / "roads.osrm"
        if not base.with_suffix(".osrm.hsgr").exists():
            base.parent.mkdir(parents=True, exist_ok=True)
            copy = base.with_suffix(".osm.pbf")
            copy.write_bytes(roads.read_bytes())
            profile = Path(osrm.__file__).parent / "share/profiles/car.lua"
            for step in (["extract", "-p", profile, copy], ["contract", base]):
                subprocess.run([sys.executable, "-m", "osrm", *step], check=True, capture_output=True)
        self.engine = osrm.OSRM(storage_config=str(base), algorithm="CH", use_shared_memory=False)

    def match(self, t: np.ndarray, xy: np.ndarray, sigma_m: float) -> Any:
        request = osrm.MatchParameters(
            coordinates=[tuple(p) for p in self.plane.to_degrees(xy).tolist()],
            timestamps=t.astype(int).tolist(),
            radiuses=[float(sigma_m)] * len(t),
            gaps="ignore",
            geometries="geojson",
            overview="full",
            generate_hints=False,
        )
        try:
            return self.timed(self.engine.Match, request)
        except RuntimeError:
            return None

    def route_m(self, start: np.ndarray, end: np.ndarray) -> float:
        """The length of the quickest route, or of the straight line if there is none."""
        ends = [tuple(p) for p in self.plane.to_degrees(np.array([start, end])).tolist()]
        try:
            return float(self.engine.Route(osrm.RouteParameters(coordinates=ends))["routes"][0]["distance"])
        except RuntimeError:
            return float(np.hypot(*(end - start)))

    def legs(self, reply: Any) -> Iterator[Leg]:
        fixes: dict[int, list[int]] = {}
        for index, point in enumerate(reply["tracepoints"]):
            if point is not None:
                fixes.setdefault(int(point["matchings_index"]), []).append(index)
        for number, (matching, path) in enumerate(zip(reply["matchings"], self.paths(reply), strict=True)):
            metres = along(path)
            marks = np.cumsum([0] + [leg["distance"] for leg in matching["legs"]])
            yield from cut(path, metres, marks * metres[-1] / max(marks[-1], 1e-9), fixes[number])

    def paths(self, reply: Any) -> Iterator[np.ndarray]:
        for matching in reply["matchings"]:
            yield self.plane.to_metres([list(p) for p in matching["geometry"]["coordinates"]])


def cut(path: np.ndarray, metres: np.ndarray, marks: np.ndarray, fixes: list[int]) -> Iterator[Leg]:
    """Split one matched route at the distances where its fixes lie."""
    for first, last, start, end in zip(fixes, fixes[1:], marks, marks[1:], strict=False):
        if end > start:
            inner = metres[np.searchsorted(metres, start) : np.searchsorted(metres, end)]
            knots = np.concatenate([[start], inner, [end]])
            yield first, last, interpolate(knots, metres, path), knots - start


class Valhalla(Matcher):
    def __init__(self, roads: Path, plane: Plane, cache: Path) -> None:
        self.plane, tiles = plane, cache / "valhalla"
        fresh = not tiles.exists()
        tiles.mkdir(parents=True, exist_ok=True)
        config = valhalla.get_config(tile_extract="", tile_dir=tiles, verbose=False)
        config["meili"]["default"]["breakage_distance"] = 10_000
        config["meili"]["default"]["max_route_time_factor"] = 10
        config["service_limits"]["trace"] |= {"max_shape": 100_000, "max_distance": 2_000_000}
        path = cache / "valhalla.json"
        path.write_text(json.dumps(config))
        if fresh:
            build = [Path(valhalla.__file__).parent / "bin/valhalla_build_tiles", "-c", path, roads]
            subprocess.run(build, check=True, capture_output=True)
        self.actor = valhalla.Actor(str(path))

    def match(self, t: np.ndarray, xy: np.ndarray, sigma_m: float) -> Any:
        wanted = [
            "shape",
            "edge.begin_shape_index",
            "edge.end_shape_index",
            "matched.point",
            "matched.edge_index",
        ]
        request = {
            "shape": [
                {"lon": x, "lat": y, "time": s}
                for (x, y), s in zip(self.plane.to_degrees(xy).tolist(), t.tolist(), strict=True)
            ],
            "costing": "auto",
            "shape_match": "map_snap",
            "trace_options": {
                "gps_accuracy": sigma_m,
                "search_radius": min(5 * sigma_m, 100),
                "turn_penalty_factor": 300,
            },
            "filters": {"attributes": wanted, "action": "include"},
        }
        try:
            return json.loads(self.timed(self.actor.trace_attributes, json.dumps(request)))
        except RuntimeError:
            return None

    def legs(self, reply: Any) -> Iterator[Leg]:
        path = self.plane.to_metres(decode_polyline(reply["shape"], order="lnglat"))
        metres, edges, fixes, marks = along(path), reply["edges"], [], []
        for index, point in enumerate(reply["matched_points"]):
            if point.get("edge_index", len(edges)) < len(edges):
                edge = edges[point["edge_index"]]
                a, b = edge["begin_shape_index"], edge["end_shape_index"] + 1
                if b - a > 1:
                    fixes.append(index)
                    marks.append(
                        metres[a] + locate(path[a:b], self.plane.to_metres([point["lon"], point["lat"]]))
                    )
        yield from cut(path, metres, np.array(marks), fixes)

    def paths(self, reply: Any) -> Iterator[np.ndarray]:
        path = self.plane.to_metres(decode_polyline(reply["shape"], order="lnglat"))
        for edge in reply["edges"]:
            yield path[edge["begin_shape_index"] : edge["end_shape_index"] + 1]


def locate(path: np.ndarray, point: np.ndarray) -> float:
    """Metres along `path` of its point nearest to `point`."""
    step = np.diff(path, axis=0)
    length = np.maximum(np.hypot(*step.T), 1e-9)
    share = np.clip(((point - path[:-1]) * step).sum(1) / length**2, 0, 1)
    nearest = np.hypot(*(path[:-1] + share[:, None] * step - point).T).argmin()
    return float(length[:nearest].sum() + share[nearest] * length[nearest])


CLASS_KMH = {"motorway": 90, "trunk": 70, "primary": 50, "secondary": 45, "tertiary": 40, "road": 25,
             "unclassified": 25, "residential": 25, "living_street": 10, "service": 15}  # fmt: skip


def directed_edges(roads: Path, plane: Plane) -> Iterator[tuple[int, int, np.ndarray, float]]:
    """Drivable ways split at junctions: source node, target node, path, speed in m/s."""
    ways = []
    for way in (
        osmium.FileProcessor(str(roads)).with_locations().with_filter(osmium.filter.KeyFilter("highway"))
    ):
        kmh = CLASS_KMH.get(way.tags["highway"].removesuffix("_link")) if way.is_way() else None
        nodes = [n for n in way.nodes if n.location.valid()] if kmh else []
        if len(nodes) > 1:
            implied = way.tags.get("junction") == "roundabout" or way.tags["highway"] == "motorway"
            oneway = way.tags.get("oneway", "yes" if implied else "no")
            ways.append(
                ([n.ref for n in nodes], plane.to_metres([(n.lon, n.lat) for n in nodes]), kmh / 3.6, oneway)
            )
    uses = Counter(ref for refs, *_ in ways for ref in refs)
    for refs, path, speed, oneway in ways:
        cuts = [i for i, ref in enumerate(refs) if uses[ref] > 1 or i in (0, len(refs) - 1)]
        for a, b in pairwise(cuts):
            if along(path[a : b + 1])[-1] > 0:
                if oneway != "-1":
                    yield refs[a], refs[b], path[a : b + 1], speed
                if oneway not in ("yes", "true", "1"):
                    yield refs[b], refs[a], path[a : b + 1][::-1], speed


class Fmm(Matcher):
    """FMM as packaged by fastmm: fastest paths, precomputed up to 150 s of driving."""

    def __init__(self, roads: Path, plane: Plane, cache: Path) -> None:
        self.network = fastmm.Network()
        self.edges: list[np.ndarray] = []
        for number, (source, target, path, speed) in enumerate(directed_edges(roads, plane)):
            self.edges.append(path)
            self.network.add_edge(
                number, source=source, target=target, geom=[*map(tuple, path.tolist())], speed=speed
            )
        self.network.finalize()
        self.engine = fastmm.FastMapMatch(
            self.network,
            fastmm.TransitionMode.FASTEST,
            max_time_between_candidates=150,
            cache_dir=cache / "fmm",
        )

    def match(self, t: np.ndarray, xy: np.ndarray, sigma_m: float, reverse_m: float = 20) -> Any:
        trip = fastmm.Trajectory.from_xyt_tuples([tuple(p) for p in np.column_stack([xy, t - t[0]]).tolist()])
        return self.timed(
            self.engine.match,
            trip,
            max_candidates=8,
            candidate_search_radius=5 * sigma_m,
            gps_error=sigma_m,
            reverse_tolerance=reverse_m,
            reference_speed=10,
        )

    def legs(self, reply: Any) -> Iterator[Leg]:
        for part in reply.subtrajectories:
            for segment in part.segments:
                points = np.array([(p.x, p.y, p.t) for edge in segment.edges for p in edge.points], float)
                if len(points) > 1:
                    first, last = segment.p0.trajectory_index, segment.p1.trajectory_index
                    yield first, last, points[:, :2], points[:, 2] - points[0, 2]

    def paths(self, reply: Any) -> Iterator[np.ndarray]:
        """Each edge from where it is entered to where it is left: the jitter between is not driving."""
        for part in reply.subtrajectories:
            passed = [edge for segment in part.segments for edge in segment.edges]
            for number, visit in groupby(passed, lambda edge: edge.edge_id):
                points = np.array([(p.x, p.y) for edge in visit for p in edge.points])
                path = self.edges[number]
                marks = np.array([locate(path, point) for point in points[[0, -1]]])
                yield from (leg[2] for leg in cut(path, along(path), marks, [0, 1]))


MATCHERS = {"osrm": Osrm, "valhalla": Valhalla, "fmm": Fmm}
