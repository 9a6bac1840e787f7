import psycopg
import pytest
from psycopg.rows import namedtuple_row

from pg_retrace.simulate.fleet import drive_day
from pg_retrace.simulate.load import load_drive, load_town
from pg_retrace.simulate.town import Town


def scores(db, *query):
    call = "SELECT * FROM retrace.evaluate(%s)" if query else "SELECT * FROM retrace.evaluate()"
    rows = db.cursor(row_factory=namedtuple_row).execute(call, query).fetchall()
    return {(row.task, row.method): row for row in rows}


def test_htb_beats_the_baselines_on_fixes_that_it_has_not_learned_from(db, dsn):
    town = Town(8)
    load_town(dsn, town)
    for day in range(3):
        load_drive(db, "fixes", drive_day(town, 30, day))
    load_drive(db, "later", drive_day(town, 20, 3))
    db.execute("SELECT retrace.add_source('fixes')")
    db.execute("CALL retrace.refresh()")

    tables = scores(db), scores(db, "SELECT * FROM later")
    held = [table[task, "htb_kf"].within_radius for table in tables for task in ("every60", "every120")]
    assert 0.88 < sum(held) / len(held) < 0.93
    for table in tables:
        assert len(table) == 12
        for task in ("every60", "every120", "outage240"):
            ours = table[task, "htb_kf"]
            assert ours.mean_m < 0.9 * min(table[task, "linear"].mean_m, table[task, "kalman"].mean_m)
            # Four minutes are most of a trip in this town, where the radius is documented to hold less often.
            assert (0.82 if task == "outage240" else 0.85) < ours.within_radius < 0.95
            assert table[task, "linear"].within_radius is None
            assert ours.fixes == table[task, "linear"].fixes > 100


@pytest.mark.parametrize(
    "query", [(), ("SELECT 1 AS vehicle_id, now() AS ts, ST_Point(1, 2, 4326) AS geom",)]
)
def test_nothing_to_test_on_is_an_error(db, query):
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="no trip to test on"):
        scores(db, *query)
