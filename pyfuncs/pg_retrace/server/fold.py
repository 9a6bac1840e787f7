"""Sums pending changes by the cells of the cube, which numpy does several times as fast as the server."""

import numpy as np

from pg_retrace.core.tables import sum_by
from pg_retrace.server import arrays, entry, snapshot

COLUMNS = ("road_id", "day", "hour_bin", "count", "distance", "duration", "squares")
SATURDAY = 5  # the weekday of 1 January 2000, from 0


@entry
def summed(last_change_id: int) -> list[dict[str, object]]:
    """The rows of `retrace._summed_changes`. The cells come in the order in which their table stores them."""
    listed = ", ".join(f"retrace._bytes({name}) AS {name}" for name in COLUMNS)
    query = snapshot.plan(f"SELECT {listed} FROM retrace._cube_queue WHERE change_id <= $1", "bigint")
    changes = query.execute([last_change_id])
    road_id, day, hour_bin, *sums = (
        np.concatenate([arrays.read_int8s(change[name]) for change in changes]) for name in COLUMNS
    )
    del changes
    road_ids, road = np.unique(road_id, return_inverse=True)
    day, road, hour_bin, *sums = sum_by([day, road, hour_bin], sums)
    by_date = [road, day, hour_bin, *sums]
    by_weekday = sum_by([road, (day + SATURDAY) % 7 + 1, hour_bin], sums)
    return [
        {"weekly": weekly, "cells": np.column_stack([road_ids[cells[0]], *cells[1:]]).tobytes()}
        for weekly, cells in ((False, by_date), (True, by_weekday))
    ]
