"""Fits the habits and the networks to a sample of stored trips."""

import numpy as np

from pg_retrace.core import exercises, habits, lessons, model, track
from pg_retrace.core.clock import Clock
from pg_retrace.core.graph import Graph
from pg_retrace.core.htb import Scene
from pg_retrace.core.lessons import Lesson
from pg_retrace.core.match import match_plainly
from pg_retrace.core.prepare import Prepared, prepare
from pg_retrace.core.tables import run_starts
from pg_retrace.core.traffic import Streets

MAX_FIXES = 2_500_000
BATCH_FIXES = 100_000
F = dict(folds=4, rows=500_000, steps=3000, test=0.1)


def fit(tracks: list[bytes], graph: Graph | None, clock: Clock) -> bytes:
    """The stored form of a `Model`.

    The networks must meet the habits as they will in use: learned from other trips, at other times. So the
    trips are cut by time into folds, and each fold's exercises see only what the other folds teach.
    """
    fixes = sum(map(track.size, tracks))
    folds = [
        [prepare(track.unpack(batch), graph.origin if graph else None) for batch in _split(fold, BATCH_FIXES)]
        for fold in _split(sorted(tracks, key=track.order), fixes / F["folds"])
    ]
    seen = [_observe(fold, graph, clock) for fold in folds] if graph else []
    rng = np.random.default_rng(0)
    posed = []
    for number, fold in enumerate(folds):
        streets = None
        if graph:
            others = seen[:number] + seen[number + 1 :]
            known = (
                habits.merge([part for part, _ in others]),
                habits.merge_cells([part for _, part in others]),
            )
            streets = Streets.learn(graph, *known, clock.bins)
        for batch in fold:
            question, answer, trip = exercises.pose(
                batch.tracks, int(F["rows"] * len(batch.rows) / fixes), rng
            )
            is_test = (rng.random(len(batch.on_map)) < F["test"])[trip]
            posed.append(
                Lesson(Scene(question, batch.on_map[trip], streets, clock), answer, is_test[question.trip])
            )
    corrections = lessons.learn(posed, F["steps"])
    return model.dumps(model.Model(habits.merge([part for part, _ in seen]), corrections))


def _split(tracks: list[bytes], fixes: float) -> list[list[bytes]]:
    sizes = np.array([track.size(one) for one in tracks])
    starts = run_starts((sizes.cumsum() - sizes / 2) // max(fixes, 1))
    return [tracks[a:b] for a, b in zip(starts[:-1], starts[1:], strict=True)]


def _observe(batches: list[Prepared], graph: Graph, clock: Clock) -> tuple[habits.Habits, habits.Cells]:
    seen = [habits.observe(graph, batch.tracks, match_plainly(graph, batch), clock) for batch in batches]
    return habits.merge([part for part, _ in seen]), habits.merge_cells([part for _, part in seen])
