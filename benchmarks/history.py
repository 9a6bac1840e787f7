"""What history is worth: with less of it, with its hours shuffled, and ingredient by ingredient."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from benchmarks.common import (
    LONG_GAP_TASKS,
    MAIN_TASKS,
    Bench,
    Connection,
    Tables,
    mean_error,
    publish_cube,
    run,
    table,
)

from pg_retrace.core.traffic.streets import NO_STATS
from pg_retrace.store import model
from pg_retrace.store.model import Model

INGREDIENTS = ["turn odds", "pace profile", "cube", "timing network", "fusion network"]
BLANKS: dict[str, Callable[[Model], Model]] = {
    "turn odds": lambda m: m._replace(
        stats=m.stats._replace(**no_stats("turn_from", "turn_to", "turn_count"))
    ),
    "pace profile": lambda m: m._replace(stats=m.stats._replace(**no_stats("road_id", "sections", "sums"))),
    "timing network": lambda m: m._replace(corrections=m.corrections._replace(timing=[])),
    "fusion network": lambda m: m._replace(corrections=m.corrections._replace(fusion=[])),
}


def no_stats(*fields: str) -> dict[str, np.ndarray]:
    return {field: getattr(NO_STATS, field) for field in fields}


@contextmanager
def forgetting(connection: Connection, ingredients: Sequence[str]) -> Iterator[None]:
    """Blanks parts of what was learned, in a transaction that is rolled back. Nothing is fitted again."""
    with connection.transaction(force_rollback=True):
        for (stored,) in connection.execute("SELECT model FROM retrace._fitted", binary=True).fetchall():
            fitted = model.loads(stored)
            for name in BLANKS.keys() & ingredients:
                fitted = BLANKS[name](fitted)
            connection.execute("UPDATE retrace._fitted SET model = %b", [model.dumps(fitted)])
        if "cube" in ingredients:
            connection.execute("DELETE FROM retrace._cube_weekly")
        publish_cube(connection)
        yield


@cache
def ratios(bench: Bench, city: Path, history: str | None, *without: str) -> dict[str, float]:
    """The error over the best peer's in each task. The history "no roads" is an empty database."""
    connection = bench.database("empty") if history == "no roads" else bench.city(city, history)
    with connection, forgetting(connection, without):
        return {
            task: mean_error(connection, city, task) / bench.best_peer(city, task)[1] for task in MAIN_TASKS
        }


def cells(bench: Bench, variant: Sequence[str | None], names: Sequence[str] = MAIN_TASKS) -> np.ndarray:
    """By city and task."""
    return np.array([[ratios(bench, city, *variant)[task] for task in names] for city in bench.mapped_cities])


def amounts(bench: Bench) -> str:
    variants = {
        "all": ["all"],
        "hours shuffled": ["shuffled"],
        "a tenth": ["tenth"],
        "one fix a minute": ["minute"],
        "all, then `tdc` emptied": ["all", "cube"],
        "all, then `tdc` and pace profile emptied": ["all", "cube", "pace profile"],
        "none": [None],
    }
    best, none = (geometric_mean(cells(bench, [history]).flat) for history in ("all", None))
    long_gaps = geometric_mean(cells(bench, ["all"], LONG_GAP_TASKS).flat)
    rows = []
    for label, variant in variants.items():
        found = cells(bench, variant)
        overall = geometric_mean(found.flat)
        rows.append([
            label, *(f"{geometric_mean(city):.2f}" for city in found),
            f"**{overall:.3f}**", f"{found.max():.2f}",
            f"{geometric_mean(cells(bench, variant, LONG_GAP_TASKS).flat) / long_gaps - 1:+.1%}",
            f"{(none - overall) / (none - best):.0%}",
        ])  # fmt: skip
    names = [city.name for city in bench.mapped_cities]
    return table(["history", *names, "all cells", "worst cell", "error on long gaps", "gain kept"], rows)


def ingredients(bench: Bench) -> str:
    variants = {"Kalman smoother alone": ["no roads"], "+ roads": [None]}
    variants |= {f"+ {name}": ["all", *INGREDIENTS[place + 1 :]] for place, name in enumerate(INGREDIENTS)}
    rows = []
    for label, variant in variants.items():
        found = cells(bench, variant)
        rows.append(
            [
                label,
                *(f"{geometric_mean(task):.2f}" for task in found.T),
                f"**{geometric_mean(found.flat):.3f}**",
            ]
        )
    return table(["ingredient", *MAIN_TASKS, "all cells"], rows)


def measure(bench: Bench) -> Tables:
    if bench.mapped_cities:
        yield "history", amounts(bench)
        yield "ingredients", ingredients(bench)


if __name__ == "__main__":
    run(__doc__, measure)
