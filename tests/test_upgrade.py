"""An upgraded database equals a fresh one, and keeps its data."""

import psycopg
import pytest
from psycopg import errors

from learning import answers, learn_town, learned, refresh, rows
from pg_retrace import __version__
from pg_retrace.admin.installation import extension_files
from pg_retrace.admin.upgrade import upgrade_scripts

IN_SCHEMA = "= 'retrace'::regnamespace"
CATALOG = [
    f"""SELECT oid::regprocedure::text, CASE WHEN prokind <> 'a' THEN pg_get_functiondef(oid) END,
               ARRAY(SELECT unnest(proacl)::text ORDER BY 1), obj_description(oid, 'pg_proc')
        FROM pg_proc WHERE pronamespace {IN_SCHEMA}""",
    f"""SELECT relname, relkind, pg_get_viewdef(oid), pg_get_indexdef(oid), reloptions,
               ARRAY(SELECT unnest(relacl)::text ORDER BY 1), obj_description(oid, 'pg_class')
        FROM pg_class WHERE relnamespace {IN_SCHEMA}""",
    f"""SELECT relname, attname, format_type(atttypid, atttypmod), attnotnull, attstorage,
               pg_get_expr(adbin, adrelid), col_description(attrelid, attnum)
        FROM pg_attribute JOIN pg_class ON oid = attrelid
        LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE relnamespace {IN_SCHEMA} AND NOT attisdropped""",
    f"SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace {IN_SCHEMA}",
    f"""SELECT pg_get_triggerdef(pg_trigger.oid) FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid
        WHERE relnamespace {IN_SCHEMA}""",
    "SELECT extversion, unnest(extconfig)::regclass::text FROM pg_extension WHERE extname = 'retrace'",
    """SELECT pg_describe_object(classid, objid, 0) FROM pg_depend JOIN pg_extension ON oid = refobjid
       WHERE extname = 'retrace' AND deptype = 'e'""",
]


def catalog(db):
    return [rows(db, query) for query in CATALOG]


def test_an_update_reloads_every_routine_comment_and_grant_and_keeps_the_data(db):
    fresh = catalog(db)
    learn_town(db)
    db.execute("CREATE VIEW dashboard AS SELECT * FROM retrace.tdc_daily, retrace.status")
    before = learned(db), answers(db)
    db.execute(f"""
        UPDATE pg_proc SET prosrc = 'of an older build' WHERE pronamespace {IN_SCHEMA} AND prokind <> 'a';
        COMMENT ON VIEW retrace.status IS 'older';
        GRANT SELECT ON retrace.traversals TO retrace_reader;
        CREATE OR REPLACE VIEW retrace._cube_dates AS SELECT current_date AS date, 0::numeric AS checksum""")
    assert catalog(db) != fresh
    db.execute("ALTER EXTENSION retrace UPDATE TO 'reload'; ALTER EXTENSION retrace UPDATE")
    assert catalog(db) == fresh
    assert (learned(db), answers(db)) == before
    db.execute("DELETE FROM fixes WHERE vehicle_id = 2")
    refresh(db)
    assert learned(db) != before[0]


def test_a_migration_that_changes_a_table(cluster, db, new_database, tmp_path):
    """A release made up for the test, which adds a column and shows it in a view."""
    script = extension_files()[f"retrace--{__version__}.sql"]
    script = script.replace(
        "    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),\n    timezone",
        "    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),\n    city text,\n    timezone",
    )
    script = script.replace("AS timezone_is_set\n", "AS timezone_is_set, city\n")
    (tmp_path / f"retrace--{__version__}--next.sql").write_text(
        "ALTER TABLE retrace._settings ADD city text;\n"
    )
    for name, text in {"retrace--next.sql": script, **upgrade_scripts(tmp_path, script, "next")}.items():
        (cluster.extensions / name).write_text(text)

    learn_town(db)
    before = learned(db)
    db.execute("ALTER EXTENSION retrace UPDATE TO 'next'")
    assert learned(db) == before
    assert rows(db, "SELECT timezone, city FROM retrace.settings") == [("Europe/Berlin", None)]
    with new_database() as dsn, psycopg.connect(dsn, autocommit=True) as fresh:
        fresh.execute("DROP EXTENSION retrace; CREATE EXTENSION retrace VERSION 'next'")
        assert catalog(db) == catalog(fresh)

    # The package is still the old one.
    db.execute("DELETE FROM fixes WHERE speed_kmh < 5")
    for call in (answers, refresh):
        with pytest.raises(errors.ObjectNotInPrerequisiteState, match="at version next") as caught:
            call(db)
        assert "ALTER EXTENSION retrace UPDATE" in caught.value.diag.message_hint
