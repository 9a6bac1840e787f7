"""pg-retrace train: trains TGAIN in this process, on the database's fixes, and registers the model there."""

import io
from datetime import UTC, datetime
from typing import Annotated, NamedTuple

import typer
from rich.progress import Progress

from pg_retrace import tgain
from pg_retrace.cli.common import Dsn, connect, console
from pg_retrace.cli.refresh import refresh

ABOUT_FIXES = 2_000_000  # of a larger history, a sample of whole trips


class Outcome(NamedTuple):
    name: str
    fixes: int
    steps: int
    error_m: float
    within_radius: float
    smoother_error_m: float
    rival: str  # the default model before
    rival_error_m: float

    @property
    def promoted(self) -> bool:
        return self.error_m < self.rival_error_m


def train(dsn: str, name: str | None = None, seed: int = 0, steps: int | None = None) -> Outcome:
    """Refreshes, trains and registers. Raises `tgain.TooFewFixesError` if the history is too small."""
    name = f"trained-{datetime.now(UTC):%Y%m%d-%H%M%S}" if name is None else name
    with connect(dsn) as connection:
        connection.execute("SELECT retrace._tgain_may_register(%s)", [name])
    tgain.require_torch("this Python")
    import numpy as np

    from pg_retrace.core.schema import Tracks
    from pg_retrace.tgain import model, network, training, validation

    refresh(dsn)
    with connect(dsn) as connection:
        [(history,)] = connection.execute("SELECT retrace._tgain_history(%s)", [ABOUT_FIXES], binary=True)
    if history is None:
        raise tgain.TooFewFixesError(
            "there are no trips to train on",
            "Register fixes with retrace.add_source or `pg-retrace import-fixes`.",
        )
    tracks = Tracks(**np.load(io.BytesIO(history)))
    shipped = model.from_weights(tgain.SHIPPED_WEIGHTS.read_bytes())

    # No connection is held meanwhile: minutes of silence would outlast many a pooler's patience.
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Training", total=None)

        def show(step: int, planned: int, error_m: float) -> None:
            progress.update(
                task, completed=step, total=planned, description=f"Training, error {error_m:.2f} m"
            )

        trained = training.train(shipped, tracks, training.Recipe(steps, seed), show)

    with connect(dsn) as connection, connection.transaction():
        query = "SELECT name, weights FROM retrace._tgain_models WHERE is_default"
        default = connection.execute(query, binary=True).fetchone()
        rival, rival_generator = (
            (default[0], model.from_weights(default[1])) if default else (tgain.SHIPPED, shipped)
        )
        ours, smoother, theirs = (
            validation.score(generator, trained.test)
            for generator in (trained.generator, network.Generator(), rival_generator)
        )
        outcome = Outcome(name, len(tracks.t), trained.steps, *ours, smoother.error_m, rival, theirs.error_m)
        files = model.to_script(trained.generator), model.to_weights(trained.generator)
        connection.execute(
            "SELECT retrace.tgain_register(%s, %s, %s, %s, %s, %s, %s)",
            [name, *files, outcome.fixes, ours.error_m, smoother.error_m, ours.within_radius],
        )
        if outcome.promoted:
            connection.execute("SELECT retrace.tgain_use(%s)", [name])
    return outcome


def command(
    dsn: Dsn,
    name: Annotated[str | None, typer.Option(help="The model's name. Default: trained-DATE-TIME.")] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32, help="The same seed and fixes give the same model.")
    ] = 0,
    steps: Annotated[
        int | None, typer.Option(min=1, help="At most so many batches. Default: by the number of fixes.")
    ] = None,
) -> None:
    """Train TGAIN on the sources. The model becomes the default if it is better. Needs a superuser."""
    outcome = train(dsn, name, seed, steps)
    print(f"Trained {outcome.name} on {outcome.fixes:,} fixes in {outcome.steps:,} steps.")
    print("Error on held-out trips:")
    print(f"{outcome.error_m:9.2f} m  {outcome.name} ({outcome.within_radius:.0%} within radius_m)")
    print(f"{outcome.rival_error_m:9.2f} m  {outcome.rival}")
    print(f"{outcome.smoother_error_m:9.2f} m  the smoother alone")
    print(
        f"The default is now {outcome.name}." if outcome.promoted else f"The default stays {outcome.rival}."
    )
