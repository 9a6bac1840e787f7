-- Coordinates are millionths of a degree, each counted from the vertex before. A cell is four integers:
-- its bin of the week, its count, and its speed and weighted time in tenths. Both compress well.
SELECT road_id::text AS id, name, class, speed_limit_kmh AS "limit", round(length_m) AS metres,
       round(free_flow_kmh::numeric, 1)::float8 AS "freeFlow",
       ARRAY(SELECT unnest(ARRAY[x - lag(x, 1, 0) OVER along, y - lag(y, 1, 0) OVER along])
             FROM (SELECT path, (ST_X(vertex.geom) * 1e6)::integer AS x, (ST_Y(vertex.geom) * 1e6)::integer AS y
                   FROM ST_DumpPoints(road.geom) AS vertex) AS vertices
             WINDOW along AS (ORDER BY path)) AS steps,
       ARRAY(SELECT unnest(ARRAY[(day - 1) * %(bins)s + hour_bin, count, round(speed_kmh * 10), ceil(seconds * 10)]::bigint[])
             FROM retrace.tdc WHERE road_id = road.road_id) AS cells
FROM retrace.road_coverage AS road WHERE geom && ST_MakeEnvelope(%(west)s, %(south)s, %(east)s, %(north)s, 4326) ORDER BY road_id
