"""Turns tracks into an endless stream of training batches, hidden afresh each time they come round."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pg_retrace.core.schema import Array, Tracks
from pg_retrace.learn import masking
from pg_retrace.tgain import windows
from pg_retrace.tgain.features import SHORTEST_S, Scene

WINDOWS = 32  # in a batch
PIECE_ROWS = 4 * windows.LENGTH  # that share one pattern of loss
PIECES_AT_ONCE = 256  # shuffled together


class Batch(NamedTuple):
    # For each place in each window:
    features: Tensor
    observed: Tensor  # the mask
    present: Tensor  # false on padding
    seconds: Tensor  # since the place before
    steps: Tensor  # complex metres from the place before, with the smoother in the holes
    # For each row with something to impute:
    before: Tensor
    after: Tensor
    row_features: Tensor
    moves: Tensor
    speed_moves: Tensor
    scale: Tensor
    to_metres: Tensor  # complex; zero for a row whose position is not one of the window's holes
    shift: Tensor  # the truth, NaN where it was not hidden or never measured
    speed: Tensor


def stream(
    sources: list[tuple[Tracks, float]], rng: np.random.Generator, device: torch.device
) -> Iterator[Batch]:
    """Each source comes with its share of the stream."""
    pools = [(masking.Pool(tracks), round(share * PIECES_AT_ONCE)) for tracks, share in sources]
    while True:
        for arrays in _batches(draw(pools, rng), rng):
            yield Batch(*(torch.from_numpy(array).to(device) for array in arrays))


def draw(pools: list[tuple[masking.Pool, int]], rng: np.random.Generator) -> masking.Masked:
    """So many pieces from each pool."""
    truth = masking.join([pool.draw(count, PIECE_ROWS, rng)[0] for pool, count in pools])
    return masking.Masker(truth, rng).mixed(masking.FOR_TGAIN)


def _batches(masked: masking.Masked, rng: np.random.Generator) -> Iterator[list[Array]]:
    question, truth = masked
    scene, cut = Scene(question), windows.cut(question, margin=0)
    rows = scene.describe(np.arange(len(question.t)))
    to_metres = rows.scale * rows.frame
    shift = np.where(masked.hidden, (truth.x + 1j * truth.y - scene.smooth) / to_metres, np.nan * 1j)
    shift = np.column_stack([shift.real, shift.imag]).astype(np.float32)
    hidden_speed = scene.reports_speed & np.isnan(question.speed) & ~np.isnan(truth.speed)
    speed = np.where(hidden_speed, truth.speed - np.abs(scene.velocity), np.nan).astype(np.float32)
    to_metres = (to_metres * (~scene.known & ~question.added)).astype(np.complex64)
    position = np.where(scene.known, question.x + 1j * question.y, scene.smooth)

    order = rng.permutation(len(cut.rows))
    asked = np.flatnonzero(~scene.known | hidden_speed)
    rank = np.argsort(order)[cut.before[asked] // windows.LENGTH]
    for first in range(0, len(order), WINDOWS):
        places = cut.rows[order[first : first + WINDOWS]]
        present = places >= 0
        here = (rank >= first) & (rank < first + WINDOWS)
        row, origin = asked[here], (rank[here] - first) * windows.LENGTH
        yield [
            rows.features[places] * present[..., None],
            scene.known[places] & present,
            present,
            np.diff(question.t[places], prepend=np.inf).clip(min=SHORTEST_S).astype(np.float32),
            (np.diff(position[places], prepend=position[places[:, :1]]) * present).astype(np.complex64),
            origin + cut.before[row] % windows.LENGTH,
            origin + cut.after[row] % windows.LENGTH,
            rows.features[row],
            rows.moves[row],
            rows.speed_moves[row],
            rows.scale[row].astype(np.float32),
            to_metres[row],
            shift[row],
            speed[row],
        ]
