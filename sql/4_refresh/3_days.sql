-- A unit's tracks, legs, stops and traversals are worked out whole, and only what differs from before is written.

-- The bytea columns are those of the tables in pg_retrace.learn.day, for _float8s, _int8s and _timestamps. Units and legs count from 1.
CREATE OR REPLACE FUNCTION retrace._extract(
    units retrace._unit_input[], OUT verdicts jsonb[], OUT extents box[], OUT tracks bytea[], OUT routes bytea[],
    OUT track_unit bytea, OUT track_nth bytea, OUT track_started bytea, OUT track_ended bytea, OUT track_fixes bytea,
    OUT leg_unit bytea, OUT leg_started bytea, OUT leg_ended bytea, OUT leg_is_trip bytea, OUT leg_key bytea,
    OUT leg_track_nth bytea, OUT leg_fixes bytea, OUT leg_metres bytea, OUT leg_bridged_metres bytea, OUT leg_stops bytea,
    OUT leg_stopped_s bytea, OUT leg_traversals bytea, OUT leg_start_lon bytea, OUT leg_start_lat bytea,
    OUT leg_end_lon bytea, OUT leg_end_lat bytea,
    OUT stop_unit bytea, OUT stop_leg bytea, OUT stop_arrived bytea, OUT stop_departed bytea, OUT stop_opens bytea,
    OUT stop_closes bytea, OUT stop_inferred bytea, OUT stop_lon bytea, OUT stop_lat bytea,
    OUT traversal_leg bytea, OUT traversal_ordinal bytea, OUT traversal_road_id bytea, OUT traversal_entered bytea,
    OUT traversal_exited bytea, OUT traversal_metres bytea, OUT traversal_seconds bytea, OUT traversal_weight bytea,
    OUT traversal_partial bytea
) LANGUAGE plpython3u STABLE STRICT AS $$
from pg_retrace.server import refresh
return refresh.extract(units)
$$;

-- An archived day comes from the stored tracks of itself and its neighbours, and so does the archived day before another.
CREATE OR REPLACE FUNCTION retrace._unit_inputs(unit_ids bigint[], OUT ids bigint[], OUT inputs retrace._unit_input[], OUT trip_keys text[])
LANGUAGE sql STABLE SET search_path FROM CURRENT SET jit = off SET enable_seqscan = off AS $$
    WITH given AS (
        SELECT unit_id, date, columns, trip_keys, CASE WHEN date <= archived_before THEN ARRAY(
                   SELECT unit_id FROM retrace._units WHERE (source_id, vehicle_id) = (unit.source_id, unit.vehicle_id)
                      AND date BETWEEN unit.date - 1 AND unit.date + CASE WHEN unit.date < archived_before THEN 1 ELSE -1 END) END AS stored
        FROM retrace._packed JOIN retrace._units AS unit USING (unit_id) JOIN retrace.sources USING (source_id)
        WHERE unit_id = ANY (unit_ids) AND (columns IS NOT NULL OR date < archived_before))
    SELECT array_agg(unit_id ORDER BY unit_id), array_agg((
               date_part('epoch', retrace._midnight(date)), date_part('epoch', retrace._midnight(date + 1)), columns,
               CASE WHEN stored <> '{}' THEN ARRAY(
                   SELECT track FROM retrace._track_bytes WHERE unit_id = ANY (stored) AND started_at <= (given.date + 1)::timestamptz + retrace._context()
                      AND ended_at >= given.date::timestamptz - retrace._context() ORDER BY started_at, ended_at) END,
               CASE WHEN stored <> '{}' THEN ARRAY(
                   SELECT ARRAY[date_part('epoch', started_at), date_part('epoch', ended_at), retrace._key_number(trip_key)]
                   FROM retrace._trips WHERE unit_id = ANY (stored) AND trip_key IS NOT NULL) END)::retrace._unit_input ORDER BY unit_id),
           ARRAY(SELECT unnest(trip_keys) FROM given UNION SELECT trip_key FROM given JOIN retrace._trips ON _trips.unit_id = ANY (stored))
    FROM given
$$;

-- The ids of rows that have the unit and the start of a former row, and new ones for the others.
CREATE OR REPLACE FUNCTION retrace._lasting_ids(
    units bigint[], starts timestamptz[], former_ids bigint[], former_units bigint[], former_starts timestamptz[], sequence regclass) RETURNS bigint[]
LANGUAGE sql SET search_path FROM CURRENT SET jit = off SET enable_nestloop = off AS $$
    SELECT ARRAY(
        SELECT coalesce(id, nextval(sequence))
        FROM (SELECT *, row_number() OVER (PARTITION BY unit, start ORDER BY place) AS twin FROM unnest(units, starts) WITH ORDINALITY AS new (unit, start, place)) AS new
        LEFT JOIN (SELECT *, row_number() OVER (PARTITION BY unit, start ORDER BY id) AS twin
                   FROM unnest(former_ids, former_units, former_starts) AS former (id, unit, start)) AS former USING (unit, start, twin)
        ORDER BY place)
$$;

CREATE OR REPLACE FUNCTION retrace._units_of(unit_ids bigint[], places bytea) RETURNS bigint[] LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT unit_ids[unnest(retrace._int8s(places))]);

CREATE OR REPLACE FUNCTION retrace._write_tracks(unit_ids bigint[], day record) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off SET enable_seqscan = off AS $$
DECLARE
    chunk_bytes CONSTANT integer := 640;
    growing CONSTANT bigint[] := ARRAY(
        SELECT unit_id FROM retrace._units AS unit WHERE unit_id = ANY (unit_ids) AND fingerprint <> '' AND retrace._is_recent(unit));
    units CONSTANT bigint[] := retrace._units_of(unit_ids, day.track_unit);
BEGIN
    DELETE FROM retrace._tracks WHERE unit_id = ANY (unit_ids) AND (
        track IS NOT NULL OR unit_id NOT IN (SELECT unnest(growing)) OR (unit_id, nth) NOT IN (SELECT * FROM unnest(units, retrace._int8s(day.track_nth))));
    MERGE INTO retrace._tracks AS stored
    USING (SELECT *, unit_id IN (SELECT unnest(growing)) AS grows FROM (
        SELECT unnest(units), unnest(retrace._int8s(day.track_nth))::integer, unnest(retrace._timestamps(day.track_started)),
               unnest(retrace._timestamps(day.track_ended)), unnest(retrace._int8s(day.track_fixes)), unnest(day.tracks), unnest(day.routes)
    ) AS listed (unit_id, nth, started_at, ended_at, fixes, track, route)) AS new
    ON (stored.unit_id, stored.nth) = (new.unit_id, new.nth) AND stored.unit_id = ANY (growing)
    WHEN MATCHED AND (stored.started_at, stored.ended_at, stored.fixes) <> (new.started_at, new.ended_at, new.fixes) THEN
        UPDATE SET started_at = new.started_at, ended_at = new.ended_at, fixes = new.fixes
    WHEN NOT MATCHED THEN INSERT VALUES (new.unit_id, new.nth, new.started_at, new.ended_at, new.fixes,
                                         CASE WHEN NOT grows THEN new.track END, CASE WHEN NOT grows THEN new.route END);

    WITH chunk AS (
        SELECT unit_id, nth::integer, place, substr(track, place, chunk_bytes) AS bytes FROM (
            SELECT *, generate_series(1, length(track), chunk_bytes) AS place
            FROM (SELECT unnest(units), unnest(retrace._int8s(day.track_nth)), unnest(day.tracks)) AS listed (unit_id, nth, track)
            WHERE unit_id IN (SELECT unnest(growing)) OFFSET 0) AS places),
    stored AS (SELECT * FROM retrace._track_chunks WHERE unit_id = ANY (unit_ids)),
    gone AS (DELETE FROM retrace._track_chunks WHERE (unit_id, nth, place) IN (
        SELECT unit_id, nth, place FROM stored EXCEPT SELECT unit_id, nth, place FROM chunk))
    INSERT INTO retrace._track_chunks TABLE chunk EXCEPT TABLE stored
    ON CONFLICT (unit_id, nth, place) DO UPDATE SET bytes = excluded.bytes;
END $$;

-- Returns the ids of the legs.
CREATE OR REPLACE FUNCTION retrace._write_legs(unit_ids bigint[], day record, trip_keys text[]) RETURNS bigint[]
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off SET enable_seqscan = off AS $$
DECLARE
    units CONSTANT bigint[] := retrace._units_of(unit_ids, day.leg_unit);
    starts CONSTANT timestamptz[] := retrace._timestamps(day.leg_started);
    key_of CONSTANT jsonb := (SELECT jsonb_object_agg(retrace._key_number(key)::bigint, key) FROM unnest(trip_keys || ''::text) AS key WHERE key IS NOT NULL);
    ids bigint[];
    former bigint[];
BEGIN
    SELECT array_agg(trip_id), retrace._lasting_ids(units, starts, array_agg(trip_id), array_agg(unit_id), array_agg(started_at), 'retrace._trips_trip_id_seq')
    INTO former, ids FROM retrace._trips WHERE unit_id = ANY (unit_ids);
    DELETE FROM retrace._trips WHERE trip_id = ANY (ARRAY(SELECT unnest(former) EXCEPT SELECT unnest(ids)));
    MERGE INTO retrace._trips AS leg
    USING (SELECT listed.*, source_id, vehicle_id FROM (
        SELECT unnest(ids) AS id, unnest(units) AS unit_id, unnest(starts) AS started_at, unnest(retrace._timestamps(day.leg_ended)) AS ended_at,
               unnest(retrace._int8s(day.leg_is_trip)) <> 0 AS is_trip,
               key_of ->> nullif(unnest(retrace._float8s(day.leg_key)), 'NaN')::bigint::text AS trip_key,
               unnest(retrace._int8s(day.leg_track_nth)) AS track_nth, unnest(retrace._int8s(day.leg_fixes)) AS fixes,
               unnest(retrace._float8s(day.leg_metres)) AS metres, unnest(retrace._float8s(day.leg_bridged_metres)) AS bridged_metres,
               unnest(retrace._int8s(day.leg_stops)) AS stops, unnest(retrace._float8s(day.leg_stopped_s)) AS stopped_s,
               unnest(retrace._int8s(day.leg_traversals)) AS traversals,
               point(unnest(retrace._float8s(day.leg_start_lon)), unnest(retrace._float8s(day.leg_start_lat))) AS origin,
               point(unnest(retrace._float8s(day.leg_end_lon)), unnest(retrace._float8s(day.leg_end_lat))) AS destination
    ) AS listed, LATERAL (SELECT * FROM retrace._units WHERE unit_id = listed.unit_id OFFSET 0) AS unit) AS new
    ON leg.trip_id = new.id AND leg.unit_id = ANY (unit_ids)
    WHEN MATCHED AND (leg.ended_at, leg.is_trip, leg.trip_key, leg.track_nth, leg.fixes, leg.metres, leg.bridged_metres, leg.stops,
                      leg.stopped_s, leg.traversals, point_send(leg.origin), point_send(leg.destination)) IS DISTINCT FROM
                     (new.ended_at, new.is_trip, new.trip_key, new.track_nth, new.fixes, new.metres, new.bridged_metres, new.stops,
                      new.stopped_s, new.traversals, point_send(new.origin), point_send(new.destination)) THEN
        UPDATE SET (ended_at, is_trip, trip_key, track_nth, fixes, metres, bridged_metres, stops, stopped_s, traversals, origin, destination,
                    track, route, head_id, earlier_traversals) =
                   (new.ended_at, new.is_trip, new.trip_key, new.track_nth, new.fixes, new.metres, new.bridged_metres, new.stops,
                    new.stopped_s, new.traversals, new.origin, new.destination, NULL, NULL,
                    CASE WHEN new.is_trip THEN leg.head_id END, CASE WHEN new.is_trip THEN leg.earlier_traversals ELSE 0 END)
    WHEN NOT MATCHED THEN
        INSERT (trip_id, unit_id, started_at, ended_at, is_trip, trip_key, track_nth, fixes, metres, bridged_metres, stops, stopped_s,
                traversals, origin, destination, source_id, vehicle_id)
        VALUES (new.id, new.unit_id, new.started_at, new.ended_at, new.is_trip, new.trip_key, new.track_nth, new.fixes, new.metres,
                new.bridged_metres, new.stops, new.stopped_s, new.traversals, new.origin, new.destination, new.source_id, new.vehicle_id);

    WITH new AS (
        SELECT ids[unnest(retrace._int8s(day.traversal_leg))] AS trip_id, unnest(retrace._int8s(day.traversal_road_id)) AS road_id,
               unnest(retrace._timestamps(day.traversal_entered)) AS entered_at, unnest(retrace._timestamps(day.traversal_exited)) AS exited_at,
               unnest(retrace._int8s(day.traversal_ordinal))::integer AS ordinal, unnest(retrace._float8s(day.traversal_metres))::real AS metres,
               unnest(retrace._float8s(day.traversal_seconds))::real AS seconds, unnest(retrace._float8s(day.traversal_weight))::real AS weight,
               unnest(retrace._int8s(day.traversal_partial)) <> 0 AS partial),
    stored AS (SELECT ctid AS place, * FROM retrace._traversals WHERE trip_id = ANY (former)),
    differing AS (
        SELECT place, new.* FROM new FULL JOIN stored USING (trip_id, road_id, entered_at, exited_at, ordinal, metres, seconds, weight, partial)
        WHERE former IS NOT NULL AND (place IS NULL OR new.trip_id IS NULL)),
    gone AS (DELETE FROM retrace._traversals WHERE ctid = ANY (ARRAY(SELECT place FROM differing WHERE place IS NOT NULL)) RETURNING -1 AS sign, *),
    come AS (
        INSERT INTO retrace._traversals
        SELECT trip_id, road_id, entered_at, exited_at, ordinal, metres, seconds, weight, partial FROM differing WHERE place IS NULL
        UNION ALL SELECT * FROM new WHERE former IS NULL
        RETURNING 1 AS sign, *)
    SELECT array_agg(1::bigint) INTO former FROM (
        SELECT retrace._queue_traversals(sign, array_agg(road_id), array_agg(date_part('epoch', entered_at)),
                                         array_agg(metres::float8), array_agg(seconds::float8), array_agg(weight::float8))
        FROM (TABLE gone UNION ALL TABLE come) AS changed GROUP BY sign OFFSET 0) AS queued;
    RETURN ids;
END $$;

CREATE OR REPLACE FUNCTION retrace._write_stops(unit_ids bigint[], day record, leg_ids bigint[]) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off SET enable_seqscan = off AS $$
DECLARE
    units CONSTANT bigint[] := retrace._units_of(unit_ids, day.stop_unit);
    starts CONSTANT timestamptz[] := retrace._timestamps(day.stop_arrived);
    ids bigint[];
    former bigint[];
BEGIN
    SELECT array_agg(stop_id), retrace._lasting_ids(units, starts, array_agg(stop_id), array_agg(unit_id), array_agg(arrived_at), 'retrace._stops_stop_id_seq')
    INTO former, ids FROM retrace._stops WHERE unit_id = ANY (unit_ids);
    DELETE FROM retrace._stops WHERE stop_id = ANY (ARRAY(SELECT unnest(former) EXCEPT SELECT unnest(ids)));
    MERGE INTO retrace._stops AS stop
    USING (SELECT listed.*, source_id, vehicle_id FROM (
        SELECT unnest(ids) AS id, unnest(units) AS unit_id, leg_ids[unnest(retrace._int8s(day.stop_leg))] AS leg_id, unnest(starts) AS arrived_at,
               unnest(retrace._timestamps(day.stop_departed)) AS departed_at,
               point(unnest(retrace._float8s(day.stop_lon)), unnest(retrace._float8s(day.stop_lat))) AS place,
               unnest(retrace._int8s(day.stop_opens)) AS opens, unnest(retrace._int8s(day.stop_closes)) AS closes,
               unnest(retrace._int8s(day.stop_inferred)) <> 0 AS inferred
    ) AS listed JOIN retrace._units ON _units.unit_id = listed.unit_id AND _units.unit_id = ANY (unit_ids)) AS new
    ON stop.stop_id = new.id AND stop.unit_id = ANY (unit_ids)
    WHEN MATCHED AND (stop.leg_id, stop.departed_at, point_send(stop.place), stop.opens, stop.closes, stop.inferred)
                  <> (new.leg_id, new.departed_at, point_send(new.place), new.opens, new.closes, new.inferred) THEN
        UPDATE SET (leg_id, departed_at, place, opens, closes, inferred) = (new.leg_id, new.departed_at, new.place, new.opens, new.closes, new.inferred)
    WHEN NOT MATCHED THEN
        INSERT VALUES (new.id, new.unit_id, new.leg_id, new.arrived_at, new.departed_at, new.place, new.source_id, new.opens, new.closes,
                       new.inferred, new.vehicle_id);
END $$;

CREATE OR REPLACE FUNCTION retrace._erase_days(unit_ids bigint[]) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off SET enable_seqscan = off AS $$
DECLARE
    leg_ids bigint[];
BEGIN
    WITH erased AS (DELETE FROM retrace._trips WHERE unit_id = ANY (unit_ids) RETURNING trip_id)
    SELECT ARRAY(SELECT trip_id FROM erased) INTO leg_ids;
    PERFORM retrace._change_cube(leg_ids, -1);
    DELETE FROM retrace._traversals WHERE trip_id = ANY (leg_ids);
    DELETE FROM retrace._stops WHERE unit_id = ANY (unit_ids);
    DELETE FROM retrace._tracks WHERE unit_id = ANY (unit_ids);
    DELETE FROM retrace._track_chunks WHERE unit_id = ANY (unit_ids);
END $$;

CREATE OR REPLACE FUNCTION retrace._write_days(unit_ids bigint[]) RETURNS void
LANGUAGE plpgsql STRICT SET search_path FROM CURRENT SET timezone = 'UTC' SET jit = off SET work_mem = '64MB'
SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    given record;
    day record;
BEGIN
    PERFORM retrace._use_local_time();
    given := retrace._unit_inputs(unit_ids);
    PERFORM retrace._erase_days(ARRAY(SELECT unnest(unit_ids) EXCEPT SELECT unnest(given.ids)));
    INSERT INTO retrace._unlinked
    SELECT source_id, vehicle_id, retrace._midnight(min(date)) FROM retrace._units WHERE unit_id = ANY (unit_ids) GROUP BY 1, 2;
    IF given.ids IS NULL THEN
        RETURN;
    END IF;
    day := retrace._extract(given.inputs);
    PERFORM retrace._write_tracks(given.ids, day);
    PERFORM retrace._write_stops(given.ids, day, retrace._write_legs(given.ids, day, given.trip_keys));

    -- An archived day keeps the verdicts on its original rows, of which only the sound ones are stored.
    UPDATE retrace._units AS unit
    SET extent = CASE WHEN date < archived_before THEN unit.extent ELSE learned.extent END,
        verdicts = CASE WHEN date >= archived_before THEN learned.verdicts
                        WHEN learned.verdicts ? 'failed' THEN '{"failed": 0}' || unit.verdicts
                        ELSE unit.verdicts - 'failed' END
    FROM unnest(given.ids, day.verdicts, day.extents) AS learned (unit_id, verdicts, extent), retrace.sources
    WHERE unit.unit_id = learned.unit_id AND unit.unit_id = ANY (given.ids) AND sources.source_id = unit.source_id;
END $$;
