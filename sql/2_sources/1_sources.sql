-- The tables of fixes that are learned from, and the account of what is learned from each.

COMMENT ON TABLE retrace.sources IS 'The tables and views that `refresh` learns from, with the names of their columns. Change it with `add_source`, `archive_source` and `remove_source`.';
COMMENT ON COLUMN retrace.sources.name IS 'The qualified name when last seen. A table that is dropped and created again is found by it.';
COMMENT ON COLUMN retrace.sources.triggers IS 'Whether `add_source` was allowed to put triggers on it.';
COMMENT ON COLUMN retrace.sources.watched IS 'The table and its partitions, if triggers report their changes. Otherwise it is empty, and every refresh reads the whole source.';
COMMENT ON COLUMN retrace.sources.layout IS 'The columns and their types when last read. If they change, the source is read again.';
COMMENT ON COLUMN retrace.sources.archived_before IS 'What was learned before this local date no longer follows the source.';
COMMENT ON COLUMN retrace.sources.error IS 'Why the last refresh could not read this source.';

COMMENT ON TABLE retrace.forgotten_vehicles IS 'Vehicles that are never learned from; `forget_vehicle` adds them. To take one back, delete its row and call `relearn`.';
COMMENT ON COLUMN retrace.forgotten_vehicles.source_id IS 'NULL stands for every source.';

-- The lock on `sources` orders all writing. Batches share it and claim their rows with SKIP LOCKED.
-- Whatever changes the plan of work holds it alone. Readers and the sources' writers never wait for it.
CREATE OR REPLACE FUNCTION retrace._lock_out_batches() RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RAISE 'what is learned cannot be changed in a % transaction', current_setting('transaction_isolation')
        USING ERRCODE = 'invalid_transaction_state',
              HINT = 'First run: SET default_transaction_isolation = ''read committed''';
    END IF;
    LOCK TABLE retrace.sources IN SHARE ROW EXCLUSIVE MODE;
END $$;

-- Makes casts between timestamps and dates use the cube's zone. The caller has a `SET timezone` clause,
-- which gives the session its own zone back on return.
CREATE OR REPLACE FUNCTION retrace._use_local_time() RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    RETURN pg_catalog.set_config('timezone', timezone, true) FROM retrace.settings;
END $$;
