"""TGAIN's two networks."""

import torch
from torch import Tensor, nn

from pg_retrace.tgain.features import FEATURES, MOVES, SPEED_MOVES

STATE = 48
HIDDEN = 128


class Generator(nn.Module):
    """An LSTM over a track in both directions, and dense layers that correct the smoother at a row."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(FEATURES, 64), nn.SiLU())
        self.lstm = nn.LSTM(64, STATE, batch_first=True, bidirectional=True)
        self.widen = nn.Linear(FEATURES + 2 * STATE, HIDDEN)
        self.blocks = nn.ModuleList(_Block() for _ in range(2))
        self.norm = nn.LayerNorm(HIDDEN)
        self.sizes = [2 * MOVES, 2, SPEED_MOVES, 1, 1]
        self.output = nn.Linear(HIDDEN, sum(self.sizes))
        nn.init.zeros_(self.output.weight)  # untrained, it is the smoother
        nn.init.zeros_(self.output.bias)

    @torch.jit.export
    def read(self, windows: Tensor) -> Tensor:
        """(windows, length, FEATURES) to states (windows * length, direction, STATE)."""
        states: Tensor = self.lstm(self.embed(windows))[0]
        return states.reshape(-1, 2, self.lstm.hidden_size)

    def forward(
        self,
        states: Tensor,
        before: Tensor,
        after: Tensor,
        features: Tensor,
        moves: Tensor,
        speed_moves: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For each row: its shift along and across (in scales), its change of speed, its log radius."""
        context = [states[:, 0].index_select(0, before), states[:, 1].index_select(0, after)]
        hidden = self.widen(torch.cat([features, context[0], context[1]], 1))
        for block in self.blocks:
            hidden = block(hidden)
        mix, shift, speed_mix, speed, log_radius = self.output(self.norm(hidden)).split(self.sizes, 1)
        return (
            shift + (mix.view_as(moves) * moves).sum(2) / 2,
            speed[:, 0] + (speed_mix * speed_moves).sum(1),
            log_radius[:, 0],
        )


class _Block(nn.Module):
    """A gated residual layer. Interpolation is mostly products, which a gate learns quickly."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.LayerNorm(HIDDEN), nn.Linear(HIDDEN, 2 * HIDDEN), nn.GLU(), nn.Linear(HIDDEN, HIDDEN)
        )

    def forward(self, hidden: Tensor) -> Tensor:
        change: Tensor = self.layers(hidden)
        return hidden + change


class Discriminator(nn.Module):
    """Three convolutions that tell measured rows from imputed ones. The loss applies the sigmoid."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv1d(channels + 1, 16, 5, padding="same"),
            nn.LeakyReLU(0.2),
            nn.Conv1d(16, 16, 3, padding="same"),
            nn.LeakyReLU(0.2),
            nn.Conv1d(16, 1, 3, padding="same"),
        )

    def forward(self, series: Tensor, hint: Tensor) -> Tensor:
        """(windows, channels, length) and the hint (windows, length) to logits (windows, length)."""
        logits: Tensor = self.layers(torch.cat([series, hint[:, None]], 1))
        return logits[:, 0]
