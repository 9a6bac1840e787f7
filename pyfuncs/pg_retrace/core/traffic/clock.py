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
        day, second = divmod(t + _utc_offset(self.timezone, t // QUARTER_S), 86_400)
        return int(self.slot_of(day, second // self.bin_s))

    def slots(self, t: Array) -> Array:
        return np.asarray(self.slot_of(*self.days_and_bins(t)), np.int32)

    def slot_of(self, day: Any, hour_bin: Any) -> Any:
        """(ISO weekday - 1) * bins + hour_bin."""
        return (day + THURSDAY) % 7 * self.bins + hour_bin

    def days_and_bins(self, t: Array) -> tuple[Array, Array]:
        """Local dates, in days from 1 January 1970, and the bins since their midnight."""
        quarter = np.floor(t / QUARTER_S)
        starts = run_starts(quarter)
        offsets = np.array([_utc_offset(self.timezone, one) for one in quarter[starts[:-1]].tolist()])
        local = np.floor(t + offsets.repeat(starts[1:] - starts[:-1])).astype(np.int64)
        day = local // 86_400
        return day, (local - 86_400 * day) // self.bin_s


@lru_cache(maxsize=32_768)
def _utc_offset(timezone: str, quarter: float) -> float:
    instant = min(max(QUARTER_S * quarter, -6e10), 2e11)  # datetime knows the years 1 to 9999 only
    return (datetime.fromtimestamp(instant, ZoneInfo(timezone)).utcoffset() or timedelta()).total_seconds()
