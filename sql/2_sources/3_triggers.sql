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
    -- Tells a hypertable's chunks that their rows will be noted with the statement.
    IF set_config('retrace.routing', (TG_WHEN = 'BEFORE')::text, true)::boolean THEN
        RETURN NULL;
    END IF;
    FOR source IN SELECT sources.* FROM retrace._watched JOIN retrace.sources USING (source_id) WHERE relation = TG_RELID LOOP
        IF TG_NAME IN ('retrace_insert', 'retrace_update', 'retrace_delete')  -- which have transition tables
           AND retrace._column_type(TG_RELID, source.vehicle) = ANY (retrace._vehicle_types())
           AND retrace._column_type(TG_RELID, source.ts) = ANY (retrace._time_types()) THEN
            FOR side IN  -- from the catalog, so that a name can stand for nothing but a transition table
                SELECT rows, sign FROM pg_trigger, LATERAL (VALUES (tgoldtable, -1), (tgnewtable, 1)) AS sides (rows, sign)
                WHERE tgrelid = TG_RELID AND tgname = TG_NAME AND rows IS NOT NULL
            LOOP
                EXECUTE format('INSERT INTO retrace._changes SELECT $1, vehicle_id, date, $2 * fixes, $3, first_ts, last_ts FROM (%s) AS counted',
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

-- The same for one row, where no statement trigger fires. Values are read through their types' output, because a cast
-- could be anyone's code.
CREATE OR REPLACE FUNCTION retrace._note_row() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' SET datestyle = ISO AS $$
DECLARE
    source record;
    sign integer;
    vehicle_id text;
    written text;
    ts timestamptz;
BEGIN
    FOR source IN
        SELECT source_id, vehicle, sources.ts, set_config('timezone', settings.timezone, true) AS timezone, sources.timezone AS own_zone
        FROM retrace._watched JOIN retrace.sources USING (source_id), retrace.settings WHERE relation = TG_RELID
    LOOP
        FOREACH sign IN ARRAY CASE TG_OP WHEN 'INSERT' THEN '{1}' WHEN 'DELETE' THEN '{-1}' ELSE '{-1, 1}'::integer[] END LOOP
            BEGIN
                EXECUTE format($sql$SELECT CASE WHEN ($1).%1$I IS NOT NULL THEN concat(($1).%1$I) END, nullif(concat(($1).%2$I), '')$sql$,
                               source.vehicle, source.ts)
                INTO vehicle_id, written USING CASE WHEN sign > 0 THEN NEW ELSE OLD END;
                ts := CASE WHEN source.own_zone IS NULL OR written ~ ':.*[-+]' THEN written::timestamptz ELSE written::timestamp AT TIME ZONE source.own_zone END;
            EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
                source.timezone := NULL;
            END;
            INSERT INTO retrace._changes VALUES (source.source_id, vehicle_id, retrace._credible(ts)::date, sign, source.timezone, ts, ts);
        END LOOP;
    END LOOP;
    IF NOT FOUND THEN
        INSERT INTO retrace._changes (source_id) VALUES (NULL);
    END IF;
    RETURN NULL;
END $$;
