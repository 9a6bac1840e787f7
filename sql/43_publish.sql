-- The last step: when no unit is waiting, what was learned is summed up and shown to readers.
-- It is cut into chores, which several refreshes share, and which never overlap with batches.

CREATE TABLE retrace._chores (
    chore text NOT NULL CHECK (chore IN ('fit', 'fold', 'tdc', 'warm')),
    part integer NOT NULL DEFAULT 0,
    PRIMARY KEY (chore, part)
);

CREATE FUNCTION retrace._fold_parts() RETURNS integer LANGUAGE sql IMMUTABLE RETURN 4;

-- Adds signed sums to a table of cells. `key` is its date or day column, and `changes` a query for its columns.
-- The planner is held to the index, so that the cost follows the changes and not the cube.
CREATE FUNCTION retrace._add_to_cells(cells regclass, key name, changes text) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off SET work_mem = '64MB'
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_hashagg = off AS $$
BEGIN
    EXECUTE format($sql$
        MERGE INTO %1$s AS cell
        USING (SELECT road_id, key, hour_bin, _sum(count), _sum(distance), _sum(duration), _sum(squares)
               FROM (%3$s) AS change (road_id, key, hour_bin, count, distance, duration, squares) GROUP BY %4$s
        ) AS change (road_id, key, hour_bin, count, distance, duration, squares)
        ON (cell.road_id, cell.%2$I, cell.hour_bin) = (change.road_id, change.key, change.hour_bin)
        WHEN MATCHED AND cell.count + change.count = 0 THEN DELETE
        WHEN MATCHED AND (change.count, change.distance, change.duration, change.squares) <> (0, 0, 0, 0) THEN
            UPDATE SET count = cell.count + change.count, distance = cell.distance + change.distance,
                       duration = cell.duration + change.duration, squares = cell.squares + change.squares
        WHEN NOT MATCHED AND change.count > 0 THEN
            INSERT VALUES (change.road_id, change.key, change.hour_bin, change.count, change.distance, change.duration, change.squares)$sql$,
        cells, key, changes, CASE key WHEN 'date' THEN '2, 1, 3' ELSE '1, 2, 3' END);  -- the order in which they are stored
END $$;

-- Moves the changes of one share of the roads into the cube.
CREATE FUNCTION retrace._fold(part integer) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off AS $$
DECLARE
    share CONSTANT text := format('FROM retrace._cube_changes WHERE abs(road_id %% %s) = %s', retrace._fold_parts(), part);
BEGIN
    PERFORM retrace._add_to_cells('retrace._cube_daily', 'date', 'SELECT * ' || share);
    PERFORM retrace._add_to_cells('retrace._cube_weekly', 'day',
        'SELECT road_id, date_part(''isodow'', date)::integer, hour_bin, count, distance, duration, squares ' || share);
    EXECUTE 'DELETE ' || share;
END $$;

-- Only its owner may refresh a materialized view.
CREATE FUNCTION retrace._refresh_tdc() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET work_mem = '64MB' AS $$
BEGIN
    REFRESH MATERIALIZED VIEW CONCURRENTLY retrace.tdc;
    UPDATE retrace._state SET learned_token = gen_random_uuid();
END $$;

-- Every trip with its lot. The trips with the lowest lots are a sample that does not depend on the order of learning.
CREATE VIEW retrace._lots AS
SELECT hashtextextended(vehicle_id, date_part('epoch', started_at)::bigint) AS lot, fixes, track FROM retrace._trips;

-- Fits on the lowest lots of `lots`, a relation like _lots. NULL if it has no trips.
CREATE FUNCTION retrace._fit_model(lots regclass) RETURNS bytea LANGUAGE plpython3u STABLE STRICT AS $$
from pg_retrace.server import refresh
return refresh.fit_model(lots)
$$;

CREATE FUNCTION retrace._store_model(model bytea, fixes bigint, handed_back boolean DEFAULT false) RETURNS void
LANGUAGE sql SET search_path FROM CURRENT AS $$
    DELETE FROM retrace._fitted;
    INSERT INTO retrace._fitted (model, fixes, handed_back) SELECT model, fixes, handed_back WHERE model IS NOT NULL;
    UPDATE retrace._state SET learned_token = gen_random_uuid();
$$;

-- Builds the files that backends share, so that the first reader need not.
CREATE FUNCTION retrace._warm() RETURNS void LANGUAGE plpython3u STABLE AS $$
from pg_retrace.server import refresh
refresh.warm()
$$;

CREATE FUNCTION retrace._fit_is_due() RETURNS boolean LANGUAGE sql STABLE
RETURN coalesce(
    (SELECT outdated OR NOT handed_back AND (changed_fixes * 10 >= fixes OR NOT EXISTS (SELECT FROM retrace._trips)) FROM retrace._fitted),
    EXISTS (SELECT FROM retrace._trips));

CREATE FUNCTION retrace._plan_chores() RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF EXISTS (SELECT FROM retrace._cube_changes) THEN
        INSERT INTO retrace._chores
        SELECT 'fold', generate_series(0, retrace._fold_parts() - 1) UNION ALL VALUES ('tdc', 0), ('warm', 0)
        ON CONFLICT DO NOTHING;
    END IF;
    IF retrace._fit_is_due() THEN
        INSERT INTO retrace._chores VALUES ('fit'), ('warm') ON CONFLICT DO NOTHING;
    END IF;
END $$;

-- Returns false if there was nothing left to claim.
CREATE FUNCTION retrace._do_chore() RETURNS boolean
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    claimed retrace._chores;
BEGIN
    SELECT * INTO claimed FROM retrace._chores AS this
    WHERE NOT EXISTS (SELECT FROM retrace._chores AS first
                      WHERE (first.chore, this.chore) IN (('fold', 'tdc'), ('tdc', 'warm'), ('fit', 'warm')))
    ORDER BY chore, part LIMIT 1 FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    CASE claimed.chore
        WHEN 'fit' THEN PERFORM retrace._store_model(retrace._fit_model('retrace._lots'), (SELECT sum(fixes) FROM retrace._trips));
        WHEN 'fold' THEN PERFORM retrace._fold(claimed.part);
        WHEN 'tdc' THEN PERFORM retrace._refresh_tdc();
        WHEN 'warm' THEN PERFORM retrace._warm();
    END CASE;
    DELETE FROM retrace._chores WHERE (chore, part) = (claimed.chore, claimed.part);
    RETURN true;
END $$;

-- For when the backlog has grown. They are planned again once it is gone.
CREATE FUNCTION retrace._postpone_chores() RETURNS void
LANGUAGE sql SET search_path FROM CURRENT AS $$
    DELETE FROM retrace._chores WHERE chore IN ('fit', 'fold');
$$;

-- Does all the chores in the caller's transaction, which has locked out the batches.
CREATE FUNCTION retrace._publish() RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    hint text;
BEGIN
    PERFORM retrace._plan_chores();
    WHILE retrace._do_chore() LOOP END LOOP;
EXCEPTION WHEN OTHERS OR query_canceled THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    PERFORM retrace._raise(SQLSTATE, SQLERRM, hint);
END $$;
