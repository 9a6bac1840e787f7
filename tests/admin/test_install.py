"""`pg-retrace install`, into a copy of the PostgreSQL installation with a Python environment of its own."""

import json
import os
import subprocess
import tempfile
import venv
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest

from pg_retrace.admin import install as installer
from pg_retrace.admin.cluster import temporary_cluster
from pg_retrace.admin.installation import Installation
from pg_retrace.errors import RetraceError
from test_cluster import run


@pytest.fixture
def copy():
    with tempfile.TemporaryDirectory() as root:
        copied = Installation.find().relocate(Path(root))
        if Installation.find(copied.bindir / "pg_config") != copied:
            pytest.skip("this build of PostgreSQL cannot be relocated, and the original is not ours to alter")
        for link in [*copied.pkglibdir.glob("retrace*"), *copied.extensions.glob("retrace*")]:
            link.unlink()
        # The server's Python takes its site-packages from the first python3 on its PATH.
        venv.create(copied.bindir.parent, symlinks=True)
        site_packages = json.loads(installer._ask_server(copied, installer.DESCRIBE_PYTHON))["site_packages"]
        assert Path(site_packages).resolve().is_relative_to(root), "this would alter the machine's Python"
        yield copied


def test_installed_server_runs_the_extension_and_other_programs_see_nothing(copy):
    umask = os.umask(0o077)
    try:
        first, again = (run("install", "--pg-config", copy.bindir / "pg_config", "--no-torch") for _ in "12")
    finally:
        os.umask(umask)
    assert (first.returncode, first.stderr) == (0, "")
    assert again.stdout == first.stdout

    with (
        temporary_cluster(installation=copy, as_installed=True) as cluster,
        psycopg.connect(cluster.create_database()) as connection,
    ):
        connection.execute(
            "CREATE FUNCTION origin() RETURNS text LANGUAGE plpython3u"
            " AS 'from pg_retrace.core.estimate import smoother; return smoother.__file__'"
        )
        [(origin,)] = connection.execute("SELECT origin()")
    assert Path(origin).is_relative_to(copy.pkglibdir)
    assert origin.endswith(".so")
    assert (copy.pkglibdir / "retrace-python/pg_retrace/models/tgain.pt").is_file()

    other = subprocess.run([copy.bindir / "python3", "-c", "import pg_retrace"], capture_output=True, cwd="/")
    assert b"No module named 'pg_retrace'" in other.stderr


def test_each_fault_is_named_before_anything_is_written(copy, monkeypatch):
    def refusal(installation=copy):
        with pytest.raises(RetraceError) as error:
            installer.install(installation)
        assert not list(copy.extensions.glob("retrace*")) + list(copy.pkglibdir.glob("*retrace*"))
        return f"{error.value} {error.value.hint}"

    assert "15 or later" in refusal(replace(copy, major=14))
    with monkeypatch.context() as patch:
        patch.setattr(installer, "sys", SimpleNamespace(version_info=SimpleNamespace(major=3, minor=99)))
        assert "compiled for Python 3.99" in refusal()
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda path, mode: path != copy.extensions)  # Root may write anywhere.
        assert f"no permission to write to {copy.extensions} Run it as root" in refusal()
    (copy.pkglibdir / "plpython3.so").unlink()
    assert "plpython3u does not work" in refusal()
    (copy.extensions / "postgis.control").unlink()
    assert (
        f"lacks PostGIS On Debian or Ubuntu: sudo apt-get install postgresql-{copy.major}-postgis-3"
        in refusal()
    )


def test_wrong_pg_config(tmp_path):
    refused = run("install", "--pg-config", tmp_path / "pg_config")
    assert refused.returncode == 1
    assert "cannot find PostgreSQL" in refused.stderr
