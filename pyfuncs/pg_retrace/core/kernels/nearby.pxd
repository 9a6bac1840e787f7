cimport cython

from pg_retrace.core.kernels.columns cimport Doubles, Index, Ints

cdef enum:
    MAX_NEARBY = 16

cdef struct Spot:
    int road
    double offset, distance, east, north  # east and north: the road's direction there

@cython.final
cdef class Finder:
    cdef Doubles x, y, offset, length
    cdef Ints vertex_road, twin, first_in_bucket, bucket_vertex
    cdef Spot spots[MAX_NEARBY]
    cdef Index find(self, double x, double y, double radius, Index most) except -1
    cdef Index keep(self, Spot spot, Index count, Index most) except -1
