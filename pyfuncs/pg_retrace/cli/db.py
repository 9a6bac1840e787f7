"""pg-retrace db: a private cluster that stays."""

from pathlib import Path
from typing import Annotated

import typer

from pg_retrace.admin.cluster import Cluster
from pg_retrace.cli.common import console
from pg_retrace.errors import RetraceError

command = typer.Typer(help="Start or stop a private cluster that keeps its data.", no_args_is_help=True)

Directory = Annotated[Path, typer.Argument(metavar="DIR", file_okay=False, help="Where the cluster lives.")]


@command.command()
def start(directory: Directory) -> None:
    """Start the cluster in DIR, creating it and the extension the first time, and print its DSN."""
    cluster = Cluster(directory)
    was_running = cluster.running()
    cluster.start()
    try:
        print(cluster.create_database())
    except BaseException:
        if not was_running:
            cluster.stop()
        raise


@command.command()
def stop(directory: Directory) -> None:
    """Stop the cluster in DIR. Its data stays."""
    cluster = Cluster(directory)
    if not (cluster.data / "PG_VERSION").exists():
        raise RetraceError(f"{directory} holds no cluster", "Name the directory that `db start` was given.")
    if not cluster.running():
        console.print(f"The cluster in {directory} is not running.")
    cluster.stop()
