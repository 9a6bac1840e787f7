"""pg-retrace evaluate."""

from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from pg_retrace.cli import reading
from pg_retrace.cli.common import Dsn, connect, console
from pg_retrace.files.options import ReadOptions

# The columns of retrace.evaluate, and how each is shown.
FORMATS = {
    "task": "",
    "method": "",
    "fixes": ",",
    "mean_m": ".1f",
    "median_m": ".1f",
    "p90_m": ".1f",
    "within_radius": ".0%",
    "speed_mae_kmh": ".1f",
}


@reading.with_read_options
def command(
    dsn: Dsn,
    options: ReadOptions,
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FIXES]", help="Fixes not learned from. By default, the latest trips."),
    ] = None,
    timezone: reading.Timezone = None,
) -> None:
    """Hide known fixes, restore them by each method, and print the errors. Changes nothing."""
    from pg_retrace.client import question

    select = f"SELECT {', '.join(FORMATS)} FROM retrace.evaluate(%s)"
    with connect(dsn) as connection:
        fixes = reading.in_zone(reading.read(file, options), connection, timezone, options) if file else None
        with console.status("Evaluating"):
            if fixes is None:
                rows = connection.execute(select, [None], binary=True).fetchall()
            else:
                with question.posed(connection, fixes) as query:
                    rows = connection.execute(select, [query], binary=True).fetchall()
    columns = (Column(name, justify="right" if spec else "left") for name, spec in FORMATS.items())
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        cells = zip(row, FORMATS.values(), strict=True)
        table.add_row(*("" if value is None else format(value, spec) for value, spec in cells))
    Console(width=200).print(table)  # A figure is never cut to fit the window.
