# Short names for the kernels' C types.
ctypedef Py_ssize_t Index
ctypedef double[::1] Doubles
ctypedef float[::1] Floats
ctypedef float[:, ::1] FloatRows
ctypedef int[::1] Ints
ctypedef long long[::1] Longs
ctypedef unsigned char[::1] Bytes
ctypedef const unsigned char[::1] Buffer
