cimport cython

from pg_retrace.core.kernels.columns cimport Doubles, Index, Ints
from pg_retrace.core.kernels.records cimport MAX_NEARBY, Spot

@cython.final
cdef class Finder:
    cdef Doubles x, y, offset, length
    cdef Ints vertex_road, twin, first_in_bucket, bucket_vertex
    cdef Spot spots[MAX_NEARBY]
    cdef Index find(self, double x, double y, double radius, Index most) except -1
    cdef Index keep(self, Spot spot, Index count, Index most) except -1
