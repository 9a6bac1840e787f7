"""`retrace.restore` on an Arrow table of any size: whole vehicles at a time, on one connection or several."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from queue import SimpleQueue

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql

from pg_retrace.client import question, transfer
from pg_retrace.connection import Connection, postgis_schema
from pg_retrace.errors import LimitError
from pg_retrace.files import names
from pg_retrace.files.columns import FIX_COLUMNS, measured_columns

# Large enough that a call's fixed cost vanishes, small enough that the server works in memory.
ROWS_PER_BATCH = 100_000
ROWS_PER_BATCH_WITH_EVERY = 20_000
MOST_ROWS_WITH_EVERY = 50_000_000

RESULTS = {
    "ts": ("ts", transfer.TIMESTAMPTZ),
    "lon": ("{postgis}.ST_X(geom)", pa.float64()),
    "lat": ("{postgis}.ST_Y(geom)", pa.float64()),
    "speed_kmh": ("speed_kmh", pa.float64()),
    "heading_deg": ("heading_deg", pa.float64()),
    "trip_id": ("trip_id", pa.int64()),
    "ordinal": ("ordinal", pa.int64()),
    "road_id": ("road_id", pa.int64()),
    "position_source": ("position_source", pa.string()),
    "speed_source": ("speed_source", pa.string()),
    "radius_m": ("radius_m", pa.float64()),
    "rejected_lon": ("{postgis}.ST_X(rejected_geom)", pa.float64()),
    "rejected_lat": ("{postgis}.ST_Y(rejected_geom)", pa.float64()),
    "rejected_speed_kmh": ("rejected_speed_kmh", pa.float64()),
}


@dataclass(frozen=True)
class Request:
    """The arguments of `retrace.restore`, and the SRID that `lon` and `lat` are in, both ways."""

    every: str | timedelta | None = None
    method: str | None = None
    model: str = "default"
    srid: int = 4326

    @property
    def rows_per_batch(self) -> int:
        return ROWS_PER_BATCH if self.every is None else ROWS_PER_BATCH_WITH_EVERY


def restore(
    connections: Sequence[Connection],
    fixes: pa.Table,
    request: Request,
    advance: Callable[[int], object] = lambda rows: None,
) -> pa.Table:
    """`fixes` has FIX_COLUMNS and any others. The result has `vehicle_id`, RESULTS and those others.

    Vehicles come in the order of their first rows. `ordinal` is the row in `fixes`, from 1.
    """
    vehicles = fixes["vehicle_id"].combine_chunks().dictionary_encode(null_encoding="encode")
    vehicle_of_row = vehicles.indices.to_numpy()
    batches = _batches(vehicle_of_row, request.rows_per_batch)
    postgis = postgis_schema(connections[0])
    measured = fixes.select(measured_columns(fixes))
    idle: SimpleQueue[Connection] = SimpleQueue()
    for connection in connections:
        idle.put(connection)

    def work(rows: np.ndarray) -> pa.Table:
        connection = idle.get()
        try:
            return _placed(_call(connection, postgis, measured.take(rows), request), rows, vehicle_of_row)
        finally:
            idle.put(connection)

    parts, rows_in, rows_out = [], 0, 0
    with _workers(connections) as pool:
        for rows, part in zip(batches, pool.map(work, batches), strict=True):
            parts.append(part)
            rows_in, rows_out = rows_in + len(rows), rows_out + len(part)
            if rows_out > rows_in:
                _check_size(rows_out * len(fixes) // rows_in)
            advance(len(rows))
    restored = pa.concat_tables(parts)
    others = fixes.drop_columns(FIX_COLUMNS)
    others = others.take(pc.subtract(restored["ordinal"], 1))
    columns = [vehicles.dictionary.take(restored["vehicle"]), *restored.select(list(RESULTS)).columns]
    return pa.table(
        [*columns, *others.columns], names.distinct(["vehicle_id", *RESULTS, *others.column_names])
    )


def _batches(vehicle_of_row: np.ndarray, size: int) -> list[np.ndarray]:
    """Row numbers, in runs of whole vehicles.

    None is small, since the server refuses a call in which no fix is usable: one broken receiver
    must not be alone in its batch.
    """
    rows = np.argsort(vehicle_of_row, kind="stable")
    ends = np.cumsum(np.bincount(vehicle_of_row))
    cuts = [0]
    while cuts[-1] + size < len(rows):
        cut = ends[np.searchsorted(ends, cuts[-1] + size)]
        if len(rows) - cut < size / 2:
            break
        cuts.append(cut)
    return np.split(rows, cuts[1:])


@contextmanager
def _workers(connections: Sequence[Connection]) -> Iterator[ThreadPoolExecutor]:
    """A thread for each connection. After an error or Ctrl-C, the server stops working too."""
    with ThreadPoolExecutor(len(connections)) as pool:
        try:
            yield pool
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            for connection in connections:
                connection.cancel_safe()
            raise


def _call(connection: Connection, postgis: sql.Identifier, fixes: pa.Table, request: Request) -> pa.Table:
    results = {name: (sql.SQL(text).format(postgis=postgis), kind) for name, (text, kind) in RESULTS.items()}
    with question.posed(connection, fixes, request.srid) as query:
        connection.execute("SET LOCAL jit = off")
        call = sql.SQL("retrace.restore({}, every => {}::interval, method => {}, model => {})")
        arguments = (query, request.every, request.method, request.model)
        return transfer.copy_out(connection, call.format(*arguments), results)


def _placed(answer: pa.Table, rows: np.ndarray, vehicle_of_row: np.ndarray) -> pa.Table:
    """Makes `ordinal` count in the whole input, and adds each row's vehicle number."""
    ordinal = answer["ordinal"]
    # A row that `every` added follows a given row of its own vehicle.
    vehicle = vehicle_of_row[rows[pc.fill_null_forward(ordinal).to_numpy() - 1]]
    in_input = pa.array(rows + 1).take(pc.subtract(ordinal, 1))
    answer = answer.drop_columns(["ordinal"]).append_column("ordinal", in_input)
    answer = answer.append_column("vehicle", pa.array(vehicle))
    return answer.take(np.argsort(vehicle, kind="stable")) if (np.diff(vehicle) < 0).any() else answer


def _check_size(expected_rows: int) -> None:
    if expected_rows > MOST_ROWS_WITH_EVERY:
        raise LimitError(
            f"the result would have about {expected_rows:,} rows, and the limit is {MOST_ROWS_WITH_EVERY:,}",
            "Choose a longer `every`, or restore fewer vehicles at a time.",
        )
