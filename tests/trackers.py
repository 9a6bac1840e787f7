"""Faults of real trackers, played on small drives with known truth, and checks on what SQL makes of them.

r = run(db, TOWN, drive((0, 0), (2000, 0), 600, (4000, 0)), fault)   # five vehicles, each with its own noise
assert_right(r.mileage(), r.stops(1, 600))
"""

import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyproj
import shapely

from learning import refresh
from pg_retrace.admin.roads import import_roads
from pg_retrace.simulate.osm import write_osm

PLANE = pyproj.Proj(proj="aeqd", lon_0=13.4, lat_0=52.5, ellps="WGS84")
TUESDAY = "2024-03-05 09:05Z"
VEHICLES = 5


def way(*points, **tags):
    return points, {"highway": "residential", **tags}


def line(y, end, step=200, **tags):
    return way(*[(x, y) for x in range(0, end + 1, step)], **tags)


def grid(xs, ys):
    return [way(*[(x, y) for x in xs]) for y in ys] + [way(*[(x, y) for y in ys]) for x in xs]


TOWN = grid(range(0, 6001, 200), range(-1000, 1001, 200))
TUBE = [(1000, 0), (1300, 40), (2700, 40), (3000, 0)]
TUNNEL = [
    way((0, 0), (500, 0), (1000, 0), highway="trunk"),
    way(*TUBE, highway="trunk", tunnel="yes", name="tube"),
    way((3000, 0), (3500, 0), (4000, 0), highway="trunk"),
    way(*[(x, 0) for x in range(1000, 3001, 200)], maxspeed="30"),
]
HIGHWAY = [(x, 4000 * (x // 10_000 % 2)) for x in range(0, 300_001, 10_000)]


def drive(*plan, kmh=36, step_s=5, start=TUESDAY):
    """The truth. A step of the plan is (x, y), (x, y, km/h), or a number of seconds to stand."""
    keys = [(0.0, *plan[0])]
    for step in plan[1:]:
        t, x, y = keys[-1]
        if np.isscalar(step):
            keys.append((t + step, x, y))
        else:
            keys.append((t + 3.6 * np.hypot(step[0] - x, step[1] - y) / (*step, kmh)[2], *step[:2]))
    t, x, y = np.array(keys).T
    at = np.arange(0, t[-1] + 1e-6, step_s)
    leg = np.minimum(np.searchsorted(t, at, "right") - 1, len(t) - 2)
    dx, dy = np.diff(x), np.diff(y)
    return pd.DataFrame(
        {
            "ts": pd.Timestamp(start) + pd.to_timedelta(at, "s"),
            "t": at,
            "true_x": np.interp(at, t, x),
            "true_y": np.interp(at, t, y),
            "true_kmh": (3.6 * np.hypot(dx, dy) / np.diff(t))[leg],
            "true_deg": np.degrees(np.arctan2(dx, dy))[leg] % 360,
            "true_m": np.interp(at, t, np.r_[0, np.cumsum(np.hypot(dx, dy))]),
        }
    )


def receive(truth, rng, speeds):
    fixes = truth.copy()
    fixes[["x", "y"]] = truth[["true_x", "true_y"]].to_numpy() + rng.normal(0, 4, (len(truth), 2))
    if speeds:
        fixes["speed_kmh"] = (truth.true_kmh * rng.normal(1, 0.03, len(truth))).round(1)
    return fixes


def wander(rng, count, sigma, memory):
    steps = rng.normal(0, sigma, (count, 2))
    for i in range(1, count):
        steps[i] = memory * steps[i - 1] + np.sqrt(1 - memory**2) * steps[i]
    return steps


@cache
def town_history(speeds):
    """Sound trips on the Monday before, with waits and deliveries, so that radius_m is calibrated."""
    rng, trips = np.random.default_rng(99), []
    for number in range(120):
        x, y = 0, 200 * rng.integers(-2, 3)
        plan = [(x, y)]
        while x < 6000:
            if rng.random() < 0.2:
                y = y + rng.choice([-200, 200]) if abs(y) < 400 else y - 200 * np.sign(y)
            else:
                x += 200
            plan.append((x, y, rng.uniform(30, 42)))
            if rng.random() < 0.12:
                plan.append(rng.uniform(10, 40) if rng.random() < 0.9 else rng.uniform(120, 600))
        truth = drive(*plan, start=str(pd.Timestamp("2024-03-04 06:00Z") + pd.Timedelta(minutes=5 * number)))
        trips.append(receive(truth, rng, speeds).assign(vehicle_id=f"h{number}"))
    return pd.concat(trips)


def load_roads(db, ways):
    ids = {}
    refs = [[ids.setdefault(point, len(ids) + 1) for point in points] for points, _ in ways]
    nodes = [(ref, *PLANE(*point, inverse=True)) for point, ref in ids.items()]
    numbered = [(number + 1, refs[number], tags) for number, (_, tags) in enumerate(ways)]
    with tempfile.TemporaryDirectory() as folder:
        import_roads(db.info.dsn, write_osm(Path(folder) / "roads.osm", nodes, numbered), "Europe/Berlin")


def load_fixes(db, fixes):
    lon, lat = np.round(PLANE(fixes.x.to_numpy(), fixes.y.to_numpy(), inverse=True), 7)
    table = fixes.reindex(columns=["vehicle_id", "ts", "speed_kmh", "heading", "accuracy"])
    table["geom"] = [
        f"SRID=4326;POINT({a} {b})" if np.isfinite(a) else None for a, b in zip(lon, lat, strict=True)
    ]
    db.execute("""CREATE TABLE fixes (vehicle_id text, ts timestamptz, speed_kmh float8, heading_deg float8,
                                      accuracy_m float8, geom geometry(Point, 4326),
                                      fix_id bigint PRIMARY KEY)""")
    with db.cursor().copy("COPY fixes FROM STDIN (FORMAT csv)") as copy:
        copy.write(table.assign(fix_id=range(len(table))).to_csv(index=False, header=False))


def frame(db, query):
    cursor = db.execute(query)
    return pd.DataFrame(cursor.fetchall(), columns=[column.name for column in cursor.description])


QUERIES = {
    "answer": """SELECT *, ST_X(geom) AS lon, ST_Y(geom) AS lat
                 FROM retrace.restore($$SELECT * FROM fixes WHERE vehicle_id LIKE 'v%'$$)""",
    "trips": "SELECT * FROM retrace.trips WHERE vehicle_id LIKE 'v%' ORDER BY vehicle_id, started_at",
    "days": "SELECT * FROM retrace.vehicle_days WHERE vehicle_id LIKE 'v%' ORDER BY vehicle_id, date",
    "cube": """SELECT c.*, r.name, ST_X(mid) AS lon, ST_Y(mid) AS lat, round(degrees(ST_Azimuth(
                      ST_StartPoint(geom)::geography, ST_EndPoint(geom)::geography)))::int % 360 AS deg
               FROM retrace.tdc AS c JOIN retrace.roads AS r USING (road_id),
                    ST_LineInterpolatePoint(geom, 0.5) AS mid""",
    "quality": "SELECT reason, fixes FROM retrace.quality",
    "matched": """SELECT vehicle_id, m.ordinal, road_id, name, metres, break_before
                  FROM (SELECT vehicle_id, array_agg(ts ORDER BY fix_id) AS ts,
                               array_agg(geom ORDER BY fix_id) AS geom
                        FROM fixes WHERE vehicle_id LIKE 'v%' GROUP BY 1) AS f,
                       retrace.match(f.ts, f.geom) AS m""",
}


@dataclass
class Result:
    """What the five vehicles got. A check gives (right, figure)."""

    truth: pd.DataFrame
    rows: pd.DataFrame
    trips: pd.DataFrame
    days: pd.DataFrame
    cube: pd.DataFrame
    quality: pd.DataFrame
    matched: pd.DataFrame

    def mileage(self, slack_m=0):
        true = self.truth.true_m.iloc[-1]
        got = (
            self.days.groupby("vehicle_id").metres.sum().reindex(self.rows.vehicle_id.unique(), fill_value=0)
        )
        return (
            abs(got - true) <= max(0.05 * true, slack_m)
        ).all(), f"vehicle_days {span(got)} m of {true:.0f}"

    def trip_count(self, true=1):
        stored, restored = (
            self.trips.groupby("vehicle_id").size(),
            self.rows.groupby("vehicle_id").trip_id.nunique(),
        )
        right = (stored == true).all() and (restored == true).all()
        return right, f"trips {span(stored)} stored, {span(restored)} in restore, of {true}"

    def stops(self, true, seconds=0):
        got = self.days.groupby("vehicle_id")[["stops", "stopped_s"]].sum()
        right = (got.stops == true).all() and (abs(got.stopped_s - seconds) <= 0.2 * seconds + 15).all()
        return right, f"stops {span(got.stops)} ({span(got.stopped_s)} s) of {true} ({seconds:.0f} s)"

    def cube_speeds(self, kmh):
        """Every cell with 50 weighted metres or more is within a quarter of the truth."""
        got = self.cube[self.cube.metres >= 50].speed_kmh
        return (abs(got / kmh - 1) <= 0.25).all(), f"tdc {span(got)} km/h of {kmh}"

    def cube_roads(self):
        """No more than 20 weighted metres a vehicle on roads that were not driven."""
        path = shapely.LineString(self.truth[["true_x", "true_y"]].to_numpy())
        wrong = self.cube[shapely.distance(shapely.points(self.cube.x, self.cube.y), path) > 12]
        return (
            wrong.metres.sum() <= 20 * VEHICLES,
            f"tdc {wrong.metres.sum() / VEHICLES:.0f} m each on {wrong.road_id.nunique()} undriven roads",
        )

    def observed(self, limit_m=50):
        """No row that is far from the truth passes as sound."""
        kept = self.rows[self.rows.position_source == "observed"]
        return (
            (kept.error <= limit_m).all(),
            f"{(kept.error > limit_m).sum()}/{len(self.rows)} rows 'observed' over {limit_m} m off",
        )

    def estimates(self, limit_m=50):
        """A restored position is near the truth, or else its radius says that it may not be."""
        made = self.rows[self.rows.position_source != "observed"]
        if made.empty:
            return True, "none restored"
        covered = (made.error <= made.radius_m).mean()
        right = covered >= 0.8 or (made.error <= limit_m).all()
        return right, (
            f"{len(made)} restored {sorted(set(made.position_source))}, worst {made.error.max():.0f} m, "
            f"radius (median {made.radius_m.median():.0f}) covers {covered:.0%}"
        )

    def speeds(self, limit_kmh=12):
        wrong = ~(abs(self.rows.out_kmh - self.rows.true_kmh) <= limit_kmh)
        return wrong.mean() <= 0.05, f"{wrong.mean():.0%} of speeds over {limit_kmh} km/h off"


def span(values):
    low, high = f"{values.min():.0f}", f"{values.max():.0f}"
    return "none" if values.empty else low if low == high else f"{low}-{high}"


def run(db, ways, truth, fault=None, speeds=False, history=False):
    """Imports, refreshes and restores. `fault(fixes, rng)` changes one vehicle's fixes in place."""
    fleet = []
    for number in range(VEHICLES):
        rng = np.random.default_rng(number)
        fixes = receive(truth, rng, speeds).assign(vehicle_id=f"v{number}")
        if fault:
            fault(fixes, rng)
        fleet.append(fixes)
    fixes = pd.concat(fleet, ignore_index=True)
    load_roads(db, ways)
    load_fixes(db, pd.concat([fixes, town_history(speeds)]) if history else fixes)
    db.execute("SELECT retrace.add_source('fixes')")
    refresh(db)
    db.execute("SET timezone = 'Asia/Tokyo'")
    views = {key: frame(db, query) for key, query in QUERIES.items()}
    answer = views.pop("answer")
    assert all(ts.is_monotonic_increasing for _, ts in answer.groupby("vehicle_id").ts)
    answer = answer.sort_values("fix_id", ignore_index=True)
    assert (answer.ts == fixes.ts.dt.floor("us")).all()
    rows = fixes.join(answer[["trip_id", "road_id", "position_source", "speed_source", "rejected_speed_kmh"]])
    rows["out_x"], rows["out_y"] = PLANE(answer.lon.to_numpy(float), answer.lat.to_numpy(float))
    rows["out_kmh"], rows["radius_m"] = answer.speed_kmh.astype(float), answer.radius_m.astype(float)
    rows["error"] = np.hypot(rows.out_x - rows.true_x, rows.out_y - rows.true_y)
    cube = views["cube"]
    cube["x"], cube["y"] = np.round(PLANE(cube.pop("lon").to_numpy(float), cube.pop("lat").to_numpy(float)))
    views["cube"] = cube[cube.day != 1] if history else cube
    return Result(truth, rows, **views)


def assert_right(*checks):
    wrong = [figure for right, figure in checks if not right]
    assert not wrong, "; ".join(wrong)


def hold(fixes, stale, columns):
    """The stale rows repeat the last fresh row."""
    fixes.loc[stale, columns] = np.nan
    fixes[columns] = fixes[columns].ffill()
