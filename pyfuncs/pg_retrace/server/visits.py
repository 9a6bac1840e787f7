"""`retrace.visits`: reads the days that come near the places, a few at a time, and joins their visits."""

import struct
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from pg_retrace.core.arrays import concatenate, run_starts, take
from pg_retrace.core.schema import Array
from pg_retrace.core.visits import find, paths, spans
from pg_retrace.core.visits.passages import DENSE_STEP_S, Passages
from pg_retrace.core.visits.paths import Known, Parkings
from pg_retrace.core.visits.places import Places, diagonal_m, widened
from pg_retrace.core.visits.spans import Spans, Visits, moments
from pg_retrace.errors import RetraceError
from pg_retrace.server import arrays, snapshot
from pg_retrace.server.calls import reporting
from pg_retrace.store import track

BATCH_FIXES = 200_000
BATCH_DAYS = 32  # however few its fixes, all of a day may have to be restored
PASSAGE_FIXES = 500_000
OUTPUT_ROWS = 50_000


class Days(NamedTuple):
    """All units, by vehicle and date."""

    unit_id: Array
    vehicle: Array  # numbered from 0
    start: Array  # its local midnights
    end: Array
    fixes: Array
    extent: Array


class Trips(NamedTuple):
    vehicle: Array
    start: Array
    end: Array
    trip_id: Array


def visits(
    shapes: list[bytes], place_of_shape: list[int], start: float, end: float, max_gap_s: float
) -> Iterator[dict[str, bytes]]:
    """The visits that touch the time from `start` to `end`, whole. Shapes are little-endian WKB."""
    with reporting():
        days = _days()
        if not (shapes and len(days.unit_id)):
            return
        known = Known(snapshot.knowledge(), max_gap_s, cache(_passages))
        search = _Search(days, Places([_rings(shape) for shape in shapes], place_of_shape), known)
        found = search.run(start, end)
        stopped_s, trip_id = search.stopped_s(found), search.trip_ids(found)
        unit_id = days.unit_id[days.vehicle.searchsorted(found.vehicle)]  # any that names the vehicle
        for first in range(0, len(unit_id), OUTPUT_ROWS):
            part = slice(first, first + OUTPUT_ROWS)
            yield {
                "place": arrays.int8s(found.place[part]),
                "unit_id": arrays.int8s(unit_id[part]),
                "trip_id": arrays.int8s(trip_id[part]),
                "entered_at": arrays.timestamps(found.entered[part]),
                "left_at": arrays.timestamps(found.left[part]),
                "stopped_s": arrays.float8s(stopped_s[part]),
            }


class _Search:
    """Works on links. Link i is day i together with the vehicle's next, and so has the night between them."""

    def __init__(self, days: Days, places: Places, known: Known) -> None:
        self.days, self.places, self.known = days, places, known
        self.next = np.arange(len(days.vehicle)) + np.append(days.vehicle[1:] == days.vehicle[:-1], False)
        self.stops = [Spans(*np.zeros((3, 0)))]
        self.trips = [Trips(*np.zeros((4, 0)))]

    def run(self, start: float, end: float) -> Visits:
        """Begins with the links of that time, and follows the visits that lead out of them."""
        days, extent = self.days, self.days.extent
        both = np.hstack(
            [np.fmin(extent, extent[self.next])[:, :2], np.fmax(extent, extent[self.next])[:, 2:]]
        )
        unread = self.places.shape_tree.touched(widened(both, 2000 + diagonal_m(both) / 2))
        links = Spans(days.vehicle, days.start, days.end[self.next])
        wanted, found, stride = (links.start < end) & (links.end > start), spans.NO_VISITS, 1
        while (wanted := wanted & unread).any():
            unread &= ~wanted
            found = spans.united(found, *map(self._visits, self._batches(wanted.nonzero()[0])))
            kept = take(found, (found.entered < end) & (found.left >= start))
            _, touched, _ = spans.overlaps(links, kept.vehicle, kept.entered, kept.left)
            touched = np.unique(touched[unread[touched]])
            # A visit may last for years, so each round looks twice as far.
            further = (touched[:, None] + np.arange(1 - stride, stride)).clip(0, len(unread) - 1)
            wanted[further[days.vehicle[further] == days.vehicle[touched, None]]] = True
            stride *= 2
        return take(found, (found.entered < end) & (found.left >= start))

    def stopped_s(self, found: Visits) -> Array:
        stops = _distinct(self.stops)
        visit, _, shared_s = spans.overlaps(stops, found.vehicle, found.entered, found.left)
        return np.bincount(visit, shared_s, len(found.left)).round(6)

    def trip_ids(self, found: Visits) -> Array:
        """The first trip that each visit touches, or 0."""
        trips = _distinct(self.trips)
        visit, trip, _ = spans.overlaps(Spans(*trips[:3]), found.vehicle, found.entered, found.left)
        first, trip_id = run_starts(visit)[:-1], np.zeros(len(found.left), np.int64)
        trip_id[visit[first]] = trips.trip_id[trip[first]]
        return trip_id

    def _batches(self, links: Array) -> Iterator[list[int]]:
        """Lists of days, so that both days of each link share one."""
        batch: list[int] = []
        fixes = 0
        for link in links.tolist():
            new = [day for day in range(link, self.next[link] + 1) if not batch or day > batch[-1]]
            if new and (len(batch) >= BATCH_DAYS or fixes >= BATCH_FIXES):
                yield batch
                batch, fixes, new = [], 0, list(range(link, self.next[link] + 1))
            batch += new
            fixes += int(self.days.fixes[new].sum())
        yield batch

    def _visits(self, batch: list[int]) -> Visits:
        days = take(self.days, np.array(batch))
        # Where days in between are left out, the rest counts as another vehicle, whose path begins anew.
        begins = np.append(True, self.next[batch[:-1]] != batch[1:])
        run, vehicle = np.cumsum(begins) - 1, days.vehicle[begins]
        query = snapshot.plan("SELECT * FROM retrace._visit_timelines($1, $2)", "bigint[]", "integer[]")
        [row] = query.execute([days.unit_id.tolist(), run.tolist()])
        if not row["tracks"]:
            return spans.NO_VISITS
        stop_run, arrived, departed, is_parked, lon, lat = _columns(row["stops"], 6)
        trip_run, started, ended, trip_id = _columns(row["trips"], 4)
        self.stops.append(Spans(vehicle[stop_run.astype(int)], arrived, departed))
        self.trips.append(Trips(vehicle[trip_run.astype(int)], started, ended, trip_id))
        parkings = take(Parkings(stop_run.astype(int), arrived, departed, lon, lat), is_parked == 1)

        fixes = track.unpack(row["tracks"])
        day = np.array(row["days"])[fixes.vehicle]
        is_cut = np.append((fixes.vehicle[1:] != fixes.vehicle[:-1]) & (day[1:] == day[:-1]), True)
        fixes = fixes._replace(vehicle=run[day].astype(np.int32))
        # Tracks that overlap in time are two devices under one id. The earlier one counts.
        times = moments(fixes.vehicle, fixes.t)
        is_later = np.append(True, times[1:] > np.maximum.accumulate(times)[:-1])
        path = paths.trace(take(fixes, is_later), is_cut[is_later], parkings, self.places, self.known)
        found = find.find(path, parkings, self.places)
        return found._replace(vehicle=vehicle[found.vehicle])


def _days() -> Days:
    [row] = snapshot.plan("SELECT retrace._visit_days() AS days").execute()
    unit_id, vehicle, start, end, fixes, *extent = _columns(row["days"], 9)
    return Days(
        unit_id.astype(np.int64), vehicle.astype(np.int64), start, end, fixes, np.column_stack(extent)
    )


def _passages() -> Passages | None:
    """Of the latest dense tracks, wherever they are, so that no visit depends on what else was asked."""
    query = snapshot.plan("SELECT retrace._dense_tracks($1, $2) AS track", "float8", "bigint")
    tracks = [row["track"] for row in query.execute([DENSE_STEP_S, PASSAGE_FIXES])]
    return Passages(track.unpack(tracks)) if tracks else None


def _columns(rows: bytes | None, count: int) -> Array:
    """Of rows of that many results of `float8send`, laid end to end."""
    return np.frombuffer(rows or b"", ">f8").astype(float).reshape(-1, count).T


def _distinct(parts: list[Any]) -> Any:
    """Batches overlap, so some stops and trips were read twice."""
    table = concatenate(parts)
    return take(table, np.unique(moments(table.vehicle, table.start), return_index=True)[1])


def _rings(polygon: bytes) -> list[Array]:
    rings, offset = [], 9
    try:
        for _ in range(struct.unpack_from("<I", polygon, 5)[0]):
            [points] = struct.unpack_from("<I", polygon, offset)
            rings.append(np.frombuffer(polygon, "<f8", 2 * points, offset + 4).reshape(-1, 2))
            offset += 4 + 16 * points
    except (struct.error, ValueError):
        rings = []
    if not rings or len(rings[0]) < 2:
        raise RetraceError("these bytes are not a polygon")
    return rings
