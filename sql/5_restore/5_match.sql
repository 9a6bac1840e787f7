CREATE OR REPLACE FUNCTION retrace._python_match(
    ts bytea, points bytea, speed_kmh bytea, heading_deg bytea,
    OUT breaks text[], OUT trip bytea, OUT road_id bytea, OUT entered_at bytea, OUT exited_at bytea,
    OUT metres bytea, OUT seconds bytea, OUT partial bytea, OUT confidence bytea, OUT break_before bytea)
LANGUAGE plpython3u STABLE AS $$
from pg_retrace.server import trajectory
return trajectory.match_roads(ts, points, speed_kmh, heading_deg)
$$;

COMMENT ON TYPE retrace.matched_road IS
'A road that a trajectory passed. `metres` were driven on it, and `speed_kmh` leaves parked time out. `partial` '
'marks a road seen only in part. `confidence` falls from 1 as the fixes around it grow sparse, and is halved '
'where another route ties. `break_before` is NULL if the road joins the one before, or else ''silence'', '
'''off_road'' or ''disconnected''. `geom` is the whole road.';

CREATE OR REPLACE FUNCTION retrace.match(
    ts timestamptz[], geom geometry[], speed_kmh float8[] DEFAULT NULL, heading_deg float8[] DEFAULT NULL)
RETURNS SETOF retrace.matched_road LANGUAGE plpgsql STABLE ROWS 100
SET jit = off SET plan_cache_mode = force_generic_plan SET search_path FROM CURRENT AS $$
BEGIN
    RETURN QUERY
    SELECT p.ordinal, nullif(p.trip, 0)::int, p.road_id, r.osm_way_id, r.osm_node_ids, r.source, r.target, r.name, r.bus_only,
           p.entered_at, p.exited_at, p.metres, 3.6 * p.metres / nullif(p.seconds, 0), p.partial = 1,
           p.confidence, m.breaks[p.break_before], ST_Transform(r.geom, given_in.srid)
    FROM retrace._pack_arrays($1, $2, $3, $4) AS given,
         retrace._python_match(given.ts, given.points, given.speed_kmh, given.heading_deg) AS m,
         unnest(retrace._int8s(m.trip), retrace._int8s(m.road_id), retrace._timestamps(m.entered_at),
                retrace._timestamps(m.exited_at), retrace._float8s(m.metres), retrace._float8s(m.seconds),
                retrace._int8s(m.partial), retrace._float8s(m.confidence), retrace._int8s(m.break_before))
             WITH ORDINALITY
             AS p (trip, road_id, entered_at, exited_at, metres, seconds, partial, confidence, break_before, ordinal),
         LATERAL (SELECT * FROM retrace.roads WHERE road_id = p.road_id OFFSET 0) AS r,
         (SELECT (SELECT ST_SRID(point) FROM unnest($2) AS point WHERE ST_SRID(point) > 0 AND NOT ST_IsEmpty(point) LIMIT 1)) AS given_in (srid)
    ORDER BY p.ordinal;
@plain_errors@
END $$;
COMMENT ON FUNCTION retrace.match IS 'The roads that one trajectory took, in order: a row for each road passed.';
