-- The columns that several of the analysts' views share. One that already has a comment keeps it.

DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        WITH family (family, views) AS (VALUES
            ('road', '{road_speeds, road_speeds_daily, road_coverage, road_congestion}'::name[]),
            ('trip', '{trips, trip_paths, vehicle_days, stops}')),
        shared (family, attname, comment) AS (VALUES
            ('road', 'id', 'A key made of the road and the time.'),
            ('road', 'road_id', 'The directed segment, in `roads`.'),
            ('road', 'name', 'The street''s name, or else its number.'),
            ('road', 'class', 'OpenStreetMap''s highway tag.'),
            ('road', 'speed_limit_kmh', 'The posted limit, NULL if unknown.'),
            ('road', 'length_m', 'The length of the road.'),
            ('road', 'date', 'The local date.'),
            ('road', 'day', 'The ISO weekday: 1 is Monday.'),
            ('road', 'day_name', 'Mon to Sun.'),
            ('road', 'hour_bin', 'Bins since local midnight, from 0. With the default bin, it is the hour.'),
            ('road', 'local_time', 'When the bin begins, in the configured zone.'),
            ('road', 'count', 'The number of traversals.'),
            ('road', 'speed_kmh', 'Distance over time, parked time left out.'),
            ('road', 'speed_stddev_kmh', 'The spread of the traversals'' speeds. NULL for a single traversal.'),
            ('road', 'travel_time_s', 'The time that the whole road takes at this speed.'),
            ('road', 'free_flow_kmh', 'The 85th percentile of the road''s speeds over the hour bins of the week.'),
            ('road', 'metres', 'The weighted distance. The speed of several rows is 3.6 * sum(metres) / sum(seconds).'),
            ('road', 'seconds', 'The weighted time.'),
            ('road', 'geom', 'The centre line, drawn in the direction of travel.'),
            ('trip', 'id', 'A key for the source, vehicle and date.'),
            ('trip', 'trip_id', 'Joins to `traversals`, `stops` and a restored copy. It lasts while the trip''s start does.'),
            ('trip', 'source', 'The table that the fixes came from.'),
            ('trip', 'vehicle_id', 'The source''s vehicle, as text.'),
            ('trip', 'date', 'The local date.'),
            ('trip', 'started_at', 'When the vehicle left its parking, or else the time of the first sound fix.'),
            ('trip', 'ended_at', 'When it parked, or else the time of the last sound fix.'),
            ('trip', 'local_start', '`started_at` in the configured zone.'),
            ('trip', 'local_end', '`ended_at` in the configured zone.'),
            ('trip', 'duration_s', 'From `started_at` to `ended_at`.'),
            ('trip', 'metres', 'The distance driven, along the roads where they are known. Spikes and jitter while parked add nothing.'),
            ('trip', 'stops', 'How often the vehicle stood for 30 seconds or more within a trip.'),
            ('trip', 'stopped_s', 'The time spent in those stops.'),
            ('trip', 'fixes', 'The number of sound fixes.'))
        SELECT format('COMMENT ON COLUMN retrace.%I.%I IS %L', relname, attname, comment)
        FROM family JOIN shared USING (family)
        JOIN pg_class ON relname = ANY (views) AND relnamespace = 'retrace'::regnamespace
        JOIN pg_attribute USING (attname)
        WHERE attrelid = pg_class.oid AND col_description(attrelid, attnum) IS NULL
    LOOP
        EXECUTE command;
    END LOOP;
END $$;
