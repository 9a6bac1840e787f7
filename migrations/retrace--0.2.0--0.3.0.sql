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
    retrace._digest, retrace.add_source;
DROP PROCEDURE retrace._commit_if_allowed;

DROP FUNCTION retrace._type_names, retrace._python_evaluate, retrace._python_track_path;
ALTER FUNCTION retrace._track_path SET SCHEMA _retrace_former;
ALTER FUNCTION retrace._query_batches SET SCHEMA _retrace_former;
ALTER TYPE retrace._batch SET SCHEMA _retrace_former;
DROP TYPE retrace._packed_rows CASCADE;
CREATE TYPE retrace._packed_rows AS (
    vehicles bytea[], starts int[], srid int, sources text, code bytea, ordinal bytea, fix_id bytea,
    road_id bytea, ts bytea, x bytea, y bytea, z bytea, m bytea, speed_kmh bytea, heading_deg bytea,
    radius_m bytea, rejected_x bytea, rejected_y bytea, rejected_speed_kmh bytea);
