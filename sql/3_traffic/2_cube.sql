-- The trajectory data cube. Its sums are integers, in millionths, so that taking a traversal out
-- undoes putting it in, exactly and in any order. Each is weighted by how sure the traversal is.

CREATE OR REPLACE FUNCTION retrace._cube_is_behind() RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM retrace._cube_changes) OR EXISTS (SELECT FROM retrace._cube_queue);

CREATE OR REPLACE FUNCTION retrace._cube_loaded() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM retrace._cube_weekly WHERE (road_id, day) = (0, 0);
    REFRESH MATERIALIZED VIEW retrace.tdc;
    UPDATE retrace._state SET learned_token = gen_random_uuid();
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER loaded AFTER INSERT ON retrace._cube_weekly
FOR EACH ROW WHEN (NEW.day = 0) EXECUTE FUNCTION retrace._cube_loaded();

CREATE OR REPLACE VIEW retrace.tdc_daily AS
SELECT road_id, date, hour_bin, count,
       3.6 * distance::float8 / duration AS speed_kmh,
       retrace._speed_stddev_kmh(count, distance, duration, squares) AS speed_stddev_kmh,
       distance::float8 / 1e6 AS metres,
       duration::float8 / 1e6 AS seconds
FROM retrace._cube_daily;

COMMENT ON VIEW retrace.tdc_daily IS 'What traffic was on each road, local date and hour bin. A traversal is filed under its entry time. Cells that nobody drove have no row.';
COMMENT ON COLUMN retrace.tdc_daily.hour_bin IS 'Bins since local midnight, from 0.';
COMMENT ON COLUMN retrace.tdc_daily.count IS 'The number of traversals.';
COMMENT ON COLUMN retrace.tdc_daily.speed_kmh IS 'Distance over time.';
COMMENT ON COLUMN retrace.tdc_daily.speed_stddev_kmh IS 'The spread of the traversals'' speeds, weighted by their time. NULL for a single traversal.';
COMMENT ON COLUMN retrace.tdc_daily.metres IS 'The weighted distance. To merge cells, divide the sum of `metres` by the sum of `seconds`.';
COMMENT ON COLUMN retrace.tdc_daily.seconds IS 'The weighted time.';

COMMENT ON MATERIALIZED VIEW retrace.tdc IS 'The trajectory data cube: `tdc_daily` with its dates merged by weekday. `refresh` keeps it up to date.';
COMMENT ON COLUMN retrace.tdc.day IS 'The ISO weekday in the configured zone: 1 is Monday.';
COMMENT ON COLUMN retrace.tdc.hour_bin IS 'Bins since local midnight, from 0.';
COMMENT ON COLUMN retrace.tdc.count IS 'The number of traversals.';
COMMENT ON COLUMN retrace.tdc.speed_kmh IS 'Distance over time.';
COMMENT ON COLUMN retrace.tdc.speed_stddev_kmh IS 'The spread of the traversals'' speeds, weighted by their time. NULL for a single traversal.';
COMMENT ON COLUMN retrace.tdc.metres IS 'The weighted distance.';
COMMENT ON COLUMN retrace.tdc.seconds IS 'The weighted time.';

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
