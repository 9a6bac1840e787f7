-- Triggers on the sources note which vehicles' days have changed.

-- Has the owner's rights, so that writers need none on this schema. It must never fail their statement:
-- if a column has gone or changed its type, that is left for the refresh to report.
CREATE OR REPLACE FUNCTION retrace._note_changes() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' SET jit = off AS $$
DECLARE
    zone CONSTANT text := retrace._use_local_time();
    source retrace.sources;
    side record;
BEGIN
    FOR source IN SELECT * FROM retrace.sources WHERE TG_RELID = ANY (watched) LOOP
        IF TG_OP <> 'TRUNCATE'
           AND retrace._column_type(TG_RELID, source.vehicle) = ANY (retrace._vehicle_types())
           AND retrace._column_type(TG_RELID, source.ts) = ANY (retrace._time_types()) THEN
            FOR side IN  -- from the catalog, so that a name can stand for nothing but a transition table
                SELECT rows, sign FROM pg_trigger, LATERAL (VALUES (tgoldtable, -1), (tgnewtable, 1)) AS sides (rows, sign)
                WHERE tgrelid = TG_RELID AND tgname = TG_NAME AND rows IS NOT NULL
            LOOP
                EXECUTE format('INSERT INTO retrace._changes SELECT $1, vehicle_id, date, $2 * fixes, $3 FROM (%s) AS counted',
                               retrace._count_query(source, quote_ident(side.rows)))
                USING source.source_id, side.sign, zone;
            END LOOP;
        ELSE
            INSERT INTO retrace._changes (source_id) VALUES (source.source_id);
        END IF;
    END LOOP;
    IF NOT FOUND THEN  -- the source may be newer than this transaction's snapshot
        INSERT INTO retrace._changes (source_id) VALUES (NULL);
    END IF;
    RETURN NULL;
END $$;

-- Puts the missing triggers on a table, and tells whether there were any.
CREATE OR REPLACE FUNCTION retrace._add_triggers(relation regclass) RETURNS boolean
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('CREATE TRIGGER %I AFTER %s ON %s %s FOR EACH STATEMENT EXECUTE FUNCTION retrace._note_changes()',
                      'retrace_' || event, event, relation, referencing)
        FROM (VALUES ('insert', 'REFERENCING NEW TABLE new_rows'),
                     ('update', 'REFERENCING OLD TABLE old_rows NEW TABLE new_rows'),
                     ('delete', 'REFERENCING OLD TABLE old_rows'),
                     ('truncate', '')) AS wanted (event, referencing)
        WHERE NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = relation AND tgname = 'retrace_' || event)
    LOOP
        EXECUTE command;
    END LOOP;
    RETURN FOUND;
END $$;

-- Has the owner's rights because the TRIGGER privilege lets one create a trigger but not drop it.
CREATE OR REPLACE FUNCTION retrace._drop_spare_triggers() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass) FROM pg_trigger
        WHERE tgfoid = 'retrace._note_changes'::regproc
          AND NOT EXISTS (SELECT FROM retrace.sources WHERE tgrelid = ANY (watched))
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

-- Checks a source and keeps triggers on all of its partitions. Asks for a reading of the whole source
-- if it may have changed in a way that no trigger has seen.
CREATE OR REPLACE FUNCTION retrace._watch(source retrace.sources) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET row_security = off AS $$
DECLARE
    layout_now CONSTANT text := retrace._check_columns(source);
    tables regclass[];
    member regclass;
    unseen boolean;
BEGIN
    PERFORM retrace._check_positions(source);
    WITH RECURSIVE tree (oid) AS (SELECT source.source::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = oid)
    SELECT CASE WHEN source.triggers AND bool_and(relkind IN ('r', 'p')) THEN array_agg(oid ORDER BY oid) ELSE '{}' END
    INTO tables FROM tree JOIN pg_class USING (oid);

    unseen := tables = '{}' OR NOT tables @> source.watched OR layout_now IS DISTINCT FROM source.layout;
    FOREACH member IN ARRAY tables LOOP
        IF (retrace._add_triggers(member) OR member <> ALL (source.watched)) AND NOT unseen THEN
            EXECUTE format('SELECT $1 OR EXISTS (SELECT FROM %s WHERE tableoid = $2)', source.source)
            INTO unseen USING member = source.source, member;
        END IF;
    END LOOP;
    IF (tables, layout_now) IS DISTINCT FROM (source.watched, source.layout) THEN
        UPDATE retrace.sources SET watched = tables, layout = layout_now WHERE source_id = source.source_id;
        PERFORM retrace._drop_spare_triggers();
    END IF;
    IF unseen THEN
        INSERT INTO retrace._changes (source_id) VALUES (source.source_id);
    END IF;
END $$;
