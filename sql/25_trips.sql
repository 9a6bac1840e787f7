-- What each vehicle did. These tables are written in bulk, so they have no foreign keys.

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
    track bytea NOT NULL,  -- the sound fixes, for pg_retrace.store.track
    route bytea  -- their match, for pg_retrace.store.route. Without it the trip is matched again when it is needed
);
ALTER TABLE retrace._trips ALTER track SET STORAGE EXTERNAL, ALTER route SET STORAGE EXTERNAL;  -- coordinates hardly compress
CREATE INDEX _trips_unit ON retrace._trips (unit_id);
CREATE INDEX _trips_vehicle ON retrace._trips (vehicle_id, started_at);
CREATE INDEX _trips_started ON retrace._trips (started_at);
SELECT pg_extension_config_dump('retrace._trips', '');
SELECT pg_extension_config_dump('retrace._trips_trip_id_seq', '');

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

CREATE VIEW retrace.traversals AS
SELECT trip_id, ordinal, source_id, vehicle_id, road_id, entered_at, exited_at,
       passage.metres, seconds, 3.6::float8 * passage.metres / nullif(seconds, 0) AS speed_kmh, partial, weight
FROM retrace._traversals AS passage LEFT JOIN retrace._trips USING (trip_id);

COMMENT ON VIEW retrace.traversals IS 'A row for each time that a vehicle passed a road. This is personal data: `retrace_reader` cannot read it.';
COMMENT ON COLUMN retrace.traversals.trip_id IS 'The trip. It gets a new id whenever that vehicle''s day is learned again.';
COMMENT ON COLUMN retrace.traversals.ordinal IS 'The place of this road in the trip, from 1.';
COMMENT ON COLUMN retrace.traversals.metres IS 'The distance driven on this road.';
COMMENT ON COLUMN retrace.traversals.seconds IS 'The time on this road, parked time left out.';
COMMENT ON COLUMN retrace.traversals.speed_kmh IS '`metres` over `seconds`.';
COMMENT ON COLUMN retrace.traversals.partial IS 'True if only a part of the road was driven.';
COMMENT ON COLUMN retrace.traversals.weight IS 'How sure the passage is, from 0 to 1. It counts that much in the cube.';
