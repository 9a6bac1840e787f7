"""The roads and what was learned, as the calling statement sees them.

Call these from STABLE functions, whose queries all share the statement's snapshot.
"""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import plpy

from pg_retrace.core.arrays import take
from pg_retrace.core.restore import Knowledge
from pg_retrace.core.roads.graph import CLASSES, Graph, Roads, build, find_roads
from pg_retrace.core.schema import Array
from pg_retrace.core.traffic import cube
from pg_retrace.core.traffic.clock import Clock
from pg_retrace.core.traffic.cube import Cells, Cube
from pg_retrace.core.traffic.streets import NO_CELLS, Streets, Traffic, lay_over
from pg_retrace.server import arrays, version
from pg_retrace.server.cache import shared
from pg_retrace.server.calls import entry, release_memory
from pg_retrace.store import model


class Tokens(NamedTuple):
    roads: str
    learned: str


@cache
def plan(query: str, *types: str) -> Any:
    return plpy.prepare(query, list(types))


def graph() -> Graph | None:
    return _graph(_tokens().roads)


def clock() -> Clock:
    [row] = plan("SELECT timezone, extract(epoch FROM bin)::int AS bin_s FROM retrace.settings").execute()
    return Clock(row["timezone"], row["bin_s"])


def max_gap_s() -> float:
    return float(plan("SELECT extract(epoch FROM max_gap) AS s FROM retrace.settings").execute()[0]["s"])


def knowledge(tokens: Tokens | None = None) -> Knowledge:
    """Callers that run once a row pass the tokens, which saves a query."""
    return _knowledge(tokens or _tokens())


def warm() -> None:
    """Writes the shared files now, so that no reader has to."""
    knowledge()


def _tokens() -> Tokens:
    [row] = plan("SELECT roads_token, learned_token FROM retrace._state").execute()
    return Tokens(row["roads_token"], row["learned_token"])


def _is_outdated() -> bool:
    return bool(plan("SELECT retrace._tokens_are_outdated() AS outdated").execute()[0]["outdated"])


@cache
def _database() -> str:
    query = "SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database()"
    return str(plpy.execute(query)[0]["oid"])


@lru_cache(maxsize=1)
def _graph(token: str) -> Graph | None:
    version.check()
    columns = shared(f"{_database()}_roads", token, _build_graph, _is_outdated)
    return Graph(**columns) if columns else None


@lru_cache(maxsize=1)
@entry  # inside the cache, so that callers that run once a row need none
def _knowledge(tokens: Tokens) -> Knowledge:
    roads, time = _graph(tokens.roads), clock()
    columns = shared(
        f"{_database()}_learned", "_".join(tokens), lambda: _build_learned(roads, time), _is_outdated
    )
    streets = None
    if roads:
        traffic, speeds = ([columns[name] for name in table._fields] for table in (Traffic, Cube))
        streets = Streets(roads, Traffic(*traffic), Cube(*speeds))
    return Knowledge(streets, model.unflatten(columns), time, max_gap_s())


def _build_graph() -> dict[str, Array]:
    roads = _read_roads()
    release_memory()
    return build(roads)._asdict() if roads else {}


def _read_roads() -> Roads | None:
    [row] = plpy.execute("SELECT * FROM retrace._road_columns()")
    if row["road_id"] is None:
        return None
    road_id, source, target, vertices = (
        arrays.read_int8s(row[name]) for name in ("road_id", "source", "target", "vertices")
    )
    limit_kmh, metres = arrays.read_float8s(row["limit_kmh"]), arrays.read_float8s(row["metres"])
    kinds = {name: index for index, name in enumerate(CLASSES)}
    kind = np.array([kinds.get(name, 0) for name in row["class"]])
    lon, lat = np.frombuffer(row["points"], "<f8").reshape(-1, 2).T.copy()
    return Roads(road_id, source, target, kind, limit_kmh, metres, vertices, lon, lat)


def _build_learned(roads: Graph | None, time: Clock) -> dict[str, Array]:
    stored = plpy.execute("SELECT model FROM retrace._fitted")
    fitted = model.loads(stored[0]["model"]) if stored else model.Model()
    columns = model.flatten(fitted.corrections)
    if roads:
        columns |= lay_over(roads, fitted.stats)._asdict()
        columns |= cube.build(roads, _cells(roads, time), time.bins)._asdict()
    return columns


def _cells(roads: Graph, time: Clock) -> Cells:
    [row] = plpy.execute("SELECT * FROM retrace._cube_columns()")
    if row["road_id"] is None:
        return NO_CELLS
    road_id, day, hour_bin = (arrays.read_int8s(row[name]) for name in ("road_id", "day", "hour_bin"))
    passes, metres, seconds = (arrays.read_float8s(row[name]) for name in ("passes", "metres", "seconds"))
    road, exists = find_roads(roads, road_id)
    cells = Cells(road, (day - 1) * time.bins + hour_bin, passes, metres, seconds)
    cells = take(cells, exists & (hour_bin < time.bins) & (seconds > 0))
    return take(cells, np.argsort(cells.road * 7 * time.bins + cells.slot, kind="stable"))
