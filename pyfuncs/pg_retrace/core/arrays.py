"""Operations on tables, which are named tuples of columns, and on rows that lie in runs."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

from pg_retrace.core.schema import Array

Table = TypeVar("Table", bound=tuple[Array, ...])


def blank(kind: type[Table], rows: int) -> Table:
    """A table of float64 for a kernel to fill."""
    return kind(*[np.empty(rows) for _ in kind.__annotations__])


def take(table: Table, rows: Array | slice) -> Table:
    """The same rows of every column."""
    return type(table)(*[column[rows] for column in table])


def concatenate(tables: list[Table]) -> Table:
    return type(tables[0])(*map(np.concatenate, zip(*tables, strict=True)))


def run_starts(labels: Array) -> Array:
    """Where each run of equal labels starts, and then the total length."""
    changes = np.empty(len(labels) + 1, bool)
    changes[0] = changes[-1] = True
    np.not_equal(labels[1:], labels[:-1], out=changes[1:-1])
    return changes.nonzero()[0]


def sum_by(keys: Sequence[Array], values: Iterable[Array]) -> list[Array]:
    """The distinct rows of columns of small whole numbers, in rising order, and their sums of each value."""
    if not len(keys[0]):
        return [*keys, *values]
    sizes = [int(key.max()) - int(key.min()) + 1 for key in keys]
    joint = np.ravel_multi_index([key - key.min() for key in keys], sizes)
    order = joint.argsort(kind="stable")
    starts = run_starts(joint.take(order))[:-1]
    first = order.take(starts)
    return [*(key.take(first) for key in keys), *(np.add.reduceat(one.take(order), starts) for one in values)]


def starts_of(counts: Array) -> Array:
    """Where each of these many items starts if they are laid end to end, and then the total."""
    result = np.zeros(len(counts) + 1, np.int32)
    np.cumsum(counts, out=result[1:])
    return result


def expand(counts: Array) -> tuple[Array, Array]:
    """For items laid end to end: the index of each one's count, and its place among those."""
    owner = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return owner, np.arange(len(owner), dtype=np.int32) - starts_of(counts)[owner]
