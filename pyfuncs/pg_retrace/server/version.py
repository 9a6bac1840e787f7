"""The extension's SQL and this package are installed apart, and must be of one version."""

import plpy

from pg_retrace import __version__
from pg_retrace.errors import RetraceError


def check() -> None:
    [row] = plpy.execute("SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'retrace'")
    if row["extversion"] != __version__:
        raise RetraceError(
            f"the extension retrace is at version {row['extversion']}, its Python package at {__version__}",
            "Run `pg-retrace install`, then ALTER EXTENSION retrace UPDATE, and connect anew.",
            "55000",  # object_not_in_prerequisite_state
        )
