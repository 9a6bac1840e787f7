"""Columns of text as numbers."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from pg_retrace.errors import RetraceError

MISSING = pa.array(["", "-", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n"])
NUMBER = r"(?i)^[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|infinity)$"


def is_text(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.string(), pa.large_string())


def present(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without spaces at the ends, and null where the text is a way of saying that there is no value."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), MISSING), None, text)


def parse(column: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """Floats, with null for NaN. A comma is a decimal comma: see `ungrouped` for thousands."""
    try:
        values = column.cast(pa.float64(), safe=False)
    except pa.ArrowNotImplementedError:
        raise RetraceError(f"column {name!r} holds {column.type}, not numbers") from None
    except pa.ArrowInvalid:
        text = present(column.cast(pa.string()))
        wrong = pc.index(pc.match_substring_regex(text, NUMBER), False).as_py()
        if wrong >= 0:
            raise RetraceError(
                f"{text[wrong].as_py()!r} in column {name!r}, data row {wrong + 1}, is not a number",
                "Mend it, or leave it empty to have it restored.",
            ) from None
        values = pc.replace_substring(text, ",", ".").cast(pa.float64())
    return pc.if_else(pc.is_nan(values), None, values)


def ungrouped(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without separators of thousands. `1,500` has one unless it is how most of the column is written."""
    if not is_text(column):
        return column
    text = present(column)
    grouped = pc.match_substring_regex(text, r"^[1-9]\d{0,2}(,\d{3})+(\.\d+)?$")
    if grouped.equals(pc.match_substring(text, ",")) and (pc.mean(grouped).as_py() or 0) < 0.5:
        text = pc.replace_substring(text, ",", "")
    otherwise = pc.match_substring_regex(text, r"^[1-9]\d{0,2}((\.\d{3})+,\d+|([\pZ']\d{3})+([.,]\d+)?)$")
    return pc.if_else(otherwise, pc.replace_substring_regex(text, r"[.\pZ'](\d{3},)|[\pZ']()", r"\1"), text)


def where_they_are(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text that is all plain numbers, as numbers. Codes such as `007`, `+49` and `1e5` stay text."""
    if is_text(column):
        for pattern, kind in (
            (r"^(0|-?[1-9]\d{0,17})$", pa.int64()),
            (r"^-?(0|[1-9]\d{0,14})(\.\d+)?$", pa.float64()),
        ):
            with suppress(pa.ArrowInvalid):
                numbers = column.cast(kind)
                if pc.all(pc.match_substring_regex(column, pattern)).as_py():
                    return numbers
    return column
