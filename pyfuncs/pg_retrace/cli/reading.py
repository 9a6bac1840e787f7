"""What the commands that read fixes share: their options, their progress bars and their notes."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import psycopg
import typer
from rich.progress import MofNCompleteColumn, Progress

from pg_retrace.cli.common import console
from pg_retrace.files.options import ReadOptions, checked_zone

if TYPE_CHECKING:
    import pyarrow as pa

    from pg_retrace.files.read import Fixes

FIXES_HELP = "A file of fixes, or a folder or ZIP archive of such files."

# The fields of ReadOptions that are options: (what to show for the value, help).
OPTIONS = {
    "vehicle": ("COLUMN", "The vehicle's id."),
    "time": ("COLUMN", "The time of the fix."),
    "lon": ("COLUMN", "The longitude, or x."),
    "lat": ("COLUMN", "The latitude, or y."),
    "speed": ("COLUMN", "The speed."),
    "heading": ("COLUMN", "The heading, in degrees from north."),
    "accuracy": ("COLUMN", "The receiver's estimate of its own error, in metres."),
    "trip": ("COLUMN", "Your own name for each trip, such as a fare's id. By default only trip_key."),
    "speed_unit": (None, "By default what the column's name says, or else km/h."),
    "time_unit": (None, "What times that are numbers count: epoch time, or a spreadsheet's days."),
    "date_order": (None, "Settles dates such as 03/04/2024."),
    "repeated_hour": (None, "Settles local times in the hour when the clocks go back."),
    "crs": ("CRS", "The coordinate system, such as EPSG:3857. By default the file's, or else WGS 84."),
    "format": (None, "By default what the extension says."),
    "columns": ("NAME,...", "Column names, for a file without a header."),
    "encoding": ("NAME", "Of a text file."),
    "layer": ("NAME", "Of a GeoPackage that has several."),
}


def with_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of the command's parameter `options` as options of their own."""

    @wraps(command)
    def gathered(**arguments: Any) -> None:
        options = ReadOptions(**{name: arguments.pop(name) for name in OPTIONS})
        command(**arguments, options=options)

    own = [each for each in inspect.signature(command).parameters.values() if each.name != "options"]
    added = []
    for field in fields(ReadOptions):
        if field.name in OPTIONS:
            metavar, text = OPTIONS[field.name]
            option = typer.Option(f"--{field.name.replace('_', '-')}", metavar=metavar, help=text)
            kind = inspect.Parameter.KEYWORD_ONLY
            annotation = Annotated[field.type, option]  # type: ignore[name-defined]
            added.append(inspect.Parameter(field.name, kind, default=field.default, annotation=annotation))
    gathered.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    gathered.__annotations__ = {each.name: each.annotation for each in [*own, *added]}
    return gathered


Timezone = Annotated[
    str | None,
    typer.Option(
        metavar="ZONE",
        callback=checked_zone,
        help="The zone of local times, such as Europe/Berlin. By default that of the roads.",
    ),
]


def _bars() -> Progress:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Gives a function that advances it."""
    with _bars() as bars:
        yield partial(bars.advance, bars.add_task(description, total=total))


def read(path: Path, options: ReadOptions) -> "Fixes":
    from pg_retrace.files.read import read_fixes

    with _bars() as bars:
        fixes = read_fixes(path, options, partial(bars.track, description="Reading files"))
    for assumption in fixes.assumptions:
        console.print(f"{path}: {assumption}")
    return fixes


def in_zone(
    fixes: "Fixes", connection: psycopg.Connection[Any], timezone: str | None, options: ReadOptions
) -> "pa.Table":
    """Reads local times in `timezone`, or else in the database's zone, and says so."""
    [(database_zone, is_set)] = connection.execute("SELECT timezone, timezone_is_set FROM retrace.settings")
    zone = timezone or database_zone
    if fixes.has_local_times:
        why = "" if timezone else ", the zone of the roads" if is_set else ", for want of roads"
        console.print(f"{fixes.path}: Times without a zone are read as {zone}{why} (see --timezone).")
    return fixes.in_zone(zone, options.repeated_hour)
