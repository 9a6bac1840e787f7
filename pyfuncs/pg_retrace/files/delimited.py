"""CSV, TSV and their kin. Every column comes back as text, so that `007` stays `007`."""

import csv
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pg_retrace.errors import RetraceError
from pg_retrace.files import names
from pg_retrace.files.content import read_text
from pg_retrace.files.options import ReadOptions

SEPARATORS = ",;\t|"
MOST_TITLE_LINES = 50
SNIFFED_CHARACTERS = 2000  # The sniffer's time grows with the square of a line's length.
LINE = re.compile(r"(?<![^\r\n])[^\S\r\n]*+\S[^\r\n]*")  # that is not blank


def read(path: Path, options: ReadOptions) -> pa.Table:
    text = read_text(path, options.encoding)
    lines = list(islice(LINE.finditer(text), MOST_TITLE_LINES))
    if not lines:
        return pa.table({})
    for line in lines:
        separator, cells = _split(line[0])
        if _is_header(cells, options):
            return _parse(text[line.end() :], separator, cells)
    separator, cells = _split(lines[0][0])
    if options.columns:
        return _without_header(text, options.columns.split(","))
    if any(re.fullmatch(r"-?\d+[.,]\d+", cell) for cell in cells):
        raise RetraceError(
            "its first line holds values, not column names",
            "Name the columns, as in --columns vehicle_id,ts,lon,lat, or for T-Drive logs: --format t-drive",
        )
    return _parse(text[lines[0].end() :], separator, cells)


def read_t_drive(path: Path, options: ReadOptions) -> pa.Table:
    return _without_header(read_text(path, options.encoding), ["vehicle_id", "ts", "lon", "lat"])


def read_geolife(path: Path, options: ReadOptions) -> pa.Table:
    """Six lines of preamble, times in UTC, and the person's number in the path: 128/Trajectory/*.plt."""
    rows = "".join(read_text(path, options.encoding).splitlines(keepends=True)[6:])
    table = _parse(rows, ",", ["lat", "lon", "zero", "altitude_ft", "days", "date", "time_utc"])
    folder = path.resolve().parent
    if folder.name == "Trajectory":
        table = table.append_column("vehicle_id", pa.repeat(folder.parent.name, len(table)))
    return table.drop_columns(["zero", "days"])


def _without_header(rows: str, columns: list[str]) -> pa.Table:
    """The separator is the one that parts the first row into those columns."""
    first_row = found[0] if (found := LINE.search(rows)) else ""
    fitting = (each for each in SEPARATORS if first_row.rstrip(each).count(each) == len(columns) - 1)
    return _parse(rows, next(fitting, ","), [*columns, ""])


def _split(line: str) -> tuple[str, list[str]]:
    with suppress(csv.Error):
        separator = csv.Sniffer().sniff(line[:SNIFFED_CHARACTERS], SEPARATORS).delimiter
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        names.check_count(len(cells))
        return separator, [cell.strip() for cell in cells]
    return ",", [line.strip()]


def _is_header(cells: list[str], options: ReadOptions) -> bool:
    """It names two parts of a fix. One is not enough: a title row may say `Date,4 May`."""
    named = {"time": options.time, "lon": options.lon, "lat": options.lat, "geometry": None}
    return sum(bool(names.find(part, cells) or names.find(part, cells, named[part])) for part in named) >= 2


def _parse(rows: str, separator: str, header: list[str]) -> pa.Table:
    columns = names.distinct(name or f"column_{number}" for number, name in enumerate(header, 1))
    # A header may end in a separator that the rows lack.
    first_row = LINE.search(rows)
    if not first_row:
        return pa.table({})
    if not header[-1] and len(next(csv.reader([first_row[0]], delimiter=separator))) < len(header):
        columns.pop()
    ragged = []

    def on_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.replace(separator, "").strip():
            return "skip"
        ragged.append(row)
        return "error"

    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(rows.encode()),
            pyarrow.csv.ReadOptions(column_names=columns, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged_row
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(columns, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise RetraceError(str(error), "Look for a quote that is never closed.") from None
        row = ragged[0]
        raise RetraceError(
            f"a row has {row.actual_columns} fields, not {row.expected_columns}: {row.text[:100]!r}",
            f"Mend or remove that row. A value that contains {separator!r} needs double quotes around it.",
        ) from None
    if '"' in rows:
        _check_quotes(table, separator)
    unnamed = [column for column, name in zip(columns, header, strict=False) if not name]
    table = table.drop_columns([column for column in unnamed if table[column].null_count == len(table)])
    return _without_empty_rows(table)


def _check_quotes(table: pa.Table, separator: str) -> None:
    """A quote that is left open in the last column swallows the rows after it, and still parses."""
    whole_row = rf"[\r\n]([^\r\n]*[{separator}]){{{min(table.num_columns - 1, 100)}}}"
    row = pc.index(pc.match_substring_regex(table.columns[-1], whole_row), True).as_py()
    if row >= 0:
        raise RetraceError(f"a quote in data row {row + 1} is never closed", "Close it, or remove it.")


def _without_empty_rows(table: pa.Table) -> pa.Table:
    if any(column.null_count == 0 for column in table.columns):
        return table
    filled = pa.repeat(False, len(table))
    for column in table.columns:
        filled = pc.or_(filled, column.is_valid())
    return table.filter(filled)
