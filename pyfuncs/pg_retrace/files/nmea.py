"""NMEA 0183 logs. The sentences of one instant make one fix; those with a bad checksum are left out."""

import io
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from operator import itemgetter
from pathlib import Path

import pyarrow as pa
from pynmeagps import ERR_IGNORE, NMEAMessage, NMEAReader

from pg_retrace.errors import RetraceError
from pg_retrace.files.content import read_lines
from pg_retrace.files.options import ReadOptions

# The fields that each sentence gives, and their columns.
FIELDS = {
    "RMC": {"lon": "lon", "lat": "lat", "spd": "speed_knots", "cog": "heading_deg"},
    "GGA": {"lon": "lon", "lat": "lat", "alt": "altitude_m", "numSV": "satellites", "HDOP": "hdop"},
    "GLL": {"lon": "lon", "lat": "lat"},
    "VTG": {"sogn": "speed_knots", "cogt": "heading_deg"},
}
COLUMNS = list(dict.fromkeys(column for fields in FIELDS.values() for column in fields.values()))
INTERLEAVED = 20  # A fast receiver mixes the sentences of nearby instants.


@dataclass
class Instant:
    clock: time
    values: dict[str, float]
    day: date | None = None
    has_fix_sentence: bool = False


def read(path: Path, options: ReadOptions) -> pa.Table:
    lines = b"".join(line.strip() + b"\r\n" for line in read_lines(path).splitlines() if line.isascii())
    instants: list[Instant] = []
    for _, sentence in NMEAReader(io.BytesIO(lines), quitonerror=ERR_IGNORE):
        if sentence and sentence.msgID in (*FIELDS, "ZDA"):
            _add(sentence, instants)
    fixes = [
        {"ts": moment, **instant.values}
        for instant, moment in zip(instants, _moments(instants), strict=True)
        if instant.has_fix_sentence
    ]
    fixes.sort(key=itemgetter("ts"))
    schema = pa.schema({"ts": pa.timestamp("us", "UTC")} | dict.fromkeys(COLUMNS, pa.float64()))
    return pa.Table.from_pylist(fixes, schema)


def _add(sentence: NMEAMessage, instants: list[Instant]) -> None:
    fields = vars(sentence)
    if sentence.msgID != "VTG":  # which has no time, and belongs to the sentences before it
        clock = fields.get("time")
        if not isinstance(clock, time):
            return
        recent = range(max(len(instants) - INTERLEAVED, 0), len(instants))
        place = next((place for place in reversed(recent) if instants[place].clock == clock), None)
        instants.append(Instant(clock, {}) if place is None else instants.pop(place))
        instants[-1].day = _day(sentence) or instants[-1].day
        instants[-1].has_fix_sentence |= sentence.msgID != "ZDA"
    # A receiver without a fix repeats its last position, and says so.
    void = fields.get("status") == "V" or fields.get("quality") == 0 or fields.get("posMode") == "N"
    if instants and not void:
        for field, column in FIELDS.get(sentence.msgID, {}).items():
            is_known = sentence.msgID == "VTG" and column in instants[-1].values
            if isinstance(fields.get(field), int | float) and not is_known:
                instants[-1].values[column] = fields[field]


def _day(sentence: NMEAMessage) -> date | None:
    try:
        day = date(sentence.year, sentence.month, sentence.day) if sentence.msgID == "ZDA" else sentence.date
    except (AttributeError, TypeError, ValueError):
        return None
    return day if isinstance(day, date) else None


def _moments(instants: list[Instant]) -> list[datetime]:
    """An instant without a date gets the one that puts it nearest to its neighbour, across midnight too."""
    if not instants:
        raise RetraceError("it has no RMC, GGA or GLL sentence with a time and a right checksum")
    dated = next((datetime.combine(each.day, each.clock, UTC) for each in instants if each.day), None)
    if dated is None:
        raise RetraceError(
            "it gives times of day but no date, having no RMC or ZDA sentence",
            "Set the receiver to send RMC sentences.",
        )
    moments, neighbour = [], dated
    for instant in instants:
        moment = datetime.combine(instant.day or neighbour.date(), instant.clock, UTC)
        if not instant.day:
            moment += timedelta(days=round((neighbour - moment) / timedelta(days=1)))
        moments.append(neighbour := moment)
    return moments
