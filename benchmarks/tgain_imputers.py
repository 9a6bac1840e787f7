"""The imputers that TGAIN's paper compares with, and SAITS, each set up as well as we know how.

They read windows of a trip: the time, and how far each fix lies from a smooth trend through the known
ones, along it and across it. That serves them far better than the paper's min-max scaling. Each is
trained on the history, and answers for the middle of a window only, where it has context on both sides.
"""

from collections.abc import Callable

import numpy as np
import torch
from pypots.imputation import GPVAE, SAITS
from pypots.optim import Adam
from pypots.optim.lr_scheduler import LambdaLR
from sklearn.ensemble import RandomForestRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from torch import nn

from pg_retrace.core.schema import Array

LENGTH = 16
CHANNELS = 3
FEWEST_KNOWN = 3
ROUNDS = 8  # of the chained regressions
MIDDLE = 4  # rows of a window that it answers for

Imputer = Callable[[Array], Array]  # (windows, LENGTH, CHANNELS) with NaN, to the same without


def normalize(t: Array, xy: Array, hidden: Array) -> tuple[Array, Array, Array]:
    """The windows, their trends, and their complex units. Hidden rows have no say in either."""
    position = xy @ [1, 1j]
    clock = (t - t.mean(1, keepdims=True)) / t.std(1, keepdims=True)
    powers = clock[..., None] ** np.arange(3)
    seen = (powers * ~hidden[..., None]).transpose(0, 2, 1)
    ridge = np.diag([0, 1e-6, 0.05])
    terms = np.linalg.solve(seen @ powers + ridge, seen @ np.where(hidden, 0, position)[..., None])
    trend = (powers @ terms)[..., 0]
    spread = np.sqrt(np.mean(np.abs(position - trend) ** 2, axis=1, where=~hidden, keepdims=True))
    unit = (spread + 5) * np.exp(1j * np.angle(terms[:, 1]))
    offset = (position - trend) / unit
    return np.dstack([offset.real, offset.imag, clock]).astype(np.float32), trend, unit


def _blank(windows: Array, hidden: Array) -> Array:
    return np.where(hidden[..., None] & [True, True, False], np.nan, windows)


def impute(imputer: Imputer, t: Array, xy: Array, trips: list[slice]) -> Array:
    """Where a window has too few known fixes, or none on one side of the row, the straight line stands in."""
    filled, rows, answers = xy.copy(), [], []
    for trip in trips:
        known = ~np.isnan(xy[trip, 0])
        filled[trip] = np.column_stack(
            [np.interp(t[trip], t[trip][known], axis[known]) for axis in xy[trip].T]
        )
        if len(known) >= LENGTH:
            for first in range(trip.start, trip.stop, MIDDLE):
                start = np.clip(first - (LENGTH - MIDDLE) // 2, trip.start, trip.stop - LENGTH)
                rows.append(window := start + np.arange(LENGTH))
                answers.append((window >= first) & (window < first + MIDDLE))
    missing = np.isnan(xy[rows, 0])
    enclosed = (~missing).cumsum(1).astype(bool) & (~missing)[:, ::-1].cumsum(1).astype(bool)[:, ::-1]
    wanted = missing & answers & enclosed
    asked = wanted.any(1) & ((~missing).sum(1) >= FEWEST_KNOWN)
    places, wanted = np.array(rows)[asked], wanted[asked]
    windows, trend, unit = normalize(t[places], xy[places], missing[asked])
    position = (imputer(windows)[..., :2] @ [1, 1j] * unit + trend)[wanted]
    filled[places[wanted]] = np.column_stack([position.real, position.imag])
    return filled


def _iterative(imputer: IterativeImputer, windows: Array) -> Imputer:
    """Fits on complete windows, which serves these two better. One hole a column makes them model it."""
    table = windows.reshape(len(windows), -1).astype(float)
    columns = np.flatnonzero(np.arange(table.shape[1]) % CHANNELS < 2)
    table[columns, columns] = np.nan
    imputer.set_params(max_iter=1, skip_complete=True, random_state=0).fit(table)
    imputer.imputation_sequence_ *= ROUNDS
    imputer.n_iter_ = ROUNDS
    return lambda asked: imputer.transform(asked.reshape(len(asked), -1).astype(float)).reshape(asked.shape)


def mice(windows: Array, hidden: Array) -> Imputer:
    return _iterative(IterativeImputer(), windows)


def miss_forest(windows: Array, hidden: Array) -> Imputer:
    forest = RandomForestRegressor(20, max_features="sqrt", min_samples_leaf=2, random_state=0)
    return _iterative(IterativeImputer(forest), windows)


def _annealed(rate: float, windows: Array) -> Adam:
    """For one pass in batches of 64, at whose end the rate has fallen to zero."""
    steps = len(windows) // 64
    return Adam(rate, lr_scheduler=LambdaLR(lambda step: max(min((step + 1) / 100, 1 - step / steps), 0)))


def saits(windows: Array, hidden: Array) -> Imputer:
    model = SAITS(
        LENGTH, CHANNELS, n_layers=2, d_model=48, n_heads=4, d_k=12, d_v=12, d_ffn=96,
        batch_size=64, epochs=1, optimizer=_annealed(4e-3, windows), device="cpu", verbose=False,
    )  # fmt: skip
    model.fit({"X": _blank(windows, hidden)})
    return lambda asked: model.impute({"X": asked})


def vae(windows: Array, hidden: Array) -> Imputer:
    """GP-VAE, the VAE for time series."""
    model = GPVAE(
        LENGTH, CHANNELS, latent_size=4, beta=0.001, window_size=7,
        batch_size=64, epochs=1, optimizer=_annealed(2e-3, windows), device="cpu", verbose=False,
    )  # fmt: skip
    model.fit({"X": _blank(windows, hidden)})
    return lambda asked: model.impute({"X": asked}, n_sampling_times=5).mean(1)


def gain(windows: Array, hidden: Array) -> Imputer:
    """GAIN (Yoon, Jordon and van der Schaar, 2018), which neither library has.

    Like TGAIN, and unlike its paper, it is also scored on the entries that were hidden from it.
    """
    width = LENGTH * CHANNELS

    def network() -> nn.Module:
        return nn.Sequential(
            nn.Linear(2 * width, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, width)
        )

    def generate(batch: torch.Tensor) -> torch.Tensor:
        missing = batch.isnan()
        noisy = torch.where(missing, 0.01 * torch.rand_like(batch), batch)
        return generator(torch.cat([noisy, 1 - missing.float()], 1))

    generator, discriminator = network(), network()
    optimizers = [torch.optim.Adam(part.parameters()) for part in (discriminator, generator)]
    cross_entropy = nn.functional.binary_cross_entropy_with_logits
    questions, answers = (
        torch.from_numpy(each).flatten(1).split(128) * 3 for each in (_blank(windows, hidden), windows)
    )
    for step, (batch, truth) in enumerate(zip(questions, answers, strict=True)):
        mask, made = 1 - batch.isnan().float(), generate(batch)
        completed = torch.where(batch.isnan(), made, batch)
        hint = torch.where(torch.rand_like(mask) < 0.9, mask, 0.5)
        for turn, optimizer in enumerate(optimizers):
            logits = discriminator(torch.cat([completed if turn else completed.detach(), hint], 1))
            if turn:
                error = (made - truth).abs().mean()
                loss = cross_entropy(logits, torch.ones_like(mask), 1 - mask) + 100 * error
            else:
                loss = cross_entropy(logits, mask)
            optimizer.param_groups[0]["lr"] = 2e-3 * (1 - step / len(questions))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return lambda asked: generate(torch.from_numpy(asked).flatten(1)).detach().numpy().reshape(asked.shape)


# How it learns, from how many windows, and whether one model serves every share of missing fixes.
# A seventh as many windows makes SAITS and GP-VAE up to a tenth worse.
METHODS = {
    "MICE": (mice, 20_000, False),
    "MissForest": (miss_forest, 20_000, True),
    "GAIN": (gain, 1_500_000, True),
    "GP-VAE": (vae, 300_000, True),
    "SAITS": (saits, 700_000, True),
}
