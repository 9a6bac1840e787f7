-- The tables of fixes that are learned from, and the account of what is learned from each.

CREATE TABLE retrace.sources (
    source_id serial PRIMARY KEY,
    source regclass NOT NULL UNIQUE,
    name text NOT NULL,
    vehicle name NOT NULL,
    ts name NOT NULL,
    geom name NOT NULL,
    speed_kmh name,
    heading_deg name,
    triggers boolean NOT NULL,
    watched regclass[] NOT NULL DEFAULT '{}',
    layout text,
    archived_before date NOT NULL DEFAULT '-infinity',
    fixes_without_vehicle bigint NOT NULL DEFAULT 0,
    fixes_without_time bigint NOT NULL DEFAULT 0,
    error text,
    error_hint text,
    error_code text
);
SELECT pg_extension_config_dump('retrace.sources', '');
SELECT pg_extension_config_dump('retrace.sources_source_id_seq', '');

COMMENT ON TABLE retrace.sources IS 'The tables and views that `refresh` learns from, with the names of their columns. Change it with `add_source`, `archive_source` and `remove_source`.';
COMMENT ON COLUMN retrace.sources.name IS 'The qualified name when last seen. A table that is dropped and created again is found by it.';
COMMENT ON COLUMN retrace.sources.triggers IS 'Whether `add_source` was allowed to put triggers on it.';
COMMENT ON COLUMN retrace.sources.watched IS 'The table and its partitions, if triggers report their changes. Otherwise it is empty, and every refresh reads the whole source.';
COMMENT ON COLUMN retrace.sources.layout IS 'The columns and their types when last read. If they change, the source is read again.';
COMMENT ON COLUMN retrace.sources.archived_before IS 'What was learned before this local date no longer follows the source.';
COMMENT ON COLUMN retrace.sources.error IS 'Why the last refresh could not read this source.';

-- The unit of work is one vehicle's local day. It is redone whole whenever a fix of it changes,
-- and depends on nothing but its fixes and the roads. That is why increments equal a rebuild.
CREATE TABLE retrace._units (
    unit_id bigserial PRIMARY KEY,
    source_id integer NOT NULL,
    vehicle_id text COLLATE "C" NOT NULL,
    date date NOT NULL,
    fixes bigint NOT NULL DEFAULT 0,  -- as last learned
    backlog bigint,  -- about how many fixes it has now; NULL when it is up to date, 0 if none
    fingerprint bytea,  -- of the fixes as last learned; NULL forces a redo
    extent box,  -- of those fixes, in degrees
    verdicts jsonb,  -- reason -> number of fixes
    UNIQUE (source_id, vehicle_id, date)
);
CREATE INDEX _units_backlog ON retrace._units (source_id, date, unit_id) WHERE backlog IS NOT NULL;
SELECT pg_extension_config_dump('retrace._units', '');
SELECT pg_extension_config_dump('retrace._units_unit_id_seq', '');

CREATE TABLE retrace.forgotten_vehicles (
    vehicle_id text NOT NULL,
    source_id integer,
    UNIQUE NULLS NOT DISTINCT (vehicle_id, source_id)
);
SELECT pg_extension_config_dump('retrace.forgotten_vehicles', '');

COMMENT ON TABLE retrace.forgotten_vehicles IS 'Vehicles that are never learned from; `forget_vehicle` adds them. To take one back, delete its row and call `relearn`.';
COMMENT ON COLUMN retrace.forgotten_vehicles.source_id IS 'NULL stands for every source.';

-- The lock on `sources` orders all writing. Batches share it and claim their rows with SKIP LOCKED.
-- Whatever changes the plan of work holds it alone. Readers and the sources' writers never wait for it.
CREATE FUNCTION retrace._lock_out_batches() RETURNS void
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
CREATE FUNCTION retrace._use_local_time() RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    RETURN pg_catalog.set_config('timezone', timezone, true) FROM retrace.settings;
END $$;
