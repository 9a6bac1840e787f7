# What the two networks read of a row. Each feature is shifted and scaled to about unit size, and is 0 where
# it is not known. Stored models depend on this layout: a change needs a new `model.FORMAT`.

cdef struct Vector:  # in a row's own frame
    float ahead, left

# --- The timing network. Speeds are counted from the gap's mean speed.

cdef struct Approach:  # the driving just outside one end of a gap
    float speed, reported_speed
    float step_speeds[3]
    float steps_s
    float haste  # against the usual time for the way
    float usual_speed

cdef struct Gap:
    Approach before, after
    float seconds, speed
    float over_mean, over_free  # its time, against the usual one and that without waiting
    float detour, familiarity, variability
    float has_speeds, odometer_excess

cdef enum:
    TIMETABLES = 18

cdef struct Rivals:  # where other timetables put the vehicle, from the first estimate
    float scheduled, eased, even
    float by_mean, by_free, waiting_last, waiting_first
    float off_schedule[4]  # a little behind and ahead of it, and then more so
    float start, end, coasting, arriving
    float by_rank, by_rank_on_free, by_odometer

cdef struct Spacing:  # of the reported rows, against their mean step in the gap
    float step_s
    float previous, following, so_far, to_come, before_previous, after_following

cdef struct TimingFeatures:
    Gap gap
    Rivals rivals
    float share, elapsed, remaining
    float added, has_speed, speed
    Spacing spacing

# --- The fusion network. Speeds are counted from the guessed speed.

cdef struct Step:  # to the next known position
    Vector velocity
    float shortness, row_rate, odometer_excess

cdef struct Report:  # a reported speed
    float speed, nearness

cdef struct Side:  # the rows before, or those after
    Step steps[3]
    float heading
    Report reports[2]
    float standing
    float row_steps[3]
    float step_speeds[3]
    float over_smoother

cdef struct Anchor:  # the known fix on one side, as it lies on the route
    float speed
    Vector aside
    float usual_speed

cdef struct Road:
    float present, reported_speed
    float usual_speeds[5]  # from behind the row to ahead of it
    float free_speed, familiarity
    Anchor anchors[2]

cdef struct FusionFeatures:
    Side sides[2]
    float speed, speed_is_own, interpolated_speed
    Vector own_position, by_rank
    Road road
    Vector velocity, pull
    float route_speed, doubt, hidden, added
