"""Columns of dates and times as timestamps, which have a zone if the file gave one."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

import dateutil.parser
import pyarrow as pa
import pyarrow.compute as pc

from pg_retrace.errors import RetraceError
from pg_retrace.files import numbers
from pg_retrace.files.options import DateOrder, ReadOptions, TimeUnit

INSTANT, LOCAL = pa.timestamp("us", "UTC"), pa.timestamp("us")

MICROSECONDS = {
    TimeUnit.SECONDS: 1e6,
    TimeUnit.MILLISECONDS: 1e3,
    TimeUnit.MICROSECONDS: 1.0,
    TimeUnit.NANOSECONDS: 1e-3,
    TimeUnit.SPREADSHEET: 86_400e6,
}
SPREADSHEET_DAYS_TO_1970 = 25_569
# Only one unit puts an epoch time between these years.
YEAR_1990_US, YEAR_2100_US = 631e12, 4_102e12
YEAR_1_US, YEAR_9999_US = -62_135e12, 253_370e12

MINUTES_AND_SECONDS = r":(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-6]\d(?:[.,]\d+)?))?"
YEAR_LAST_DATE = re.compile(r"(?<![\d:])(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)(?!\d)")


def parse(column: pa.ChunkedArray, name: str, options: ReadOptions) -> pa.ChunkedArray:
    if pa.types.is_timestamp(column.type):
        return column.cast(INSTANT if column.type.tz else LOCAL, safe=False)
    if pa.types.is_nested(column.type):
        raise RetraceError(f"column {name!r} holds {column.type}, not times", "A row must be one fix.")
    text = column.cast(pa.string())
    # ISO 8601, at a fraction of the general parser's cost. A bare date would pass, hence the length.
    if (pc.max(pc.binary_length(text)).as_py() or 0) > len("2020-01-31"):
        for kind in (INSTANT, LOCAL):
            with suppress(pa.ArrowInvalid):
                text[:100].cast(kind)  # Failing is slow, so fail early.
                return text.cast(kind)
    text = numbers.present(text)
    if text.null_count == len(text):
        raise RetraceError(f"column {name!r} has no times", "Name the column that has them with --time.")
    if pc.match_substring_regex(text.drop_null()[0], numbers.NUMBER).as_py():
        counts = numbers.parse(text, name)
        typical = pc.approximate_median(counts).as_py()
        if unit := options.time_unit or _epoch_unit(typical):
            return _from_counts(counts, unit, name)
        if not re.fullmatch(r"(19|20)\d{10}(\d\d)?", f"{typical:.0f}"):  # 20150401080244 is spelled out
            raise RetraceError(
                f"column {name!r} holds numbers such as {typical:g}, which are no recent epoch times",
                "Say what they count: --time-unit spreadsheet for a spreadsheet's days, or s or ms.",
            )
    return _from_spelling(text, name, options.date_order)


def _epoch_unit(typical: float) -> TimeUnit | None:
    units = (unit for unit in TimeUnit if unit != TimeUnit.SPREADSHEET)
    return next((unit for unit in units if YEAR_1990_US < typical * MICROSECONDS[unit] < YEAR_2100_US), None)


def _from_counts(counts: pa.ChunkedArray, unit: TimeUnit, name: str) -> pa.ChunkedArray:
    spreadsheet = unit == TimeUnit.SPREADSHEET
    since_1970 = pc.subtract(counts, SPREADSHEET_DAYS_TO_1970) if spreadsheet else counts
    # A fraction of a day is not exact to the microsecond.
    microseconds = pc.round(pc.multiply(since_1970, MICROSECONDS[unit]), -3 if spreadsheet else 0)
    on_calendar = pc.and_(pc.greater(microseconds, YEAR_1_US), pc.less(microseconds, YEAR_9999_US))
    if (row := pc.index(on_calendar, False).as_py()) >= 0:
        raise RetraceError(f"{counts[row]} in column {name!r}, data row {row + 1}, is no time in {unit}")
    return microseconds.cast(pa.int64()).cast(LOCAL if spreadsheet else INSTANT)


def _from_spelling(text: pa.ChunkedArray, name: str, order: DateOrder | None) -> pa.ChunkedArray:
    """dateutil is slow, so it reads each hour once, and the minutes and seconds are added to that."""
    text = pc.replace_substring_regex(text, r"(UTC|GMT)([+-])", r"\2")  # dateutil would flip this sign
    on_the_hour = pc.replace_substring_regex(text, MINUTES_AND_SECONDS, ":00", max_replacements=1)
    hours = on_the_hour.combine_chunks().dictionary_encode()
    spellings = hours.dictionary.to_pylist()
    order = order or _date_order(spellings, name)
    moments: list[datetime] = []
    for spelling in spellings:
        try:
            moments.append(_moment(spelling, order))
            if bool(moments[-1].tzinfo) != bool(moments[0].tzinfo):
                raise ValueError("some times have a zone and some have none")
        except (ValueError, OverflowError) as error:
            row = pc.index(on_the_hour, spelling).as_py()
            cause = "it is not a date and time" if isinstance(error, dateutil.parser.ParserError) else error
            raise RetraceError(
                f"{text[row].as_py()!r} in column {name!r}, data row {row + 1}, cannot be read: {cause}",
                "Times such as 2024-01-31 08:00:00 or 2024-01-31T08:00:00+01:00 are always understood.",
            ) from None
    clock = pc.extract_regex(text, MINUTES_AND_SECONDS)
    minutes, seconds = (numbers.parse(part, name).fill_null(0) for part in clock.flatten())
    rest = pc.round(pc.multiply(pc.add(pc.multiply(minutes, 60), seconds), 1e6)).cast(pa.int64())
    starts = pa.array(moments, INSTANT if moments[0].tzinfo else LOCAL).take(hours.indices)
    return pc.add(starts, rest.cast(pa.duration("us")))


def _date_order(spellings: list[str], name: str) -> DateOrder | None:
    dates = [found for spelling in spellings if (found := YEAR_LAST_DATE.search(spelling))]
    if not dates:
        return None
    full_years = all(len(date[4]) == 4 for date in dates)
    if any(int(date[3]) > 12 for date in dates):
        return DateOrder.MDY
    if all(date[2] == "." for date in dates):  # nobody writes the month first with dots
        return DateOrder.DMY
    if full_years and (any(int(d[1]) > 12 for d in dates) or all(int(d[1]) == int(d[3]) for d in dates)):
        return DateOrder.DMY
    raise RetraceError(
        f"the date {dates[0][0]} in column {name!r} can be read in more than one way",
        "Give the order of day, month and year: --date-order dmy, mdy or ymd.",
    )


def _moment(spelling: str, order: DateOrder | None) -> datetime:
    date = YEAR_LAST_DATE.search(spelling)
    # Two different defaults show whether dateutil had to make up a part.
    first: datetime
    first, second = (
        dateutil.parser.parse(
            spelling,
            default=default,
            dayfirst=bool(date) and order == DateOrder.DMY,
            yearfirst=order == DateOrder.YMD,
            tzinfos=_zone,
        )
        for default in (datetime(2000, 1, 1, 0), datetime(2004, 3, 3, 3))
    )
    if first.date() != second.date():
        raise ValueError("it has no full date")
    if first != second:
        raise ValueError("it has no time of day")
    # dateutil swaps day and month where the order it was given is impossible.
    if date and first.month != int(date[1] if order == DateOrder.MDY else date[3]):
        raise ValueError(f"it does not fit the date order {order}")
    return first.astimezone(UTC) if first.tzinfo else first


def _zone(abbreviation: str | None, offset_s: int | None) -> timezone | None:
    if offset_s is not None:
        return timezone(timedelta(seconds=offset_s))
    if abbreviation:
        raise ValueError(f"{abbreviation} stands for several time zones")
    return None
