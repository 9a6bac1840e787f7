-- Tables that hold a source's fixes as restored, and that `refresh` keeps up to date.

COMMENT ON TABLE retrace.restored_copies IS 'The tables made by `keep_restored`, with its arguments. Dropping such a table ends its upkeep.';
COMMENT ON COLUMN retrace.restored_copies.name IS 'Set only while a restored dump lacks the copy''s table.';

CREATE OR REPLACE FUNCTION retrace._copy_loaded() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.copy := retrace._named(NEW.name);
    NEW.name := CASE WHEN NEW.copy IS NULL THEN NEW.name END;
    RETURN NEW;
END $$;

CREATE OR REPLACE TRIGGER loaded BEFORE INSERT ON retrace.restored_copies
FOR EACH ROW WHEN (NEW.copy IS NULL) EXECUTE FUNCTION retrace._copy_loaded();

CREATE OR REPLACE FUNCTION retrace._queue_for_copy(unit_ids bigint[]) RETURNS void
LANGUAGE sql SET search_path FROM CURRENT AS $$
    INSERT INTO retrace._uncopied (source_id, vehicle_id, date, fixes)
    SELECT source_id, vehicle_id, date, coalesce(backlog, fixes)
    FROM retrace._units JOIN retrace.restored_copies USING (source_id) JOIN retrace.sources USING (source_id)
    WHERE unit_id = ANY (unit_ids) AND date >= archived_before
    ORDER BY date, vehicle_id
    ON CONFLICT (source_id, vehicle_id, date) DO NOTHING;
$$;

CREATE OR REPLACE FUNCTION retrace._copy_days(source retrace.sources, kept retrace.restored_copies, uncopied_ids bigint[]) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET timezone = 'UTC' SET row_security = off SET jit = off AS $$
DECLARE
    vehicles text[];
    dates date[];
    present integer;  -- the days that still have fixes come first
BEGIN
    PERFORM retrace._use_local_time();
    SELECT array_agg(vehicle_id), array_agg(date), count(*) FILTER (WHERE has_fixes) INTO vehicles, dates, present
    FROM (SELECT day.*, unit_id IS NOT NULL AND verdicts ? 'too_many' IS NOT TRUE AS has_fixes
          FROM retrace._uncopied AS day LEFT JOIN retrace._units USING (source_id, vehicle_id, date)
          WHERE uncopied_id = ANY (uncopied_ids) ORDER BY has_fixes DESC) AS days;
    EXECUTE format('DELETE FROM %s WHERE (vehicle_id, date) IN (SELECT * FROM unnest($1, $2))', kept.copy) USING vehicles, dates;
    IF present > 0 THEN
        EXECUTE format($sql$
            INSERT INTO %s (vehicle_id, date, trip_id, fix_id, ts, geom, speed_kmh, heading_deg, road_id,
                            position_source, speed_source, radius_m, rejected_geom, rejected_speed_kmh)
            SELECT $1[vehicle_id::integer], $2[vehicle_id::integer], trip_id, fix_id, ts, ST_Force2D(geom), speed_kmh, heading_deg, road_id,
                   position_source, speed_source, radius_m, ST_Force2D(rejected_geom), rejected_speed_kmh
            FROM (SELECT r.* FROM retrace._query_batches($3, $4, $5, 'default', is_doubted => false) AS batch, retrace._rows(batch) AS r) AS restored$sql$, kept.copy)
        USING ARRAY(SELECT unnest(vehicles)), dates,
              format('SELECT unit AS vehicle_id, * FROM (%s) AS fix',
                     retrace._fixes_query(source, vehicles[:present], dates[:present], kept.fix_id)),
              kept.every, kept.method;
    END IF;
    DELETE FROM retrace._uncopied WHERE uncopied_id = ANY (uncopied_ids);
END $$;

CREATE OR REPLACE FUNCTION retrace._end_dropped_copies() RETURNS void
LANGUAGE sql SET search_path FROM CURRENT AS $$
    UPDATE retrace.restored_copies SET copy = retrace._named(name), name = NULL WHERE copy IS NULL;
    DELETE FROM retrace.restored_copies WHERE retrace._qualified_name(copy) IS NULL;
    DELETE FROM retrace._uncopied WHERE source_id NOT IN (SELECT source_id FROM retrace.restored_copies);
$$;

-- Restores some days, once all that is new has been published. Returns false if there was nothing to claim.
CREATE OR REPLACE FUNCTION retrace._copy_some() RETURNS boolean
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    job record;
    candidates refcursor;
    claimed bigint[];
    hint text;
BEGIN
    FOR job IN
        SELECT registered, kept FROM retrace.sources AS registered JOIN retrace.restored_copies AS kept USING (source_id)
        WHERE error IS NULL AND NOT retrace._has_backlog() AND NOT retrace._fit_is_due()
          AND NOT retrace._cube_is_behind() AND NOT EXISTS (SELECT FROM retrace._chores)
    LOOP
        OPEN candidates FOR
            SELECT uncopied_id, fixes FROM retrace._uncopied WHERE source_id = (job.kept).source_id
            ORDER BY uncopied_id FOR UPDATE SKIP LOCKED;
        claimed := retrace._claim(candidates, retrace._fixes_per_read(job.registered));
        CONTINUE WHEN claimed IS NULL;
        BEGIN
            PERFORM retrace._copy_days(job.registered, job.kept, claimed);
        EXCEPTION WHEN OTHERS THEN
            GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
            PERFORM retrace._set_aside(job.registered, SQLSTATE, format('its copy %s: %s', (job.kept).copy, SQLERRM), hint);
        END;
        RETURN true;
    END LOOP;
    RETURN false;
END $$;

CREATE OR REPLACE FUNCTION retrace._create_copy(source regclass, copy text, every interval, method text, fix_id text) RETURNS regclass
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    registered CONSTANT retrace.sources := retrace._locked_source(source);
BEGIN
    PERFORM retrace._end_dropped_copies();
    IF EXISTS (SELECT FROM retrace.restored_copies WHERE source_id = registered.source_id) THEN
        RAISE '% has a restored copy already', registered.name USING ERRCODE = 'duplicate_object',
        HINT = 'retrace.restored_copies names it. Drop that table first.';
    ELSIF fix_id IS NOT NULL AND (retrace._column_type(source, fix_id) = ANY ('{int2, int4, int8}'::regtype[])) IS NOT TRUE THEN
        RAISE '% has no integer column "%"', registered.name, fix_id USING ERRCODE = 'undefined_column',
        HINT = 'fix_id names the column by which the copy joins back to the source. It can be left out.';
    END IF;
    -- Has `restore` refuse a wrong interval or method now, and not in every refresh.
    PERFORM FROM retrace.restore('SELECT 1 AS vehicle_id, now() AS ts, ST_Point(1, 1, 4326) AS geom', every => every, method => method);
    EXECUTE format($sql$
        CREATE TABLE %1$s (
            id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, vehicle_id text NOT NULL, date date NOT NULL, trip_id integer,
            fix_id bigint, ts timestamptz, geom geometry(Point, 4326), speed_kmh float8, heading_deg float8, road_id bigint,
            position_source text, speed_source text, radius_m float8, rejected_geom geometry(Point, 4326), rejected_speed_kmh float8);
        CREATE INDEX ON %1$s (vehicle_id, date);
        CREATE INDEX ON %1$s (date);
        GRANT SELECT, INSERT, DELETE ON %1$s TO retrace_admin;
        COMMENT ON TABLE %1$s IS %2$L$sql$,
        copy, format('The fixes of %s as restored. retrace.refresh() keeps it up to date. trip_id counts within a vehicle''s local date.', registered.name));
    INSERT INTO retrace.restored_copies VALUES (registered.source_id, copy::regclass, every, method, coalesce(fix_id, (
        SELECT attname FROM pg_index JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[0])
        WHERE indrelid = source AND indisprimary AND indnkeyatts = 1 AND atttypid = ANY ('{int2, int4, int8}'::regtype[]))));
    PERFORM retrace._queue_for_copy(array_agg(unit_id)) FROM retrace._units WHERE source_id = registered.source_id;
    RETURN copy::regclass;
END $$;

-- It has the caller's search_path, which says where a table with a bare name goes.
CREATE OR REPLACE FUNCTION retrace.keep_restored(
    source regclass, copy text, every interval DEFAULT NULL, method text DEFAULT NULL, fix_id text DEFAULT NULL
) RETURNS regclass LANGUAGE sql
RETURN retrace._create_copy(source, (
    SELECT string_agg(quote_ident(part), '.')
    FROM unnest(CASE WHEN cardinality(parse_ident(copy)) = 1 THEN current_schema::text || parse_ident(copy) ELSE parse_ident(copy) END) AS part
), every, method, fix_id);

COMMENT ON FUNCTION retrace.keep_restored IS
'Creates the table `copy`, which every `refresh` from now on fills with the source''s fixes as `restore` gives them, in SRID 4326. A vehicle''s day is restored again when its fixes or the roads near it change. `fix_id` names an integer column to pass through, by default the primary key. The table belongs to the caller. Drop it to stop.';
