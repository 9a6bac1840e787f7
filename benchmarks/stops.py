"""The precision and recall of `retrace.stops`, beside those of trackintel's and MovingPandas's detectors."""

from itertools import product
from pathlib import Path

import pandas as pd
from benchmarks.common import Bench, Tables, load, run, select, table
from benchmarks.yardstick import stops

STOPS = """SELECT vehicle_id::int, date_part('epoch', arrived_at) AS arrived,
                  date_part('epoch', departed_at) AS departed FROM retrace.stops"""
OURS = "`stops`"
DETECTORS = [*stops.DETECTORS, OURS]


def our_scores(bench: Bench, city: Path) -> pd.DataFrame:
    """With default settings, and without roads or history."""
    trips, scores = pd.read_parquet(city / "test.parquet"), []
    truth = stops.true_stops(trips)
    for step_s, noise_m in product(stops.STEPS_S, stops.NOISES_M):
        bench.cluster.drop_database("stops")
        with bench.database("stops") as connection:
            load(connection, "fixes", stops.pose(trips, step_s, noise_m))
            connection.execute("SELECT retrace.add_source('fixes')")
            connection.execute("CALL retrace.refresh()")
            score = stops.score(truth, select(connection, STOPS))
        scores.append({"city": city.name, "step_s": step_s, "noise_m": noise_m, "peer": OURS} | score)
    return pd.DataFrame(scores).assign(true=len(truth) // stops.DRAWS)


def peer_scores(bench: Bench, cities: list[Path]) -> pd.DataFrame:
    if not bench.options.all_peers:
        return pd.read_json(stops.RECORDED, lines=True)
    scores = pd.concat(bench.ask_peers("benchmarks.yardstick.stops", city) for city in cities)
    if bench.options.write:
        scores.to_json(stops.RECORDED, orient="records", lines=True)
    return scores


def cells(scores: pd.DataFrame) -> list[str]:
    """Each detector's mean figures, and the peers that ours beats in both precision and recall."""
    mean = scores.groupby("peer")[["precision", "recall", "f1", "error_s"]].mean().loc[DETECTORS]
    ours, peers = mean.loc[OURS], mean.drop(OURS)
    beaten = peers.index[(peers.precision < ours.precision) & (peers.recall < ours.recall)]
    return [
        *(f"{one.precision:.2f} / {one.recall:.2f}" for one in mean.itertuples()),
        "**both**" if len(beaten) == len(peers) else ", ".join(beaten) or "neither",
        f"{ours.f1:.2f} ({peers.f1.max():.2f})",
        f"{ours.error_s:.0f} ({peers.error_s.min():.0f})",
    ]


def measure(bench: Bench) -> Tables:
    cities = [city for city in bench.cities if city.name in stops.CITIES]
    if not cities:
        return
    theirs, rows, counts = peer_scores(bench, cities), [], []
    for city in cities:
        ours = our_scores(bench, city)
        scores = pd.concat([theirs[theirs.city == city.name], ours])
        for (step_s, noise_m), some in scores.groupby(["step_s", "noise_m"]):
            rows.append([city.name, f"{step_s} s", f"{noise_m} m", *cells(some)])
        rows.append([f"**{city.name}**", "**mean**", "", *cells(scores)])
        counts.append(f"{ours.true[0]} in {city.name}")
    header = [
        "city",
        "step",
        "noise",
        *DETECTORS,
        "better in both than",
        "F1 (best peer)",
        "s off (best peer)",
    ]
    yield "stops", table(header, rows, f"True stops: {', '.join(counts)}.")


if __name__ == "__main__":
    run(__doc__, measure)
