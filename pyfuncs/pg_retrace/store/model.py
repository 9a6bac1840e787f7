"""All that is fitted on top of the cube, and its stored form: a numpy .npz archive of plain arrays."""

import io
from typing import NamedTuple

import numpy as np

from pg_retrace.core.estimate.htb import UNTRAINED, Corrections
from pg_retrace.core.schema import Array
from pg_retrace.core.traffic.streets import NO_HABITS, Habits
from pg_retrace.errors import RetraceError

FORMAT = 1
NETWORKS = ("timing", "fusion")


class Model(NamedTuple):
    habits: Habits = NO_HABITS
    corrections: Corrections = UNTRAINED


def dumps(model: Model) -> bytes:
    buffer = io.BytesIO()
    np.savez(
        buffer, allow_pickle=False, format=FORMAT, **model.habits._asdict(), **flatten(model.corrections)
    )
    return buffer.getvalue()


def loads(stored: bytes) -> Model:
    arrays = dict(np.load(io.BytesIO(stored), allow_pickle=False))
    if arrays["format"] != FORMAT:
        raise RetraceError(
            "the fitted model has an unknown format", "Install the newest pg-retrace.", "XX001"
        )
    return Model(Habits(*(arrays[name] for name in Habits._fields)), unflatten(arrays))


def flatten(corrections: Corrections) -> dict[str, Array]:
    arrays = corrections._asdict()
    for name in NETWORKS:
        arrays.update({f"{name}_{depth}": layer for depth, layer in enumerate(arrays.pop(name))})
    return arrays


def unflatten(arrays: dict[str, Array]) -> Corrections:
    timing, fusion = (
        [arrays[key] for key in sorted(arrays) if key.startswith(f"{name}_")] for name in NETWORKS
    )
    return Corrections(timing, fusion, *(arrays[name] for name in Corrections._fields[2:]))
