-- Restored rows leave Python as batches of columns. `_rows` turns a batch into rows; it and the public
-- functions are plain SQL, which the planner inlines, so columns that a query leaves out cost next to nothing.

-- NaN stands for a coordinate that the point does not have.
CREATE OR REPLACE FUNCTION retrace._point(x float8, y float8, z float8, m float8, srid int) RETURNS geometry
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN z = 'NaN' THEN CASE WHEN m = 'NaN' THEN ST_Point(x, y, srid) ELSE ST_PointM(x, y, m, srid) END
            WHEN m = 'NaN' THEN ST_PointZ(x, y, z, srid)
            ELSE ST_PointZM(x, y, z, m, srid) END;

-- `code` is put together in pg_retrace.server.row_codes. A subscript costs far less than an unnest, and nothing if unused.
CREATE OR REPLACE FUNCTION retrace._rows(p retrace._packed_rows)
RETURNS TABLE (
    vehicle_id text, trip_id int, fix_id bigint, ordinal bigint, ts timestamptz, geom geometry,
    speed_kmh float8, heading_deg float8, road_id bigint, position_source text, speed_source text,
    radius_m float8, rejected_geom geometry, rejected_speed_kmh float8)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT vehicle, nullif(b.code[i] >> 32, 0)::int,
           CASE WHEN b.code[i] & (1 << 17) <> 0 THEN b.fix_id[i] END,
           nullif(b.ordinal[i], 0),
           CASE WHEN b.code[i] & (1 << 16) <> 0 THEN b.ts[i] END,
           CASE WHEN b.z IS NOT NULL AND b.code[i] & 255 = 0 THEN retrace._point(b.x[i], b.y[i], b.z[i], b.m[i], b.srid)
                WHEN b.x[i] <> 'NaN' THEN ST_Point(b.x[i], b.y[i], b.srid) END,
           nullif(b.speed_kmh[i], 'NaN'), nullif(b.heading_deg[i], 'NaN'),
           CASE WHEN b.code[i] & (1 << 20) <> 0 THEN b.road_id[i] END,
           b.sources[(b.code[i] & 255) + 1], b.sources[(b.code[i] >> 8 & 255) + 1],
           nullif(b.radius_m[i], 'NaN'),
           CASE WHEN b.code[i] & (1 << 18) <> 0
                THEN retrace._point(b.rejected_x[i], b.rejected_y[i], coalesce(b.z[i], 'NaN'), coalesce(b.m[i], 'NaN'), b.srid) END,
           CASE WHEN b.code[i] & (1 << 19) <> 0 THEN b.rejected_speed_kmh[i] END
    FROM (SELECT p.srid, string_to_array(p.sources, ',') AS sources, retrace._int8s(p.code) AS code, retrace._int8s(p.ordinal) AS ordinal,
                 retrace._int8s(p.fix_id) AS fix_id, retrace._int8s(p.road_id) AS road_id, retrace._timestamps(p.ts) AS ts,
                 retrace._float8s(p.x) AS x, retrace._float8s(p.y) AS y, retrace._float8s(p.z) AS z, retrace._float8s(p.m) AS m,
                 retrace._float8s(p.speed_kmh) AS speed_kmh, retrace._float8s(p.heading_deg) AS heading_deg,
                 retrace._float8s(p.radius_m) AS radius_m, retrace._float8s(p.rejected_x) AS rejected_x,
                 retrace._float8s(p.rejected_y) AS rejected_y, retrace._float8s(p.rejected_speed_kmh) AS rejected_speed_kmh,
                 p.vehicles, p.starts OFFSET 0) AS b,
         LATERAL (SELECT convert_from(name, getdatabaseencoding()) AS vehicle, generate_series(low + 1, high) AS i
                  FROM unnest(b.vehicles, b.starts, b.starts[2:]) AS listed (name, low, high)) AS places
    OFFSET 0;  -- or the subscripts could move above a sort or a join, into which each row would then carry all the arrays
END;

CREATE OR REPLACE FUNCTION retrace._python_restore_query(
    vehicles refcursor, columns text[], every_s float8, method text, model text, is_doubted boolean)
RETURNS SETOF retrace._packed_rows LANGUAGE plpython3u STABLE AS $$
from pg_retrace.server import restore
return restore.from_query(vehicles, columns, every_s, method, model, is_doubted)
$$;

-- A query that `is_doubted` is refused if none of its points makes sense.
CREATE OR REPLACE FUNCTION retrace._query_batches(query text, every interval, method text, model text, is_doubted boolean)
RETURNS SETOF retrace._packed_rows LANGUAGE plpgsql STABLE ROWS 10 SET jit = off SET work_mem = '64MB' AS $$
DECLARE
    vehicles refcursor;
    columns text[];
BEGIN
    SELECT * INTO vehicles, columns FROM retrace._open_vehicles(query, every);
    RETURN QUERY SELECT * FROM retrace._python_restore_query(vehicles, columns, date_part('epoch', every), method, model, is_doubted);
    CLOSE vehicles;
@plain_errors@
END $$;

CREATE OR REPLACE FUNCTION retrace.restore(
    query text, every interval DEFAULT NULL, method text DEFAULT NULL, model text DEFAULT 'default')
RETURNS TABLE (
    vehicle_id text, trip_id int, fix_id bigint, ordinal bigint, ts timestamptz, geom geometry,
    speed_kmh float8, heading_deg float8, road_id bigint, position_source text, speed_source text,
    radius_m float8, rejected_geom geometry, rejected_speed_kmh float8)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT r.* FROM retrace._query_batches(query, every, method, model, true) AS batch, retrace._rows(batch) AS r OFFSET 0;
END;
COMMENT ON FUNCTION retrace.restore IS
'Restores the missing and wrong positions and speeds of many vehicles. The query gives vehicle_id, ts, either geom or lon and lat, and, '
'if it has them, speed_kmh, heading_deg, accuracy_m, trip_key and an integer fix_id; NULL is a missing value. A row comes back for every '
'row in, by vehicle and time. `trip_id` counts each vehicle''s trips from 1, and is NULL between them. `every` adds rows on a regular clock, except in silences over `max_gap`. `method` is ''htb_kf'' (the '
'default) or ''tgain'', for which `model` names the model.';
