-- The third step: a batch of packed units becomes trips, traversals and changes to the cube.

-- Each of `units` is as _packed holds it, or is the track of an archived trip.
-- The bytea columns are for _float8s, _int8s and _timestamps. `unit` and `trip` count from 1.
CREATE OR REPLACE FUNCTION retrace._digest(
    units bytea[], OUT verdicts jsonb[], OUT extents box[],
    OUT unit bytea, OUT started_at bytea, OUT ended_at bytea, OUT fixes bytea, OUT trip_metres bytea,
    OUT stops bytea, OUT stopped_s bytea, OUT tracks bytea[], OUT routes bytea[],
    OUT trip bytea, OUT ordinal bytea, OUT road_id bytea, OUT entered_at bytea, OUT exited_at bytea,
    OUT metres bytea, OUT seconds bytea, OUT weight bytea, OUT partial bytea
) LANGUAGE plpython3u STABLE STRICT AS $$
from pg_retrace.server import refresh
return refresh.digest_batch(units)
$$;

-- Adds (1) or takes away (-1) the traversals of some trips.
CREATE OR REPLACE FUNCTION retrace._change_cube(trip_ids bigint[], sign integer) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET timezone = 'UTC'
SET jit = off SET work_mem = '64MB' SET enable_seqscan = off AS $$
DECLARE
    trips_a_row CONSTANT integer := 200;  -- a row must stay far below 1 GB, even if each trip lasts a day
    bin_s CONSTANT float8 := (SELECT date_part('epoch', bin) FROM retrace.settings);
BEGIN
    PERFORM retrace._use_local_time();
    FOR low IN 1 .. coalesce(cardinality(trip_ids), 0) BY trips_a_row LOOP
        INSERT INTO retrace._cube_queue (road_id, day, hour_bin, count, distance, duration, squares)
        SELECT array_agg(road_id), array_agg((local::date - '2000-01-01')::bigint),
               array_agg(floor(date_part('epoch', local::time) / bin_s)::bigint), array_fill(sign::bigint, ARRAY[count(*)::integer]),
               array_agg(sign * (millionths * metres)::bigint), array_agg(sign * (millionths * seconds)::bigint),
               array_agg(sign * (millionths * metres * metres / seconds)::bigint)
        FROM (SELECT road_id, entered_at::timestamp AS local, metres::float8, seconds::float8, weight * 1e6::float8 AS millionths
              FROM retrace._traversals WHERE trip_id = ANY (trip_ids[low:low + trips_a_row - 1]) OFFSET 0) AS passage
        WHERE millionths * seconds >= 1
        HAVING count(*) > 0;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION retrace._erase_trips(unit_ids bigint[]) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off SET enable_seqscan = off AS $$
DECLARE
    trip_ids bigint[];
BEGIN
    WITH erased AS (DELETE FROM retrace._trips WHERE unit_id = ANY (unit_ids) RETURNING trip_id)
    SELECT ARRAY(SELECT trip_id FROM erased) INTO trip_ids;
    PERFORM retrace._change_cube(trip_ids, -1);
    DELETE FROM retrace._traversals WHERE trip_id = ANY (trip_ids);
END $$;

CREATE OR REPLACE FUNCTION retrace._add_trips(unit_ids bigint[], units bytea[]) RETURNS void
LANGUAGE plpgsql STRICT SET search_path FROM CURRENT SET jit = off AS $$
DECLARE
    digest record;
    trip_ids bigint[];
BEGIN
    digest := retrace._digest(units);
    trip_ids := ARRAY(SELECT nextval('retrace._trips_trip_id_seq') FROM generate_series(1, cardinality(digest.tracks)));

    INSERT INTO retrace._trips (trip_id, unit_id, started_at, ended_at, fixes, metres, stops, stopped_s, track, route, source_id, vehicle_id)
    SELECT trip.*, unit.*
    FROM (SELECT unnest(trip_ids), unit_ids[unnest(retrace._int8s(digest.unit))] AS unit_id,
                 unnest(retrace._timestamps(digest.started_at)), unnest(retrace._timestamps(digest.ended_at)),
                 unnest(retrace._int8s(digest.fixes)), unnest(retrace._float8s(digest.trip_metres)),
                 unnest(retrace._int8s(digest.stops)), unnest(retrace._float8s(digest.stopped_s)),
                 unnest(digest.tracks), unnest(digest.routes)) AS trip,
         LATERAL (SELECT source_id, vehicle_id FROM retrace._units WHERE unit_id = trip.unit_id OFFSET 0) AS unit;

    INSERT INTO retrace._traversals (trip_id, ordinal, road_id, entered_at, exited_at, metres, seconds, weight, partial)
    SELECT trip_ids[trip[i]], ordinal[i], road_id[i], entered_at[i], exited_at[i], metres[i], seconds[i], weight[i], partial[i] <> 0
    FROM (SELECT retrace._int8s(digest.trip), retrace._int8s(digest.ordinal), retrace._int8s(digest.road_id),
                 retrace._timestamps(digest.entered_at), retrace._timestamps(digest.exited_at), retrace._float8s(digest.metres),
                 retrace._float8s(digest.seconds), retrace._float8s(digest.weight), retrace._int8s(digest.partial) OFFSET 0
         ) AS passed (trip, ordinal, road_id, entered_at, exited_at, metres, seconds, weight, partial),
         LATERAL (SELECT generate_series(1, cardinality(trip)) AS i) AS places;
    PERFORM retrace._change_cube(trip_ids, 1);

    -- An archived day keeps the verdicts on its original rows, of which only the sound ones are stored.
    UPDATE retrace._units AS unit
    SET extent = CASE WHEN date < archived_before THEN unit.extent ELSE learned.extent END,
        verdicts = CASE WHEN date >= archived_before THEN learned.verdicts
                        WHEN learned.verdicts ? 'failed' THEN '{"failed": 0}' || unit.verdicts
                        ELSE unit.verdicts - 'failed' END
    FROM (SELECT DISTINCT ON (unit_id) * FROM unnest(unit_ids, digest.verdicts, digest.extents) AS learned (unit_id, verdicts, extent)
          ORDER BY unit_id, verdicts ? 'failed' DESC) AS learned, retrace.sources
    WHERE unit.unit_id = learned.unit_id AND unit.unit_id = ANY (unit_ids) AND sources.source_id = unit.source_id;
END $$;

-- Returns false if there was nothing left to claim.
CREATE OR REPLACE FUNCTION retrace._learn_some(batch_fixes integer) RETURNS boolean
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    candidates refcursor;
    claimed bigint[];
    changed bigint[];
    difference bigint;
    work record;
BEGIN
    OPEN candidates FOR
        SELECT unit_id, _packed.fixes FROM retrace._packed JOIN retrace._units USING (unit_id)
        WHERE backlog IS NOT NULL ORDER BY unit_id FOR UPDATE OF _units SKIP LOCKED;
    claimed := retrace._claim(candidates, batch_fixes);
    IF claimed IS NULL THEN
        RETURN false;
    END IF;

    -- A day that has only grown or shrunk counts as changed by that much.
    SELECT array_agg(unit_id), sum(coalesce(nullif(abs(packed.fixes - unit.fixes), 0), unit.fixes)) INTO changed, difference
    FROM retrace._packed AS packed JOIN retrace._units AS unit USING (unit_id)
    WHERE unit_id = ANY (claimed) AND packed.fingerprint IS DISTINCT FROM unit.fingerprint;

    SELECT array_agg(unit_id ORDER BY unit_id, started_at) AS ids, array_agg(columns ORDER BY unit_id, started_at) AS units INTO work
    FROM (SELECT unit_id, NULL AS started_at, columns FROM retrace._packed WHERE unit_id = ANY (changed) AND columns IS NOT NULL
          UNION ALL
          SELECT unit_id, started_at, track FROM retrace._units JOIN retrace.sources USING (source_id) JOIN retrace._trips USING (unit_id)
          WHERE unit_id = ANY (changed) AND date < archived_before) AS fixes;
    PERFORM retrace._erase_trips(changed);
    PERFORM retrace._add_trips(work.ids, work.units);
    PERFORM retrace._queue_for_copy(changed);

    WITH done AS (DELETE FROM retrace._packed WHERE unit_id = ANY (claimed) RETURNING unit_id, fixes, fingerprint, refusal)
    UPDATE retrace._units AS unit
    SET backlog = NULL, fixes = done.fixes, fingerprint = done.fingerprint,
        verdicts = CASE WHEN refusal IS NULL THEN verdicts ELSE jsonb_build_object(refusal, done.fixes) END
    FROM done WHERE unit.unit_id = done.unit_id AND unit.unit_id = ANY (claimed);
    DELETE FROM retrace._units WHERE unit_id = ANY (claimed) AND fixes = 0;
    UPDATE retrace._fitted SET changed_fixes = changed_fixes + difference WHERE difference > 0;
    RETURN true;
END $$;
