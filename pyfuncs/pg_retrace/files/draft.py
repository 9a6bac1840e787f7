"""An output file appears whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft beside `path` that takes its place on success, and is gone in any case."""
    target = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".pg-retrace-", dir=target.parent) as folder:
        draft = Path(folder, "draft" + path.suffix.lower())
        yield draft
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
