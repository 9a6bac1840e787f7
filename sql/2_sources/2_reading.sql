-- How a source is checked and read. It is always read with the caller's rights.

-- A column's type, with domains resolved. NULL if there is no such column.
CREATE OR REPLACE FUNCTION retrace._column_type(relation regclass, column_name name) RETURNS regtype
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    result oid := (SELECT atttypid FROM pg_attribute WHERE attrelid = relation AND attname = column_name AND attnum > 0);
    base oid;
BEGIN
    LOOP
        base := (SELECT typbasetype FROM pg_type WHERE oid = result AND typtype = 'd');
        EXIT WHEN base IS NULL;
        result := base;
    END LOOP;
    RETURN result;
END $$;

-- Built-in types only: the triggers cast them with the owner's rights, and anyone can write a cast for their own type.
CREATE OR REPLACE FUNCTION retrace._vehicle_types() RETURNS regtype[] LANGUAGE sql IMMUTABLE
RETURN '{text, varchar, bpchar, int2, int4, int8, numeric, uuid}'::regtype[];

CREATE OR REPLACE FUNCTION retrace._time_types() RETURNS regtype[] LANGUAGE sql IMMUTABLE
RETURN '{timestamptz, timestamp}'::regtype[];

-- Raises unless every column is there with a usable type. Returns the columns and their types.
CREATE OR REPLACE FUNCTION retrace._check_columns(source retrace.sources) RETURNS text
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
DECLARE
    numbers CONSTANT regtype[] := '{float8, float4, numeric, int2, int4, int8}';
    wanted record;
    layout text[];
BEGIN
    FOR wanted IN
        SELECT *, retrace._column_type(source.source, name) AS type FROM (VALUES
            ('vehicle', source.vehicle, retrace._vehicle_types(), 'text, an integer or a uuid'),
            ('ts', source.ts, retrace._time_types(), 'timestamptz or timestamp'),
            ('geom', source.geom, '{geometry, geography}', 'geometry or geography'),
            ('speed_kmh', source.speed_kmh, numbers, 'a number'),
            ('heading_deg', source.heading_deg, numbers, 'a number')
        ) AS columns (argument, name, types, in_words)
        WHERE name IS NOT NULL
    LOOP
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

-- The point in degrees, or NULL for what is no point or has no SRID. Not pinned, so that it is inlined.
CREATE OR REPLACE FUNCTION retrace._in_degrees(geom geometry) RETURNS geometry LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN ST_GeometryType(geom) <> 'ST_Point' THEN NULL
            WHEN ST_SRID(geom) = 4326 THEN geom
            WHEN ST_SRID(geom) <> 0 THEN ST_Transform(geom, 4326) END;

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
    ELSIF share.not_degrees > 0.5 THEN
        RAISE 'the points in column "%" of % are not in degrees, though their SRID says so', source.geom, source.name
        USING ERRCODE = 'invalid_parameter_value', HINT = 'Give them their true SRID with UpdateGeometrySRID.';
    ELSIF share.swapped > 0.5 THEN
        RAISE 'latitude and longitude seem to be swapped in column "%" of %', source.geom, source.name
        USING ERRCODE = 'invalid_parameter_value', HINT = 'ST_Point takes the longitude first. ST_FlipCoordinates swaps them.';
    END IF;
END $$;

-- A query for the vehicle, local date and number of the fixes in `relation`. A time that no fix can have counts as none.
CREATE OR REPLACE FUNCTION retrace._count_query(source retrace.sources, relation text) RETURNS text LANGUAGE sql STABLE
RETURN format($$
    SELECT %1$I::text COLLATE "C" AS vehicle_id, CASE WHEN %2$I >= '1900-01-01' AND %2$I < '2200-01-01' THEN %2$I::date END AS date,
           count(*) AS fixes
    FROM %3$s AS fix GROUP BY 1, 2$$, source.vehicle, source.ts, relation);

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
               %6$s::float8 AS speed_kmh, %7$s::float8 AS heading_deg, %8$s::bigint AS fix_id
        FROM (VALUES %9$s) AS wanted (unit, vehicle_id, key, date, earliest, latest) JOIN %1$s AS fix
          ON fix.%2$I = wanted.key AND fix.%3$I::date = wanted.date AND fix.%3$I BETWEEN wanted.earliest AND wanted.latest
         AND (fix.%2$I::text COLLATE "C" = wanted.vehicle_id) IS TRUE  -- 1.0 and 1.00 are equal, but two vehicles
        WHERE fix.%3$I BETWEEN %10$L AND %11$L$sql$,
        source.name, source.vehicle, source.ts, CASE WHEN NOT in_degrees THEN 'retrace._in_degrees' END, source.geom,
        coalesce('fix.' || quote_ident(source.speed_kmh), 'NULL'), coalesce('fix.' || quote_ident(source.heading_deg), 'NULL'),
        coalesce('fix.' || quote_ident(fix_id), 'NULL'), wanted.list, wanted.earliest, wanted.latest);
END $$;

-- How many fixes to read in one go. Without an index each go is a scan, so their number must not grow with the source.
CREATE OR REPLACE FUNCTION retrace._fixes_per_read(source retrace.sources) RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT least(greatest(sum(coalesce(backlog, fixes)) / 8, 500000), 20000000)
        FROM retrace._units WHERE source_id = source.source_id);
