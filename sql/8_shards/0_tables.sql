-- On a shard: what the coordinator has handed back. It only appends, and the next refresh takes up the latest.
CREATE TABLE retrace._handbacks (
    merged_at timestamptz PRIMARY KEY,
    model bytea,
    timezone text NOT NULL,
    bin interval NOT NULL,
    taken boolean NOT NULL
);
CREATE TABLE retrace._cube_elsewhere (LIKE retrace._cube_weekly, merged_at timestamptz NOT NULL);
SELECT pg_extension_config_dump('retrace._handbacks', '');
SELECT pg_extension_config_dump('retrace._cube_elsewhere', '');

CREATE TYPE retrace.reported_fix AS (ts timestamptz, geom geometry, speed_kmh float8, heading_deg float8);

-- postgres_fdw sends only types that belong to the extension, which a bare array type does not before PostgreSQL 17.
CREATE DOMAIN retrace.restored_fixes AS retrace.restored_fix[];
