"""The distance of sparse logs."""

import numpy as np
import pytest

from builders import Streets, drive
from learning import one
from scenes import SEEDS, learn

METRES = "SELECT sum(metres) FROM retrace.vehicle_days"


def staircase(seed):
    """18 km in legs of 600 m: at random east or north, and for the middle third east or south."""
    moves = np.array([(200, 0), (0, 200)])[np.random.default_rng(seed).choice(2, 30)]
    moves = moves.repeat(3, axis=0) * np.where(np.arange(90) // 30 == 1, -1, 1)[:, None] ** [0, 1]
    return np.cumsum([(0, 0), *moves], axis=0)


def test_without_roads_the_corners_that_sparse_fixes_cut_are_made_up_for(db):
    traces = [drive(staircase(seed), kmh=36, every=120, seed=seed) for seed in SEEDS]
    true = 18_000 * len(traces)
    straight = sum(np.hypot(np.diff(trace.x), np.diff(trace.y)).sum() for trace in traces)
    learn(db, traces)
    assert abs(one(db, METRES) - true) < (true - straight) / 2


@pytest.mark.parametrize("has_roads", [False, True])
def test_nothing_is_added_on_a_straight_way(db, has_roads):
    if has_roads:
        Streets.grid(50, 1, highway="primary").load(db)
    learn(db, [drive([(0, 0), (10_000, 0)], kmh=20, every=300)])
    assert one(db, METRES) == pytest.approx(10_000, rel=0.005)
