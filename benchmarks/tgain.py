"""TGAIN through SQL on the yardstick, without roads. Figures are printed as lines of JSON.

python -m benchmarks.tgain train MODELS CITY...      # `pg-retrace train`; keeps each model in MODELS
python -m benchmarks.tgain accuracy MODELS CITY...   # trained, shipped, and with the output zeroed
python -m benchmarks.tgain losses CITY...            # what the adversarial and robust terms are worth
python -m benchmarks.tgain spikes CITY...
python -m benchmarks.tgain speed CITY --peers-python PYTHON
"""

import argparse
import io
import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psycopg
import pyarrow as pa
from benchmarks import common
from benchmarks.yardstick import peers, tasks

from pg_retrace import tgain
from pg_retrace.admin.cluster import temporary_database
from pg_retrace.cli.refresh import refresh
from pg_retrace.cli.train import ABOUT_FIXES, train
from pg_retrace.client import restore
from pg_retrace.connection import Connection
from pg_retrace.core.schema import Tracks
from pg_retrace.files.columns import FIX_COLUMNS
from pg_retrace.tgain import model, network, training

SCATTERED = ["both10", "both30", "both50", "both70"]
LOSSES = {
    "as shipped": {},
    "no adversarial term": {"adversarial": 0},
    "alpha 0.3": {"adversarial": 0.3},
    "squared error": {"robust_scales": 100},
}
SPIKE_SHARE, SPIKE_METRES = 0.02, (100, 5000)

Figures = dict[str, Any]


@contextmanager
def database(history_of: Path | None = None) -> Iterator[Connection]:
    with temporary_database() as dsn, psycopg.connect(dsn, autocommit=True) as connection:
        if history_of:
            common.load(connection, "history", pd.read_parquet(history_of / "history.parquet"))
            connection.execute("SELECT retrace.add_source('history')")
            refresh(dsn)
        yield connection


def register(connection: Connection, name: str, generator: network.Generator) -> None:
    files = model.to_script(generator), model.to_weights(generator)
    connection.execute("SELECT retrace.tgain_register(%s, %s, %s)", [name, *files])


def register_trained(connection: Connection, models: Path, city: Path) -> None:
    register(connection, city.name, model.from_weights((models / f"{city.name}.npz").read_bytes()))


def as_fixes(frame: pd.DataFrame) -> pa.Table:
    return pa.Table.from_pandas(frame.astype({"vehicle_id": str})[list(FIX_COLUMNS)], preserve_index=False)


def answer(connection: Connection, asked: pd.DataFrame, name: str) -> pd.DataFrame:
    """In the order of the question."""
    rows = restore.restore([connection], as_fixes(asked), restore.Request(method="tgain", model=name))
    ordered = rows.to_pandas().sort_values("ordinal")
    return asked.assign(
        **{column: ordered[column].to_numpy() for column in ("lon", "lat", "speed_kmh", "radius_m")}
    )


def cells(connection: Connection, city: Path, name: str) -> Iterator[Figures]:
    recorded = peers.recorded()
    best = (
        recorded[(recorded.city == city.name) & recorded.peer.isin(peers.MOTION)].groupby("task").mean_m.min()
    )
    for task in SCATTERED:
        figures = tasks.score(city, task, answer(connection, tasks.pose(city, task)[0], name))
        yield {"city": city.name, "task": task, **figures, "ratio": round(figures["mean_m"] / best[task], 3)}


def geometric_mean(rows: list[Figures]) -> float:
    return round(float(np.exp(np.mean([np.log(row["ratio"]) for row in rows]))), 4)


def train_models(models: Path, cities: list[Path], steps: int | None) -> Iterator[Figures]:
    models.mkdir(parents=True, exist_ok=True)
    for city in cities:
        with database(city) as connection:
            clock, processor = time.perf_counter(), time.process_time()
            outcome = train(connection.info.dsn, steps=steps)
            seconds = {
                "s": round(time.perf_counter() - clock),
                "cpu_s": round(time.process_time() - processor),
            }
            [(weights,)] = connection.execute("SELECT weights FROM retrace._tgain_models")
        (models / f"{city.name}.npz").write_bytes(weights)
        yield {"city": city.name, **outcome._asdict(), "promoted": outcome.promoted, **seconds}


def accuracy(models: Path, cities: list[Path]) -> Iterator[Figures]:
    with database() as connection:
        register(connection, "zeroed", network.Generator())
        for city in cities:
            register_trained(connection, models, city)
        for kind in ("trained", tgain.SHIPPED, "zeroed"):
            rows = [
                {"model": kind, **row}
                for city in cities
                for row in cells(connection, city, city.name if kind == "trained" else kind)
            ]
            yield from rows
            yield {
                "model": kind,
                "geometric_mean": geometric_mean(rows),
                "worst": max(row["ratio"] for row in rows),
            }


def losses(cities: list[Path], steps: int) -> Iterator[Figures]:
    shipped = model.from_weights(tgain.SHIPPED_WEIGHTS.read_bytes())
    for city in cities:
        with database(city) as connection:
            [(history,)] = connection.execute("SELECT retrace._tgain_history(%s)", [ABOUT_FIXES], binary=True)
            tracks = Tracks(**np.load(io.BytesIO(history)))
            for name, changes in LOSSES.items():
                trained = training.train(shipped, tracks, training.Recipe(steps)._replace(**changes))
                register(connection, name, trained.generator)
                ratio = geometric_mean(list(cells(connection, city, name)))
                yield {"city": city.name, "loss": name, "steps": trained.steps, "geometric_mean": ratio}


def spikes(cities: list[Path]) -> Iterator[Figures]:
    """Moves some fixes of the test trips in any direction, by a distance that is uniform in its logarithm."""
    query = """
        SELECT position_verdict <> 'observed' FROM retrace.detect_anomalies(
            %s::timestamptz[],
            ARRAY(SELECT ST_Point(lon, lat, 4326) FROM unnest(%s::float8[], %s::float8[]) AS fix (lon, lat)),
            array_replace(%s::float8[], 'NaN', NULL))"""
    with database() as connection:
        for city in cities:
            fixes, rng = pd.read_parquet(city / "test.parquet"), np.random.default_rng(0)
            moved = rng.random(len(fixes)) < SPIKE_SHARE
            metres = np.exp(rng.uniform(*np.log(SPIKE_METRES), len(fixes)))
            degrees = np.degrees(moved * metres / tasks.EARTH_RADIUS_M) * np.exp(
                2j * np.pi * rng.random(len(fixes))
            )
            fixes["lon"] += degrees.real / np.cos(np.radians(fixes.lat))
            fixes["lat"] += degrees.imag
            trips = (
                [trip[c].tolist() for c in ("ts", "lon", "lat", "speed_kmh")]
                for _, trip in fixes.groupby("trip_id")
            )
            flagged = np.array([flag for trip in trips for (flag,) in connection.execute(query, trip)])
            yield {
                "city": city.name,
                "spikes": int(moved.sum()),
                "caught": round(flagged[moved].mean(), 4),
                "caught_under_200_m": round(flagged[moved & (metres < 200)].mean(), 4),
                "sound_flagged": round(flagged[~moved].mean(), 4),
            }


def speed(cities: list[Path], peers_python: Path) -> Iterator[Figures]:
    """The best of a few runs on a warm connection, then OSRM's engine on the same question."""
    call = "SELECT count(geom), count(speed_kmh) FROM retrace.restore('TABLE question', method => 'tgain')"
    for city in cities:
        asked = tasks.pose(city, "both30")[0]
        with database() as connection:
            common.load(connection, "question", asked)
            first, *warm = (common.timed(connection, call) for _ in range(1 + common.REPEATS))
        rate, cpu_rate = (round(len(asked) / seconds) for seconds in common.quickest(warm))
        yield {"city": city.name, "rows_per_s": rate, "rows_per_cpu_s": cpu_rate, "first_cpu_s": first.cpu}
        osrm = [peers_python, "-m", "benchmarks.yardstick", "rates", city, "both30", "--peer", "osrm"]
        lines = subprocess.check_output(osrm, text=True).splitlines()
        yield from (json.loads(line) for line in lines if line.startswith("{"))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    verbs = parser.add_subparsers(required=True)
    for name, measure in {
        "train": train_models,
        "accuracy": accuracy,
        "losses": losses,
        "spikes": spikes,
        "speed": speed,
    }.items():
        verb = verbs.add_parser(name)
        verb.set_defaults(measure=measure)
        if measure in (train_models, accuracy):
            verb.add_argument("models", type=Path)
        verb.add_argument("cities", type=Path, nargs="+")
    verbs.choices["train"].add_argument("--steps", type=int)
    verbs.choices["losses"].add_argument("--steps", type=int, default=200)
    verbs.choices["speed"].add_argument("--peers-python", type=Path, required=True)
    arguments = vars(parser.parse_args())
    for figures in arguments.pop("measure")(**arguments):
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
