"""Dirty fixes on a sound map: what restore makes of them, and what reaches the cube and the quality view."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import psycopg
import pytest

from builders import START, Streets, drive, park, select, to_metres
from learning import learned, one, quality, refresh
from scenes import (
    SEEDS,
    TOUR,
    TOUR_JUNCTIONS,
    after,
    assert_cube,
    assert_route,
    assert_speeds,
    cube,
    drives,
    fastest_step_kmh,
    flagged,
    learn,
    links,
    restored,
    trips,
)

ROLLOVER_S = 1024 * 7 * 86400


def assert_one_tour_each(db, grid):
    driven = [
        sum(trip.metres for trip in trips(db) if trip.vehicle_id == str(seed)) for seed in range(len(SEEDS))
    ]
    assert driven == pytest.approx([1400] * len(SEEDS), abs=100)
    assert_cube(db, grid, TOUR_JUNCTIONS)


@pytest.mark.parametrize("every", [1, 5, 30])
@pytest.mark.parametrize("x", [385, 400])
def test_jitter_while_parked_is_one_stop(db, grid, every, x):
    traces = []
    for seed in SEEDS:
        arrival = drive([(x - 278, 0), (x, 0)], seed=seed)
        stay = park((x, 0), 1800, every=every, noise=15, start=arrival.end, seed=seed + 100)
        traces.append(arrival + stay + drive([(x, 0), *TOUR[1:]], start=stay.end, seed=seed + 200)[1:])
        rows = assert_route(db, grid, traces[-1], TOUR_JUNCTIONS)
        assert_speeds(rows, rel=0.5)  # the stay's first and last fix are 15 m off, like the others
    reasons = learn(db, traces)
    assert reasons["parked"] == pytest.approx(1800 / every, rel=0.01, abs=2)
    stops = db.execute("SELECT parked, duration_s FROM retrace.stops").fetchall()
    assert stops == [(True, pytest.approx(1800, abs=20))] * len(SEEDS)
    assert_one_tour_each(db, grid)


def test_duplicate_timestamps_count_once(db, grid):
    traces = []
    for sound in drives():
        rival = sound[[12]]
        rival.x += 8
        traces.append(sound + sound[[5]] + rival)
        rows = restored(db, traces[-1])
        extras = flagged(rows)
        assert list(extras.values()) == ["duplicate"] * 2
        assert sorted(rows[index].ts for index in extras) == [rows[5].ts, rows[12].ts]
        assert all(rows[index].rejected_geom for index in extras)
        assert (rows[12].geom, rows[5].geom) == (rows[-1].geom, rows[-2].geom)
        assert_speeds(rows)
        assert_speeds(assert_route(db, grid, traces[-1], TOUR_JUNCTIONS), rel=0.25)
    assert learn(db, traces) == {"learned": len(sound), "duplicate": 2}
    assert {cell.count for cell in cube(db)} == {len(SEEDS)}
    assert_one_tour_each(db, grid)


def test_shuffled_and_late_fixes_teach_the_same(db, grid):
    trace = drive([(100, 0), *[(800, 0), (800, 800), (0, 800), (0, 0)] * 5])
    shuffled = trace[np.random.default_rng(0).permutation(len(trace))]
    assert str(shuffled.call(db, "match")) == str(trace.call(db, "match"))

    is_late = (shuffled.t > trace.t[0] + 300) & (shuffled.t <= trace.t[0] + 900)
    learn(db, [shuffled[~is_late]])
    shuffled[is_late].insert(db, "0")
    refresh(db)
    trace.insert(db, "0", "ordered")
    in_parts = learned(db)
    db.execute("SELECT retrace.remove_source('fixes')")
    db.execute("SELECT retrace.add_source('ordered')")
    refresh(db)
    assert len(in_parts["tdc"]) == 16
    assert in_parts == learned(db)


def test_no_fix_one_fix_and_two_alike(db, grid):
    trace = drive(TOUR)
    trace.speed_kmh[:] = np.nan
    standing = trace[[3, 3]]
    standing.t[1] += 5
    assert trace[:0].call(db, "htb_kf") == []
    [alone] = trace[[3]].call(db, "htb_kf")
    assert (alone.position_source, alone.speed_source, alone.speed_kmh) == ("observed", "single_fix", None)
    assert (alone.heading_deg, alone.road_id) == (None, None)
    twice = trace[[3, 3]].call(db, "htb_kf")
    assert [(row.position_source, row.speed_kmh) for row in twice] == [
        ("observed", None),
        ("duplicate", None),
    ]
    assert [row.speed_kmh for row in standing.call(db, "htb_kf")] == pytest.approx([0, 0], abs=0.5)
    assert [row.heading_deg for row in standing.call(db, "htb_kf")] == [None, None]
    for few in (trace[:0], trace[[3]], trace[[3, 3]], standing):
        assert few.call(db, "match") == []

    learn(db, [trace[[3]], trace[[3, 3]], standing])
    assert quality(db) == {"single_fix": 2, "duplicate": 1, "parked": 2}
    assert cube(db) == []


def test_fixes_at_zero_zero(db, grid):
    traces, bad = drives(), [0, *range(6, 18)]
    for trace in traces:
        trace.x[bad], trace.y[bad] = to_metres(0, 0)
        rows = restored(db, trace)
        assert flagged(rows) == dict.fromkeys(bad, "null_island")
        assert all(rows[index].rejected_geom for index in bad)
        # The run hides two corners, and ways round them tie. Each fix must lie on one of those.
        for row in rows[6:18]:
            assert row.road_id and 380 < row.x < 620 and -20 < row.y < 420
            assert min(abs(row.x - round(row.x / 200) * 200), abs(row.y - round(row.y / 200) * 200)) < 20
    assert learn(db, traces) == {"learned": len(trace) - 13, "null_island": 13}
    assert [trip.metres for trip in trips(db)] == pytest.approx([1333] * len(SEEDS), abs=30)
    assert_speeds(cube(db))


def test_week_rollover(db, grid):
    traces = drives()
    for trace in traces:
        trace.t[15:] -= ROLLOVER_S
        assert flagged(restored(db, trace)) == dict.fromkeys(range(15, len(trace)), "rollover")
    assert learn(db, traces) == {"learned": 15, "rollover": len(trace) - 15}
    assert one(db, "SELECT array_agg(DISTINCT date) FROM retrace.tdc_daily") == [START.date()]
    ticks = select(db, "retrace.restore('TABLE fixes', every => '1 s') WHERE ordinal IS NULL")
    assert len(ticks) == 14 * 4 * len(SEEDS)
    assert {row.ts.date() for row in ticks} == {START.date()}


@pytest.mark.parametrize(
    ("origin", "shifted"),  # longitude and latitude in WGS 84, and the same place in GCJ-02
    [
        ((116.377817, 39.911954), (116.384047, 39.913345)),
        ((121.527211, 31.177428), (121.531542, 31.175304)),
        ((113.912316, 22.543847), (113.917176, 22.540796)),
    ],
)
def test_gcj02_offset_is_reported_and_not_matched(db, notices, origin, shifted):
    streets = Streets.grid(10, 10, origin=origin)
    streets.load(db)
    route = [(x + 400, y + 600) for x, y in TOUR]
    assert_route(db, streets, drive(route, origin=origin), [(x + 400, y + 600) for x, y in TOUR_JUNCTIONS])
    assert notices == []
    traces = drives(route, origin=shifted)
    for trace in traces:
        assert trace.call(db, "match") == []
        assert "offset" in notices.pop()
        holed = trace[:]
        holed.x[10] = np.nan
        rows = restored(db, holed)
        assert "offset" in notices.pop()
        assert {row.road_id for row in rows} == {None}
        assert rows[10].position_source == "motion"
    assert learn(db, traces) == {"map_offset": len(trace)}
    assert cube(db) == []


def test_swapped_latitude_and_longitude(db, grid):
    drive(TOUR).insert(db)
    db.execute("UPDATE fixes SET geom = ST_FlipCoordinates(geom)")
    for call in (
        "SELECT * FROM retrace.restore('TABLE fixes')",
        "SELECT retrace.htb_kf(array_agg(ts), array_agg(geom)) FROM fixes",
        "SELECT retrace.match(array_agg(ts), array_agg(geom)) FROM fixes",
        "SELECT retrace.add_source('fixes')",
    ):
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="swapped") as error:
            db.execute(call)
        assert "ST_FlipCoordinates" in error.value.diag.message_hint


@pytest.mark.parametrize("client_zone", ["UTC", "Asia/Kathmandu"])
def test_daylight_saving(db, client_zone):
    berlin, grid = ZoneInfo("Europe/Berlin"), Streets.grid()
    grid.load(db, "Europe/Berlin")
    db.execute(f"SET timezone = '{client_zone}'")
    changes = [datetime(2024, month, day, 0, 59, tzinfo=UTC) for month, day in ((3, 31), (10, 27))]
    mornings = [datetime(2024, month, day, 8, tzinfo=berlin) for month, day in ((1, 8), (7, 8))]
    traces = [drive(TOUR, start=start) for start in changes + mornings]
    learn(db, traces)
    durations = db.execute("SELECT ended_at - started_at FROM retrace.trips").fetchall()
    assert durations == [(timedelta(seconds=125),)] * 4
    cells = cube(db)
    assert_speeds(cells)
    assert {(cell.hour_bin, cell.count) for cell in cells if cell.day == 1} == {(8, 2)}
    assert {cell.hour_bin for cell in cells if cell.day == 7} == {1, 2, 3}
    for trace in traces[:2]:
        trace.x[10:15] = trace.speed_kmh[:] = np.nan
        assert trace.errors(restored(db, trace)).max() < 30


@pytest.mark.parametrize("every", [1, 5, 30])
@pytest.mark.parametrize("kmh_per_unit", [1.852, 3.6, 1.609], ids=["knots", "m/s", "mph"])
def test_speeds_in_another_unit(db, grid, every, kmh_per_unit):
    ring = [(100, 0), *[(800, 0), (800, 800), (0, 800), (0, 0)] * 2, (100, 0)]
    traces = drives(ring, every=every)
    for trace in traces:
        trace.speed_kmh /= kmh_per_unit
        rows = restored(db, trace)
        assert {row.speed_source for row in rows} == {"wrong_unit"}
        assert [row.rejected_speed_kmh for row in rows] == list(trace.speed_kmh)
        assert np.median([row.speed_kmh for row in rows]) == pytest.approx(40, rel=0.15)
    assert learn(db, traces) == {"wrong_unit": len(trace)}
    assert_speeds(cube(db))


@pytest.mark.parametrize("throughout", [True, False])
@pytest.mark.parametrize(
    ("marker", "reason"), [("-1", "invalid"), ("255", "invalid"), ("NaN", "invalid"), ("0", "implausible")]
)
def test_markers_for_an_unknown_speed(db, grid, marker, reason, throughout):
    for number, trace in enumerate(drives([(100, 0), (800, 0), (800, 700)], kmh=50)):
        trace.insert(db, str(number))
    spoilt = "true" if throughout else "extract(epoch FROM ts)::bigint % 25 = 15"
    db.execute(f"UPDATE fixes SET speed_kmh = '{marker}' WHERE {spoilt}")
    rows = select(db, f"retrace.restore('TABLE fixes') WHERE {spoilt}")
    assert {(row.speed_source, row.position_source) for row in rows} == {(reason, "observed")}
    assert {str(row.rejected_speed_kmh) for row in rows} == {str(float(marker))}
    assert_speeds(rows, 50, rel=0.35)
    assert np.mean([row.speed_kmh for row in rows]) == pytest.approx(50, rel=0.05)
    db.execute("SELECT retrace.add_source('fixes')")
    refresh(db)
    assert_speeds(cube(db), 50)


def test_one_bad_trace_among_a_thousand(db, grid):
    trace = drive(TOUR)
    trace.x[8:11] = np.nan
    trace.insert(db, "0")
    db.execute(
        "INSERT INTO fixes (vehicle_id, ts, geom, speed_kmh)"
        " SELECT n, ts, ST_Translate(geom, n / 1e8, 0), speed_kmh"
        " FROM fixes, generate_series(1, 998) AS n"
    )
    question = """SELECT vehicle_id, ts, ST_AsText(geom, 9), road_id, position_source
                  FROM retrace.restore('TABLE fixes')"""
    before = db.execute(question).fetchall()
    db.execute(
        "INSERT INTO fixes (vehicle_id, ts, geom, speed_kmh)"
        " SELECT '500 bad', CASE WHEN n > 10 THEN %s + n * interval '5 s' END,"
        " ST_Point('NaN', 'NaN', 4326), 'NaN' FROM generate_series(1, 20) AS n",
        [START],
    )
    rows = db.execute(question).fetchall()
    assert [row for row in rows if row[0] != "500 bad"] == before
    assert [row[2:] for row in rows if row[0] == "500 bad"] == (
        [(None, None, "invalid")] * 10 + [(None, None, "no_time")] * 10
    )
    db.execute("SELECT retrace.add_source('fixes')")
    refresh(db)
    assert quality(db) == {
        "learned": 999 * (len(trace) - 3),
        "missing": 999 * 3,
        "invalid": 10,
        "no_time": 10,
    }
    assert {cell.count for cell in cube(db)} == {999}


@pytest.mark.parametrize("every", [1, 5])
def test_outlier_first_fix_and_a_later_jump(db, grid, every):
    traces = drives(every=every)
    for trace in traces:
        trace.x[0] += 50_000
        trace.y[13] += 3000
        rows = restored(db, trace)
        assert flagged(rows) == {0: "spike", 13: "spike"}
        assert flagged(rows, "speed_source") == {}
        assert trace.errors(rows).max() < 40
        assert fastest_step_kmh(rows) < 160
    assert learn(db, traces) == {"learned": len(trace) - 2, "spike": 2}
    assert_one_tour_each(db, grid)


def test_thin_cells_show_their_count_and_level(db, grid):
    learn(db, [drive(TOUR)])
    driven, beside, far = (
        grid.road(db, *ends)
        for ends in (((200, 0), (400, 0)), ((400, 0), (400, 200)), ((600, 800), (800, 800)))
    )
    [cell] = [cell for cell in cube(db) if cell.road_id == driven]
    assert (cell.day, cell.hour_bin, cell.count, cell.speed_stddev_kmh) == (1, 8, 1, None)
    assert not [cell for cell in cube(db) if cell.road_id in (beside, far)]
    query = "SELECT count, level FROM retrace.tdc_estimate WHERE (road_id, day, hour_bin) = (%s, %s, %s)"
    asked = [(driven, 1, 8), (driven, 2, 8), (driven, 2, 20), (beside, 1, 8), (far, 1, 8)]
    assert [db.execute(query, key).fetchone() for key in asked] == [
        (1, "cell"), (0, "road_hour"), (0, "road"), (0, "neighbours"), (0, "class"),
    ]  # fmt: skip
    [(cells, slowest, fastest)] = db.execute(
        "SELECT count(speed_kmh), min(speed_kmh), max(speed_kmh) FROM retrace.tdc_estimate"
    )
    assert cells == 80 * 7 * 24
    assert 20 < slowest < fastest < 45


@pytest.mark.parametrize("evening", [START, START + timedelta(hours=12)], ids=["one day", "over midnight"])
def test_overnight_silence_ends_the_trip(db, evening):
    streets = Streets.grid(16, 1)
    streets.load(db)
    traces = []
    for seed in SEEDS:
        first = drive([(100, 0), (500, 0)], start=evening, seed=seed)
        traces.append(first + drive([(2500, 0), (2900, 0)], start=after(first, 36_000), seed=seed + 100))
        rows = traces[-1].call(db, "match")
        assert [(row.trip_id, row.break_before) for row in rows] == [
            (1, None), (1, None), (1, None), (2, "silence"), (2, None), (2, None),
        ]  # fmt: skip
    learn(db, traces)
    assert len(trips(db)) == 2 * len(SEEDS)
    assert len(cube(db)) == 6
    assert_speeds(cube(db))
    db.execute("INSERT INTO fixes (vehicle_id, ts) VALUES ('0', %s)", [after(first, 18_000)])
    rows = select(db, "retrace.restore('TABLE fixes', every => '1 s')")
    [asked] = [row for row in rows if first.end < row.ts < after(first, 36_000)]
    assert (asked.trip_id, asked.geom, asked.position_source) == (None, None, "missing")


@pytest.mark.parametrize("every", [10, 60])
def test_frozen_receiver(db, grid, every):
    traces = [park((300, 0), 15 * 3600, every=every, noise=0) for _ in SEEDS]
    for seed, trace in enumerate(traces):
        trace.speed_kmh[:] = np.random.default_rng(seed).integers(1, 70, len(trace))
    rows = restored(db, trace)
    assert flagged(rows) == dict.fromkeys(range(1, len(trace)), "frozen")
    assert {(row.speed_source, row.speed_kmh) for row in rows} == {("frozen", None)}
    assert [row.rejected_speed_kmh for row in rows] == list(trace.speed_kmh)
    assert learn(db, traces) == {"frozen": len(trace)}
    assert cube(db) == []


@pytest.mark.parametrize("other", ["frozen", "driving"])
def test_two_receivers_under_one_id_are_never_joined(db, other):
    streets = Streets.grid(28, 4)
    streets.load(db)
    west = [(100, 0), *[(1600, 0), (1600, 800), (0, 800), (0, 0)] * 5]
    traces = []
    for seed in SEEDS:
        ours = drive(west, every=60, seed=seed)
        theirs = drive(
            [(x + 4000, y) for x, y in west], every=60, start=START + timedelta(seconds=28), seed=seed + 100
        )
        if other == "frozen":
            theirs.x[:], theirs.y[:], theirs.speed_kmh[:] = 4100, 0, 0
        # Each loses a few reports, which lets a hop from one to the other look possible.
        traces.append(ours[np.arange(len(ours)) % 9 != 5] + theirs[np.arange(len(theirs)) % 13 != 8])
        verdicts = traces[-1].call(db, "detect_anomalies")
        kept = [
            (row.trip_id, x > 2000)
            for row, x in zip(verdicts, traces[-1].x, strict=True)
            if row.position_verdict == "observed"
        ]
        assert len(kept) >= 0.85 * 8 / 9 * len(ours)
        assert len(set(kept)) == len(dict(kept))
        assert other == "driving" or not any(dict(kept).values())
    reasons = learn(db, traces)
    if other == "frozen":
        assert reasons["spike"] >= 0.85 * 8 / 9 * len(ours)
    else:
        assert reasons == {"learned": len(traces[-1])}
    assert not [ends for ends in links(streets, cube(db)) if 1600 < ends[1][0] < 4000]
    assert np.median([cell.speed_kmh for cell in cube(db)]) == pytest.approx(40, rel=0.05)
    # Where two minutes hide two corners, a short cut a block inside the ring is as likely as the truth.
    ring = [cell for cell in cube(db) if cell.count > 1]
    assert_speeds(ring, rel=0.05)
    assert len(ring) >= 24


def test_frequent_spikes_cost_no_sound_fix_at_speed(db):
    for seed, trace in enumerate(drives([(0, 0), (30_000, 0)], kmh=170)):
        bad = list(range(3, len(trace) - 3, 5))
        trace.y[bad] += np.random.default_rng(seed).choice([-1, 1], len(bad)) * 900
        rows = restored(db, trace)
        assert flagged(rows) == dict.fromkeys(bad, "spike")
        assert trace.errors(rows).max() < 30
        assert {row.trip_id for row in trace.call(db, "detect_anomalies")} == {1}


@pytest.mark.parametrize("every", [2, 5, 10])
def test_a_spike_is_blamed_and_not_its_neighbour(db, every):
    for east, north in [(0, 250), (-400, 400), (700, 100), (0, 3000)]:
        for rows in [[3], [12], [12, 13], [12, 14], [-3]]:
            trace = drive([(0, 0), (4000, 0)], every=every)
            trace.x[rows] += east
            trace.y[rows] += north
            verdicts = np.array([row.position_verdict for row in trace.call(db, "detect_anomalies")])
            assert set(verdicts[rows]) == {"spike"}, (east, north, rows)
            assert set(np.delete(verdicts, rows)) == {"observed"}, (east, north, rows)


@pytest.mark.parametrize("metres", [1500, 4600])
def test_a_lasting_jump_breaks_the_trip_and_rejects_nothing(db, metres):
    trace = drive([(0, 0), (2000, 0)])
    trace.y[20:] += metres
    rows = trace.call(db, "detect_anomalies")
    assert {row.position_verdict for row in rows} == {"observed"}
    assert [row.trip_id for row in rows] == [1] * 20 + [2] * (len(trace) - 20)
