-- What single vehicles did. Only retrace_admin can read these views, unless they are granted to others.

-- The longitude and latitude of the first fix, then of the last.
CREATE OR REPLACE FUNCTION retrace._track_ends(track bytea) RETURNS float8[] LANGUAGE plpython3u STABLE STRICT COST 1000 AS $$
from pg_retrace.server import trips
return trips.ends(track)
$$;

CREATE OR REPLACE FUNCTION retrace._python_track_path(track bytea, route bytea) RETURNS bytea LANGUAGE plpython3u STABLE STRICT AS $$
from pg_retrace.server import trips
return trips.path(track, route)
$$;

-- Its cost has the planner apply every other filter first.
CREATE OR REPLACE FUNCTION retrace._track_path(track bytea, route bytea) RETURNS geometry
LANGUAGE plpgsql STABLE STRICT COST 10000 SET search_path FROM CURRENT AS $$
BEGIN
    RETURN ST_GeomFromWKB(retrace._python_track_path(track, route), 4326);
@plain_errors@
END $$;

-- The date is the unit's, so that a filter on it need not read every trip.
CREATE OR REPLACE VIEW retrace._dated_trips AS
SELECT trip_id, unit_id, started_at, ended_at, metres, stopped_s, _trips.source_id, _trips.fixes, stops, _trips.vehicle_id, track,
       date, (SELECT name FROM retrace.sources WHERE source_id = _trips.source_id) AS source,
       started_at AT TIME ZONE (SELECT timezone FROM retrace.settings) AS local_start,
       ended_at AT TIME ZONE (SELECT timezone FROM retrace.settings) AS local_end,
       date_part('epoch', ended_at - started_at) AS duration_s, route
FROM retrace._trips JOIN retrace._units USING (unit_id);

-- OFFSET keeps the four coordinates to one call, and to none if a query leaves them out.
CREATE OR REPLACE VIEW retrace.trips AS
SELECT trip_id, source, vehicle_id, date, started_at, ended_at, local_start, local_end, duration_s,
       metres, 3.6 * metres / nullif(duration_s, 0) AS speed_kmh, stops, stopped_s, fixes,
       ends[1] AS start_lon, ends[2] AS start_lat, ends[3] AS end_lon, ends[4] AS end_lat
FROM retrace._dated_trips, LATERAL (SELECT retrace._track_ends(track) OFFSET 0) AS trip (ends);

COMMENT ON VIEW retrace.trips IS
'A row for each trip. A trip ends at a long silence, and at local midnight. The key is `trip_id`. Filters on it, `vehicle_id`, `date` and `started_at` use indexes. This is personal data: `retrace_reader` cannot read it.';
COMMENT ON COLUMN retrace.trips.speed_kmh IS '`metres` over `duration_s`, stops included.';
COMMENT ON COLUMN retrace.trips.start_lon IS 'The longitude of the first sound fix.';
COMMENT ON COLUMN retrace.trips.start_lat IS 'Its latitude.';
COMMENT ON COLUMN retrace.trips.end_lon IS 'The longitude of the last sound fix.';
COMMENT ON COLUMN retrace.trips.end_lat IS 'Its latitude.';

-- Here too, OFFSET makes it one call a trip, however often a query names the line.
CREATE OR REPLACE VIEW retrace.trip_paths AS
SELECT trip_id, source, vehicle_id, date, started_at, ended_at, local_start, local_end, metres, geom
FROM retrace._dated_trips,
     LATERAL (SELECT retrace._track_path(track, coalesce(route, ''))::geometry(LineStringM, 4326) OFFSET 0) AS path (geom)
WHERE fixes > 1;

COMMENT ON VIEW retrace.trip_paths IS
'Each trip of more than one fix as a PostGIS trajectory. The line is computed as it is read, so filter by `trip_id`, `vehicle_id`, `date` or `started_at`. This is personal data: `retrace_reader` cannot read it.';
COMMENT ON COLUMN retrace.trip_paths.geom IS 'Along the roads, and through the fixes where it is off them. M is seconds since 1970.';

CREATE OR REPLACE VIEW retrace.vehicle_days AS
SELECT unit_id AS id, source, vehicle_id, date, min(local_start) AS local_start, max(local_end) AS local_end,
       count(*) AS trips, sum(metres) AS metres, sum(duration_s) - sum(stopped_s) AS driving_s,
       sum(stops) AS stops, sum(stopped_s) AS stopped_s, sum(fixes) AS fixes
FROM retrace._dated_trips GROUP BY unit_id, source, vehicle_id, date;

COMMENT ON VIEW retrace.vehicle_days IS
'How far each vehicle drove on each local date, and how often it stopped: the sums of `trips`. This is personal data: `retrace_reader` cannot read it.';
COMMENT ON COLUMN retrace.vehicle_days.trips IS 'The number of trips.';
COMMENT ON COLUMN retrace.vehicle_days.driving_s IS 'The time within trips, less `stopped_s`.';
