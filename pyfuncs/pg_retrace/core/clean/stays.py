# cython: infer_types=True
"""Finds where vehicles stood, and picks the fixes that are worth matching."""

from typing import NamedTuple

import cython
import numpy as np
from cython.cimports.pg_retrace.core.c_types import Bytes, Doubles, Index, Ints

from pg_retrace.core.clean.noise import Gauge
from pg_retrace.core.clean.stands import PARKING_S
from pg_retrace.core.schema import Array, Tracks

STAY_RADIUS_M = cython.declare(cython.double, 45)  # or three times the noise, if that is more
SETTLED_S = cython.declare(cython.double, 1200)  # later fixes do not move a key, so that it lasts
PARKED_S = cython.declare(cython.double, PARKING_S)  # a shorter stay is traffic
KEY_SPACING_M = cython.declare(cython.double, 40)
LONG_STEP_S = cython.declare(cython.double, 20)


class Keys(NamedTuple):
    """Fixes far enough apart for their movement to outweigh their noise. A stay is one key, at its centre."""

    row: Array
    track: Array
    t: Array
    x: Array
    y: Array


def find(tracks: Tracks) -> tuple[Keys, Array]:
    """The keys, and for every row whether the vehicle was parked."""
    track: Ints = tracks.track
    t: Doubles = tracks.t
    x: Doubles = tracks.x
    y: Doubles = tracks.y
    speed: Doubles = tracks.speed
    known: Ints = (~np.isnan(tracks.x)).nonzero()[0].astype(np.int32)
    noise: Doubles = np.zeros(t.shape[0])
    gauge = Gauge(t, np.stack((tracks.x, tracks.y), 1), tracks.speed, 1, track, noise)
    gauge.measure(known)
    noise_in_motion: Doubles = gauge.in_motion(known)
    n: Index = known.shape[0]
    rows, xs, ys = np.empty(n, np.int32), np.empty(n), np.empty(n)
    key_row: Ints = rows
    key_x: Doubles = xs
    key_y: Doubles = ys
    parked_rows = np.zeros(t.shape[0], np.uint8)
    parked: Bytes = parked_rows
    count: Index = 0
    k: Index = 0
    scanned: Index = 0
    arrival: Index = -1  # the first fix of the stay that was found last
    last: Index = 0
    cx = cy = stay_x = stay_y = seconds = radius = 0.0
    newest: Index = -1  # the last key and the one before it, in `known`, if both are of this drive
    older: Index = -1
    while k < n:
        i: Index = known[k]
        if k >= scanned:
            cx, cy, last, members, strays = x[i], y[i], k, 1, 0
            stay_x, stay_y, radius = cx, cy, max(STAY_RADIUS_M, 3 * noise[i])
            for m in range(k + 1, n):
                j = known[m]
                if track[j] != track[i] or strays > 2:
                    break
                squared = (x[j] - cx) ** 2 + (y[j] - cy) ** 2
                if squared < radius**2:
                    members += 1
                    cx, cy, last, strays = cx + (x[j] - cx) / members, cy + (y[j] - cy) / members, m, 0
                    radius = max(radius, 3 * noise[j])
                    if t[j] - t[i] <= SETTLED_S:
                        stay_x, stay_y = cx, cy
                elif noise[j] > 0 and squared < max(6 * noise[j], 2 * radius) ** 2:
                    continue  # the fixes around it show that the vehicle stood
                elif (
                    t[known[last]] - t[i] >= PARKED_S
                    and t[j] - t[known[last]] < SETTLED_S
                    and squared < (3 * radius) ** 2
                    and not speed[j] > 1.5
                ):
                    continue  # a parked vehicle's fix may wander off for a while, and come back
                elif squared > (2 * radius) ** 2 and t[j] - t[known[m - 1]] > 5:
                    break  # only a dense log can tell so wild a stray from a short drive
                else:
                    strays += 1
            scanned = k + (last - k) // 4  # keeps the scans linear in a log of many fixes a second
            seconds = t[known[last]] - t[i]
            if seconds >= PARKED_S or (seconds >= 45 and members >= 30):
                arrival, scanned = k, last + 1
                while t[known[arrival]] - t[i] < 20 and (
                    (x[known[arrival]] - stay_x) ** 2 + (y[known[arrival]] - stay_y) ** 2 > (radius / 2) ** 2
                ):
                    arrival += 1  # these fixes are of the approach
        if k == arrival:
            if seconds >= PARKED_S:
                parked[i : known[last] + 1] = True
            key_row[count], key_x[count], key_y[count] = i, stay_x, stay_y
            count += 1
            k, newest, older = last + 1, -1, -1
            continue
        is_end: cython.bint = (
            k == 0 or k == n - 1 or track[known[k - 1]] != track[i] or track[known[k + 1]] != track[i]
        )
        spacing = max(KEY_SPACING_M, 8 * noise_in_motion[k])
        if not is_end and max(t[i] - t[known[k - 1]], t[known[k + 1]] - t[i]) > LONG_STEP_S:
            spacing = 10
        spacing = max(spacing, 5 * noise[i])
        if is_end or (x[i] - key_x[count - 1]) ** 2 + (y[i] - key_y[count - 1]) ** 2 >= spacing**2:
            if older >= 0 and track[known[older]] == track[i]:
                # A vehicle that turned back did so at its farthest fix, so the last key moves there.
                dx, dy = key_x[count - 1] - key_x[count - 2], key_y[count - 1] - key_y[count - 2]
                if dx * (x[i] - key_x[count - 1]) + dy * (y[i] - key_y[count - 1]) < -(dx * dx + dy * dy) / 2:
                    for m in range(older + 1, k):
                        j = known[m]
                        if dx * (x[j] - key_x[count - 1]) + dy * (y[j] - key_y[count - 1]) > 0:
                            key_row[count - 1], key_x[count - 1], key_y[count - 1], newest = j, x[j], y[j], m
            older, newest = newest, k
            key_row[count], key_x[count], key_y[count] = i, x[i], y[i]
            count += 1
        k += 1
    rows = rows[:count]
    keys = Keys(rows, tracks.track.take(rows), tracks.t.take(rows), xs[:count], ys[:count])
    return keys, parked_rows.view(bool)
