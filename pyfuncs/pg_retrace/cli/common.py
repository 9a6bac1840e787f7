"""What the commands share: the --dsn option, the connection, and the console for progress and notes."""

from typing import Annotated, Any

import psycopg
import typer
from rich.console import Console

from pg_retrace.errors import RetraceError

_HELP = "The database, as a libpq connection string or URL."

Dsn = Annotated[str, typer.Option("--dsn", envvar="RETRACE_DSN", help=_HELP)]
OptionalDsn = Annotated[
    str | None, typer.Option("--dsn", envvar="RETRACE_DSN", help=f"{_HELP} Without it, a private cluster.")
]

# Standard output is for results. Markup is off, so that users' text stays text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def connect(dsn: str) -> psycopg.Connection[tuple[Any, ...]]:
    """An autocommit connection to a database that has the extension. The server's warnings are shown."""
    connection = psycopg.connect(dsn, autocommit=True, fallback_application_name="pg-retrace")
    if not connection.execute("SELECT 1 FROM pg_extension WHERE extname = 'retrace'").fetchone():
        database = connection.info.dbname
        connection.close()
        raise RetraceError(
            f'the extension retrace is not in database "{database}"',
            "As a superuser, run: CREATE EXTENSION retrace CASCADE",
        )
    connection.add_notice_handler(_show_warning)
    return connection


def _show_warning(notice: psycopg.errors.Diagnostic) -> None:
    if notice.severity_nonlocalized == "WARNING":
        console.print(f"warning: {notice.message_primary}")
        if notice.message_hint:
            console.print(f"hint: {notice.message_hint}")
