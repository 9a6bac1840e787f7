"""`retrace.restore` and its array forms: batches in, rows of `retrace._packed_rows` out."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import plpy

from pg_retrace.core import restore
from pg_retrace.core.restore import Imputer, Knowledge, Restored
from pg_retrace.core.tables import Array, Fixes, run_starts, take
from pg_retrace.core.verdicts import NAMES, Verdict
from pg_retrace.errors import LimitError, RetraceError
from pg_retrace.server import arrays, entry, query, reporting, snapshot
from pg_retrace.server.points import WGS84, Packed, Reader, Reported, transform

MIN_EVERY_S = 0.1
OUTPUT_ROWS = 50_000  # in one row of the result

# A row's code, which `retrace._rows` takes apart: the two sources, five flags, and the trip.
CODE_PLACES = 1 << np.array([0, 8, 16, 17, 18, 19, 20, 32])
SOURCES = ",".join(NAMES)

Row = dict[str, Any]


def from_query(text: str, every_s: float | None, method: str | None, model: str) -> Iterator[Row]:
    with reporting():
        if every_s is not None and every_s <= 0:
            raise RetraceError(
                f"every is {every_s:g} s; it must be positive", "For example: every => '10 s'."
            )
        if every_s is not None and every_s < MIN_EVERY_S:
            raise LimitError(
                f"every is {every_s:g} s; it must be at least {MIN_EVERY_S} s", "Use a longer interval."
            )
        call = Call(every_s, method, model)
        for names, packed in query.batches(text, call.knowledge.clock.timezone, every_s):
            yield from call.restore(names, packed)
        call.finish()


@entry
def from_arrays(
    ts: bytes, points: bytes, speed_kmh: bytes, heading_deg: bytes, method: str, model: str
) -> list[Row]:
    query.check_size(arrays.length(ts), "the arrays have")
    call = Call(None, method, model)
    rows = list(call.restore([None], Packed([arrays.length(ts)], ts, points, speed_kmh, heading_deg)))
    call.finish()
    return rows


def imputer_for(method: str | None, model: str) -> Imputer | None:
    if method in (None, "htb_kf"):
        return None
    if method != "tgain":
        raise RetraceError(f'unknown method "{method}"', "The methods are 'htb_kf' and 'tgain'.")
    from pg_retrace.server import tgain  # loads torch

    return tgain.imputer(model)


class Call:
    """One SQL call, over all its batches."""

    def __init__(self, every_s: float | None, method: str | None, model: str) -> None:
        self.every_s, self.imputer = every_s, imputer_for(method, model)
        self.knowledge: Knowledge = snapshot.knowledge()
        self.graph = self.knowledge.streets.graph if self.knowledge.streets else None
        self.reader = Reader(self.graph)
        self.shifted = 0

    def restore(self, names: list[str | None], packed: Packed) -> Iterator[Row]:
        fixes, reported = self.reader.read(packed)
        restored = restore.restore(fixes, self.knowledge, self.every_s, self.imputer)
        self.shifted += int(np.count_nonzero(restored.shifted))
        vehicle = fixes.vehicle[restored.row]
        trip = _number_trips(restored.trip, vehicle)
        for start in range(0, len(trip), OUTPUT_ROWS):
            rows = slice(start, start + OUTPUT_ROWS)
            starts = run_starts(vehicle[rows])
            yield {
                "vehicles": [names[number] for number in vehicle[rows][starts[:-1]].tolist()],
                "starts": starts.tolist(),
                **self._columns(fixes, reported, take(restored, rows), trip[rows]),
            }

    def finish(self) -> None:
        self.reader.finish()
        if self.shifted:
            plpy.warning(
                f"{self.shifted} fixes are offset from the roads, and were restored without them",
                hint="Are they in another datum, such as GCJ-02? Convert them to that of the roads.",
            )

    def _columns(self, fixes: Fixes, reported: Reported, restored: Restored, trip: Array) -> Row:
        row, supplied = restored.row, ~restored.added
        keeps_point, keeps_speed = (
            source == Verdict.OBSERVED.value for source in (restored.position_source, restored.speed_source)
        )
        rejects_point = supplied & reported.has_point[row] & ~keeps_point
        rejects_speed = supplied & reported.has_speed[row] & ~keeps_speed
        x, y = restored.lon, restored.lat
        if self.reader.srid not in (0, WGS84):
            x, y = transform(np.where(keeps_point, np.nan, x), y, WGS84, self.reader.srid)
        given_x, given_y, z, m = reported.xyzm.take(row, axis=1)
        heading = fixes.heading_deg[row]
        code = CODE_PLACES @ np.array(
            [
                restored.position_source,
                restored.speed_source,
                reported.has_time[row],
                supplied & reported.has_fix_id[row],
                rejects_point,
                rejects_speed,
                restored.road >= 0,
                trip,
            ],
            np.int64,
        )
        ts = reported.microseconds[row]
        if self.every_s:
            ts[~supplied] = np.frombuffer(arrays.timestamps(restored.t[~supplied]), np.int64)
        columns = {
            "code": code,
            "ordinal": reported.ordinal[row] * supplied,
            "ts": ts,
            "x": np.where(keeps_point, given_x, x),
            "y": np.where(keeps_point, given_y, y),
            "speed_kmh": np.where(keeps_speed, reported.speed_kmh[row], restored.speed_kmh),
            "heading_deg": np.where(supplied & (np.abs(heading - 180) <= 180), heading, restored.heading_deg),
            "radius_m": restored.radius_m,
            # Columns that are seldom needed are left out, which the server reads as all NULL.
            "road_id": self.graph.road_id[restored.road] if self.graph else None,
            "fix_id": None if reported.fix_id is None else reported.fix_id[row],
            "z": None if np.isnan(z).all() else z,
            "m": None if np.isnan(m).all() else m,
            "rejected_x": given_x if rejects_point.any() else None,
            "rejected_y": given_y if rejects_point.any() else None,
            "rejected_speed_kmh": reported.speed_kmh[row] if rejects_speed.any() else None,
        }
        packed = {name: None if column is None else column.tobytes() for name, column in columns.items()}
        return {"srid": self.reader.srid, "sources": SOURCES, **packed}


def _number_trips(trip: Array, vehicle: Array) -> Array:
    """From 1 for each vehicle, so that no number depends on which vehicles share a call. 0 is none."""
    starts = run_starts(vehicle)
    lowest = np.minimum.reduceat(np.where(trip < 0, np.iinfo(np.int32).max, trip), starts[:-1])
    return np.where(trip < 0, 0, trip + 1 - lowest.repeat(starts[1:] - starts[:-1]))
