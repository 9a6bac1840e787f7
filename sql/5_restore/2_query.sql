-- A user's query becomes a cursor with a row for each vehicle. Its text never passes through Python, which would hand
-- it back as UTF-8 whatever the database's encoding. The functions that run it set no search_path, so that it has the caller's.

CREATE OR REPLACE FUNCTION retrace._ewkb(geom geometry) RETURNS bytea LANGUAGE sql IMMUTABLE RETURN coalesce(ST_AsEWKB(geom), '\x02');
CREATE OR REPLACE FUNCTION retrace._ewkb(geom geography) RETURNS bytea LANGUAGE sql IMMUTABLE RETURN retrace._ewkb(geom::geometry);

CREATE OR REPLACE FUNCTION retrace._subquery(query text) RETURNS text LANGUAGE sql STABLE
RETURN format(E'(\n%s\n) AS given', rtrim(query, E' \t\r\n;'));

CREATE OR REPLACE FUNCTION retrace._query_names(given text) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    names text[];
BEGIN
    EXECUTE format('SELECT ARRAY(SELECT json_object_keys(row_to_json(blank.*))) FROM (SELECT given.* FROM (SELECT) AS one LEFT JOIN %s ON false) AS blank', given)
    INTO names;
    RETURN names;
END $$;

-- Makes the `geom` that a subquery lacks from its longitudes and latitudes.
CREATE OR REPLACE FUNCTION retrace._with_points(given text) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    names CONSTANT text[] := retrace._query_names(given);
    lon CONSTANT text := (SELECT name FROM unnest('{lon, longitude, lng}'::text[]) AS name WHERE name = ANY (names) LIMIT 1);
    lat CONSTANT text := (SELECT name FROM unnest('{lat, latitude}'::text[]) AS name WHERE name = ANY (names) LIMIT 1);
BEGIN
    IF lon || lat IS NULL THEN
        PERFORM retrace._refuse_columns(given, '{}');
    END IF;
    RETURN format('(SELECT *, retrace._lon_lat(retrace._reading(%I), retrace._reading(%I)) AS geom FROM %s) AS given', lon, lat, given);
END $$;

-- Says what is wrong with the columns of `given`, a subquery. `found_types` has those that could be told, by name.
CREATE OR REPLACE FUNCTION retrace._refuse_columns(given text, found_types jsonb) RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
    names CONSTANT text[] := retrace._query_names(given);
    wanted record;
BEGIN
    FOR wanted IN SELECT *, (found_types ->> name)::oid::regtype AS type FROM retrace._fix_columns LOOP
        IF NOT wanted.is_optional AND wanted.name <> ALL (names) THEN
            RAISE 'the query has no column "%"; its columns are: %', wanted.name, array_to_string(names, ', ') USING ERRCODE = 'undefined_column',
            HINT = 'Name them with AS: SELECT taxi AS vehicle_id, seen AS ts, location AS geom FROM ...';
        ELSIF cardinality(array_positions(names, wanted.name)) > 1 THEN
            RAISE 'the query has more than one column "%"', wanted.name USING ERRCODE = 'ambiguous_column', HINT = 'List its columns once each.';
        ELSIF wanted.name <> 'vehicle_id' AND wanted.type <> ALL (wanted.types) THEN
            RAISE 'the query''s column "%" is of type %', wanted.name, wanted.type USING ERRCODE = 'datatype_mismatch',
            HINT = format('It must be %s.', wanted.in_words)
                   || CASE WHEN wanted.name = 'fix_id' THEN ' With another kind of key, leave it out and join on vehicle_id and ts.' ELSE '' END;
        END IF;
    END LOOP;
END $$;

-- The types of the columns that `given` has, of those in _fix_columns, by name. NULL if it has no `geom`.
CREATE OR REPLACE FUNCTION retrace._query_types(given text) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    found_types jsonb;
BEGIN
    BEGIN  -- A name that the subquery lacks falls through to the void of that name outside it.
        EXECUTE (SELECT format('SELECT (SELECT jsonb_build_object(%s) FROM (SELECT) AS one LEFT JOIN %s ON false) FROM (SELECT %s) AS absent',
                               string_agg(format('%1$L, retrace._base_type(nullif(pg_typeof(%1$I), ''void''::regtype))::oid', name), ', '),
                               given, string_agg(format('NULL::void AS %I', name), ', ')) FROM retrace._fix_columns)
        INTO found_types;
    EXCEPTION
        WHEN syntax_error THEN
            RAISE USING ERRCODE = SQLSTATE, MESSAGE = SQLERRM, HINT = 'The query must be one SELECT, such as ''SELECT * FROM fixes''.';
        WHEN syntax_error_or_access_rule_violation THEN
            PERFORM retrace._refuse_columns(given, '{}');
            RAISE;
    END;
    found_types := jsonb_strip_nulls(found_types);
    IF NOT found_types ? 'geom' THEN
        RETURN NULL;
    END IF;
    PERFORM retrace._refuse_columns(given, found_types) FROM retrace._fix_columns
    WHERE CASE WHEN found_types ? name THEN name <> 'vehicle_id' AND (found_types ->> name)::oid::regtype <> ALL (types) ELSE NOT is_optional END;
    RETURN found_types;
END $$;

-- Is shown one row in `one_in` as they stream by, and raises once a vehicle is surely past the limit.
CREATE OR REPLACE FUNCTION retrace._python_sample(call text, vehicle bytea, one_in integer) RETURNS boolean LANGUAGE plpython3u STABLE AS $$
from pg_retrace.server import query
return query.note_sample(call, vehicle, one_in)
$$;

-- Each row of the cursor is one bytea[], whose elements `columns` names.
CREATE OR REPLACE FUNCTION retrace._open_vehicles(query text, every interval, OUT vehicles refcursor, OUT columns text[])
LANGUAGE plpgsql STABLE SET cursor_tuple_fraction = 1 AS $$
DECLARE
    given text := retrace._subquery(query);
    types jsonb;
    numbers record;
BEGIN
    IF query IS NULL THEN
        RAISE 'the query is NULL' USING ERRCODE = 'null_value_not_allowed', HINT = 'Pass a SELECT that gives vehicle_id, ts and geom.';
    END IF;
    types := retrace._query_types(given);
    IF types IS NULL THEN
        given := retrace._with_points(given);
        types := retrace._query_types(given);
    END IF;
    SELECT array_agg(name) AS names, string_agg(format('retrace._bytes(array_agg(%I))', name), ', ') AS packed,
           string_agg(format(CASE WHEN name = 'ordinal' THEN 'row_number() OVER ()'
                                  WHEN name = 'fix_id' THEN 'fix_id::int8'
                                  WHEN name <> 'ts' THEN retrace._read_as(name, '%1$I')
                                  WHEN (types ->> name)::oid = 'timestamp'::regtype THEN 'ts AT TIME ZONE %2$L'
                                  ELSE 'ts::timestamptz' END || ' AS %1$I', name, timezone), ', ') AS read
    INTO numbers FROM jsonb_object_keys(types - 'vehicle_id' - 'geom' || '{"ordinal": 0}') AS name, retrace.settings;
    columns := '{vehicle, ticks, geom}'::text[] || numbers.names;
    vehicles := 'retrace ' || gen_random_uuid();
    OPEN vehicles NO SCROLL FOR EXECUTE format($sql$
        SELECT ARRAY[convert_to(name, getdatabaseencoding()), float8send(%s), string_agg(retrace._ewkb(geom), ''::bytea), %s]
        FROM (SELECT * FROM (SELECT vehicle_id::text COLLATE "C" AS name, geom, %s FROM %s) AS numbered
              WHERE hashint8(ordinal) & 1023 <> 0 OR retrace._python_sample(%L, convert_to(name, getdatabaseencoding()), 1024) ORDER BY 1) AS sorted
        GROUP BY name ORDER BY name$sql$,
        CASE WHEN every > '0' THEN format($sql$date_part('epoch', max(ts) %1$s - min(ts) %1$s) / %2$s$sql$, 'FILTER (WHERE isfinite(ts))', extract(epoch FROM every))
             ELSE '0' END,
        numbers.packed, numbers.read, given, vehicles);
END $$;

-- NULL after the last.
CREATE OR REPLACE FUNCTION retrace._next_vehicle(vehicles refcursor) RETURNS bytea[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    packed bytea[];
BEGIN
    FETCH vehicles INTO packed;
    RETURN packed;
END $$;
