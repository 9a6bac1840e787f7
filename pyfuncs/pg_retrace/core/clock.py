"""The cube's time axis: a week of local time, cut into slots."""

from datetime import datetime
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from pg_retrace.core.tables import Array, run_starts

QUARTER_S = 900  # clocks change on the quarter hour
FIRST_MONDAY_S = 4 * 86_400


class Clock(NamedTuple):
    timezone: str = "UTC"
    bin_s: int = 3600

    @property
    def bins(self) -> int:
        """In a day."""
        return -(-86_400 // self.bin_s)

    def slot(self, t: float) -> int:
        """(ISO weekday - 1) * bins + hour_bin."""
        return int(self._local_slot(t + _utc_offset(self.timezone, t // QUARTER_S)))

    def slots(self, t: Array) -> Array:
        quarter = t // QUARTER_S
        starts = run_starts(quarter)
        offset = [_utc_offset(self.timezone, q) for q in quarter[starts[:-1]].tolist()]
        return np.asarray(self._local_slot(t + np.repeat(offset, starts[1:] - starts[:-1])), np.int32)

    def _local_slot(self, local: float | Array) -> float | Array:
        week = (local - FIRST_MONDAY_S) % (7 * 86_400)
        return week // 86_400 * self.bins + week % 86_400 // self.bin_s


@lru_cache(maxsize=65_536)
def _utc_offset(timezone: str, quarter: float) -> float:
    instant = min(max(quarter * QUARTER_S, -6e10), 2e11)  # datetime knows the years 1 to 9999 only
    offset = datetime.fromtimestamp(instant, ZoneInfo(timezone)).utcoffset()
    return offset.total_seconds() if offset else 0.0
