"""What the tests of learning share: a small fleet, and everything learned in a form that can be compared."""

from pg_retrace.simulate.fleet import drive_day
from pg_retrace.simulate.load import load_drive, load_town
from pg_retrace.simulate.town import Town

TOWN = Town(6)

LEARNED = {
    "tracks": "SELECT vehicle_id, started_at, ended_at, fixes, md5(track) FROM retrace._track_bytes",
    "trips": """SELECT vehicle_id, started_at, ended_at, trip_key, fixes, metres, bridged_metres, stops,
        stopped_s, start_lon, end_lat FROM retrace.trips""",
    "stops": """SELECT stops.vehicle_id, arrived_at, departed_at, inferred, geom, started_at
        FROM retrace.stops LEFT JOIN retrace.trips USING (trip_id)""",
    "days": """SELECT vehicle_id, date, local_start, local_end, trips, metres, driving_s, stops, stopped_s,
        fixes FROM retrace.vehicle_days""",
    "traversals": """SELECT vehicle_id, entered_at, ordinal, road_id, exited_at,
        metres, seconds, partial, weight FROM retrace.traversals""",
    "tdc_daily": "SELECT * FROM retrace.tdc_daily",
    "tdc": "SELECT * FROM retrace.tdc",
    "quality": "SELECT reason, fixes FROM retrace.quality",
}

# Every seventh fix of the source, as a question with holes.
QUESTION = """
    SELECT vehicle_id, ts, CASE WHEN extract(epoch FROM ts)::bigint / 5 % 7 = 0 THEN geom END AS geom
    FROM fixes WHERE vehicle_id = 1 ORDER BY ts"""


def load_fleet(db, vehicles=3, days=2, table="fixes"):
    for day in range(days):
        load_drive(db, table, drive_day(TOWN, vehicles, day))


def learn_town(db, vehicles=3, days=2):
    load_town(db.info.dsn, TOWN)
    load_fleet(db, vehicles, days)
    db.execute("SELECT retrace.add_source('fixes')")
    refresh(db)


def refresh(db, batch_fixes=100_000):
    db.execute(f"CALL retrace.refresh({batch_fixes})")


def one(db, query, parameters=None):
    [(value,)] = db.execute(query, parameters)
    return value


def rows(db, query):
    return db.execute(f"SELECT * FROM ({query}) AS result ORDER BY result").fetchall()


def learned(db):
    return {name: rows(db, query) for name, query in LEARNED.items()}


def rebuilt(db, source="fixes", arguments=""):
    """What a refresh from nothing learns. The database is left as it was."""
    with db.transaction(force_rollback=True):
        db.execute("SELECT retrace.remove_source(%s)", [source])
        assert not any(learned(db).values())
        db.execute(f"SELECT retrace.add_source(%s {arguments})", [source])
        refresh(db)
        return learned(db)


def answers(db):
    return db.execute("SELECT * FROM retrace.restore(%s)", [QUESTION]).fetchall()


def quality(db):
    return dict(db.execute("SELECT reason, sum(fixes)::int FROM retrace.quality GROUP BY 1"))
