-- Registering a source.

CREATE OR REPLACE FUNCTION retrace.add_source(
    source regclass, vehicle text DEFAULT 'vehicle_id', ts text DEFAULT 'ts', geom text DEFAULT 'geom',
    speed_kmh text DEFAULT NULL, heading_deg text DEFAULT NULL, triggers boolean DEFAULT true,
    accuracy_m text DEFAULT NULL, trip text DEFAULT NULL
) RETURNS integer
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
#variable_conflict use_variable
DECLARE
    added retrace.sources;
BEGIN
    IF num_nulls(source, vehicle, ts, geom, triggers) > 0 THEN
        RAISE 'source, vehicle, ts, geom and triggers must not be NULL' USING ERRCODE = 'null_value_not_allowed',
        HINT = 'For a table of one vehicle, add a column with a constant id.';
    ELSIF NOT EXISTS (SELECT FROM pg_class WHERE oid = source AND relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't') THEN
        RAISE '% is not a lasting table or view', source USING ERRCODE = 'wrong_object_type',
        HINT = 'A source must outlive the session. Copy a temporary table with CREATE TABLE ... AS.';
    END IF;
    PERFORM retrace._lock_out_batches();
    PERFORM retrace._find_sources();
    INSERT INTO retrace.sources (source, name, vehicle, ts, geom, speed_kmh, heading_deg, triggers, accuracy_m, trip_key)
    VALUES (source, retrace._qualified_name(source), vehicle, ts, geom,
            coalesce(speed_kmh, CASE WHEN retrace._column_type(source, 'speed_kmh') IS NOT NULL THEN 'speed_kmh' END),
            coalesce(heading_deg, CASE WHEN retrace._column_type(source, 'heading_deg') IS NOT NULL THEN 'heading_deg' END),
            triggers, coalesce(accuracy_m, CASE WHEN retrace._column_type(source, 'accuracy_m') IS NOT NULL THEN 'accuracy_m' END),
            coalesce(trip, CASE WHEN retrace._column_type(source, 'trip_key') IS NOT NULL THEN 'trip_key' END))
    ON CONFLICT ON CONSTRAINT sources_source_key DO UPDATE
    SET vehicle = excluded.vehicle, ts = excluded.ts, geom = excluded.geom,
        speed_kmh = excluded.speed_kmh, heading_deg = excluded.heading_deg, triggers = excluded.triggers,
        accuracy_m = excluded.accuracy_m, trip_key = excluded.trip_key
    RETURNING * INTO added;
    PERFORM retrace._check_source(added);
    PERFORM retrace._watch_table(work) FROM retrace._trigger_work AS work
    WHERE added.source_id = ANY (source_ids) OR source_ids IS NULL;
    RETURN added.source_id;
END $$;

COMMENT ON FUNCTION retrace.add_source IS
'Registers a table or view of fixes for `refresh` to learn from, and returns its `source_id`. The other arguments name its columns. `vehicle` is text, an integer or a uuid. `ts` is a timestamptz, or a timestamp in the configured zone. `geom` is a point geometry in any SRID, or a geography. Columns called `speed_kmh` and `heading_deg` are used unless others are named. Calling it again changes the columns.

It puts triggers on the table and on each partition or chunk, so that a refresh reads only what changed. With `triggers => false`, and for views and foreign tables, every refresh reads the whole source and learns the days that differ.';

-- The registered source, with batches locked out.
CREATE OR REPLACE FUNCTION retrace._locked_source(relation regclass) RETURNS retrace.sources
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    result retrace.sources;
BEGIN
    PERFORM retrace._lock_out_batches();
    PERFORM retrace._find_sources();
    SELECT * INTO result FROM retrace.sources WHERE source = relation;
    IF NOT FOUND THEN
        RAISE '% is not a source', relation USING ERRCODE = 'undefined_object',
        HINT = 'retrace.sources lists them, and retrace.add_source adds one.';
    END IF;
    RETURN result;
END $$;
