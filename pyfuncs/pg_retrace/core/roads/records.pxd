# The matcher's records. Where they fill a numpy array, its kernel gives the same layout as a dtype.

cdef enum:
    MAX_NEARBY = 16

cdef struct Segment:  # as it is filed in the grid: from a vertex to the next
    float x, y, dx, dy, offset
    int road

cdef union Bits:  # positive floats sort as their bits do
    float real
    int whole

cdef struct Close:  # a segment near a point
    long long rank  # the bits of its squared distance, and then its place in the grid
    long long road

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

cdef struct Piece:  # see `matcher.Pieces`
    int road, part
    double enter, leave

cdef struct Link:  # what a search needs of a road, side by side in memory
    float end_x, end_y, length
    float detour  # how much longer than it is the road feels to a driver, at least 1

cdef struct Label:  # the best way found to the end of a road
    int search, parent, source
    float metres, cost

cdef struct Entry:  # of the search's heap
    float priority, cost
    int road  # or, complemented, a state that the search starts from
