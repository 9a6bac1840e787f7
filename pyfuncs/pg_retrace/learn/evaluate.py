"""Hides known fixes, restores them in three ways, and compares each with what was recorded."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import expand, run_starts, take
from pg_retrace.core.clean.prepare import prepare
from pg_retrace.core.estimate import htb, silences, smoother
from pg_retrace.core.restore import Knowledge
from pg_retrace.core.roads.graph import Graph
from pg_retrace.core.schema import Array, Fixes, Tracks
from pg_retrace.core.traffic.clock import Clock
from pg_retrace.core.traffic.streets import Streets
from pg_retrace.learn import fit
from pg_retrace.learn.masking import Masker
from pg_retrace.store import track

MAX_FIXES = 200_000  # that are tested on
STRETCH_S = 1200.0
MIN_EXTENT_M = 500.0  # a standing vehicle would flatter every method


class Score(NamedTuple):
    task: str
    method: str
    fixes: int
    mean_m: float
    median_m: float
    p90_m: float
    within_radius: float | None
    speed_mae_kmh: float | None


def on_stored(trips: list[track.Stored], graph: Graph | None, clock: Clock) -> list[Score]:
    """Learns anew from the earlier trips, and tests on the latest fifth."""
    trips = sorted(trips, key=track.order)
    from_end = np.cumsum([track.size(trip.track) for trip in reversed(trips)])
    cut = len(trips) - max(int(np.searchsorted(from_end, min(from_end[-1] / 5, MAX_FIXES))), 1)
    fitted, cells = fit.learn(trips[:cut], graph, clock)
    streets = Streets.learn(graph, fitted.stats, cells, clock.bins) if graph else None
    latest = track.unpack([trip.track for trip in trips[cut:]])
    return on_fixes(latest, Knowledge(streets, fitted.corrections, clock))


def on_fixes(fixes: Fixes, knowledge: Knowledge) -> list[Score]:
    prepared = prepare(fixes, knowledge.graph.origin if knowledge.graph else None, knowledge.max_gap_s)
    truth, trip = _stretches(prepared.tracks)
    masker = Masker(truth, np.random.default_rng(0))
    tasks = {
        "both30": masker.scattered(0.3),
        "every60": masker.thinned(60),
        "every120": masker.thinned(120),
        "outage240": masker.outages(240),
    }
    scores = []
    for task, lost in tasks.items():
        if not (hidden := lost & masker.inner).any():
            continue
        masked = masker.hide(positions=hidden, speeds=hidden, headings=hidden)
        scene = htb.Scene(masked.question, prepared.on_map[trip], knowledge.streets, knowledge.clock)
        best, _ = htb.estimate(scene, knowledge.corrections)
        smoothed = smoother.smooth(scene.tracks)
        answers = {
            "linear": (*_straight(truth, scene, hidden), scene.gaps.speed, None),
            "kalman": (smoothed.x, smoothed.y, np.hypot(smoothed.vx, smoothed.vy), None),
            "htb_kf": (best.x, best.y, best.speed, best.radius),
        }
        for method, (x, y, speed, radius) in answers.items():
            error = masked.errors(x, y)
            speed_error = np.abs(speed - truth.speed)[hidden & ~np.isnan(speed + truth.speed)]
            median, p90 = np.quantile(error, [0.5, 0.9]).tolist()
            scores.append(
                Score(
                    task, method, len(error), float(error.mean()), median, p90,
                    None if radius is None else float((error <= radius[hidden]).mean()),
                    3.6 * float(speed_error.mean()) if len(speed_error) else None,
                )
            )  # fmt: skip
    return scores


def _stretches(tracks: Tracks) -> tuple[Tracks, Array]:
    """The known fixes in stretches of driving, each a trip of its own, and the trip that each is from."""
    known = take(tracks, ~np.isnan(tracks.x))
    if not len(known.t):
        return known, known.track
    run = silences.runs(known)
    elapsed = known.t - known.t[np.searchsorted(run, run)]
    starts = run_starts(run * 1e6 + elapsed // STRETCH_S)
    first, sizes = starts[:-1], np.diff(starts)
    away = np.hypot(known.x - known.x[first].repeat(sizes), known.y - known.y[first].repeat(sizes))
    drove = np.maximum.reduceat(away, first) > MIN_EXTENT_M
    return take(known, drove.repeat(sizes))._replace(track=expand(sizes[drove])[0]), known.track[first[drove]]


def _straight(truth: Tracks, scene: htb.Scene, hidden: Array) -> tuple[Array, Array]:
    a, b = scene.gaps.before[hidden], scene.gaps.after[hidden]
    share = (truth.t[hidden] - truth.t[a]) / (truth.t[b] - truth.t[a])
    x, y = truth.x.copy(), truth.y.copy()
    x[hidden], y[hidden] = x[a] + share * (x[b] - x[a]), y[a] + share * (y[b] - y[a])
    return x, y
