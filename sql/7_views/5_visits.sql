-- Who was at a place, and when. Everything is read with the caller's rights, and only retrace_admin can read the tracks.

-- One place as polygons in degrees, whose edges are straight there. Longitudes run on past 180 where a polygon does.
CREATE OR REPLACE FUNCTION retrace._place_polygons(place_id text, geom geometry, is_geography boolean, radius_m float8)
RETURNS SETOF geometry LANGUAGE plpgsql STABLE ROWS 1 SET search_path FROM CURRENT AS $$
DECLARE
    default_radius_m CONSTANT float8 := 50;
    longest_edge_m CONSTANT float8 := 2000;  -- so that an edge hardly bends on its way into degrees
    part geometry;
    polygon geometry;
BEGIN
    IF place_id IS NULL THEN
        RAISE 'a place has no place_id' USING ERRCODE = 'null_value_not_allowed', HINT = 'Number them: row_number() OVER () AS place_id.';
    ELSIF ST_SRID(geom) = 0 THEN
        RAISE 'place % has no SRID', place_id USING ERRCODE = 'invalid_parameter_value', HINT = 'For longitude and latitude: ST_SetSRID(geom, 4326).';
    END IF;
    FOR part IN SELECT dumped.geom FROM ST_Dump(ST_CurveToLine(ST_Force2D(geom))) AS dumped WHERE NOT ST_IsEmpty(dumped.geom) LOOP
        polygon := CASE WHEN ST_SRID(part) = 4326 THEN part ELSE retrace._to_degrees_or_nowhere(part) END;
        IF NOT (ST_XMin(polygon) >= -180 AND ST_XMax(polygon) <= 360 AND ST_YMin(polygon) >= -90 AND ST_YMax(polygon) <= 90) THEN
            RAISE 'place % is not on the earth by its SRID', place_id USING ERRCODE = 'invalid_parameter_value',
            HINT = 'ST_Point takes the longitude first. ST_SetSRID gives a geometry its true SRID.';
        ELSIF radius_m NOT BETWEEN 0 AND 100000 OR radius_m = 0 AND ST_Dimension(part) < 2 THEN
            RAISE 'place % has a radius_m of %', place_id, radius_m USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Give up to 100,000 metres, and more than 0 for a point or a line.';
        ELSIF is_geography THEN
            polygon := ST_Segmentize(polygon::geography, longest_edge_m)::geometry;
        ELSIF ST_SRID(part) <> 4326 AND ST_Dimension(part) > 0 THEN
            polygon := ST_Transform(ST_Segmentize(part, longest_edge_m * greatest(ST_Perimeter(part) + ST_Length(part), 1e-9)
                / greatest(ST_Perimeter(polygon::geography) + ST_Length(polygon::geography), longest_edge_m)), 4326);
        END IF;
        IF ST_Dimension(part) < 2 OR radius_m > 0 THEN
            polygon := ST_Buffer(polygon::geography, coalesce(radius_m, default_radius_m), 'quad_segs=16')::geometry;
        END IF;
        RETURN QUERY
        SELECT CASE WHEN ST_XMax(dumped.geom) - ST_XMin(dumped.geom) > 180
                     AND (is_geography OR ST_SRID(part) <> 4326 OR ST_Dimension(part) < 2 OR radius_m > 0)
                    THEN ST_ShiftLongitude(dumped.geom) ELSE dumped.geom END
        FROM ST_Dump(ST_ForceSFS(polygon)) AS dumped;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION retrace._place_polygons(place_id text, geom geometry, radius_m float8)
RETURNS SETOF geometry LANGUAGE sql STABLE BEGIN ATOMIC SELECT retrace._place_polygons(place_id, geom, false, radius_m); END;
CREATE OR REPLACE FUNCTION retrace._place_polygons(place_id text, geom geography, radius_m float8)
RETURNS SETOF geometry LANGUAGE sql STABLE BEGIN ATOMIC SELECT retrace._place_polygons(place_id, geom::geometry, true, radius_m); END;

-- Runs the user's query, and so sets no search_path. It gives a polygon a row, each beside its place's id.
CREATE OR REPLACE FUNCTION retrace._read_places(query text) RETURNS TABLE (place_id text, polygon geometry) LANGUAGE plpgsql STABLE AS $$
DECLARE
    given CONSTANT text := retrace._subquery(query);
    names text[];
    wanted text;
    type regtype;
BEGIN
    IF query IS NULL THEN
        RAISE 'the query is NULL' USING ERRCODE = 'null_value_not_allowed', HINT = 'Pass a SELECT that gives place_id and geom.';
    END IF;
    BEGIN
        names := retrace._query_names(given);
    EXCEPTION WHEN syntax_error THEN
        RAISE USING ERRCODE = SQLSTATE, MESSAGE = SQLERRM, HINT = 'The query must be one SELECT, such as ''SELECT id AS place_id, geom FROM depots''.';
    END;
    FOREACH wanted IN ARRAY '{place_id, geom}'::text[] || CASE WHEN 'radius_m' = ANY (names) THEN '{radius_m}'::text[] END LOOP
        IF wanted <> ALL (names) THEN
            RAISE 'the query has no column "%"; its columns are: %', wanted, array_to_string(names, ', ') USING ERRCODE = 'undefined_column',
            HINT = 'Name them with AS: SELECT id AS place_id, outline AS geom FROM ...';
        END IF;
        EXECUTE format('SELECT retrace._base_type(pg_typeof(given.%I)) FROM (SELECT) AS one LEFT JOIN %s ON false', wanted, given) INTO type;
        IF wanted <> 'place_id' AND type <> ALL (SELECT unnest(types) FROM retrace._fix_columns WHERE name = replace(wanted, 'radius_m', 'accuracy_m')) THEN
            RAISE 'the query''s column "%" is of type %', wanted, type USING ERRCODE = 'datatype_mismatch',
            HINT = 'geom must be a geometry or a geography, and radius_m a number.';
        END IF;
    END LOOP;
    RETURN QUERY EXECUTE format(
        'SELECT given.place_id::text COLLATE "default", retrace._place_polygons(given.place_id::text, given.geom, %s) FROM %s',
        CASE WHEN 'radius_m' = ANY (names) THEN 'retrace._reading(given.radius_m)' ELSE 'NULL' END, given);
END $$;

-- All units, by vehicle and date. Tables of numbers travel to Python as their rows, laid end to end.
CREATE OR REPLACE FUNCTION retrace._visit_days() RETURNS bytea LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
DECLARE
    zone CONSTANT text := (SELECT timezone FROM retrace.settings);
BEGIN
    RETURN (SELECT string_agg(float8send(unit_id) || float8send(vehicle) || float8send(date_part('epoch', timezone(zone, date::timestamp)))
                              || float8send(date_part('epoch', timezone(zone, (date + 1)::timestamp))) || float8send(fixes)
                              || float8send((extent[1])[0]) || float8send((extent[1])[1]) || float8send((extent[0])[0]) || float8send((extent[0])[1]),
                              '' ORDER BY vehicle, date)
            FROM (SELECT unit_id, date, fixes, extent, dense_rank() OVER (ORDER BY source_id, vehicle_id) AS vehicle
                  FROM retrace._units WHERE extent IS NOT NULL AND isfinite(date)) AS day);
END $$;

-- The tracks of some units, each with its unit's place in the list from 0, and the stops and trips of each run of those units.
-- Those begin with the last that started before the run, which may still go on.
CREATE OR REPLACE FUNCTION retrace._visit_timelines(
    unit_ids bigint[], runs integer[], OUT tracks bytea[], OUT days integer[], OUT stops bytea, OUT trips bytea)
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
BEGIN
    SELECT array_agg(track ORDER BY day, started_at), array_agg(day - 1 ORDER BY day, started_at) INTO tracks, days
    FROM unnest(unit_ids) WITH ORDINALITY AS listed (unit_id, day), LATERAL (
        SELECT track, started_at FROM retrace._track_bytes WHERE unit_id = listed.unit_id OFFSET 0) AS stored;
    WITH run AS MATERIALIZED (
        SELECT run, sources.name AS source, vehicle_id COLLATE "default" AS vehicle_id,
               min(date) - interval '1 day' AS earliest, max(date) + interval '2 days' AS latest  -- in any zone
        FROM unnest(unit_ids, runs) AS listed (unit_id, run) JOIN retrace._units USING (unit_id) JOIN retrace.sources USING (source_id)
        GROUP BY 1, 2, 3)
    SELECT (SELECT string_agg(float8send(run) || float8send(date_part('epoch', arrived_at)) || float8send(date_part('epoch', departed_at))
                              || float8send(parked::int) || float8send(ST_X(geom)) || float8send(ST_Y(geom)), '' ORDER BY run, arrived_at)
            FROM run, LATERAL (SELECT arrived_at, departed_at, parked, geom FROM retrace.stops WHERE (source, vehicle_id) = (run.source, run.vehicle_id)
                               AND arrived_at < latest AND arrived_at >= coalesce((
                                   SELECT arrived_at FROM retrace.stops WHERE (source, vehicle_id) = (run.source, run.vehicle_id)
                                   AND arrived_at < earliest ORDER BY arrived_at DESC LIMIT 1), earliest) OFFSET 0) AS stop),
           (SELECT string_agg(float8send(run) || float8send(date_part('epoch', started_at)) || float8send(date_part('epoch', ended_at))
                              || float8send(trip_id), '')
            FROM run, LATERAL (SELECT trip_id, started_at, ended_at FROM retrace.trips WHERE (source, vehicle_id) = (run.source, run.vehicle_id)
                               AND started_at < latest AND started_at >= coalesce((
                                   SELECT started_at FROM retrace.trips WHERE (source, vehicle_id) = (run.source, run.vehicle_id)
                                   AND started_at < earliest ORDER BY started_at DESC LIMIT 1), earliest) OFFSET 0) AS trip)
    INTO stops, trips;
END $$;

-- The tracks of the latest units that have a fix for every `step_s` of driving, up to about so many fixes.
CREATE OR REPLACE FUNCTION retrace._dense_tracks(step_s float8, most_fixes bigint) RETURNS SETOF bytea
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
BEGIN
    RETURN QUERY
    SELECT track FROM (
        SELECT unit_id, sum(fixes) OVER (ORDER BY date DESC, source_id, vehicle_id) - fixes AS before
        FROM (SELECT unit_id, date, source_id, vehicle_id FROM retrace._units ORDER BY date DESC, source_id, vehicle_id LIMIT 10000) AS latest,
             LATERAL (SELECT sum(fixes) AS fixes, sum(date_part('epoch', ended_at - started_at) - stopped_s) AS driving_s
                      FROM retrace._trips WHERE unit_id = latest.unit_id) AS legs
        WHERE driving_s BETWEEN 60 AND step_s * fixes) AS dense,
        LATERAL (SELECT track, started_at FROM retrace._track_bytes WHERE unit_id = dense.unit_id OFFSET 0) AS stored
    WHERE before < most_fixes ORDER BY before, started_at DESC;
END $$;

CREATE OR REPLACE FUNCTION retrace._python_visits(polygons bytea[], places bigint[], start_s float8, end_s float8, max_gap_s float8)
RETURNS TABLE (place bytea, unit_id bytea, trip_id bytea, entered_at bytea, left_at bytea, stopped_s bytea) LANGUAGE plpython3u STABLE AS $$
from pg_retrace.server import visits
return visits.visits(polygons, places, start_s, end_s, max_gap_s)
$$;

CREATE OR REPLACE FUNCTION retrace._visits(place_ids text[], polygons geometry[], first_date date, last_date date)
RETURNS TABLE (place_id text, vehicle_id text, trip_id bigint, entered_at timestamptz, left_at timestamptz, stopped_s float8, source text)
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT SET jit = off AS $$
#variable_conflict use_column
BEGIN
    IF first_date > last_date THEN
        RAISE 'first_date % is after last_date %', first_date, last_date USING ERRCODE = 'invalid_parameter_value';
    END IF;
    RETURN QUERY
    WITH shape AS (SELECT id, polygon, dense_rank() OVER (ORDER BY id COLLATE "C") AS place FROM unnest(place_ids, polygons) AS given (id, polygon)),
    -- Geometries sort along a Hilbert curve, which keeps neighbours together.
    packed AS (SELECT array_agg(ST_AsBinary(polygon, 'NDR')) AS wkb, array_agg(place) AS places FROM (SELECT * FROM shape ORDER BY polygon) AS sorted)
    SELECT named.id, unit.vehicle_id COLLATE "default", nullif(visit.trip_id, 0), visit.entered_at, visit.left_at, visit.stopped_s, sources.name
    FROM packed, retrace.settings,
         retrace._python_visits(wkb, places, date_part('epoch', timezone(timezone, coalesce(first_date, '-infinity')::timestamp)),
                                date_part('epoch', timezone(timezone, (coalesce(last_date, 'infinity') + 1)::timestamp)),
                                date_part('epoch', max_gap)) AS batch,
         unnest(retrace._int8s(batch.place), retrace._int8s(batch.unit_id), retrace._int8s(batch.trip_id), retrace._timestamps(batch.entered_at),
                retrace._timestamps(batch.left_at), retrace._float8s(batch.stopped_s)) AS visit (place, unit_id, trip_id, entered_at, left_at, stopped_s)
    JOIN (SELECT DISTINCT id, place FROM shape) AS named USING (place) JOIN retrace._units AS unit USING (unit_id) JOIN retrace.sources USING (source_id);
@plain_errors@
END $$;

CREATE OR REPLACE FUNCTION retrace.visits(places text, first_date date DEFAULT NULL, last_date date DEFAULT NULL)
RETURNS TABLE (place_id text, vehicle_id text, trip_id bigint, entered_at timestamptz, left_at timestamptz, stopped_s float8, source text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    given record;
BEGIN
    SELECT array_agg(place.place_id) AS ids, array_agg(polygon) AS polygons INTO given FROM retrace._read_places(places) AS place;
    RETURN QUERY SELECT * FROM retrace._visits(given.ids, given.polygons, first_date, last_date);
END $$;

COMMENT ON FUNCTION retrace.visits IS
'Who was at a place, and when, by the restored tracks of what `refresh` has learned. The query gives `place_id` and `geom`, a geometry in any SRID or a geography, and may give `radius_m`: by default 50 around a point or a line, and 0 around a polygon. `trip_id` is the first trip that the visit touches, and `stopped_s` the time that it shares with `stops`. The dates are local and inclusive; a visit that touches them comes back whole. This is personal data: it needs `retrace_admin`.';
