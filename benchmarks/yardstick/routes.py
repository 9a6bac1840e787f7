"""Route error: the length wrongly added plus the length missed, over the true length.

A track is a folder: `points.parquet`, `roads.osm.pbf`, and `route.csv` with the true route as pairs of
nodes. Run as a module, this prints each matcher's errors in each setting, as lines of JSON.
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np
import osmium
import pandas as pd
import shapely

from . import peers, tasks

STEPS_S = [1, 30, 60]  # 1 is the full rate
SETTINGS = {peer: [{"sigma_m": sigma_m} for sigma_m in (5, 10, 20, 40)] for peer in peers.MATCHERS}
# Allowed to reverse, FMM follows a dense track backwards along the opposite lane.
SETTINGS["fmm"] = [setting | {"reverse_m": metres} for setting in SETTINGS["fmm"] for metres in (0, 20)]
RECORDED = Path(__file__).with_name("routes.jsonl")


class Track:
    def __init__(self, folder: Path) -> None:
        self.folder, self.fixes = folder, pd.read_parquet(folder / "points.parquet")
        self.plane = peers.plane_of(self.fixes)
        places, pairs = {}, set()
        for way in osmium.FileProcessor(folder / "roads.osm.pbf").with_locations():
            if way.is_way():
                places |= {node.ref: (node.lon, node.lat) for node in way.nodes}
                refs = [node.ref for node in way.nodes]
                pairs |= {tuple(sorted(pair)) for pair in pairwise(refs)}
        self.segments = self.plane.to_metres([[places[a], places[b]] for a, b in sorted(pairs)])
        self.index = shapely.STRtree(shapely.linestrings(self.segments))
        route = pd.read_csv(folder / "route.csv").to_numpy()
        self.truth = self.driven(self.plane.to_metres([[places[a], places[b]] for a, b in route]))

    def thinned(self, step_s: int) -> pd.DataFrame:
        task = tasks.Task("every", step_s, ("position",))
        return self.fixes[~tasks.hidden_in_trip(task, 0, tasks.epoch_seconds(self.fixes))]

    def driven(self, paths: Iterable[np.ndarray]) -> Counter[tuple[int, bool]]:
        """Metres on each segment of the map in each direction. The paths follow the map, in metres."""
        steps = np.concatenate([np.empty((0, 2, 2)), *(np.stack([p[:-1], p[1:]], axis=1) for p in paths)])
        segment = self.index.nearest(shapely.points(steps.mean(axis=1)))
        step, direction = (np.diff(ends, axis=1)[:, 0] for ends in (steps, self.segments[segment]))
        metres: Counter[tuple[int, bool]] = Counter()
        for key, forward, length in zip(
            segment, (step * direction).sum(1) > 0, np.hypot(*step.T), strict=True
        ):
            metres[int(key), bool(forward)] += length
        return metres

    def score(self, paths: Iterable[np.ndarray]) -> dict[str, float]:
        """A segment counts as often as it is driven, and only in the direction in which it is."""
        found = self.driven(paths)
        lengths = {"true_m": self.truth, "added_m": found - self.truth, "missed_m": self.truth - found}
        return {name: round(float(metres.total()), 1) for name, metres in lengths.items()}


def tracks(folder: Path) -> list[Track]:
    return [Track(route.parent) for route in sorted(folder.glob("*/route.csv"))]


def error(scores: pd.DataFrame) -> float:
    return (scores.added_m.sum() + scores.missed_m.sum()) / scores.true_m.sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("routes", type=Path)
    for track in tracks(parser.parse_args().routes):
        for peer in peers.MATCHERS:
            matcher = peers.open_matcher(peer, track.folder, track.plane)
            for step_s in STEPS_S:
                fixes = track.thinned(step_s)
                t, xy = tasks.epoch_seconds(fixes), track.plane.to_metres(fixes[["lon", "lat"]].to_numpy())
                for setting in SETTINGS[peer]:
                    reply = matcher.match(t, xy, **setting)
                    score = track.score(matcher.paths(reply) if reply is not None else [])
                    run = {"peer": peer, "step_s": step_s, "setting": " ".join(map(str, setting.values()))}
                    print(json.dumps(run | {"track": track.folder.name} | score), flush=True)


if __name__ == "__main__":
    main()
