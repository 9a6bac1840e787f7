from pg_retrace.core.c_types cimport Bytes, Doubles, Ints

cdef class Evidence:
    cdef Doubles t, x, y, reported, heading  # of the `Tracks`; `reported` is their speed
    cdef Bytes added
    cdef Ints before, after, speed_before, speed_after, previous, following, rank  # of the `Gaps`
    cdef Doubles speed, odometer
    cdef Doubles smooth_x, smooth_y, vx, vy, sigma  # of the `Smoothed`
    cdef Ints node, part  # of the `Match`
    cdef Doubles along, node_along, node_x, node_y
    cdef Doubles mean, free, spread, passes, lane_east, lane_north, usual  # of the `Pace`
