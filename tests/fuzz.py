"""Drives the compiled kernels with hostile fixes, graphs and bytes: a crash there takes a database down.

    python tests/fuzz.py SECONDS [FIRST_SEED]

`make fuzz` runs it on a build with bounds checks and AddressSanitizer. Each round depends only on its seed,
which is printed before it starts. A round may end in a RetraceError; anything else is a fault.
"""

import contextlib
import faulthandler
import itertools
import struct
import sys
import time
import warnings
from collections import Counter

import numpy as np

from pg_retrace.core.arrays import concatenate, take
from pg_retrace.core.clean import stops
from pg_retrace.core.clean.prepare import prepare, prepare_sound
from pg_retrace.core.match import traversals
from pg_retrace.core.match.routes import match_plainly
from pg_retrace.core.restore import Knowledge, restore
from pg_retrace.core.roads.graph import CLASSES, Roads, build
from pg_retrace.core.schema import fixes_of
from pg_retrace.core.traffic import road_stats
from pg_retrace.core.traffic.clock import Clock
from pg_retrace.core.traffic.streets import Streets
from pg_retrace.core.verdicts import Verdict
from pg_retrace.core.visits import find, passages, paths, places
from pg_retrace.errors import RetraceError
from pg_retrace.learn import day, fit
from pg_retrace.server import wire
from pg_retrace.simulate.town import to_degrees
from pg_retrace.store import model, path, route, track

ORIGINS = [(10, 52), (116.4, 39.9), (179.999, -16), (-180, 0), (0.001, 0.001), (30, 89.9), (-70, -89.99)]
WILD = [np.nan, np.inf, -np.inf, 0, -0.0, -1, 5e-324, 1e-9, 90, -90, 180, 255, 360, 511, 1e9, 1e308, -1e308]
EPOCHS = [1.7e9, 1.7e9, 1.7e9, 0, -2.1e11, 9.2e12]  # the last two are near the ends of timestamptz
HANG_S = 300


def pick(rng, *options):
    return options[rng.integers(len(options))]


def spoil(rng, column, values=WILD):
    """Scattered rows, or a run of them, take wild values."""
    if len(column) and rng.random() < 0.4:
        start = rng.integers(len(column))
        rows = pick(
            rng, rng.random(len(column)) < rng.random() ** 3, slice(start, start + rng.integers(1, 40))
        )
        column[rows] = rng.choice(values, pick(rng, None, len(column[rows])))


def make_roads(rng, origin):
    """Any lines that the table allows: of no length, looped, doubled, or nowhere near their junctions."""
    spacing = pick(rng, 0, 1e-4, 3, 40, 200, 200, 200, 3000)
    side = rng.integers(1, 8)
    nodes = spacing * (
        np.mgrid[:side, :side].reshape(2, -1).T + pick(rng, 0, 0.3) * rng.normal(size=(side**2, 2))
    )
    ends, lines = [], []
    for _ in range(rng.integers(1, 4 * len(nodes) + 1)):
        a = rng.integers(len(nodes))
        b = (a + pick(rng, 1, 1, side, side, 0, rng.integers(len(nodes)))) % len(nodes)
        bends = np.linspace(nodes[a], nodes[b], pick(rng, 2, 2, 3, 12))
        bends[1:-1] += pick(rng, 0, 0.2, 2) * spacing * rng.normal(size=(len(bends) - 2, 2))
        bends = bends.repeat(pick(rng, 1, 1, 1, 2), axis=0)
        for backwards in pick(rng, [0], [0, 1], [0, 1], [0, 1, 0, 1]):
            ends.append((b, a) if backwards else (a, b))
            lines.append(bends[::-1] if backwards else bends)
    source, target = np.array(ends, np.int64).T.copy()
    if rng.random() < 0.15:
        target = pick(rng, rng.permutation(target), np.zeros_like(target), target + 1000)
    lon, lat = to_degrees(*np.concatenate(lines).T, origin)
    lat = lat.clip(-90, 90)
    if rng.random() < 0.03:
        spoil(rng, pick(rng, lon, lat))
    count = len(lines)
    limit = rng.choice([np.nan, 30, 50, 130], count)
    spoil(rng, limit, [np.nan, 1e-30, 3e38])
    metres = np.array([np.hypot(*np.diff(line, axis=0).T).sum() for line in lines])
    spoil(rng, metres, [0, 1e-9, 1e9])
    road_id = np.cumsum(rng.integers(1, pick(rng, 2, 2**50), count))
    kind = rng.integers(len(CLASSES), size=count)
    roads = Roads(road_id, source, target, kind, limit, metres, np.array(list(map(len, lines))), lon, lat)
    return roads, lines


def misreport(rng, t, lon, lat):
    """What real trackers do: stale copies, masts, a second device, and wrong stamps."""
    rows = np.arange(len(t))
    start = rng.integers(len(t))
    run = rows[start : start + rng.integers(1, 200)]
    some = pick(rng, run, run[::2], rows[rng.random(len(t)) < 0.2])
    fault = rng.integers(25)
    if fault == 0:
        fresh = rows - rows % rng.integers(2, 12)
        lon[:], lat[:] = lon[fresh], lat[fresh]
    elif fault == 1:
        lon[some], lat[some] = lon[start], lat[start] - 0.01
    elif fault == 2:
        lat -= rows % rng.integers(2, 12) * pick(rng, 0.02, 0.2)
    elif fault == 3:
        t -= t % 60
    elif fault == 4:
        t[run] = t[run[-1]] + pick(rng, 0, 1e-6, 0.2, 1) * (run - start)
    elif fault == 5:
        t[some] += pick(rng, -86400, 86400, 1024 * 7 * 86400, -1024 * 7 * 86400)
    elif fault == 6:
        lat -= 0.004 * 0.7**rows


def make_vehicle(rng, number, roads, lines, origin):
    """A walk along the roads, with stops and silences, which is then spoilt."""
    road, walk = rng.integers(len(lines)), []
    for _ in range(rng.integers(1, 40)):
        walk.append(lines[road])
        onward = (roads.source == roads.target[road]).nonzero()[0]
        road = rng.choice(onward) if len(onward) and rng.random() < 0.97 else rng.integers(len(lines))
    corners = np.concatenate(walk)
    along = np.r_[0, np.hypot(*np.diff(corners, axis=0).T).cumsum()]
    rows = pick(rng, 1, 2, 3, rng.integers(1, 30), rng.integers(1, 400), rng.integers(1, 400))
    step_s = np.full(rows, pick(rng, 1e-6, 0.1, 1, 1, 5, 5, 5, 30, 120, 899, 1200), float)
    spoil(rng, step_s, [0, 0, 1e-6, 1e-3, 60, 300, 900, 7200, 7201, 86400, 1024 * 7 * 86400])
    speed = np.full(rows, pick(rng, 0, 1, 10, 10, 10, 30, 99), float)
    spoil(rng, speed, [0, 0, -10, 60, 1000])
    driven = (speed * step_s.clip(0, 900)).cumsum() % (along[-1] + 1e-9)
    noise = pick(rng, 0, 0, 1e-6, 5, 5, 20, 200) * rng.normal(size=(2, rows)) + pick(rng, 0, 0, 0, 0, 60)
    lon, lat = to_degrees(*(np.array([np.interp(driven, along, axis) for axis in corners.T]) + noise), origin)
    if rng.random() < 0.15:
        lon, lat = np.round([lon, lat], pick(rng, 2, 3, 3, 4))
    kmh = pick(rng, 3.6 * speed, 3.6 * speed, rng.uniform(0, 100, rows), np.full(rows, np.nan))
    heading = pick(rng, rng.uniform(0, 360, rows), np.full(rows, np.nan), np.full(rows, 90.0))
    t = pick(rng, *EPOCHS) + step_s.cumsum()
    misreport(rng, t, lon, lat)
    accuracy = pick(rng, np.full(rows, np.nan), np.full(rows, 5.0), rng.lognormal(3, 2, rows))
    for column in (lon, lat, kmh, heading, accuracy):
        if rng.random() < 0.4:
            spoil(rng, column)
    if rng.random() < 0.1:
        spoil(rng, t, [np.inf])
    lost = rng.random(rows) < pick(rng, 0, 0.3, 0.3, 0.9)
    lon[lost] = lat[lost] = kmh[lost & (rng.random() < 0.5)] = np.nan
    return take(
        fixes_of(
            np.full(rows, number, np.int32),
            t,
            lon,
            lat,
            speed_kmh=kmh,
            heading_deg=heading,
            accuracy_m=accuracy,
        ),
        t.argsort(kind="stable"),
    )


def check_restored(fixes, restored):
    supplied = np.sort(restored.row[~restored.added])
    assert np.array_equal(supplied, np.arange(len(fixes.t))), "not one row out for each row in"
    in_trip = (restored.trip >= 0) | np.isin(restored.position_source, [Verdict.ROAD, Verdict.MOTION])
    assert (np.abs(restored.lat[in_trip]) <= 90).all() and np.isfinite(restored.lon[in_trip]).all(), (
        "a hole is left"
    )
    estimated = np.isin(restored.position_source, [Verdict.ROAD, Verdict.MOTION])
    radius = restored.radius_m[estimated]
    assert (np.isfinite(radius) & (radius > 0)).all(), "an estimate has no radius"
    speed = restored.speed_kmh[np.isin(restored.speed_source, [Verdict.ROAD, Verdict.MOTION])]
    assert ((speed >= 0) & (speed <= 360.001)).all(), "an impossible speed"


def check_extracted(fixes, extracted):
    assert extracted.verdicts.sum() == len(fixes.t), "a fix is not accounted for"
    passed = extracted.traversals
    legs = extracted.legs._replace(key=0)
    assert all(np.isfinite(column).all() for column in (*passed, *legs, *extracted.stops)), "not a number"
    assert (legs.ended >= legs.started).all() and (legs.metres > -1e-6).all(), "a leg runs backward"
    assert (passed.exited >= passed.entered).all() and (passed.metres >= 0).all(), "driven backwards"
    assert ((passed.weight >= 0) & (passed.weight <= 1)).all(), "a weight is no share"


def check_stops(tracks):
    found, known = stops.find(tracks), take(tracks, ~np.isnan(tracks.x))
    first, last = (known.track.searchsorted(found.track, side) for side in ("left", "right"))
    assert (known.t[first] <= found.arrived).all() and (found.departed <= known.t[last - 1]).all(), (
        "a stop lies outside its track"
    )
    assert (found.departed - found.arrived >= stops.STOP_S).all(), "a stop is too short"
    assert ((np.diff(found.track) > 0) | (found.arrived[1:] >= found.departed[:-1])).all(), "stops overlap"


def check_path(stored_track, stored_route, graph):
    lon, lat, t = path.Drawer(graph).between(
        [stored_track], [stored_route or b""], np.array([-np.inf, np.inf]), *np.full((2, 2), np.nan)
    )
    assert np.isfinite(lon + lat).all() and (np.diff(t) > 0).all(), "a path is broken"


def fuzz_path(rng, stored, graph):
    """A reader can pass any bytes for a track and its route."""
    for _ in range(3):
        check_path(stored.track, mutated(rng, stored.route or b""), graph)
        with contextlib.suppress(RetraceError):
            check_path(mutated(rng, stored.track), pick(rng, stored.route, None), graph)


def fuzz_visits(rng, fixes, knowledge):
    """Tangled polygons and parkings around some of the fixes."""
    some = take(fixes, np.unique(rng.integers(len(fixes.t), size=4)))
    sizes = rng.choice([0, 1e-4, 3e-3, 1], len(some.t))
    rings = np.c_[some.lon, some.lat][:, None] + sizes[:, None, None] * rng.normal(size=(len(some.t), 5, 2))
    where = places.Places([[np.r_[ring, ring[:1]]] for ring in rings], rng.integers(3, size=len(rings)))
    parkings = paths.Parkings(some.vehicle, some.t + 2, some.t + pick(rng, 300, 1e5), some.lon, some.lat)
    parkings = take(parkings, slice(pick(rng, 0, 1, 4)))
    known = paths.Known(knowledge, 7200, lambda: passages.Passages(fixes))
    asked = take(fixes, slice(None, None, pick(rng, 1, 12)))
    found = find.find(
        paths.trace(asked, rng.random(len(asked.t)) < 0.02, parkings, where, known), parkings, where
    )
    assert (found.entered <= found.left).all(), "a visit ends before it begins"
    return len(found.left)


def fuzz_core(rng, tally):
    origin = pick(rng, *ORIGINS)
    roads, lines = make_roads(rng, origin)
    graph = None if rng.random() < 0.1 else build(roads)
    fixes = concatenate(
        [make_vehicle(rng, number, roads, lines, origin) for number in range(rng.integers(1, 8))]
    )
    clock = pick(rng, Clock(), Clock("Asia/Kathmandu", 300), Clock("Europe/Berlin", 1800))

    middle = np.median(fixes.t[np.isfinite(fixes.t)]) if np.isfinite(fixes.t).any() else 0
    span = pick(
        rng,
        *[day.Span(-np.inf, np.inf)] * 4,
        day.Span(middle, middle + 86_400),
        day.Span(middle - 86_400, middle),
    )
    extracted = day.extract(fixes, prepare(fixes, graph.origin if graph else None), graph, span)
    check_extracted(take(fixes, span.holds(fixes.t)), extracted)
    check_stops(prepare(fixes).tracks)
    for stored in extracted.stored[:3]:
        if (
            abs(track.order(stored)[0]) > track.LATEST_S / 2
        ):  # no source has such times, and a path refuses them
            continue
        check_path(stored.track, stored.route, graph)
        fuzz_path(np.random.default_rng(list(stored.track[:40])), stored, graph)
    fitted = model.Model()
    if extracted.stored and rng.random() < 0.05:
        fitted = model.loads(fit.fit(extracted.stored, graph, clock))
        tally["fits"] += 1
    streets = None
    if graph:
        prepared = prepare(fixes, graph.origin)
        in_track = np.diff(prepared.tracks.track) == 0
        assert (np.diff(prepared.tracks.t)[in_track] > 0).all(), "a track's time stands still"
        found = match_plainly(graph, prepared.tracks, prepared.on_map)
        passed, piece = traversals.find(graph, prepared.tracks, found, stops.find(prepared.tracks))
        traversals.breaks(graph, prepared.tracks, found, passed, piece)
        tally["traversals"] += len(piece)
        seen, cells = road_stats.observe(graph, [(prepared.tracks, found)], clock)
        if rng.random() < 0.1:  # what was learned meets another map
            graph, cells = build(make_roads(rng, origin)[0]), take(cells, slice(0))
        if extracted.stored:
            stored = prepare_sound(track.unpack([one.track for one in extracted.stored]), graph.origin)
            if again := route.unpack(
                [one.route for one in extracted.stored], graph, stored.tracks, stored.on_map
            ):
                road_stats.observe(graph, [(stored.tracks, again)], clock)
        streets = Streets.learn(graph, road_stats.merge([seen]), road_stats.merge_cells([cells]), clock.bins)
        for row in rng.integers(len(fixes.t), size=5):
            speed = streets.reader.speed_at(
                fixes.lon[row], fixes.lat[row], pick(rng, np.nan, 45), clock.slot(1e9)
            )
            assert 0 <= speed < np.inf, "the cube has no speed"
    knowledge = Knowledge(streets, fitted.corrections, clock)
    restored = restore(fixes, knowledge, pick(rng, None, None, 3, 60))
    check_restored(fixes, restored)
    if extracted.stored:
        tally["visits"] += fuzz_visits(rng, track.unpack([one.track for one in extracted.stored]), knowledge)
    tally.update(
        fixes=len(fixes.t),
        restored_on_roads=int((restored.position_source == Verdict.ROAD).sum()),
    )


def mutated(rng, data):
    data = np.frombuffer(data, np.uint8).copy()
    if len(data):
        data[rng.integers(len(data), size=rng.integers(4))] = pick(
            rng, 0, 1, 2, 127, 128, 255, rng.integers(256)
        )
    return data[: pick(rng, None, rng.integers(len(data) + 1))].tobytes()


def fuzz_times(rng):
    """Steps that no timestamp can make, in case bytes from elsewhere ever reach the cleaning."""
    t = np.cumsum(rng.choice([1e-300, 1e-30, 5, 5, -5], 8))
    lon, lat = to_degrees(rng.choice([0, 1, 2, 300], 8), np.zeros(8))
    prepare(fixes_of(np.zeros(8, np.int32), t, lon, lat))


def fuzz_bytes(rng):
    count = int(rng.integers(5))
    array = pick(
        rng,
        struct.pack("=5i", 1, 0, 701, count, 1) + struct.pack("=d", 1.5) * count,
        struct.pack("=5iQ", 1, 32, 701, count, 1, 0b1101) + struct.pack("=d", 1.5) * count,
    )
    point = pick(
        rng,
        struct.pack("<BIIdd", 1, 0x20000001, 4326, 1, 2),
        struct.pack(">BI4d", 0, 0xC0000001, 1, 2, 3, 4),
        b"\2",
    )
    with contextlib.suppress(RetraceError):
        wire.read_arrays(
            [mutated(rng, array), array], np.empty(2 * count, np.int64), np.empty(2 * count, bool)
        )
    with contextlib.suppress(RetraceError):
        wire.read_points(mutated(rng, point * count), np.empty(count + pick(rng, 0, 0, 1), bool))


def play(seed, tally):
    rng = np.random.default_rng(seed)
    for _ in range(10):
        fuzz_bytes(rng)
        fuzz_times(rng)
    try:
        fuzz_core(rng, tally)
    except RetraceError:
        tally["refusals"] += 1
    tally["rounds"] += 1


def main(seconds, first_seed=0):
    tally, swallowed = Counter(), []
    sys.unraisablehook = swallowed.append  # a failed bounds check in a C function that cannot raise
    warnings.simplefilter("error")  # in a backend they would litter the server's log
    faulthandler.enable()
    deadline = time.monotonic() + seconds
    for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(first_seed)):
        print(f"\rseed {seed} ", end="", flush=True)
        faulthandler.dump_traceback_later(HANG_S, exit=True)
        play(seed, tally)
        assert not swallowed, swallowed[0]
    print("\nno fault in", ", ".join(f"{count:,} {name}" for name, count in tally.items()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
