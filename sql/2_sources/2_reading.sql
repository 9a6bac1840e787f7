-- How a source is checked and read. It is always read with the caller's rights.

-- Which of its columns holds what.
CREATE OR REPLACE FUNCTION retrace._source_columns(source retrace.sources)
RETURNS TABLE (argument text, name text, types regtype[], in_words text) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT argument, to_jsonb(source) ->> argument, types, in_words
    FROM (SELECT replace(name, 'vehicle_id', 'vehicle'), types, in_words FROM retrace._fix_columns
          UNION ALL SELECT unnest('{lon, lat}'::text[]), types, in_words FROM retrace._fix_columns WHERE name = 'speed_kmh') AS known (argument)
    WHERE to_jsonb(source) ->> argument IS NOT NULL;
END;

-- Expressions for the time and the point of a row `fix`. A time without a zone is left so, unless the source has its own.
CREATE OR REPLACE FUNCTION retrace._time_of(source retrace.sources) RETURNS text LANGUAGE sql STABLE
RETURN format(CASE WHEN source.timezone IS NOT NULL AND retrace._column_type(source.source, source.ts) = 'timestamp'::regtype
                   THEN '(retrace._credible(fix.%I) AT TIME ZONE %L)' ELSE 'fix.%I' END, source.ts, source.timezone);

CREATE OR REPLACE FUNCTION retrace._point_of(source retrace.sources) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN source.geom IS NULL THEN format('retrace._lon_lat(retrace._reading(fix.%I), retrace._reading(fix.%I))', source.lon, source.lat)
            ELSE format('fix.%I::geometry', source.geom) END;

-- Raises unless every column is there with a usable type. Returns the columns and their types.
CREATE OR REPLACE FUNCTION retrace._check_columns(source retrace.sources) RETURNS text
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
DECLARE
    wanted record;
    layout text[];
BEGIN
    FOR wanted IN SELECT *, retrace._column_type(source.source, name) AS type FROM retrace._source_columns(source) LOOP
        IF wanted.type IS NULL THEN
            RAISE '% has no column "%"', source.name, wanted.name USING ERRCODE = 'undefined_column',
            HINT = format('Call add_source with %s => one of: %s.', replace(wanted.argument, 'trip_key', 'trip'), (
                SELECT string_agg(quote_literal(attname), ', ' ORDER BY attnum) FROM pg_attribute
                WHERE attrelid = source.source AND attnum > 0 AND NOT attisdropped));
        ELSIF wanted.type <> ALL (wanted.types) THEN
            RAISE 'column "%" of % is of type %, but % must be %',
                wanted.name, source.name, wanted.type, wanted.argument, wanted.in_words
            USING ERRCODE = 'datatype_mismatch', HINT = 'Name another column, or add a generated column that converts this one.';
        END IF;
        layout := layout || format('%I %s', wanted.name, wanted.type);
    END LOOP;
    RETURN array_to_string(layout || source.timezone || source.speed_unit, ', ');
END $$;

-- Raises if most of the first positions show a mistake that would spoil the whole source.
CREATE OR REPLACE FUNCTION retrace._check_positions(source retrace.sources) RETURNS void
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
DECLARE
    sample geometry[];
    share record;
    column_name CONSTANT text := coalesce(source.geom, source.lon || '", "' || source.lat);
BEGIN
    EXECUTE format('SELECT ARRAY(SELECT %1$s FROM %2$s AS fix WHERE %1$s IS NOT NULL LIMIT 200)', retrace._point_of(source), source.source)
    INTO sample;
    SELECT avg((ST_GeometryType(geom) <> 'ST_Point')::int) AS not_points,
           avg((ST_SRID(geom) = 0)::int) AS without_srid,
           avg((ST_SRID(geom) NOT IN (0, 4326) AND lon = 'Infinity')::int) AS nowhere,
           avg((abs(lon) > 360 OR abs(lat) > 360)::int) AS not_degrees,
           avg((abs(lat) BETWEEN 90.001 AND 180 AND abs(lon) <= 90
                OR NOT EXISTS (SELECT FROM retrace.roads WHERE roads.geom && ST_Expand(ST_Point(lon, lat, 4326), 0.1))
                AND EXISTS (SELECT FROM retrace.roads WHERE roads.geom && ST_Expand(ST_Point(lat, lon, 4326), 0.01)))::int) AS swapped
    INTO share
    FROM unnest(sample) AS fix (geom)
    LEFT JOIN LATERAL (SELECT ST_X(point), ST_Y(point) FROM retrace._in_degrees(geom) AS point) AS degrees (lon, lat)
        ON lon + lat <> 'NaN';
    IF share.not_points > 0.5 THEN
        RAISE 'column "%" of % does not hold points', column_name, source.name
        USING ERRCODE = 'invalid_parameter_value', HINT = 'A source has one point a row; ST_DumpPoints takes a line apart.';
    ELSIF share.without_srid > 0.5 THEN
        RAISE 'the points in column "%" of % have no SRID', column_name, source.name USING ERRCODE = 'invalid_parameter_value',
        HINT = format('For longitude and latitude: UPDATE %s SET %2$I = ST_SetSRID(%2$I, 4326)', source.name, source.geom);
    ELSIF share.nowhere > 0.5 THEN
        RAISE 'the points in column "%" of % have no place on the earth by their SRID', column_name, source.name
        USING ERRCODE = 'invalid_parameter_value', HINT = 'Give them their true SRID with UpdateGeometrySRID.';
    ELSIF share.not_degrees > 0.5 THEN
        RAISE 'the points in column "%" of % are not in degrees, though their SRID says so', column_name, source.name
        USING ERRCODE = 'invalid_parameter_value', HINT = 'Give them their true SRID with UpdateGeometrySRID.';
    ELSIF share.swapped > 0.5 THEN
        RAISE 'latitude and longitude seem to be swapped in column "%" of %', column_name, source.name
        USING ERRCODE = 'invalid_parameter_value', HINT = 'ST_Point takes the longitude first. ST_FlipCoordinates swaps them.';
    END IF;
END $$;

-- Raises unless the source can be read. If its columns are others than last time, asks for a reading of it all.
CREATE OR REPLACE FUNCTION retrace._check_source(source retrace.sources) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET row_security = off AS $$
DECLARE
    layout_now text;
BEGIN
    IF retrace._qualified_name(source.source) IS NULL THEN
        RAISE 'source % no longer exists', source.name USING ERRCODE = 'undefined_table',
        HINT = 'What was learned from it stays. Create or restore it, or give its name to another table.' || CASE
            WHEN source.archived_before > '-infinity' THEN ' An empty one keeps the archived days.'
            ELSE format(' To erase all that was learned from it, run: CREATE TABLE %1$s (); SELECT retrace.remove_source(%1$L); DROP TABLE %1$s', source.name) END;
    END IF;
    layout_now := retrace._check_columns(source);
    PERFORM retrace._check_positions(source);
    IF layout_now IS DISTINCT FROM source.layout THEN
        UPDATE retrace.sources SET layout = layout_now WHERE source_id = source.source_id;
        INSERT INTO retrace._changes (source_id) VALUES (source.source_id);
    END IF;
END $$;

-- A query for the vehicle, local date, number and times of the fixes in `relation`, on some dates. Run it in local time.
CREATE OR REPLACE FUNCTION retrace._count_query(source retrace.sources, relation text, dates datemultirange DEFAULT '{(,)}')
RETURNS text LANGUAGE sql STABLE SET datestyle = ISO
RETURN format($$SELECT %1$I::text COLLATE "C" AS vehicle_id, retrace._credible(%2$s)::date AS date, count(*) AS fixes,
                       retrace._credible(min(%2$s))::timestamptz AS first_ts, retrace._credible(max(%2$s))::timestamptz AS last_ts
                FROM %3$s AS fix WHERE %4$s GROUP BY 1, 2$$,
    source.vehicle, retrace._time_of(source), relation,
    CASE WHEN lower_inf(dates) THEN 'true' ELSE (  -- constants, by which the planner leaves out partitions
        SELECT coalesce(string_agg(format('%1$I >= %2$L AND %1$I < %3$L AND %5$s::date <@ %4$L::daterange',
                                          source.ts, lower(span) - 2, upper(span) + 2, span, retrace._time_of(source)), ' OR '), 'false')
        FROM unnest(dates) AS span) END);

-- A query for the fixes of some vehicles' days, with `unit` counting those from 1, and with the fixes near their midnights,
-- which are not `own`. The planner can answer it from an index on (vehicle, ts) or on ts, from a few partitions, or by
-- one scan. Run it in local time.
CREATE OR REPLACE FUNCTION retrace._fixes_query(source retrace.sources, vehicles text[], dates date[], fix_id name DEFAULT NULL) RETURNS text
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT SET datestyle = ISO SET jit = off AS $$
DECLARE
    vehicle_type CONSTANT text := format_type(retrace._column_type(source.source, source.vehicle), -1);
    time_type CONSTANT text := retrace._column_type(source.source, source.ts);
    in_degrees CONSTANT boolean := source.geom IS NULL OR EXISTS (
        SELECT FROM pg_attribute
        WHERE (attrelid, attname) = (source.source, source.geom) AND format_type(atttypid, atttypmod) LIKE '%(Point,4326)');
    zone CONSTANT text := coalesce(CASE WHEN time_type = 'timestamp without time zone' THEN source.timezone END, current_setting('timezone'));
    context CONSTANT interval := retrace._context();
    wanted record;
BEGIN
    -- Unlike arrays, a VALUES list is taken as unique, which makes it the side to hash. The slack is for clock changes.
    SELECT string_agg(format('(%1$s, %8$L::boolean, %2$L, %2$L::%3$s, %4$L::date, %5$L::%7$s, %6$L::%7$s)',
                             unit, days.vehicle_id, vehicle_type, days.date + step, earliest, latest, time_type, step = 0), ', ') AS list,
           min(earliest) AS earliest, max(latest) AS latest
    INTO wanted
    FROM unnest(vehicles, dates) WITH ORDINALITY AS days (vehicle_id, date, unit),
         LATERAL (VALUES (0, date - interval '3 h', date + interval '27 h'),
                         (-1, date::timestamptz - context, date + interval '3 h'),
                         (1, date + interval '21 h', (date + 1)::timestamptz + context)) AS parts (step, low, high),
         LATERAL (VALUES (low AT TIME ZONE zone, high AT TIME ZONE zone)) AS bounds (earliest, latest)
    WHERE step = 0 OR days.date + step >= source.archived_before AND EXISTS (
        SELECT FROM retrace._units AS beside
        WHERE (beside.source_id, beside.vehicle_id, beside.date) = (source.source_id, days.vehicle_id COLLATE "C", days.date + step) OFFSET 0);
    RETURN format($sql$
        SELECT wanted.unit, wanted.own, %11$s::timestamptz AS ts, %4$s(%5$s) AS geom, %6$s, %12$s::text AS trip_name, %7$s::bigint AS fix_id
        FROM (VALUES %8$s) AS wanted (unit, own, vehicle_id, key, date, earliest, latest) JOIN %1$s AS fix
          ON fix.%2$I = wanted.key AND %11$s::date = wanted.date AND fix.%3$I BETWEEN wanted.earliest AND wanted.latest
         AND (fix.%2$I::text COLLATE "C" = wanted.vehicle_id) IS TRUE  -- 1.0 and 1.00 are equal, but two vehicles
        WHERE fix.%3$I BETWEEN %9$L AND %10$L$sql$,
        source.name, source.vehicle, source.ts, CASE WHEN NOT in_degrees THEN 'retrace._in_degrees' END, retrace._point_of(source),
        (SELECT string_agg(format(CASE WHEN reading = 'speed_kmh' AND source.speed_unit IS NOT NULL THEN 'retrace._times(%1$s, %3$s)' ELSE '%1$s' END || ' AS %2$I',
                                  retrace._read_as(reading, 'fix.' || quote_ident(to_jsonb(source) ->> reading)), reading, retrace._kmh_in(source.speed_unit)), ', ')
         FROM unnest(retrace._readings()) AS reading),
        coalesce('fix.' || quote_ident(fix_id), 'NULL'), wanted.list, wanted.earliest, wanted.latest, retrace._time_of(source),
        coalesce('fix.' || quote_ident(source.trip_key), 'NULL'));
END $$;

-- How many fixes to read in one go. Without an index each go is a scan, so their number must not grow with the source.
CREATE OR REPLACE FUNCTION retrace._fixes_per_read(source retrace.sources) RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT least(greatest(sum(coalesce(backlog, fixes)) / 8, 500000), 20000000)
        FROM retrace._units WHERE source_id = source.source_id);
