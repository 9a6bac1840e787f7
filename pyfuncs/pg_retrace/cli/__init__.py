"""The command line: a module a command. Commands import what is slow to load inside their function."""

import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

import psycopg
import typer

from pg_retrace import __version__
from pg_retrace.errors import RetraceError

# Each is a module of this package (with _ for -) whose `command` is a function, or a Typer of subcommands.
COMMANDS = [
    "restore",
    "db",
    "import-roads",
    "import-fixes",
    "refresh",
    "train",
    "evaluate",
    "export",
    "report",
    "install",
    "demo",
]

FAILED = 1  # Typer exits with 2 on wrong usage.
INTERRUPTED = 130


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Repair vehicle GPS data inside PostgreSQL.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )

    @app.callback(invoke_without_command=True)
    def options(version: bool = typer.Option(False, "--version", help="Show the version and exit.")) -> None:
        if version:
            print(f"pg-retrace {__version__}")
            raise typer.Exit

    for name in COMMANDS:
        command = import_module(f"{__name__}.{name.replace('-', '_')}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main(arguments: list[str] | None = None) -> None:
    """Runs a command. This is the one place where an error becomes a message, a hint and an exit code."""
    # Unwind as on Ctrl-C, so that a private cluster is stopped and no half-written file stays.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup has SIGHUP ignored
            signal.signal(number, signal.default_int_handler)
    try:
        build_app()(arguments, prog_name="pg-retrace")
    except RetraceError as error:
        _fail(str(error), error.hint)
    except psycopg.Error as error:
        _fail(error.diag.message_primary or str(error).strip(), error.diag.message_hint or _hint(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        _fail(
            "out of memory", "The input is held in memory. Give it in parts, as with import-fixes --append."
        )
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except Exception as error:
        if os.environ.get("RETRACE_DEBUG"):
            raise
        _fail(
            f"{type(error).__name__}: {error}", "This is a fault in pg-retrace. RETRACE_DEBUG=1 shows where."
        )


def _hint(error: psycopg.Error) -> str | None:
    if isinstance(error, psycopg.OperationalError) and error.sqlstate is None:
        return "Check --dsn, and that the server is running."
    return error.diag.message_detail


def _fail(message: str, hint: str | None = None) -> NoReturn:
    print(f"error: {message}" + (f"\nhint: {hint}" if hint else ""), file=sys.stderr)
    sys.exit(FAILED)
