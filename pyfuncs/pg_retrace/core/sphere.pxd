cdef class Points:
    cdef double[:, ::1] point
    cdef double metres(self, Py_ssize_t a, Py_ssize_t b) noexcept
