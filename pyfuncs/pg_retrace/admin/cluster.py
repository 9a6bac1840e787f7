"""A private PostgreSQL cluster with the extension, reachable only through a socket in its own directory."""

import os
import pwd
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo

from pg_retrace.admin.installation import PACKAGE, Installation
from pg_retrace.errors import RetraceError

SUPERUSER = "postgres"
DATABASE = "retrace"
PORT = 5432  # Only a part of the socket's name: the cluster listens on no TCP port.
LONGEST_SOCKET_PATH = 107
SCRATCH, SCRATCH_PREFIX = Path("/var/tmp").resolve(), "pg-retrace-server-"

SETTINGS = {
    "listen_addresses": "",
    "shared_buffers": "256MB",
    "work_mem": "64MB",
    "maintenance_work_mem": "256MB",
    "max_wal_size": "4GB",
    "jit": "off",
    "temp_file_limit": "20GB",
}
# A cluster that is deleted afterwards need not survive a power cut.
THROWAWAY = {"fsync": "off", "synchronous_commit": "off", "full_page_writes": "off"}


class Cluster:
    """Keeps its data, log and socket in `directory`. Run by root, the server runs as `nobody`.

    `directory/data` is made on the first start, unless it is there already (a base backup, say).
    The server is given this package's extension without a change to the installation. With `as_installed`,
    it is given nothing.
    """

    def __init__(
        self,
        directory: Path,
        settings: Mapping[str, str] | None = None,
        installation: Installation | None = None,
        as_installed: bool = False,
    ) -> None:
        self.directory = directory.resolve()
        self.data = self.directory / "data"
        self.log = self.directory / "server.log"
        self.settings = {**SETTINGS, **(settings or {})}
        self.installation = installation or Installation.find()
        self.extensions = self.installation.extensions  # where the started server finds retrace.control
        self._as_installed = as_installed
        self._relocated = self.directory / "installation"
        self._short_socket = self.directory / "socket"
        self._account = _account_for(self.data) if os.geteuid() == 0 else None

    @property
    def host(self) -> str:
        """The socket's directory."""
        return str(self._short_socket.resolve() if self._short_socket.is_symlink() else self.directory)

    def dsn(self, database: str = DATABASE) -> str:
        return make_conninfo(host=self.host, port=PORT, user=SUPERUSER, dbname=database)

    def running(self) -> bool:
        return (self.data / "postmaster.pid").exists() and self._pg_ctl("status").returncode == 0

    def start(self) -> None:
        """Starts the server, with the extension's files as they are now. Does nothing if it is running."""
        if self.running():
            return
        self.installation.check()
        self._prepare_directory()
        try:
            server = self.installation if self._as_installed else self._relocate()
            with _descriptors() as handed:
                self._launch(server, handed)
        except BaseException:
            self.stop("immediate")
            raise

    def stop(self, mode: str = "fast") -> None:
        if self.running():
            _succeed(self._pg_ctl("stop", "--mode", mode), "the server did not stop")
        self._remove_scratch()

    def create_database(self, name: str = DATABASE) -> str:
        """Makes a database with the extension, unless it is there already, and returns its DSN."""
        with psycopg.connect(self.dsn("postgres"), autocommit=True) as connection:
            if not connection.execute("SELECT 1 FROM pg_database WHERE datname = %s", [name]).fetchone():
                connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        with psycopg.connect(self.dsn(name)) as connection:
            connection.execute("CREATE EXTENSION IF NOT EXISTS retrace CASCADE")
            try:
                connection.execute("DO 'import pg_retrace.server' LANGUAGE plpython3u")
            except psycopg.errors.ExternalRoutineException as error:
                raise RetraceError(
                    f"the server cannot import pg_retrace: {error.diag.message_primary}",
                    "Install pg-retrace in a virtual environment made by the Python that the server embeds "
                    "(/usr/bin/python3 on Debian). As root, also make its files readable: chmod -R a+rX.",
                ) from error
        return self.dsn(name)

    def drop_database(self, name: str) -> None:
        with psycopg.connect(self.dsn("postgres"), autocommit=True) as connection:
            connection.execute(sql.SQL("DROP DATABASE IF EXISTS {} (FORCE)").format(sql.Identifier(name)))

    def _prepare_directory(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        foreign = set(self.directory.iterdir()) - {self.log, self._relocated, self._short_socket}
        if foreign and not (self.data / "PG_VERSION").exists():
            raise RetraceError(
                f"{self.directory} holds other files than a cluster's", "Name a new or empty directory."
            )
        # Whoever reaches the socket is a superuser.
        self.directory.chmod(0o700)
        self.log.touch()
        self._remove_scratch()
        # libpq takes a comma to separate hosts.
        if len(bytes(self.directory / f".s.PGSQL.{PORT}")) > LONGEST_SOCKET_PATH or "," in str(
            self.directory
        ):
            _link_to_scratch(self._short_socket)
        if self._account:
            owner = f"{self._account.pw_uid}:{self._account.pw_gid}"
            subprocess.run(["chown", "-R", "--no-dereference", owner, self.directory, self.host], check=True)

    def _relocate(self) -> Installation:
        if not self._server_can_enter(self.directory):
            # The server resolves the real path of its executable, so no descriptor can stand in for it.
            _link_to_scratch(self._relocated)
        root = self._relocated.resolve()
        if self.installation.major < 18:
            server = self.installation.relocate(root)
        else:  # Any folder can hold extensions, which also serves builds that cannot be relocated.
            server = replace(self.installation, sharedir=root)
            server.extensions.mkdir(parents=True)
            for folder in (root, server.extensions):
                folder.chmod(0o755)
            self.settings["extension_control_path"] = f"{root}:$system"
        server.add_extension()
        self.extensions = server.extensions
        return server

    def _remove_scratch(self) -> None:
        for path in (self._relocated, self._short_socket):
            target = path.resolve()
            if target == path or target.match(f"{SCRATCH}/{SCRATCH_PREFIX}*"):
                shutil.rmtree(target, ignore_errors=True)
            path.unlink(missing_ok=True)

    def _launch(self, server: Installation, handed: list[int]) -> None:
        home = self._reach(self.directory, handed)
        environment = {
            "HOME": home,
            "LANG": "C.UTF-8",
            "PATH": f"{self.installation.bindir}:/usr/bin:/bin",
            "PYTHONPATH": ":".join(self._reach(folder, handed) for folder in self._python_path()),
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }

        def run(program: str, *arguments: str) -> subprocess.CompletedProcess[str]:
            command = [str(server.bindir / program), "--pgdata", f"{home}/data", *arguments]
            return self._run(command, handed, environment)

        if not self.data.exists():
            hasty = ["--no-sync"] if self.settings.get("fsync") == "off" else []
            created = run("initdb", "--username", SUPERUSER, "--auth=trust", "--encoding=UTF8", *hasty)
            _succeed(created, "the cluster could not be created")
            with (self.data / "postgresql.conf").open("a") as configuration:
                configuration.write("include 'retrace.conf'\n")
        socket = '"' + self._reach(Path(self.host), handed).replace('"', '""') + '"'
        settings = {**self.settings, "unix_socket_directories": socket, "port": str(PORT)}
        lines = (f"{name} = {_quoted(value)}\n" for name, value in settings.items())
        (self.data / "retrace.conf").write_text("".join(lines))
        (self.data / "retrace.conf").chmod(0o644)
        if run("pg_ctl", "start", "--wait", "--log", f"{home}/{self.log.name}").returncode:
            last_words = "\n".join(self.log.read_text().splitlines()[-5:])
            raise RetraceError(f"the server did not start:\n{last_words}", f"Its log is {self.log}.")

    def _python_path(self) -> list[Path]:
        """Where the server's Python looks first: this package, and the packages beside this program."""
        return [] if self._as_installed else [PACKAGE.parent, Path(sysconfig.get_path("platlib"))]

    def _server_can_enter(self, folder: Path) -> bool:
        return self._account is None or self._run(["test", "-x", str(folder)]).returncode == 0

    def _reach(self, folder: Path, handed: list[int]) -> str:
        """A path to `folder` for the server. Under /root and the like, it is handed the folder open."""
        if self._server_can_enter(folder):
            return str(folder)
        handed.append(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
        return f"/proc/self/fd/{handed[-1]}"

    def _pg_ctl(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        with _descriptors() as handed:
            data = self._reach(self.data, handed)
            return self._run([str(self.installation.bindir / "pg_ctl"), "--pgdata", data, *arguments], handed)

    def _run(
        self, command: list[str], handed: Sequence[int] = (), environment: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        account = self._account
        return subprocess.run(
            command,
            env=environment,
            pass_fds=handed,
            cwd="/",
            user=account.pw_uid if account else None,
            group=account.pw_gid if account else None,
            extra_groups=[] if account else None,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )


@contextmanager
def _descriptors() -> Iterator[list[int]]:
    """Collects open descriptors, and closes them on the way out."""
    opened: list[int] = []
    try:
        yield opened
    finally:
        for descriptor in opened:
            os.close(descriptor)


def _account_for(data: Path) -> pwd.struct_passwd:
    """PostgreSQL refuses to run as root. A cluster that another user made stays that user's."""
    owner = data.stat().st_uid if data.exists() else 0
    return pwd.getpwuid(owner) if owner else pwd.getpwnam("nobody")


def _link_to_scratch(link: Path) -> None:
    """Stands in a new folder with a short path, which any user can walk down to."""
    link.symlink_to(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=SCRATCH))


def _quoted(value: str) -> str:
    return "'" + value.replace("\\", "\\\\").replace("'", "''") + "'"


def _succeed(process: subprocess.CompletedProcess[str], failure: str) -> None:
    if process.returncode:
        raise RetraceError(f"{failure}: {process.stderr.strip()}")


@contextmanager
def temporary_cluster(
    settings: Mapping[str, str] | None = None,
    installation: Installation | None = None,
    as_installed: bool = False,
) -> Iterator[Cluster]:
    """A running cluster without a database yet, which is stopped and deleted on the way out."""
    with tempfile.TemporaryDirectory(prefix="pg-retrace-") as directory:
        cluster = Cluster(Path(directory), {**THROWAWAY, **(settings or {})}, installation, as_installed)
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop("immediate")


@contextmanager
def temporary_database(settings: Mapping[str, str] | None = None) -> Iterator[str]:
    """The DSN of a database with the extension, in a temporary cluster."""
    with temporary_cluster(settings) as cluster:
        yield cluster.create_database()
