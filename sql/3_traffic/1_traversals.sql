-- The stored tracks and traversals, put together.

CREATE OR REPLACE VIEW retrace._track_bytes AS
SELECT source_id, vehicle_id, unit_id, date, started_at, ended_at, stored.fixes, track, route, nth
FROM (SELECT unit_id, started_at, ended_at, fixes, coalesce(track, (
                 SELECT string_agg(bytes, '' ORDER BY place) FROM retrace._track_chunks WHERE (unit_id, nth) = (_tracks.unit_id, _tracks.nth))) AS track,
             route, nth::bigint
      FROM retrace._tracks
      UNION ALL
      SELECT unit_id, started_at, ended_at, fixes, track, route, -trip_id FROM retrace._trips WHERE track IS NOT NULL) AS stored
JOIN retrace._units USING (unit_id);

CREATE OR REPLACE VIEW retrace.traversals AS
SELECT coalesce(head_id, trip_id) AS trip_id, earlier_traversals + ordinal AS ordinal, source_id, vehicle_id, road_id, entered_at, exited_at,
       passage.metres, seconds, 3.6::float8 * passage.metres / nullif(seconds, 0) AS speed_kmh, partial, weight
FROM retrace._traversals AS passage JOIN retrace._trips USING (trip_id);

COMMENT ON VIEW retrace.traversals IS 'A row for each time that a vehicle passed a road. This is personal data: `retrace_reader` cannot read it.';
COMMENT ON COLUMN retrace.traversals.trip_id IS 'The trip. Driving between trips, as of a taxi without a fare, has an id that is not in `trips`.';
COMMENT ON COLUMN retrace.traversals.ordinal IS 'The place of this road in the trip, from 1.';
COMMENT ON COLUMN retrace.traversals.metres IS 'The distance driven on this road.';
COMMENT ON COLUMN retrace.traversals.seconds IS 'The time on this road, parked time left out.';
COMMENT ON COLUMN retrace.traversals.speed_kmh IS '`metres` over `seconds`.';
COMMENT ON COLUMN retrace.traversals.partial IS 'True if only a part of the road was driven.';
COMMENT ON COLUMN retrace.traversals.weight IS 'How sure the passage is, from 0 to 1. It counts that much in the cube. 0 if its speed is not credible, or was not measured.';
