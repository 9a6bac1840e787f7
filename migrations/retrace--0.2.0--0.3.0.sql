SELECT retrace._lock_out_batches();
CREATE SCHEMA _retrace_former;

ALTER TABLE retrace.sources ALTER source DROP NOT NULL, ADD accuracy_m name, ADD trip_key name;
SELECT pg_extension_config_dump('retrace.sources', $$WHERE false UNION ALL
    SELECT (jsonb_populate_record(sources, jsonb_build_object('source', NULL, 'watched', '{}', 'name', coalesce(
        (pg_identify_object('pg_class'::regclass, source, 0)).identity, name)))).* FROM retrace.sources$$);
ALTER TABLE retrace.restored_copies ALTER copy DROP NOT NULL, ADD name text;
SELECT pg_extension_config_dump('retrace.restored_copies', $$WHERE false UNION ALL
    SELECT (jsonb_populate_record(kept, jsonb_build_object('copy', NULL, 'name', coalesce(
        (pg_identify_object('pg_class'::regclass, copy, 0)).identity, name)))).* FROM retrace.restored_copies AS kept$$);

CREATE TABLE retrace._watched (
    relation oid,
    source_id integer,
    dates daterange NOT NULL,  -- that its rows can have
    signature text,  -- see _signature. NULL if the table has yet to be read
    PRIMARY KEY (relation, source_id)
);
CREATE INDEX _units_failed ON retrace._units (source_id) WHERE verdicts ? 'failed';
ALTER TABLE retrace._surveyed_roads ADD PRIMARY KEY (road_id, fingerprint);
DELETE FROM retrace._packed;  -- archived days are no longer packed

SELECT pg_extension_config_dump('retrace._cube_weekly', 'WHERE day > 0 UNION ALL SELECT 0, 0, 0, 0, 0, 1, 0');
-- ALTER EXTENSION ... DROP and ADD would do this too, but would take users' grants on `tdc` out of later dumps.
UPDATE pg_extension SET (extconfig, extcondition) = (
    SELECT array_agg(dumped), array_agg(condition) FROM unnest(extconfig, extcondition) AS listed (dumped, condition)
    WHERE dumped <> 'retrace.tdc'::regclass)
WHERE extname = 'retrace';

DROP FUNCTION retrace._add_triggers, retrace._drop_spare_triggers, retrace._watch, retrace._pack_tracks, retrace._count_query,
    retrace._digest, retrace.add_source, retrace.configure, retrace._fixes_query, retrace._queue_for_copy, retrace._add_trips, retrace._erase_trips;
DROP PROCEDURE retrace._commit_if_allowed;

DROP FUNCTION retrace._type_names, retrace._python_evaluate, retrace._python_track_path;
ALTER FUNCTION retrace._track_path SET SCHEMA _retrace_former;
ALTER FUNCTION retrace._query_batches SET SCHEMA _retrace_former;
ALTER VIEW retrace._dated_trips SET SCHEMA _retrace_former;
ALTER TYPE retrace._batch SET SCHEMA _retrace_former;
DROP TYPE retrace._packed_rows CASCADE;
CREATE TYPE retrace._packed_rows AS (
    vehicles bytea[], starts int[], srid int, sources text, code bytea, ordinal bytea, fix_id bytea,
    road_id bytea, ts bytea, x bytea, y bytea, z bytea, m bytea, speed_kmh bytea, heading_deg bytea,
    radius_m bytea, rejected_x bytea, rejected_y bytea, rejected_speed_kmh bytea);

ALTER TABLE retrace._settings
    ADD max_gap interval CHECK (max_gap BETWEEN '5 min' AND '12 h');
ALTER TABLE retrace.sources
    ADD lon name,
    ADD lat name,
    ADD timezone text,
    ADD speed_unit text;
ALTER TABLE retrace.sources ALTER geom DROP NOT NULL;
ALTER TABLE retrace._units
    ADD changed_since timestamptz;
ALTER TABLE retrace._changes
    ADD first_ts timestamptz,
    ADD last_ts timestamptz;
ALTER TABLE retrace._trips
    ADD is_trip boolean NOT NULL DEFAULT true,
    ADD trip_key text,
    ADD track_nth integer,
    ADD bridged_metres float8 NOT NULL DEFAULT 0,
    ADD traversals integer NOT NULL DEFAULT 0,
    ADD origin point,
    ADD destination point,
    ADD head_id bigint,
    ADD earlier_traversals integer NOT NULL DEFAULT 0;
ALTER TABLE retrace._trips ALTER track DROP NOT NULL;

CREATE INDEX _trips_whole ON retrace._trips (coalesce(head_id, trip_id));
CREATE INDEX _trips_with_track ON retrace._trips (unit_id) WHERE track IS NOT NULL;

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
ALTER TABLE retrace._packed
    ADD trip_keys text[];
ALTER TABLE retrace._uncopied
    ADD since timestamptz NOT NULL DEFAULT '-infinity';
ALTER TABLE retrace._chores DROP CONSTRAINT _chores_chore_check, ADD CHECK (chore IN ('fit', 'fold', 'link', 'tdc', 'warm'));

CREATE TYPE retrace._unit_input AS (start_s float8, end_s float8, columns bytea, tracks bytea[], keyed_legs float8[]);

CREATE TABLE retrace._unlinked (source_id integer NOT NULL, vehicle_id text NOT NULL, since timestamptz NOT NULL);
SELECT pg_extension_config_dump('retrace._unlinked', '');

DO $$
DECLARE
    command text;
BEGIN
    FOR command IN  -- the comments that views share are set only where there is none
        SELECT format('COMMENT ON COLUMN %s.%I IS NULL', attrelid::regclass, attname) FROM pg_attribute
        WHERE attrelid = ANY ('{retrace.trips, retrace.trip_paths, retrace.vehicle_days}'::regclass[])
    LOOP
        EXECUTE command;
    END LOOP;
END $$;
