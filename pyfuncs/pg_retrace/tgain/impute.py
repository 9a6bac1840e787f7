"""Runs a generator over tracks."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pg_retrace.core import interrupt
from pg_retrace.core.estimate.smoother import smooth
from pg_retrace.core.schema import Array, Estimate, Tracks
from pg_retrace.tgain import windows
from pg_retrace.tgain.features import Rows, Scene

# Sized to stay in the processor's cache; they also bound the memory of any one call.
WINDOWS_AT_ONCE = 128
ROWS_AT_ONCE = 8192


# Optimized, TorchScript would change its arithmetic after the first calls.
@torch.jit.optimized_execution(False)  # type: ignore[attr-defined]
@torch.no_grad()
def impute(generator: Any, tracks: Tracks) -> Estimate:
    """`generator` is a `network.Generator` or its TorchScript module."""
    if not len(tracks.t):
        return Estimate(*np.empty((len(Estimate._fields), 0)))
    scene, cut = Scene(tracks), windows.cut(tracks)
    position, speed = scene.smooth.copy(), np.abs(scene.velocity)
    radius = np.zeros(len(speed))
    wanted = np.flatnonzero(~scene.known | (scene.reports_speed & np.isnan(tracks.speed)))
    needed, window = np.unique(cut.before[wanted] // windows.LENGTH, return_inverse=True)
    for first in range(0, len(needed), WINDOWS_AT_ONCE):
        states = _read(generator, scene, cut.rows[needed[first : first + WINDOWS_AT_ONCE]])
        start, stop = np.searchsorted(window, [first, first + WINDOWS_AT_ONCE])
        for at in range(start, stop, ROWS_AT_ONCE):
            interrupt.check()
            part = slice(at, min(at + ROWS_AT_ONCE, stop))
            rows, origin = wanted[part], (window[part] - first) * windows.LENGTH
            before, after = (origin + places[rows] % windows.LENGTH for places in (cut.before, cut.after))
            asked = scene.describe(rows)
            shift, change, log_radius = (
                out.numpy() for out in _answer(generator, states, before, after, asked)
            )
            position[rows] += (shift[:, 0] + 1j * shift[:, 1]) * asked.scale * asked.frame
            speed[rows] += change
            radius[rows] = np.exp(log_radius) * asked.scale
    x, y = np.where(scene.known, tracks.x, position.real), np.where(scene.known, tracks.y, position.imag)
    # Headings, and the speeds of a device that reports none, follow from the completed track.
    completed = smooth(tracks._replace(x=x, y=y))
    speed = np.where(scene.reports_speed, speed.clip(min=0), np.hypot(completed.vx, completed.vy))
    return Estimate(x, y, speed, np.arctan2(completed.vx, completed.vy) % (2 * np.pi), radius)


def _read(generator: Any, scene: Scene, rows: Array) -> Tensor:
    """The LSTM's states over some windows' rows."""
    features = scene.describe(rows.ravel()).features.reshape(*rows.shape, -1)
    states: Tensor = generator.read(_tensor(features * (rows >= 0)[..., None]))
    return states


def _answer(
    generator: Any, states: Tensor, before: Array, after: Array, asked: Rows
) -> tuple[Tensor, Tensor, Tensor]:
    inputs = (before, after, asked.features, asked.moves, asked.speed_moves)
    shift, speed, log_radius = generator(states, *map(_tensor, inputs))
    return shift, speed, log_radius


def _tensor(array: Array) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array))
