"""Writes docs/sql-reference.md from the comments on the extension's public objects."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import psycopg
from psycopg.rows import class_row

from pg_retrace.admin.cluster import temporary_database

PAGE = Path(__file__).parent.parent / "docs" / "sql-reference.md"

INTRODUCTION = """\
# SQL reference

Everything is in the schema `retrace`. Names that begin with `_` are private. *Role* is the least one that
may use an object: `retrace_admin` is a member of `retrace_reader`. Distances are in metres, durations in
seconds, speeds in km/h and headings in degrees from north.

`make docs` writes this page from the extension's comments, which psql shows too (`\\df+`, `\\d+`).
"""

SECTIONS = {
    "Functions and procedures": {"function", "procedure"},
    "Tables and views": {"table", "view", "materialized view"},
    "Types": {"type"},
}
SHORTER = {
    "timestamp with time zone": "timestamptz",
    " without time zone": "",
    "double precision": "float8",
}
WIDTH = 100


class PublicObject(NamedTuple):
    name: str
    kind: str
    comment: str | None
    arguments: str | None
    result: str | None
    role: str
    columns: list[list[str]]  # name, type, comment


def public_objects(connection: psycopg.Connection[Any]) -> list[PublicObject]:
    query = Path(__file__).with_name("public_objects.sql").read_text()
    return connection.cursor(row_factory=class_row(PublicObject)).execute(query).fetchall()


def render(objects: list[PublicObject]) -> str:
    contents, body = [], []
    for section, kinds in SECTIONS.items():
        members = [one for one in objects if one.kind in kinds]
        names = list(dict.fromkeys(one.name for one in members))
        contents.append(f"- **{section}:** " + ", ".join(f"[{name}](#{name})" for name in names))
        body.append(f"## {section}")
        for name in names:
            body += [f"### {name}", *(_entry(one) for one in members if one.name == name)]
    return "\n\n".join([INTRODUCTION.rstrip(), "\n".join(contents), *body]) + "\n"


def _entry(one: PublicObject) -> str:
    label = "" if one.kind == "type" else f"*{one.kind.capitalize()}. Role: {one.role}.* "
    parts = [f"{label}{one.comment}"]
    if one.arguments is not None:
        parts.insert(0, f"```text\n{_signature(one)}\n```")
    if one.columns and not any(comment for _, _, comment in one.columns):
        parts.append(
            "Columns: " + ", ".join(f"`{name} {_shorten(kind)}`" for name, kind, _ in one.columns) + "."
        )
    elif one.columns:
        rows = [
            f"| `{name}` | {_shorten(kind)} | {_in_cell(comment)} |" for name, kind, comment in one.columns
        ]
        parts.append("\n".join(["| Column | Type | Meaning |", "|---|---|---|", *rows]))
    return "\n\n".join(parts)


def _signature(one: PublicObject) -> str:
    # A default's cast only repeats the argument's type.
    arguments = re.sub(r"::[\w .\[\]]+", "", one.arguments or "")
    lines = [f"retrace.{one.name}({arguments})", *([f"RETURNS {one.result}"] if one.result else [])]
    return "\n".join(_wrap_at_commas(_shorten(line)) for line in lines)


def _wrap_at_commas(line: str) -> str:
    first, *items = line.split(", ")
    lines = [first]
    for item in items:
        fits = len(lines[-1]) + len(item) < WIDTH
        lines[-1:] = [f"{lines[-1]}, {item}"] if fits else [f"{lines[-1]},", f"    {item}"]
    return "\n".join(lines)


def _shorten(types: str) -> str:
    for long, short in SHORTER.items():
        types = types.replace(long, short)
    return types


def _in_cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


if __name__ == "__main__":
    with temporary_database() as dsn, psycopg.connect(dsn) as database:
        PAGE.write_text(render(public_objects(database)))
