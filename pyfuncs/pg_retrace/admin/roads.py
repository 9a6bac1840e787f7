"""Imports an OpenStreetMap file into retrace.roads, by way of osm2pgsql."""

import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import psycopg
from anyascii import anyascii
from psycopg import sql
from tzfpy import get_tz

from pg_retrace.admin.cluster import temporary_database
from pg_retrace.admin.installation import PACKAGE
from pg_retrace.connection import Connection, foreign_characters
from pg_retrace.errors import RetraceError

ZONE_SAMPLE = 200
FILE_HINT = "Give a complete OpenStreetMap file (.osm.pbf, .osm, .osm.bz2), sorted as by `osmium sort`."
# osm2pgsql has one exit code for every failure. These words are in what it says of a bad file.
FILE_FAULT = re.compile(r"(XML|PBF|OPL|o5m|gzip|bzip2) .*error|file format|Input (data|file)")


@dataclass(frozen=True)
class RoadImport:
    roads: int
    added: int
    removed: int
    cut_ways: int  # ways that lack nodes, as at the edge of an extract
    timezone: str  # the database's, from now on
    local_timezone: str  # where most of the roads are

    def notes(self) -> list[str]:
        """What to tell the user, a line each."""
        lines = [f"{self.roads:,} road segments ({self.added:,} new, {self.removed:,} removed)."]
        if self.cut_ways:
            lines.append(f"{self.cut_ways:,} ways are cut short, because the file lacks some of their nodes.")
        lines.append(f"The time zone is {self.timezone}.")
        if self.timezone != self.local_timezone:
            lines[-1] += f" The roads lie in {self.local_timezone}; --timezone sets it."
        return lines


def import_roads(dsn: str, path: Path, timezone: str | None = None) -> RoadImport:
    """Replaces the roads with those of the file, in one transaction.

    The time zone becomes `timezone`. Without one it is looked up, unless the database's is set already.
    """
    path.open("rb").close()  # A plain error now, if the file is missing or unreadable.
    if not shutil.which("osm2pgsql"):
        raise RetraceError(
            "osm2pgsql is not installed", "On Debian or Ubuntu: sudo apt-get install osm2pgsql"
        )
    with psycopg.connect(dsn, autocommit=True, client_encoding="UTF8") as connection:
        if timezone is not None:
            with connection.transaction(force_rollback=True):  # A wrong name fails before the long part.
                connection.execute("SELECT retrace.configure(timezone => %s)", [timezone])
        [(schema,)] = connection.execute("SELECT retrace._open_osm_schema()")
        try:
            is_utf8 = connection.info.parameter_status("server_encoding") == "UTF8"
            (_stage if is_utf8 else _stage_elsewhere)(connection, path, schema)
            return _replace(connection, schema, timezone)
        finally:
            if not connection.closed:
                connection.execute(sql.SQL("DROP SCHEMA {} CASCADE").format(sql.Identifier(schema)))


def _libpq_environment(connection: Connection) -> dict[str, str]:
    """Leads another program to the same database. Other users can read a command line, but not this."""
    settings = {
        option.envvar.decode(): option.val.decode()
        for option in connection.pgconn.info
        if option.envvar and option.val
    }
    # A service is resolved in the settings already, and would override them.
    return {name: value for name, value in {**os.environ, **settings}.items() if name != "PGSERVICE"}


def _stage(connection: Connection, path: Path, schema: str) -> None:
    """Fills the tables `ways` and `nodes` of the schema."""
    with tempfile.NamedTemporaryFile() as node_list:
        environment = _libpq_environment(connection)
        environment |= {"RETRACE_SCHEMA": schema, "RETRACE_NODE_LIST": node_list.name}
        command = ["osm2pgsql", "--output=flex", "--log-level=error", "--log-progress=false"]
        # From 1.9 on it keeps a table of its own, in `public` unless this option, new with it, is given.
        if "--schema" in subprocess.getoutput("osm2pgsql --help --verbose"):
            command.append(f"--schema={schema}")

        def run(style: str, *options: str) -> None:
            arguments = [*command, f"--style={PACKAGE / 'admin' / style}", *options, str(path.absolute())]
            done = subprocess.run(
                arguments, env=environment, capture_output=True, text=True, errors="replace"
            )
            if done.returncode:
                cause = done.stderr.split("ERROR: ", 1)[-1].strip() or f"exit code {done.returncode}"
                hint = FILE_HINT if FILE_FAULT.search(cause) else None
                raise RetraceError(f"osm2pgsql could not import {path}: {cause}", hint)

        run("ways.lua")
        if Path(node_list.name).stat().st_size == 0:
            raise RetraceError(
                f"{path} has no drivable way",
                "Roads are ways with a highway tag such as residential or primary, open to cars or buses.",
            )
        run("nodes.lua", "--extra-attributes")


def _stage_elsewhere(connection: Connection, path: Path, schema: str) -> None:
    """osm2pgsql refuses any encoding but UTF-8, so it fills a private cluster, whose tables are copied."""
    with (
        temporary_database() as dsn,
        psycopg.connect(dsn, autocommit=True, client_encoding="UTF8") as scratch,
    ):
        scratch.execute("SELECT retrace._open_osm_schema()")
        _stage(scratch, path, schema)
        ways = sql.Identifier(schema, "ways")
        names = [name for (name,) in scratch.execute(sql.SQL("SELECT DISTINCT name FROM {}").format(ways))]
        foreign = foreign_characters(connection, "".join(filter(None, names)))
        in_latin_letters = {ord(character): anyascii(character) for character in foreign}
        for table in (ways, sql.Identifier(schema, "nodes")):
            [(columns,)] = scratch.execute(
                "SELECT string_agg(format('%%I %%s', attname, atttypid::regtype), ', ' ORDER BY attnum)"
                " FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0",
                [table.as_string()],
            )
            connection.execute(sql.SQL("CREATE TABLE {} ({})").format(table, sql.SQL(columns)))
            with (
                scratch.cursor().copy(sql.SQL("COPY {} TO STDOUT").format(table)) as source,
                connection.cursor().copy(sql.SQL("COPY {} FROM STDIN").format(table)) as target,
            ):
                for row in source.rows():
                    target.write_row([text and text.translate(in_latin_letters) for text in row])


def _replace(connection: Connection, schema: str, timezone: str | None) -> RoadImport:
    local = _local_timezone(connection, schema)
    with connection.transaction():
        [(current, is_set)] = connection.execute("SELECT timezone, timezone_is_set FROM retrace.settings")
        if timezone is not None or not is_set:
            connection.execute("SELECT retrace.configure(timezone => %s)", [timezone or local])
            [(current,)] = connection.execute("SELECT timezone FROM retrace.settings")
        [(roads, added, removed, cut)] = connection.execute("SELECT * FROM retrace._replace_roads_from_osm()")
    return RoadImport(roads, added, removed, cut, current, local)


def _local_timezone(connection: Connection, schema: str) -> str:
    query = sql.SQL("SELECT lon, lat FROM {}.nodes WHERE lon IS NOT NULL ORDER BY hashint8(node) LIMIT %s")
    places = connection.execute(query.format(sql.Identifier(schema)), [ZONE_SAMPLE]).fetchall()
    if not places:
        raise RetraceError("the file has ways, but none of their nodes", FILE_HINT)
    return Counter(get_tz(lon, lat) or "UTC" for lon, lat in places).most_common(1)[0][0]
