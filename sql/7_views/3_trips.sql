-- What single vehicles did. Only retrace_admin can read these views, unless they are granted to others.

-- The longitude and latitude of the first fix, then of the last.
CREATE OR REPLACE FUNCTION retrace._track_ends(track bytea) RETURNS float8[] LANGUAGE plpython3u STABLE STRICT COST 1000 AS $$
from pg_retrace.server import trips
return trips.ends(track)
$$;

CREATE OR REPLACE FUNCTION retrace._python_trip_path(tracks bytea[], routes bytea[], ends float8[]) RETURNS bytea
LANGUAGE plpython3u STABLE STRICT AS $$
from pg_retrace.server import trips
return trips.path(tracks, routes, ends)
$$;

-- Its cost has the planner apply every other filter first.
CREATE OR REPLACE FUNCTION retrace._trip_path(
    tracks bytea[], routes bytea[], started_at timestamptz, ended_at timestamptz, origin point, destination point) RETURNS geometry
LANGUAGE plpgsql STABLE COST 10000 SET search_path FROM CURRENT AS $$
BEGIN
    RETURN ST_GeomFromWKB(retrace._python_trip_path(tracks, routes, ARRAY[
        date_part('epoch', started_at), date_part('epoch', ended_at), origin[0], destination[0], origin[1], destination[1]]), 4326);
@plain_errors@
END $$;

-- A trip is its first leg and the sums of all. The date is the unit's, so that a filter on it need not read every trip.
CREATE OR REPLACE VIEW retrace._whole_trips AS
SELECT trip_id, (SELECT name FROM retrace.sources WHERE source_id = head.source_id) AS source, head.vehicle_id, date, started_at, legs.*,
       started_at AT TIME ZONE (SELECT timezone FROM retrace.settings) AS local_start,
       legs.ended_at AT TIME ZONE (SELECT timezone FROM retrace.settings) AS local_end,
       date_part('epoch', legs.ended_at - started_at) AS duration_s, trip_key, origin, track
FROM retrace._trips AS head JOIN retrace._units USING (unit_id), LATERAL (
    SELECT max(ended_at) AS ended_at, sum(metres ORDER BY started_at) AS metres, sum(bridged_metres ORDER BY started_at) AS bridged_metres,
           sum(stops)::integer AS stops, sum(stopped_s ORDER BY started_at) AS stopped_s, sum(fixes)::integer AS fixes,
           (array_agg(destination ORDER BY started_at DESC))[1] AS destination
    FROM retrace._trips WHERE coalesce(head_id, trip_id) = head.trip_id) AS legs
WHERE is_trip AND head_id IS NULL;

-- OFFSET keeps the four coordinates to one call, and to none if a query leaves them out.
CREATE OR REPLACE VIEW retrace.trips AS
SELECT trip_id, source, vehicle_id, date, started_at, ended_at, local_start, local_end, duration_s,
       metres, 3.6 * metres / nullif(duration_s, 0) AS speed_kmh, stops, stopped_s, fixes,
       coalesce(origin[0], ends[1]) AS start_lon, coalesce(origin[1], ends[2]) AS start_lat,
       coalesce(destination[0], ends[3]) AS end_lon, coalesce(destination[1], ends[4]) AS end_lat, trip_key, bridged_metres
FROM retrace._whole_trips, LATERAL (SELECT retrace._track_ends(track) OFFSET 0) AS trip (ends);

COMMENT ON VIEW retrace.trips IS
'A row for each trip. Parking ends a trip, and so does a silence over `max_gap`; midnight does not. Where the source has trip keys, those cut the trips instead. The key is `trip_id`. Filters on it, `vehicle_id`, `date` and `started_at` use indexes. This is personal data: `retrace_reader` cannot read it.';
COMMENT ON COLUMN retrace.trips.date IS 'The local date of its start.';
COMMENT ON COLUMN retrace.trips.speed_kmh IS '`metres` over `duration_s`, stops included.';
COMMENT ON COLUMN retrace.trips.start_lon IS 'The longitude at `started_at`.';
COMMENT ON COLUMN retrace.trips.start_lat IS 'Its latitude.';
COMMENT ON COLUMN retrace.trips.end_lon IS 'The longitude at `ended_at`.';
COMMENT ON COLUMN retrace.trips.end_lat IS 'Its latitude.';
COMMENT ON COLUMN retrace.trips.trip_key IS 'The source''s own key for it, as text.';
COMMENT ON COLUMN retrace.trips.bridged_metres IS 'The part of `metres` between fixes that are over two minutes apart.';

-- Here too, OFFSET makes it one call a trip, however often a query names the line.
CREATE OR REPLACE VIEW retrace.trip_paths AS
SELECT trip_id, source, vehicle_id, date, started_at, ended_at, local_start, local_end, metres, geom
FROM retrace._whole_trips AS trip, LATERAL (
    SELECT (SELECT retrace._trip_path(array_agg(stored.track ORDER BY stored.started_at), array_agg(coalesce(stored.route, '') ORDER BY stored.started_at),
                                      trip.started_at, trip.ended_at, origin, destination)
            FROM (SELECT DISTINCT unit_id, coalesce(track_nth, -trip_id) AS nth FROM retrace._trips WHERE coalesce(head_id, trip_id) = trip.trip_id) AS leg,
                 LATERAL (SELECT * FROM retrace._track_bytes WHERE (unit_id, nth) = (leg.unit_id, leg.nth) OFFSET 0) AS stored
    )::geometry(LineStringM, 4326) OFFSET 0) AS path (geom)
WHERE ended_at > started_at;

COMMENT ON VIEW retrace.trip_paths IS
'Each trip of more than one fix as a PostGIS trajectory. The line is computed as it is read, so filter by `trip_id`, `vehicle_id`, `date` or `started_at`. This is personal data: `retrace_reader` cannot read it.';
COMMENT ON COLUMN retrace.trip_paths.date IS 'The local date of its start.';
COMMENT ON COLUMN retrace.trip_paths.geom IS 'Along the roads, and through the fixes where it is off them. M is seconds since 1970.';

-- The parts of no length, at the ends of tracks, show only if a silence joins them.
CREATE OR REPLACE VIEW retrace.stops AS
SELECT stop_id, (SELECT name FROM retrace.sources WHERE source_id = head.source_id) AS source, head.vehicle_id,
       (SELECT coalesce(head_id, trip_id) FROM retrace._trips WHERE trip_id = leg_id AND is_trip AND (duration_s < 300 OR rest.parts = 0)) AS trip_id,
       arrived_at, whole.departed_at, duration_s, duration_s >= 300 AS parked,
       NOT (rest.is_seen OR NOT inferred AND head.departed_at > arrived_at) AS inferred,
       ST_Point(place[0], place[1], 4326)::geometry(Point, 4326) AS geom
FROM retrace._stops AS head,
     LATERAL (SELECT count(*) FILTER (WHERE opens = 1) AS parts, max(departed_at) AS departed_at,
                     coalesce(bool_or(NOT inferred AND departed_at > arrived_at), false) AS is_seen
              FROM retrace._stops WHERE head_id = head.stop_id) AS rest,
     LATERAL (SELECT greatest(head.departed_at, rest.departed_at)) AS whole (departed_at),
     LATERAL (SELECT date_part('epoch', whole.departed_at - arrived_at)) AS lasting (duration_s)
WHERE head_id IS NULL AND duration_s > 29.99;

COMMENT ON VIEW retrace.stops IS
'A row for each time that a vehicle stood for 30 seconds or more. The key is `stop_id`, which lasts while `arrived_at` does. Filters on it, `vehicle_id` and `arrived_at` use indexes. This is personal data: `retrace_reader` cannot read it.';
COMMENT ON COLUMN retrace.stops.trip_id IS 'The trip that it interrupts. NULL between trips.';
COMMENT ON COLUMN retrace.stops.departed_at IS 'When it drove on, or else when it was last seen.';
COMMENT ON COLUMN retrace.stops.duration_s IS 'From `arrived_at` to `departed_at`.';
COMMENT ON COLUMN retrace.stops.parked IS 'True from five minutes on.';
COMMENT ON COLUMN retrace.stops.inferred IS 'True if no fixes show it, and it is inferred from a silence.';

CREATE OR REPLACE VIEW retrace.vehicle_days AS
SELECT unit_id AS id, (SELECT name FROM retrace.sources WHERE source_id = unit.source_id) AS source, vehicle_id COLLATE "default", date,
       started_at AT TIME ZONE (SELECT timezone FROM retrace.settings) AS local_start,
       ended_at AT TIME ZONE (SELECT timezone FROM retrace.settings) AS local_end, trips, metres, driving_s,
       coalesce(stood.stops, legs.stops) AS stops, coalesce(stood.stopped_s, legs.stopped_s) AS stopped_s, legs.fixes
FROM retrace._units AS unit, LATERAL (
    SELECT min(started_at) AS started_at, max(ended_at) AS ended_at, count(*) FILTER (WHERE is_trip AND head_id IS NULL) AS trips,
           sum(metres ORDER BY started_at) AS metres, sum(date_part('epoch', ended_at - started_at) - stopped_s ORDER BY started_at) AS driving_s,
           sum(stops) AS stops, sum(stopped_s ORDER BY started_at) AS stopped_s, sum(fixes) AS fixes
    FROM retrace._trips WHERE unit_id = unit.unit_id HAVING count(*) > 0) AS legs, LATERAL (
    SELECT nullif(count(*), 0) AS stops, date_part('epoch', sum(lasted)) AS stopped_s FROM (
        SELECT max(departed_at) - min(arrived_at) AS lasted FROM retrace._stops WHERE unit_id = unit.unit_id GROUP BY coalesce(head_id, stop_id)) AS parts
    WHERE lasted > '0') AS stood;

COMMENT ON VIEW retrace.vehicle_days IS
'How far each vehicle drove on each local date, and how long it stood, from the day''s first fix to its last. What goes on over midnight is split there. This is personal data: `retrace_reader` cannot read it.';
COMMENT ON COLUMN retrace.vehicle_days.local_start IS 'The time of the first sound fix in the configured zone, or midnight if the track comes from the day before.';
COMMENT ON COLUMN retrace.vehicle_days.local_end IS 'That of the last, or midnight.';
COMMENT ON COLUMN retrace.vehicle_days.trips IS 'The number of trips that start on it.';
COMMENT ON COLUMN retrace.vehicle_days.driving_s IS 'The time in motion, between trips too.';
COMMENT ON COLUMN retrace.vehicle_days.stops IS 'The number of stops, parking included.';
