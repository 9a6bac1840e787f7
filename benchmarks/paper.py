"""The HTB paper's experiments: interpolation, Kalman and HTB side by side, and a junction's speed curve."""

from pathlib import Path
from statistics import geometric_mean

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from benchmarks.common import MANUAL, TOWN, Bench, Tables, beside, restore, run, table, town_fixes
from benchmarks.yardstick import peers, tasks

from pg_retrace.simulate.town import TIMEZONE, to_degrees

DELETED_PERCENT = [5, 10, 20, 30]
HISTORIES = {"no history": None, "a tenth": "tenth", "all": "all"}
METHODS = ["interpolation", "Kalman", *(f"HTB, {label}" for label in HISTORIES)]

JUNCTION_VEHICLES, JUNCTION_REACH_M, LOST_SHARE, BIN_MINUTES = 300, 100, 0.2, 5
PICTURE = MANUAL.with_name("junction.svg")


def deletions(bench: Bench, city: Path) -> pd.DataFrame:
    """The scores by task and method."""
    names = [f"both{percent}" for percent in DELETED_PERCENT]
    scores = list(peers.accuracy(city, names, ["linear", "kalman"]))
    for label, history in HISTORIES.items():
        with bench.city(city, history) as connection:
            for task in names:
                answer = restore(connection, tasks.pose(city, task)[0])
                scores.append({"task": task, "peer": f"HTB, {label}"} | tasks.score(city, task, answer))
    frame = pd.DataFrame(scores).replace({"peer": {"linear": "interpolation", "kalman": "Kalman"}})
    return frame.set_index(["task", "peer"])


def side_by_side(bench: Bench) -> Tables:
    metres, rates = [], []
    for city in bench.cities:
        if city not in bench.mapped_cities + bench.cities_with_speed:
            continue
        scores = deletions(bench, city)
        for percent in DELETED_PERCENT:
            task, label = f"both{percent}", [city.name, f"{percent} %"]
            metres.append((label, scores.mean_m[task][METHODS].to_numpy()))
            if city in bench.cities_with_speed:
                _, truth, hidden = tasks.pose(city, task)
                rate = scores.speed_mae_kmh[task][METHODS].to_numpy() / truth.speed_kmh[hidden].mean()
                rates.append((label, rate))
    for name, results, form in (("paper-position", metres, ".1f"), ("paper-speed", rates, ".1%")):
        if results:
            over_kalman = np.array([errors / errors[METHODS.index("Kalman")] for _, errors in results])
            rows = [[*label, *(f"{error:{form}}" for error in errors)] for label, errors in results]
            rows.append(
                ["**over Kalman**", "", *(f"**{geometric_mean(each):.2f}**" for each in over_kalman.T)]
            )
            yield name, table(["city", "deleted", *METHODS], rows)


def speed_curve(fixes: pd.DataFrame) -> pd.Series:
    """The mean speed around the central crossing of two main roads, by the local hour of each bin."""
    middle = TOWN.blocks // 2
    lon, lat = to_degrees(*TOWN.bend(*TOWN.offsets[:, middle]))
    near = fixes[tasks.distance_m(fixes, pd.DataFrame({"lon": [lon], "lat": [lat]})) < JUNCTION_REACH_M]
    local = near.ts.dt.tz_convert(TIMEZONE).dt.floor(f"{BIN_MINUTES}min")
    return near.speed_kmh.groupby(local.dt.hour + local.dt.minute / 60).mean()


def junction(bench: Bench) -> str:
    truth = town_fixes(JUNCTION_VEHICLES)
    # The fleet sets off in the first third of each hour. Staggered, it fills every bin.
    truth["ts"] += pd.to_timedelta(truth.vehicle_id % 3 * 20, "min")
    lost = np.random.default_rng(0).random(len(truth)) < LOST_SHARE
    question = truth.copy()
    question.loc[lost, ["lon", "lat", "speed_kmh", "heading_deg"]] = np.nan
    interpolated = question.copy()
    interpolated[["lon", "lat", "speed_kmh"]] = question[["lon", "lat", "speed_kmh"]].interpolate()
    with bench.town() as connection, connection.transaction(force_rollback=True):
        connection.execute("SELECT retrace.configure(bin => make_interval(mins => %s))", [BIN_MINUTES])
        restored = beside(truth, restore(connection, question))

    true_curve = speed_curve(truth)
    answers = {"left out": truth[~lost], "interpolated": interpolated, "restored": restored}
    curves = {label: speed_curve(fixes).reindex(true_curve.index) for label, fixes in answers.items()}
    if bench.options.write:
        draw(true_curve, curves)
    errors = {label: (curve - true_curve).abs() for label, curve in curves.items()}
    rows = [
        [label, f"{error.mean():.2f}", f"{(error / true_curve).mean():.1%}", f"{error.max():.1f}"]
        for label, error in errors.items()
    ]
    header = ["lost fixes are", "mean error of a bin, km/h", "error rate", "worst bin, km/h"]
    return table(header, rows, f"{len(true_curve)} bins.")


def draw(true_curve: pd.Series, curves: dict[str, pd.Series]) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "junction", "font.size": 9})
    figure, (speeds, errors) = plt.subplots(
        2, sharex=True, figsize=(8, 4), height_ratios=[2, 1], layout="tight"
    )
    speeds.plot(true_curve, color="0.75", linewidth=3, label="true")
    speeds.plot(curves["restored"], color="C0", linewidth=0.9, label="restored")
    speeds.set(ylabel="km/h", title=f"A simulated junction, with {LOST_SHARE:.0%} of the fixes lost")
    for label, color in (("left out", "C1"), ("restored", "C0")):
        errors.plot(curves[label] - true_curve, color=color, linewidth=0.9, label=label)
    errors.set(xlabel="hour", ylabel="error, km/h")
    for axes in (speeds, errors):
        axes.margins(y=0.25)
        axes.legend(ncols=2, frameon=False, loc="upper right")
    figure.savefig(PICTURE, metadata={"Date": None, "Creator": None})


def measure(bench: Bench) -> Tables:
    yield from side_by_side(bench)
    yield "junction", junction(bench)


if __name__ == "__main__":
    run(__doc__, measure)
