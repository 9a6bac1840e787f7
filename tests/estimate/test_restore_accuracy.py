"""Accuracy floors on the simulated town, against its noiseless truth."""

import numpy as np
import psycopg
import pytest

from builders import to_metres
from learning import refresh
from pg_retrace.simulate.fleet import drive_day
from pg_retrace.simulate.load import load_drive, load_town
from pg_retrace.simulate.town import Town

TOWN = Town(8)
ASKED = drive_day(TOWN, vehicles=24, day=7)
STEP = np.arange(len(ASKED.t))
HIDDEN = {
    "scattered": np.random.default_rng(0).random(len(STEP)) < 0.3,
    "one a minute": STEP % 12 != 0,
    "outages": STEP % 40 >= 16,
}
# A trip's ends stay, so that every hidden fix lies between known ones.
IS_END = (np.abs(np.diff(ASKED.t, prepend=0)) > 6) | (np.abs(np.diff(ASKED.t, append=0)) > 6)
HIDDEN = {task: hidden & ~IS_END for task, hidden in HIDDEN.items()}
TRUTH = np.array(to_metres(ASKED.true_lon, ASKED.true_lat))
OBSERVED = np.array(to_metres(ASKED.lon, ASKED.lat))


def ask(db, hidden):
    """Over the hidden fixes: the mean error in metres and in km/h, and how often the radius holds."""
    db.execute("DROP TABLE IF EXISTS asked")
    load_drive(db, "asked", ASKED)
    db.execute("ALTER TABLE asked ADD fix_id bigserial")
    db.execute(
        "UPDATE asked SET geom = NULL, speed_kmh = NULL, heading_deg = NULL WHERE fix_id - 1 = ANY (%s)",
        [STEP[hidden].tolist()],
    )
    rows = db.execute(
        "SELECT ST_X(geom), ST_Y(geom), radius_m, speed_kmh"
        " FROM retrace.restore('TABLE asked') ORDER BY fix_id"
    )
    lon, lat, radius, speed = np.array(rows.fetchall(), float)[hidden].T
    metres, from_fix = (np.hypot(*(to_metres(lon, lat) - known[:, hidden])) for known in (TRUTH, OBSERVED))
    return {
        "metres": metres.mean(),
        "holds truth": (metres <= radius).mean(),
        "holds fix": (from_fix <= radius).mean(),
        "kmh": np.abs(speed - ASKED.speed_kmh[hidden]).mean(),
    }


def interpolate(hidden):
    clock = ASKED.t + 1e6 * ASKED.vehicle
    x, y, speed = (
        np.interp(clock[hidden], clock[~hidden], column[~hidden]) for column in (*OBSERVED, ASKED.speed_kmh)
    )
    return {
        "metres": np.hypot(*([x, y] - TRUTH[:, hidden])).mean(),
        "kmh": np.abs(speed - ASKED.speed_kmh[hidden]).mean(),
    }


@pytest.fixture(scope="module")
def scores(new_database):
    """scores[task][what the database knew]"""
    result = {task: {"line": interpolate(hidden)} for task, hidden in HIDDEN.items()}
    with new_database() as dsn, psycopg.connect(dsn, autocommit=True) as db:

        def score(stage):
            for task, hidden in HIDDEN.items():
                result[task][stage] = ask(db, hidden)

        score("nothing")
        load_town(dsn, TOWN)
        score("roads")
        for day in range(3):
            load_drive(db, "fixes", drive_day(TOWN, vehicles=20, day=day))
        db.execute("SELECT retrace.add_source('fixes')")
        refresh(db)
        score("history")
    return result


@pytest.mark.parametrize("task", HIDDEN)
def test_better_than_a_straight_line(scores, task):
    score = scores[task]
    assert score["nothing"]["metres"] < score["line"]["metres"]
    assert score["history"]["metres"] < 0.6 * score["line"]["metres"]
    assert score["history"]["kmh"] < 0.8 * score["line"]["kmh"]


@pytest.mark.parametrize("task", HIDDEN)
def test_a_map_never_hurts_and_history_helps(scores, task):
    score = scores[task]
    assert score["roads"]["metres"] < 1.02 * score["nothing"]["metres"]
    assert score["history"]["metres"] < 0.9 * score["roads"]["metres"]


@pytest.mark.parametrize("task", HIDDEN)
def test_the_radius_holds_about_nine_in_ten(scores, task):
    # It is calibrated on hidden fixes. The error that a receiver's fixes share is beyond what they can show.
    assert 0.85 <= scores[task]["history"]["holds fix"] <= 0.96
    for stage in ("nothing", "roads", "history"):
        assert 0.85 <= scores[task][stage]["holds truth"] <= 0.96
