"""pg-retrace report."""

from pathlib import Path
from typing import Annotated

import typer

from pg_retrace.cli.common import Dsn, connect, console


def command(
    dsn: Dsn,
    output: Annotated[Path, typer.Option("-o", "--output", help="The file to write.")] = Path("report.html"),
    title: Annotated[str | None, typer.Option(help="The heading. By default it names the database.")] = None,
    bbox: Annotated[
        tuple[float, float, float, float] | None,
        typer.Option(metavar="WEST SOUTH EAST NORTH", help="Map only the roads in this box, in degrees."),
    ] = None,
    trips: Annotated[
        int | None,
        typer.Option(min=0, max=200, help="Add this many trips, with their vehicles' ids, places and times."),
    ] = None,
    fixes: Annotated[
        str | None,
        typer.Option(metavar="QUERY", help="Add trips from this query, as for retrace.restore."),
    ] = None,
) -> None:
    """Write one HTML file, which works offline: speeds on a map, and data quality."""
    from pg_retrace.report import write_report

    with connect(dsn) as connection, console.status("Writing the report"):
        write_report(connection, output, title=title, bbox=bbox, trip_count=trips, fixes=fixes)
    print(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB).")
