"""What the generator and the discriminator are asked to make small."""

import torch
from torch import Tensor
from torch.nn import functional

from pg_retrace.learn.calibration import COVERAGE
from pg_retrace.tgain.batches import Batch

HINT_RATE = 0.5
SERIES_CHANNELS = 4

# The error is squared up to about this many scales and counts by its size beyond.
ROBUST_SCALES = 0.02
# Metres would leave only long gaps to matter, and scales only short ones.
SCALE_POWER = 0.25


def reconstruction(
    batch: Batch, shift: Tensor, speed: Tensor, log_radius: Tensor, robust_scales: float
) -> Tensor:
    """The error on hidden entries: of position, of speed, and the radius's quantile loss."""
    hidden = ~batch.shift[:, 0].isnan()
    squared = (shift[hidden] - batch.shift[hidden]).square().sum(1)
    weight = batch.scale[hidden].clamp(max=30) ** SCALE_POWER
    position = (weight * (squared + robust_scales**2).sqrt()).sum() / weight.sum().clamp(min=1)

    excess = (squared.detach() + 1e-4).log() / 2 - log_radius[hidden]
    radius = torch.maximum(COVERAGE * excess, (COVERAGE - 1) * excess).sum() / max(len(excess), 1)

    measured = ~batch.speed.isnan()
    speed_error = (speed[measured] - batch.speed[measured]).abs() / (1 + batch.scale[measured]).sqrt()
    return position * max(robust_scales, 1) + 0.3 * radius + 0.5 * speed_error.sum() / max(len(speed), 1)


def completed_series(batch: Batch, shift: Tensor) -> Tensor:
    """Observed rows as they were and holes as imputed, as motion: (windows, SERIES_CHANNELS, length)."""
    metres = torch.view_as_complex(shift.contiguous()) * batch.to_metres
    moved = torch.zeros_like(batch.steps).flatten().index_add(0, batch.before, metres).view_as(batch.steps)
    arriving = (batch.steps + moved.diff(prepend=moved[:, :1])) / batch.seconds
    leaving = torch.cat([arriving[:, 1:], arriving[:, -1:]], 1)
    mean = (arriving + leaving).detach() / 2
    change = (leaving - arriving) * mean.sgn().conj()
    series = torch.stack([change.real, change.imag, mean.abs(), batch.seconds], 1)
    return series.asinh() * batch.present[:, None]


def hint(batch: Batch) -> tuple[Tensor, Tensor]:
    """B * M + 0.5 * (1 - B), and the places where it leaves the discriminator to guess."""
    told = torch.rand_like(batch.seconds) < HINT_RATE
    return torch.where(told, batch.observed.float(), 0.5), ~told & batch.present


def cross_entropy(logits: Tensor, target: Tensor, where: Tensor) -> Tensor:
    total = functional.binary_cross_entropy_with_logits(
        logits, target.float(), where.float(), reduction="sum"
    )
    return total / where.sum().clamp(min=1)
