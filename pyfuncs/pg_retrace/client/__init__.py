"""The extension from Python: `Client` for GeoDataFrames, `models` and `functions` for SQLAlchemy.

`restore`, `load` and `cube` work on Arrow tables, and serve the command line as well.
"""

from pg_retrace.client.frames import Client, Columns

__all__ = ["Client", "Columns"]
