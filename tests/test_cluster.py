import psycopg


def test_server_imports_this_checkout(db):
    import pg_retrace

    db.execute(
        "CREATE FUNCTION version_seen() RETURNS text LANGUAGE plpython3u"
        " AS 'import numpy, pg_retrace; return pg_retrace.__version__'"
    )
    assert db.execute("SELECT version_seen()").fetchone() == (pg_retrace.__version__,)


def test_databases_are_separate(db, new_database):
    db.execute("CREATE TABLE mine ()")
    with new_database() as other, psycopg.connect(other) as connection:
        assert connection.execute("SELECT to_regclass('mine')").fetchone() == (None,)
