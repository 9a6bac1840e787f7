-- A tick is kept only where the reported rows are farther apart than the ticks.
WITH restored AS (
    SELECT *, min(ts) FILTER (WHERE ordinal IS NOT NULL) OVER (trip ORDER BY ts DESC)
              - max(ts) FILTER (WHERE ordinal IS NOT NULL) OVER (trip ORDER BY ts) AS silence
    FROM retrace.restore(%(query)s, every => make_interval(secs => %(every)s))
    WHERE trip_id IS NOT NULL AND geom IS NOT NULL WINDOW trip AS (PARTITION BY vehicle_id, trip_id)),
numbered AS (
    SELECT *, dense_rank() OVER (ORDER BY trip_id, vehicle_id) AS trip,
           row_number() OVER (PARTITION BY vehicle_id, trip_id ORDER BY ts) AS place
    FROM restored WHERE silence <= interval '0' OR silence > make_interval(secs => %(every)s))
SELECT trip, vehicle_id AS vehicle, to_char(ts, 'YYYY-MM-DD HH24:MI:SS') AS time, date_part('epoch', ts) AS t,
       round(ST_X(point)::numeric, 6)::float8 AS lon, round(ST_Y(point)::numeric, 6)::float8 AS lat,
       round(speed_kmh) AS kmh, round(radius_m) AS radius, position_source AS position, speed_source AS speed,
       CASE WHEN usable THEN ST_X(rejected) END AS "rejectedLon", CASE WHEN usable THEN ST_Y(rejected) END AS "rejectedLat"
FROM numbered, retrace._in_degrees(geom) AS point,
     retrace._in_degrees(CASE WHEN position_source <> 'invalid' THEN rejected_geom END) AS rejected,
     LATERAL (SELECT abs(ST_X(rejected)) <= 360 AND abs(ST_Y(rejected)) <= 90) AS checked (usable)
WHERE trip <= %(count)s AND place <= %(rows)s AND point IS NOT NULL
ORDER BY trip, place
