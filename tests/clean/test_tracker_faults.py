"""Faults that real trackers have, each on a small drive with known truth."""

from itertools import pairwise

import numpy as np
import pandas as pd
import shapely

from trackers import (
    HIGHWAY,
    PLANE,
    TOWN,
    TUBE,
    TUNNEL,
    VEHICLES,
    assert_right,
    drive,
    hold,
    line,
    run,
    span,
    wander,
    way,
)


def test_wrong_day(db):
    """A fix dated a day early at midnight UTC is flagged: one trip, and nothing on the wrong day."""

    def fault(fixes, rng):
        fixes.loc[120, "ts"] -= pd.Timedelta(days=1)

    r = run(db, TOWN, drive((0, 0), (3000, 0), step_s=1, start="2024-03-05 23:58Z"), fault)
    dates, source = r.days.date.nunique(), r.rows[r.rows.t == 120].position_source.iloc[0]
    assert_right(
        r.trip_count(),
        (dates == 1, f"{dates} dates in vehicle_days, the fix is '{source}'"),
        r.mileage(),
        (set(r.cube.day) == {3}, f"tdc weekdays {sorted(set(r.cube.day))}"),
    )


def assert_parked(db, memory):
    def fault(fixes, rng):
        still = fixes.true_kmh == 0
        fixes.loc[still, ["x", "y"]] = np.array([1190, 0]) + wander(rng, still.sum(), 15, memory)

    r = run(db, TOWN, drive((0, 0), (1190, 0), 1800, (2400, 0), step_s=1), fault)
    assert_right(r.mileage(), r.stops(1, 1800), r.cube_speeds(36), r.cube_roads())


def test_parked_jitter(db):
    """30 minutes by a junction with 15 m of scatter are one stop, with no distance and no cube cell."""
    assert_parked(db, 0)


def test_parked_wander(db):
    """The same when the 15 m of error wanders, with a memory of a minute, as a receiver's does."""
    assert_parked(db, np.exp(-1 / 60))


def test_u_turn(db):
    """A turn 150 m into a 400 m street gives both directions, 150 m each."""
    r = run(
        db,
        [line(0, 2000), way((1000, 0), (1000, 400), name="spur")],
        drive((0, 0), (1000, 0), (1000, 150), (1000, 0), (2000, 0)),
    )
    spur = r.matched[r.matched.name == "spur"]
    right = len(spur) == 2 * VEHICLES and spur.road_id.nunique() == 2 and (abs(spur.metres - 150) <= 30).all()
    assert_right(
        (right, f"{len(spur) / VEHICLES:.0f} passages of {span(spur.metres)} m"),
        r.mileage(),
        r.cube_speeds(36),
    )


def test_tunnel(db):
    """90 s without positions in a tunnel under a slow street is one trip through the tunnel."""

    def fault(fixes, rng):
        fixes.loc[fixes.true_x.between(1000, 3000), ["x", "y"]] = np.nan

    r = run(db, TUNNEL, drive((0, 0), *TUBE, (4000, 0), kmh=80), fault)
    assert_right(r.trip_count(), r.estimates(30), r.cube_roads(), r.cube_speeds(80), r.mileage())


def test_parallel_roads(db):
    """Three fixes that lie nearer a service road 15 m aside stay on the motorway."""

    def fault(fixes, rng):
        fixes.loc[13:15, "y"] = rng.normal(13, 1, 3)

    ways = [
        line(0, 4000, 500, highway="motorway"),
        way((1500, 0), (1600, 15), (2400, 15), (2500, 0), highway="service"),
    ]
    r = run(db, ways, drive((0, 0), (4000, 0), kmh=100), fault)
    assert_right(r.cube_roads(), r.cube_speeds(100), r.mileage())


def test_daylight_saving(db):
    """Trips over both clock changes keep their durations, and 08:00 is one bin in winter and summer."""
    starts = ["2024-01-09 07:00Z", "2024-03-31 00:55Z", "2024-07-09 06:00Z", "2024-10-27 00:55Z"]
    r = run(
        db, TOWN, pd.concat([drive((0, 0), (6000, 0), start=start) for start in starts], ignore_index=True)
    )
    bins = sorted(set(zip(r.cube.day, r.cube.hour_bin, strict=True)))
    assert_right(
        r.trip_count(4),
        ((r.trips.duration_s == 600).all(), f"durations {span(r.trips.duration_s)} s of 600"),
        (bins == [(2, 8), (7, 1), (7, 2), (7, 3)], f"weekday and bin {bins}"),
        r.cube_speeds(36),
    )


def test_speed_units(db):
    """Knots, m/s and mph loaded as km/h are reported and replaced, and the cube is not skewed."""

    def fault(fixes, rng):
        fixes["speed_kmh"] /= {"v0": 1.852, "v1": 3.6, "v2": 1.609, "v3": 1.852, "v4": 1.609}[
            fixes.vehicle_id[0]
        ]

    r = run(
        db, TOWN, drive((0, 0), (1600, 0), (1600, 600), (4000, 600), kmh=45, step_s=10), fault, speeds=True
    )
    share = (r.rows.speed_source == "wrong_unit").mean()
    assert_right((share > 0.9, f"{share:.0%} wrong_unit"), r.speeds(), r.cube_speeds(45))


def test_disconnected(db):
    """Both sides of a 2 m break in the map are matched, the break is named, and no bypass is invented."""
    ways = [
        line(0, 1000),
        way(*[(x, 0) for x in (1002, 1200, 1400, 1600, 1800, 2000)]),
        way((800, 0), (800, 200), (1200, 200), (1200, 0)),
    ]
    r = run(db, ways, drive((0, 0), (2000, 0)))
    breaks = r.matched.break_before.dropna()
    assert_right(
        (list(breaks) == ["disconnected"] * VEHICLES, f"breaks {breaks.value_counts().to_dict()}"),
        r.cube_roads(),
        r.mileage(),
        r.cube_speeds(36),
    )


def test_circuit(db):
    """Two laps of a block are both matched, in order."""
    lap = [(400, 0), (400, 200), (200, 200), (200, 0)]
    r = run(db, TOWN, drive((200, 0), *lap, *lap))
    routes = [list(rows.road_id) for _, rows in r.matched[r.matched.metres > 20].groupby("vehicle_id")]
    right = sum(len(route) == 8 and route[:4] == route[4:] for route in routes)
    assert_right(
        (right == VEHICLES, f"{right}/{VEHICLES} with both laps"),
        r.mileage(),
        r.cube_roads(),
        r.cube_speeds(36),
    )


def test_frozen_receiver(db):
    """One position for eight hours with changing speeds is flagged, and none of it reaches the cube."""

    def fault(fixes, rng):
        fixes["x"], fixes["y"], fixes["speed_kmh"] = 500, 3, rng.uniform(5, 70, len(fixes)).round()

    r = run(db, TOWN, drive((500, 0), 8 * 3600, step_s=30), fault, speeds=True)
    share = (r.rows.position_source == "frozen").mean()
    assert_right((share > 0.95, f"{share:.1%} frozen"), (r.cube.empty, f"{len(r.cube)} cells"), r.mileage(50))


def test_cell_tower(db):
    """A minute of fixes at a mast 700 m aside, marked accuracy 1500, is rejected and adds no distance."""

    def fault(fixes, rng):
        fixes["accuracy"] = 5
        fixes.loc[fixes.t.between(200, 250), ["x", "y", "accuracy"]] = 2250, 700, 1500

    r = run(db, TOWN, drive((0, 0), (5000, 0), step_s=10), fault)
    assert_right(r.observed(), r.estimates(), r.mileage(), r.cube_speeds(36), r.cube_roads(), r.trip_count())


def test_parked_bounce(db):
    """A car parked for six hours, whose fix hops now and then to one point 1.2 km away, drove nowhere."""

    def fault(fixes, rng):
        away = rng.random(len(fixes)) < 0.08
        fixes["accuracy"] = np.where(away, 1800, 8)
        fixes.loc[away, ["x", "y"]] = 1450, 790

    r = run(db, TOWN, drive((500, 0), 6 * 3600, step_s=60), fault)
    assert_right(
        r.mileage(200),
        (r.cube.empty, f"{len(r.cube)} tdc cells at {span(r.cube.speed_kmh)} km/h"),
        r.observed(),
    )


def test_cold_start(db):
    """Fixes that converge from 400 m off while the car still stands add no distance and no road speeds."""

    def fault(fixes, rng):
        off, angle = 400 * np.exp(-fixes.t / 15), rng.uniform(0, 2 * np.pi)
        fixes["x"] += off * np.cos(angle)
        fixes["y"] += off * np.sin(angle)
        fixes["accuracy"] = (5 + off).round()

    r = run(db, TOWN, drive((1000, 0), 60, (3000, 0)), fault, speeds=True)
    fastest, overruled = (
        r.cube.speed_kmh.max(),
        r.rows[(r.rows.true_kmh == 0) & (r.rows.speed_source != "observed")].out_kmh,
    )
    assert_right(
        r.mileage(),
        r.cube_roads(),
        (fastest <= 45, f"tdc up to {fastest:.0f} km/h of 36"),
        r.observed(100),
        (
            not (overruled > 12).any(),
            f"{len(overruled)} true speeds of 0 replaced, by {span(overruled)} km/h",
        ),
    )


def test_buffered_upload(db):
    """Three minutes of fixes stamped on arrival, 0.2 s apart, leave one trip with its length and speeds."""

    def fault(fixes, rng):
        late = fixes.t.between(150, 330)
        fixes.loc[late, "ts"] = fixes.ts[late].max() + pd.to_timedelta(200 * np.arange(late.sum()), "ms")

    r = run(
        db,
        TOWN,
        drive((0, 0), (2000, 0), (2000, 600), (2400, 600), (2400, 0), (4400, 0), step_s=10),
        fault,
        history=True,
    )
    assert_right(r.trip_count(), r.mileage(), r.cube_speeds(36), r.cube_roads(), r.estimates())


def test_minute_stamps(db):
    """Fixes 10 s apart whose times have lost their seconds keep their places, and the trip its length."""

    def fault(fixes, rng):
        fixes["ts"] = fixes.ts.dt.floor("min")

    r = run(
        db, TOWN, drive((0, 0), (2000, 0), (2000, 600), (2400, 600), (2400, 0), (4800, 0), step_s=10), fault
    )
    assert_right(r.estimates(), r.mileage(), r.cube_speeds(36), r.cube_roads())


def test_rounded(db):
    """Coordinates with three decimals give the road driven, its length and its speed."""

    def fault(fixes, rng):
        lon, lat = PLANE(fixes.x.to_numpy(), fixes.y.to_numpy(), inverse=True)
        fixes["x"], fixes["y"] = PLANE(lon.round(3), lat.round(3))

    r = run(
        db,
        TOWN,
        drive((0, 0), (1600, 0), (1600, 600), (3000, 600), (3000, -400), (4000, -400)),
        fault,
        history=True,
    )
    assert_right(r.mileage(), r.cube_speeds(36), r.cube_roads(), r.speeds(), r.estimates())


def test_stale_feed(db):
    """A feed polled every 10 s that repeats a position for a minute shows steady driving, not stops."""

    def fault(fixes, rng):
        hold(fixes, fixes.t % 60 != 0, ["x", "y"])

    r = run(db, TOWN, drive((0, 0), (6000, 0), step_s=10), fault)
    assert_right(
        r.cube_speeds(36), r.stops(0), r.observed(), r.estimates(), r.speeds(), r.mileage(), r.trip_count()
    )


def test_stale_feed_with_speeds(db):
    """The same feed, with the last speed repeated as well: the repeats are flagged and restored."""

    def fault(fixes, rng):
        hold(fixes, fixes.t % 60 != 0, ["x", "y", "speed_kmh"])

    r = run(db, TOWN, drive((0, 0), (6000, 0), step_s=10), fault, speeds=True, history=True)
    assert_right(
        r.cube_speeds(36), r.stops(0), r.observed(), r.estimates(), r.speeds(), r.mileage(), r.trip_count()
    )


def test_held_in_tunnel(db):
    """A tracker that repeats its last position with speed 0 through a tunnel did not stop."""

    def fault(fixes, rng):
        inside = fixes.true_x.between(1000, 3000)
        hold(fixes, inside, ["x", "y"])
        fixes.loc[inside, "speed_kmh"] = 0

    r = run(db, TUNNEL, drive((0, 0), *TUBE, (4000, 0), kmh=80), fault, speeds=True)
    assert_right(r.mileage(), r.trip_count(), r.observed(), r.stops(0), r.cube_speeds(80), r.estimates())


def test_stale_speed(db):
    """A parked car whose server repeats its last position and speed for ten minutes stood still."""

    def fault(fixes, rng):
        hold(fixes, fixes.t.between(201, 799), ["x", "y", "speed_kmh"])

    r = run(db, TOWN, drive((90, 0), (2100, 0), 600, (4000, 0), step_s=10), fault, speeds=True)
    assert_right(r.stops(1, 600), r.cube_speeds(36), r.speeds(), r.estimates(), r.mileage())


def test_stop_in_gap(db):
    """Ten minutes with the ignition off, and 300 m more until the next fix, are a stop and not a jam."""

    def fault(fixes, rng):
        fixes.loc[fixes.t.between(215, 835), ["x", "y", "speed_kmh"]] = np.nan

    r = run(db, TOWN, drive((0, 0), (2100, 0), 600, (4000, 0)), fault, speeds=True, history=True)
    assert_right(r.cube_speeds(36), r.stops(1, 600), r.estimates(), r.mileage())


def test_stop_in_long_gap(db):
    """The same stop, when the receiver needs two minutes and 1.2 km to find itself again."""

    def fault(fixes, rng):
        fixes.loc[fixes.t.between(215, 925), ["x", "y", "speed_kmh"]] = np.nan

    r = run(db, TOWN, drive((0, 0), (2100, 0), 600, (5000, 0)), fault, speeds=True, history=True)
    assert_right(r.cube_speeds(36), r.stops(1, 600), r.estimates(), r.mileage())


def test_car_on_train(db):
    """A car carried at 110 km/h on rails 30 m beside a 30 km/h street teaches that street nothing."""
    ways = [line(0, 6000, maxspeed="30")]
    r = run(db, ways, drive((0, 30), (6000, 30), kmh=110), speeds=True)
    assert_right(
        (r.cube.empty, f"{len(r.cube)} tdc cells at {span(r.cube.speed_kmh)} km/h"), r.mileage(), r.observed()
    )


def test_reversing(db):
    """Backing 60 m along a one-way street makes no loop round the block; the 120 m need not count."""
    ways = [
        line(0, 2000, oneway="yes"),
        line(200, 2000),
        *[way((x, 0), (x, 200)) for x in range(0, 2001, 200)],
    ]
    r = run(db, ways, drive((0, 0), (1150, 0), (1090, 0, 8), (2000, 0), step_s=2), speeds=True)
    assert_right(r.cube_roads(), r.mileage(150), r.observed(), r.estimates(), r.trip_count())


def test_dead_end_delivery(db):
    """One fix 250 m up a dead end, with 30 s between fixes, is a visit and not a spike."""
    ways = [line(0, 4000), way((2000, 0), (2000, 260), name="close")]
    r = run(db, ways, drive((150, 0), (2000, 0), (2000, 250), 20, (2000, 0), (4000, 0), step_s=30))
    visits = r.matched[r.matched.name == "close"].groupby("vehicle_id").size()
    assert_right(
        ((visits == 2).sum() == VEHICLES, f"{(visits == 2).sum()}/{VEHICLES} in and out"),
        r.mileage(),
        r.estimates(),
    )


def test_over_midnight(db):
    """A drive over local midnight, with a fix every two minutes, loses no distance between the two days."""
    ways = [way((x, 0), (x + 1000, 0), highway="trunk") for x in range(0, 18_000, 1000)]
    r = run(db, ways, drive((0, 0), (18_000, 0), kmh=90, step_s=120, start="2024-03-05 22:53Z"))
    roads = r.cube[r.cube.metres >= 50].road_id.nunique()
    assert_right(r.mileage(), (roads == 18, f"tdc has {roads} of 18 roads"), r.cube_speeds(90))


def test_heading_zero(db):
    """A device that always reports heading 0 is matched and filled as if it reported none."""

    def fault(fixes, rng):
        fixes["heading"] = 0
        fixes.loc[fixes.index % 6 != 0, ["x", "y"]] = np.nan

    r = run(db, TOWN, drive((0, -1000), (0, 800), (600, 800), (600, 200), (1200, 200)), fault, speeds=True)
    assert_right(r.estimates(), r.mileage(), r.cube_roads(), r.cube_speeds(36))


def test_sign_flip(db):
    """A run of twelve fixes with the longitude's sign lost is rejected and restored."""

    def fault(fixes, rng):
        flipped = fixes.t.between(150, 205)
        lon, lat = PLANE(fixes.x[flipped].to_numpy(), fixes.y[flipped].to_numpy(), inverse=True)
        fixes.loc[flipped, ["x", "y"]] = np.c_[PLANE(-lon, lat)]

    r = run(db, TOWN, drive((0, 0), (4000, 0)), fault, speeds=True)
    assert_right(r.observed(), r.estimates(), r.trip_count(), r.mileage(), r.cube_speeds(36))


def test_two_devices(db):
    """Two vehicles 20 km apart report in turn under one id. Neither is moved onto the other."""
    near, far = (
        drive((0, 0), (2000, 0), step_s=10),
        drive((0, 20_000), (2000, 20_000), step_s=10, start="2024-03-05 09:05:05Z"),
    )
    r = run(
        db, [line(0, 2000), line(20_000, 2000)], pd.concat([near, far]).sort_values("ts", ignore_index=True)
    )
    assert_right(((r.rows.error <= 30).all(), f"worst {r.rows.error.max():.0f} m"), r.cube_speeds(36))


def test_noisy_parking(db):
    """Eight hours parked between tall houses, with 30 m of scatter and speed 0, add no distance."""

    def fault(fixes, rng):
        fixes[["x", "y"]] += rng.normal(0, 30, (len(fixes), 2))

    r = run(db, TOWN, drive((500, 0), 8 * 3600, step_s=10), fault, speeds=True)
    assert_right(r.mileage(200), (r.cube.empty, f"{len(r.cube)} tdc cells"))


def test_long_haul(db):
    """A lorry that reports every 20 minutes on a winding motorway keeps its distance, in one trip."""
    ways = [way(a, b, highway="motorway") for a, b in pairwise(HIGHWAY)]
    r = run(db, ways, drive(*HIGHWAY, kmh=80, step_s=1200))
    assert_right(r.mileage(), r.trip_count(), r.stops(0))


def test_fast_motorway(db):
    """210 km/h on a motorway without a limit, with a fix every 30 s, is matched throughout."""
    path = HIGHWAY[:6]
    points = shapely.get_coordinates(shapely.segmentize(shapely.LineString(path), 400))
    ways = [way(tuple(a), tuple(b), highway="motorway") for a, b in pairwise(points)]
    r = run(db, ways, drive(*path, kmh=210, step_s=30))
    share = r.matched.metres.sum() / VEHICLES / r.truth.true_m.iloc[-1]
    assert_right((share > 0.97, f"{share:.0%} matched"), r.mileage(), r.trip_count())


def test_stray_date(db):
    """One early fix that is dated 1,024 weeks ahead does not condemn the sound ones."""

    def fault(fixes, rng):
        fixes.loc[10, "ts"] += pd.Timedelta(weeks=1024)

    r = run(db, TOWN, drive((0, 0), (6000, 0)), fault)
    share = (r.rows.position_source == "observed").mean()
    assert_right((share > 0.98, f"{share:.0%} observed"), r.mileage(), r.trip_count())
