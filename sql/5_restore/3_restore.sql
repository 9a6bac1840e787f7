-- Restored rows leave Python as batches of columns. `_rows` turns a batch into rows; it and the public
-- functions are plain SQL, which the planner inlines, so columns that a query leaves out cost next to nothing.

CREATE OR REPLACE FUNCTION retrace._unpack(p retrace._packed_rows) RETURNS SETOF retrace._batch LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT p.vehicles, p.starts, p.srid, string_to_array(p.sources, ','), retrace._int8s(p.code),
           retrace._int8s(p.ordinal), retrace._int8s(p.fix_id), retrace._int8s(p.road_id),
           retrace._timestamps(p.ts), retrace._float8s(p.x), retrace._float8s(p.y), retrace._float8s(p.z),
           retrace._float8s(p.m), retrace._float8s(p.speed_kmh), retrace._float8s(p.heading_deg),
           retrace._float8s(p.radius_m), retrace._float8s(p.rejected_x), retrace._float8s(p.rejected_y),
           retrace._float8s(p.rejected_speed_kmh);
END;

-- NaN stands for a coordinate that the point does not have.
CREATE OR REPLACE FUNCTION retrace._point(x float8, y float8, z float8, m float8, srid int) RETURNS geometry
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN z = 'NaN' THEN CASE WHEN m = 'NaN' THEN ST_Point(x, y, srid) ELSE ST_PointM(x, y, m, srid) END
            WHEN m = 'NaN' THEN ST_PointZ(x, y, z, srid)
            ELSE ST_PointZM(x, y, z, m, srid) END;

-- `code` is put together in pg_retrace.server.row_codes. A subscript costs far less than an unnest, and nothing if unused.
CREATE OR REPLACE FUNCTION retrace._rows(b retrace._batch)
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
    FROM unnest(b.vehicles, b.starts, b.starts[2:]) AS listed (vehicle, low, high),
         LATERAL (SELECT generate_series(low + 1, high) AS i) AS places;  -- naming `b` in here would copy all of it
END;

CREATE OR REPLACE FUNCTION retrace._python_restore_query(query text, every_s float8, method text, model text)
RETURNS SETOF retrace._packed_rows LANGUAGE plpython3u STABLE AS $$
from pg_retrace.server import restore
return restore.from_query(query, every_s, method, model)
$$;

-- Sets no search_path, because the user's query must run under the caller's.
CREATE OR REPLACE FUNCTION retrace._query_batches(query text, every interval, method text, model text)
RETURNS SETOF retrace._batch LANGUAGE plpgsql STABLE ROWS 10
SET jit = off SET work_mem = '64MB' SET cursor_tuple_fraction = 1 AS $$
BEGIN
    IF query IS NULL THEN
        PERFORM retrace._raise('22004', 'the query is NULL', 'Pass a SELECT that gives vehicle_id, ts and geom.');
    END IF;
    RETURN QUERY
    SELECT batch.*
    FROM retrace._python_restore_query(query, pg_catalog.date_part('epoch', every), method, model) AS packed,
         retrace._unpack(packed) AS batch;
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
    SELECT r.* FROM retrace._query_batches(query, every, method, model) AS batch, retrace._rows(batch) AS r;
END;
COMMENT ON FUNCTION retrace.restore IS
'Restores the missing and wrong positions and speeds of many vehicles. The query gives vehicle_id, ts, geom and, '
'if it has them, speed_kmh, heading_deg and an integer fix_id; NULL is a missing value. A row comes back for every '
'row in, by vehicle and time. `every` adds rows on a regular clock inside trips. `method` is ''htb_kf'' (the '
'default) or ''tgain'', for which `model` names the model.';
