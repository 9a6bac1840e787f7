"""pg-retrace import-fixes."""

from pathlib import Path
from typing import Annotated

import typer

from pg_retrace.cli import reading
from pg_retrace.cli.common import Dsn, connect
from pg_retrace.files.options import ReadOptions


@reading.with_read_options
def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help=reading.FIXES_HELP)],
    dsn: Dsn,
    options: ReadOptions,
    table: Annotated[
        str, typer.Option(metavar="NAME", help="The table to create, as written in SQL.")
    ] = "fixes",
    append: Annotated[bool, typer.Option("--append", help="Add to the table if it exists.")] = False,
    timezone: reading.Timezone = None,
) -> None:
    """Load fixes into a table, and register it as a source for `refresh` to learn from."""
    from pg_retrace.client.load import load

    with connect(dsn) as connection:
        fixes = reading.in_zone(reading.read(file, options), connection, timezone, options)
        named = {"accuracy_m": options.accuracy, "trip_key": options.trip}
        with reading.progress_bar("Loading fixes", len(fixes)) as advance:
            load(connection, fixes, table, append, advance=advance, named=named)
    vehicles = len(fixes["vehicle_id"].unique())
    print(f"Loaded {len(fixes):,} fixes of {vehicles:,} vehicle{'s' * (vehicles != 1)} into {table}.")
    print("`pg-retrace refresh` learns from them.")
