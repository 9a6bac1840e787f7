"""Local times as instants, through the clock changes."""

import pandas as pd
import pyarrow as pa

from pg_retrace.errors import RetraceError
from pg_retrace.files.options import RepeatedHour
from pg_retrace.files.times import INSTANT


def localize(
    local: pa.ChunkedArray, vehicles: pa.ChunkedArray, zone: str, repeated_hour: RepeatedHour | None
) -> pa.Array:
    clock = local.to_pandas()
    earlier, later = (
        clock.dt.tz_localize(zone, ambiguous=summer, nonexistent="NaT") for summer in (True, False)
    )
    skipped = earlier.isna() & clock.notna()
    if skipped.any():
        raise RetraceError(
            f"{clock[skipped].iloc[0]} never was in {zone}, where the clocks skipped it",
            "The times are in another zone. Name it, as in --timezone UTC.",
        )
    repeated = (earlier != later) & clock.notna()
    if repeated.any():
        second = _in_second_pass(clock[repeated], vehicles.to_pandas()[repeated], zone, repeated_hour)
        earlier = earlier.mask(second.reindex(clock.index, fill_value=False), later)
    return pa.array(earlier).cast(INSTANT)


def _in_second_pass(
    clock: pd.Series, vehicles: pd.Series, zone: str, repeated_hour: RepeatedHour | None
) -> pd.Series:
    """A vehicle that was logged in order through both passes of the hour steps back in time just once."""
    nights = [vehicles.factorize()[0], clock.dt.date]
    steps_back = (clock.groupby(nights).diff() < -pd.Timedelta(minutes=5)).groupby(nights)
    unsettled = steps_back.transform("sum") != 1
    if unsettled.any() and not repeated_hour:
        raise RetraceError(
            f"{clock[unsettled].iloc[0]} came twice in {zone}, where the clocks went back",
            "Say which is meant where the order of rows does not: --repeated-hour earlier or later.",
        )
    return (steps_back.cumsum() > 0).mask(unsettled, repeated_hour == RepeatedHour.LATER)
