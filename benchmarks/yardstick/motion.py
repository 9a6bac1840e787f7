"""The peers that use no map: interpolation and a Kalman smoother.

Each takes one trip (seconds, and xy in metres with NaN where hidden) and returns xy at every time.
"""

import numpy as np
from scipy.interpolate import PchipInterpolator

from .tasks import EARTH_RADIUS_M


class Plane:
    """Equirectangular metres around a city's centre."""

    def __init__(self, lon: float, lat: float) -> None:
        self.origin = np.array([lon, lat])
        self.scale = np.radians(EARTH_RADIUS_M) * np.array([np.cos(np.radians(lat)), 1])

    def to_metres(self, lonlat: np.ndarray) -> np.ndarray:
        return (np.asarray(lonlat) - self.origin) * self.scale

    def to_degrees(self, xy: np.ndarray) -> np.ndarray:
        return xy / self.scale + self.origin


def along(path: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(np.hypot(*np.diff(path, axis=0).T))])


def interpolate(at: np.ndarray, knots: np.ndarray, xy: np.ndarray) -> np.ndarray:
    return np.column_stack([np.interp(at, knots, xy[:, 0]), np.interp(at, knots, xy[:, 1])])


def linear(t: np.ndarray, xy: np.ndarray) -> np.ndarray:
    known = ~np.isnan(xy[:, 0])
    return interpolate(t, t[known], xy[known])


def pchip(t: np.ndarray, xy: np.ndarray) -> np.ndarray:
    known = ~np.isnan(xy[:, 0])
    return PchipInterpolator(t[known], xy[known])(t)


def kalman(t: np.ndarray, xy: np.ndarray, memory_s: float) -> np.ndarray:
    """The Kalman smoother's mean for a mean-reverting velocity, in its batch form."""
    known = ~np.isnan(xy[:, 0])
    t = t - t[0]
    a, b = t[:, None], t[None, known]
    decay = np.exp(-a / memory_s) + np.exp(-b / memory_s) - np.exp(-np.abs(a - b) / memory_s) - 1
    cov = 50 * memory_s * (2 * np.minimum(a, b) + memory_s * decay) + 1e4  # 50 m²/s² of velocity variance
    weights = np.linalg.solve(cov[known] + 9 * np.eye(known.sum()), xy[known] - xy[0])
    return cov @ weights + xy[0]
