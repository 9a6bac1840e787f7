"""The distance in `vehicle_days` of thinned trips, beside straight lines and OSRM's routes."""

from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.common import Bench, Connection, Tables, load, run, select, table
from benchmarks.yardstick import distances

METRES = "SELECT vehicle_id::bigint AS trip, sum(metres) AS metres FROM retrace.vehicle_days GROUP BY 1"


def our_metres(connection: Connection, fixes: pd.DataFrame) -> np.ndarray:
    """Each trip is a vehicle of its own."""
    load(connection, "thinned", fixes.assign(vehicle_id=fixes.trip_id).drop(columns="trip_id"))
    connection.execute("SELECT retrace.add_source('thinned')")
    connection.execute("CALL retrace.refresh()")
    metres = select(connection, METRES).set_index("trip").metres
    connection.execute("SELECT retrace.remove_source('thinned')")
    return metres.reindex(fixes.trip_id.unique(), fill_value=0).to_numpy(float)


def osrm_scores(bench: Bench, city: Path) -> pd.DataFrame:
    """As recorded, or else measured now."""
    recorded = pd.read_json(distances.RECORDED, lines=True) if distances.RECORDED.exists() else None
    if recorded is not None and (recorded.city == city.name).any():
        return recorded[recorded.city == city.name]
    if not bench.options.peers:
        raise SystemExit(f"No distances are recorded for {city.name}. Pass --peers to measure them.")
    scores = bench.ask_peers("benchmarks.yardstick.distances", city)
    with distances.RECORDED.open("a") as record:
        scores.to_json(record, orient="records", lines=True, double_precision=5)
    return scores


def cell(scores: pd.DataFrame) -> str:
    """Each figure is the best of its rows."""
    return f"{min(scores.total, key=abs):+.1%} / {scores.by_trip.min():.1%}"


def measure(bench: Bench) -> Tables:
    rows = []
    for city in bench.cities:
        osrm = osrm_scores(bench, city) if city in bench.mapped_cities else None
        with bench.city(city, history=None) as connection:
            for period_s in distances.PERIODS_S:
                fixes = distances.thinned(city, period_s)
                straight, ours = (
                    cell(pd.DataFrame([distances.score(city, metres)]))
                    for metres in (distances.straight(fixes), our_metres(connection, fixes))
                )
                routed = "no roads" if osrm is None else cell(osrm[osrm.period_s == period_s])
                rows.append([city.name, f"{period_s // 60} min", straight, routed, f"**{ours}**"])
    yield "distance", table(["city", "a fix every", "straight lines", "OSRM", "`vehicle_days`"], rows)


if __name__ == "__main__":
    run(__doc__, measure)
