"""Puts the extension into an existing PostgreSQL installation."""

import compileall
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import Distribution, distribution, distributions
from pathlib import Path

import psycopg
from packaging.requirements import Requirement

from pg_retrace import __version__
from pg_retrace.admin.cluster import temporary_cluster
from pg_retrace.admin.installation import PACKAGE, Installation
from pg_retrace.errors import RetraceError

DESCRIBE_PYTHON = """
import importlib.util, json, site, sys
numpy = importlib.util.find_spec("numpy")
return json.dumps({
    "version": "%d.%d" % sys.version_info[:2],
    "prefix": sys.base_prefix,
    "site_packages": site.getsitepackages()[0],
    "numpy": numpy and numpy.origin,
})
"""

IMPORT_EVERYTHING = """
import importlib, pkgutil, pg_retrace.server
for module in pkgutil.iter_modules(pg_retrace.server.__path__, "pg_retrace.server."):
    importlib.import_module(module.name)
return pg_retrace.__file__
"""


@dataclass(frozen=True)
class Installed:
    extensions: Path
    packages: Path
    hook: Path
    with_torch: bool
    hidden_numpy: str | None  # the one that this server's Python would otherwise import


def install(installation: Installation, with_torch: bool = True) -> Installed:
    """Checks first and writes afterwards. No running server is contacted: a temporary one answers for it."""
    installation.check()
    python = json.loads(_ask_server(installation, DESCRIBE_PYTHON))
    ours = f"{sys.version_info.major}.{sys.version_info.minor}"
    if python["version"] != ours:
        raise RetraceError(
            f"the server embeds Python {python['version']}, but pg-retrace is compiled for Python {ours}",
            f"Install pg-retrace again, in a virtual environment made by "
            f"{python['prefix']}/bin/python{python['version']}.",
        )
    packages = installation.pkglibdir / "retrace-python"
    server = (installation.bindir / "postgres").resolve()
    hook = Path(python["site_packages"]) / f"pg-retrace-{hashlib.sha256(bytes(server)).hexdigest()[:8]}.pth"
    _require_writable(installation.extensions, packages.parent, hook.parent)

    with_torch = with_torch and any(distributions(name="torch"))
    umask = os.umask(0o022)
    try:
        _copy_packages(packages, ["numpy", "torch"] if with_torch else ["numpy"])
        hook.parent.mkdir(parents=True, exist_ok=True)
        hook.write_text(_hook_line(server, packages))
        installation.add_extension()
    finally:
        os.umask(umask)

    imported = _ask_server(installation, IMPORT_EVERYTHING, extension="retrace")
    if not Path(imported).is_relative_to(packages):
        raise RetraceError(f"the server imports {imported}, not the copy in {packages}", "Remove the former.")
    numpy = python["numpy"]
    hidden = numpy if numpy and not Path(numpy).is_relative_to(packages) else None
    return Installed(installation.extensions, packages, hook, with_torch, hidden)


def _ask_server(installation: Installation, body: str, extension: str = "plpython3u") -> str:
    """What a PL/Python function returns in a new cluster of the installation."""
    with (
        temporary_cluster(installation=installation, as_installed=True) as cluster,
        psycopg.connect(cluster.dsn("postgres"), autocommit=True) as connection,
    ):
        try:
            connection.execute(f"CREATE EXTENSION {extension} CASCADE")
            connection.execute(f"CREATE FUNCTION ask() RETURNS text LANGUAGE plpython3u AS $${body}$$")
            [(answer,)] = connection.execute("SELECT ask()")
        except psycopg.Error as error:
            raise RetraceError(
                f"{extension} does not work in a new cluster of {installation.bindir}: "
                f"{error.diag.message_primary or error}",
                f"Check that all users can read {installation.pkglibdir}, and that PostGIS and PL/Python are "
                f"built for PostgreSQL {installation.major}.",
            ) from error
    return str(answer)


def _require_writable(*folders: Path) -> None:
    existing = (next(path for path in (folder, *folder.parents) if path.exists()) for folder in folders)
    if closed := [str(path) for path in existing if not os.access(path, os.W_OK)]:
        raise RetraceError(
            f"no permission to write to {', '.join(closed)}",
            f"Run it as root: sudo {Path(sys.argv[0]).absolute()} {' '.join(sys.argv[1:])}",
        )


def _hook_line(server: Path, packages: Path) -> str:
    """Python runs this line of a .pth file as it starts. Only in this one server does it do anything.

    After an upgrade of PostgreSQL, a running server's executable reads as its path and then " (deleted)".
    """
    return (
        "import os, sys; 'plpy' in sys.builtin_module_names"
        f" and os.readlink('/proc/self/exe').startswith({str(server)!a})"
        f" and sys.path.insert(0, {str(packages)!a})  # pg-retrace {__version__}\n"
    )


def _copy_packages(target: Path, names: list[str]) -> None:
    """Replaces `target` with this package and the named ones, so that the server needs no user's home."""
    with tempfile.TemporaryDirectory(prefix=".retrace-", dir=target.parent) as scratch:
        draft = Path(scratch) / "new"
        leave_out = shutil.ignore_patterns("__pycache__", "sql", "migrations")
        shutil.copytree(PACKAGE, draft / PACKAGE.name, ignore=leave_out)
        for needed in _with_requirements(names):
            for file in needed.files or []:
                if ".." not in file.parts:  # Programs in bin/ are of no use to the server.
                    (draft / file).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(file.locate(), draft / file)
        # The server's user cannot write byte code here, and would compile it for each connection.
        compileall.compile_dir(draft, ddir=str(target), quiet=2)
        subprocess.run(["chmod", "-R", "u=rwX,go=rX", draft], check=True)
        if target.exists():
            target.rename(Path(scratch) / "old")
        draft.rename(target)


def _with_requirements(names: list[str]) -> Iterator[Distribution]:
    pending, seen = list(names), set()
    while pending:
        found = distribution(pending.pop())
        if found.name not in seen:
            seen.add(found.name)
            yield found
            requirements = map(Requirement, found.requires or [])
            pending += [r.name for r in requirements if not r.marker or r.marker.evaluate({"extra": ""})]
