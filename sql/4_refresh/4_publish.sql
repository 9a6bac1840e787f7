-- The last step: when no unit is waiting, what was learned is summed up and shown to readers.
-- It is cut into chores, which several refreshes share, and which never overlap with batches.

-- Adds signed sums to a table of cells. `key` is its date or day column, and `changes` a query for its columns with a
-- row for each cell, which may read `numbers` as $1. The planner is held to the index, so that the cost follows the
-- changes and not the cube.
CREATE OR REPLACE FUNCTION retrace._add_to_cells(cells regclass, key name, changes text, numbers bigint[] DEFAULT NULL, all_new boolean DEFAULT false)
RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off SET work_mem = '64MB'
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_hashagg = off AS $$
DECLARE
    listed CONSTANT text := format('(%s) AS change (road_id, key, hour_bin, count, distance, duration, squares)', changes);
BEGIN
    EXECUTE format(CASE WHEN all_new THEN 'INSERT INTO %1$s SELECT * FROM %3$s WHERE count > 0' ELSE $sql$
        MERGE INTO %1$s AS cell USING %3$s
        ON (cell.road_id, cell.%2$I, cell.hour_bin) = (change.road_id, change.key, change.hour_bin)
        WHEN MATCHED AND cell.count + change.count = 0 THEN DELETE
        WHEN MATCHED AND (change.count, change.distance, change.duration, change.squares) <> (0, 0, 0, 0) THEN
            UPDATE SET count = cell.count + change.count, distance = cell.distance + change.distance,
                       duration = cell.duration + change.duration, squares = cell.squares + change.squares
        WHEN NOT MATCHED AND change.count > 0 THEN
            INSERT VALUES (change.road_id, change.key, change.hour_bin, change.count, change.distance, change.duration, change.squares)$sql$ END,
        cells, key, listed)
    USING numbers;
END $$;

-- The changes up to one, summed by date and then by weekday. For _int8s: seven numbers a cell, as in _cube_queue.
CREATE OR REPLACE FUNCTION retrace._summed_changes(last_change_id bigint)
RETURNS TABLE (weekly boolean, cells bytea) LANGUAGE plpython3u STABLE STRICT AS $$
from pg_retrace.server import fold
return fold.summed(last_change_id)
$$;

-- Moves the oldest changes into the cube, as many as memory easily holds. Returns whether that was all of them.
CREATE OR REPLACE FUNCTION retrace._fold_some() RETURNS boolean
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off SET enable_hashagg = off AS $$
DECLARE
    most_bytes CONSTANT integer := 8 * 1500000;  -- in each column
    is_first CONSTANT boolean := NOT EXISTS (SELECT FROM retrace._cube_daily) AND NOT EXISTS (SELECT FROM retrace._cube_weekly);
    last_change_id bigint;
    summed record;
BEGIN
    WITH taken AS (DELETE FROM retrace._cube_changes RETURNING *)  -- they go to the front of the queue
    INSERT INTO retrace._cube_queue
    SELECT -nextval('retrace._cube_queue_change_id_seq'), array_agg(road_id), array_agg((date - '2000-01-01')::bigint),
           array_agg(hour_bin::bigint), array_agg(count), array_agg(distance), array_agg(duration), array_agg(squares)
    FROM taken GROUP BY date, road_id % 16;

    SELECT max(change_id) INTO last_change_id FROM (
        SELECT change_id, sum(pg_column_size(count)) OVER (ORDER BY change_id) - pg_column_size(count) AS bytes_before
        FROM retrace._cube_queue) AS queued
    WHERE bytes_before < most_bytes;
    FOR summed IN SELECT * FROM retrace._summed_changes(last_change_id) LOOP  -- none if it is NULL
        PERFORM retrace._add_to_cells(
            CASE WHEN summed.weekly THEN 'retrace._cube_weekly' ELSE 'retrace._cube_daily' END::regclass,
            CASE WHEN summed.weekly THEN 'day' ELSE 'date' END,
            format('SELECT $1[i], %s $1[i + 1]::integer, $1[i + 2]::integer, $1[i + 3], $1[i + 4], $1[i + 5], $1[i + 6]
                    FROM (SELECT generate_series(1, cardinality($1), 7) AS i) AS places',
                   CASE WHEN NOT summed.weekly THEN 'date ''2000-01-01'' +' END),
            retrace._int8s(summed.cells), all_new => is_first);
    END LOOP;
    DELETE FROM retrace._cube_queue WHERE change_id <= last_change_id;
    RETURN NOT EXISTS (SELECT FROM retrace._cube_queue);
END $$;

-- Only its owner may refresh a materialized view. Without merge joins, doing so concurrently takes quadratic time.
CREATE OR REPLACE FUNCTION retrace._refresh_tdc() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET work_mem = '128MB'
SET enable_mergejoin = on AS $$
BEGIN
    REFRESH MATERIALIZED VIEW CONCURRENTLY retrace.tdc;
    UPDATE retrace._state SET learned_token = gen_random_uuid();
END $$;

-- Every track with its lot. The tracks with the lowest lots are a sample that does not depend on the order of learning.
CREATE OR REPLACE VIEW retrace._lots AS
SELECT hashtextextended(vehicle_id, date_part('epoch', started_at)::bigint) AS lot, fixes, track, route FROM retrace._track_bytes;

-- Fits on the lowest lots of `lots`, a relation like _lots. NULL if it has no trips.
CREATE OR REPLACE FUNCTION retrace._fit_model(lots regclass) RETURNS bytea LANGUAGE plpython3u STABLE STRICT AS $$
from pg_retrace.server import refresh
return refresh.fit_model(lots)
$$;

CREATE OR REPLACE FUNCTION retrace._store_model(model bytea, fixes bigint, handed_back boolean DEFAULT false) RETURNS void
LANGUAGE sql SET search_path FROM CURRENT AS $$
    DELETE FROM retrace._fitted;
    INSERT INTO retrace._fitted (model, fixes, handed_back) SELECT model, fixes, handed_back WHERE model IS NOT NULL;
    UPDATE retrace._state SET learned_token = gen_random_uuid();
$$;

-- Builds the files that backends share, so that the first reader need not.
CREATE OR REPLACE FUNCTION retrace._warm() RETURNS void LANGUAGE plpython3u STABLE AS $$
from pg_retrace.server import refresh
refresh.warm()
$$;

CREATE OR REPLACE FUNCTION retrace._fit_is_due() RETURNS boolean LANGUAGE sql STABLE
RETURN coalesce(
    (SELECT outdated OR NOT handed_back AND (changed_fixes * 10 >= fixes OR NOT EXISTS (SELECT FROM retrace._track_bytes)) FROM retrace._fitted),
    EXISTS (SELECT FROM retrace._track_bytes));

CREATE OR REPLACE FUNCTION retrace._plan_chores() RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF retrace._cube_is_behind() THEN
        INSERT INTO retrace._chores VALUES ('fold'), ('tdc'), ('warm') ON CONFLICT DO NOTHING;
    END IF;
    INSERT INTO retrace._chores SELECT 'link' WHERE EXISTS (SELECT FROM retrace._unlinked) ON CONFLICT DO NOTHING;
    IF retrace._fit_is_due() THEN
        INSERT INTO retrace._chores VALUES ('fit'), ('warm') ON CONFLICT DO NOTHING;
    END IF;
END $$;

-- Returns false if there was nothing left to claim.
CREATE OR REPLACE FUNCTION retrace._do_chore() RETURNS boolean
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    claimed retrace._chores;
    is_done boolean := true;
BEGIN
    SELECT * INTO claimed FROM retrace._chores AS this
    WHERE NOT EXISTS (SELECT FROM retrace._chores AS first
                      WHERE (first.chore, this.chore) IN (('fold', 'tdc'), ('tdc', 'warm'), ('fit', 'warm')))
    ORDER BY chore LIMIT 1 FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    CASE claimed.chore
        WHEN 'fit' THEN PERFORM retrace._store_model(retrace._fit_model('retrace._lots'), (SELECT sum(fixes) FROM retrace._track_bytes));
        WHEN 'fold' THEN is_done := retrace._fold_some();
        WHEN 'link' THEN PERFORM retrace._link();
        WHEN 'tdc' THEN PERFORM retrace._refresh_tdc();
        WHEN 'warm' THEN PERFORM retrace._warm();
    END CASE;
    DELETE FROM retrace._chores WHERE chore = claimed.chore AND is_done;
    RETURN true;
END $$;

-- For when the backlog has grown. They are planned again once it is gone.
CREATE OR REPLACE FUNCTION retrace._postpone_chores() RETURNS void
LANGUAGE sql SET search_path FROM CURRENT AS $$
    DELETE FROM retrace._chores WHERE chore IN ('fit', 'fold', 'link');
$$;

-- Does all the chores in the caller's transaction, which has locked out the batches.
CREATE OR REPLACE FUNCTION retrace._publish() RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM retrace._plan_chores();
    WHILE retrace._do_chore() LOOP END LOOP;
@plain_errors@
END $$;
