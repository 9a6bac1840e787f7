"""A refresh that dies at any moment loses nothing and counts nothing twice."""

import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg

from learning import learn_town, learned, one, rebuilt, refresh
from pg_retrace.admin.cluster import temporary_cluster

DEATHS = 20


def connect_when_up(dsn):
    for _ in range(600):
        try:
            return psycopg.connect(dsn, autocommit=True)
        except psycopg.OperationalError:
            time.sleep(0.05)
    raise AssertionError("the server did not come back")


def test_twenty_deaths_at_random_moments():
    chance = random.Random(0)
    with temporary_cluster({"synchronous_commit": "on"}) as cluster, ThreadPoolExecutor(1) as pool:
        dsn = cluster.create_database()
        db = connect_when_up(dsn)
        learn_town(db, vehicles=5)

        def spoil():
            db.execute(
                "UPDATE fixes SET ts = ts + interval '7 min'; UPDATE retrace._fitted SET outdated = true"
            )
            db.execute("SELECT retrace._warm()")  # so that the time goes to steps, and not to loading Python

        spoil()
        started = time.monotonic()
        refresh(db, 1)
        duration = time.monotonic() - started

        deaths = 0
        while deaths < DEATHS:
            if one(db, "SELECT up_to_date FROM retrace.status") or chance.random() < 0.7:
                spoil()
            backend = db.info.backend_pid
            call = pool.submit(refresh, db, 1)
            time.sleep(duration * chance.random() ** 2)  # the short steps come first
            if deaths % 3 == 0:
                cluster.stop("immediate")
                cluster.start()
            elif deaths % 3 == 1:
                with connect_when_up(dsn) as bystander:
                    os.kill(backend, signal.SIGKILL)
                    while not bystander.broken:  # the server ends every connection, and recovers
                        try:
                            bystander.execute("SELECT pg_sleep(1)")
                        except psycopg.OperationalError:
                            break
            else:
                with connect_when_up(dsn) as other:
                    other.execute("SELECT pg_terminate_backend(%s, 60000)", [backend])
            error = call.exception()
            assert error is None or db.broken, error
            deaths += error is not None
            db.close()
            db = connect_when_up(dsn)

        refresh(db)
        assert learned(db) == rebuilt(db)
        db.close()
