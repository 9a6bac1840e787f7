-- How a source is checked and read. It is always read with the caller's rights.

-- Which of its columns holds what.
CREATE OR REPLACE FUNCTION retrace._source_columns(source retrace.sources)
RETURNS TABLE (argument text, name text, types regtype[], in_words text) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT argument, to_jsonb(source) ->> argument, types, in_words
    FROM retrace._fix_columns, replace(name, 'vehicle_id', 'vehicle') AS argument WHERE to_jsonb(source) ->> argument IS NOT NULL;
END;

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
            HINT = format('Call add_source with %s => one of: %s.', wanted.argument, (
                SELECT string_agg(quote_literal(attname), ', ' ORDER BY attnum) FROM pg_attribute
                WHERE attrelid = source.source AND attnum > 0 AND NOT attisdropped));
        ELSIF wanted.type <> ALL (wanted.types) THEN
            RAISE 'column "%" of % is of type %, but % must be %',
                wanted.name, source.name, wanted.type, wanted.argument, wanted.in_words
            USING ERRCODE = 'datatype_mismatch', HINT = 'Name another column, or add a generated column that converts this one.';
        END IF;
        layout := layout || format('%I %s', wanted.name, wanted.type);
    END LOOP;
    RETURN array_to_string(layout, ', ');
END $$;

-- Raises if most of the first positions show a mistake that would spoil the whole source.
CREATE OR REPLACE FUNCTION retrace._check_positions(source retrace.sources) RETURNS void
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
DECLARE
    sample geometry[];
    share record;
BEGIN
    EXECUTE format('SELECT ARRAY(SELECT %1$I::geometry FROM %2$s WHERE %1$I IS NOT NULL LIMIT 200)', source.geom, source.source)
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
        RAISE 'column "%" of % does not hold points', source.geom, source.name
        USING ERRCODE = 'invalid_parameter_value', HINT = 'A source has one point a row; ST_DumpPoints takes a line apart.';
    ELSIF share.without_srid > 0.5 THEN
        RAISE 'the points in column "%" of % have no SRID', source.geom, source.name USING ERRCODE = 'invalid_parameter_value',
        HINT = format('For longitude and latitude: UPDATE %s SET %2$I = ST_SetSRID(%2$I, 4326)', source.name, source.geom);
    ELSIF share.nowhere > 0.5 THEN
        RAISE 'the points in column "%" of % have no place on the earth by their SRID', source.geom, source.name
        USING ERRCODE = 'invalid_parameter_value', HINT = 'Give them their true SRID with UpdateGeometrySRID.';
    ELSIF share.not_degrees > 0.5 THEN
        RAISE 'the points in column "%" of % are not in degrees, though their SRID says so', source.geom, source.name
        USING ERRCODE = 'invalid_parameter_value', HINT = 'Give them their true SRID with UpdateGeometrySRID.';
    ELSIF share.swapped > 0.5 THEN
        RAISE 'latitude and longitude seem to be swapped in column "%" of %', source.geom, source.name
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

-- A query for the vehicle, local date and number of the fixes in `relation`, on some dates. Run it in local time.
CREATE OR REPLACE FUNCTION retrace._count_query(source retrace.sources, relation text, dates datemultirange DEFAULT '{(,)}')
RETURNS text LANGUAGE sql STABLE SET datestyle = ISO
RETURN format($$SELECT %1$I::text COLLATE "C" AS vehicle_id, retrace._date_of(%2$I) AS date, count(*) AS fixes FROM %3$s AS fix WHERE %4$s GROUP BY 1, 2$$,
    source.vehicle, source.ts, relation,
    CASE WHEN lower_inf(dates) THEN 'true' ELSE (  -- constants, by which the planner leaves out partitions
        SELECT coalesce(string_agg(format('%1$I >= %2$L AND %1$I < %3$L AND %1$I::date <@ %4$L::daterange',
                                          source.ts, lower(span) - interval '3 h', upper(span) + interval '3 h', span), ' OR '), 'false')
        FROM unnest(dates) AS span) END);

-- A query for the fixes of some vehicles' days, with `unit` counting those from 1. The planner can answer it
-- from an index on (vehicle, ts) or on ts, from a few partitions, or by one scan. Run it in local time.
CREATE OR REPLACE FUNCTION retrace._fixes_query(source retrace.sources, vehicles text[], dates date[], fix_id name DEFAULT NULL) RETURNS text
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT SET datestyle = ISO AS $$
DECLARE
    vehicle_type CONSTANT text := format_type(retrace._column_type(source.source, source.vehicle), -1);
    time_type CONSTANT text := retrace._column_type(source.source, source.ts);
    in_degrees CONSTANT boolean := EXISTS (
        SELECT FROM pg_attribute
        WHERE (attrelid, attname) = (source.source, source.geom) AND format_type(atttypid, atttypmod) LIKE '%(Point,4326)');
    wanted record;
BEGIN
    -- Unlike arrays, a VALUES list is taken as unique, which makes it the side to hash. The slack is for clock changes at midnight.
    SELECT string_agg(format('(%1$s, %2$L, %2$L::%3$s, %4$L::date, %5$L::%7$s, %6$L::%7$s)',
                             unit, vehicle_id, vehicle_type, date, earliest, latest, time_type), ', ') AS list,
           min(earliest) AS earliest, max(latest) AS latest
    INTO wanted
    FROM unnest(vehicles, dates) WITH ORDINALITY AS days (vehicle_id, date, unit),
         LATERAL (VALUES (date - interval '3 h', date + interval '27 h')) AS bounds (earliest, latest);
    RETURN format($sql$
        SELECT wanted.unit, fix.%3$I::timestamptz AS ts, %4$s(fix.%5$I::geometry) AS geom,
               %6$s, %7$s::bigint AS fix_id
        FROM (VALUES %8$s) AS wanted (unit, vehicle_id, key, date, earliest, latest) JOIN %1$s AS fix
          ON fix.%2$I = wanted.key AND fix.%3$I::date = wanted.date AND fix.%3$I BETWEEN wanted.earliest AND wanted.latest
         AND (fix.%2$I::text COLLATE "C" = wanted.vehicle_id) IS TRUE  -- 1.0 and 1.00 are equal, but two vehicles
        WHERE fix.%3$I BETWEEN %9$L AND %10$L$sql$,
        source.name, source.vehicle, source.ts, CASE WHEN NOT in_degrees THEN 'retrace._in_degrees' END, source.geom,
        (SELECT string_agg(format('%s AS %I', retrace._read_as(reading, coalesce('fix.' || quote_ident(to_jsonb(source) ->> reading), 'NULL')), reading), ', ')
         FROM unnest(retrace._readings()) AS reading),
        coalesce('fix.' || quote_ident(fix_id), 'NULL'), wanted.list, wanted.earliest, wanted.latest);
END $$;

-- How many fixes to read in one go. Without an index each go is a scan, so their number must not grow with the source.
CREATE OR REPLACE FUNCTION retrace._fixes_per_read(source retrace.sources) RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT least(greatest(sum(coalesce(backlog, fixes)) / 8, 500000), 20000000)
        FROM retrace._units WHERE source_id = source.source_id);
