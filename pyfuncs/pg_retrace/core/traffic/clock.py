"""The cube's time axis: a week of local time, cut into slots."""

from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from pg_retrace.core.arrays import run_starts
from pg_retrace.core.schema import Array

QUARTER_S = 900  # since 2011, all clocks are changed on a quarter of an hour
THURSDAY = 3  # the weekday of 1 January 1970, from 0


class Clock(NamedTuple):
    timezone: str = "UTC"
    bin_s: int = 3600

    @property
    def bins(self) -> int:
        """In a day."""
        return -(-86_400 // self.bin_s)

    def slot(self, t: float) -> int:
        """(ISO weekday - 1) * bins + hour_bin."""
        return int(self._of_local(t + _utc_offset(self.timezone, t // QUARTER_S)))

    def slots(self, t: Array) -> Array:
        quarter = np.floor(t / QUARTER_S)
        starts = run_starts(quarter)
        offsets = np.array([_utc_offset(self.timezone, one) for one in quarter[starts[:-1]].tolist()])
        local = np.floor(t + offsets.repeat(starts[1:] - starts[:-1])).astype(np.int64)
        return np.asarray(self._of_local(local), np.int32)

    def _of_local(self, seconds: Any) -> Any:
        day = seconds // 86_400
        return (day + THURSDAY) % 7 * self.bins + (seconds - 86_400 * day) // self.bin_s


@lru_cache(maxsize=32_768)
def _utc_offset(timezone: str, quarter: float) -> float:
    instant = min(max(QUARTER_S * quarter, -6e10), 2e11)  # datetime knows the years 1 to 9999 only
    return (datetime.fromtimestamp(instant, ZoneInfo(timezone)).utcoffset() or timedelta()).total_seconds()
