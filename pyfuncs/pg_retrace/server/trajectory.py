"""`retrace.match` and `retrace.detect_anomalies`: what one trajectory shows, without restoring it."""

import numpy as np
import plpy

from pg_retrace.core.clean.coordinates import Check
from pg_retrace.core.clean.prepare import Prepared, prepare
from pg_retrace.core.clean.timeline import Timeline
from pg_retrace.core.match import traversals
from pg_retrace.core.match.routes import match
from pg_retrace.core.roads.graph import Graph
from pg_retrace.core.verdicts import NAMES
from pg_retrace.errors import RetraceError
from pg_retrace.server import arrays, points, snapshot
from pg_retrace.server.calls import entry
from pg_retrace.server.points import Reported

Columns = dict[str, object]


def _prepare(graph: Graph | None, **columns: bytes | None) -> tuple[Prepared, Reported]:
    check = Check(graph)
    fixes, reported = points.read(points.one_vehicle(**columns), check)
    check.finish()
    return prepare(fixes, graph.origin if graph else None, snapshot.max_gap_s()), reported


@entry
def detect_anomalies(ts: bytes, ewkb: bytes, speed_kmh: bytes | None, heading_deg: bytes | None) -> Columns:
    prepared, reported = _prepare(None, ts=ts, geom=ewkb, speed_kmh=speed_kmh, heading_deg=heading_deg)
    cleaned, order = prepared.cleaned, reported.values["ordinal"].argsort()
    tracks, trip = prepared.tracks, np.zeros(len(order), np.int32)
    trip[prepared.rows] = Timeline(tracks).trip_at(tracks.track, tracks.t) + 1
    columns = {"trip": trip[cleaned.original], "on_position": cleaned.position, "on_speed": cleaned.speed}
    return {"verdicts": NAMES} | {name: arrays.int8s(column[order]) for name, column in columns.items()}


@entry
def match_roads(ts: bytes, ewkb: bytes, speed_kmh: bytes | None, heading_deg: bytes | None) -> Columns:
    streets = snapshot.knowledge().streets
    if streets is None:
        raise RetraceError("there are no roads to match to", "Run pg-retrace import-roads first.", "55000")
    prepared, _ = _prepare(streets.graph, ts=ts, geom=ewkb, speed_kmh=speed_kmh, heading_deg=heading_deg)
    found = match(streets.graph, streets.matcher, prepared.tracks, prepared.on_map)
    if found.shifted.any():
        plpy.warning(
            "a trip is offset from the roads, and was not matched",
            hint="Is it in another datum, such as GCJ-02? Convert it to that of the roads.",
        )
    timeline = Timeline(prepared.tracks)
    passed, piece = traversals.find(streets.graph, prepared.tracks, found, timeline.stops)
    tied = traversals.rivalled(streets.graph, streets.traffic, prepared.tracks, prepared.on_map, found)[piece]
    trip = timeline.trip_of(timeline.leg_of_spans(passed.track, passed.entered, passed.exited))
    return {
        "breaks": traversals.BREAKS,
        "trip": arrays.int8s(trip + 1),
        "road_id": arrays.int8s(passed.road_id),
        "entered_at": arrays.timestamps(passed.entered),
        "exited_at": arrays.timestamps(passed.exited),
        "metres": passed.metres.tobytes(),
        "seconds": passed.seconds.tobytes(),
        "partial": arrays.int8s(passed.partial),
        "confidence": (passed.weight / (1 + tied)).tobytes(),
        "break_before": arrays.int8s(traversals.breaks(streets.graph, prepared.tracks, found, passed, piece)),
    }
