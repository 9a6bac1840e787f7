-- What an administrator calls now and then: settings, erasure, archiving and relearning.

CREATE OR REPLACE FUNCTION retrace.configure(timezone text DEFAULT NULL, bin interval DEFAULT NULL, max_gap interval DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
#variable_conflict use_variable
DECLARE
    zone CONSTANT text := retrace._known_zone(timezone);
    former retrace.settings;
BEGIN
    IF max_gap NOT BETWEEN '5 min' AND '12 h' THEN
        RAISE 'max_gap cannot be %', max_gap USING ERRCODE = 'invalid_parameter_value', HINT = 'Give from ''5 min'' to ''12 h''.';
    ELSIF bin <> ALL (SELECT make_interval(mins => n) FROM generate_series(5, 60) AS n WHERE 1440 % n = 0) THEN
        RAISE 'a bin cannot be % long', bin USING ERRCODE = 'invalid_parameter_value',
        HINT = 'Give 5 to 60 whole minutes that divide a day, such as ''15 min''.';
    END IF;
    PERFORM retrace._lock_out_batches();
    SELECT * INTO former FROM retrace.settings;
    IF zone <> former.timezone AND EXISTS (SELECT FROM retrace._units JOIN retrace.sources USING (source_id) WHERE date < archived_before) THEN
        RAISE 'the time zone cannot change, because archived days are cut at midnight in %', former.timezone
        USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Remove the archived sources first.';
    END IF;
    INSERT INTO retrace._settings AS stored (timezone, bin, max_gap) VALUES (zone, bin, max_gap)
    ON CONFLICT (only_row) DO UPDATE SET timezone = coalesce(excluded.timezone, stored.timezone), bin = coalesce(excluded.bin, stored.bin),
                                         max_gap = coalesce(excluded.max_gap, stored.max_gap);
    IF max_gap <> former.max_gap THEN
        UPDATE retrace._state SET learned_token = gen_random_uuid();
        PERFORM retrace.relearn();
    END IF;
    IF (zone <> former.timezone OR bin <> former.bin) IS NOT TRUE THEN
        RETURN;
    END IF;

    -- The cube is always the sum of the traversals by the clock in force.
    DELETE FROM retrace._cube_changes;
    DELETE FROM retrace._cube_queue;
    DELETE FROM retrace._cube_daily;
    DELETE FROM retrace._cube_weekly;
    DELETE FROM retrace._cube_elsewhere;
    DELETE FROM retrace._handbacks;
    PERFORM retrace._change_cube(array_agg(trip_id), 1) FROM retrace._trips GROUP BY trip_id / 10000;
    UPDATE retrace._fitted SET outdated = true;
    INSERT INTO retrace._chores VALUES ('tdc') ON CONFLICT DO NOTHING;
    PERFORM retrace._publish();
    INSERT INTO retrace._changes (source_id) SELECT source_id FROM retrace.sources WHERE zone <> former.timezone;
END $$;

COMMENT ON FUNCTION retrace.configure IS
'Sets the time zone (a name such as `Europe/Berlin`), the length of an hour bin (5 to 60 minutes that divide a day) and the longest silence that is bridged (5 minutes to 12 hours). NULL leaves a setting as it is. The cube is filed anew at once. After a change of zone, the next `refresh` also cuts the fixes into the new local days; after one of `max_gap`, it learns everything again.';

CREATE OR REPLACE FUNCTION retrace._erase_units(unit_ids bigint[]) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM retrace._take_handback();  -- or it would later replace the model that is fitted here
    PERFORM retrace._erase_days(array_agg(unit_id)) FROM unnest(unit_ids) AS unit_id GROUP BY unit_id / 1000;
    DELETE FROM retrace._packed WHERE unit_id = ANY (unit_ids);
    DELETE FROM retrace._units WHERE unit_id = ANY (unit_ids);
    UPDATE retrace._fitted SET outdated = true WHERE unit_ids <> '{}';
    PERFORM retrace._publish();
END $$;

CREATE OR REPLACE FUNCTION retrace.remove_source(source regclass) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    removed CONSTANT integer := (retrace._locked_source(source)).source_id;
BEGIN
    PERFORM retrace._erase_units(ARRAY(SELECT unit_id FROM retrace._units WHERE source_id = removed));
    DELETE FROM retrace.sources WHERE source_id = removed;
    DELETE FROM retrace._watched WHERE source_id = removed;
    PERFORM retrace._set_triggers(relation, triggers) FROM retrace._trigger_work WHERE source_ids IS NULL;
    DELETE FROM retrace._changes WHERE source_id = removed;
    DELETE FROM retrace.forgotten_vehicles WHERE source_id = removed;
    DELETE FROM retrace.restored_copies WHERE source_id = removed;
    PERFORM retrace._end_dropped_copies();
END $$;

COMMENT ON FUNCTION retrace.remove_source IS
'Erases all that was learned from a source and takes the triggers off it. Its rows, and its restored copy, stay as they are.';

CREATE OR REPLACE FUNCTION retrace.forget_vehicle(vehicle_id anycompatible, source regclass DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
#variable_conflict use_column
DECLARE
    forgotten CONSTANT text := forget_vehicle.vehicle_id::text;
    only_source CONSTANT integer := CASE WHEN source IS NOT NULL THEN (retrace._locked_source(source)).source_id END;
    registered retrace.sources;
    key text;
    spellings text[];
    type regtype;
    unit_ids bigint[] := '{}';
    erased bigint;
    kept regclass;
BEGIN
    IF forgotten IS NULL THEN
        RAISE 'vehicle_id must not be NULL' USING ERRCODE = 'null_value_not_allowed';
    END IF;
    PERFORM retrace._lock_out_batches();
    PERFORM retrace._end_dropped_copies();
    INSERT INTO retrace.forgotten_vehicles SELECT forgotten, only_source WHERE retrace._is_vehicle_id(forgotten) ON CONFLICT DO NOTHING;
    FOR registered IN SELECT * FROM retrace.sources WHERE source_id = coalesce(only_source, source_id) LOOP
        type := retrace._vehicle_type(registered);
        key := retrace._vehicle_key(forgotten, type);
        spellings := forgotten || ARRAY(
            SELECT vehicle_id FROM (SELECT vehicle_id FROM retrace._units WHERE source_id = registered.source_id
                                    UNION SELECT vehicle_id FROM retrace._changes WHERE source_id = registered.source_id
                                    UNION SELECT vehicle_id FROM retrace._uncopied WHERE source_id = registered.source_id OFFSET 0) AS known
            WHERE retrace._vehicle_key(vehicle_id, type) = key);
        unit_ids := unit_ids || ARRAY(SELECT unit_id FROM retrace._units WHERE source_id = registered.source_id AND vehicle_id = ANY (spellings));
        DELETE FROM retrace._changes WHERE source_id = registered.source_id AND vehicle_id = ANY (spellings) AND date IS NOT NULL;
        DELETE FROM retrace._uncopied WHERE source_id = registered.source_id AND vehicle_id = ANY (spellings);
        FOR kept IN SELECT copy FROM retrace.restored_copies WHERE source_id = registered.source_id LOOP
            EXECUTE format('DELETE FROM %s WHERE vehicle_id = ANY ($1)', kept) USING spellings;
        END LOOP;
    END LOOP;
    erased := (SELECT coalesce(sum(fixes), 0) FROM retrace._units WHERE unit_id IN (SELECT unnest(unit_ids)));
    PERFORM retrace._erase_units(unit_ids);
    RETURN erased;
END $$;

COMMENT ON FUNCTION retrace.forget_vehicle IS
'Erases a vehicle from the trips, `traversals`, the cube, what is fitted on them and the restored copies, in every source or in one. A uuid or a number may be spelled in any way. Returns the number of its fixes that had been read. Its rows in the source stay, and are never learned from again. A TGAIN model that was trained on them has to be trained anew.';

CREATE OR REPLACE FUNCTION retrace.archive_source(source regclass, before date) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    archived CONSTANT retrace.sources := retrace._locked_source(source);
    candidates refcursor;
    doubted bigint[];
BEGIN
    IF (before >= archived.archived_before AND before <= (SELECT (now() AT TIME ZONE timezone)::date FROM retrace.settings)) IS NOT TRUE THEN
        RAISE 'cannot archive % before %', archived.name, before USING ERRCODE = 'invalid_parameter_value',
        HINT = 'The date must not be in the future, nor earlier than sources.archived_before.';
    END IF;
    -- Days that may have changed, with a note or without, are read and compared with what was learned.
    PERFORM retrace._survey_source(archived);
    PERFORM retrace._postpone_chores();
    LOOP
        OPEN candidates FOR SELECT unit_id, backlog FROM retrace._units
                            WHERE source_id = archived.source_id AND backlog IS NOT NULL
                              AND date >= archived.archived_before AND date < before ORDER BY date, unit_id;
        doubted := retrace._claim(candidates, retrace._fixes_per_read(archived));
        PERFORM retrace._pack_units(archived, doubted);
        IF EXISTS (SELECT FROM retrace._packed JOIN retrace._units AS unit USING (unit_id) WHERE unit_id = ANY (doubted)
                   AND _packed.fingerprint IS DISTINCT FROM unit.fingerprint AND greatest(_packed.fixes, unit.fixes) > 0)
           OR EXISTS (SELECT FROM retrace._uncopied WHERE source_id = archived.source_id AND date < before) THEN
            RAISE '% has changes before % that are not learned yet', archived.name, before
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'First run: CALL retrace.refresh()';
        END IF;
        EXIT WHEN doubted IS NULL;
        DELETE FROM retrace._packed WHERE unit_id = ANY (doubted);
        DELETE FROM retrace._units WHERE unit_id = ANY (doubted) AND fixes = 0;
        UPDATE retrace._units SET backlog = NULL, changed_since = NULL WHERE unit_id = ANY (doubted);
    END LOOP;
    UPDATE retrace.sources SET archived_before = before WHERE source_id = archived.source_id;
END $$;

COMMENT ON FUNCTION retrace.archive_source IS
'Keeps what was learned from a source before a local date, whatever happens to those rows from now on. Call it before deleting old fixes to save space; without it, deleted fixes are unlearned. It refuses if any of those rows is not learned yet, and cannot be undone.';

CREATE OR REPLACE FUNCTION retrace.relearn(source regclass DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    only_source CONSTANT integer := CASE WHEN source IS NOT NULL THEN (retrace._locked_source(source)).source_id END;
BEGIN
    PERFORM retrace._lock_out_batches();
    UPDATE retrace._units SET backlog = coalesce(backlog, fixes), fingerprint = NULL WHERE source_id = coalesce(only_source, source_id);
    INSERT INTO retrace._changes (source_id) SELECT source_id FROM retrace.sources WHERE source_id = coalesce(only_source, source_id);
    UPDATE retrace._fitted SET outdated = true;
    PERFORM retrace._postpone_chores();
END $$;

COMMENT ON FUNCTION retrace.relearn IS
'Makes the next `refresh` read and learn one source, or all, from scratch. Until then, what was learned stays in use. Archived days are matched again from their stored trips.';
