from pg_retrace.core.c_types cimport Bytes, Doubles, Index, Ints
from pg_retrace.core.sphere cimport Points

cdef double UNBELIEVABLE, FAULT, NOISE_M, QUIET_S

cdef class Motion(Points):
    cdef Doubles t, lon, lat, kmh, accuracy
    cdef Doubles noise  # of a vehicle that stands; see `noise`
    cdef Bytes position, speed  # the verdicts
    cdef Ints sound  # the current vehicle's rows whose position still stands
    cdef bint is_copy(self, Index a, Index b) noexcept
    cdef bint says_moving(self, Index i) noexcept
    cdef double grain(self, Index a, Index b) noexcept
    cdef double blur(self, Index a, Index b) noexcept
    cdef double dot(self, Index a, Index b, Index c, Index d) noexcept
    cdef double pace(self, Index a, Index b) noexcept
    cdef double surprise(self, double metres, double seconds, double at_ends, double nearby) noexcept
