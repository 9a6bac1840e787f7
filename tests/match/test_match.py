"""The columns of match and detect_anomalies. Hard routes are in test_hard_cases_maps."""

from itertools import pairwise

import numpy as np
import pytest

from builders import START, Streets, drive, park, select
from scenes import TOUR, TOUR_JUNCTIONS, assert_route, assert_speeds, learn


def test_a_row_for_each_road_with_its_ids_and_times(db):
    streets, trace = Streets.grid(name="High Street"), drive(TOUR)
    streets.load(db)
    rows = assert_route(db, streets, trace, TOUR_JUNCTIONS)
    assert [row.ordinal for row in rows] == list(range(1, 9))
    assert [row.road_id for row in rows] == [streets.road(db, *ends) for ends in pairwise(TOUR_JUNCTIONS)]
    assert [row.osm_way_id for row in rows] == [1, 1, 1, 9, 9, 3, 3, 7]
    assert [row.osm_node_ids for row in rows] == [[row.source, row.target] for row in rows]
    assert {(row.name, row.trip_id) for row in rows} == {("High Street", 1)}
    assert [row.partial for row in rows] == [True, *[False] * 6, True]
    assert [row.metres for row in rows[1:-1]] == pytest.approx([200] * 6, abs=0.5)
    assert [(row.entered_at - START).total_seconds() for row in rows] == pytest.approx(
        [0, *range(9, 118, 18)], abs=1.5
    )
    assert [row.exited_at for row in rows] == [*(row.entered_at for row in rows[1:]), trace.end]
    assert min(row.confidence for row in rows) > 0.9
    assert_speeds(rows)


def test_roads_come_back_in_the_srid_of_the_fixes(db):
    Streets.grid().load(db)
    drive(TOUR).insert(db)
    query = """SELECT array_agg(DISTINCT ST_SRID(road.geom)), sum(ST_Length(road.geom))
               FROM (SELECT array_agg(ts) AS ts,
                            array_agg(CASE WHEN fix_id = 1 THEN 'POINT EMPTY'
                                           ELSE ST_Transform(geom, 32632) END) AS geom
                     FROM fixes) AS given, retrace.match(ts, given.geom) AS road"""
    assert db.execute(query).fetchone() == ([32632], pytest.approx(1600, abs=2))


def test_match_agrees_with_what_refresh_stores(db):
    streets, trace = Streets.grid(), drive(TOUR)
    streets.load(db)
    rows = trace.call(db, "match")
    learn(db, [trace])
    stored = select(db, "retrace.traversals ORDER BY ordinal")
    assert [(row.road_id, row.entered_at) for row in stored] == [
        (row.road_id, row.entered_at) for row in rows
    ]


@pytest.mark.parametrize("x", [300, 395, 400, 405])
def test_a_wait_in_traffic_slows_its_road_and_keeps_the_route(db, x):
    streets = Streets.grid()
    streets.load(db)
    arrival = drive([(x - 222.3, 0), (x, 0)])
    wait = park((x, 0), 60, start=arrival.end)
    trace = arrival + wait + drive([(x, 0), (700, 0)], start=wait.end)[1:]
    rows = assert_route(db, streets, trace, [(x, 0) for x in range(0, 801, 200)])
    assert sum(row.metres / row.speed_kmh * 3.6 for row in rows) == pytest.approx(
        trace.t[-1] - trace.t[0], abs=0.1
    )
    assert_speeds([rows[-1]], rel=0.25)


def test_detector_reports_in_the_order_of_the_arrays(db):
    trace = drive(TOUR)
    trace.x[3], trace.y[8], trace.speed_kmh[[5, 15, 16]] = np.nan, 900, (np.nan, -1, 190)
    trace = (trace + drive(TOUR, start=START.replace(hour=11))[:2])[::-1]
    rows = trace.call(db, "detect_anomalies")
    assert [(row.ordinal, row.ts.timestamp()) for row in rows] == list(enumerate(trace.t, 1))
    assert [row.trip_id for row in rows] == [2] * 2 + [1] * 26
    verdicts = dict(enumerate((row.position_verdict, row.speed_verdict) for row in rows[::-1]))
    assert {n: pair for n, pair in verdicts.items() if pair != ("observed", "observed")} == {
        3: ("missing", "observed"),
        5: ("observed", "missing"),
        8: ("spike", "observed"),
        15: ("observed", "invalid"),
        16: ("observed", "implausible"),
    }
