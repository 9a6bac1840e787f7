-- The third step: a batch of packed units becomes trips, traversals and changes to the cube.

-- Each of `units` is as _packed holds it, or is the track of an archived trip.
-- The bytea columns are for _float8s, _int8s and _timestamps. `unit` and `trip` count from 1.
CREATE OR REPLACE FUNCTION retrace._extract(
    units bytea[], OUT verdicts jsonb[], OUT extents box[],
    OUT unit bytea, OUT started_at bytea, OUT ended_at bytea, OUT fixes bytea, OUT trip_metres bytea,
    OUT stops bytea, OUT stopped_s bytea, OUT tracks bytea[], OUT routes bytea[],
    OUT trip bytea, OUT ordinal bytea, OUT road_id bytea, OUT entered_at bytea, OUT exited_at bytea,
    OUT metres bytea, OUT seconds bytea, OUT weight bytea, OUT partial bytea
) LANGUAGE plpython3u STABLE STRICT AS $$
from pg_retrace.server import refresh
return refresh.extract(units)
$$;

CREATE OR REPLACE FUNCTION retrace._python_cube_changes(sign integer, road_id bytea, entered_s bytea, metres bytea, seconds bytea, weight bytea)
RETURNS bytea[] LANGUAGE plpython3u STABLE STRICT AS $$
from pg_retrace.server import fold
return fold.changes(sign, road_id, entered_s, metres, seconds, weight)
$$;

-- Adds (1) or takes away (-1) some traversals.
CREATE OR REPLACE FUNCTION retrace._queue_traversals(
    sign integer, road_id bigint[], entered_s float8[], metres float8[], seconds float8[], weight float8[]) RETURNS void
LANGUAGE sql STRICT SET search_path FROM CURRENT AS $$
    INSERT INTO retrace._cube_queue (road_id, day, hour_bin, count, distance, duration, squares)
    SELECT _int8s(change[1]), _int8s(change[2]), _int8s(change[3]), _int8s(change[4]), _int8s(change[5]), _int8s(change[6]), _int8s(change[7])
    FROM retrace._python_cube_changes(sign, _bytes(road_id), _bytes(entered_s), _bytes(metres), _bytes(seconds), _bytes(weight)) AS change
    WHERE change[1] <> '';
$$;

-- The same for those of some trips, 200 at a time: a row must stay far below 1 GB, even if each trip lasts a day.
CREATE OR REPLACE FUNCTION retrace._change_cube(trip_ids bigint[], sign integer) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off SET enable_seqscan = off AS $$
BEGIN
    FOR low IN 1 .. coalesce(cardinality(trip_ids), 0) BY 200 LOOP
        PERFORM retrace._queue_traversals(sign, array_agg(road_id), array_agg(date_part('epoch', entered_at)),
                                          array_agg(metres::float8), array_agg(seconds::float8), array_agg(weight::float8))
        FROM retrace._traversals WHERE trip_id = ANY (trip_ids[low:low + 199]);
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
    extracted record;
    trip_ids bigint[];
BEGIN
    extracted := retrace._extract(units);
    trip_ids := ARRAY(SELECT nextval('retrace._trips_trip_id_seq') FROM generate_series(1, cardinality(extracted.tracks)));

    INSERT INTO retrace._trips (trip_id, unit_id, started_at, ended_at, fixes, metres, stops, stopped_s, track, route, source_id, vehicle_id)
    SELECT trip.*, unit.*
    FROM (SELECT unnest(trip_ids), unit_ids[unnest(retrace._int8s(extracted.unit))] AS unit_id,
                 unnest(retrace._timestamps(extracted.started_at)), unnest(retrace._timestamps(extracted.ended_at)),
                 unnest(retrace._int8s(extracted.fixes)), unnest(retrace._float8s(extracted.trip_metres)),
                 unnest(retrace._int8s(extracted.stops)), unnest(retrace._float8s(extracted.stopped_s)),
                 unnest(extracted.tracks), unnest(extracted.routes)) AS trip,
         LATERAL (SELECT source_id, vehicle_id FROM retrace._units WHERE unit_id = trip.unit_id OFFSET 0) AS unit;

    INSERT INTO retrace._traversals (trip_id, ordinal, road_id, entered_at, exited_at, metres, seconds, weight, partial)
    SELECT trip_ids[trip[i]], ordinal[i], road_id[i], entered_at[i], exited_at[i], metres[i], seconds[i], weight[i], partial[i] <> 0
    FROM (SELECT retrace._int8s(extracted.trip), retrace._int8s(extracted.ordinal), retrace._int8s(extracted.road_id),
                 retrace._timestamps(extracted.entered_at), retrace._timestamps(extracted.exited_at), retrace._float8s(extracted.metres),
                 retrace._float8s(extracted.seconds), retrace._float8s(extracted.weight), retrace._int8s(extracted.partial) OFFSET 0
         ) AS passed (trip, ordinal, road_id, entered_at, exited_at, metres, seconds, weight, partial),
         LATERAL (SELECT generate_series(1, cardinality(trip)) AS i) AS places;
    PERFORM retrace._change_cube(trip_ids, 1);

    -- An archived day keeps the verdicts on its original rows, of which only the sound ones are stored.
    UPDATE retrace._units AS unit
    SET extent = CASE WHEN date < archived_before THEN unit.extent ELSE learned.extent END,
        verdicts = CASE WHEN date >= archived_before THEN learned.verdicts
                        WHEN learned.verdicts ? 'failed' THEN '{"failed": 0}' || unit.verdicts
                        ELSE unit.verdicts - 'failed' END
    FROM (SELECT DISTINCT ON (unit_id) * FROM unnest(unit_ids, extracted.verdicts, extracted.extents) AS learned (unit_id, verdicts, extent)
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
