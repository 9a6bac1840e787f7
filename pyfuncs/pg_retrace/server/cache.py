"""Arrays that all backends share, as mapped files.

The files lie among the server's temporary ones, so a restart clears them and backups skip them. Each is
named by a token for its content, and so never changes. Any of them can be deleted at any time.
One file holds many arrays: mapping a `.npy` file for each makes a first call 4 to 12 % slower.
"""

import contextlib
import json
import mmap
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from pg_retrace import __version__
from pg_retrace.core.schema import Array

FOLDER = Path("base/pgsql_tmp")  # a backend works in the data directory
ALIGNMENT = 64


def shared(
    kind: str, token: str, build: Callable[[], dict[str, Array]], is_outdated: Callable[[], bool]
) -> dict[str, Array]:
    """Only the latest file of a kind stays, because an older one may hold what has been erased since."""
    prefix = f"pgsql_tmp_retrace_{kind}_"
    path = FOLDER / f"{prefix}{__version__}_{token}"
    try:
        return _read(path)
    except (FileNotFoundError, ValueError, TypeError):  # the last two: it was cut short
        path.unlink(missing_ok=True)
    arrays = build()
    # A full disk, or a race with another backend's tidying, costs only the sharing.
    with contextlib.suppress(OSError):
        _write(path, arrays)
        arrays = _read(path)
    # Asked after the writing: whoever outdates the token later than this will find the file.
    for stale in [path] if is_outdated() else set(FOLDER.glob(prefix + "*")) - {path}:
        stale.unlink(missing_ok=True)
    return arrays


def _write(path: Path, arrays: dict[str, Array]) -> None:
    FOLDER.mkdir(exist_ok=True)
    draft = FOLDER / f"{path.name}_draft_{os.getpid()}"
    try:
        with draft.open("wb") as file:
            contents = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
            file.write(json.dumps(contents).encode() + b"\n")
            for array in arrays.values():
                file.write(bytes(-file.tell() % ALIGNMENT))
                file.write(np.ascontiguousarray(array).data)
        with contextlib.suppress(FileExistsError):  # of backends that built it at once, the first one wins
            os.link(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _read(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        # Copy-on-write, because the kernels take writable views. They never write, so the pages stay shared.
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    arrays = {}
    contents, at = json.loads(memory.readline()), memory.tell()
    for name, dtype, shape in contents:
        at += -at % ALIGNMENT
        arrays[name] = np.ndarray(shape, dtype, memory, at)
        at += arrays[name].nbytes
    return arrays
