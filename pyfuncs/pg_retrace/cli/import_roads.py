"""pg-retrace import-roads."""

from pathlib import Path
from typing import Annotated

import typer

from pg_retrace.cli.common import Dsn, connect, console


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An OpenStreetMap extract: .osm.pbf or .osm.")],
    dsn: Dsn,
    timezone: Annotated[
        str | None,
        typer.Option(help="The city's zone, such as Europe/Berlin. By default, where the roads are."),
    ] = None,
) -> None:
    """Replace the road network with an OpenStreetMap extract. Unchanged roads keep their ids."""
    from pg_retrace.admin.roads import import_roads

    connect(dsn).close()  # Says so if the extension is missing.
    with console.status("Importing roads"):
        imported = import_roads(dsn, file, timezone)
    print(*imported.notes(), sep="\n")
