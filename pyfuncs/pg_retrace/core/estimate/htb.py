"""Hierarchical trace-back: the route, the progress along it, and the fusion with the Kalman smoother."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.estimate import dense, gaps, outcome, smoother
from pg_retrace.core.estimate.fusion import Fusion, Guess
from pg_retrace.core.estimate.gaps import CASES
from pg_retrace.core.estimate.network import BLOCK, Network, predict
from pg_retrace.core.estimate.timing import Timing
from pg_retrace.core.match.routes import NO_ROWS, entry_times, match
from pg_retrace.core.schema import Array, Estimate, Tracks
from pg_retrace.core.traffic import pace
from pg_retrace.core.traffic.clock import Clock
from pg_retrace.core.traffic.streets import Streets

POSITION_NOISE = 1.5  # m²; most of a receiver's error drifts slowly, and so is shared by neighbouring fixes


class Corrections(NamedTuple):
    timing: Network  # either may be empty
    fusion: Network
    timing_gain: Array  # for each case, from 0 to 1
    position_gain: Array
    speed_gain: Array
    radius_gain: Array
    radius: Array  # for each case, without and with a route: the factor that makes it hold nine in ten


_NO_GAIN = np.zeros(CASES)
UNTRAINED = Corrections([], [], _NO_GAIN, _NO_GAIN, _NO_GAIN, _NO_GAIN, np.ones((2, CASES)))


class Scene:
    """All the evidence on some tracks, before any network has had its say.

    With `spells`, the same rows as shorter tracks, only the match looks from one spell to the next, and
    not to the rows in `restarts`.
    """

    def __init__(
        self,
        tracks: Tracks,
        on_map: Array,
        streets: Streets | None,
        clock: Clock,
        spells: Tracks | None = None,
        restarts: Array = NO_ROWS,
    ) -> None:
        self.tracks, self.gaps = tracks, gaps.survey(spells or tracks)
        self.smoothed = smoother.smooth(spells or tracks, POSITION_NOISE)
        self.fusion = Fusion(tracks, self.gaps, self.smoothed)
        self.found = match(streets.graph, streets.matcher, tracks, on_map, restarts) if streets else None
        self.shifted = self.found.shifted if self.found else np.zeros(len(on_map), bool)
        self.routed = NO_ROWS
        if not (streets and self.found and len(self.found.start)):
            self.found = None
            return
        now = streets.reader.speeds(self.found.pieces.road, clock.slots(entry_times(self.found, tracks.t)))
        traffic = streets.traffic
        self.pace = pace.read(traffic.sums, traffic.first_section, streets.cube.typical, now, self.found)
        self.timing = Timing(tracks, self.gaps, self.smoothed, self.found, self.pace)
        self.routed = self.timing.routed_rows()

    def timing_evidence(self, rows: Array) -> tuple[Array, Array, Array]:
        features, along, scale = self.timing.describe(rows)
        return dense.squash(features), along, scale

    def trace(self, corrections: Corrections) -> Array:
        """Puts the rows on the route, which the fusion then sees. Returns each one's road, or -1."""
        if self.found is None:
            return np.full(len(self.tracks.t), -1, np.int32)
        along = np.empty(len(self.routed))
        for block in _blocks(len(along)):
            rows = self.routed[block]
            features, along[block], scale = self.timing_evidence(rows)
            if corrections.timing:
                shift = predict(corrections.timing, features)[:, 0]
                along[block] += corrections.timing_gain.take(self.gaps.case.take(rows)) * scale * shift
        spots = self.timing.locate(self.routed, along)
        self.fusion.use_route(spots, self.found, self.pace)
        return np.asarray(spots.road)

    def fusion_evidence(self, rows: Array, is_final: bool = False) -> tuple[Array, Guess]:
        features, guess = self.fusion.describe(rows, is_final)
        return dense.squash(features), guess


def estimate(scene: Scene, corrections: Corrections) -> tuple[Estimate, Array]:
    """The estimate, and for each row its road's index in the graph, or -1."""
    road = scene.trace(corrections)
    estimates, wanted = outcome.begin(scene.tracks, scene.smoothed)
    for block in _blocks(len(wanted)):
        rows = wanted[block]
        features, guess = scene.fusion_evidence(rows, is_final=not corrections.fusion)
        out = predict(corrections.fusion, features) if corrections.fusion else np.zeros((len(rows), 5), "f4")
        outcome.apply(rows, guess, out, corrections, scene.gaps.case, road, estimates)
    return estimates, road


def _blocks(rows: int) -> list[slice]:
    return [slice(start, start + BLOCK) for start in range(0, rows, BLOCK)]
