"""Tracks of any length, cut into windows of one length for the LSTM."""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.arrays import run_starts
from pg_retrace.core.schema import Array, Tracks

LENGTH = 64
MARGIN = 6  # rows at a window's cut ends that only give context


class Windows(NamedTuple):
    """Windows hold the device's own rows only, so rows added by `every` change no other answer."""

    rows: Array  # (windows, LENGTH): rows of the tracks; -1 pads a short track
    before: Array  # for each row of the tracks, a place in rows.flat: its own, or the nearest before it
    after: Array  # likewise, in the same window


def cut(tracks: Tracks, margin: int = MARGIN) -> Windows:
    reported = np.flatnonzero(~tracks.added)
    starts = run_starts(tracks.track[reported])
    lengths, stride = np.diff(starts), LENGTH - 2 * margin
    counts = 1 + np.maximum(-((LENGTH - lengths) // stride), 0)
    first_window = np.cumsum(counts) - counts
    owner = np.repeat(np.arange(len(counts)), counts)
    offsets = (np.arange(len(owner)) - first_window[owner]) * stride
    offsets = np.minimum(offsets, np.maximum(lengths[owner] - LENGTH, 0))
    places = offsets[:, None] + np.arange(LENGTH)
    inside = places < lengths[owner, None]
    rows = np.where(inside, reported[(starts[owner, None] + places) * inside], -1)

    track = np.cumsum(np.diff(tracks.track, prepend=tracks.track[0]) != 0)
    place = np.cumsum(~tracks.added) - 1 - starts[track]
    before, after = (np.clip(at, 0, lengths[track] - 1) for at in (place, place + tracks.added))
    window = first_window[track] + np.clip((before - margin) // stride, 0, counts[track] - 1)
    before, after = (window * LENGTH + np.minimum(at - offsets[window], LENGTH - 1) for at in (before, after))
    return Windows(rows, before, after)
