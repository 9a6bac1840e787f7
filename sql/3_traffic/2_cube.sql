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
