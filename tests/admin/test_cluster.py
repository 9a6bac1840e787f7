"""Private clusters, and `pg-retrace db`."""

import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

import pg_retrace
from pg_retrace.admin.cluster import Cluster, temporary_cluster
from pg_retrace.errors import RetraceError

PROGRAM = Path(sys.executable).with_name("pg-retrace")


def run(*arguments):
    return subprocess.run([PROGRAM, *arguments], capture_output=True, text=True)


def test_server_imports_this_package_and_opens_no_port(db):
    db.execute(
        "CREATE FUNCTION inode() RETURNS bigint LANGUAGE plpython3u"
        " AS 'import os, pg_retrace.server; return os.stat(pg_retrace.__file__).st_ino'"
    )
    assert db.execute("SELECT inode()").fetchone() == (Path(pg_retrace.__file__).stat().st_ino,)
    assert db.execute("SHOW listen_addresses").fetchone() == ("",)


def test_databases_are_separate(db, new_database):
    db.execute("CREATE TABLE mine ()")
    with new_database() as other, psycopg.connect(other) as connection:
        assert connection.execute("SELECT to_regclass('mine')").fetchone() == (None,)


# Run by root, tmp_path is closed to the server's user.
@pytest.mark.parametrize("name", ["it's here", "far, " + "far " * 30])
def test_data_outlasts_a_restart(tmp_path, name):
    directory = tmp_path / name
    try:
        with psycopg.connect(run("db", "start", directory).stdout) as connection:
            connection.execute("CREATE TABLE kept AS SELECT bin FROM retrace.settings")
            socket = Path(connection.info.host)
        assert socket.stat().st_mode & 0o777 == 0o700
        assert run("db", "stop", directory).returncode == 0
        assert not list(socket.glob(".s.PGSQL*"))
        dsn = run("db", "start", directory).stdout
        assert run("db", "start", directory).stdout == dsn
        with psycopg.connect(dsn) as connection:
            assert connection.execute("SELECT count(*) FROM kept").fetchone() == (1,)
    finally:
        run("db", "stop", directory)
    assert sorted(path.name for path in directory.iterdir()) == ["data", "server.log"]


def test_other_directories_are_left_alone(tmp_path):
    (tmp_path / "server.log").touch()
    (tmp_path / "thesis.txt").write_text("mine")
    before = tmp_path.stat()
    for action, cause in [("start", "holds other files"), ("stop", "holds no cluster")]:
        refused = run("db", action, tmp_path)
        assert refused.returncode == 1
        assert cause in refused.stderr
        assert "Traceback" not in refused.stderr
    assert (tmp_path.stat().st_uid, tmp_path.stat().st_mtime) == (before.st_uid, before.st_mtime)


def test_failed_start_quotes_the_server():
    with pytest.raises(RetraceError, match="no_such_setting"), temporary_cluster({"no_such_setting": "1"}):
        pass


def test_commands_explain_a_missing_server_or_extension(cluster, tmp_path):
    for dsn, cause in [
        (f"host={tmp_path}", "server is running"),
        (cluster.dsn("postgres"), "CREATE EXTENSION"),
    ]:
        refused = run("import-roads", tmp_path / "city.osm", "--dsn", dsn)
        assert refused.returncode == 1
        assert cause in refused.stderr
        assert "Traceback" not in refused.stderr


def test_server_that_cannot_import_the_package_is_explained(monkeypatch):
    monkeypatch.setattr(Cluster, "_python_path", lambda _: [])
    with temporary_cluster() as cluster:
        if cluster.installation.bindir == Path(sys.executable).parent:
            pytest.skip("the server embeds the very Python in which the package is installed")
        with pytest.raises(RetraceError, match="cannot import pg_retrace"):
            cluster.create_database()
