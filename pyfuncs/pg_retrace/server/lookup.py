"""Single speeds from the cube. These run once a row, so they are given the tokens and run no query."""

from pg_retrace.core.traffic.cube import LEVELS
from pg_retrace.server import snapshot
from pg_retrace.server.snapshot import Tokens


def speed_at(
    roads_token: str, learned_token: str, lon: float, lat: float, t: float, heading: float
) -> float | None:
    known = snapshot.knowledge(Tokens(roads_token, learned_token))
    if known.streets is None:
        return None
    speed = known.streets.reader.speed_at(lon, lat, heading, known.clock.slot(t))
    return 3.6 * speed if speed > 0 else None


def cell(
    roads_token: str, learned_token: str, road_id: int, day: int, hour_bin: int
) -> tuple[float, int, str] | None:
    known = snapshot.knowledge(Tokens(roads_token, learned_token))
    if known.streets is None:
        return None
    road = known.streets.graph.road_id.searchsorted(road_id)
    speed, count, level = known.streets.reader.cell(road, (day - 1) * known.clock.bins + hour_bin)
    return 3.6 * speed, round(count), LEVELS[level]
