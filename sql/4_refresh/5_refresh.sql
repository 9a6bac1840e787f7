-- The loop of a refresh. Every step is a transaction that leaves the tables consistent and all of its
-- state in them, so any number of refreshes can take steps, and any of them can die.

-- Takes one step, and names the next: 'survey', 'work', 'plan', or NULL when all is done.
CREATE OR REPLACE FUNCTION retrace._step(step text, batch_fixes integer) RETURNS text
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    same_roads boolean;
BEGIN
    IF step = 'survey' THEN
        PERFORM retrace._survey();
        PERFORM retrace._survey_roads();
        RETURN 'work';
    ELSIF step = 'work' THEN
        LOCK TABLE retrace.sources IN ROW EXCLUSIVE MODE;
        same_roads := EXISTS (SELECT FROM retrace._refresh JOIN retrace._state USING (roads_token));
        RETURN CASE WHEN NOT same_roads THEN 'survey'
                    WHEN retrace._learn_some(batch_fixes) THEN 'work'
                    WHEN retrace._pack_some() THEN 'work'
                    WHEN retrace._do_chore() THEN 'work'
                    WHEN retrace._copy_some() THEN 'work'
                    ELSE 'plan' END;
    END IF;

    BEGIN
        LOCK TABLE retrace.sources IN SHARE ROW EXCLUSIVE MODE NOWAIT;
    EXCEPTION WHEN lock_not_available THEN
        PERFORM pg_sleep(0.03);  -- another refresh is in a step, which may leave work to share
        RETURN 'work';
    END;
    IF EXISTS (SELECT FROM retrace._packed) OR retrace._has_backlog() THEN
        RETURN 'work';
    END IF;
    PERFORM retrace._plan_chores();
    IF EXISTS (SELECT FROM retrace._chores) OR EXISTS (SELECT FROM retrace._uncopied JOIN retrace.sources USING (source_id) WHERE error IS NULL) THEN
        RETURN 'work';
    END IF;
    UPDATE retrace._refresh SET finished_at = clock_timestamp();
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION retrace._has_backlog() RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM retrace._units JOIN retrace.sources USING (source_id) WHERE backlog IS NOT NULL AND error IS NULL);

-- PL/pgSQL can neither tell whether it may commit nor catch the error if it may not.
CREATE OR REPLACE PROCEDURE retrace._commit_if_allowed(INOUT committed boolean) LANGUAGE plpython3u AS $$
try:
    plpy.commit()
except plpy.spiexceptions.InvalidTransactionTermination:
    return [False]
return [True]
$$;

-- Puts the triggers in order, a table to a transaction, so that no writer waits while a refresh holds the table's lock.
-- In a transaction block that cannot be, and the tables are read instead.
CREATE OR REPLACE PROCEDURE retrace._watch_tables() LANGUAGE plpgsql AS $$
DECLARE
    committed boolean;
    work retrace._trigger_work;
BEGIN
    PERFORM retrace._lock_out_batches(), retrace._find_sources();
    CALL retrace._commit_if_allowed(committed);
    FOREACH work IN ARRAY ARRAY(SELECT listed FROM retrace._trigger_work AS listed WHERE committed) LOOP
        BEGIN
            PERFORM retrace._watch_table(work);
        EXCEPTION WHEN OTHERS THEN
            RAISE WARNING '% is read by every refresh, for want of triggers: %', work.relation, SQLERRM;
        END;
        COMMIT;
    END LOOP;
END $$;

-- A procedure that commits can have neither the owner's rights nor a search_path of its own.
CREATE OR REPLACE PROCEDURE retrace._take_steps(step text, batch_fixes integer DEFAULT 100000, until text DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    code text;
    message text;
    hint text;
    committed boolean;
BEGIN
    IF step = 'survey' THEN
        CALL retrace._watch_tables();
    END IF;
    WHILE step IS NOT NULL AND step IS DISTINCT FROM until LOOP
        BEGIN
            step := retrace._step(step, batch_fixes);
        EXCEPTION WHEN OTHERS OR query_canceled THEN
            GET STACKED DIAGNOSTICS code = RETURNED_SQLSTATE, message = MESSAGE_TEXT, hint = PG_EXCEPTION_HINT;
            step := NULL;
            IF NOT pg_catalog.current_setting('transaction_read_only')::boolean THEN
                UPDATE retrace._refresh SET error = pg_catalog.regexp_replace(message, '^\w+\.\w+: ', '')  -- less Python's prefix
                WHERE ctid IN (SELECT ctid FROM retrace._refresh FOR UPDATE SKIP LOCKED);
            END IF;
        END;
        CALL retrace._commit_if_allowed(committed);
    END LOOP;
    IF code IS NULL AND step IS NULL THEN
        SELECT error_code, pg_catalog.format('source %s was skipped: %s', name, error), error_hint INTO code, message, hint
        FROM retrace.sources WHERE error IS NOT NULL ORDER BY source_id LIMIT 1;
    END IF;
    IF code IS NOT NULL THEN
        PERFORM retrace._raise(code, message, hint);
    END IF;
END $$;

CREATE OR REPLACE PROCEDURE retrace.refresh(batch_fixes integer DEFAULT 100000) LANGUAGE plpgsql AS $$
BEGIN
    IF (batch_fixes BETWEEN 1 AND 1000000) IS NOT TRUE THEN
        RAISE 'batch_fixes must be between 1 and 1000000, not %', batch_fixes USING ERRCODE = 'invalid_parameter_value';
    END IF;
    CALL retrace._take_steps('survey', batch_fixes);
END $$;

COMMENT ON PROCEDURE retrace.refresh IS
'Learns from whatever is new, changed or deleted in the sources and the roads, and updates `traversals`, `tdc_daily`, `tdc` and the restored copies. It commits after about `batch_fixes` fixes and resumes if it is interrupted. Inside a transaction block it commits nothing. Refreshes that run at once share the work. A source that cannot be read is skipped, and reported as an error when the others are done.';
