"""The simulated town is only worth testing on if its fleet drives like one."""

import numpy as np
import pytest

from builders import Streets, drive, select, to_metres
from pg_retrace.core.arrays import take
from pg_retrace.simulate.fleet import drive_day
from pg_retrace.simulate.load import load_drive, load_town
from pg_retrace.simulate.town import TIMEZONE, Town

TOWN = Town(blocks=8)


def test_seed_decides_everything():
    first, again, other = (drive_day(TOWN, 3, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert first.lon[0] != other.lon[0]


def test_speeds_agree_with_movement_and_are_drivable():
    day = drive_day(TOWN, 10, every_s=1)
    same_vehicle = np.diff(day.vehicle) == 0
    assert (np.diff(day.t)[same_vehicle] > 0).all()
    next_second = same_vehicle & (np.diff(day.t) == 1)
    moved = np.hypot(*np.diff(to_metres(day.true_lon, day.true_lat)))[next_second]
    speed = day.speed_kmh / 3.6
    assert np.quantile(np.abs(moved - (speed[1:] + speed[:-1])[next_second] / 2), 0.99) < 1
    assert np.abs(np.diff(speed)[next_second]).max() < 6
    assert 0.05 < (speed == 0).mean() < 0.4


def test_rush_hour_is_slow_on_workdays_only():
    def rush_over_noon(day):
        fixes = drive_day(TOWN, 100, day)
        local_hour = (fixes.t // 3600 + 2) % 24
        return fixes.speed_kmh[local_hour == 8].mean() / fixes.speed_kmh[local_hour == 12].mean()

    assert rush_over_noon(0) < 0.85
    assert rush_over_noon(5) == pytest.approx(1, abs=0.07)


def test_loaded_fleet_drives_on_the_loaded_town(db, dsn):
    imported = load_town(dsn, TOWN)
    assert (imported.roads, imported.timezone) == (4 * 8 * 9, TIMEZONE)
    day = drive_day(TOWN, 1, noise_m=0)
    load_drive(db, "fixes", take(day, slice(100)))
    load_drive(db, "fixes", take(day, slice(100, None)))
    [(fixes, first, farthest)] = db.execute(
        "SELECT count(*), extract(epoch FROM min(ts)), max(ST_Distance(f.geom::geography, road::geography))"
        " FROM fixes f, (SELECT ST_Collect(geom) FROM retrace.roads) AS town(road)"
    )
    assert (fixes, first) == (len(day.t), day.t[0])
    assert farthest < 0.5


def test_builders_agree_with_postgis(db):
    streets = Streets.grid(2, 2)
    streets.load(db)
    trace = drive([(0, 200), (200, 200)], kmh=36, noise=0)
    trace.insert(db)
    assert trace.errors(select(db, "fixes ORDER BY ts")) == pytest.approx([0] * 5, abs=1e-3)
    along = db.execute(
        "SELECT ST_LineLocatePoint(r.geom, f.geom) * length_m FROM fixes f, retrace.roads r"
        " WHERE road_id = %s ORDER BY ts",
        [streets.road(db, (0, 200), (200, 200))],
    )
    assert [metres for (metres,) in along] == pytest.approx([0, 50, 100, 150, 200], abs=0.05)
