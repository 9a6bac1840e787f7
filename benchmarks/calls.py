"""What each SQL interface costs in the simulated town, beside its floor."""

from itertools import count

import numpy as np
import pandas as pd
from benchmarks.common import (
    REPEATS,
    TOWN_DAYS,
    Bench,
    Connection,
    Seconds,
    Tables,
    load,
    quickest,
    run,
    table,
    timed,
    town_fixes,
)

STEPS_S = {"dense": 5, "sparse": 60}
HIDDEN_SHARE = 0.3
FEW, FEW_REPEATS = 20, 30
VEHICLES_A_DAY = 1_000

FLOORS = """
    CREATE OR REPLACE FUNCTION nothing(
        ts timestamptz[], geom geometry[], speed_kmh float8[], heading_deg float8[])
    RETURNS SETOF retrace.restored_fix LANGUAGE plpython3u STABLE AS $$
return [(place, *fix, None, "observed", "observed", None, None, None)
        for place, fix in enumerate(zip(ts, geom, speed_kmh, heading_deg), 1)]
$$;
    CREATE OR REPLACE FUNCTION nothing(geom geometry, ts timestamptz) RETURNS float8
    LANGUAGE plpython3u STABLE AS $$ return 0.0 $$"""
SHAPES = """
    DROP TABLE IF EXISTS arrays, neighbours;
    CREATE TABLE arrays AS
    SELECT array_agg(ts) AS ts, array_agg(geom) AS geom, array_agg(speed_kmh) AS speed_kmh,
           array_agg(heading_deg) AS heading_deg
    FROM question GROUP BY vehicle_id;
    CREATE TABLE neighbours AS
    SELECT lag(geom) OVER track AS before_geom, lag(ts) OVER track AS before_ts,
           lead(geom) OVER track AS after_geom, lead(ts) OVER track AS after_ts, ts, geom
    FROM question WHERE geom IS NOT NULL WINDOW track AS (PARTITION BY vehicle_id ORDER BY ts)"""
AGGREGATE = """
    SELECT cardinality(retrace.restore_agg(retrace.fix(ts, geom, speed_kmh, heading_deg)))
    FROM question GROUP BY vehicle_id"""
UPDATE = "UPDATE known SET speed_kmh = retrace.htb_restore_velocity(geom, ts)"
UPDATE_BY_HAND = """
    UPDATE known SET speed_kmh = (
        SELECT speed_kmh FROM retrace.tdc
        WHERE road_id = (SELECT road_id FROM retrace.roads ORDER BY roads.geom <-> known.geom LIMIT 1)
          AND day = date_part('isodow', ts AT TIME ZONE 'Europe/Berlin')::int
          AND hour_bin = date_part('hour', ts AT TIME ZONE 'Europe/Berlin')::int)"""
ACROSS_TOWN = "retrace.corridor(ST_Point(10.009, 52.005, 4326), ST_Point(10.03, 52.005, 4326))"
ANALYSES = {
    "corridor()": f"unnest({ACROSS_TOWN})",
    "corridor_times()": f"retrace.corridor_times({ACROSS_TOWN})",
    "evaluate()": "retrace.evaluate()",
}


def over_query(arguments: str = "") -> str:
    return f"SELECT count(geom), count(speed_kmh) FROM retrace.restore('SELECT * FROM question'{arguments})"


def over_arrays(function: str) -> str:
    return f"SELECT count(r.*) FROM arrays AS a, {function}(a.ts, a.geom, a.speed_kmh, a.heading_deg) AS r"


def over_rows(call: str) -> str:
    return f"SELECT count({call}) FROM neighbours"


ARRAY_FORMS = [
    "htb_kf",
    "htb_restore_position",
    "htb_restore_velocity",
    "tgain_impute",
    "match",
    "detect_anomalies",
]
BETWEEN = "(before_geom, before_ts, after_geom, after_ts, ts)"
# By the share of --rows that they are given, so that none takes long.
INTERFACES = {
    1: {"`restore`": over_query()},
    0.05: {
        "`restore`, `method => 'tgain'`": over_query(", method => 'tgain'"),
        "floor: arrays through PL/Python": over_arrays("nothing"),
        **{f"`{name}`, arrays": over_arrays(f"retrace.{name}") for name in ARRAY_FORMS},
        "`restore_agg`": AGGREGATE,
    },
    0.0025: {
        "floor: one value through PL/Python": over_rows("nothing(geom, ts)"),
        "`htb_restore_velocity`, one value": over_rows("retrace.htb_restore_velocity(geom, ts)"),
        "`htb_restore_position`, one value": over_rows(f"retrace.htb_restore_position{BETWEEN}"),
        "`htb_kf`, one value": over_rows(f"retrace.htb_kf{BETWEEN}"),
    },
}  # fmt: skip


def fleet(rows: int, step_s: int) -> pd.DataFrame:
    """As many days as it takes, with new vehicles each day."""
    days: list[pd.DataFrame] = []
    for day in count(TOWN_DAYS):
        if sum(map(len, days)) >= rows:
            break
        fixes = town_fixes(VEHICLES_A_DAY, day, step_s)
        days.append(fixes.assign(vehicle_id=fixes.vehicle_id + day * VEHICLES_A_DAY))
    return pd.concat(days, ignore_index=True).head(rows)


def with_gaps(fixes: pd.DataFrame) -> pd.DataFrame:
    hidden = np.random.default_rng(0).random(len(fixes)) < HIDDEN_SHARE
    return fixes.assign(
        **{name: fixes[name].mask(hidden) for name in ("lon", "lat", "speed_kmh", "heading_deg")}
    )


def pose(connection: Connection, question: pd.DataFrame) -> None:
    load(connection, "question", question)
    connection.execute(SHAPES)


def warm(connection: Connection, statement: str) -> Seconds:
    return quickest(timed(connection, statement) for _ in range(FEW_REPEATS))


def first(bench: Bench, statement: str, before: str = "SELECT") -> Seconds:
    """On a new connection."""
    times = []
    for _ in range(REPEATS):
        with bench.town() as connection:
            connection.execute(before)
            times.append(timed(connection, statement))
    return quickest(times)


def against_floors(bench: Bench, connection: Connection, dense: pd.DataFrame) -> str:
    pose(connection, with_gaps(dense.head(100)))
    call, numpy = over_arrays("retrace.htb_kf"), "DO 'import numpy' LANGUAGE plpython3u"
    pairs = {
        ("`htb_kf` on 100 fixes", "a PL/Python function that returns its arguments"): [
            warm(connection, statement) for statement in (call, over_arrays("nothing"))
        ],
        ("the same, first on a new connection", "`import numpy`"): [
            first(bench, each) for each in (call, numpy)
        ],
        ("the same, with PostGIS already loaded", "`import numpy`"): [
            first(bench, each, before="SELECT ST_Point(0, 0)") for each in (call, numpy)
        ],
    }
    known, updates = dense.head(len(dense) // 2), []
    for statement in (UPDATE, UPDATE_BY_HAND):
        load(connection, "known", known)
        updates.append(timed(connection, statement))
    pairs[f"`UPDATE` of {len(known):,} speeds", "a nearest-road join to `tdc`"] = updates
    rows = [
        [
            *labels,
            f"{ours.cpu * 1e3:,.2f}",
            f"{floor.cpu * 1e3:,.2f}",
            *(f"{r:.2f}" for r in np.divide(ours, floor)),
        ]
        for labels, (ours, floor) in pairs.items()
    ]
    return table(
        ["call", "floor", "call, ms", "floor, ms", "ratio by the clock", "ratio by processor time"], rows
    )


def interfaces(bench: Bench, connection: Connection, fleets: dict[str, pd.DataFrame]) -> str:
    questions = [with_gaps(fixes) for fixes in fleets.values()]
    statements = {label: statement for group in INTERFACES.values() for label, statement in group.items()}
    rows = {label: [label] for label in statements}
    for question in questions:
        pose(connection, question.head(FEW))
        for label, statement in statements.items():
            rows[label].append(f"{warm(connection, statement).cpu * 1e3:.2f}")
    for label, statement in statements.items():
        rows[label].append(f"{first(bench, statement).cpu * 1e3:.0f}")
    for share, group in INTERFACES.items():
        size = int(share * bench.options.rows)
        for label in group:
            rows[label].append(f"{size:,}")
        for question in questions:
            pose(connection, question.head(size))
            [(known,)] = connection.execute("SELECT count(*) FROM neighbours")
            for label, statement in group.items():
                given = known if statement.endswith("neighbours") else size
                rows[label].append(f"{timed(connection, statement).cpu * 1e6 / given:.1f}")
    few = [f"{FEW} {kind}, ms" for kind in fleets]
    many = [f"{kind}, µs a row" for kind in fleets]
    return table(["interface", *few, "new connection, ms", "many rows", *many], rows.values())


def views(connection: Connection) -> str:
    """Every public view that has rows in the town, read whole, and the functions that read history."""
    public = """SELECT oid::regclass::text FROM pg_class
                WHERE relnamespace = 'retrace'::regnamespace AND relkind IN ('v', 'm') AND relname !~ '^_'
                ORDER BY 1"""
    relations = {view.removeprefix("retrace."): view for (view,) in connection.execute(public)} | ANALYSES
    rows = []
    for label, relation in relations.items():
        [(size,)] = connection.execute(f"SELECT count(*) FROM {relation}")
        if size:
            seconds = timed(connection, f"SELECT count(whole) FROM {relation} AS whole")
            rows.append([f"`{label}`", f"{size:,}", f"{seconds.cpu * 1e3:,.1f}"])
    return table(["view or function", "rows", "ms"], rows)


def measure(bench: Bench) -> Tables:
    fleets = {kind: fleet(bench.options.rows, step_s) for kind, step_s in STEPS_S.items()}
    with bench.town() as connection:
        connection.execute(FLOORS)
        yield "floors", against_floors(bench, connection, fleets["dense"])
        yield "sql-interfaces", interfaces(bench, connection, fleets)
        yield "views", views(connection)


if __name__ == "__main__":
    run(__doc__, measure)
