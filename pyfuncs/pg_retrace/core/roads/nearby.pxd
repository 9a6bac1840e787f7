cimport cython

from pg_retrace.core.c_types cimport Doubles, Index, Ints
from pg_retrace.core.roads.records cimport MAX_NEARBY, Close, Segment, Spot

@cython.final
cdef class Finder:
    cdef Doubles length
    cdef Ints twin, first_in_bucket
    cdef Segment[::1] filed
    cdef Close[::1] close
    cdef Spot spots[MAX_NEARBY]
    cdef Index find(self, double x, double y, double radius, Index most) except -1
    cdef Index gather(self, double x, double y, double radius) except -1
