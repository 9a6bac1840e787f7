# The matcher's records. Where they fill a numpy array, `viterbi` gives the same layout as a dtype.

cdef enum:
    MAX_NEARBY = 16

cdef struct Spot:  # the point of a road that is closest to a fix
    int road
    double offset, distance
    double east, north  # the road's direction there

cdef struct State:  # where a vehicle may have been at a key fix
    int road  # -1 off the roads
    int parent
    int via  # BREAK, ALONG, U_TURN, or else where the roads in between are listed
    float offset
    double cost

cdef struct Label:  # the best way found to the start of a road
    int search, parent, source
    float metres, cost
    int target

cdef struct Entry:  # of the search's heap
    float priority, cost
    int road
