"""Hierarchical trace-back: the route, the progress along it, and the fusion with the Kalman smoother."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.clock import Clock
from pg_retrace.core.kernels import dense, gaps, kalman, outcome, pace
from pg_retrace.core.kernels.fusion import Fusion, Guess
from pg_retrace.core.kernels.gaps import CASES
from pg_retrace.core.kernels.timing import Spots, Timing
from pg_retrace.core.match import Match, match
from pg_retrace.core.network import Network, predict
from pg_retrace.core.tables import Array, Estimate, Tracks
from pg_retrace.core.traffic import Streets

POSITION_NOISE = 1.5  # m²; most of a receiver's error drifts slowly, and so is shared by neighbouring fixes


class Corrections(NamedTuple):
    timing: Network  # either may be empty
    fusion: Network
    heed_timing: Array  # for each case, from 0 to 1
    heed_position: Array
    heed_speed: Array
    heed_radius: Array
    radius: Array  # for each case, without and with a route: the factor that makes it hold nine in ten


_UNHEEDED = np.zeros(CASES)
UNTRAINED = Corrections([], [], _UNHEEDED, _UNHEEDED, _UNHEEDED, _UNHEEDED, np.ones((2, CASES)))


class Scene:
    """All the evidence on some tracks, before any network has had its say."""

    def __init__(self, tracks: Tracks, on_map: Array, streets: Streets | None, clock: Clock) -> None:
        self.tracks, self.gaps, self.smoothed = (
            tracks,
            gaps.survey(tracks),
            kalman.smooth(tracks, POSITION_NOISE),
        )
        self.found: Match | None = None
        self.routed, self.shifted = np.zeros(0, np.int32), np.zeros(len(on_map), bool)
        if streets is None:
            return
        found = match(streets.graph, streets.matcher, tracks, on_map)
        self.shifted = found.offset
        if not len(found.start):
            return
        placed = found.part >= 0
        slot = clock.slots(np.interp(found.start, found.along[placed], tracks.t[placed]))
        now = streets.reader.speeds(found.pieces.road, slot)
        self.found = found
        self.pace = pace.read(
            streets.traffic.sums, streets.traffic.first_cell, streets.cube.typical, now, found
        )
        self.timing = Timing(tracks, self.gaps, self.smoothed, found, self.pace)
        self.routed = self.timing.routed_rows()

    def timing_evidence(self, rows: Array) -> tuple[Array, Array, Array]:
        features, along, scale = self.timing.describe(rows)
        return dense.squash(features), along, scale

    def trace(self, corrections: Corrections) -> Spots | None:
        """Each row's point on the route."""
        if self.found is None:
            return None
        along = np.empty(len(self.routed))
        for block in _blocks(len(along)):
            rows = self.routed[block]
            features, along[block], scale = self.timing_evidence(rows)
            if corrections.timing:
                shift = predict(corrections.timing, features)[:, 0]
                along[block] += corrections.heed_timing[self.gaps.case[rows]] * scale * shift
        return self.timing.locate(self.routed, along)

    def fusion_evidence(self, spots: Spots | None, rows: Array) -> tuple[Array, Guess]:
        fusion = Fusion(self.tracks, self.gaps, self.smoothed)
        if self.found is not None:
            fusion.use_route(spots, self.found, self.pace)
        features, guess = fusion.describe(rows)
        return dense.squash(features), guess


def estimate(scene: Scene, corrections: Corrections) -> tuple[Estimate, Array]:
    """The estimate, and for each row its road's index in the graph, or -1."""
    tracks, spots = scene.tracks, scene.trace(corrections)
    road = np.full(len(tracks.t), -1, np.int32)
    if spots is not None and scene.found is not None:
        road = np.where(spots.node >= 0, scene.found.pieces.road[scene.found.course.piece[spots.node]], road)
    smoothed = scene.smoothed
    heading = np.arctan2(smoothed.vx, smoothed.vy)
    estimates = np.array([smoothed.x, smoothed.y, tracks.speed, heading, smoothed.sigma])
    wanted = np.isnan(tracks.x + tracks.speed).nonzero()[0].astype(np.int32)
    for block in _blocks(len(wanted)):
        rows = wanted[block]
        features, guess = scene.fusion_evidence(spots, rows)
        out = (
            predict(corrections.fusion, features)
            if corrections.fusion
            else np.zeros((len(rows), 5), np.float32)
        )
        outcome.apply(rows, guess, out, corrections, scene.gaps.case, road, estimates)
    return Estimate(*estimates), road


def _blocks(rows: int, size: int = 2048) -> list[slice]:
    """Features take far more room than rows, so they are made a block at a time."""
    return [slice(start, start + size) for start in range(0, rows, size)]
