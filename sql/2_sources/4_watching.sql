-- Keeping triggers on every table of a source, and finding out where they may have missed something.

-- The version of TimescaleDB, or NULL. No query may name its views otherwise.
CREATE OR REPLACE FUNCTION retrace._timescale() RETURNS integer[] LANGUAGE sql STABLE
RETURN (SELECT regexp_match(extversion, '([0-9]+)[.]([0-9]+)[.]([0-9]+)')::integer[] FROM pg_extension WHERE extname = 'timescaledb');

-- The hypertable that a table is, or is a chunk of.
CREATE OR REPLACE FUNCTION retrace._hypertable(relation regclass) RETURNS regclass
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF retrace._timescale() IS NULL THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT named FROM timescaledb_information.hypertables, retrace._named(format('%I.%I', hypertable_schema, hypertable_name)) AS named
            WHERE named = relation OR named IN (SELECT inhparent FROM pg_inherits WHERE inhrelid = relation));
END $$;

CREATE OR REPLACE FUNCTION retrace._chunks(source retrace.sources) RETURNS TABLE (relation regclass, dates daterange)
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF retrace._timescale() IS NOT NULL THEN
        RETURN QUERY
        SELECT retrace._named(format('%I.%I', chunk_schema, chunk_name)), retrace._around(retrace._credible(range_start)::date, retrace._credible(range_end)::date)
        FROM timescaledb_information.chunks
        WHERE format('%I.%I', hypertable_schema, hypertable_name) = retrace._qualified_name(source.source) AND primary_dimension = source.ts;
    END IF;
END $$;

-- The dates that times between these two can have in any zone. NULL if either is.
CREATE OR REPLACE FUNCTION retrace._around(first date, last date) RETURNS daterange LANGUAGE sql IMMUTABLE STRICT
RETURN daterange(first - 2, last + 2);

-- The triggers of each kind of table. A mode is that of pg_trigger: it fires for Ordinary sessions, for Replicated rows, or Always.
-- Statement triggers are far cheaper on bulk loads, but fire only on the table that a statement names, and not for a
-- subscription. An `heir` has a parent outside its source, through which rows may come.
CREATE OR REPLACE VIEW retrace._trigger_kinds (kinds, name, mode, definition) AS
VALUES ('{table, partitioned, hypertable}'::text[], 'insert', 'O', 'AFTER INSERT ON %s REFERENCING NEW TABLE new_rows EXECUTE FUNCTION retrace._note_changes()'),
       ('{table, partitioned, hypertable}', 'update', 'O', 'AFTER UPDATE ON %s REFERENCING OLD TABLE old_rows NEW TABLE new_rows EXECUTE FUNCTION retrace._note_changes()'),
       ('{table, partitioned}', 'delete', 'O', 'AFTER DELETE ON %s REFERENCING OLD TABLE old_rows EXECUTE FUNCTION retrace._note_changes()'),
       ('{table, partitioned, hypertable}', 'truncate', 'O', 'AFTER TRUNCATE ON %s EXECUTE FUNCTION retrace._note_changes()'),
       ('{table, chunk}', 'replica', 'R', 'AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW EXECUTE FUNCTION retrace._note_row()'),
       ('{heir}', 'row', 'A', 'AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW EXECUTE FUNCTION retrace._note_row()'),
       -- TimescaleDB has no statement triggers on chunks, and no transition table of deleted rows once it compresses.
       ('{hypertable}', 'routing', 'O', 'BEFORE INSERT OR UPDATE ON %s EXECUTE FUNCTION retrace._note_changes()'),
       ('{chunk}', 'direct_row', 'O', $$AFTER INSERT OR UPDATE ON %s FOR EACH ROW
            WHEN (current_setting('retrace.routing', true) IS DISTINCT FROM 'true') EXECUTE FUNCTION retrace._note_row()$$),
       ('{chunk}', 'deleted_row', 'O', 'AFTER DELETE ON %s FOR EACH ROW EXECUTE FUNCTION retrace._note_row()'),
       -- These two do nothing. The first passes its mode on to the chunks' triggers of that name. The second keeps compressed
       -- rows from being deleted in batches, unseen. New chunks get a copy of it, so their owner must be able to execute it.
       ('{hypertable}', 'replica', 'R', 'AFTER TRUNCATE ON %s EXECUTE FUNCTION retrace._note_changes()'),
       ('{hypertable}', 'no_batches', 'O', 'AFTER DELETE ON %s FOR EACH ROW WHEN (false) EXECUTE FUNCTION suppress_redundant_updates_trigger()');

-- A source's table and all below it, each with the dates that it can hold and the triggers that it needs, if it can have any.
CREATE OR REPLACE FUNCTION retrace._tables(source retrace.sources)
RETURNS TABLE (relation regclass, dates daterange, triggers jsonb)
LANGUAGE sql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET datestyle = ISO SET timezone = 'UTC' SET jit = off AS $$
    WITH RECURSIVE tree (relation, dates) AS (
        SELECT source.source::oid, NULL::daterange
        UNION
        SELECT inhrelid, coalesce(CASE WHEN pg_get_partkeydef(inhparent) = format('RANGE (%I)', source.ts)
                                       THEN retrace._around(retrace._credible(bounds[1]::timestamp)::date, retrace._credible(bounds[2]::timestamp)::date) END, dates)
        FROM tree JOIN pg_inherits ON inhparent = relation JOIN pg_class ON pg_class.oid = inhrelid,
             regexp_match(pg_get_expr(relpartbound, 0), '[(]''([0-9]{4}-[-0-9]{5})[^B)]*[)] TO [(]''([0-9]{4}-[-0-9]{5})') AS bounds),
    kind (is_hypertable, has_parent) AS MATERIALIZED (
        SELECT retrace._hypertable(source.source) IS NOT NULL,
               EXISTS (SELECT FROM tree JOIN pg_inherits ON inhrelid = relation WHERE inhparent NOT IN (SELECT relation FROM tree)))
    SELECT pg_class.oid, coalesce(chunk.dates, tree.dates, '(,)'),
           CASE WHEN source.triggers AND relkind IN ('r', 'p') THEN (
               SELECT coalesce(jsonb_object_agg(name, ARRAY[mode, definition]), '{}') FROM retrace._trigger_kinds
               WHERE CASE WHEN is_hypertable THEN CASE WHEN pg_class.oid = source.source THEN 'hypertable' ELSE 'chunk' END
                          WHEN has_parent THEN CASE WHEN relkind = 'r' THEN 'heir' END
                          WHEN relkind = 'r' THEN 'table' ELSE 'partitioned' END = ANY (kinds)
                 AND NOT (is_hypertable AND mode = 'R' AND retrace._timescale() < '{2, 28, 3}')) END  -- which let no mode be set
    FROM tree JOIN pg_class ON pg_class.oid = tree.relation LEFT JOIN retrace._chunks(source) AS chunk ON chunk.relation = tree.relation, kind
$$;

CREATE OR REPLACE VIEW retrace._triggers AS
SELECT tgrelid AS relation, substr(tgname, length('retrace_') + 1) AS name, tgenabled::text AS mode, xmin::text || ctid AS version
FROM pg_trigger WHERE tgfoid IN ('retrace._note_changes'::regproc, 'retrace._note_row'::regproc)
   OR tgname = 'retrace_no_batches' AND tgrelid NOT IN (SELECT inhrelid FROM pg_inherits);

-- Changes with whatever can change a table's rows unnoticed: a rewrite or truncation, a column that was replaced or
-- inherited, a trigger that was off for a while, the crash that empties an unlogged table. NULL if a trigger is missing.
CREATE OR REPLACE FUNCTION retrace._signature(relation regclass, columns text[], triggers jsonb) RETURNS text LANGUAGE sql STABLE STRICT
RETURN (
    SELECT concat_ws(' ', relfilenode, CASE WHEN relpersistence = 'u' THEN date_part('epoch', pg_stat_get_bgwriter_stat_reset_time()) END,
                     ARRAY(SELECT xmin::text || ctid FROM pg_attribute WHERE attrelid = relation AND attname = ANY (columns) ORDER BY attnum),
                     ARRAY(SELECT version FROM retrace._triggers AS present WHERE present.relation = _signature.relation ORDER BY name))
    FROM pg_class WHERE oid = relation AND NOT EXISTS (
        SELECT FROM jsonb_each(triggers) AS wanted WHERE NOT EXISTS (
            SELECT FROM retrace._triggers AS present
            WHERE (present.relation, name) = (_signature.relation, key) AND mode = value ->> 0)));

-- What _watched would hold if the source were surveyed now.
CREATE OR REPLACE FUNCTION retrace._watched_now(source retrace.sources) RETURNS SETOF retrace._watched
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT relation::oid, source.source_id, dates, retrace._signature(relation, ARRAY(SELECT name FROM retrace._source_columns(source)), triggers)
    FROM retrace._tables(source);
END $$;

-- The dates on which a source's rows may have changed without a note, since they were last asked for.
CREATE OR REPLACE FUNCTION retrace._take_unseen_dates(source retrace.sources) RETURNS datemultirange
LANGUAGE sql SET search_path FROM CURRENT SET jit = off AS $$
    WITH present AS (SELECT * FROM retrace._watched_now(source)),
    former AS (SELECT * FROM retrace._watched WHERE source_id = source.source_id),
    changed AS (
        SELECT relation, former.dates AS former_dates, present.dates, present.signature FROM former FULL JOIN present USING (relation)
        WHERE (former.signature = present.signature AND former.dates = present.dates) IS NOT TRUE),
    gone AS (DELETE FROM retrace._watched WHERE source_id = source.source_id AND relation IN (SELECT relation FROM changed WHERE dates IS NULL)),
    kept AS (
        INSERT INTO retrace._watched SELECT relation, source.source_id, dates, signature FROM changed WHERE dates IS NOT NULL
        ON CONFLICT (relation, source_id) DO UPDATE SET dates = excluded.dates, signature = excluded.signature),
    listed AS (
        UPDATE retrace.sources SET watched = tables
        FROM (SELECT ARRAY(SELECT relation::regclass FROM present WHERE signature IS NOT NULL ORDER BY 1)) AS seen (tables)
        WHERE source_id = source.source_id AND watched <> tables)
    SELECT coalesce(range_agg(span), '{}') FROM changed, LATERAL (VALUES (former_dates), (dates)) AS spans (span)
$$;

-- The tables whose triggers are not as the sources need them. `triggers` has each of those, with NULL if it is spare.
CREATE OR REPLACE VIEW retrace._trigger_work AS
SELECT relation::regclass, jsonb_object_agg(name, needed) AS triggers, max(source_ids) AS source_ids, range_merge(range_agg(dates)) AS dates
FROM (SELECT relation::oid, key AS name, min(value::text)::jsonb AS needed, array_agg(source_id) AS source_ids, range_merge(range_agg(dates)) AS dates
      FROM retrace.sources AS registered, retrace._tables(registered) AS member, jsonb_each(member.triggers) GROUP BY 1, 2) AS wanted
FULL JOIN retrace._triggers AS present USING (relation, name)
WHERE needed ->> 0 IS DISTINCT FROM present.mode GROUP BY relation ORDER BY relation;

-- Has the owner's rights because the TRIGGER privilege lets one create a trigger, but neither alter nor drop it.
CREATE OR REPLACE FUNCTION retrace._set_triggers(relation regclass, triggers jsonb) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    command text;
BEGIN
    FOREACH command IN ARRAY ARRAY(
        SELECT CASE WHEN value = 'null' THEN format('DROP TRIGGER IF EXISTS %I ON %s', 'retrace_' || name, _set_triggers.relation)
                    ELSE format('ALTER TABLE %s ENABLE %s TRIGGER %I', coalesce(retrace._hypertable(present.relation), _set_triggers.relation),
                                CASE value ->> 0 WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' END, 'retrace_' || name) END
        FROM jsonb_each(triggers) JOIN retrace._triggers AS present ON (present.relation, name) = (_set_triggers.relation, key)
        WHERE value ->> 0 IS DISTINCT FROM mode)
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

-- Whoever waits for a table's lock has its writers queue behind, so this gives up at once. The table is then read
-- instead of watched, until a later try.
CREATE OR REPLACE FUNCTION retrace._watch_table(work retrace._trigger_work) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET lock_timeout = '20 ms' AS $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('CREATE OR REPLACE TRIGGER %I ' || (value ->> 1), 'retrace_' || name, work.relation)
        FROM jsonb_each(work.triggers) AS wanted (name, value)
        WHERE value <> 'null' AND name NOT IN (SELECT name FROM retrace._triggers WHERE relation = work.relation)
    LOOP
        EXECUTE command;
    END LOOP;
    PERFORM retrace._set_triggers(work.relation, work.triggers);

    -- The triggers find their sources here. A partition that has never held a row need not be read.
    INSERT INTO retrace._watched
    SELECT work.relation, source_id, work.dates,
           CASE WHEN work.relation <> source AND work.triggers ? 'delete' AND pg_relation_size(work.relation) = 0
                THEN retrace._signature(work.relation, ARRAY(SELECT name FROM retrace._source_columns(registered)), '{}') END
    FROM retrace.sources AS registered WHERE source_id = ANY (work.source_ids)
    ON CONFLICT DO NOTHING;
EXCEPTION WHEN lock_not_available THEN
    NULL;
END $$;
