-- Counts no further than the limits, so that a refusal is quick.
SELECT (SELECT count(*) FROM (SELECT FROM retrace.roads WHERE geom && ST_MakeEnvelope(%(west)s, %(south)s, %(east)s, %(north)s, 4326) LIMIT %(roads)s + 1) AS counted) AS roads,
       (SELECT count(*) FROM (SELECT FROM retrace.road_speeds WHERE geom && ST_MakeEnvelope(%(west)s, %(south)s, %(east)s, %(north)s, 4326) LIMIT %(cells)s + 1) AS counted) AS cells
