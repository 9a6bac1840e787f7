"""Backups, a replica, a connection pooler and a scheduler, each of them real."""

import os
import pwd
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from learning import answers, learn_town, learned, load_fleet, one, rebuilt, refresh, rows
from pg_retrace.admin.cluster import PORT, Cluster, temporary_cluster

AS_TEXT = "SELECT fixes::text FROM fixes"  # in which NaN equals NaN


def run(cluster, program, *arguments):
    done = subprocess.run([cluster.installation.bindir / program, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def eventually(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture
def folder():
    """One that the server's user can reach, which pytest's own are not."""
    with tempfile.TemporaryDirectory(prefix="pg-retrace-") as name:
        yield Path(name)


def test_every_table_is_dumped_or_can_be_lost(db):
    not_dumped = """
        SELECT relname FROM pg_class, pg_extension
        WHERE extname = 'retrace' AND relnamespace = extnamespace AND relkind IN ('r', 'S', 'm')
          AND pg_class.oid <> ALL (extconfig)"""
    assert rows(db, not_dumped) == [
        (name,) for name in ("_chores", "_packed", "_refresh", "_state", "_watched", "tdc")
    ]


@pytest.mark.parametrize("form", ["plain", "parallel", "inserts"])
def test_a_dump_brings_back_the_same_answers_and_the_backlog(cluster, db, dsn, tmp_path, form):
    db.execute("SELECT retrace.configure(bin => '30 min')")
    learn_town(db)
    db.execute("SELECT retrace.keep_restored('fixes', 'clean'); DELETE FROM fixes WHERE vehicle_id = 3")
    db.execute(f"CREATE DATABASE restored_{form}")
    target, dump = cluster.dsn(f"restored_{form}"), tmp_path / "dump"
    if form == "parallel":
        run(cluster, "pg_dump", "--format=directory", "--jobs=4", "--file", dump, dsn)
        run(cluster, "pg_restore", "--jobs=4", "--dbname", target, dump)
    else:
        run(cluster, "pg_dump", *["--rows-per-insert=50"] * (form == "inserts"), "--file", dump, dsn)
        run(cluster, "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file", dump, target)

    with psycopg.connect(target, autocommit=True) as copy:
        assert (learned(copy), answers(copy)) == (learned(db), answers(db))
        for table in ("settings", "roads", "_fitted", "restored_copies"):
            assert rows(copy, f"TABLE retrace.{table}") == rows(db, f"TABLE retrace.{table}")
        assert one(copy, "SELECT has_schema_privilege('retrace_reader', 'retrace', 'USAGE')")
        untouched = "SELECT trip_id FROM retrace._trips WHERE vehicle_id = '1'"
        copy.execute("UPDATE fixes SET ts = ts + interval '1 h' WHERE vehicle_id = 2")
        refresh(copy)
        assert rows(copy, untouched) == rows(db, untouched)
        assert one(copy, "SELECT count(*) FROM clean") == one(copy, "SELECT count(*) FROM fixes")
        assert learned(copy) == rebuilt(copy)


def restored_into(cluster, db, tmp_path, *options):
    """A connection to a new database with a dump of `db`, restored in one transaction."""
    name = f"{db.info.dbname}_restored"
    db.execute(f"CREATE DATABASE {name}")
    run(
        cluster,
        "pg_dump",
        "--format=custom",
        *options,
        "--file",
        tmp_path / "dump",
        cluster.dsn(db.info.dbname),
    )
    run(cluster, "pg_restore", "--single-transaction", "--dbname", cluster.dsn(name), tmp_path / "dump")
    return psycopg.connect(cluster.dsn(name), autocommit=True)


def test_a_dump_without_a_source_or_its_copy_keeps_what_was_learned(cluster, db, tmp_path):
    learn_town(db, days=1)
    db.execute("SELECT retrace.keep_restored('fixes', 'clean'); ALTER TABLE fixes RENAME TO seen")
    with restored_into(cluster, db, tmp_path, "--exclude-table=seen", "--exclude-table=clean") as copy:
        assert learned(copy) == learned(db)
        with pytest.raises(psycopg.errors.UndefinedTable, match=r"public\.seen no longer exists"):
            refresh(copy)
        erased = one(copy, "SELECT retrace.forget_vehicle(2)")
        assert erased == one(db, "SELECT retrace.forget_vehicle(2)") > 0
        load_fleet(copy, days=1, table="seen")
        assert one(copy, "SELECT retrace.add_source('seen')") == 1
        refresh(copy)
        assert learned(copy) == learned(db)


def test_a_dump_without_a_partition_loads(cluster, db, tmp_path):
    load_fleet(db, days=1)
    db.execute("""
        CREATE TABLE parts (LIKE fixes) PARTITION BY LIST (vehicle_id);
        CREATE TABLE one PARTITION OF parts FOR VALUES IN (1); CREATE TABLE rest PARTITION OF parts DEFAULT;
        INSERT INTO parts TABLE fixes; SELECT retrace.add_source('parts')""")
    refresh(db)
    with restored_into(cluster, db, tmp_path, "--exclude-table=rest") as copy:
        assert learned(copy) == learned(db)
        assert one(copy, "SELECT source = 'parts'::regclass FROM retrace.sources")
        refresh(copy)
        assert rows(copy, "SELECT DISTINCT vehicle_id FROM retrace.trips") == [("1",)]


def test_the_manuals_command_restores_a_source_without_the_extension(cluster, db, tmp_path):
    learn_town(db, days=1)
    db.execute("CREATE DATABASE bare")
    manual = (Path(__file__).parents[2] / "docs" / "operations.md").read_text()
    [commands] = re.findall(r"^pg_dump .*? -t fixes .*?(?=```)", manual, re.M | re.S)
    with psycopg.connect(cluster.dsn("bare"), autocommit=True) as bare:
        bare.execute("CREATE EXTENSION postgis")
        environment = {
            "PATH": f"{cluster.installation.bindir}:/usr/bin:/bin",
            "PGHOST": cluster.host,
            "PGUSER": "postgres",
        }
        commands = commands.replace("fleet", db.info.dbname).replace("elsewhere", "bare")
        subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=environment, check=True)
        assert rows(bare, AS_TEXT) == rows(db, AS_TEXT)


def test_pg_upgrade_keeps_everything(folder):
    with temporary_cluster() as old, temporary_cluster() as new:
        with psycopg.connect(old.create_database(), autocommit=True) as db:
            learn_town(db, days=1)
            db.execute("SELECT retrace.keep_restored('fixes', 'clean')")
            before = learned(db), answers(db)
        for server in (old, new):
            server.stop()
        owner, bindir = pwd.getpwnam(old.directory.owner()), old.installation.bindir
        shutil.chown(folder, owner.pw_uid)
        done = subprocess.run(
            [bindir / "pg_upgrade", "-b", bindir, "-d", old.data, "-D", new.data, "-U", "postgres", "-N"],
            cwd=folder, user=owner.pw_uid, capture_output=True, text=True,
        )  # fmt: skip
        assert done.returncode == 0, done.stdout
        new.start()
        with psycopg.connect(new.dsn(), autocommit=True) as db:
            assert (learned(db), answers(db)) == before
            db.execute("DELETE FROM fixes WHERE vehicle_id = 2")
            refresh(db)
            assert one(db, "SELECT count(*) FROM clean") == one(db, "SELECT count(*) FROM fixes")
            assert learned(db) == rebuilt(db)


def test_a_publication_of_all_tables_breaks_nothing(db):
    db.execute("SET client_min_messages = error; CREATE PUBLICATION everything FOR ALL TABLES")
    learn_town(db, days=1)
    db.execute("ALTER TABLE fixes REPLICA IDENTITY FULL; SELECT retrace.keep_restored('fixes', 'clean')")
    db.execute("DELETE FROM fixes WHERE vehicle_id = 1; DELETE FROM retrace.roads WHERE road_id = 9")
    refresh(db)
    db.execute("SELECT retrace.forget_vehicle(2), retrace.configure(bin => '30 min')")
    assert rows(db, "SELECT DISTINCT vehicle_id FROM retrace.trips") == [("3",)]
    db.execute("SELECT retrace.remove_source('fixes')")
    assert not any(learned(db).values())


def test_a_logical_subscriber_learns_what_it_is_sent():
    with (
        temporary_cluster({"wal_level": "logical", "synchronous_commit": "local"}) as server,
        psycopg.connect(server.create_database("origin"), autocommit=True) as origin,
        psycopg.connect(server.create_database(), autocommit=True) as db,
    ):
        learn_town(db, days=1)
        load_fleet(origin, days=1)
        for side in (origin, db):
            side.execute("ALTER TABLE fixes ADD PRIMARY KEY (vehicle_id, ts)")
        origin.execute("CREATE PUBLICATION feed FOR TABLE fixes")
        origin.execute("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')")
        db.execute(
            f"CREATE SUBSCRIPTION feed CONNECTION $${server.dsn('origin')}$$ PUBLICATION feed"
            " WITH (create_slot = false, copy_data = false)"
        )
        for change in (
            "INSERT INTO fixes SELECT 9, ts, geom FROM fixes WHERE vehicle_id = 1",
            "UPDATE fixes SET vehicle_id = 8 WHERE vehicle_id = 2 AND speed_kmh > 20",
            "DELETE FROM fixes WHERE vehicle_id = 3",
            "TRUNCATE fixes",
        ):
            refresh(db)
            origin.execute(change)
            eventually(lambda: rows(db, AS_TEXT) == rows(origin, AS_TEXT))
            assert one(db, "SELECT up_to_date FROM retrace.status") is False
            refresh(db)
            assert learned(db) == rebuilt(db)


def test_a_streaming_replica_restores_and_follows(folder):
    with temporary_cluster({"synchronous_commit": "local"}) as primary:
        replica = Cluster(folder)
        with psycopg.connect(primary.create_database(), autocommit=True) as db:
            learn_town(db)
            backup = ["--pgdata", replica.data, "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
            run(primary, "pg_basebackup", "--dbname", primary.dsn(), *backup)
            replica.start()
            try:
                with psycopg.connect(replica.dsn(), autocommit=True) as standby:
                    assert one(standby, "SELECT pg_is_in_recovery()")
                    first = answers(standby)
                    assert first == answers(db)
                    db.execute("DELETE FROM fixes WHERE vehicle_id <> 1")
                    refresh(db)
                    replayed = "SELECT pg_last_wal_replay_lsn() >= %s"
                    written = one(db, "SELECT pg_current_wal_flush_lsn()")
                    eventually(lambda: one(standby, replayed, [written]))
                    assert first != answers(standby) == answers(db)
                    assert one(standby, "SELECT up_to_date FROM retrace.status")
            finally:
                replica.stop("immediate")


def test_behind_pgbouncer_in_transaction_mode(cluster, db, folder):
    learn_town(db)
    (folder / "users").write_text('"postgres" ""\n')
    (folder / "pool.ini").write_text(
        f"[databases]\n* = host={cluster.host} port={PORT}\n"
        f"[pgbouncer]\nunix_socket_dir = {folder}\nlisten_port = {PORT}\n"
        f"auth_type = trust\nauth_file = {folder}/users\npool_mode = transaction\nserver_round_robin = 1\n"
    )
    owner = cluster.directory.owner()
    shutil.chown(folder, owner)
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    with subprocess.Popen(
        [program, "--quiet", folder / "pool.ini"], user=pwd.getpwnam(owner).pw_uid
    ) as pooler:
        try:
            eventually((folder / f".s.PGSQL.{PORT}").exists)
            dsn = make_conninfo(db.info.dsn, host=str(folder))
            with psycopg.connect(dsn, autocommit=True, prepare_threshold=None) as client:
                with psycopg.connect(dsn, options="") as other:
                    other.execute("SET TRANSACTION READ ONLY")
                    assert answers(other) == answers(client) == answers(db)
                assert len({one(client, "SELECT pg_backend_pid()") for _ in range(4)}) == 2
                client.execute("DELETE FROM fixes WHERE vehicle_id <> 1")
                refresh(client, 1)
                assert answers(client) == answers(client) == answers(db)
        finally:
            pooler.kill()


def test_under_pg_cron(cluster):
    if not (cluster.installation.extensions / "pg_cron.control").exists():
        pytest.skip("this installation has no pg_cron")
    with temporary_cluster() as server:
        dsn = server.create_database()
        with psycopg.connect(dsn, autocommit=True) as db:
            learn_town(db, days=1)
            db.execute("DELETE FROM fixes WHERE vehicle_id = 2")
        server.stop()
        server.settings |= {
            "shared_preload_libraries": "pg_cron",
            "cron.host": str(server.host),
            "cron.database_name": "retrace",
        }
        server.start()
        with psycopg.connect(dsn, autocommit=True) as db:
            # pg_cron runs such a job as soon as it starts, which saves waiting for the next full minute.
            db.execute("CREATE EXTENSION pg_cron; SELECT cron.schedule('@reboot', 'CALL retrace.refresh()')")
        server.stop()
        server.start()
        with psycopg.connect(dsn, autocommit=True) as db:
            ended = "SELECT DISTINCT status FROM cron.job_run_details WHERE status IN ('succeeded', 'failed')"
            eventually(lambda: one(db, "SELECT up_to_date FROM retrace.status") and rows(db, ended))
            assert ("succeeded",) in rows(db, ended)
            assert learned(db) == rebuilt(db)


def test_the_files_on_disk_are_only_a_cache(cluster, db, dsn):
    learn_town(db)
    expected = answers(db)
    files = list((cluster.data / "base" / "pgsql_tmp").glob("*retrace*"))
    assert files
    for file in files:
        file.unlink()
    with psycopg.connect(dsn) as newcomer:
        newcomer.read_only = True
        assert answers(newcomer) == answers(db) == expected
