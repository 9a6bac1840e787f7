"""The speed of `restore` and `refresh` in the cities, over that of the fastest map matcher. Needs --peers."""

from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd
import pyarrow.parquet
from benchmarks.common import MAIN_TASKS, REPEATS, Bench, Seconds, Tables, load, quickest, run, table, timed
from benchmarks.yardstick import peers, tasks

RESTORE = "SELECT count(geom), count(speed_kmh) FROM retrace.restore('SELECT * FROM question')"
MATCHING_ALONE = "speed30"  # every position is known
CLOSE_TO_FASTEST = 0.8
HEADER = ["fastest matcher", "pg-retrace", "ratio by the clock", "ratio by processor time"]


def contenders(bench: Bench, city: Path) -> pd.DataFrame:
    """What to time in each task: the settings recorded as close to the fastest, or else all."""
    known = pd.read_json(peers.RECORDED_RATES, lines=True).query("city == @city.name")
    if bench.options.all_peers or known.empty:
        every = [[*MAIN_TASKS, MATCHING_ALONE], peers.MATCHERS, peers.SIGMAS_M]
        return pd.MultiIndex.from_product(every, names=["task", "peer", "sigma_m"]).to_frame(index=False)
    return known[
        known.rows_per_cpu_s >= CLOSE_TO_FASTEST * known.groupby("task").rows_per_cpu_s.transform("max")
    ]


def matcher_rates(bench: Bench, city: Path) -> pd.DataFrame:
    return pd.concat(
        bench.ask_peers(
            "benchmarks.yardstick", "rates", city, *cells.task, "--peer", peer, "--sigma-m", sigma_m
        )
        for (peer, sigma_m), cells in contenders(bench, city).groupby(["peer", "sigma_m"])
    )


def compare(rows: int, ours: Seconds, rates: pd.DataFrame) -> tuple[list[str], np.ndarray]:
    """The cells under HEADER, and the two ratios."""
    fastest = rates.nlargest(1, "rows_per_cpu_s").squeeze()
    ratios = rows / np.array(ours) / [rates.rows_per_s.max(), fastest.rows_per_cpu_s]
    cells = [f"{fastest.rows_per_cpu_s:,} {fastest.peer}", f"{rows / ours.cpu:,.0f}"]
    return [*cells, *(f"{ratio:.1f}" for ratio in ratios)], ratios


def measure(bench: Bench) -> Tables:
    if not (bench.options.peers and bench.mapped_cities):
        return
    restores, refreshes, all_ratios = [], [], []
    for city in bench.mapped_cities:
        # In turns, so that both sides meet the machine in the same moods.
        turns = [(matcher_rates(bench, city), bench.refresh_time(city)) for _ in range(REPEATS)]
        rates, refresh = pd.concat(rates for rates, _ in turns), quickest(seconds for _, seconds in turns)
        fixes = pyarrow.parquet.read_metadata(city / "history.parquet").num_rows
        cells, _ = compare(fixes, refresh, rates[rates.task == MATCHING_ALONE])
        refreshes.append([city.name, f"{fixes:,}", f"{refresh.cpu:.1f}", *cells])
        with bench.city(city) as connection:
            for task in MAIN_TASKS:
                question = tasks.pose(city, task)[0]
                load(connection, "question", question)
                connection.execute(RESTORE)
                ours = quickest(timed(connection, RESTORE) for _ in range(REPEATS))
                cells, ratios = compare(len(question), ours, rates[rates.task == task])
                restores.append([city.name, task, *cells])
                all_ratios.append(ratios)
    means = (f"**{geometric_mean(each):.2f}**" for each in np.transpose(all_ratios))
    yield (
        "restore-speed",
        table(["city", "task", *HEADER], [*restores, ["**geometric mean**", "", "", "", *means]]),
    )
    yield "refresh-speed", table(["city", "fixes", "seconds", *HEADER], refreshes)


if __name__ == "__main__":
    run(__doc__, measure)
