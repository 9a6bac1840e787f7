-- The tables of fixes that are learned from, and the account of what is learned from each.

COMMENT ON TABLE retrace.sources IS 'The tables and views that `refresh` learns from, with the names of their columns. Change it with `add_source`, `archive_source` and `remove_source`.';
COMMENT ON COLUMN retrace.sources.source IS 'NULL if a dump was restored without it.';
COMMENT ON COLUMN retrace.sources.name IS 'The qualified name when last seen. Another table that takes this name becomes the source.';
COMMENT ON COLUMN retrace.sources.speed_kmh IS 'The column of speeds, which are in `speed_unit` if that is set.';
COMMENT ON COLUMN retrace.sources.triggers IS 'Whether `add_source` was allowed to put triggers on it.';
COMMENT ON COLUMN retrace.sources.watched IS 'The table and those of its partitions whose changes triggers reported at the last refresh. Any other is read every time.';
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

CREATE OR REPLACE FUNCTION retrace._qualified_name(relation regclass) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class WHERE oid = relation);

-- The inverse. Unlike to_regclass, it needs no rights on the schema.
CREATE OR REPLACE FUNCTION retrace._named(name text) RETURNS regclass LANGUAGE sql STABLE
RETURN (SELECT pg_class.oid FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
        WHERE (nspname, relname) = ((parse_ident(name))[1]::name, (parse_ident(name))[2]::name) AND relkind IN ('r', 'p', 'v', 'm', 'f'));

-- The table that has the source's name, unless that is another source. Otherwise the source keeps its own, however renamed.
CREATE OR REPLACE FUNCTION retrace._present_table(registered retrace.sources) RETURNS regclass LANGUAGE sql STABLE
RETURN coalesce((SELECT named FROM retrace._named(registered.name) AS named WHERE NOT EXISTS (SELECT FROM retrace.sources WHERE source = named)),
                registered.source);

CREATE OR REPLACE FUNCTION retrace._find_sources() RETURNS void
LANGUAGE sql SET search_path FROM CURRENT AS $$
    UPDATE retrace.sources SET source = found.present
    FROM (SELECT DISTINCT ON (present) source_id, present FROM retrace.sources AS registered, retrace._present_table(registered) AS present
          WHERE present IS DISTINCT FROM source ORDER BY present, source_id) AS found
    WHERE sources.source_id = found.source_id;
    UPDATE retrace.sources SET name = retrace._qualified_name(source) WHERE name <> retrace._qualified_name(source);
$$;

-- A dump names the tables of sources and copies, which exist by the time that its rows are loaded.
CREATE OR REPLACE FUNCTION retrace._source_loaded() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.source := retrace._present_table(NEW);
    RETURN NEW;
END $$;

CREATE OR REPLACE TRIGGER loaded BEFORE INSERT ON retrace.sources
FOR EACH ROW WHEN (NEW.source IS NULL) EXECUTE FUNCTION retrace._source_loaded();

-- The type that the source's ids had when they were learned, which `layout` begins with.
CREATE OR REPLACE FUNCTION retrace._vehicle_type(source retrace.sources) RETURNS regtype LANGUAGE sql STABLE
RETURN split_part(substr(source.layout, length(quote_ident(source.vehicle)) + 2), ',', 1)::regtype;

-- The same for all spellings of one id in a column of that type.
CREATE OR REPLACE FUNCTION retrace._vehicle_key(id text, type regtype) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN type = ANY ('{int2, int4, int8, numeric}'::regtype[]) AND id ~ '^ *[+-]?[0-9]+([.][0-9]*)? *$' THEN trim_scale(id::numeric)::text
            WHEN id COLLATE "C" ~* '^ *[{]?([0-9a-f]{4}-?){7}[0-9a-f]{4}[}]? *$' THEN lower(translate(id, ' {-}', ''))
            WHEN type = 'bpchar'::regtype THEN rtrim(id)
            ELSE id END;
