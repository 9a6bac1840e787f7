CREATE TABLE retrace.sources (
    source_id serial PRIMARY KEY,
    source regclass UNIQUE,
    name text NOT NULL,
    vehicle name NOT NULL,
    ts name NOT NULL,
    geom name,
    speed_kmh name,
    heading_deg name,
    triggers boolean NOT NULL,
    watched regclass[] NOT NULL DEFAULT '{}',
    layout text,
    archived_before date NOT NULL DEFAULT '-infinity',
    fixes_without_vehicle bigint NOT NULL DEFAULT 0,
    fixes_without_time bigint NOT NULL DEFAULT 0,
    error text,
    error_hint text,
    error_code text,
    accuracy_m name,
    trip_key name,
    lon name,
    lat name,
    timezone text,
    speed_unit text
);
-- A regclass whose table is not in a dump would keep all these rows from loading, so the dump has only the name.
SELECT pg_extension_config_dump('retrace.sources', $$WHERE false UNION ALL
    SELECT (jsonb_populate_record(sources, jsonb_build_object('source', NULL, 'watched', '{}', 'name', coalesce(
        (pg_identify_object('pg_class'::regclass, source, 0)).identity, name)))).* FROM retrace.sources$$);
SELECT pg_extension_config_dump('retrace.sources_source_id_seq', '');

-- The tables that hold a source's rows, as last seen. Not dumped: a restored source is compared with what was learned.
CREATE TABLE retrace._watched (
    relation oid,
    source_id integer,
    dates daterange NOT NULL,  -- that its rows can have
    signature text,  -- see _signature. NULL if the table has yet to be read
    PRIMARY KEY (relation, source_id)
);

-- The unit of work is one vehicle's local day. It is worked out whole whenever a fix of it, or near its
-- midnights, changes, and depends on nothing but those fixes and the roads. That is why increments equal a rebuild.
CREATE TABLE retrace._units (
    unit_id bigserial PRIMARY KEY,
    source_id integer NOT NULL,
    vehicle_id text COLLATE "C" NOT NULL,
    date date NOT NULL,
    fixes bigint NOT NULL DEFAULT 0,  -- as last learned
    backlog bigint,  -- about how many fixes it has now; NULL when it is up to date, 0 if none
    fingerprint bytea,  -- of the fixes as last learned; NULL forces a redo
    extent box,  -- of those fixes, in degrees
    verdicts jsonb,  -- reason -> number of fixes
    changed_since timestamptz,  -- no earlier fix of its backlog has changed
    UNIQUE (source_id, vehicle_id, date)
);
CREATE INDEX _units_backlog ON retrace._units (source_id, date, unit_id) WHERE backlog IS NOT NULL;
CREATE INDEX _units_failed ON retrace._units (source_id) WHERE verdicts ? 'failed';
SELECT pg_extension_config_dump('retrace._units', '');
SELECT pg_extension_config_dump('retrace._units_unit_id_seq', '');

CREATE TABLE retrace.forgotten_vehicles (
    vehicle_id text NOT NULL,
    source_id integer,
    UNIQUE NULLS NOT DISTINCT (vehicle_id, source_id)
);
SELECT pg_extension_config_dump('retrace.forgotten_vehicles', '');

-- Only ever appended to, with no unique index, so that writers never wait for each other or for a refresh.
CREATE TABLE retrace._changes (
    source_id integer,  -- NULL if it is not known: then all sources are read again
    vehicle_id text,
    date date,
    fixes bigint,  -- negative if they went
    timezone text,  -- of the date. If it is not the configured one, or NULL, the whole source is read again
    first_ts timestamptz,  -- this and the next are NULL if not known
    last_ts timestamptz
);
SELECT pg_extension_config_dump('retrace._changes', '');
