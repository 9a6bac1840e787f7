-- The forms of `restore` for one trajectory and for one value.

COMMENT ON TYPE retrace.restored_fix IS
'A row of a restored trajectory. `ordinal` is its place in the arrays. The sources say ''observed'', how a missing '
'value was restored, or why a reported one was replaced. The true position lies within `radius_m` nine times in ten.';

CREATE OR REPLACE FUNCTION retrace._python_restore_arrays(
    ts bytea, points bytea, speed_kmh bytea, heading_deg bytea, method text, model text)
RETURNS SETOF retrace._packed_rows LANGUAGE plpython3u STABLE ROWS 1 AS $$
from pg_retrace.server import restore
return restore.from_arrays(ts, points, speed_kmh, heading_deg, method, model)
$$;

-- Not inlined: the plan of its query is kept, and making one costs more than restoring a short trajectory.
CREATE OR REPLACE FUNCTION retrace._restore_arrays(
    ts timestamptz[], geom geometry[], speed_kmh float8[], heading_deg float8[], method text, model text)
RETURNS SETOF retrace.restored_fix LANGUAGE plpgsql STABLE ROWS 100
SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT r.ordinal, r.ts, r.geom, r.speed_kmh, r.heading_deg, r.road_id, r.position_source, r.speed_source,
           r.radius_m, r.rejected_geom, r.rejected_speed_kmh
    FROM retrace._pack_arrays($1, $2, $3, $4) AS given,
         retrace._python_restore_arrays(given.ts, given.points, given.speed_kmh, given.heading_deg, method, model) AS batch,
         retrace._rows(batch) AS r;
@plain_errors@
END $$;

CREATE OR REPLACE FUNCTION retrace.htb_kf(
    ts timestamptz[], geom geometry[], speed_kmh float8[] DEFAULT NULL, heading_deg float8[] DEFAULT NULL)
RETURNS SETOF retrace.restored_fix LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM retrace._restore_arrays(ts, geom, speed_kmh, heading_deg, 'htb_kf', NULL);
END;
COMMENT ON FUNCTION retrace.htb_kf(timestamptz[], geometry[], float8[], float8[]) IS
'Restores one trajectory, in which NULL is a missing value, from the roads, the cube and a Kalman smoother. '
'A row comes back for each element, in time order.';

CREATE OR REPLACE FUNCTION retrace.htb_restore_position(
    ts timestamptz[], geom geometry[], speed_kmh float8[] DEFAULT NULL, heading_deg float8[] DEFAULT NULL)
RETURNS SETOF retrace.restored_fix LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM retrace.htb_kf(ts, geom, speed_kmh, heading_deg);
END;
COMMENT ON FUNCTION retrace.htb_restore_position(timestamptz[], geometry[], float8[], float8[]) IS
'HTB-p: restores the positions of one trajectory, with its known speeds as evidence. Positions and speeds are '
'found together, so the rows are those of htb_kf.';

CREATE OR REPLACE FUNCTION retrace.htb_restore_velocity(
    ts timestamptz[], geom geometry[], speed_kmh float8[] DEFAULT NULL, heading_deg float8[] DEFAULT NULL)
RETURNS SETOF retrace.restored_fix LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM retrace.htb_kf(ts, geom, speed_kmh, heading_deg);
END;
COMMENT ON FUNCTION retrace.htb_restore_velocity(timestamptz[], geometry[], float8[], float8[]) IS
'HTB-v: restores the speeds of one trajectory, from its movement and the cube. Positions and speeds are found '
'together, so the rows are those of htb_kf.';

CREATE OR REPLACE FUNCTION retrace.htb_kf(
    before_geom geometry, before_ts timestamptz, after_geom geometry, after_ts timestamptz, ts timestamptz,
    heading_deg float8 DEFAULT NULL)
RETURNS retrace.restored_fix LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT r FROM retrace.htb_kf(ARRAY[before_ts, after_ts, $5], ARRAY[before_geom, after_geom, NULL],
                                         NULL, ARRAY[NULL, NULL, $6]) AS r
            WHERE r.ordinal = 3);
END $$;
COMMENT ON FUNCTION retrace.htb_kf(geometry, timestamptz, geometry, timestamptz, timestamptz, float8) IS
'The position and speed at `ts`, between two known fixes up to 2 hours apart. `heading_deg` is the heading at `ts`.';

CREATE OR REPLACE FUNCTION retrace.htb_restore_position(
    before_geom geometry, before_ts timestamptz, after_geom geometry, after_ts timestamptz, ts timestamptz,
    heading_deg float8 DEFAULT NULL)
RETURNS geometry LANGUAGE sql STABLE
RETURN (retrace.htb_kf(before_geom, before_ts, after_geom, after_ts, ts, heading_deg)).geom;
COMMENT ON FUNCTION retrace.htb_restore_position(geometry, timestamptz, geometry, timestamptz, timestamptz, float8) IS
'The position at `ts`, between two known fixes up to 2 hours apart, for use beside lag() and lead(). '
'NULL if either is missing or they are further apart.';

CREATE OR REPLACE FUNCTION retrace._python_speed_at(
    roads_token text, learned_token text, lon float8, lat float8, t float8, heading_deg float8)
RETURNS float8 LANGUAGE plpython3u STABLE STRICT AS $$
from pg_retrace.server import lookup
return lookup.speed_at(roads_token, learned_token, lon, lat, t, heading_deg)
$$;

CREATE OR REPLACE FUNCTION retrace.htb_restore_velocity(geom geometry, ts timestamptz, heading_deg float8 DEFAULT NULL)
RETURNS float8 LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
DECLARE
    state retrace._state;
BEGIN
    IF geom IS NULL OR ts IS NULL OR NOT isfinite(ts) THEN
        RETURN NULL;
    ELSIF GeometryType(geom) NOT LIKE 'POINT%' THEN
        PERFORM retrace._raise('22023', 'a geometry is not a point', 'Pass one point a fix.');
    ELSIF ST_SRID(geom) = 0 THEN
        PERFORM retrace._raise('22023', 'a point has no SRID', 'For longitude and latitude, use ST_SetSRID(geom, 4326).');
    ELSIF ST_SRID(geom) <> 4326 THEN
        geom := ST_GeomFromWKB(retrace._transform(ST_AsBinary(geom), ST_SRID(geom), 4326));
    END IF;
    SELECT * INTO state FROM retrace._state;
    RETURN retrace._python_speed_at(state.roads_token::text, state.learned_token::text, ST_X(geom), ST_Y(geom),
                                    date_part('epoch', ts), CASE WHEN heading_deg BETWEEN 0 AND 360 THEN heading_deg ELSE 'NaN' END);
@plain_errors@
END $$;
COMMENT ON FUNCTION retrace.htb_restore_velocity(geometry, timestamptz, float8) IS
'The cube''s speed in km/h on the road nearest to a point, at that weekday and hour. Without a heading both '
'directions are pooled. NULL if no road lies within 80 m.';
