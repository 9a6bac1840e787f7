"""What must hold for any fixes, however dirty."""

import numpy as np
import psycopg
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from builders import Streets, drive, select, to_metres
from scenes import learn

LAPS = [(100, 0), *[(600, 0), (600, 400), (0, 400), (0, 0)] * 8]
QUICK = settings(max_examples=40)


def lose(trace, rows):
    trace.x[rows] = trace.speed_kmh[rows] = np.nan


def lose_speed(trace, rows):
    trace.speed_kmh[rows] = np.nan


def lose_time(trace, rows):
    trace.t[rows] = np.nan


def throw(trace, rows):
    trace.y[rows] += 30_000


def zero(trace, rows):
    trace.x[rows], trace.y[rows] = to_metres(0, 0)


def freeze(trace, rows):
    trace.x[rows], trace.y[rows] = trace.x[rows.start], trace.y[rows.start]


def stop_clock(trace, rows):
    trace.t[rows] = trace.t[rows.start]


def hurry_clock(trace, rows):
    trace.t[rows] = trace.t[rows.start] + np.arange(len(trace.t[rows])) / 1000


def fall_silent(trace, rows):
    trace.t[rows.start :] += 200 * (rows.stop - rows.start)


def mark_speed(trace, rows):
    trace.speed_kmh[rows] = (-1, 255, 999, np.inf)[rows.start % 4]


HARMS = [lose, lose_speed, lose_time, throw, zero, freeze, stop_clock, hurry_clock, fall_silent, mark_speed]


@st.composite
def sound_traces(draw):
    trace = drive(
        LAPS,
        kmh=draw(st.integers(10, 70)),
        every=draw(st.sampled_from([1, 2, 5, 10])),
        noise=draw(st.sampled_from([0, 2, 5])),
        seed=draw(st.integers(0, 1000)),
    )
    return trace[: draw(st.integers(1, 80))]


@st.composite
def dirty_traces(draw, harms=tuple(HARMS)):
    trace = draw(sound_traces())
    for harm in draw(st.lists(st.sampled_from(harms), min_size=1, max_size=5)):
        start = draw(st.integers(0, len(trace) - 1))
        harm(trace, slice(start, start + draw(st.integers(1, 12))))
    return trace


@pytest.fixture(scope="module", params=["learned", "no roads"])
def town(new_database, request):
    with new_database() as dsn, psycopg.connect(dsn, autocommit=True) as db:
        if request.param == "learned":
            Streets.grid().load(db)
            learn(db, [drive(LAPS, seed=seed) for seed in range(3)])
        yield db


def restore(db, trace, every=None):
    with db.transaction(force_rollback=True):
        trace.insert(db, table="asked")
        source = """retrace.restore('TABLE asked', %s::interval)
                    LEFT JOIN (SELECT fix_id, geom, speed_kmh FROM asked) AS g (fix_id, given_geom, given_kmh)
                    USING (fix_id) ORDER BY ts, ordinal"""
        return select(db, source, [every])


@QUICK
@given(trace=dirty_traces(), every=st.sampled_from([None, "7 s"]))
def test_a_row_out_for_each_row_in_and_no_value_is_lost(town, trace, every):
    rows = [row for row in restore(town, trace, every) if row.ordinal]
    assert sorted(row.ordinal for row in rows) == list(range(1, len(trace) + 1))
    for row in rows:
        if row.position_source == "observed":
            assert (row.geom, row.rejected_geom, row.radius_m) == (row.given_geom, None, None)
        else:
            assert row.rejected_geom == row.given_geom
        if row.speed_source == "observed":
            assert (row.speed_kmh, row.rejected_speed_kmh) == (row.given_kmh, None)
        else:
            assert row.rejected_speed_kmh == row.given_kmh


@QUICK
@given(trace=dirty_traces([lose, lose_speed, fall_silent]))
@example(trace=drive(LAPS, kmh=21, seed=467)[:80])  # only the noisiest steps look fast
@example(trace=drive([(0, 0), (583.4, 0), (583.4, 195)], kmh=70, every=10))  # ends just past a corner
def test_sound_values_are_never_replaced(town, trace):
    rows = restore(town, trace)
    assert {(row.rejected_geom, row.rejected_speed_kmh) for row in rows} == {(None, None)}


@QUICK
@given(trace=dirty_traces([lose, lose_speed, fall_silent]))
def test_a_row_between_fixes_up_to_2_hours_apart_is_filled(town, trace):
    known = trace.t[~np.isnan(trace.x)]
    for row in restore(town, trace):
        before, after = known[known < row.ts.timestamp()], known[known > row.ts.timestamp()]
        if len(before) and len(after) and after[0] - before[-1] <= 7200:
            assert row.geom and row.speed_kmh is not None
            assert row.trip_id or np.ptp(trace.x[~np.isnan(trace.x)]) < 100 or np.diff(known).max() > 300
            assert row.given_geom or row.radius_m > 0


@QUICK
@given(trace=dirty_traces(), every=st.sampled_from([None, "2 s"]))
def test_no_impossible_speed(town, trace, every):
    rows = [row for row in restore(town, trace, every) if row.trip_id]
    assert all(0 <= row.speed_kmh <= 360 for row in rows if row.speed_kmh is not None)


@QUICK
@given(
    trace=dirty_traces([harm for harm in HARMS if harm not in (stop_clock, hurry_clock)]),
    every=st.sampled_from([None, "2 s"]),
)
def test_no_impossible_step_where_the_times_are_right(town, trace, every):
    rows = [row for row in restore(town, trace, every) if row.trip_id]
    trip, t, x, y = (
        np.array([(row.trip_id, row.ts.timestamp(), row.x, row.y) for row in rows]).reshape(-1, 4).T
    )
    observed = np.array([row.position_source == "observed" for row in rows], bool)
    slack = np.where(observed[1:] & observed[:-1], 51, 200)  # for noise, and for the error of an estimate
    too_far = np.hypot(np.diff(x), np.diff(y)) > 100 * np.diff(t) + slack
    assert not (too_far & (np.diff(trip) == 0)).any()


@QUICK
@given(trace=dirty_traces(), seed=st.integers(0, 1000))
def test_the_order_of_the_rows_does_not_matter(town, trace, seed):
    shuffled = trace[np.random.default_rng(seed).permutation(len(trace))]
    in_order, mixed = ([str(row[1:]) for row in one.call(town, "htb_kf")] for one in (trace, shuffled))
    assert mixed == in_order
