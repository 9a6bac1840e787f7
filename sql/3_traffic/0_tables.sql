-- What each vehicle did. These tables are written in bulk, so they have no foreign keys.

-- Legs: a trip's part in one unit, or what lies between two trips. A trip has the id of its first leg.
CREATE TABLE retrace._trips (
    trip_id bigserial PRIMARY KEY,
    unit_id bigint NOT NULL,
    started_at timestamptz NOT NULL,
    ended_at timestamptz NOT NULL,
    metres float8 NOT NULL,
    stopped_s float8 NOT NULL,
    source_id integer NOT NULL,
    fixes integer NOT NULL,
    stops integer NOT NULL,
    vehicle_id text NOT NULL,
    track bytea,  -- this and the next: only as version 0.2.0 stored them, until the unit is learned again
    route bytea,
    is_trip boolean NOT NULL DEFAULT true,
    trip_key text,  -- empty between the user's own trips
    track_nth integer,
    bridged_metres float8 NOT NULL DEFAULT 0,
    traversals integer NOT NULL DEFAULT 0,
    origin point,
    destination point,
    head_id bigint,  -- the trip's first leg, if that is another
    earlier_traversals integer NOT NULL DEFAULT 0  -- in the legs before this one
);
ALTER TABLE retrace._trips ALTER track SET STORAGE EXTERNAL, ALTER route SET STORAGE EXTERNAL;  -- coordinates hardly compress
CREATE INDEX _trips_unit ON retrace._trips (unit_id);
CREATE INDEX _trips_vehicle ON retrace._trips (vehicle_id, started_at);
CREATE INDEX _trips_started ON retrace._trips (started_at);
CREATE INDEX _trips_whole ON retrace._trips (coalesce(head_id, trip_id));
CREATE INDEX _trips_with_track ON retrace._trips (unit_id) WHERE track IS NOT NULL;
SELECT pg_extension_config_dump('retrace._trips', '');
SELECT pg_extension_config_dump('retrace._trips_trip_id_seq', '');

-- The sound fixes, and their match, for pg_retrace.store. Without a route the track is matched again when it is needed.
CREATE TABLE retrace._tracks (
    unit_id bigint,
    nth integer,
    started_at timestamptz NOT NULL,
    ended_at timestamptz NOT NULL,
    fixes integer NOT NULL,
    track bytea,  -- NULL while it grows. It then lies in _track_chunks, where a new fix rewrites only the last
    route bytea,
    PRIMARY KEY (unit_id, nth)
);
ALTER TABLE retrace._tracks ALTER track SET STORAGE EXTERNAL, ALTER route SET STORAGE EXTERNAL;
CREATE INDEX _tracks_growing ON retrace._tracks (unit_id) WHERE track IS NULL;
SELECT pg_extension_config_dump('retrace._tracks', '');

CREATE TABLE retrace._track_chunks (unit_id bigint, nth integer, place integer, bytes bytea NOT NULL, PRIMARY KEY (unit_id, nth, place));
SELECT pg_extension_config_dump('retrace._track_chunks', '');

-- A stop's part in one track and unit. A stop has the id of its first part.
CREATE TABLE retrace._stops (
    stop_id bigserial PRIMARY KEY,
    unit_id bigint NOT NULL,
    leg_id bigint NOT NULL,
    arrived_at timestamptz NOT NULL,
    departed_at timestamptz NOT NULL,
    place point NOT NULL,
    source_id integer NOT NULL,
    opens smallint NOT NULL,  -- this and the next: 1 at an end of its track, 2 at midnight, or else 0
    closes smallint NOT NULL,
    inferred boolean NOT NULL,
    vehicle_id text NOT NULL,
    head_id bigint  -- the first part, if that is another
);
CREATE INDEX _stops_unit ON retrace._stops (unit_id);
CREATE INDEX _stops_vehicle ON retrace._stops (vehicle_id, arrived_at);
CREATE INDEX _stops_arrived ON retrace._stops USING brin (arrived_at) WITH (pages_per_range = 32);
CREATE INDEX _stops_head ON retrace._stops (head_id) WHERE head_id IS NOT NULL;
SELECT pg_extension_config_dump('retrace._stops', '');
SELECT pg_extension_config_dump('retrace._stops_stop_id_seq', '');

CREATE TABLE retrace._traversals (
    trip_id bigint NOT NULL,
    road_id bigint NOT NULL,
    entered_at timestamptz NOT NULL,
    exited_at timestamptz NOT NULL,
    ordinal integer NOT NULL,
    metres real NOT NULL,
    seconds real NOT NULL,
    weight real NOT NULL,
    partial boolean NOT NULL
);
CREATE INDEX _traversals_trip ON retrace._traversals (trip_id);
CREATE INDEX _traversals_road ON retrace._traversals (road_id);
CREATE INDEX _traversals_time ON retrace._traversals USING brin (entered_at) WITH (pages_per_range = 32);  -- they are added date by date
SELECT pg_extension_config_dump('retrace._traversals', '');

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
-- A dump ends this table with a row for day 0, whose arrival has `tdc` filled. Registering `tdc` itself would break pg_upgrade.
SELECT pg_extension_config_dump('retrace._cube_weekly', 'WHERE day > 0 UNION ALL SELECT 0, 0, 0, 0, 0, 1, 0');

-- Signed sums that are not in the two tables yet. Those of the shards come a cell to a row.
CREATE TABLE retrace._cube_changes (LIKE retrace._cube_daily);
SELECT pg_extension_config_dump('retrace._cube_changes', '');

-- Those of up to 200 trips share a row. Batches only append here, so they never wait for each other.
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

CREATE FUNCTION retrace._speed_stddev_kmh(count bigint, distance float8, duration float8, squares float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN count > 1 THEN 3.6 * sqrt(greatest(squares / duration - (distance / duration) * (distance / duration), 0)) END;

CREATE MATERIALIZED VIEW retrace.tdc AS
SELECT road_id, day, hour_bin, count,
       3.6 * distance::float8 / duration AS speed_kmh,
       retrace._speed_stddev_kmh(count, distance, duration, squares) AS speed_stddev_kmh,
       distance::float8 / 1e6 AS metres,
       duration::float8 / 1e6 AS seconds
FROM retrace._cube_weekly ORDER BY road_id, day, hour_bin;  -- a concurrent refresh sorts these rows three times
CREATE UNIQUE INDEX tdc_cell ON retrace.tdc (road_id, day, hour_bin);
CREATE INDEX tdc_time ON retrace.tdc (day, hour_bin);  -- for the map of one hour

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
