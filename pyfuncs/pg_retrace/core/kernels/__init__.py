"""The loops that Cython compiles. Each takes and returns whole columns; the types are in `columns.pxd`."""
