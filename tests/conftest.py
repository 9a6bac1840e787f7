"""One real server for the whole run, and a fresh database with the extension for each test."""

from contextlib import contextmanager
from itertools import count

import psycopg
import pytest
from hypothesis import settings
from pytest_postgresql.janitor import DatabaseJanitor

from builders import Streets
from pg_retrace.admin.cluster import PORT, SUPERUSER, temporary_cluster

pytest.register_assert_rewrite("scenes")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

TEMPLATE = "retrace_template"


@pytest.fixture(scope="session")
def cluster():
    with temporary_cluster({"temp_file_limit": "256MB"}) as running:
        running.create_database(TEMPLATE)
        yield running


@pytest.fixture(scope="session")
def new_database(cluster):
    """`with new_database() as dsn`: a clone of the template, for fixtures of any scope."""
    numbers = count()

    @contextmanager
    def clone():
        name = f"test_{next(numbers)}"
        with DatabaseJanitor(
            user=SUPERUSER,
            host=cluster.host,
            port=PORT,
            dbname=name,
            template_dbname=TEMPLATE,
        ):
            yield cluster.dsn(name)

    return clone


@pytest.fixture
def dsn(new_database):
    """The DSN of the database behind `db`."""
    with new_database() as fresh:
        yield fresh


@pytest.fixture
def db(dsn):
    """A superuser's autocommit connection to a fresh database with the extension."""
    with psycopg.connect(dsn, autocommit=True) as connection:
        yield connection


@pytest.fixture
def notices(db):
    """The notices and warnings that `db` has received."""
    heard = []
    db.add_notice_handler(lambda notice: heard.append(notice.message_primary))
    return heard


@pytest.fixture
def grid(db):
    streets = Streets.grid()
    streets.load(db)
    return streets
