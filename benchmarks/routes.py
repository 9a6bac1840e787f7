"""The route error of `retrace.match`, beside that of OSRM, Valhalla and FMM. Needs --routes."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import shapely
from benchmarks.common import Bench, Connection, Tables, load, run, select, table
from benchmarks.yardstick import peers, routes
from shapely.ops import substring

from pg_retrace.admin.roads import import_roads

MATCH = """
    SELECT m.source, m.target, m.partial, m.break_before, m.metres / r.length_m AS share,
           ST_AsBinary(m.geom) AS wkb
    FROM (SELECT array_agg(ts) AS ts, array_agg(geom) AS geom FROM question) AS q,
         retrace.match(q.ts, q.geom) AS m
    JOIN retrace.roads AS r USING (road_id) WHERE m.metres > 0 ORDER BY m.ordinal"""


def matched_paths(connection: Connection, track: routes.Track, step_s: int) -> Iterator[np.ndarray]:
    """Of a road driven in part: its end if the route starts or turns around there, or else its start."""
    load(connection, "question", track.thinned(step_s).assign(speed_kmh=np.nan))
    before = None
    for road in select(connection, MATCH).itertuples():
        line = shapely.transform(shapely.from_wkb(road.wkb), track.plane.to_metres)
        if road.partial:
            starts = before is None or pd.notna(road.break_before)
            turns = (
                not starts and before.partial and (before.source, before.target) == (road.target, road.source)
            )
            line = substring(line, *((1 - road.share, 1) if starts or turns else (0, road.share)), True)
        before = road
        yield shapely.get_coordinates(line)


def our_scores(bench: Bench) -> pd.DataFrame:
    scores = []
    with bench.database("routes") as connection:
        for track in routes.tracks(bench.options.routes):
            import_roads(bench.cluster.dsn("routes"), track.folder / "roads.osm.pbf")
            for step_s in routes.STEPS_S:
                score = track.score(matched_paths(connection, track, step_s))
                scores.append({"track": track.folder.name, "step_s": step_s} | score)
    return pd.DataFrame(scores)


def peer_scores(bench: Bench) -> pd.DataFrame:
    """Each peer's score on each track, in the setting that is its best at that rate."""
    if not bench.options.all_peers:
        return pd.read_json(routes.RECORDED, lines=True, dtype={"track": str})
    scores = bench.ask_peers("benchmarks.yardstick.routes", bench.options.routes)
    scores = pd.concat(
        min((setting for _, setting in tried.groupby("setting")), key=routes.error)
        for _, tried in scores.groupby(["peer", "step_s"])
    )
    if bench.options.write:
        scores.to_json(routes.RECORDED, orient="records", lines=True)
    return scores


def measure(bench: Bench) -> Tables:
    if not bench.options.routes:
        return
    all_ours, all_theirs, rows = our_scores(bench), peer_scores(bench), []
    for step_s, ours in all_ours.groupby("step_s"):
        theirs = all_theirs[(all_theirs.step_s == step_s) & all_theirs.track.isin(ours.track)]
        errors = [routes.error(theirs[theirs.peer == peer]) for peer in peers.MATCHERS]
        wrong_m = (ours.added_m + ours.missed_m).set_axis(ours.track)
        rows.append([
            f"{step_s} s",
            *(f"{error:.2%}" for error in (*errors, routes.error(ours))),
            f"**{routes.error(ours) / min(errors):.2f}**",
            f"{ours.added_m.sum() / 1000:.1f} / {ours.missed_m.sum() / 1000:.1f}",
            ", ".join(f"{track} ({metres / 1000:.1f})" for track, metres in wrong_m.nlargest(3).items()),
        ])  # fmt: skip
    header = ["step", "OSRM", "Valhalla", "FMM", "`match`", "over the best", "km added / missed"]
    note = f"{len(ours)} tracks, whose true routes are {ours.true_m.sum() / 1000:.0f} km long."
    yield "routes", table([*header, "worst tracks (km wrong)"], rows, note)


if __name__ == "__main__":
    run(__doc__, measure)
