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

-- A unit without a backlog, or an archived one, has only the ids of its trips brought up to date.
CREATE OR REPLACE FUNCTION retrace._queue_for_copy(unit_ids bigint[], whole boolean DEFAULT false) RETURNS void
LANGUAGE sql SET search_path FROM CURRENT AS $$
    INSERT INTO retrace._uncopied AS queued (source_id, vehicle_id, date, fixes, since)
    SELECT source_id, vehicle_id, date, coalesce(backlog, fixes),
           CASE WHEN date < archived_before OR backlog IS NULL AND NOT whole THEN 'infinity'
                WHEN whole OR fingerprint IS NULL OR changed_since IS NULL THEN '-infinity' ELSE changed_since END
    FROM retrace._units JOIN retrace.restored_copies USING (source_id) JOIN retrace.sources USING (source_id)
    WHERE unit_id = ANY (unit_ids)
    ORDER BY date, vehicle_id
    ON CONFLICT (source_id, vehicle_id, date) DO UPDATE SET since = least(queued.since, excluded.since);
$$;

-- A day is restored whole, but written only from a few sound fixes before its first change, or before the first row that
-- is now judged otherwise.
CREATE OR REPLACE FUNCTION retrace._copy_days(source retrace.sources, kept retrace.restored_copies, uncopied_ids bigint[]) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET timezone = 'UTC' SET row_security = off SET jit = off SET work_mem = '64MB' AS $$
DECLARE
    -- The trip of a row `fix`, from its day's row in `trips`. Where devices share an id, it is that of the nearest leg.
    trip CONSTANT text := $sql$CASE
        WHEN shared_unit IS NOT NULL THEN (
            SELECT CASE WHEN is_trip THEN coalesce(head_id, trip_id) END FROM retrace._trips
            WHERE unit_id = shared_unit AND fix.ts BETWEEN started_at AND ended_at AND (is_trip OR fix.ts <> ALL (coalesce(starts || ends, '{}')))
            ORDER BY point(ST_X(fix.geom), ST_Y(fix.geom)) <-> lseg(origin, destination) LIMIT 1)
        WHEN fix.ts <= ends[width_bucket(fix.ts, starts)] THEN ids[width_bucket(fix.ts, starts)] END$sql$;
    trips CONSTANT text := $sql$
        SELECT place, day.vehicle_id, day.date, trips.* FROM unnest($1, $2) WITH ORDINALITY AS day (vehicle_id, date, place), LATERAL (
            SELECT array_agg(started_at) FILTER (WHERE is_trip) AS starts, array_agg(ended_at) FILTER (WHERE is_trip) AS ends,
                   array_agg(id) FILTER (WHERE is_trip) AS ids, min(unit_id) FILTER (WHERE is_overlapping) AS shared_unit FROM (
                SELECT started_at, ended_at, coalesce(head_id, trip_id) AS id, is_trip, unit_id,
                       started_at < lag(ended_at) OVER (ORDER BY started_at, ended_at) AS is_overlapping
                FROM retrace._units AS unit JOIN retrace._trips USING (unit_id)
                WHERE (unit.source_id, unit.vehicle_id, unit.date) = ($3, day.vehicle_id COLLATE "C", day.date) ORDER BY 1, 2) AS legs) AS trips$sql$;
    -- What a row was given, and how that was judged.
    judgement CONSTANT text := $sql$
        place, ts, fix_id, replace(position_source, 'motion', 'road') AS position_source, replace(speed_source, 'motion', 'road') AS speed_source,
        ST_Force2D(CASE position_source WHEN 'observed' THEN geom ELSE rejected_geom END)::bytea AS given_geom,
        CASE speed_source WHEN 'observed' THEN speed_kmh ELSE rejected_speed_kmh END AS given_speed$sql$;
    columns CONSTANT text := 'fix_id, ts, geom, speed_kmh, heading_deg, road_id, position_source, speed_source, radius_m, rejected_geom, rejected_speed_kmh';
    copy CONSTANT text := retrace._qualified_name(kept.copy);  -- a bare name could be that of a CTE
    days record;
BEGIN
    PERFORM retrace._use_local_time();
    WITH day AS (
        SELECT day.*, unit_id IS NOT NULL AND verdicts ? 'too_many' IS NOT TRUE AS has_fixes
        FROM retrace._uncopied AS day LEFT JOIN retrace._units USING (source_id, vehicle_id, date) WHERE uncopied_id = ANY (uncopied_ids))
    SELECT array_agg(vehicle_id) FILTER (WHERE NOT has_fixes) AS empty_vehicles, array_agg(date) FILTER (WHERE NOT has_fixes) AS empty_dates,
           array_agg(vehicle_id) FILTER (WHERE has_fixes AND since < 'infinity') AS vehicles,
           array_agg(date) FILTER (WHERE has_fixes AND since < 'infinity') AS dates, array_agg(since) FILTER (WHERE has_fixes AND since < 'infinity') AS since,
           array_agg(vehicle_id) FILTER (WHERE since > '-infinity') AS kept_vehicles, array_agg(date) FILTER (WHERE since > '-infinity') AS kept_dates
    INTO days FROM day;
    EXECUTE format('DELETE FROM %s WHERE (vehicle_id, date) IN (SELECT * FROM unnest($1, $2))', kept.copy) USING days.empty_vehicles, days.empty_dates;
    IF days.vehicles IS NOT NULL THEN
        EXECUTE format($sql$
            WITH trips AS (%2$s),
            restored AS (
                SELECT place, fix.* FROM retrace._query_batches($4, $5, $6, 'default', is_doubted => false) AS batch, retrace._rows(batch) AS fix,
                       LATERAL (SELECT fix.vehicle_id::integer) AS unit (place)
                WHERE fix.ts::date = $2[place]),
            stored AS (SELECT id, %5$s FROM trips JOIN %1$s USING (vehicle_id, date)),
            judged AS (
                SELECT place, min(ts) AS ts FROM (
                    SELECT place, ts FROM (SELECT NULL::bigint AS id, %5$s FROM restored UNION ALL TABLE stored) AS sides WHERE $7[place] > '-infinity'
                    GROUP BY place, ts, fix_id, position_source, speed_source, given_geom, given_speed HAVING count(*) <> 2 * count(id)) AS differing
                GROUP BY place),
            rewritten AS (
                SELECT place, coalesce((array_agg(restored.ts ORDER BY restored.ts DESC) FILTER (WHERE restored.ts IS NOT NULL))[3], '-infinity') AS since
                FROM trips LEFT JOIN judged USING (place)
                LEFT JOIN (SELECT place AS own_place, ts FROM restored WHERE position_source = 'observed') AS restored
                       ON own_place = place AND restored.ts < least($7[place], judged.ts)
                GROUP BY place),
            gone AS (DELETE FROM %1$s WHERE id = ANY (ARRAY(SELECT id FROM stored JOIN rewritten USING (place) WHERE ts >= since)))
            INSERT INTO %1$s (vehicle_id, date, trip_id, %4$s)
            SELECT trips.vehicle_id, date, %3$s, fix_id, ts, ST_Force2D(geom), speed_kmh, heading_deg, road_id,
                   position_source, speed_source, radius_m, ST_Force2D(rejected_geom), rejected_speed_kmh
            FROM restored AS fix JOIN rewritten USING (place) JOIN trips USING (place) WHERE ts >= since$sql$, copy, trips, trip, columns, judgement)
        USING days.vehicles, days.dates, source.source_id,
              format('SELECT unit AS vehicle_id, ts, geom, fix_id, %s FROM (%s) AS fix', array_to_string(array_remove(retrace._readings(), 'trip_key'), ', '),
                     retrace._fixes_query(source, days.vehicles, days.dates, kept.fix_id)),
              kept.every, kept.method, days.since;
    END IF;
    -- No UPDATE, for which copies that version 0.2.0 made give no right.
    EXECUTE format($sql$
        WITH moved AS (DELETE FROM %1$s AS fix USING (%2$s) AS trips
                       WHERE (fix.vehicle_id, fix.date) = (trips.vehicle_id, trips.date) AND trip_id IS DISTINCT FROM %3$s RETURNING fix.*, %3$s AS now_in)
        INSERT INTO %1$s (id, vehicle_id, date, trip_id, %4$s) OVERRIDING SYSTEM VALUE SELECT id, vehicle_id, date, now_in, %4$s FROM moved$sql$,
        copy, trips, trip, columns)
    USING days.kept_vehicles, days.kept_dates, source.source_id;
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
          AND NOT retrace._cube_is_behind() AND NOT EXISTS (SELECT FROM retrace._unlinked) AND NOT EXISTS (SELECT FROM retrace._chores)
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
            id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, vehicle_id text NOT NULL, date date NOT NULL, trip_id bigint,
            fix_id bigint, ts timestamptz, geom geometry(Point, 4326), speed_kmh float8, heading_deg float8, road_id bigint,
            position_source text, speed_source text, radius_m float8, rejected_geom geometry(Point, 4326), rejected_speed_kmh float8);
        CREATE INDEX ON %1$s (vehicle_id, date);
        CREATE INDEX ON %1$s (date);
        GRANT SELECT, INSERT, DELETE ON %1$s TO retrace_admin;
        COMMENT ON TABLE %1$s IS %2$L$sql$,
        copy, format('The fixes of %s as restored. retrace.refresh() keeps it up to date. trip_id joins to retrace.trips.', registered.name));
    INSERT INTO retrace.restored_copies VALUES (registered.source_id, copy::regclass, every, method, coalesce(fix_id, (
        SELECT attname FROM pg_index JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[0])
        WHERE indrelid = source AND indisprimary AND indnkeyatts = 1 AND atttypid = ANY ('{int2, int4, int8}'::regtype[]))));
    PERFORM retrace._queue_for_copy(array_agg(unit_id), whole => true) FROM retrace._units WHERE source_id = registered.source_id;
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
'Creates the table `copy`, which every `refresh` from now on fills with the source''s fixes as `restore` gives them, in SRID 4326. `trip_id` joins to `trips`. Rows are restored again when fixes or roads near them change. `fix_id` names an integer column to pass through, by default the primary key. The table belongs to the caller. Drop it to stop.';
