"""Each peer's best figures over its settings, chosen on the test itself, which favours the peer."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from . import motion, tasks

Peer = Callable[[np.ndarray, np.ndarray], np.ndarray]
Figures = dict[str, Any]

MOTION: dict[str, list[Peer]] = {
    "linear": [motion.linear],
    "pchip": [motion.pchip],
    "kalman": [partial(motion.kalman, memory_s=seconds) for seconds in (10, 30, 100)],
}
MATCHERS = ["osrm", "valhalla", "fmm"]
MATCHER_SETTINGS = [(10, 2), (20, 2), (10, 10)]  # sigma_m and guard
SIGMAS_M = sorted({sigma_m for sigma_m, _ in MATCHER_SETTINGS})
RECORDED = Path(__file__).with_name("peers.jsonl")
RECORDED_RATES = Path(__file__).with_name("rates.jsonl")


def recorded() -> pd.DataFrame:
    """A row for each city, task and peer."""
    return pd.read_json(RECORDED, lines=True)


def plane_of(fixes: pd.DataFrame) -> motion.Plane:
    return motion.Plane(fixes.lon.median(), fixes.lat.median())


def open_matcher(name: str, folder: Path, plane: motion.Plane) -> Any:
    """What a matcher precomputes from the folder's roads is kept in the system's temporary directory."""
    from .matchers import MATCHERS  # Only the peers' interpreter has their packages.

    cache = Path(tempfile.gettempdir()) / "yardstick" / folder.resolve().name
    cache.mkdir(parents=True, exist_ok=True)
    return MATCHERS[name](folder / "roads.osm.pbf", plane, cache)


def speeds(t: np.ndarray, xy: np.ndarray, reported: np.ndarray, trust: float) -> np.ndarray:
    """Central differences of the path, blended with the reported speeds' interpolation."""
    derived, known = np.gradient(motion.along(xy), t) * 3.6, ~np.isnan(reported)
    return trust * np.interp(t, t[known], reported[known]) + (1 - trust) * derived if known.any() else derived


def answers(question: pd.DataFrame, plane: motion.Plane, settings: Sequence[Peer]) -> Iterator[pd.DataFrame]:
    """One for each setting and each trust in the reported speeds."""
    t, trips = tasks.epoch_seconds(question), tasks.trip_slices(question)
    xy, reported = plane.to_metres(question[["lon", "lat"]].to_numpy()), question.speed_kmh.to_numpy()
    for peer in settings:
        filled = np.concatenate([peer(t[s], xy[s]) for s in trips])
        lon, lat = plane.to_degrees(filled).T
        for trust in (0, 0.25, 0.5, 0.75, 1) if np.isfinite(reported).any() else (0,):
            speed = np.concatenate([speeds(t[s], filled[s], reported[s], trust) for s in trips])
            yield question.assign(lon=lon, lat=lat, speed_kmh=speed)


def accuracy(city: Path, names: Sequence[str], only: Sequence[str] | None = None) -> Iterator[Figures]:
    plane = plane_of(pd.read_parquet(city / "test.parquet"))
    for peer in only or [*MOTION, *(MATCHERS if (city / "roads.osm.pbf").exists() else [])]:
        if peer in MOTION:
            settings = MOTION[peer]
        else:
            matcher = open_matcher(peer, city, plane)
            settings = [partial(matcher, sigma_m=sigma_m, guard=guard) for sigma_m, guard in MATCHER_SETTINGS]
        for task in names:
            question = tasks.pose(city, task)[0]
            results = [tasks.score(city, task, answer) for answer in answers(question, plane, settings)]
            best = min(results, key=lambda result: result.get("mean_m", 0))
            if "speed_mae_kmh" in best:
                best["speed_mae_kmh"] = min(result["speed_mae_kmh"] for result in results)
            yield {"city": city.name, "task": task, "peer": peer, **best}


def rates(city: Path, names: Sequence[str], peer: str, sigmas_m: Sequence[float]) -> Iterator[Figures]:
    """The question's rows over the time inside the matcher's engine, by the clock and by the processor."""
    plane = plane_of(pd.read_parquet(city / "test.parquet"))
    matcher = open_matcher(peer, city, plane)
    for task in names:
        question = tasks.pose(city, task)[0]
        t, xy = tasks.epoch_seconds(question), plane.to_metres(question[["lon", "lat"]].to_numpy())
        for sigma_m in sigmas_m:
            matcher.engine_s = matcher.engine_cpu_s = 0.0
            for trip in tasks.trip_slices(question):
                known = ~np.isnan(xy[trip, 0])
                matcher.match(t[trip][known], xy[trip][known], sigma_m)
            yield {
                "city": city.name,
                "task": task,
                "peer": peer,
                "sigma_m": sigma_m,
                "rows_per_s": round(len(t) / matcher.engine_s),
                "rows_per_cpu_s": round(len(t) / matcher.engine_cpu_s),
            }
