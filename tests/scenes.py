"""What the hard cases share: each is played under several draws of noise, and read back through SQL.

RETRACE_SEEDS=100 plays more draws than the usual few.
"""

import os
from collections import Counter
from datetime import timedelta
from itertools import pairwise

import numpy as np
import pytest

from builders import drive, select
from learning import quality, refresh

SEEDS = range(int(os.environ.get("RETRACE_SEEDS", "5")))

# 1,400 m through the default grid, from and to the middle of a block.
TOUR = [(100, 0), (600, 0), (600, 400), (200, 400), (200, 500)]
TOUR_JUNCTIONS = [
    (0, 0),
    (200, 0),
    (400, 0),
    (600, 0),
    (600, 200),
    (600, 400),
    (400, 400),
    (200, 400),
    (200, 600),
]


def drives(points=TOUR, **options):
    return [drive(points, seed=seed, **options) for seed in SEEDS]


def after(trace, seconds):
    return trace.end + timedelta(seconds=seconds)


def learn(db, traces):
    """Each trace is a vehicle, named by its index. Returns the reasons of the quality view, per trace."""
    for number, trace in enumerate(traces):
        trace.insert(db, str(number))
    db.execute("SELECT retrace.add_source('fixes')")
    refresh(db)
    reasons = quality(db)
    assert sum(reasons.values()) == sum(map(len, traces))
    return Counter({reason: fixes / len(traces) for reason, fixes in reasons.items()})


def restored(db, trace):
    """In the order of the trace."""
    return sorted(trace.call(db, "htb_kf"), key=lambda row: row.ordinal)


def flagged(rows, column="position_source"):
    """{index: reason} of the values that were replaced."""
    sources = [getattr(row, column) for row in rows]
    kept = ("observed", "road", "motion", "missing", "single_fix")
    return {index: source for index, source in enumerate(sources) if source not in kept}


def links(streets, rows):
    """The matched roads, each as the points of its two junctions."""
    points = {node: point if point[2] else point[:2] for point, node in streets.nodes.items()}
    return [(points[row.source], points[row.target]) for row in rows]


def assert_route(db, streets, trace, junctions):
    """The trace is matched to exactly these junctions, without a break. Returns the match."""
    rows = trace.call(db, "match")
    assert links(streets, rows) == list(pairwise(junctions))
    assert [row.break_before for row in rows] == [None] * len(rows)
    return rows


def trips(db):
    return select(db, "(SELECT * FROM retrace.trips ORDER BY vehicle_id::int, started_at) AS trips")


def cube(db):
    return select(
        db,
        "(SELECT tdc.*, osm_way_id, source, target FROM retrace.tdc JOIN retrace.roads USING (road_id)) c",
    )


def assert_cube(db, streets, junctions, kmh=40, rel=0.15):
    """The cube knows these roads and no others, and all at about this speed."""
    cells = cube(db)
    assert set(links(streets, cells)) == set(pairwise(junctions))
    assert_speeds(cells, kmh, rel)


def assert_speeds(rows, kmh=40, rel=0.15):
    assert rows
    assert [row.speed_kmh for row in rows] == pytest.approx([kmh] * len(rows), rel=rel)


def fastest_step_kmh(rows):
    """Between neighbouring rows of a restored trip."""
    return max(
        3.6 * np.hypot(b.x - a.x, b.y - a.y) / (b.ts - a.ts).total_seconds()
        for a, b in pairwise(rows)
        if b.ts > a.ts
    )


def cap_memory(db, megabytes):
    """From now on the backend can allocate only so much more."""
    db.execute(f"""
        DO LANGUAGE plpython3u $$
import re, resource
used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, [used + ({megabytes} << 20)] * 2)
        $$""")
