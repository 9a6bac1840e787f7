"""Stops in thinned and noisy tracks: the truth, the score, and the detectors of trackintel and MovingPandas.

Run as a module, this prints each peer's score in each setting, as lines of JSON.
"""

import argparse
import json
import warnings
from collections.abc import Callable
from datetime import timedelta
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from . import motion, peers, tasks

CITIES = ["portland", "shanghai_dense"]  # the others' test trips have hardly any fixes of standing vehicles
STEPS_S = [10, 30, 60]
NOISES_M = [0, 10, 25]  # added along each axis
SPEED_NOISE_KMH = 1  # added wherever positions get noise
DRAWS = 2  # of the thinning and the noise, for each trip
STOP_S, STILL_M = 30, 10
DISTANCES_M = [5, 10, 15, 20, 30, 40, 50, 65, 80, 100, 125, 150, 200, 300]
DURATIONS_S = [20, 25, 30, 35, 40, 50, 55, 60, 65, 75, 90, 120]
RECORDED = Path(__file__).with_name("stops.jsonl")
COLUMNS = ["vehicle_id", "arrived", "departed"]  # of a table of stops; times are seconds since 1970

Detector = Callable[..., pd.DataFrame]  # from `metres` and `seconds` to its stops


def true_stops(trips: pd.DataFrame) -> pd.DataFrame:
    """Each stretch that is covered by windows of STOP_S in which the track stays within STILL_M."""
    plane, found = peers.plane_of(trips), []
    for trip_id, trip in trips.groupby("trip_id"):
        t = tasks.epoch_seconds(trip)
        seconds = np.arange(t[0], t[-1] + 0.5)
        xy = motion.interpolate(seconds, t, plane.to_metres(trip[["lon", "lat"]].to_numpy()))
        windows = np.lib.stride_tricks.sliding_window_view(xy, STOP_S + 1, axis=0)
        still = np.linalg.norm(windows - windows[..., :1], axis=1).max(axis=1) <= STILL_M
        covered = np.convolve(still, np.ones(STOP_S)) > 0
        edges = seconds[np.flatnonzero(np.diff(covered, prepend=False, append=False))]
        found += [(trip_id * DRAWS + draw, *stop) for stop in edges.reshape(-1, 2) for draw in range(DRAWS)]
    return pd.DataFrame(found, columns=COLUMNS)


def pose(trips: pd.DataFrame, step_s: int, noise_m: float) -> pd.DataFrame:
    """Each draw of each trip is a vehicle, with the first fix of every step."""
    rng, plane, drawn = np.random.default_rng([step_s, noise_m]), peers.plane_of(trips), []
    for (trip_id, trip), draw in product(trips.groupby("trip_id"), range(DRAWS)):
        period = (tasks.epoch_seconds(trip) + rng.uniform(0, step_s)) // step_s
        drawn.append(trip[np.diff(period, prepend=-1) > 0].assign(vehicle_id=trip_id * DRAWS + draw))
    fixes = pd.concat(drawn, ignore_index=True).drop(columns="trip_id")
    if noise_m:
        fixes[["lon", "lat"]] += rng.normal(0, noise_m, (len(fixes), 2)) / plane.scale
        fixes["speed_kmh"] = abs(fixes.speed_kmh + rng.normal(0, SPEED_NOISE_KMH, len(fixes)))
    return fixes


def score(truth: pd.DataFrame, found: pd.DataFrame) -> dict[str, float]:
    """Stops pair off one to one, the longest overlap first."""
    pairs = truth.reset_index().merge(found.reset_index(), on="vehicle_id", suffixes=("", "_found"))
    overlap = np.minimum(pairs.departed, pairs.departed_found) - np.maximum(
        pairs.arrived, pairs.arrived_found
    )
    pairs = pairs.assign(overlap=overlap).query("overlap > 0").sort_values("overlap", ascending=False)
    true_taken, found_taken, errors_s = set(), set(), []
    for pair in pairs.rename(columns={"index": "true", "index_found": "found"}).itertuples():
        if pair.true not in true_taken and pair.found not in found_taken:
            true_taken.add(pair.true)
            found_taken.add(pair.found)
            errors_s += [abs(pair.arrived_found - pair.arrived), abs(pair.departed_found - pair.departed)]
    right = len(true_taken)
    figures = {
        "precision": right / max(len(found), 1),
        "recall": right / len(truth),
        "f1": 2 * right / (len(found) + len(truth)),
        "error_s": np.mean(errors_s or [np.nan]),
    }
    return {name: round(float(figure), 4) for name, figure in figures.items()}


def trackintel_detector(fixes: pd.DataFrame) -> Detector:
    import geopandas
    import trackintel

    table = pd.DataFrame({"user_id": fixes.vehicle_id, "tracked_at": fixes.ts})
    points = geopandas.points_from_xy(fixes.lon, fixes.lat, crs=4326)
    positions = trackintel.Positionfixes(geopandas.GeoDataFrame(table, geometry=points))

    runs: dict[float, tuple[float, pd.DataFrame]] = {}

    def detect(metres: float, seconds: float) -> pd.DataFrame:
        """Its time threshold only drops short stays, so one slow run serves the longer thresholds too."""
        if metres not in runs or runs[metres][0] > seconds:
            _, stays = positions.generate_staypoints(
                dist_threshold=metres, time_threshold=seconds / 60, include_last=True
            )
            rows = zip(stays.user_id, stays.started_at, stays.finished_at, strict=True)
            stops = [(vehicle, a.timestamp(), b.timestamp()) for vehicle, a, b in rows]
            runs[metres] = seconds, pd.DataFrame(stops, columns=COLUMNS)
        return runs[metres][1].query("departed - arrived >= @seconds")

    return detect


def movingpandas_detector(fixes: pd.DataFrame) -> Detector:
    import movingpandas

    x, y = peers.plane_of(fixes).to_metres(fixes[["lon", "lat"]].to_numpy()).T
    table = pd.DataFrame({"vehicle_id": fixes.vehicle_id, "t": fixes.ts.dt.tz_localize(None), "x": x, "y": y})
    # Any system in metres makes it measure on the plane, which is several times quicker.
    tracks = movingpandas.TrajectoryCollection(table, "vehicle_id", t="t", x="x", y="y", crs=3857)
    detector = movingpandas.TrajectoryStopDetector(tracks)

    def detect(metres: float, seconds: float) -> pd.DataFrame:
        stops = detector.get_stop_time_ranges(metres, timedelta(seconds=seconds))
        return pd.DataFrame(
            [(s.traj_id, s.t_0.timestamp(), s.t_n.timestamp()) for s in stops], columns=COLUMNS
        )

    return detect


DETECTORS = {"trackintel": trackintel_detector, "MovingPandas": movingpandas_detector}


def best_setting(truth: pd.DataFrame, detect: Detector) -> dict[str, float]:
    """By F1: from the best of a coarse grid of settings, on to the best of its neighbours, and so on."""
    grid = set(product(range(len(DISTANCES_M)), range(len(DURATIONS_S))))
    tried, near = {}, {(i, j) for i, j in grid if i % 3 == 1 and j in (3, 6, 9)}
    while untried := near - tried.keys():
        for i, j in sorted(untried):
            setting = {"metres": DISTANCES_M[i], "seconds": DURATIONS_S[j]}
            tried[i, j] = setting | score(truth, detect(**setting))
        best = max(tried, key=lambda key: tried[key]["f1"])
        near = {(i, j) for i, j in grid if abs(i - best[0]) <= 1 and abs(j - best[1]) <= 2}
    return tried[best]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("city", type=Path)
    city = parser.parse_args().city
    warnings.simplefilter("ignore")  # a setting that finds no stop is no news
    trips = pd.read_parquet(city / "test.parquet")
    truth = true_stops(trips)
    for step_s, noise_m, peer in product(STEPS_S, NOISES_M, DETECTORS):
        best = best_setting(truth, DETECTORS[peer](pose(trips, step_s, noise_m)))
        print(
            json.dumps({"city": city.name, "step_s": step_s, "noise_m": noise_m, "peer": peer} | best),
            flush=True,
        )


if __name__ == "__main__":
    main()
