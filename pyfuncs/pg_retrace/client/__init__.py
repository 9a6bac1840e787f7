"""The extension from Python: `Client` for GeoDataFrames, `models` and `functions` for SQLAlchemy.

`restore`, `load` and `cube` work on Arrow tables, and serve the command line as well.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pg_retrace.client.frames import Client, Columns

__all__ = ["Client", "Columns"]


def __getattr__(name: str) -> Any:
    """GeoPandas is loaded only when these are asked for, since it would double a short command's time."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pg_retrace.client import frames

    return getattr(frames, name)
