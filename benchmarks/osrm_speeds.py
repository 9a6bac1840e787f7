"""Loads an exported segment speed file into OSRM, and shows what it does to travel times.

The routes are three-minute stretches of a city's test trips in the exported hour, so there is a true
time to compare with. Needs Python 3.12 with osrm-bindings, pandas and pyarrow, but not pg-retrace.

    pg-retrace export --dsn DSN --osrm --day DAY --at HOUR -o speeds.csv
    python benchmarks/osrm_speeds.py CITY speeds.csv --timezone ZONE --hour HOUR
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import osrm
import pandas as pd

STRETCH_S = 180


def stretches(city: Path, timezone: str, hour: int) -> list[pd.DataFrame]:
    fixes = pd.read_parquet(city / "test.parquet")
    fixes = fixes[fixes.ts.dt.tz_convert(timezone).dt.hour == hour]
    elapsed = (fixes.ts - fixes.groupby("trip_id").ts.transform("min")).dt.total_seconds()
    parts = (part for _, part in fixes.groupby([fixes.trip_id, elapsed // STRETCH_S]))
    return [part for part in parts if duration_s(part) > STRETCH_S * 0.8]


def duration_s(stretch: pd.DataFrame) -> float:
    return float((stretch.ts.iloc[-1] - stretch.ts.iloc[0]).total_seconds())


def travel_times(city: Path, routes: list[pd.DataFrame], *contract_options: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        roads, base = shutil.copy(city / "roads.osm.pbf", folder), f"{folder}/roads.osrm"
        profile = Path(osrm.__file__).parent / "share/profiles/car.lua"
        for step in (["extract", "-p", str(profile), roads], ["contract", base, *contract_options]):
            subprocess.run([sys.executable, "-m", "osrm", *step], check=True, capture_output=True)
        engine = osrm.OSRM(storage_config=base, algorithm="CH", use_shared_memory=False)
        seconds = []
        for route in routes:
            ends = list(route.iloc[[0, -1]][["lon", "lat"]].itertuples(index=False, name=None))
            seconds.append(engine.Route(osrm.RouteParameters(coordinates=ends))["routes"][0]["duration"])
        return np.array(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("city", type=Path)
    parser.add_argument("speeds", type=Path)
    parser.add_argument("--timezone", required=True)
    parser.add_argument("--hour", type=int, required=True)
    arguments = parser.parse_args()
    routes = stretches(arguments.city, arguments.timezone, arguments.hour)
    if not routes:
        sys.exit("No test trip drives in that hour.")
    driven = np.array([duration_s(route) for route in routes])
    before = travel_times(arguments.city, routes)
    after = travel_times(arguments.city, routes, "--segment-speed-file", str(arguments.speeds))
    changed = int((before != after).sum())
    print(f"{changed} of {len(routes)} travel times changed. As driven: median {np.median(driven):.0f} s.")
    for name, seconds in (("OSRM's car profile", before), ("with the exported speeds", after)):
        error = np.median(np.abs(seconds - driven))
        print(f"{name}: median {np.median(seconds):.0f} s, median error {error:.0f} s")
    sys.exit(0 if changed else 1)


if __name__ == "__main__":
    main()
