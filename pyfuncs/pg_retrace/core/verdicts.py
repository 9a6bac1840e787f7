"""What became of a value: kept, rejected and why, or restored and how. SQL shows the names in lower case."""

from enum import IntEnum


class Verdict(IntEnum):
    OBSERVED = 0
    MISSING = 1  # not reported, and nothing to restore it from
    # Why a reported value was rejected.
    INVALID = 2  # not a number, out of range, or a device's marker such as -1 or 255
    NULL_ISLAND = 3
    DUPLICATE = 4
    SPIKE = 5
    FROZEN = 6
    IMPLAUSIBLE = 7  # a speed that the movement contradicts
    WRONG_UNIT = 8
    ROLLOVER = 9
    NO_TIME = 10
    # How a missing value was restored.
    ROAD = 11
    MOTION = 12
    TGAIN = 13
    # What the cube made of a sound fix.
    LEARNED = 14
    OFF_ROAD = 15
    PARKED = 16
    SINGLE_FIX = 17
    MAP_OFFSET = 18
    NO_ROADS = 19
    FERRY = 20
    # More reasons to reject a position.
    INACCURATE = 21
    WRONG_DATE = 22


NAMES = tuple(verdict.name.lower() for verdict in Verdict)
