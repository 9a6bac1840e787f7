CREATE TABLE retrace._refresh (
    started_at timestamptz,
    finished_at timestamptz,
    error text,
    roads_token uuid  -- of the roads in _surveyed_roads
);
INSERT INTO retrace._refresh DEFAULT VALUES;

-- The roads that the units were learned on, or are queued for.
CREATE TABLE retrace._surveyed_roads (road_id bigint, fingerprint bigint, extent box, PRIMARY KEY (road_id, fingerprint));
SELECT pg_extension_config_dump('retrace._surveyed_roads', '');

-- Unlogged, because a unit whose row is lost in a crash is just packed again.
CREATE UNLOGGED TABLE retrace._packed (
    unit_id bigint PRIMARY KEY,
    fixes bigint NOT NULL,
    fingerprint bytea NOT NULL,
    refusal text,  -- why none of its fixes are learned
    columns bytea,  -- retrace._bytes of their number, all times, longitudes, latitudes and, if there are any, each of the readings
    trip_keys text[]
);
ALTER TABLE retrace._packed ALTER columns SET STORAGE EXTERNAL;

-- One of the units that `_extract` is given. Without `columns` it is archived.
CREATE TYPE retrace._unit_input AS (start_s float8, end_s float8, columns bytea, tracks bytea[], keyed_legs float8[]);

-- The vehicles whose legs and stops are yet to be linked, from some time on.
CREATE TABLE retrace._unlinked (source_id integer NOT NULL, vehicle_id text NOT NULL, since timestamptz NOT NULL);
SELECT pg_extension_config_dump('retrace._unlinked', '');

CREATE TABLE retrace._chores (
    chore text PRIMARY KEY CHECK (chore IN ('fit', 'fold', 'link', 'tdc', 'warm'))
);

CREATE TABLE retrace.restored_copies (
    source_id integer PRIMARY KEY,
    copy regclass,
    every interval,
    method text,
    fix_id name,
    name text
);
SELECT pg_extension_config_dump('retrace.restored_copies', $$WHERE false UNION ALL
    SELECT (jsonb_populate_record(kept, jsonb_build_object('copy', NULL, 'name', coalesce(
        (pg_identify_object('pg_class'::regclass, copy, 0)).identity, name)))).* FROM retrace.restored_copies AS kept$$);

CREATE TABLE retrace._uncopied (
    uncopied_id bigserial PRIMARY KEY,
    source_id integer NOT NULL,
    vehicle_id text NOT NULL,
    date date NOT NULL,
    fixes bigint NOT NULL,
    since timestamptz NOT NULL DEFAULT '-infinity',  -- no earlier fix has changed; infinity if only trips have
    UNIQUE (source_id, vehicle_id, date)
);
SELECT pg_extension_config_dump('retrace._uncopied', '');
SELECT pg_extension_config_dump('retrace._uncopied_uncopied_id_seq', '');
