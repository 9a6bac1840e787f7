"""Long silences, and stops inside them: the distance, the cube, and the rows that are restored there."""

from itertools import pairwise

import numpy as np
import pytest

from builders import Streets, drive, park, select
from learning import one
from scenes import SEEDS, after, assert_speeds, cube, drives, learn, restored

WINDING = [(x, 4000 * (x // 10_000 % 2)) for x in range(0, 100_001, 10_000)]
METRES = (
    "SELECT array_agg(m) FROM (SELECT sum(metres) AS m FROM retrace.vehicle_days GROUP BY vehicle_id) AS v"
)


def load_motorway(db):
    streets = Streets()
    for ends in pairwise(WINDING):
        streets.way(ends, highway="motorway")
    streets.load(db)


def hidden(trace, rows):
    question = trace[:]
    question.x[rows] = question.y[rows] = question.speed_kmh[rows] = np.nan
    return question


def answers(db, trace, method):
    trace.insert(db)
    return select(db, "retrace.restore('TABLE fixes', method => %s)", [method])


def with_stop(seconds, seed=0):
    """The drive has 43 fixes before the stop."""
    arriving = drive([(0, 0), (2100, 0)], kmh=36, seed=seed)
    standing = park((2100, 0), seconds, start=arriving.end, seed=seed + 50)
    return (
        arriving + standing + drive([(2150, 0), (5000, 0)], kmh=36, start=after(standing, 5), seed=seed + 100)
    )


def test_a_fix_every_20_minutes_keeps_the_distance_and_weighs_little(db):
    load_motorway(db)
    learn(db, drives(WINDING, kmh=80, every=1200))
    assert one(db, METRES) == pytest.approx([4 * 1200 * 80 / 3.6] * len(SEEDS), rel=0.01)
    assert one(db, "SELECT max(weight) FROM retrace.traversals") < 0.01
    assert_speeds(cube(db), 80, rel=0.02)


def test_a_passage_that_is_hardly_sure_hardly_moves_the_estimate(db):
    Streets.grid(60, 1, highway="primary").load(db)
    learn(db, [drive([(0, 0), (12_000, 0)], kmh=25, every=1700)])
    typical = "SELECT retrace.htb_restore_velocity(ST_Centroid(geom), entered_at, 90) FROM retrace.traversals"
    assert (
        one(db, f"{typical} JOIN retrace.roads USING (road_id) ORDER BY entered_at LIMIT 1") > 27
    )  # the map has 50


@pytest.mark.parametrize(("has_roads", "method"), [(True, "htb_kf"), (False, "htb_kf"), (False, "tgain")])
def test_rows_in_a_long_silence_have_an_honest_radius(db, has_roads, method):
    if has_roads:
        load_motorway(db)
    truth = drive(WINDING, kmh=80, every=60)[:61]
    lost = np.arange(len(truth)) % 20 != 0
    question = hidden(truth, lost)
    question.speed_kmh[:] = np.nan
    rows = answers(db, question, method)
    errors, radii = truth.errors(rows)[lost], np.array([row.radius_m for row in rows])[lost]
    assert (errors <= radii).mean() > 0.9 and radii.max() < 10_000
    assert errors.max() < (100 if has_roads else 4000)
    assert_speeds(rows, 80, rel=0.1)


@pytest.mark.parametrize(("has_roads", "method"), [(True, "htb_kf"), (False, "htb_kf"), (False, "tgain")])
@pytest.mark.parametrize("seconds", [600, 6000])
def test_a_silence_spent_standing_is_restored_as_standing(db, has_roads, method, seconds):
    if has_roads:
        Streets.grid(25, 1).load(db)
    truth, silence = with_stop(seconds), slice(43, 42 + seconds // 5)
    rows = answers(db, hidden(truth, silence), method)
    assert truth.errors(rows)[silence].max() < 20
    assert np.quantile([row.speed_kmh for row in rows[silence]], 0.95) == 0
    assert all(20 < row.radius_m < 150 for row in rows[silence])


def test_speeds_reported_in_a_long_silence_tell_the_progress(db):
    slow = drive([(0, 0), (3000, 0)], kmh=18, every=10)
    truth = slow + drive([(3200, 0), (20_000, 0)], kmh=72, every=10, start=after(slow, 10))
    question = truth[:]
    question.x[5:-5] = question.y[5:-5] = np.nan
    assert truth.errors(restored(db, question)).max() < 150


@pytest.mark.parametrize(("seconds", "blind_s"), [(200, 20), (600, 30), (600, 120), (3000, 120)])
def test_a_stop_inside_a_silence_is_no_jam(db, seconds, blind_s):
    Streets.grid(25, 1).load(db)
    truths, silence = [with_stop(seconds, seed) for seed in SEEDS], slice(43, 43 + (seconds + blind_s) // 5)
    questions = [hidden(truth, silence) for truth in truths]
    for truth, question in zip(truths, questions, strict=True):
        passages = question.call(db, "match")
        durations = sorted((row.exited_at - row.entered_at).total_seconds() for row in passages)
        assert durations[-1] == pytest.approx(seconds + 20, abs=30) and durations[-2] < 25
        if seconds > 400:
            assert truth.errors(restored(db, question)).max() < 200
    learn(db, questions)
    assert_speeds(cube(db), 36, rel=0.2)
    assert one(db, METRES) == pytest.approx([5000] * len(SEEDS), rel=0.02)


def test_parked_time_allows_no_detour(db):
    """The carriageways join only at their far ends, and the vehicle crosses where the map has no gap."""
    streets = Streets()
    streets.way([(0, 0), (3000, 0), (3000, 60), (0, 60), (0, 0)], oneway="yes")
    streets.load(db)
    arriving = drive([(1000, 0), (2000, 0)], kmh=36, every=20)
    standing = park((2000, 0), 3600, every=60, start=arriving.end)
    learn(
        db,
        [arriving + standing + drive([(1900, 60), (900, 60)], kmh=36, every=20, start=after(standing, 12))],
    )
    assert one(db, METRES) == pytest.approx([2120], rel=0.05)
