"""What the commands share: the --dsn option, the connection, and the console for progress and notes."""

from typing import Annotated

import psycopg
import typer
from rich.console import Console

from pg_retrace.connection import Connection, postgis_schema
from pg_retrace.errors import RetraceError

_HELP = "The database, as a libpq connection string or URL."

Dsn = Annotated[str, typer.Option("--dsn", envvar="RETRACE_DSN", help=_HELP)]
OptionalDsn = Annotated[
    str | None, typer.Option("--dsn", envvar="RETRACE_DSN", help=f"{_HELP} Without it, a private cluster.")
]

# Standard output is for results. Markup is off, so that users' text stays text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def connect(dsn: str) -> Connection:
    """An autocommit connection to a database that has the extension. The server's warnings are shown."""
    connection = psycopg.connect(
        dsn, autocommit=True, client_encoding="UTF8", fallback_application_name="pg-retrace"
    )
    try:
        postgis_schema(connection)
    except RetraceError:
        connection.close()
        raise
    connection.add_notice_handler(_show_warning)
    return connection


def _show_warning(notice: psycopg.errors.Diagnostic) -> None:
    if notice.severity_nonlocalized == "WARNING":
        console.print(f"warning: {notice.message_primary}")
        if notice.message_hint:
            console.print(f"hint: {notice.message_hint}")
