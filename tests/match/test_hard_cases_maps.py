"""Odd maps and odd routes: what match makes of them, and what reaches the cube and the quality view."""

from datetime import timedelta
from itertools import pairwise

import numpy as np
import psycopg
import pytest

from builders import START, Streets, drive
from learning import one
from scenes import (
    SEEDS,
    TOUR_JUNCTIONS,
    assert_cube,
    assert_route,
    assert_speeds,
    cap_memory,
    cube,
    drives,
    flagged,
    learn,
    links,
    restored,
    trips,
)


def play(db, streets, traces, junctions, kmh=40):
    """Every trace is sound, takes this route, and teaches the cube its speed."""
    streets.load(db)
    matches = [assert_route(db, streets, trace, junctions) for trace in traces]
    assert learn(db, traces) == {"learned": len(traces[0])}
    assert_cube(db, streets, junctions, kmh)
    return matches


@pytest.mark.parametrize("every", [1, 5])
def test_u_turn_in_mid_street(db, every):
    streets = Streets.grid(2, 2, block=400)
    traces = drives([(400, 183.3), (400, 0), (550, 0), (400, 0), (200, 0)], every=every)
    junctions = [(400, 400), (400, 0), (800, 0), (400, 0), (0, 0)]
    for _, there, back, _ in play(db, streets, traces, junctions):
        assert there.partial and back.partial
        assert [there.metres, back.metres] == pytest.approx([150, 150], abs=20)
        assert (there.exited_at - START).total_seconds() == pytest.approx(30, abs=2.5)


def test_tunnel_under_a_slow_street(db):
    streets = Streets()
    streets.way([(-1000, 0), (0, 0)], highway="primary")
    tunnel = streets.way([(0, 0), (1000, 0, -1), (2000, 0)], highway="primary", tunnel="yes", maxspeed=80)
    streets.way([(2000, 0), (3000, 0)], highway="primary")
    streets.way([(0, 0), *[(x, 20) for x in range(200, 2000, 200)], (2000, 0)], maxspeed=30)
    for x in range(200, 2000, 200):
        streets.way([(x, -200), (x, 20), (x, 200)])
    traces = drives([(-500, 0), (2500, 0)], kmh=80)
    inside = (traces[0].true_x > 0) & (traces[0].true_x < 2000)
    junctions = [(-1000, 0), (0, 0), (2000, 0), (3000, 0)]
    matches = play(db, streets, [trace[~inside] for trace in traces], junctions, kmh=80)
    assert len(trips(db)) == len(SEEDS)
    for trace, (_, through, _) in zip(traces, matches, strict=True):
        assert through.osm_way_id == tunnel
        trace.x[inside] = trace.speed_kmh[inside] = np.nan
        rows = [row for row, hidden in zip(restored(db, trace), inside, strict=True) if hidden]
        assert {(row.road_id, row.position_source) for row in rows} == {(through.road_id, "road")}
        assert all(row.radius_m > 0 and abs(row.y) < 15 for row in rows)
        assert trace[inside].errors(rows).max() < 120


def test_unmapped_car_park(db):
    streets = Streets.grid(2, 1, block=600)
    streets.load(db)
    aisles = [(300, 150), (220, 150), (220, 200), (380, 200), (380, 150), (300, 150)]
    traces = []
    for seed in SEEDS:
        there = drive([(22, 0), (300, 0), (300, 150)], seed=seed)
        within = drive(aisles, kmh=15, start=there.end, seed=seed + 100)[1:]
        back = drive([(300, 150), (300, 0), (1000, 0)], start=within.end, seed=seed + 200)[1:]
        traces.append(there + within + back)
        rows = traces[-1].call(db, "match")
        assert links(streets, rows) == [((0, 0), (600, 0))] * 2 + [((600, 0), (1200, 0))]
        assert [row.break_before for row in rows] == [None, "off_road", None]
        holed = traces[-1][:]
        holed.x[18] = np.nan
        fixes = restored(db, holed)
        assert flagged(fixes) == {}
        assert {row.road_id for row in fixes[len(there) :][: len(within)]} == {None}
        assert fixes[18].position_source == "motion"
        assert fixes[2].road_id == rows[0].road_id and fixes[-2].road_id == rows[-1].road_id
    assert len(within) == 20
    assert 20 <= learn(db, traces)["off_road"] <= 26
    assert_cube(db, streets, [(0, 0), (600, 0), (1200, 0)], rel=0.2)


def street_with(**tags):
    """A grid in which the block from (400, 200) to (600, 200) has these tags."""
    streets = Streets.grid(5, 2)
    streets.ways[2] = ([streets.node((x, 200)) for x in (0, 200, 400)], {"highway": "residential"})
    streets.way([(600, 200), (800, 200), (1000, 200)])
    streets.way([(400, 200), (600, 200)], **tags)
    return streets


@pytest.mark.parametrize("every", [1, 5])
def test_against_a_one_way_street(db, every):
    streets = street_with(oneway="-1")
    streets.load(db)
    traces = drives([(100, 200), (900, 200)], every=every)
    lawful = [((x, 200), (x + 200, 200)) for x in (0, 200, 600, 800)]
    for trace in traces:
        rows = trace.call(db, "match")
        assert links(streets, rows) == lawful
        assert [row.break_before for row in rows] == [None, None, "off_road", None]
    assert learn(db, traces)["off_road"] >= 10 / every
    assert set(links(streets, cube(db))) == set(lawful)
    assert_speeds(cube(db))


def test_along_a_bus_only_road(db):
    junctions = [(x, 200) for x in range(0, 1001, 200)]
    for rows in play(db, street_with(highway="busway"), drives([(100, 200), (900, 200)]), junctions):
        assert [row.bus_only for row in rows] == [False, False, True, False, False]


@pytest.mark.parametrize("every", [1, 5])
def test_service_road_beside_a_motorway(db, every):
    streets = Streets()
    streets.way([(0, 0), (1000, 0), (2000, 0), (3000, 0)], highway="motorway")
    streets.way([(1000, 0), (1050, 15), (1950, 15), (2000, 0)], highway="service", oneway="yes")
    traces = drives([(300, 0), (2700, 0)], kmh=100, every=every)
    for trace in traces:
        trace.y[np.abs(trace.true_x - 1500).argsort()[:3]] = 13
    play(db, streets, traces, [(0, 0), (1000, 0), (2000, 0), (3000, 0)], kmh=100)


@pytest.mark.parametrize("level", [0, 1], ids=["street", "flyover"])
def test_level_follows_the_ramp(db, level):
    streets = Streets()
    street = [(x, 0) for x in (-400, 0, 400, 600, 800, 1200, 1600)]
    streets.way(street, highway="secondary")
    for x in (400, 600, 800):
        streets.way([(x, -200), (x, 0), (x, 200)])
    up, down = (
        [(0, 0), (60, 30, 1), (240, 30, 1), (300, 0, 1)],
        [(900, 0, 1), (960, 30, 1), (1140, 30, 1), (1200, 0)],
    )
    for ramp in (up, down):
        streets.way(ramp, highway="primary_link", oneway="yes")
    streets.way([up[-1], down[0]], highway="primary", oneway="yes", bridge="yes")
    path = [(-200, 0), *(up + down) * level, (1400, 0)]
    flyover = [(-400, 0), (0, 0), up[-1], down[0], (1200, 0), (1600, 0)]
    play(db, streets, drives(path), flyover if level else street)


def test_half_a_million_fixes_of_one_vehicle(db):
    Streets.grid().load(db)
    lap = drive([(0, 0), (800, 0), (800, 800), (0, 800), (0, 0)], kmh=36, every=1, noise=3)[:-1]
    lap.x[::7] = np.nan
    lap.insert(db, table="lap")
    db.execute(
        "CREATE TABLE fixes AS SELECT vehicle_id, ts + n * interval '320 s' AS ts, geom, speed_kmh"
        " FROM generate_series(0, 1562) AS n, lap LIMIT 500000"
    )
    cap_memory(db, megabytes=700)
    question = "SELECT count(geom), count(road_id), max(trip_id) FROM retrace.restore('TABLE fixes')"
    db.execute("SET statement_timeout = '200 ms'")
    with pytest.raises(psycopg.errors.QueryCanceled, match="statement timeout"):
        db.execute(question)
    db.execute("RESET statement_timeout")
    assert db.execute(question).fetchone() == (500_000, pytest.approx(500_000, abs=5), 1)
    matched = (
        "SELECT count(*) FROM (SELECT retrace.match(array_agg(ts), array_agg(geom)) FROM fixes) AS roads"
    )
    assert one(db, matched) == pytest.approx(500_000 / 20, abs=2)


def test_across_the_antimeridian(db):
    origin = (179.9972, -16.8)  # longitude 180 lies 300 m to the east
    streets, traces = Streets.grid(origin=origin), drives(origin=origin)
    play(db, streets, traces, TOUR_JUNCTIONS)
    metres = 1389 - 3 * 5  # each corner is rounded
    assert [trip.metres for trip in trips(db)] == pytest.approx([metres] * len(SEEDS), abs=25)
    for trace in traces:
        trace.x[2:6] = np.nan
        assert trace.errors(restored(db, trace)).max() < 30


@pytest.mark.parametrize("aside", [300, 0])
def test_ferry(db, aside):
    streets = Streets()
    streets.way([(-1000, 0), (0, 0)])
    streets.way([(0, 0), (3000, 0)], highway=None, route="ferry", motor_vehicle="yes")
    streets.way([(3000, 0), (4000, 0)])
    shore = streets.way([(0, 0), (0, 900), (3000, 900), (3000, 0)], highway="primary")
    streets.load(db)
    traces = []
    for seed in SEEDS:
        boarding = drive([(-500, 0), (0, 0)], seed=seed)
        crossing = drive(
            [(0, 0), (300, aside), (2700, aside), (3000, 0)], kmh=18, start=boarding.end, seed=seed + 100
        )
        traces.append(
            boarding + crossing[1:] + drive([(3000, 0), (3500, 0)], start=crossing.end, seed=seed + 200)[1:]
        )
        rows = traces[-1].call(db, "match")
        assert shore not in {row.osm_way_id for row in rows}
        assert links(streets, [rows[0], rows[-1]]) == [((-1000, 0), (0, 0)), ((3000, 0), (4000, 0))]
    reasons = learn(db, traces)
    assert reasons["off_road"] + reasons["ferry"] == pytest.approx(len(crossing), abs=4)
    assert {cell.osm_way_id for cell in cube(db)} == {1, 3}
    assert_speeds(cube(db))


@pytest.mark.parametrize("every", [1, 5])
@pytest.mark.parametrize("exit_taken", [1, 2, 3])
def test_roundabout(db, exit_taken, every):
    ring = [(round(20 * np.sin(a), 1), round(-20 * np.cos(a), 1)) for a in np.radians(range(0, 360, 30))]
    arms = [(20 * x, 20 * y) for x, y in ring[::3]]
    streets = Streets()
    streets.way([*ring, ring[0]], junction="roundabout")
    for gate, far in zip(ring[::3], arms, strict=True):
        streets.way([gate, far])
    around, out = ring[: 3 * exit_taken + 1], arms[exit_taken]
    traces = [
        drive([(0, -200 - 7 * (seed % 8)), *around, (out[0] / 2, out[1] / 2)], kmh=30, every=every, seed=seed)
        for seed in SEEDS
    ]
    streets.load(db)
    for trace in traces:
        assert_route(db, streets, trace, [arms[0], *around[::3], out])
    assert list(learn(db, traces)) == ["learned"]
    cells = cube(db)
    assert set(links(streets, cells)) == set(pairwise([arms[0], *around[::3], out]))
    arcs = [cell for cell in cells if cell.osm_way_id == 1]
    assert 3.6 * sum(arc.metres for arc in arcs) / sum(arc.seconds for arc in arcs) == pytest.approx(
        30, rel=0.25
    )


def test_sparse_fixes_on_a_motorway(db):
    streets = Streets()
    junctions = [(x, 0) for x in range(0, 13_001, 1000)]
    streets.way(junctions, highway="motorway")
    for x, _ in junctions:
        streets.way([(x, 0), (x, -500)], highway="motorway_link", oneway="no")
    streets.way([(x, -500) for x, _ in junctions])
    matches = play(db, streets, drives([(500, 0), (12_500, 0)], kmh=120, every=120), junctions, kmh=120)
    assert all(0 < row.confidence < 1 for rows in matches for row in rows)


def test_routes_that_tie_lower_the_confidence(db):
    def confidence(other_way_m):
        streets = Streets()
        streets.way([(0, 0), (1000, 0)], highway="motorway")
        streets.way([(4000, 0), (5000, 0)], highway="motorway")
        for bulge in (300, -other_way_m):
            streets.way([(1000, 0), (2500, bulge), (4000, 0)], highway="motorway")
        streets.load(db)
        trace = drive([(500, 0), (4500, 0)], kmh=120, every=120)
        return [
            row.confidence
            for row in assert_route(db, streets, trace, [(0, 0), (1000, 0), (4000, 0), (5000, 0)])
        ]

    clear, tied = confidence(2000), confidence(300)
    assert tied[1] < 0.6 * clear[1]
    assert tied[::2] == pytest.approx(clear[::2])


def test_time_and_speed_on_a_road_without_a_fix(db):
    streets = Streets()
    junctions = [(x, 0) for x in (0, 300, 500, 800)]
    ways = [streets.way(ends, maxspeed=80, highway="primary") for ends in pairwise(junctions)]
    traces = [trace[np.abs(trace.true_x - 400) > 110] for trace in drives([(50, 0), (760, 0)], kmh=30)]
    for rows in play(db, streets, traces, junctions, kmh=30):
        assert [row.osm_way_id for row in rows] == ways
        assert_speeds(rows, 30, rel=0.1)
        times = [
            (moment - START).total_seconds() for row in rows for moment in (row.entered_at, row.exited_at)
        ]
        assert times == pytest.approx([0, 30, 30, 54, 54, 85], abs=2)
        assert [row.partial for row in rows] == [True, False, True]


@pytest.mark.parametrize("way_round", [False, True])
def test_gap_between_unjoined_roads(db, way_round):
    streets = Streets()
    streets.way([(0, 0), (400, 0), (500, 0)])
    streets.way([(502, 0), (600, 0), (1000, 0)])
    streets.way([(400, 0), (400, 200), *[(600, 200), (600, 0)] * way_round])
    streets.way([(600, 0), (600, -200)])
    streets.load(db)
    traces = [drive([(100 + 11 * (seed % 5), 0), (900, 0)], seed=seed) for seed in SEEDS]
    parts = [((0, 0), (400, 0)), ((400, 0), (500, 0)), ((502, 0), (600, 0)), ((600, 0), (1000, 0))]
    for trace in traces:
        rows = trace.call(db, "match")
        assert links(streets, rows) == parts
        assert [row.break_before for row in rows] == [None, None, "disconnected", None]
    assert list(learn(db, traces)) == ["learned"]
    assert set(links(streets, cube(db))) == set(parts)
    assert_speeds(cube(db), rel=0.2)


def test_trip_leaves_a_clipped_extract_and_returns(db):
    streets = Streets.grid(6, 2)
    assert streets.load(db, keep=lambda x, y: x <= 600).cut_ways >= 3
    traces = drives([(100, 0), (1200, 0), (1200, 400), (100, 400)])
    inside = [*pairwise((x, 0) for x in (0, 200, 400, 600)), *pairwise((x, 400) for x in (600, 400, 200, 0))]
    for trace in traces:
        rows = trace.call(db, "match")
        assert links(streets, rows) == inside
        assert [row.break_before for row in rows] == [None] * 3 + ["off_road"] + [None] * 2
        fixes = restored(db, trace)
        assert flagged(fixes) == {}
        assert {row.road_id for row in fixes if row.x > 640} == {None}
    assert learn(db, traces)["off_road"] == pytest.approx((trace.true_x > 600).sum(), abs=2)
    assert set(links(streets, cube(db))) == set(inside)
    assert_speeds(cube(db))


def test_last_30_m_of_a_long_road(db):
    streets = Streets()
    junctions = [(0, 0), (1000, 0), (1300, 0), (2300, 0)]
    for ends in pairwise(junctions):
        streets.way(ends)
    matches = play(db, streets, drives([(970, 0), (1360, 0)]), junctions)
    for first, middle, last in matches:
        assert (first.partial, middle.partial, last.partial) == (True, False, True)
        assert first.metres == pytest.approx(30, abs=16)
        assert first.entered_at == START
    # Noise of 5 m leaves little of a speed over 30 m, so that is checked without any.
    exact = drive([(970, 0), (1360, 0)], noise=0).call(db, "match")
    assert exact[0].metres == pytest.approx(30, abs=0.5)
    assert_speeds(exact, rel=0.01)


def test_roads_in_web_mercator_and_fixes_in_degrees_at_60_north(db):
    origin = (25.0, 60.0)
    trace = drive([(100, 0), (900, 0)], origin=origin)
    ends = drive([(0, 0), (1000, 0)], kmh=3600, every=1, noise=0, origin=origin)
    ends.insert(db, table="ends")
    db.execute(
        "SELECT retrace.load_roads(%s)",
        ["SELECT ST_Transform(ST_MakeLine(geom ORDER BY ts), 3857) AS geom FROM ends"],
    )
    [row] = trace.call(db, "match")
    assert (row.metres, row.speed_kmh) == pytest.approx((778, 40), rel=0.02)
    learn(db, [trace])
    assert_speeds(cube(db), rel=0.02)
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="no SRID"):
        db.execute("SELECT retrace.match(array_agg(ts), array_agg(ST_SetSRID(geom, 0))) FROM fixes")


def test_road_drawn_backwards_is_driven_from_source_to_target(db):
    drive([(0, 0), (900, 0)], kmh=1080, every=1, noise=0).insert(db, table="nodes")
    lines = """
        SELECT a.fix_id AS source, b.fix_id AS target, true AS oneway,
               CASE WHEN a.fix_id = 2 THEN ST_MakeLine(b.geom, a.geom)
                    ELSE ST_MakeLine(a.geom, b.geom) END AS geom
        FROM nodes AS a JOIN nodes AS b ON b.fix_id = a.fix_id + 1"""
    db.execute("SELECT retrace.load_roads(%s)", [lines])
    rows = drive([(100, 0), (800, 0)]).call(db, "match")
    assert [(row.source, row.target, row.break_before) for row in rows] == [
        (1, 2, None),
        (2, 3, None),
        (3, 4, None),
    ]
    assert_speeds(rows)


@pytest.mark.parametrize("every", [1, 5, 15])
def test_two_laps_of_a_block(db, every):
    lap = [(400, 200), (400, 400), (200, 400), (200, 200)]
    traces = drives([(300, 200), *lap * 2, (300, 200)], kmh=38.4, every=every)
    for rows in play(db, Streets.grid(3, 3), traces, [(200, 200), *lap * 2, (400, 200)], kmh=38.4):
        assert [a.exited_at for a in rows[:-1]] == [b.entered_at for b in rows[1:]]
        assert rows[-1].exited_at - rows[0].entered_at == timedelta(seconds=150)
    assert sorted(cell.count for cell in cube(db)) == [2 * len(SEEDS)] * 3 + [3 * len(SEEDS)]
