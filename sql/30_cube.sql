-- The trajectory data cube. Its sums are integers, in millionths, so that taking a traversal out
-- undoes putting it in, exactly and in any order. Each is weighted by how sure the traversal is.

CREATE TABLE retrace._cube_daily (
    road_id bigint NOT NULL,
    date date NOT NULL,
    hour_bin integer NOT NULL,
    count bigint NOT NULL,
    distance bigint NOT NULL,  -- metres
    duration bigint NOT NULL,  -- seconds
    squares bigint NOT NULL,  -- seconds times (m/s) squared, for the spread
    PRIMARY KEY (road_id, date, hour_bin)
);
CREATE INDEX _cube_daily_date ON retrace._cube_daily USING brin (date) WITH (pages_per_range = 32);  -- cells are added date by date
SELECT pg_extension_config_dump('retrace._cube_daily', '');

-- The same by weekday. Kept by increments too, so that refreshing `tdc` never reads the history.
CREATE TABLE retrace._cube_weekly (
    road_id bigint NOT NULL,
    day integer NOT NULL,
    hour_bin integer NOT NULL,
    count bigint NOT NULL,
    distance bigint NOT NULL,
    duration bigint NOT NULL,
    squares bigint NOT NULL,
    PRIMARY KEY (road_id, day, hour_bin)
);
SELECT pg_extension_config_dump('retrace._cube_weekly', '');

-- Signed sums that are not in the two tables yet. Those of the shards come a cell to a row.
CREATE TABLE retrace._cube_changes (LIKE retrace._cube_daily);
SELECT pg_extension_config_dump('retrace._cube_changes', '');

-- Those of a batch share one row. Batches only append here, so they never wait for each other.
CREATE TABLE retrace._cube_queue (
    change_id bigserial PRIMARY KEY,  -- a traversal is always added under a lower one than it is taken away
    road_id bigint[] NOT NULL,
    day bigint[] NOT NULL,  -- the date, in days from 1 January 2000
    hour_bin bigint[] NOT NULL,
    count bigint[] NOT NULL,
    distance bigint[] NOT NULL,
    duration bigint[] NOT NULL,
    squares bigint[] NOT NULL
);
ALTER TABLE retrace._cube_queue
    ALTER road_id SET STORAGE EXTERNAL, ALTER day SET STORAGE EXTERNAL, ALTER hour_bin SET STORAGE EXTERNAL,
    ALTER count SET STORAGE EXTERNAL, ALTER distance SET STORAGE EXTERNAL, ALTER duration SET STORAGE EXTERNAL,
    ALTER squares SET STORAGE EXTERNAL;  -- compressing them would cost more than all else
SELECT pg_extension_config_dump('retrace._cube_queue', '');
SELECT pg_extension_config_dump('retrace._cube_queue_change_id_seq', '');

CREATE FUNCTION retrace._cube_is_behind() RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM retrace._cube_changes) OR EXISTS (SELECT FROM retrace._cube_queue);

CREATE FUNCTION retrace._speed_stddev_kmh(count bigint, distance float8, duration float8, squares float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN count > 1 THEN 3.6 * sqrt(greatest(squares / duration - (distance / duration) * (distance / duration), 0)) END;

CREATE VIEW retrace.tdc_daily AS
SELECT road_id, date, hour_bin, count,
       3.6 * distance::float8 / duration AS speed_kmh,
       retrace._speed_stddev_kmh(count, distance, duration, squares) AS speed_stddev_kmh,
       distance::float8 / 1e6 AS metres,
       duration::float8 / 1e6 AS seconds
FROM retrace._cube_daily;

CREATE MATERIALIZED VIEW retrace.tdc AS
SELECT road_id, day, hour_bin, count,
       3.6 * distance::float8 / duration AS speed_kmh,
       retrace._speed_stddev_kmh(count, distance, duration, squares) AS speed_stddev_kmh,
       distance::float8 / 1e6 AS metres,
       duration::float8 / 1e6 AS seconds
FROM retrace._cube_weekly ORDER BY road_id, day, hour_bin;  -- a concurrent refresh sorts these rows three times
CREATE UNIQUE INDEX tdc_cell ON retrace.tdc (road_id, day, hour_bin);
SELECT pg_extension_config_dump('retrace.tdc', '');  -- makes pg_dump refresh it after the data is back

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

-- What is fitted on a sample of the trips: pace profiles, turn odds and corrections. No row until there are trips.
CREATE TABLE retrace._fitted (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    model bytea NOT NULL,
    fitted_at timestamptz NOT NULL DEFAULT now(),
    fixes bigint NOT NULL DEFAULT 0,  -- in all trips at that time
    changed_fixes bigint NOT NULL DEFAULT 0,  -- since then
    outdated boolean NOT NULL DEFAULT false,  -- to be fitted again, however little has changed
    handed_back boolean NOT NULL DEFAULT false  -- by a coordinator, which fitted it on all shards
);
ALTER TABLE retrace._fitted ALTER model SET STORAGE EXTERNAL;
SELECT pg_extension_config_dump('retrace._fitted', '');
