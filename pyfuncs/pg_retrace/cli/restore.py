"""pg-retrace restore."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pg_retrace.cli import reading
from pg_retrace.cli.common import OptionalDsn, connect, console
from pg_retrace.cli.refresh import DEFAULT_JOBS, refresh
from pg_retrace.cli.train import train
from pg_retrace.connection import Connection
from pg_retrace.errors import RetraceError
from pg_retrace.files.options import ReadOptions
from pg_retrace.tgain import TooFewFixesError

if TYPE_CHECKING:
    import pyarrow as pa


class Method(StrEnum):
    HTB_KF = "htb_kf"
    TGAIN = "tgain"


@reading.with_read_options
def command(
    file: Annotated[Path, typer.Argument(metavar="FIXES", help=reading.FIXES_HELP)],
    output: Annotated[
        Path, typer.Option("-o", "--output", help="A .csv, .tsv, .parquet, .geojson, .gpkg or .gpx file.")
    ],
    options: ReadOptions,
    roads: Annotated[Path | None, typer.Option(help="An OpenStreetMap extract.")] = None,
    history: Annotated[Path | None, typer.Option(help="Fixes to learn from. By default, FIXES.")] = None,
    timezone: reading.Timezone = None,
    every: Annotated[
        str | None, typer.Option(metavar="INTERVAL", help="Add rows on a regular clock, such as 10s.")
    ] = None,
    method: Annotated[Method | None, typer.Option(help="By default, the best that the data allows.")] = None,
    model: Annotated[
        str, typer.Option(metavar="NAME", help="With --dsn, a trained TGAIN model.")
    ] = "default",
    dsn: OptionalDsn = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1, max=64, help="Connections to work on. By default one a core, up to 4; with --dsn, 1."
        ),
    ] = None,
) -> None:
    """Fill the holes in a file of fixes, and replace what cannot be true.

    On its own it learns from --history, in a private cluster that it deletes afterwards. With --dsn it
    uses what that database has learned, and changes nothing there.
    """
    from pg_retrace.admin.cluster import temporary_database
    from pg_retrace.client import restore
    from pg_retrace.files import write

    if dsn is not None and (roads or history):
        raise RetraceError(
            "--roads and --history do not go with --dsn (or RETRACE_DSN), whose database is left unchanged",
            "Leave out the DSN, or put them there with import-roads, import-fixes and refresh.",
        )
    write.check_target(output, write.FIX_EXTENSIONS)
    if output.exists() and any(
        given and given.exists() and output.samefile(given) for given in (file, history)
    ):
        raise RetraceError(f"{output} is an input", "Write to another file, so that the original stays.")
    question = reading.read(file, options)
    past = reading.read(history, replace(options, where_they_fit=True)) if history else None
    request = restore.Request(every, method and method.value, model)
    private = dsn is None
    jobs = jobs or (DEFAULT_JOBS if private else 1)

    with ExitStack() as stack:
        if dsn is None:
            dsn = stack.enter_context(temporary_database())
        connection = stack.enter_context(connect(dsn))
        connection.execute("SELECT %s::interval", [every])  # A slip fails before the long part.
        if private:
            _set_up(connection, dsn, roads, timezone)
        fixes = reading.in_zone(question, connection, timezone, options)
        if private:
            learned = reading.in_zone(past, connection, timezone, options) if past else fixes
            _learn(connection, dsn, learned, jobs)
            if past and method == Method.TGAIN:
                _train(dsn)
        helpers = min(jobs - 1, len(fixes) // request.rows_per_batch)
        connections = [connection, *(stack.enter_context(connect(dsn)) for _ in range(helpers))]
        with reading.progress_bar("Restoring", len(fixes)) as advance:
            restored = restore.restore(connections, fixes, request, advance)
    with console.status(f"Writing {output}"):
        write.write_fixes(restored, output, question.crs)
    _summarise(restored, output)


def _set_up(connection: Connection, dsn: str, roads: Path | None, timezone: str | None) -> None:
    from pg_retrace.admin.roads import import_roads

    if roads:
        with console.status("Importing roads"):
            imported = import_roads(dsn, roads, timezone)
        console.print(f"{roads}: {' '.join(imported.notes())}")
    elif timezone:
        connection.execute("SELECT retrace.configure(timezone => %s)", [timezone])


def _learn(connection: Connection, dsn: str, fixes: "pa.Table", jobs: int) -> None:
    from pg_retrace.client.load import load
    from pg_retrace.files.columns import measured_columns

    with reading.progress_bar("Loading the history", len(fixes)) as advance:
        load(connection, fixes.select(measured_columns(fixes)), "history", advance=advance)
    refresh(dsn, jobs)


def _train(dsn: str) -> None:
    try:
        outcome = train(dsn)
    except TooFewFixesError as error:
        console.print(f"TGAIN uses its shipped model: {error}")
    else:
        console.print(
            f"TGAIN's error on held-out trips is {outcome.error_m:.1f} m trained on the history and "
            f"{outcome.rival_error_m:.1f} m as shipped. The better one is used."
        )


def _summarise(restored: "pa.Table", output: Path) -> None:
    unplaced = restored["lon"].null_count
    left_out = unplaced if output.suffix.lower() == ".gpx" else 0
    print(f"Wrote {len(restored) - left_out:,} rows to {output}.")
    for title, column in (("Positions", "position_source"), ("Speeds", "speed_source")):
        counts = Counter(
            {each["values"]: each["counts"] for each in restored[column].value_counts().to_pylist()}
        )
        print(f"{title}: " + ", ".join(f"{count:,} {source}" for source, count in counts.most_common()))
    if unplaced:
        print(f"{unplaced:,} rows have no position" + (", and GPX cannot hold those." if left_out else "."))
