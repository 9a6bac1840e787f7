"""The faults of real trackers at other rates and sizes, and sound logs that resemble them."""

import numpy as np
import pandas as pd
import pytest

from trackers import TOWN, VEHICLES, assert_right, drive, hold, line, run, wander

ZIGZAG = [(0, 0), (2000, 0), (2000, 600), (2400, 600), (2400, 0), (6000, 0)]
ERRANDS = [(0, 0), 120, (1000, 0), 60, (1200, 0), 60, (1200, 400), 200, (1200, 0), 600, (3000, 0), 90]


def sources(r, column="position_source"):
    return set(r.rows[column])


@pytest.mark.parametrize("speeds", [False, True])
@pytest.mark.parametrize("step_s", [1, 10, 30])
def test_a_device_that_repeats_its_position_while_it_stands_is_sound(db, step_s, speeds):
    def fault(fixes, rng):
        hold(fixes, fixes.true_m.diff() == 0, ["x", "y"])
        if speeds:
            fixes.loc[fixes.true_m.diff() == 0, "speed_kmh"] = 0

    r = run(db, TOWN, drive(*ERRANDS, step_s=step_s), fault, speeds)
    assert sources(r) == {"observed"}
    assert r.rows.rejected_speed_kmh.isna().all()


@pytest.mark.parametrize(("step_s", "update_s"), [(1, 10), (5, 15), (30, 60), (20, 120)])
def test_stale_feeds(db, step_s, update_s):
    def fault(fixes, rng):
        hold(fixes, fixes.t % update_s != 0, ["x", "y"])

    r = run(db, TOWN, drive((0, 0), (6000, 0), step_s=step_s), fault)
    assert ((r.rows.position_source == "frozen") == (r.rows.t % update_s != 0)).all()
    assert_right(r.cube_speeds(36), r.stops(0), r.estimates(), r.mileage(), r.trip_count())


def test_a_stale_copy_takes_its_speed_with_it(db):
    def fault(fixes, rng):
        inside = fixes.t.between(100, 200)
        hold(fixes, inside, ["x", "y"])
        fixes.loc[inside, "speed_kmh"] = 0

    r = run(db, TOWN, drive((0, 0), (4000, 0), step_s=10), fault, speeds=True)
    for column in ("position_source", "speed_source"):
        assert ((r.rows[column] == "frozen") == r.rows.t.between(100, 200)).all()
    assert_right(r.speeds(), r.stops(0))


def test_a_late_first_fix_after_parking_leaves_the_parking_alone(db):
    def fault(fixes, rng):
        hold(fixes, fixes.t.between(101, 3790), ["x", "y"])

    r = run(db, TOWN, drive((0, 0), (1000, 0), 3600, (4000, 0), step_s=10), fault)
    assert set(r.rows[r.rows.t < 3500].position_source) == {"observed"}
    assert_right(r.observed(), r.mileage(), r.stops(1, 3600))


@pytest.mark.parametrize(("step_s", "metres", "jitter"), [(10, 400, 15), (60, 1200, 15), (300, 3000, 0)])
def test_bouncing_to_a_mast_without_a_stated_accuracy(db, step_s, metres, jitter):
    def fault(fixes, rng):
        away = rng.random(len(fixes)) < 0.1
        fixes.loc[away, ["x", "y"]] = np.array([500, metres]) + rng.normal(0, jitter, (away.sum(), 2))

    r = run(db, TOWN, drive((500, 0), 150 * step_s, step_s=step_s), fault)
    assert r.cube.empty
    assert_right(r.mileage(50), r.observed())


@pytest.mark.parametrize(("step_s", "seconds", "jitter"), [(10, 60, 0), (5, 120, 15), (1, 60, 0)])
def test_a_mast_beside_the_road_without_a_stated_accuracy(db, step_s, seconds, jitter):
    def fault(fixes, rng):
        away = fixes.t.between(200, 200 + seconds)
        fixes.loc[away, ["x", "y"]] = np.array([2400, 800]) + rng.normal(0, jitter, (away.sum(), 2))

    r = run(db, TOWN, drive((0, 0), (5000, 0), step_s=step_s), fault)
    assert_right(r.observed(), r.estimates(), r.mileage(), r.cube_speeds(36), r.cube_roads(), r.trip_count())


def test_a_receiver_that_always_doubts_itself_is_believed(db):
    def fault(fixes, rng):
        fixes["accuracy"] = rng.uniform(50, 100, len(fixes))

    assert sources(run(db, TOWN, drive(*ZIGZAG), fault)) == {"observed"}


@pytest.mark.parametrize("speeds", [False, True])
@pytest.mark.parametrize(("step_s", "metres", "decay_s"), [(5, 400, 15), (1, 1000, 30)])
def test_a_cold_start_without_a_stated_accuracy(db, step_s, metres, decay_s, speeds):
    def fault(fixes, rng):
        off, angle = metres * np.exp(-fixes.t / decay_s), rng.uniform(0, 2 * np.pi)
        fixes["x"] += off * np.cos(angle)
        fixes["y"] += off * np.sin(angle)

    r = run(db, TOWN, drive((1100, 0), 6 * decay_s, (3000, 0), step_s=step_s), fault, speeds)
    assert r.rows.rejected_speed_kmh.isna().all()
    assert_right(r.observed(), r.estimates(), r.mileage(), r.cube_roads())


@pytest.mark.parametrize("speeds", [False, True])
@pytest.mark.parametrize(("step_s", "sigma", "memory_s"), [(1, 30, 0), (10, 50, 0), (5, 30, 60), (60, 30, 0)])
def test_noisy_parking_between_two_drives(db, step_s, sigma, memory_s, speeds):
    def fault(fixes, rng):
        still, memory = fixes.true_kmh == 0, np.exp(-step_s / memory_s) if memory_s else 0
        fixes.loc[still, ["x", "y"]] = np.array([3000, 0]) + wander(rng, still.sum(), sigma, memory)

    r = run(db, TOWN, drive((0, 0), (3000, 0), 3600, (6000, 0), step_s=step_s), fault, speeds)
    assert r.rows.rejected_speed_kmh.isna().all()
    assert_right(r.mileage(), r.trip_count(2), r.cube_roads())
    assert r.days.stopped_s.to_numpy() == pytest.approx(3600, abs=90)
    if not memory_s:  # an error that wanders off just after arriving looks like a shunt
        assert_right(r.stops(1, 3600))


@pytest.mark.parametrize(("step_s", "upload_s"), [(10, 0), (1, 0.05), (5, 1), (30, 1)])
def test_buffers_that_arrive_at_once_or_among_live_fixes(db, step_s, upload_s):
    def fault(fixes, rng):
        late = fixes.t.between(150, 330)
        delay = pd.to_timedelta(100 + np.rint(1000 * upload_s) * np.arange(late.sum()), "ms")
        fixes["ts"] = fixes.ts.dt.as_unit("us")
        fixes.loc[late, "ts"] = fixes.ts[late].max() + delay

    r = run(db, TOWN, drive(*ZIGZAG, step_s=step_s), fault)
    assert sources(r) == {"observed"}
    assert_right(r.trip_count(), r.mileage(), r.cube_speeds(36))


def test_a_device_that_always_uploads_in_batches(db):
    def fault(fixes, rng):
        fixes["ts"] = fixes.ts.dt.floor("2min") + pd.to_timedelta(115_000 + 10 * (fixes.t % 120), "ms")

    r = run(db, TOWN, drive(*ZIGZAG, step_s=10, start="2024-03-05 09:00Z")[:72], fault)
    assert sources(r) == {"observed"}
    assert_right(r.trip_count(), r.mileage(), r.cube_speeds(36))


@pytest.mark.parametrize("step_s", [1, 5, 15, 30])
def test_minute_stamps_westward_and_from_the_middle_of_a_minute(db, step_s):
    def fault(fixes, rng):
        fixes["ts"] = fixes.ts.dt.floor("min")

    r = run(db, TOWN, drive(*ZIGZAG[::-1], step_s=step_s, start="2024-03-05 09:05:37Z"), fault)
    assert sources(r) == {"observed"}
    assert_right(r.trip_count(), r.mileage(), r.cube_speeds(36), r.speeds())


@pytest.mark.parametrize(
    ("rows", "days", "reason"),
    [([0], 7168, "rollover"), ([9, 40, 41, 90], 7168, "rollover"), ([50], -7168, "rollover"),
     ([30, 31, 32], -1, "wrong_date"), ([30], 1, "wrong_date")],
)  # fmt: skip
def test_only_the_misdated_fixes_are_rejected(db, rows, days, reason):
    def fault(fixes, rng):
        fixes.loc[rows, "ts"] += pd.Timedelta(days=days)

    r = run(db, TOWN, drive((0, 0), (6000, 0)), fault)
    expected = np.where(np.isin(r.rows.t // 5, rows), reason, "observed")
    assert (r.rows.position_source == expected).all()


@pytest.mark.parametrize(
    ("plan", "step_s", "start"),
    [([(4000, 5000), (0, 5000)], 10, "09:05:00"), ([(0, 5000), (2000, 5000)], 30, "09:06:03"),
     ([(500, 5000), 500], 10, "09:04:05")],
    ids=["at the same instants", "slower and later", "parked"],
)  # fmt: skip
def test_a_second_device_has_a_track_of_its_own(db, plan, step_s, start):
    other = drive(*plan, step_s=step_s, start=f"2024-03-05 {start}Z")
    both = pd.concat([drive((0, 0), (4000, 0), step_s=10), other]).sort_values("ts", ignore_index=True)
    r = run(db, [line(0, 4000), line(5000, 4000)], both)
    assert sources(r) == {"observed"}
    assert r.rows.trip_id.min() == 1
    assert (r.rows.groupby(["vehicle_id", "trip_id"]).true_y.nunique() == 1).all()
    assert r.days.metres.sum() / VEHICLES == pytest.approx(4000 + other.true_m.max(), rel=0.05)
    assert_right(r.cube_speeds(36))


@pytest.mark.parametrize("kmh_per_unit", [1.609344, 1.852, 3.6, 1 / 1.852])
def test_speeds_in_a_known_unit_are_converted(db, kmh_per_unit):
    def fault(fixes, rng):
        fixes["speed_kmh"] /= kmh_per_unit

    r = run(db, TOWN, drive(*ZIGZAG, 100, (6000, 1000), kmh=50, step_s=15), fault, speeds=True)
    assert sources(r, "speed_source") == {"wrong_unit"}
    assert r.rows.rejected_speed_kmh.to_numpy() == pytest.approx(r.rows.speed_kmh)
    assert r.rows.out_kmh.to_numpy() == pytest.approx(r.rows.speed_kmh * kmh_per_unit)


@pytest.mark.parametrize(("sigma", "stated"), [(40, 60), (70, 100), (70, 60)])
def test_the_wildest_fixes_of_an_hour_in_a_garage_make_no_trips(db, sigma, stated):
    def fault(fixes, rng):
        inside = fixes.t.between(310, 3890)
        fixes.loc[inside, ["x", "y"]] += rng.normal(0, sigma, (inside.sum(), 2))
        fixes["accuracy"] = np.where(inside, stated, 3)

    r = run(db, TOWN, drive((0, 0), (3000, 0), 3600, (6000, 0), step_s=10), fault)
    assert_right(r.mileage(), r.trip_count(2))


@pytest.mark.parametrize("spread_m", [500, 1500, 2500])
def test_an_erratic_receiver_is_one_device(db, spread_m):
    def fault(fixes, rng):
        wild = rng.random(len(fixes)) < 0.7
        fixes.loc[wild, "y"] += rng.uniform(-spread_m, spread_m, wild.sum())

    truth = (
        drive((0, 0), (6000, 0), (0, 0), kmh=12)
        .sample(frac=0.7, random_state=0)
        .sort_index(ignore_index=True)
    )
    r = run(db, TOWN, truth, fault)
    overlapping = """SELECT count(*) FROM retrace.trips AS a JOIN retrace.trips AS b USING (vehicle_id)
                     WHERE a.started_at < b.started_at AND b.started_at < a.ended_at"""
    assert db.execute(overlapping).fetchone() == (0,)
    assert "spike" in sources(r)


def test_an_errand_whose_legs_no_fix_saw_is_sound(db):
    truth = drive((0, 0), (1000, 0), 40, (1000, 500), 60, (1000, 0), 40, (3000, 0))
    r = run(db, TOWN, truth[~truth.true_y.between(1, 499)].reset_index(drop=True))
    assert sources(r) == {"observed"}
