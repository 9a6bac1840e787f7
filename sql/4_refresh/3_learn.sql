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
    -- Units are looked up by their key: statistics taken at rest say that there is no backlog, and spoil any join.
    OPEN candidates FOR
        SELECT unit_id, fixes FROM (SELECT unit_id, fixes FROM retrace._packed ORDER BY unit_id) AS packed,
               LATERAL (SELECT backlog FROM retrace._units WHERE unit_id = packed.unit_id OFFSET 0 FOR UPDATE SKIP LOCKED) AS unit
        WHERE backlog IS NOT NULL;
    claimed := retrace._claim(candidates, batch_fixes);
    IF claimed IS NULL THEN
        RETURN false;
    END IF;

    -- A day that has only grown or shrunk counts as changed by that much, and one whose neighbour has changed not at all.
    SELECT array_agg(packed.unit_id), sum(coalesce(nullif(abs(packed.fixes - unit.fixes), 0), unit.fixes))
           FILTER (WHERE unit.fingerprint IS NULL OR (changed_since >= (date + 1)::timestamp AT TIME ZONE (SELECT timezone FROM retrace.settings)) IS NOT TRUE)
    INTO changed, difference
    FROM retrace._packed AS packed, LATERAL (
        SELECT *, EXISTS (SELECT FROM retrace._tracks WHERE unit_id = packed.unit_id AND track IS NULL) AND NOT retrace._is_recent(_units) AS has_grown_up
        FROM retrace._units WHERE unit_id = packed.unit_id OFFSET 0) AS unit
    WHERE packed.unit_id = ANY (claimed) AND (packed.fingerprint IS DISTINCT FROM unit.fingerprint OR has_grown_up);

    PERFORM retrace._write_days(changed);
    PERFORM retrace._queue_for_copy(changed);

    WITH done AS (DELETE FROM retrace._packed WHERE unit_id = ANY (claimed) RETURNING unit_id, fixes, fingerprint, refusal)
    UPDATE retrace._units AS unit
    SET backlog = NULL, changed_since = NULL, fixes = done.fixes, fingerprint = done.fingerprint,
        verdicts = CASE WHEN refusal IS NULL THEN verdicts ELSE jsonb_build_object(refusal, done.fixes) END
    FROM done WHERE unit.unit_id = done.unit_id;
    DELETE FROM retrace._units WHERE unit_id = ANY (claimed) AND fixes = 0;
    UPDATE retrace._fitted SET changed_fixes = changed_fixes + difference WHERE difference > 0;
    RETURN true;
END $$;
