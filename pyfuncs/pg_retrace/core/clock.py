"""The cube's time axis: a week of local time, cut into slots."""

from datetime import datetime
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from pg_retrace.core.tables import Array


class Clock(NamedTuple):
    timezone: str = "UTC"
    bin_s: int = 3600

    @property
    def bins(self) -> int:
        """In a day."""
        return -(-86_400 // self.bin_s)

    def slot(self, t: float) -> int:
        """(ISO weekday - 1) * bins + hour_bin."""
        return _slot(self, t // 60)

    def slots(self, t: Array) -> Array:
        return np.array([_slot(self, minute) for minute in (t // 60).tolist()], np.int32)


@lru_cache(maxsize=32_768)
def _slot(clock: Clock, minute: float) -> int:
    instant = min(max(60 * minute, -6e10), 2e11)  # datetime knows the years 1 to 9999 only
    local = datetime.fromtimestamp(instant, ZoneInfo(clock.timezone))
    return local.weekday() * clock.bins + (3600 * local.hour + 60 * local.minute) // clock.bin_s
