# cython: infer_types=True
"""The columns that the timing and the fusion read, as typed views. `evidence.pxd` declares them."""

from typing import Any

import numpy as np

from pg_retrace.core.schema import Tracks


class Evidence:
    def __init__(self, tracks: Tracks, gaps: Any, smoothed: Any) -> None:
        self.t, self.x, self.y, self.added = tracks.t, tracks.x, tracks.y, tracks.added.view(np.uint8)
        self.reported, self.heading = tracks.speed, tracks.heading
        self.before, self.after = gaps.before, gaps.after
        self.speed, self.odometer = gaps.speed, gaps.odometer
        self.speed_before, self.speed_after = gaps.speed_before, gaps.speed_after
        self.previous, self.following, self.rank = gaps.previous, gaps.following, gaps.rank
        self.smooth_x, self.smooth_y, self.sigma = smoothed.x, smoothed.y, smoothed.sigma
        self.vx, self.vy = smoothed.vx, smoothed.vy

    def read_route(self, found: Any, pace: Any) -> None:
        self.along, self.node, self.part = found.along, found.node, found.part
        self.node_along, self.node_x, self.node_y = found.line.along, found.line.x, found.line.y
        self.mean, self.free, self.spread, self.passes = pace.mean, pace.free, pace.spread, pace.passes
        self.lane_east, self.lane_north, self.usual = pace.east, pace.north, pace.speed
