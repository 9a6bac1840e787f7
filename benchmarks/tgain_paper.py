"""The table of TGAIN's paper: errors on min-max scaled coordinates, beside other imputers, and in metres.

pip install --editable '.[paper]'
python -m benchmarks.tgain_paper MODELS CITY...   # after `python -m benchmarks.tgain train`
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from benchmarks import tgain
from benchmarks import tgain_imputers as imputers
from benchmarks.yardstick import motion, peers, tasks
from sklearn import metrics
from sklearn.preprocessing import MinMaxScaler

from pg_retrace.core.schema import Array

SHARES = [tasks.TASKS[task].amount for task in tgain.SCATTERED]
LONGEST_STEP_S = 35  # of the test trips, so that the imputers learn from nothing sparser


def training_windows(
    history: pd.DataFrame, plane: motion.Plane, count: int, shares: list[float]
) -> tuple[Array, Array]:
    """Windows of the history that move, complete and with fixes hidden."""
    rng = np.random.default_rng(0)
    t, xy = tasks.epoch_seconds(history), plane.to_metres(history[["lon", "lat"]].to_numpy())
    seconds, metres = np.diff(t), np.hypot(*np.diff(xy, axis=0).T)
    sound = (seconds > 0) & (seconds <= LONGEST_STEP_S) & (metres < 45 * seconds + 30)
    steps = partial(np.lib.stride_tricks.sliding_window_view, window_shape=imputers.LENGTH - 1)
    firsts = np.flatnonzero(steps(sound).all(1) & (steps(metres).sum(1) > 10))
    rows = rng.choice(firsts, count)[:, None] + np.arange(imputers.LENGTH)
    hidden = rng.random(rows.shape) < rng.choice(shares, count)[:, None]
    usable = (~hidden).sum(1) >= imputers.FEWEST_KNOWN
    rows, hidden = rows[usable], hidden[usable]
    return imputers.normalize(t[rows], xy[rows], hidden)[0], hidden


def figures(city: Path, task: str, answer: pd.DataFrame) -> tgain.Figures:
    _, truth, hidden = tasks.pose(city, task)
    scaler = MinMaxScaler().fit(truth[["lon", "lat"]])
    true, found = (scaler.transform(frame[["lon", "lat"]])[hidden] for frame in (truth, answer))
    return {
        "mae": metrics.mean_absolute_error(true, found),
        "rmse": metrics.mean_squared_error(true, found) ** 0.5,
        "mse": metrics.mean_squared_error(true, found),
        "mape": metrics.mean_absolute_percentage_error(true[true > 1e-9], found[true > 1e-9]),
        "r2": metrics.r2_score(true, found),
        "mean_m": tasks.distance_m(answer, truth)[hidden].mean(),
    }


def fill(imputer: imputers.Imputer, plane: motion.Plane, asked: pd.DataFrame) -> pd.DataFrame:
    xy = plane.to_metres(asked[["lon", "lat"]].to_numpy())
    lon, lat = plane.to_degrees(
        imputers.impute(imputer, tasks.epoch_seconds(asked), xy, tasks.trip_slices(asked))
    ).T
    return asked.assign(lon=lon, lat=lat)


def table(models: Path, city: Path) -> Iterator[tgain.Figures]:
    def row(method: str, task: str, solve: Callable[[pd.DataFrame], pd.DataFrame]) -> tgain.Figures:
        asked, start = tasks.pose(city, task)[0], time.perf_counter()
        answer = solve(asked)
        seconds = round(time.perf_counter() - start, 2)
        return {
            "city": city.name,
            "task": task,
            "method": method,
            **figures(city, task, answer),
            "s": seconds,
        }

    with tgain.database() as connection:
        tgain.register_trained(connection, models, city)
        for task in tgain.SCATTERED:
            yield row("TGAIN", task, partial(tgain.answer, connection, name=city.name))

    history = pd.read_parquet(city / "history.parquet").drop_duplicates(["vehicle_id", "ts"])
    plane = peers.plane_of(history)
    for method, (learn, count, once) in imputers.METHODS.items():
        torch.manual_seed(0)
        for task, share in zip(tgain.SCATTERED, SHARES, strict=True):
            if task == tgain.SCATTERED[0] or not once:
                start = time.process_time()
                imputer = learn(*training_windows(history, plane, count, SHARES if once else [share]))
                training_s = round(time.process_time() - start)
            yield row(method, task, partial(fill, imputer, plane)) | {"training_cpu_s": training_s}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", type=Path)
    parser.add_argument("cities", type=Path, nargs="+")
    arguments = parser.parse_args()
    for city in arguments.cities:
        for line in table(arguments.models, city):
            print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
