"""The masking and the calibration that HTB's networks, TGAIN and `evaluate` share."""

import numpy as np
import pytest

from pg_retrace.core.arrays import take
from pg_retrace.core.estimate.gaps import CASES
from pg_retrace.core.schema import Tracks
from pg_retrace.learn import calibration, masking
from pg_retrace.learn.masking import Masker, Pool

MIXES = [masking.FOR_TIMING, masking.FOR_FUSION, masking.FOR_TGAIN]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def straight(trips, rows, step_s=5.0, speed=10.0):
    trip, n = np.arange(trips, dtype=np.int32).repeat(rows), trips * rows
    t = step_s * np.arange(n)
    return Tracks(
        trip,
        t,
        speed * t,
        np.zeros(n),
        np.full(n, speed),
        np.full(n, np.pi / 2),
        np.zeros(n, bool),
        np.zeros(n),
    )


def test_each_pattern_hides_what_it_says(rng):
    masker = Masker(straight(50, 200), rng)
    assert masker.scattered(0.3).mean() == pytest.approx(0.3, abs=0.02)
    assert masker.elapsed[~masker.thinned(60)].tolist() == list(range(0, 1000, 60)) * 50
    for lost in masker.outages(240).reshape(50, 200):
        assert lost.sum() == np.ptp(lost.nonzero()) + 1 == 48


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("rows", [1, 2, 3, 100])
def test_a_mix_only_removes_values_and_leaves_every_trip_a_position(rng, mix, rows):
    question, truth = masked = Masker(straight(500, rows), rng).mixed(mix)
    for asked, true in zip(question._replace(added=truth.added), truth, strict=True):
        assert ((asked == true) | np.isnan(asked)).all()
    assert np.isnan([question.x, question.y, question.speed, question.heading])[:, question.added].all()
    hidden = masked.hidden.reshape(500, rows)
    assert not hidden.all(axis=1).any()
    assert hidden[:, [0, -1]].any() == (mix.open_ended > 0 and rows > 1)


def test_windows_stay_in_one_trip_and_prefer_driving(rng):
    tracks = masking.join([straight(5, 90), straight(5, 90, speed=0)])
    tracks.x[::7] = np.nan
    windows, trips = Pool(tracks).draw(300, 40, rng)
    assert not np.isnan(windows.x).any()
    assert (windows.t // 450 == trips[windows.track] % 5).all()
    assert np.bincount(windows.track).max() == 40
    assert (trips < 5).mean() > 0.98


def test_a_history_with_no_moving_step_can_still_be_drawn_from(rng):
    pool = Pool(straight(3, 50, step_s=300))
    assert pool.moving_steps == 0
    assert set(pool.draw(100, 40, rng)[1]) == {0, 1, 2}
    nothing, _ = Pool(take(straight(1, 1), slice(0))).draw(0, 40, rng)
    assert not len(Masker(nothing, rng).mixed(masking.FOR_FUSION).hidden)


def test_a_radius_follows_a_large_group_and_hardly_a_small_one(rng):
    errors = rng.random(400_000)
    large, small = np.arange(len(errors)) < 100_000, np.arange(len(errors)) < 20
    assert calibration.radius_factor(errors) == pytest.approx(0.9, abs=0.01)
    assert calibration.radius_factor(errors * (1 + large), 0.5, large) == pytest.approx(1, abs=0.02)
    assert calibration.radius_factor(errors + 9 * small, 0.5, small) == pytest.approx(0.5, abs=0.02)


def test_a_network_is_shrunk_where_it_harms_and_where_it_was_not_tried():
    case = np.repeat([0, 1], 10_000)
    gains = calibration.shrinkage([np.abs(gain - (case == 0)) for gain in calibration.GAINS], case)
    assert gains[:2].tolist() == [1, 0]
    assert gains[4:].tolist() == [0] * (CASES - 4)
