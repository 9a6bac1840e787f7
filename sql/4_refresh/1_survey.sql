-- The first step of a refresh: changes to the sources and the roads become a backlog of units.

-- A GPS receiver whose week counter has overflowed reports dates that are this many days early.
CREATE OR REPLACE FUNCTION retrace._rollover_days() RETURNS integer LANGUAGE sql IMMUTABLE RETURN 1024 * 7;

-- Whether a live feed may still be adding to a unit.
CREATE OR REPLACE FUNCTION retrace._is_recent(unit retrace._units) RETURNS boolean LANGUAGE sql STABLE
RETURN NOT EXISTS (SELECT FROM retrace._units WHERE (source_id, vehicle_id) = (unit.source_id, unit.vehicle_id) AND date BETWEEN unit.date + 2 AND unit.date + 365);

CREATE OR REPLACE FUNCTION retrace._survey_source(source retrace.sources) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET timezone = 'UTC' SET row_security = off
SET jit = off SET work_mem = '64MB' SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    zone CONSTANT text := retrace._use_local_time();
    vehicle_type regtype;
    unseen datemultirange;  -- the dates that are read, for want of notes on them
    touched bigint[];
BEGIN
    PERFORM retrace._check_source(source);
    vehicle_type := retrace._column_type(source.source, source.vehicle);
    unseen := retrace._take_unseen_dates(source);
    DELETE FROM retrace._changes WHERE source_id = source.source_id AND timezone IS DISTINCT FROM zone;
    IF FOUND OR lower_inf(unseen) OR unseen <> '{}' AND source.fixes_without_vehicle > 0 THEN  -- those are not counted by date
        unseen := '{(,)}';
        UPDATE retrace.sources SET fixes_without_vehicle = 0, fixes_without_time = 0 WHERE source_id = source.source_id;
    END IF;
    WITH doubted AS (
        UPDATE retrace._units SET backlog = 0, changed_since = '-infinity'
        WHERE unseen <> '{}' AND source_id = source.source_id AND date >= source.archived_before AND date <@ unseen RETURNING unit_id)
    DELETE FROM retrace._packed WHERE unit_id IN (TABLE doubted);
    -- Days that failed or that an earlier version stored, and those whose tracks have stopped growing.
    UPDATE retrace._units AS unit SET backlog = coalesce(backlog, fixes), fingerprint = NULL
    WHERE source_id = source.source_id AND unit_id = ANY (ARRAY(
        SELECT unit_id FROM retrace._units WHERE source_id = source.source_id AND verdicts ? 'failed'
        UNION ALL SELECT unit_id FROM retrace._trips WHERE track IS NOT NULL));
    UPDATE retrace._units AS unit SET backlog = fixes, changed_since = 'infinity'
    WHERE source_id = source.source_id AND backlog IS NULL AND unit_id = ANY (ARRAY(SELECT unit_id FROM retrace._tracks WHERE track IS NULL))
      AND NOT retrace._is_recent(unit);

    -- One statement, so that the notes taken away and the rows counted belong to the same moment.
    EXECUTE format($sql$
        WITH noted AS (DELETE FROM retrace._changes WHERE source_id = $1 AND timezone = $2 RETURNING *),
        counted AS (
            SELECT CASE WHEN retrace._is_vehicle_id(vehicle_id) THEN vehicle_id END AS vehicle_id, date, fixes, first_ts, last_ts FROM (
                %s UNION ALL
                SELECT CASE WHEN $5 = 'bpchar'::regtype THEN rtrim(vehicle_id) ELSE vehicle_id END, date,
                       coalesce(sum(fixes) FILTER (WHERE (date <@ $4) IS NOT TRUE), 0),  -- the others still tell of the days beside them
                       min(coalesce(first_ts, '-infinity')), max(coalesce(last_ts, 'infinity')) FROM noted
                WHERE NOT lower_inf($4) GROUP BY 1, 2) AS seen),
        strays AS (
            UPDATE retrace.sources
            SET fixes_without_vehicle = fixes_without_vehicle + (SELECT coalesce(sum(fixes), 0) FROM counted WHERE vehicle_id IS NULL),
                fixes_without_time = fixes_without_time
                    + (SELECT coalesce(sum(fixes), 0) FROM counted WHERE vehicle_id IS NOT NULL AND date IS NULL)
            WHERE source_id = $1),
        forgotten AS (SELECT retrace._vehicle_key(vehicle_id, $5) FROM retrace.forgotten_vehicles WHERE coalesce(source_id, $1) = $1),
        queued AS (
            INSERT INTO retrace._units AS unit (source_id, vehicle_id, date, backlog, changed_since)
            SELECT $1, vehicle_id, date, greatest(sum(fixes), 1), min(first_ts) FROM (
                SELECT vehicle_id, date, fixes, first_ts FROM counted
                UNION ALL  -- the days beside a change near midnight
                SELECT beside.vehicle_id, beside.date, 0, first_ts FROM counted, unnest('{-1, 1}'::integer[]) AS step, LATERAL (
                    SELECT * FROM retrace._units WHERE (source_id, vehicle_id, date) = ($1, counted.vehicle_id, counted.date + step) OFFSET 0) AS beside
                WHERE NOT lower_inf($4) AND counted.date >= $3
                  AND CASE WHEN step < 0 THEN first_ts <= counted.date::timestamptz + $6 ELSE last_ts >= (counted.date + 1)::timestamptz - $6 END
            ) AS changed
            WHERE vehicle_id IS NOT NULL AND date >= $3
              AND (NOT EXISTS (TABLE forgotten) OR retrace._vehicle_key(vehicle_id, $5) NOT IN (TABLE forgotten))
            GROUP BY date, vehicle_id ORDER BY date, vehicle_id
            ON CONFLICT (source_id, vehicle_id, date) DO UPDATE
            SET backlog = coalesce(unit.backlog, unit.fixes) + excluded.backlog, changed_since = least(unit.changed_since, excluded.changed_since)
            RETURNING unit_id)
        SELECT ARRAY(SELECT unit_id FROM queued)$sql$, retrace._count_query(source, source.name, unseen))
    INTO touched USING source.source_id, zone, source.archived_before, unseen, vehicle_type, retrace._context();

    -- Whether a day is a rollover depends on whether its vehicle has fixes 1024 weeks later.
    touched := touched || ARRAY(
        SELECT early.unit_id FROM retrace._units AS late, LATERAL (
            SELECT unit_id FROM retrace._units
            WHERE (source_id, vehicle_id, date) = (late.source_id, late.vehicle_id, late.date - retrace._rollover_days())
              AND date >= source.archived_before OFFSET 0) AS early
        WHERE late.unit_id = ANY (touched));
    UPDATE retrace._units SET backlog = fixes WHERE unit_id = ANY (touched) AND backlog IS NULL;
    DELETE FROM retrace._packed WHERE unit_id = ANY (touched);
END $$;

CREATE OR REPLACE VIEW retrace._road_fingerprints AS
SELECT road_id,
       hash_record_extended((road_id, source, target, class, speed_limit_kmh, length_m, bus_only, ST_AsBinary(geom)), 0) AS fingerprint,
       geom::box AS extent
FROM retrace.roads;

-- Queues the units that came near a road that is new, changed or gone.
CREATE OR REPLACE FUNCTION retrace._survey_roads() RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off SET work_mem = '64MB' AS $$
DECLARE
    reach CONSTANT float8 := 0.03;  -- degrees: further than a route strays from the fixes at its ends
    changed bigint[];
    places box[];
BEGIN
    UPDATE retrace._refresh SET roads_token = _state.roads_token
    FROM retrace._state WHERE _refresh.roads_token IS DISTINCT FROM _state.roads_token;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    WITH present AS (TABLE retrace._road_fingerprints),
    gone AS (
        DELETE FROM retrace._surveyed_roads AS road
        WHERE NOT EXISTS (SELECT FROM present WHERE (road_id, fingerprint) = (road.road_id, road.fingerprint))
        RETURNING road_id, extent),
    come AS (
        INSERT INTO retrace._surveyed_roads SELECT road_id, fingerprint, extent FROM present AS road
        WHERE NOT EXISTS (SELECT FROM retrace._surveyed_roads WHERE (road_id, fingerprint) = (road.road_id, road.fingerprint))
        RETURNING extent)
    SELECT ARRAY(SELECT road_id FROM gone),
           -- Rounded outwards to a grid, which leaves few boxes however many roads have changed.
           ARRAY(SELECT box(point(west, south) * point(reach, 0), point(east, north) * point(reach, 0)) FROM (
               SELECT DISTINCT floor((extent[1])[0] / reach) - 1, floor((extent[1])[1] / reach) - 1,
                               ceil((extent[0])[0] / reach) + 1, ceil((extent[0])[1] / reach) + 1
               FROM (SELECT extent FROM gone UNION ALL SELECT extent FROM come) AS roads) AS cells (west, south, east, north))
    INTO changed, places;

    UPDATE retrace._units SET backlog = coalesce(backlog, fixes), fingerprint = NULL
    WHERE extent && ANY (places)
       OR unit_id IN (SELECT unit_id FROM retrace._traversals JOIN retrace._trips USING (trip_id) WHERE road_id = ANY (changed))
       OR cardinality(places) > 0 AND (verdicts ? 'no_roads' OR NOT EXISTS (SELECT FROM retrace.roads));
    UPDATE retrace._fitted SET outdated = true WHERE cardinality(places) > 0;
END $$;

-- A batch sees one state of the roads from start to end.
CREATE OR REPLACE FUNCTION retrace._roads_changing() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    LOCK TABLE retrace.sources IN SHARE ROW EXCLUSIVE MODE;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER roads_changing BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON retrace.roads
FOR EACH STATEMENT EXECUTE FUNCTION retrace._roads_changing();

-- A source that cannot be read is set aside until the next survey, and the others go on.
CREATE OR REPLACE FUNCTION retrace._set_aside(source retrace.sources, code text, message text, hint text) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    UPDATE retrace.sources SET error_code = code, error = message, error_hint = hint WHERE source_id = (_set_aside.source).source_id;
END;

CREATE OR REPLACE FUNCTION retrace._survey() RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    registered retrace.sources;
    hint text;
BEGIN
    PERFORM retrace._lock_out_batches();
    UPDATE retrace._refresh SET started_at = clock_timestamp(), error = NULL;
    UPDATE retrace.sources SET error = NULL, error_hint = NULL, error_code = NULL WHERE error IS NOT NULL;
    PERFORM retrace._find_sources();
    PERFORM retrace._end_dropped_copies();
    DELETE FROM retrace._changes WHERE source_id IS NULL;
    IF FOUND THEN
        INSERT INTO retrace._changes (source_id) SELECT source_id FROM retrace.sources;
    END IF;
    FOR registered IN SELECT * FROM retrace.sources ORDER BY source_id LOOP
        BEGIN
            PERFORM retrace._survey_source(registered);
        EXCEPTION WHEN OTHERS THEN
            GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
            PERFORM retrace._set_aside(registered, SQLSTATE, SQLERRM, hint);
        END;
    END LOOP;
    DELETE FROM retrace._changes WHERE source_id NOT IN (SELECT source_id FROM retrace.sources);
    DELETE FROM retrace._cube_weekly WHERE (road_id, day) = (0, 0);  -- left by a restore with triggers disabled
    IF FOUND THEN
        INSERT INTO retrace._chores VALUES ('tdc') ON CONFLICT DO NOTHING;
    END IF;
    PERFORM retrace._postpone_chores();
    PERFORM retrace._take_handback();
END $$;
