-- The third step: a batch of packed units becomes trips, traversals and changes to the cube.

-- Returns false if there was nothing left to claim.
CREATE OR REPLACE FUNCTION retrace._learn_some(batch_fixes integer) RETURNS boolean
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    candidates refcursor;
    claimed bigint[];
    changed bigint[];
    difference bigint;
BEGIN
    OPEN candidates FOR
        SELECT unit_id, _packed.fixes FROM retrace._packed JOIN retrace._units USING (unit_id)
        WHERE backlog IS NOT NULL ORDER BY unit_id FOR UPDATE OF _units SKIP LOCKED;
    claimed := retrace._claim(candidates, batch_fixes);
    IF claimed IS NULL THEN
        RETURN false;
    END IF;

    -- A day that has only grown or shrunk counts as changed by that much, and one whose neighbour has changed not at all.
    SELECT array_agg(unit_id), sum(coalesce(nullif(abs(packed.fixes - unit.fixes), 0), unit.fixes))
           FILTER (WHERE unit.fingerprint IS NULL OR (changed_since >= (date + 1)::timestamp AT TIME ZONE (SELECT timezone FROM retrace.settings)) IS NOT TRUE)
    INTO changed, difference
    FROM retrace._packed AS packed JOIN retrace._units AS unit USING (unit_id)
    WHERE unit_id = ANY (claimed) AND packed.fingerprint IS DISTINCT FROM unit.fingerprint;

    PERFORM retrace._write_days(changed);
    PERFORM retrace._queue_for_copy(changed);

    WITH done AS (DELETE FROM retrace._packed WHERE unit_id = ANY (claimed) RETURNING unit_id, fixes, fingerprint, refusal)
    UPDATE retrace._units AS unit
    SET backlog = NULL, changed_since = NULL, fixes = done.fixes, fingerprint = done.fingerprint,
        verdicts = CASE WHEN refusal IS NULL THEN verdicts ELSE jsonb_build_object(refusal, done.fixes) END
    FROM done WHERE unit.unit_id = done.unit_id AND unit.unit_id = ANY (claimed);
    DELETE FROM retrace._units WHERE unit_id = ANY (claimed) AND fixes = 0;
    UPDATE retrace._fitted SET changed_fixes = changed_fixes + difference WHERE difference > 0;
    RETURN true;
END $$;
