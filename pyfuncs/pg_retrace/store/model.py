"""All that is fitted on top of the cube, and its stored form: a numpy .npz archive of plain arrays."""

import fnmatch
import io
from typing import Any, NamedTuple

import numpy as np

from pg_retrace.core.estimate.htb import UNTRAINED, Corrections
from pg_retrace.core.schema import Array
from pg_retrace.core.traffic.streets import NO_STATS, RoadStats
from pg_retrace.errors import RetraceError

FORMAT = 1
NETWORKS = ("timing", "fusion")
# The fields that the archive has under another name.
KEYS = {f"{name}_gain": f"heed_{name}" for name in ("timing", "position", "speed", "radius")}
KEYS["sections"] = "cells"


class Model(NamedTuple):
    stats: RoadStats = NO_STATS
    corrections: Corrections = UNTRAINED


def dumps(model: Model) -> bytes:
    buffer, fields = io.BytesIO(), model.stats._asdict() | flatten(model.corrections)
    arrays = {KEYS.get(name, name): array for name, array in fields.items()}
    np.savez(buffer, allow_pickle=False, format=FORMAT, **arrays)
    return buffer.getvalue()


def loads(stored: bytes) -> Model:
    arrays = dict(np.load(io.BytesIO(stored), allow_pickle=False))
    if arrays["format"] != FORMAT:
        raise RetraceError(
            "the fitted model has an unknown format", "Install the newest pg-retrace.", "XX001"
        )
    arrays |= {name: arrays[key] for name, key in KEYS.items()}
    return Model(RoadStats(*(arrays[name] for name in RoadStats._fields)), unflatten(arrays))


def flatten(corrections: Corrections) -> dict[str, Array]:
    arrays = corrections._asdict()
    for name in NETWORKS:
        arrays.update({f"{name}_{depth}": layer for depth, layer in enumerate(arrays.pop(name))})
    return arrays


def unflatten(arrays: dict[str, Array]) -> Corrections:
    layers = {name: [arrays[key] for key in sorted(fnmatch.filter(arrays, f"{name}_?"))] for name in NETWORKS}
    fields: dict[str, Any] = arrays | layers
    return Corrections(*(fields[name] for name in Corrections._fields))
