# cython: infer_types=True
"""What driving explains. Every other account of some fixes is weighed against this, in minus log odds.

A step of d metres, less the blur of its two fixes, in s seconds has the mean speed u = d / s. It costs

    surprise = min((a / 2 m/s²)² + ((u − c)⁺ / 6 m/s)², UNBELIEVABLE),   a = 4 (u − v)⁺ / s

v is the higher of the speeds at its ends, so a is the acceleration that it takes. c is the speed nearby, or
at least that of town traffic, which grows with s toward that of a motorway. A fault costs FAULT to suppose.
"""

import cython
from cython.cimports.libc.math import fabs, rint
from cython.cimports.pg_retrace.core.c_types import Index
from cython.cimports.pg_retrace.core.sphere import Points

from pg_retrace.core.clean.coarse import GRID_CELLS
from pg_retrace.core.schema import Array, Cleaned, Fixes

UNBELIEVABLE = 12
FAULT = 6
NOISE_M = 20  # between two fixes of a sound receiver at one place
QUIET_S = 900  # after so long, the motion before says nothing about the motion after
GRIDS = cython.declare(cython.double[5], GRID_CELLS[::-1])  # the coarsest that fits counts


@cython.cclass
class Motion(Points):
    """Fixes are named by their rows. The judges of a call share its verdicts and its list of sound rows."""

    def __init__(self, fixes: Fixes, points: Array, cleaned: Cleaned, sound: Array, noise: Array) -> None:
        self.t, self.lon, self.lat, self.point = fixes.t, fixes.lon, fixes.lat, points
        self.kmh, self.accuracy, self.noise = fixes.speed_kmh, fixes.accuracy_m, noise
        self.position, self.speed, self.sound = cleaned.position, cleaned.speed, sound

    def is_copy(self, a: Index, b: Index) -> cython.bint:
        return self.lon[a] == self.lon[b] and self.lat[a] == self.lat[b]

    def says_moving(self, i: Index) -> cython.bint:
        return self.speed[i] == 0 and self.kmh[i] > 5

    def grain(self, a: Index, b: Index) -> float:
        """The metres that rounding may put between two fixes, if both lie on a coarse grid."""
        for cells in GRIDS:
            left: float = 0
            for degrees in (self.lon[a], self.lat[a], self.lon[b], self.lat[b]):
                left = max(left, fabs(degrees * cells - rint(degrees * cells)))
                if left > 6e-7 * cells:
                    break
            else:
                return 150_000 / cells
        return 0

    def blur(self, a: Index, b: Index) -> float:
        """The metres between two fixes that need no movement."""
        stated = self.accuracy[a] + self.accuracy[b]
        return self.grain(a, b) + max(stated if stated > NOISE_M else NOISE_M, 5 * self.noise[b])

    def dot(self, a: Index, b: Index, c: Index, d: Index) -> float:
        """Of the steps from a to b and from c to d."""
        total: float = 0
        for k in range(3):
            total += (self.point[b, k] - self.point[a, k]) * (self.point[d, k] - self.point[c, k])
        return total

    def pace(self, a: Index, b: Index) -> float:
        """In m/s, as the crow flies."""
        return self.metres(a, b) / (fabs(self.t[b] - self.t[a]) + 1e-9)

    def surprise(self, metres: float, seconds: float, at_ends: float, nearby: float) -> float:
        mean = max(metres, 0.0) / (seconds + 1e-9)
        acceleration = 4 * max(mean - at_ends, 0.0) / (seconds + 1e-9)
        cruise = max(nearby, at_ends, min(14 + seconds / 60, 30.0))
        return min((acceleration / 2) ** 2 + (max(mean - cruise, 0.0) / 6) ** 2, UNBELIEVABLE)
