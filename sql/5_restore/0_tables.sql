CREATE TYPE retrace._packed_rows AS (
    vehicles bytea[], starts int[], srid int, sources text, code bytea, ordinal bytea, fix_id bytea,
    road_id bytea, ts bytea, x bytea, y bytea, z bytea, m bytea, speed_kmh bytea, heading_deg bytea,
    radius_m bytea, rejected_x bytea, rejected_y bytea, rejected_speed_kmh bytea);

CREATE TYPE retrace.restored_fix AS (
    ordinal bigint, ts timestamptz, geom geometry, speed_kmh float8, heading_deg float8, road_id bigint,
    position_source text, speed_source text, radius_m float8, rejected_geom geometry, rejected_speed_kmh float8);

CREATE TYPE retrace.matched_road AS (
    ordinal bigint, trip_id int, road_id bigint, osm_way_id bigint, osm_node_ids bigint[], source bigint,
    target bigint, name text, bus_only boolean, entered_at timestamptz, exited_at timestamptz, metres float8, speed_kmh float8,
    partial boolean, confidence float8, break_before text, geom geometry);

CREATE TYPE retrace.judged_fix AS (
    ordinal bigint, ts timestamptz, trip_id int, position_verdict text, speed_verdict text);

CREATE TYPE retrace.score AS (
    task text, method text, fixes bigint, mean_m float8, median_m float8, p90_m float8, within_radius float8,
    speed_mae_kmh float8);
