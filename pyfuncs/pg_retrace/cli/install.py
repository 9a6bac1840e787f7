"""pg-retrace install."""

from typing import Annotated

import typer

from pg_retrace.cli.common import console


def command(
    pg_config: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="The server's pg_config. By default $PG_CONFIG, or the one on PATH."
        ),
    ] = None,
    torch: Annotated[
        bool, typer.Option(help="Copy PyTorch too, if it is installed. Only TGAIN needs it.")
    ] = True,
) -> None:
    """Put the extension into an existing PostgreSQL installation. No server is restarted."""
    from pg_retrace.admin.install import install
    from pg_retrace.admin.installation import Installation

    installation = Installation.find(pg_config)
    with console.status("Checking the server and copying files"):
        installed = install(installation, torch)
    print(f"Installed for PostgreSQL {installation.major} in {installation.bindir}:")
    print(f"  extension        {installed.extensions}/retrace*")
    print(f"  Python packages  {installed.packages}")
    print(f"  start-up hook    {installed.hook}")
    if not installed.with_torch:
        print("The server has no PyTorch, which TGAIN needs.")
    if installed.hidden_numpy:
        print(f"In this server, all PL/Python functions now import that numpy, not {installed.hidden_numpy}.")
    print("Next, in a new connection as a superuser: CREATE EXTENSION retrace CASCADE;")
    print("Where an older version is in use: ALTER EXTENSION retrace UPDATE;")
