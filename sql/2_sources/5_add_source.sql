-- Registering a source.

-- The first of these that is a column.
CREATE OR REPLACE FUNCTION retrace._present(relation regclass, VARIADIC names text[]) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT name FROM unnest(names) AS name WHERE retrace._column_type(relation, name) IS NOT NULL LIMIT 1);

CREATE OR REPLACE FUNCTION retrace.add_source(
    source regclass, vehicle text DEFAULT 'vehicle_id', ts text DEFAULT 'ts', geom text DEFAULT 'geom',
    speed_kmh text DEFAULT NULL, heading_deg text DEFAULT NULL, triggers boolean DEFAULT true,
    accuracy_m text DEFAULT NULL, trip text DEFAULT NULL, lon text DEFAULT NULL, lat text DEFAULT NULL,
    timezone text DEFAULT NULL, speed text DEFAULT NULL, speed_unit text DEFAULT NULL
) RETURNS integer
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
#variable_conflict use_variable
DECLARE
    added retrace.sources;
BEGIN
    IF geom = 'geom' AND coalesce(lon, lat, retrace._present(source, geom)) IS NULL THEN
        SELECT * INTO lon, lat FROM (VALUES (retrace._present(source, 'lon', 'longitude', 'lng'), retrace._present(source, 'lat', 'latitude'))) AS found
        WHERE found IS NOT NULL;
    END IF;
    IF num_nulls(source, vehicle, ts, coalesce(geom, lon), triggers) > 0 THEN
        RAISE 'source, vehicle, ts, geom and triggers must not be NULL' USING ERRCODE = 'null_value_not_allowed',
        HINT = 'For a table of one vehicle, add a column with a constant id.';
    ELSIF num_nulls(lon, lat) = 1 OR lon IS NOT NULL AND geom <> 'geom' THEN
        RAISE 'name either geom, or both lon and lat' USING ERRCODE = 'invalid_parameter_value';
    ELSIF num_nulls(speed, speed_unit) = 1 OR num_nulls(speed, speed_kmh) = 0 OR speed IS NOT NULL AND retrace._kmh_in(speed_unit) IS NULL THEN
        RAISE 'name either speed_kmh, or speed with its speed_unit' USING ERRCODE = 'invalid_parameter_value',
        HINT = 'The units are ''km/h'', ''m/s'', ''mph'' and ''knots''.';
    ELSIF NOT EXISTS (SELECT FROM pg_class WHERE oid = source AND relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't') THEN
        RAISE '% is not a lasting table or view', source USING ERRCODE = 'wrong_object_type',
        HINT = 'A source must outlive the session. Copy a temporary table with CREATE TABLE ... AS.';
    END IF;
    PERFORM retrace._lock_out_batches();
    PERFORM retrace._find_sources();
    INSERT INTO retrace.sources (source, name, vehicle, ts, geom, lon, lat, timezone, speed_kmh, speed_unit, heading_deg, accuracy_m, trip_key, triggers)
    VALUES (source, retrace._qualified_name(source), vehicle, ts, CASE WHEN lon IS NULL THEN geom END, lon, lat, retrace._known_zone(timezone),
            coalesce(speed, speed_kmh, retrace._present(source, 'speed_kmh')), speed_unit, coalesce(heading_deg, retrace._present(source, 'heading_deg')),
            coalesce(accuracy_m, retrace._present(source, 'accuracy_m')), coalesce(trip, retrace._present(source, 'trip_key')), triggers)
    ON CONFLICT ON CONSTRAINT sources_source_key DO UPDATE
    SET (vehicle, ts, geom, lon, lat, timezone, speed_kmh, speed_unit, heading_deg, accuracy_m, trip_key, triggers) = (
        excluded.vehicle, excluded.ts, excluded.geom, excluded.lon, excluded.lat, excluded.timezone, excluded.speed_kmh, excluded.speed_unit,
        excluded.heading_deg, excluded.accuracy_m, excluded.trip_key, excluded.triggers)
    RETURNING * INTO added;
    PERFORM retrace._check_source(added);
    PERFORM retrace._watch_table(work) FROM retrace._trigger_work AS work
    WHERE added.source_id = ANY (source_ids) OR source_ids IS NULL;
    RETURN added.source_id;
END $$;

COMMENT ON FUNCTION retrace.add_source IS
'Registers a table or view of fixes for `refresh` to learn from, and returns its `source_id`. All other arguments but `triggers`, `timezone` and `speed_unit` name its columns. `vehicle` is text, an integer or a uuid. `ts` is a timestamptz, or a timestamp in `timezone`, by default the configured zone. `geom` is a point geometry in any SRID, or a geography; `lon` and `lat` are degrees, in its place. `speed` is in `speed_unit`: ''km/h'', ''m/s'', ''mph'' or ''knots''. `trip` has your own keys for trips, which then replace parking as what cuts them. Columns called `speed_kmh`, `heading_deg`, `accuracy_m` and `trip_key` are used unless others are named, and so are `lon` and `lat` or `longitude` and `latitude` where there is no `geom`. Calling it again changes the columns.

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
