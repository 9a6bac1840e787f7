"""Trains the shipped model anew, and writes it beside this file. See README.md."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from rich.progress import Progress

from pg_retrace.core.clean.prepare import prepare
from pg_retrace.core.schema import Tracks, fixes_of
from pg_retrace.learn import masking
from pg_retrace.tgain import model, network, synthetic, training, validation

RECIPE = training.Recipe(steps=10_000, rate=5e-3)
MADE_UP_TRIPS = 16_000
REAL_COPIES = 3  # so that real fixes are about a tenth of what it sees


def read(history: Path) -> Tracks:
    frame = pd.read_parquet(history).sort_values(["vehicle_id", "ts"])
    seconds = (frame.ts - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    columns = (seconds, frame.lon, frame.lat, frame.speed_kmh, frame.heading_deg)
    vehicles = pd.factorize(frame.vehicle_id)[0].astype(np.int32)
    t, lon, lat, speed_kmh, heading_deg = (np.array(column, float) for column in columns)
    return prepare(fixes_of(vehicles, t, lon, lat, speed_kmh=speed_kmh, heading_deg=heading_deg)).tracks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("history", type=Path, help="chicago's history.parquet")
    real = read(parser.parse_args().history)
    made_up = synthetic.tracks(MADE_UP_TRIPS, np.random.default_rng(RECIPE.seed + 1))
    history = masking.join([made_up, *[real] * REAL_COPIES])
    torch.manual_seed(RECIPE.seed)
    with Progress() as progress:
        task = progress.add_task("Training", total=RECIPE.steps)
        trained = training.train(
            network.Generator(), history, RECIPE, lambda step, *_: progress.update(task, completed=step)
        )
    print(trained.steps, "steps; on held-out trips:", validation.score(trained.generator, trained.test))
    print("the smoother alone:", validation.score(network.Generator(), trained.test).error_m)
    Path(__file__).with_name("tgain.pt").write_bytes(model.to_script(trained.generator))
    Path(__file__).with_name("tgain.npz").write_bytes(model.to_weights(trained.generator))


if __name__ == "__main__":
    main()
