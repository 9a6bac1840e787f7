-- The second step: the fixes of many units are read from their source at once, and packed for the batches.

CREATE OR REPLACE FUNCTION retrace._pack_units(source retrace.sources, unit_ids bigint[]) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET timezone = 'UTC' SET row_security = off
SET jit = off SET work_mem = '64MB' SET enable_hashagg = off AS $$
DECLARE
    most_fixes CONSTANT integer := 2000000;  -- of one vehicle in a day: 23 a second
    stray_fixes CONSTANT integer := 3;  -- so few on a later day are wrong themselves
    readings CONSTANT text[] := (  -- up to the last that the source has
        SELECT (retrace._readings())[:coalesce(max(place), 1)] FROM unnest(retrace._readings()) WITH ORDINALITY AS listed (reading, place)
        WHERE to_jsonb(source) ->> reading IS NOT NULL);
    wanted record;
BEGIN
    PERFORM retrace._use_local_time();
    -- A day that may be past the limit is counted first, so that it is never held in memory.
    FOR wanted IN SELECT * FROM retrace._units WHERE unit_id = ANY (unit_ids) AND backlog > most_fixes AND date >= source.archived_before LOOP
        EXECUTE format($sql$INSERT INTO retrace._packed SELECT $1, count(*), int8send(count(*)), 'too_many' FROM (%s) AS fix
                            WHERE own HAVING count(*) > $2 ON CONFLICT DO NOTHING$sql$,
                       retrace._fixes_query(source, ARRAY[wanted.vehicle_id], ARRAY[wanted.date]))
        USING wanted.unit_id, most_fixes;
    END LOOP;
    SELECT array_agg(unit_id) AS ids, array_agg(vehicle_id) AS vehicles, array_agg(date) AS dates,
           array_agg(EXISTS (
               SELECT FROM retrace._units AS late
               WHERE (late.source_id, late.vehicle_id, late.date) = (unit.source_id, unit.vehicle_id, unit.date + retrace._rollover_days())
                 AND late.fixes > stray_fixes
           )) AS rolled_over
    INTO wanted
    FROM retrace._units AS unit WHERE unit_id = ANY (unit_ids) AND backlog > 0 AND date >= source.archived_before
      AND NOT EXISTS (SELECT FROM retrace._packed WHERE unit_id = unit.unit_id);

    IF wanted.ids IS NOT NULL THEN
        EXECUTE format($sql$
            INSERT INTO retrace._packed
            SELECT $1[unit], fixes,
                   sha256(sha256(columns) || record_send(ROW(fix_ids, $2[unit], retrace._midnight($4[unit]), retrace._midnight($4[unit] + 1)))),
                   CASE WHEN $2[unit] THEN 'rollover' WHEN fixes > $3 THEN 'too_many' END,
                   CASE WHEN NOT $2[unit] AND fixes <= $3 THEN columns END, trip_keys
            FROM (SELECT unit, count(*) FILTER (WHERE own) AS fixes, bit_xor(hashint8extended(fix_id, 0)) AS fix_ids,
                         array_agg(DISTINCT trip_name) FILTER (WHERE trip_name <> '') AS trip_keys,
                         retrace._bytes(array_replace(  -- to the core, NaN is a missing value and infinity an invalid one
                             count(*)::float8 || array_agg(date_part('epoch', ts)) || array_agg(ST_X(geom)) || array_agg(ST_Y(geom))
                             || CASE WHEN count(coalesce(%s)) > 0 THEN array_agg(%s) END,
                             'NaN', 'Infinity')) AS columns
                  FROM (%s ORDER BY unit, 3) AS fix GROUP BY unit OFFSET 0) AS packed
            WHERE fixes > 0
            ON CONFLICT DO NOTHING$sql$,
            array_to_string(readings, ', '), array_to_string(readings, ') || array_agg('),
            retrace._fixes_query(source, wanted.vehicles, wanted.dates,
                                 (SELECT fix_id FROM retrace.restored_copies WHERE source_id = source.source_id)))
        USING wanted.ids, wanted.rolled_over, most_fixes, wanted.dates;
    END IF;

    -- An archived day is matched again from its stored trips. Any other day that is still unpacked has no fixes left.
    INSERT INTO retrace._packed
    SELECT unit_id, CASE WHEN date < source.archived_before THEN fixes ELSE 0 END, ''
    FROM retrace._units AS unit WHERE unit_id = ANY (unit_ids)
    ON CONFLICT DO NOTHING;
END $$;

-- Fetches, and so locks, (id, fixes) rows until they hold `wanted` fixes, or are very many.
CREATE OR REPLACE FUNCTION retrace._claim(candidates refcursor, wanted bigint) RETURNS bigint[]
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    claimed bigint[];
    id bigint;
    fixes bigint;
BEGIN
    FOR nth IN 1 .. 20000 LOOP
        FETCH candidates INTO id, fixes;
        EXIT WHEN NOT FOUND;
        claimed := array_append(claimed, id);
        wanted := wanted - greatest(fixes, 100);  -- a unit has a cost of its own
        EXIT WHEN wanted <= 0;
    END LOOP;
    CLOSE candidates;
    RETURN claimed;
END $$;

-- Returns false if there was nothing left to claim.
CREATE OR REPLACE FUNCTION retrace._pack_some() RETURNS boolean
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off AS $$
DECLARE
    registered retrace.sources;
    candidates refcursor;
    unit_ids bigint[];
    hint text;
BEGIN
    FOR registered IN
        SELECT * FROM retrace.sources
        WHERE error IS NULL AND EXISTS (SELECT FROM retrace._units WHERE source_id = sources.source_id AND backlog IS NOT NULL)
        ORDER BY source_id
    LOOP
        OPEN candidates FOR
            SELECT unit_id, backlog FROM retrace._units AS unit
            WHERE source_id = registered.source_id AND backlog IS NOT NULL
              AND NOT EXISTS (SELECT FROM retrace._packed WHERE unit_id = unit.unit_id OFFSET 0)
              AND NOT EXISTS (  -- a day that may be a rollover waits until the later one is settled
                  SELECT FROM retrace._units AS late WHERE late.backlog IS NOT NULL
                  AND (late.source_id, late.vehicle_id, late.date) = (unit.source_id, unit.vehicle_id, unit.date + retrace._rollover_days())
                  OFFSET 0)
            ORDER BY date, unit_id FOR UPDATE SKIP LOCKED;
        unit_ids := retrace._claim(candidates, retrace._fixes_per_read(registered));
        CONTINUE WHEN unit_ids IS NULL;
        BEGIN
            PERFORM retrace._pack_units(registered, unit_ids);
        EXCEPTION WHEN OTHERS THEN
            GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
            PERFORM retrace._set_aside(registered, SQLSTATE, SQLERRM, hint);
        END;
        RETURN true;
    END LOOP;
    RETURN false;
END $$;
