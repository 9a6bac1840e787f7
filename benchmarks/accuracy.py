"""The error of `retrace.restore` over that of the best peer, and how honest its radius is."""

import itertools
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd
from benchmarks.common import MAIN_TASKS, Bench, Tables, beside, restore, run, table
from benchmarks.yardstick import tasks

UNMAPPED_TASKS = ["both30", "every60", "outage240"]
LEAP_M_PER_S = 45
RADIUS_HEADER = ["within radius", "tightest third's error over widest third's"]


def figures(city: Path, task: str, answer: pd.DataFrame) -> dict[str, float]:
    scores = tasks.score(city, task, answer)
    if "mean_m" in scores:
        _, truth, hidden = tasks.pose(city, task)
        restored = beside(truth[hidden], answer)
        by_radius = tasks.distance_m(restored, truth[hidden])[np.argsort(restored.radius_m, kind="stable")]
        tightest, _, widest = np.array_split(by_radius, 3)
        scores["thirds"] = tightest.mean() / widest.mean()
    return scores


def read_off(dense: pd.DataFrame, question: pd.DataFrame) -> pd.DataFrame:
    """The question's rows, from an answer with a row a second. A line bridges what the answer leaves out."""
    answer = question.copy()
    for vehicle, asked in question.groupby("vehicle_id"):
        rows = dense[dense.vehicle_id == vehicle]
        for column in ("lon", "lat"):
            known = rows[rows[column].notna()]
            at, knots = tasks.epoch_seconds(asked), tasks.epoch_seconds(known)
            answer.loc[asked.index, column] = np.interp(at, knots, known[column])
    return answer


def positions(bench: Bench, cells: list[tuple[Path, str]], with_every: bool = False) -> str:
    rows, ratios = [], []
    for city, task in cells:
        question, truth, hidden = tasks.pose(city, task)
        peer, peer_m = bench.best_peer(city, task)
        with bench.city(city) as connection:
            ours = figures(city, task, restore(connection, question))
            errors_m = [ours["mean_m"]]
            if with_every:
                answer = read_off(restore(connection, question[~hidden], every="1 s"), question)
                errors_m.append(tasks.distance_m(answer, truth)[hidden].mean())
        ratios.append(np.array(errors_m) / peer_m)
        rows.append([
            city.name, task, f"{peer_m:.1f} {peer}", f"{ours['mean_m']:.1f}",
            *(f"{ratio:.2f}" for ratio in ratios[-1]),
            f"{ours['within_radius']:.1%}", f"{ours['thirds']:.2f}",
        ])  # fmt: skip
    columns = np.transpose(ratios)
    rows.append(["**geometric mean**", "", "", "", *(f"**{geometric_mean(each):.3f}**" for each in columns)])
    rows.append(["worst", "", "", "", *(f"{each.max():.2f}" for each in columns)])
    header = ["city", "task", "best peer, m", "`restore`, m", "ratio"]
    return table([*header, *["ratio with `every`"] * with_every, *RADIUS_HEADER], rows)


def in_stale_hold(truth: pd.DataFrame) -> np.ndarray:
    """Whether each fix is one of three or more at the same position, from which the next is out of reach."""
    ahead = truth.shift(-1)
    seconds = (ahead.ts - truth.ts).dt.total_seconds().where(ahead.vehicle_id == truth.vehicle_id)
    leaps = tasks.distance_m(truth, ahead) > LEAP_M_PER_S * seconds
    hold = leaps.groupby((truth[["lon", "lat"]].diff() != 0).any(axis=1).cumsum())
    return np.asarray(hold.transform("any") & (hold.transform("size") > 2))


def stale_truth(bench: Bench, cities: list[Path]) -> str:
    rows = []
    for city, task in itertools.product(cities, MAIN_TASKS):
        question, truth, hidden = tasks.pose(city, task)
        with bench.city(city) as connection:
            error_m = tasks.distance_m(beside(truth, restore(connection, question)), truth)
        stale = in_stale_hold(truth)
        means = (f"{error_m[hidden & part].mean():,.1f}" for part in (stale, ~stale))
        rows.append([city.name, task, f"{stale[hidden].mean():.1%}", *means])
    return table(["city", "task", "hidden fixes in holds", "`restore` there, m", "elsewhere, m"], rows)


def speeds(bench: Bench, cities: list[Path]) -> str:
    rows = []
    for task in ("speed30", "both30"):
        ratios = []
        for city in cities:
            with bench.city(city) as connection:
                ours = tasks.score(city, task, restore(connection, tasks.pose(city, task)[0]))[
                    "speed_mae_kmh"
                ]
            peer, theirs = bench.best_peer(city, task, "speed_mae_kmh")
            ratios.append(ours / theirs)
            rows.append([city.name, task, f"{theirs:.2f} {peer}", f"{ours:.2f}", f"{ratios[-1]:.2f}"])
        rows.append(["**geometric mean**", task, "", "", f"**{geometric_mean(ratios):.3f}**"])
    return table(["city", "task", "best peer, km/h", "`restore`, km/h", "ratio"], rows)


def measure(bench: Bench) -> Tables:
    if cells := [(city, task) for city in bench.mapped_cities for task in MAIN_TASKS]:
        yield "accuracy", positions(bench, cells, with_every=True)
    held = [
        city
        for city in bench.mapped_cities
        if in_stale_hold(pd.read_parquet(city / "test.parquet")).mean() > 1e-3
    ]
    if held:
        yield "stale-truth", stale_truth(bench, held)
    unmapped = [city for city in bench.cities if city not in bench.mapped_cities]
    if cells := [(city, task) for city in unmapped for task in UNMAPPED_TASKS]:
        yield "accuracy-without-roads", positions(bench, cells, with_every=True)
    if bench.cities_with_speed:
        yield (
            "position-from-speed",
            positions(bench, [(city, "position30") for city in bench.cities_with_speed]),
        )
        yield "speed-error", speeds(bench, bench.cities_with_speed)


if __name__ == "__main__":
    run(__doc__, measure)
