"""`retrace.restore` and its array forms: batches in, rows of `retrace._packed_rows` out."""

from collections.abc import Iterator

import numpy as np
import plpy

from pg_retrace.core import restore
from pg_retrace.core.clean.coordinates import Check
from pg_retrace.core.restore import Imputer
from pg_retrace.errors import LimitError, RetraceError
from pg_retrace.server import points, query, rows, snapshot
from pg_retrace.server.calls import entry, reporting
from pg_retrace.server.points import Packed
from pg_retrace.server.rows import Row

MIN_EVERY_S = 0.1


def from_query(
    cursor: str, columns: list[str], every_s: float | None, method: str | None, model: str, is_doubted: bool
) -> Iterator[Row]:
    with reporting():
        if every_s is not None and every_s <= 0:
            raise RetraceError(
                f"every is {every_s:g} s; it must be positive", "For example: every => '10 s'."
            )
        if every_s is not None and every_s < MIN_EVERY_S:
            raise LimitError(
                f"every is {every_s:g} s; it must be at least {MIN_EVERY_S} s", "Use a longer interval."
            )
        call = Call(every_s, method, model, numbers_trips=True)
        for names, packed in query.batches(cursor, columns):
            yield from call.restore(names, packed)
        if is_doubted:
            call.finish()


@entry
def from_arrays(
    ts: bytes, ewkb: bytes, speed_kmh: bytes, heading_deg: bytes, method: str, model: str
) -> list[Row]:
    packed = points.one_vehicle(ts=ts, geom=ewkb, speed_kmh=speed_kmh, heading_deg=heading_deg)
    call = Call(None, method, model, numbers_trips=False)
    result = list(call.restore([None], packed))
    call.finish()
    return result


def imputer_for(method: str | None, model: str) -> Imputer | None:
    if method in (None, "htb_kf"):
        return None
    if method != "tgain":
        raise RetraceError(f'unknown method "{method}"', "The methods are 'htb_kf' and 'tgain'.")
    from pg_retrace.server import tgain  # loads torch

    return tgain.imputer(model)


class Call:
    """One SQL call, over all its batches."""

    def __init__(self, every_s: float | None, method: str | None, model: str, numbers_trips: bool) -> None:
        self.numbers_trips = numbers_trips
        self.every_s, self.imputer = every_s, imputer_for(method, model)
        self.knowledge = snapshot.knowledge()
        self.check = Check(self.knowledge.graph)
        self.shifted = 0

    def restore(self, names: list[bytes | None], packed: Packed) -> Iterator[Row]:
        fixes, reported = points.read(packed, self.check)
        restored = restore.restore(fixes, self.knowledge, self.every_s, self.imputer, self.numbers_trips)
        self.shifted += int(np.count_nonzero(restored.shifted))
        return rows.pack(names, fixes, reported, restored, self.knowledge.graph)

    def finish(self) -> None:
        self.check.finish()
        if self.shifted:
            plpy.warning(
                f"{self.shifted} fixes are offset from the roads, and were restored without them",
                hint="Are they in another datum, such as GCJ-02? Convert them to that of the roads.",
            )
