"""What the view `stops` makes of drives whose stops are known."""

import numpy as np
import pandas as pd
import pytest

from learning import refresh
from scenes import SEEDS
from trackers import PLANE, TUESDAY, drive, frame, load_fixes, receive, wander

STOPS = f"""SELECT vehicle_id, date_part('epoch', arrived_at - '{TUESDAY}') AS arrived,
                   date_part('epoch', departed_at - '{TUESDAY}') AS departed, duration_s, parked, inferred,
                   ST_X(geom) AS lon, ST_Y(geom) AS lat
            FROM retrace.stops ORDER BY vehicle_id, arrived_at"""
with_and_without_speeds = pytest.mark.parametrize("speeds", [False, True])


def learn(db, fleet):
    """The stops of each vehicle."""
    load_fixes(db, pd.concat([fixes.assign(vehicle_id=str(n)) for n, fixes in enumerate(fleet)]))
    db.execute("SELECT retrace.add_source('fixes')")
    return refreshed(db, len(fleet))


def refreshed(db, vehicles):
    refresh(db)
    found = frame(db, STOPS)
    found["x"], found["y"] = PLANE(found.pop("lon").to_numpy(float), found.pop("lat").to_numpy(float))
    vehicle = found.pop("vehicle_id")
    return [found[vehicle == str(n)].reset_index(drop=True) for n in range(vehicles)]


def received(truth, speeds):
    return [receive(truth, np.random.default_rng(seed), speeds) for seed in SEEDS]


def errand(seconds, step_s):
    """It stands at x = 2120 from second 212."""
    return drive((0, 0), (2120, 0), seconds, (6000, 0), step_s=step_s)


def assert_one_stop(found, arrived, departed, within_s, within_m, x=2120, inferred=False):
    for stops in found:
        assert len(stops) == 1
        stop = stops.iloc[0]
        assert (stop.arrived, stop.departed) == pytest.approx((arrived, departed), abs=within_s)
        assert np.hypot(stop.x - x, stop.y) < within_m
        assert (stop.parked, stop.inferred) == (departed - arrived >= 300, inferred)


def tour(rng, blocks, stand_s):
    """A plan that turns at random through a town, and now and then stands for `stand_s()`."""
    place, heading, plan = np.zeros(2), 0, [(0, 0)]
    for _ in range(blocks):
        heading += rng.choice([0, 0, 0, 1, -1]) * np.pi / 2
        place = place + rng.uniform(200, 500) * np.array([np.cos(heading), np.sin(heading)])
        plan.append((*place, rng.uniform(25, 50)))
        if rng.random() < 0.25:
            plan.append(stand_s())
    return plan


@with_and_without_speeds
@pytest.mark.parametrize(("seconds", "step_s", "within_s"), [(45, 2, 6), (100, 15, 10), (620, 60, 25)])
def test_a_stop_is_timed_between_its_fixes(db, speeds, seconds, step_s, within_s):
    found = learn(db, received(errand(seconds, step_s), speeds))
    assert_one_stop(found, 212, 212 + seconds, within_s, within_m=5)


@with_and_without_speeds
@pytest.mark.parametrize(
    ("step_s", "sigma_m", "memory_s"), [(1, 15, 0), (10, 30, 0), (1, 15, 60), (15, 15, 60), (5, 10, 300)]
)
def test_a_noisy_parking_is_one_stop(db, speeds, step_s, sigma_m, memory_s):
    fleet = received(errand(2400, step_s), speeds)
    for seed, fixes in enumerate(fleet):
        still, memory = fixes.true_kmh == 0, np.exp(-step_s / memory_s) if memory_s else 0
        errors = wander(np.random.default_rng(seed), still.sum(), sigma_m, memory)
        fixes.loc[still, ["x", "y"]] = np.array([2120, 0]) + errors
    assert_one_stop(learn(db, fleet), 212, 2612, within_s=25, within_m=25)


def test_a_parked_fix_that_shifts_for_good_with_no_speed_is_one_stop(db):
    fleet = received(errand(3600, 60), speeds=True)
    for fixes in fleet:
        fixes.loc[fixes.t.between(2000, 3812), "y"] += 80
    assert_one_stop(learn(db, fleet), 212, 3812, within_s=20, within_m=10)


def test_one_fix_with_no_speed_shows_a_stop_if_its_steps_leave_time(db):
    long, short = (drive((0, 0), (2120, 0), seconds, (6000, 0), step_s=60) for seconds in (70, 1))
    short.loc[4, "true_kmh"] = 0
    found = learn(db, received(long, speeds=True) + received(short, speeds=True))
    assert_one_stop(found[: len(SEEDS)], 212, 282, within_s=15, within_m=15)
    assert all(stops.empty for stops in found[len(SEEDS) :])


@with_and_without_speeds
@pytest.mark.parametrize("step_s", [2, 15, 60])
def test_creeping_traffic_is_no_parking(db, speeds, step_s):
    hops = [step for n in range(1, 15) for step in (45, (1000 + 15 * n, 0, 7))]
    queue = drive((0, 0), (1000, 0), *hops, (3000, 0), step_s=step_s)
    crawl = drive((0, 0), (1000, 0), (1400, 0, 1.5), (3000, 0), step_s=step_s)
    found = learn(db, received(queue, speeds) + received(crawl, speeds))
    assert not any(stops.parked.any() for stops in found)
    if step_s == 2:
        assert all(len(stops) >= 12 for stops in found[: len(SEEDS)])


@with_and_without_speeds
def test_steady_driving_and_short_waits_are_no_stops(db, speeds):
    truths = [
        drive((0, 0), (kmh * step_s * 5, 0), (kmh * step_s * 5, kmh * step_s * 5), kmh=kmh, step_s=step_s)
        for kmh in (8, 30, 100)
        for step_s in (2, 30, 120, 1200)
    ]
    truths += [drive((0, 0), (9000, 0), (11_000, 0, 20), (20_000, 0), kmh=100, step_s=60), errand(15, 2)]
    found = learn(db, [fixes for truth in truths for fixes in received(truth, speeds)])
    assert all(stops.empty for stops in found)


@with_and_without_speeds
@pytest.mark.parametrize(("seconds", "unseen_s"), [(120, 20), (600, 120), (600, 350), (5400, 60)])
def test_a_stop_is_inferred_from_a_silence(db, speeds, seconds, unseen_s):
    truth = errand(seconds, 5)
    found = learn(db, received(truth[~truth.t.between(212, 212 + seconds + unseen_s)], speeds))
    assert_one_stop(found, 212, 212 + seconds, within_s=25, within_m=40, inferred=True)


@with_and_without_speeds
def test_an_inferred_stop_is_at_the_end_where_the_vehicle_stands(db, speeds):
    truth = errand(900, 5)
    found = learn(db, received(truth[~truth.t.between(120, 1095)], speeds))
    assert_one_stop(found, 212, 1112, within_s=30, within_m=15, inferred=True)


@with_and_without_speeds
def test_a_silence_that_the_way_explains_holds_no_stop(db, speeds):
    truth = drive((0, 0), (4000, 0), (4000, 4000), (8000, 4000))
    assert all(stops.empty for stops in learn(db, received(truth[~truth.t.between(150, 1000)], speeds)))


def test_each_delivery_between_short_hops_is_parking(db):
    hops = [step for n in range(1, 6) for step in ((1800 * n, 0), 1200)]
    truth = drive((-6000, 0), *hops, (12_000, 0), step_s=60)
    for stops in learn(db, received(truth[truth.true_kmh > 0], speeds=False)):
        assert list(stops.duration_s) == pytest.approx([1200] * 5, abs=60)


def test_parking_with_rare_heartbeats_lasts_until_the_drive(db):
    truth = errand(3 * 3600, 10)
    sent = (truth.true_kmh > 0) & ~truth.t.between(212, 11_040) | (truth.t % 1800 == 220)
    assert_one_stop(learn(db, received(truth[sent], speeds=False)), 212, 11_012, within_s=20, within_m=10)


@with_and_without_speeds
@pytest.mark.parametrize("step_s", [300, 1200])
def test_a_sparse_log_of_driving_round_a_town_has_no_parking(db, speeds, step_s):
    fleet = []
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        truth = drive(*tour(rng, 500, lambda rng=rng: rng.uniform(5, 60)), step_s=step_s)
        fleet.append(receive(truth[rng.random(len(truth)) > 0.05], rng, speeds))
    assert not any(stops.parked.any() for stops in learn(db, fleet))


def random_day(seed):
    """The fixes of a tour at some rate, and when its stops begin and end."""
    rng = np.random.default_rng(seed)
    plan = tour(rng, 60, lambda: rng.choice([70, 150, 500, 3000]))
    truth = drive(*plan, (9000, 9000), step_s=1)
    edges = truth.t[(truth.true_kmh == 0).astype(int).diff().abs() > 0].to_numpy().reshape(-1, 2)
    return receive(truth.iloc[:: rng.choice([2, 5, 10, 20])], rng, speeds=seed % 2), edges


def test_every_stop_of_a_random_day_is_found_once(db):
    fleet, edges = zip(*map(random_day, SEEDS), strict=True)
    for stops, true in zip(learn(db, fleet), edges, strict=True):
        assert stops[["arrived", "departed"]].to_numpy() == pytest.approx(true, abs=20)


def test_rows_without_a_position_change_no_stop(db):
    fleet = [random_day(seed)[0] for seed in SEEDS]
    padded = [
        pd.concat(
            [fixes, fixes.iloc[:-1:3].assign(ts=fixes.ts + pd.Timedelta("1s"), x=np.nan, speed_kmh=np.nan)]
        )
        for fixes in fleet
    ]
    found = learn(db, fleet + padded)
    for plain, with_holes in zip(found[: len(fleet)], found[len(fleet) :], strict=True):
        pd.testing.assert_frame_equal(plain, with_holes, check_exact=True)


def test_new_fixes_leave_what_is_half_an_hour_old_alone(db):
    fleet = [random_day(seed)[0] for seed in SEEDS]
    final = learn(db, fleet)
    for now_s in range(9000, 1800, -900):
        db.execute("DELETE FROM fixes WHERE ts > %s", [pd.Timestamp(TUESDAY) + pd.Timedelta(seconds=now_s)])
        for then, at_last in zip(refreshed(db, len(fleet)), final, strict=True):
            for time, columns in ("arrived", ["arrived", "x", "y"]), ("departed", ["departed", "inferred"]):
                old = [stops.loc[stops[time] < now_s - 1800, columns] for stops in (then, at_last)]
                pd.testing.assert_frame_equal(*old, check_exact=True, check_dtype=False)
