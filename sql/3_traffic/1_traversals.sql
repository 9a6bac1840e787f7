-- What each vehicle did. These tables are written in bulk, so they have no foreign keys.

CREATE OR REPLACE VIEW retrace.traversals AS
SELECT trip_id, ordinal, source_id, vehicle_id, road_id, entered_at, exited_at,
       passage.metres, seconds, 3.6::float8 * passage.metres / nullif(seconds, 0) AS speed_kmh, partial, weight
FROM retrace._traversals AS passage LEFT JOIN retrace._trips USING (trip_id);

COMMENT ON VIEW retrace.traversals IS 'A row for each time that a vehicle passed a road. This is personal data: `retrace_reader` cannot read it.';
COMMENT ON COLUMN retrace.traversals.trip_id IS 'The trip. It gets a new id whenever that vehicle''s day is learned again.';
COMMENT ON COLUMN retrace.traversals.ordinal IS 'The place of this road in the trip, from 1.';
COMMENT ON COLUMN retrace.traversals.metres IS 'The distance driven on this road.';
COMMENT ON COLUMN retrace.traversals.seconds IS 'The time on this road, parked time left out.';
COMMENT ON COLUMN retrace.traversals.speed_kmh IS '`metres` over `seconds`.';
COMMENT ON COLUMN retrace.traversals.partial IS 'True if only a part of the road was driven.';
COMMENT ON COLUMN retrace.traversals.weight IS 'How sure the passage is, from 0 to 1. It counts that much in the cube.';
