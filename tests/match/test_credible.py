"""Speeds that the cube must not learn, and unusual ones that it must."""

from itertools import pairwise

import numpy as np
import pytest

from builders import Streets, drive, to_metres
from pg_retrace.simulate.town import to_degrees
from scenes import after, assert_cube, assert_speeds, cube, drives, learn, restored, trips


@pytest.mark.parametrize(("kmh", "tags"), [(110, {"maxspeed": 30}), (72, {"maxspeed": 30}), (120, {})])
def test_a_car_on_a_train_teaches_the_street_beside_it_nothing(db, kmh, tags):
    Streets.grid(30, 1, **tags).load(db)
    learn(db, drives([(0, 25), (6000, 25)], kmh=kmh))
    assert not cube(db)


@pytest.mark.parametrize(("kmh", "every"), [(210, 30), (330, 5)])
def test_any_speed_is_learned_on_a_motorway_without_a_limit(db, kmh, every):
    streets, points = Streets(), [(x, 150 * (x // 1000 % 2)) for x in range(0, 21_000, 1000)]
    for ends in pairwise(points):
        streets.way(ends, highway="motorway")
    streets.load(db)
    learn(db, drives(points, kmh=kmh, every=every))
    assert len(cube(db)) == 20
    assert_speeds(cube(db), kmh, rel=0.05)


def test_a_leap_that_the_track_does_not_bear_out_is_not_learned(db):
    Streets.grid(30, 1, highway="primary").load(db)
    before = drive([(0, 0), (2000, 0)], kmh=40, every=60)
    learn(db, [before + drive([(4000, 0), (6000, 0)], kmh=40, every=60, start=after(before, 55))])
    assert len(cube(db)) >= 18
    assert max(cell.speed_kmh for cell in cube(db)) < 50


def test_a_long_step_is_shared_out_by_the_kinds_of_road(db):
    streets = Streets()
    streets.way([(0, 0), (1000, 0)])
    streets.way([(1000, 0), (11_000, 0)], highway="motorway")
    streets.load(db)
    street, motorway = drive([(0, 0), (11_000, 0)], kmh=72, every=550).call(db, "match", speeds=False)
    assert street.speed_kmh < 35 and motorway.speed_kmh > 80


@pytest.mark.parametrize(("decimals", "every"), [(3, 1), (3, 5), (3, 15), (4, 1)])
def test_rounded_coordinates_give_the_road_its_length_and_its_speed(db, decimals, every):
    """Three decimals put the fixes of the first street 44 m beside it."""
    streets, corners = Streets.grid(12, 6), [(100, 600), (1200, 600), (1200, 1000), (2367, 1000)]
    streets.load(db)
    traces = drives(corners, every=every)
    for trace in traces:
        trace.x, trace.y = to_metres(*np.round(to_degrees(trace.x, trace.y), decimals))
        trace.speed_kmh[:] = np.nan
        assert np.mean([abs(row.speed_kmh - 40) > 12 for row in restored(db, trace)]) < 0.05
    learn(db, traces)
    junctions = [
        *((x, 600) for x in range(0, 1201, 200)),
        (1200, 800),
        *((x, 1000) for x in range(1200, 2401, 200)),
    ]
    assert_cube(db, streets, junctions, rel=0.25)
    assert [trip.metres for trip in trips(db)] == pytest.approx([2667] * len(traces), rel=0.05)
