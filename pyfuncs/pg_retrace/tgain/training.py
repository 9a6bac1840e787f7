"""Trains a generator against a discriminator, on tracks that need not be complete."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from pg_retrace.core.schema import Tracks
from pg_retrace.learn.masking import Masked, Pool
from pg_retrace.tgain import batches, losses, synthetic, validation, windows
from pg_retrace.tgain.muon import Muon
from pg_retrace.tgain.network import Discriminator, Generator

MOST_STEPS, FEWEST_STEPS = 8000, 100
PASSES = 40  # over a history too small for MOST_STEPS
CHECKS = 20  # on held-out tracks, evenly spread over the steps
FEWEST_STEPS_BETWEEN_CHECKS = 50
TEST_PIECES = 600  # a check takes a third as many
PATIENCE = 5  # checks without a gain

# Made-up tracks among the real ones keep alive what a fleet's history lacks, such as speeds.
REHEARSAL = 0.08
REHEARSAL_TRIPS = 1000


class Recipe(NamedTuple):
    steps: int | None = None  # by the size of the history
    seed: int = 0
    rate: float = 4e-3
    adversarial: float = 0.01  # the paper's alpha
    robust_scales: float = losses.ROBUST_SCALES


class Trained(NamedTuple):
    generator: Generator
    steps: int  # taken, before it ended or stopped early
    test: Masked  # held-out tracks, hidden in a way that no choice was made on


Progress = Callable[[int, int, float], None]  # steps taken, steps planned, best held-out error


def train(start: Generator, tracks: Tracks, recipe: Recipe, progress: Progress = lambda *_: None) -> Trained:
    learned, held_out = validation.split(tracks)
    planned = recipe.steps or int(
        np.clip(PASSES * len(learned.t) / (batches.WINDOWS * windows.LENGTH), FEWEST_STEPS, MOST_STEPS)
    )
    torch.manual_seed(recipe.seed)
    torch.set_num_threads(1)  # on matrices this small, threads spend a busy machine's time waiting
    rng = np.random.default_rng(recipe.seed)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    pool = Pool(held_out)
    stopping, calibrating, final = (batches.draw([(pool, TEST_PIECES // part)], rng) for part in (3, 1, 1))
    made_up = synthetic.tracks(REHEARSAL_TRIPS, rng)
    stream = batches.stream([(learned, 1 - REHEARSAL), (made_up, REHEARSAL)], rng, device)

    game = _Game(copy.deepcopy(start).to(device), recipe, device)
    # An average over recent steps shows a gain or a loss without the noise of the last one.
    average = AveragedModel(game.generator, multi_avg_fn=get_ema_multi_avg_fn(max(1 - 50 / planned, 0)))  # type: ignore[no-untyped-call]
    best, best_error, stale = copy.deepcopy(start), validation.score(start, stopping).error_m, 0
    checks = set(
        np.linspace(
            planned, 0, min(CHECKS, -(-planned // FEWEST_STEPS_BETWEEN_CHECKS)), endpoint=False
        ).astype(int)
    )
    for step in range(1, planned + 1):
        game.play(next(stream), recipe.rate * min(step / 20, 1 - (step - 1) / planned))
        average.update_parameters(game.generator)
        if step in checks:
            candidate = Generator()
            candidate.load_state_dict(average.module.state_dict())
            error, stale = validation.score(candidate, stopping).error_m, stale + 1
            if error < best_error:
                best, best_error, stale = candidate, error, 0
        progress(step, planned, best_error)
        if stale == PATIENCE:
            break
    validation.calibrate(best, calibrating)
    return Trained(best, step, final)


class _Game:
    """The two networks and their optimizers."""

    def __init__(self, generator: Generator, recipe: Recipe, device: torch.device) -> None:
        self.generator, self._recipe = generator, recipe
        self._discriminator = Discriminator(losses.SERIES_CHANNELS).to(device)
        self._discriminator_adam = torch.optim.Adam(self._discriminator.parameters(), 2e-3, fused=True)
        inner = {p for p in generator.parameters() if p.ndim == 2 and p is not generator.output.weight}
        self._muon = Muon([p for p in generator.parameters() if p in inner])
        others = [p for p in generator.parameters() if p not in inner]
        self._adam = torch.optim.Adam(others, betas=(0.9, 0.98), fused=True)

    def play(self, batch: batches.Batch, rate: float) -> None:
        generator = self.generator
        shift, speed, log_radius = generator(
            generator.read(batch.features),
            batch.before,
            batch.after,
            batch.row_features,
            batch.moves,
            batch.speed_moves,
        )
        loss = losses.reconstruction(batch, shift, speed, log_radius, self._recipe.robust_scales)
        if self._recipe.adversarial:
            loss = loss + self._recipe.adversarial * self._challenge(batch, shift)
        generator.zero_grad()
        torch.autograd.backward(loss, inputs=list(generator.parameters()))
        torch.nn.utils.clip_grad_norm_(generator.parameters(), 1)
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        self._muon.step(rate)

    def _challenge(self, batch: batches.Batch, shift: torch.Tensor) -> torch.Tensor:
        """Trains the discriminator on the mask, and returns how easily it then spots the imputed rows."""
        series = losses.completed_series(batch, shift)
        hint, untold = losses.hint(batch)
        self._discriminator_adam.zero_grad()
        guess = self._discriminator(series.detach(), hint)
        torch.autograd.backward(losses.cross_entropy(guess, batch.observed, untold))
        self._discriminator_adam.step()
        return losses.cross_entropy(
            self._discriminator(series, hint), batch.present, untold & ~batch.observed
        )
