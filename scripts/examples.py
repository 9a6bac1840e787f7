"""Runs the SQL and Python examples of the manual. As a program, it rewrites the results that the pages show.

A page's examples run in order, in an empty folder, on a fresh copy of the demo's database, which
RETRACE_DSN names. A `text` block right below an `sql` block is its last table. The line
`<!-- not run: why -->` right above a block skips it.
"""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import psycopg

from pg_retrace.admin.cluster import Cluster, temporary_cluster
from pg_retrace.cli import demo
from pg_retrace.simulate.town import TIMEZONE

ROOT = Path(__file__).resolve().parent.parent
COPY = "manual"

EXAMPLE = re.compile(
    r"^(?P<skipped><!-- not run: .+ -->\n)?```(?P<language>sql|python)\n(?P<code>(?s:.*?))^```\n"
    r"(?:\n?```text\n(?P<shown>(?s:.*?))^```\n)?",
    re.MULTILINE,
)


class Result(NamedTuple):
    """Of an SQL example whose output the page shows."""

    span: tuple[int, int]
    shown: str
    actual: str


class ExampleError(Exception):
    pass


def pages() -> list[Path]:
    return [page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]) if examples(page)]


def examples(page: Path) -> list[re.Match[str]]:
    return [example for example in EXAMPLE.finditer(page.read_text()) if not example["skipped"]]


def create_demo(cluster: Cluster) -> None:
    demo._experiment(cluster.create_database(demo.DATABASE))


def run(page: Path, cluster: Cluster) -> list[Result]:
    results = []
    namespace: dict[str, object] = {"__name__": "__main__"}
    with _fresh_copy(cluster) as dsn:
        for example in examples(page):
            line = example.string.count("\n", 0, example.start("code"))
            if example["language"] == "python":
                exec(compile("\n" * line + example["code"], page, "exec"), namespace)
                continue
            psql = [
                str(cluster.installation.bindir / "psql"),
                "--no-psqlrc",
                "--quiet",
                "--set=ON_ERROR_STOP=1",
                dsn,
            ]
            done = subprocess.run(
                [*psql, "--pset=footer=off"], input=example["code"], capture_output=True, text=True
            )
            if done.returncode:
                raise ExampleError(f"{page}:{line}: {done.stderr}")
            if example["shown"] is not None:
                last_table = done.stdout.rstrip("\n").rpartition("\n\n")[2]
                output = re.sub(r" +$", "", last_table, flags=re.MULTILINE) + "\n"
                results.append(Result(example.span("shown"), example["shown"], output))
    return results


@contextlib.contextmanager
def _fresh_copy(cluster: Cluster) -> Iterator[str]:
    with psycopg.connect(cluster.dsn("postgres"), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {COPY} TEMPLATE {demo.DATABASE}")
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.chdir(folder),
            mock.patch.dict(os.environ, RETRACE_DSN=cluster.dsn(COPY), PGTZ=TIMEZONE),
        ):
            yield cluster.dsn(COPY)
    finally:
        cluster.drop_database(COPY)


def _rewrite(page: Path, results: list[Result]) -> None:
    text = page.read_text()
    for (start, end), _, actual in reversed(results):
        text = text[:start] + actual + text[end:]
    page.write_text(text)


if __name__ == "__main__":
    with temporary_cluster() as private:
        create_demo(private)
        for chosen in [Path(name).resolve() for name in sys.argv[1:]] or pages():
            _rewrite(chosen, run(chosen, private))
