"""The distance of each test trip, when it is thinned to one fix in each of PERIODS_S.

Run as a module, this prints OSRM's distances by its match and its route service, as lines of JSON.
"""

import argparse
import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from . import motion, peers, tasks

PERIODS_S = [60, 300, 1200]
RECORDED = Path(__file__).with_name("distances.jsonl")


def thinned(city: Path, period_s: int) -> pd.DataFrame:
    """A trip keeps its first and last fix."""
    fixes, task = pd.read_parquet(city / "test.parquet"), tasks.Task("every", period_s, ("position",))
    seconds = tasks.epoch_seconds(fixes)
    return fixes[
        ~np.concatenate([tasks.hidden_in_trip(task, 0, seconds[s]) for s in tasks.trip_slices(fixes)])
    ]


def straight(fixes: pd.DataFrame) -> np.ndarray:
    """Of each trip, from fix to fix."""
    steps = tasks.distance_m(fixes[:-1], fixes[1:])
    return np.array([steps[s.start : s.stop - 1].sum() for s in tasks.trip_slices(fixes)])


def score(city: Path, metres: np.ndarray) -> dict[str, float]:
    """The error of the total and the sum of the trips' errors, as shares of the dense trips' length."""
    true = straight(pd.read_parquet(city / "test.parquet"))
    return {"total": (metres - true).sum() / true.sum(), "by_trip": np.abs(metres - true).sum() / true.sum()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("city", type=Path)
    city = parser.parse_args().city
    plane = peers.plane_of(pd.read_parquet(city / "test.parquet"))
    osrm = peers.open_matcher("osrm", city, plane)

    def matched(t: np.ndarray, xy: np.ndarray, sigma_m: float) -> float:
        """Straight lines stand in where the match fails."""
        steps, reply = np.diff(motion.along(xy)), osrm.match(t, xy, sigma_m)
        legs = osrm.legs(reply) if reply is not None else []
        return steps.sum() + sum(metres[-1] - steps[first:last].sum() for first, last, _, metres in legs)

    for period_s in PERIODS_S:
        fixes = thinned(city, period_s)
        t, xy = tasks.epoch_seconds(fixes), plane.to_metres(fixes[["lon", "lat"]].to_numpy())
        trips = tasks.trip_slices(fixes)
        ways = {
            f"match {sigma_m}": [matched(t[s], xy[s], sigma_m) for s in trips] for sigma_m in peers.SIGMAS_M
        }
        ways["route"] = [sum(osrm.route_m(a, b) for a, b in pairwise(xy[s])) for s in trips]
        for way, metres in ways.items():
            run = {"city": city.name, "period_s": period_s, "way": way}
            print(json.dumps(run | score(city, np.array(metres))), flush=True)


if __name__ == "__main__":
    main()
