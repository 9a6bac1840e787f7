"""TGAIN in the backend. torch is imported by the first call that needs it."""

import functools
import io
from collections.abc import Callable
from typing import Any

import numpy as np
import plpy

from pg_retrace import tgain
from pg_retrace.core.clean.prepare import prepare_sound
from pg_retrace.core.schema import Estimate, Tracks
from pg_retrace.server.calls import entry
from pg_retrace.store import track


def imputer(name: str) -> Callable[[Tracks], Estimate]:
    """Runs the TorchScript module of the model of that name, or of the default one."""
    [found] = plpy.prepare("SELECT retrace._tgain_digest($1) AS digest", ["text"]).execute([name])
    _start_torch()
    from pg_retrace.tgain.impute import impute

    return functools.partial(impute, _module(found["digest"]))


@entry
def check_model(script: bytes, weights: bytes) -> None:
    plpy.execute("SELECT retrace._tgain_require_superuser()")  # checking a script runs it
    _start_torch()
    from pg_retrace.tgain import model

    model.check(script, weights)


@entry
def training_tracks(stored: list[bytes]) -> bytes:
    """Stored trips as an .npz file with the columns of `Tracks`."""
    np.savez(file := io.BytesIO(), **prepare_sound(track.unpack(stored)).tracks._asdict())
    return file.getvalue()


@functools.cache
def _start_torch() -> None:
    tgain.require_torch("the server's Python")
    import torch

    torch.set_num_threads(1)  # a backend is one of many


@functools.lru_cache(maxsize=4)
def _module(digest: bytes | None) -> Any:
    """Kept by the script's digest, so that a name given to another model never finds the old one."""
    from pg_retrace.tgain import model

    if digest is None:
        return model.from_script(tgain.SHIPPED_SCRIPT.read_bytes())
    plan = plpy.prepare("SELECT script FROM retrace._tgain_models WHERE digest = $1", ["bytea"])
    return model.from_script(plan.execute([digest], 1)[0]["script"])
