"""How well `tdc_estimate` tells the speed of cells that are hidden from the cube."""

from statistics import geometric_mean

import pandas as pd
from benchmarks.common import Bench, Connection, Tables, publish_cube, run, select, table

HIDE = """
    CREATE TEMPORARY TABLE hidden AS
    SELECT tdc.*, coalesce(class, '') AS class FROM retrace.tdc JOIN retrace.roads USING (road_id)
    WHERE hashint8(road_id * 4096 + day * 512 + hour_bin) % 10 = 0;
    DELETE FROM retrace._cube_weekly
    WHERE (road_id, day, hour_bin) IN (SELECT road_id, day, hour_bin FROM hidden)"""
KEPT = "SELECT tdc.*, coalesce(class, '') AS class FROM retrace.tdc JOIN retrace.roads USING (road_id)"
ESTIMATED = """
    SELECT h.*, (SELECT speed_kmh FROM retrace.tdc_estimate AS e
                 WHERE e.road_id = h.road_id AND e.day = h.day AND e.hour_bin = h.hour_bin) AS estimate
    FROM hidden AS h"""


def errors_kmh(connection: Connection) -> tuple[int, float, float, float]:
    """The number of hidden cells, and the mean error of the road's mean, of the class's, and of the view."""
    with connection.transaction(force_rollback=True):
        connection.execute(HIDE)
        publish_cube(connection)
        kept, hidden = select(connection, KEPT), select(connection, ESTIMATED)

    def means(*keys: str) -> list[pd.Series]:
        """Both ways to average: distance over time, and the cells' speeds."""
        groups = kept.groupby(list(keys))
        pooled = [3.6 * groups.metres.sum() / groups.seconds.sum(), groups.speed_kmh.mean()]
        return [hidden.join(mean.rename("guess"), on=list(keys)).guess for mean in pooled]

    def error(guess: pd.Series) -> float:
        return (guess - hidden.speed_kmh).abs().mean(skipna=False)

    by_class = [mean.fillna(kept.speed_kmh.mean()) for mean in means("class", "hour_bin")]
    by_road = [mean.fillna(wider) for mean, wider in zip(means("road_id"), by_class, strict=True)]
    return len(hidden), min(map(error, by_road)), min(map(error, by_class)), error(hidden.estimate)


def measure(bench: Bench) -> Tables:
    rows, ratios = [], []
    for city in bench.mapped_cities:
        with bench.city(city) as connection:
            cells, by_road, by_class, ours = errors_kmh(connection)
        ratios.append(ours / min(by_road, by_class))
        rows.append(
            [city.name, f"{cells:,}", *(f"{each:.2f}" for each in (by_road, by_class, ours, ratios[-1]))]
        )
    if rows:
        rows.append(["**geometric mean**", "", "", "", "", f"**{geometric_mean(ratios):.3f}**"])
        header = ["city", "hidden cells", "road's mean", "class by hour", "`tdc_estimate`", "over the better"]
        yield "cube", table(header, rows)


if __name__ == "__main__":
    run(__doc__, measure)
