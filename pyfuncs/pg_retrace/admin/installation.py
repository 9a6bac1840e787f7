"""A PostgreSQL installation, as pg_config describes it, and the extension's files in it."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from pg_retrace import __version__
from pg_retrace.core.schema import READINGS
from pg_retrace.errors import RetraceError

PACKAGE = Path(str(files("pg_retrace")))
OLDEST_SERVER = 15

CONTROL = f"""\
comment = 'Repair vehicle GPS data from the history of a fleet'
default_version = '{__version__}'
schema = retrace
relocatable = false
requires = 'postgis, plpython3u'
"""
RUN_ONCE = "0_tables.sql"  # in each stage; every other file can be run again, and an update does so
AFTER_UPDATE = """
DROP SCHEMA IF EXISTS _retrace_former CASCADE;
UPDATE retrace._state SET roads_token = DEFAULT, learned_token = DEFAULT;
"""


def extension_files() -> dict[str, str]:
    """What belongs in the server's extension folder, by file name."""
    scripts, handler = (
        sorted((PACKAGE / "sql").glob("*/*.sql")),
        (PACKAGE / "sql/plain_errors.txt").read_text(),
    )

    def joined(paths: Iterable[Path]) -> str:
        text = "\n".join(map(Path.read_text, paths))
        return text.replace("@plain_errors@", handler).replace("@readings@", ", ".join(READINGS))

    routines = joined(path for path in scripts if path.name != RUN_ONCE) + AFTER_UPDATE
    migrations = {
        path.name: path.read_text() + (routines if path.stem.endswith(f"--{__version__}") else "")
        for path in (PACKAGE / "migrations").glob("retrace--*.sql")
    }
    return {"retrace.control": CONTROL, f"retrace--{__version__}.sql": joined(scripts), **migrations}


@dataclass(frozen=True)
class Installation:
    bindir: Path
    sharedir: Path
    pkglibdir: Path
    major: int

    @classmethod
    def find(cls, pg_config: str | Path | None = None) -> "Installation":
        """The installation of the given pg_config, else of $PG_CONFIG, else of the one on the PATH."""
        program = pg_config or os.environ.get("PG_CONFIG", "pg_config")
        try:
            answer = subprocess.check_output(
                [program, "--bindir", "--sharedir", "--pkglibdir", "--version"], text=True
            )
            bindir, sharedir, pkglibdir, version = answer.splitlines()
            major = int(version.split()[1][:2])
        except (OSError, subprocess.CalledProcessError, ValueError, IndexError) as error:
            raise RetraceError(
                f"cannot find PostgreSQL through {program}: {error}",
                "Install PostgreSQL, or give the path of its pg_config in PG_CONFIG.",
            ) from error
        return cls(Path(bindir), Path(sharedir), Path(pkglibdir), major)

    def check(self) -> None:
        """Refuses an installation that the extension cannot run in."""
        if self.major < OLDEST_SERVER:
            raise RetraceError(
                f"{self.bindir} holds PostgreSQL {self.major}", f"Use PostgreSQL {OLDEST_SERVER} or later."
            )
        needs = {
            "the server": (self.bindir / "postgres", f"postgresql-{self.major}"),
            "PostGIS": (self.extensions / "postgis.control", f"postgresql-{self.major}-postgis-3"),
            "PL/Python": (self.extensions / "plpython3u.control", f"postgresql-plpython3-{self.major}"),
        }
        if missing := {name: package for name, (path, package) in needs.items() if not path.exists()}:
            raise RetraceError(
                f"PostgreSQL {self.major} in {self.bindir} lacks {' and '.join(missing)}",
                f"On Debian or Ubuntu: sudo apt-get install {' '.join(missing.values())}",
            )

    @property
    def extensions(self) -> Path:
        return self.sharedir / "extension"

    def add_extension(self) -> None:
        for name, text in extension_files().items():
            # A rename never writes through a link, and never shows the server half a file.
            draft = self.extensions / f".{name}.new"
            draft.write_text(text)
            draft.chmod(0o644)
            draft.replace(self.extensions / name)

    def relocate(self, root: Path) -> "Installation":
        """A copy under `root` whose extension folder any user can write to.

        The server finds its files relative to its own executable, so that is copied and the rest is linked.
        """
        bindir, sharedir, pkglibdir = (
            root / path.relative_to("/") for path in (self.bindir, self.sharedir, self.pkglibdir)
        )
        copy = Installation(bindir, sharedir, pkglibdir, self.major)
        for ours, theirs in (
            (copy.extensions, self.extensions),
            (sharedir, self.sharedir),
            (pkglibdir, self.pkglibdir),
        ):
            ours.mkdir(parents=True, exist_ok=True)
            for path in theirs.iterdir():
                if not (ours / path.name).exists():
                    (ours / path.name).symlink_to(path)
        bindir.mkdir(parents=True, exist_ok=True)
        for program in ("postgres", "pg_ctl", "pg_config", "initdb"):
            shutil.copy(self.bindir / program, bindir)
        for folder, _, _ in os.walk(root):
            Path(folder).chmod(0o755)
        return copy
