"""Fits the road statistics and the networks to a sample of stored trips."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import run_starts
from pg_retrace.core.clean.prepare import prepare_sound
from pg_retrace.core.estimate import silences
from pg_retrace.core.estimate.htb import Scene
from pg_retrace.core.match.routes import Match, match_plainly
from pg_retrace.core.roads.graph import Graph
from pg_retrace.core.schema import Array, Tracks
from pg_retrace.core.traffic import road_stats
from pg_retrace.core.traffic.clock import Clock
from pg_retrace.core.traffic.cube import Cells
from pg_retrace.core.traffic.streets import RoadStats, Streets
from pg_retrace.learn import corrections, masking
from pg_retrace.learn.corrections import Sample
from pg_retrace.store import model, route, track
from pg_retrace.store.track import Stored

MAX_FIXES = 2_000_000
BATCH_S = 400_000  # of trips; routes take memory by their length, however few their fixes
FOLDS = 4
WINDOW_ROWS = 120
ROWS_PER_STEP = 3.0  # masked, for a moving step of the history; four times as many without roads to match
HELD_OUT_SHARE = 0.15


class Batch(NamedTuple):
    """Stored trips, ready to learn from."""

    tracks: Tracks
    on_map: Array  # for each trip, as are the routes
    routes: list[bytes | None]
    pool: masking.Pool


def fit(trips: list[Stored], graph: Graph | None, clock: Clock) -> bytes:
    """The stored form of what `learn` finds."""
    return model.dumps(learn(trips, graph, clock)[0])


def learn(trips: list[Stored], graph: Graph | None, clock: Clock) -> tuple[model.Model, Cells]:
    """The model, and the cube's cells as far as these trips fill them.

    The networks must meet the history as they will in use: learned from other trips, at other times. So the
    trips are cut by time into folds, and each fold's examples see only the statistics of the other folds.
    """
    trips = _spells(trips, graph)
    fixes = sum(track.size(trip.track) for trip in trips)
    folds = [
        [_batch(some, graph) for some in _split(fold, BATCH_S, track.seconds)]
        for fold in _split(sorted(trips, key=track.order), fixes / FOLDS, track.size)
    ]
    seen = [road_stats.observe(graph, _matches(fold, graph), clock) for fold in folds] if graph else []
    rng = np.random.default_rng(0)
    held_out = [[rng.random(len(batch.on_map)) < HELD_OUT_SHARE for batch in fold] for fold in folds]
    batches = [batch for fold in folds for batch in fold]
    has_speeds = sum(np.count_nonzero(~np.isnan(batch.tracks.speed)) for batch in batches) > fixes / 10
    effort = corrections.WITH_SPEEDS if has_speeds else corrections.PLAIN
    steps = max(sum(batch.pool.moving_steps for batch in batches), 1)
    windows_per_step = min(ROWS_PER_STEP * (1 if graph else 4), effort.masked_rows / steps) / WINDOW_ROWS
    streets = [
        Streets.learn(graph, *_merge(seen[:nth] + seen[nth + 1 :]), clock.bins) if graph else None
        for nth in range(len(folds))
    ]
    learned, cells = _merge(seen)
    del seen

    def samples(mix: masking.Mix) -> Iterator[Sample]:
        for fold, known, held_trips in zip(folds, streets, held_out, strict=True):
            for batch, held in zip(fold, held_trips, strict=True):
                truth, trip = batch.pool.draw(
                    ceil(windows_per_step * batch.pool.moving_steps), WINDOW_ROWS, rng
                )
                question = masking.Masker(truth, rng).mixed(mix).question
                yield Sample(
                    Scene(question, batch.on_map[trip], known, clock), truth, held[trip][truth.track]
                )

    for_timing = samples(masking.FOR_TIMING) if graph else []
    return model.Model(learned, corrections.learn(for_timing, samples(masking.FOR_FUSION), effort)), cells


def _spells(trips: list[Stored], graph: Graph | None) -> list[Stored]:
    """Cuts tracks at their long silences. Whole days would make the folds and the held-out share lumpy."""
    spells: list[Stored] = []
    broken: list[Stored] = []
    for trip in sorted(trips, key=track.order):
        (broken if track.longest_step_s(trip.track) > silences.LONG_S else spells).append(trip)
    for some in _split(broken, BATCH_S, track.seconds):
        fixes, batch = track.unpack([trip.track for trip in some]), _batch(some, graph)
        starts = run_starts(silences.runs(batch.tracks))
        routes: list[bytes | None] = [None] * (len(starts) - 1)
        if graph:
            [(_, found)] = _matches([batch], graph)
            routes = route.pack(graph, found, np.arange(len(fixes.t)), starts)
        spells += map(Stored, track.pack(fixes, starts), routes)
    return spells


def _split(trips: list[Stored], each: float, measure: Callable[[bytes], float]) -> list[list[Stored]]:
    sizes = np.array([measure(trip.track) for trip in trips])
    starts = run_starts((sizes.cumsum() - sizes / 2) // max(each, 1))
    return [trips[a:b] for a, b in pairwise(starts)]


def _batch(trips: list[Stored], graph: Graph | None) -> Batch:
    prepared = prepare_sound(track.unpack([trip.track for trip in trips]), graph.origin if graph else None)
    routes = [trip.route for trip in trips]
    return Batch(prepared.tracks, prepared.on_map, routes, masking.Pool(prepared.tracks))


def _matches(batches: list[Batch], graph: Graph) -> Iterator[tuple[Tracks, Match]]:
    """A batch is matched again only if a trip was stored without a route, or on other roads."""
    for tracks, on_map, routes, _ in batches:
        yield tracks, route.unpack(routes, graph, tracks, on_map) or match_plainly(graph, tracks, on_map)


def _merge(seen: list[tuple[RoadStats, Cells]]) -> tuple[RoadStats, Cells]:
    return road_stats.merge([part for part, _ in seen]), road_stats.merge_cells([part for _, part in seen])
