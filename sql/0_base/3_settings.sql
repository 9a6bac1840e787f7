-- The clock that the cube is filed by. `configure` changes it.

-- AT TIME ZONE takes these names of zones for abbreviations, which have no summer time and vary with a setting.
-- Each gives way to the zone that the tz database links it to.
CREATE OR REPLACE FUNCTION retrace._unambiguous_zone(zone text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE zone WHEN 'CET' THEN 'Europe/Brussels' WHEN 'MET' THEN 'Europe/Brussels' WHEN 'EET' THEN 'Europe/Athens'
                 WHEN 'WET' THEN 'Europe/Lisbon' WHEN 'EST' THEN 'America/Panama' WHEN 'MST' THEN 'America/Phoenix'
                 WHEN 'HST' THEN 'Pacific/Honolulu' ELSE zone END;

CREATE OR REPLACE VIEW retrace.settings AS
SELECT coalesce(retrace._unambiguous_zone(timezone), 'UTC') AS timezone,
       coalesce(bin, '60 min') AS bin,
       timezone IS NOT NULL AS timezone_is_set,
       coalesce(max_gap, '2 h') AS max_gap
FROM (SELECT) AS one_row LEFT JOIN retrace._settings ON true;

COMMENT ON VIEW retrace.settings IS 'The settings in force, in one row. Change them with `configure`.';
COMMENT ON COLUMN retrace.settings.timezone IS 'The zone of dates, weekdays and hour bins, and of source timestamps that have none.';
COMMENT ON COLUMN retrace.settings.bin IS 'The length of an hour bin.';
COMMENT ON COLUMN retrace.settings.timezone_is_set IS 'False while the zone is UTC only for want of another.';
COMMENT ON COLUMN retrace.settings.max_gap IS 'The longest silence that is bridged.';

-- Makes casts between timestamps and dates use the cube's zone. The caller has a `SET timezone` clause,
-- which gives the session its own zone back on return.
CREATE OR REPLACE FUNCTION retrace._use_local_time() RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    RETURN pg_catalog.set_config('timezone', timezone, true) FROM retrace.settings;
END $$;

-- The first instant of a date. Where clocks go back at midnight, a cast alone gives the second one. Call it in local time.
CREATE OR REPLACE FUNCTION retrace._midnight(day date) RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE
RETURN day::timestamptz - CASE WHEN (day::timestamptz - interval '1 h')::date = day THEN interval '1 h' ELSE '0' END;

-- How far into the days beside it a unit is read: past the longest silence, and then enough to tell a parking.
CREATE OR REPLACE FUNCTION retrace._context() RETURNS interval LANGUAGE sql STABLE
RETURN (SELECT max_gap + interval '15 min' FROM retrace.settings);

-- The name as the server spells it, and fit for any use.
CREATE OR REPLACE FUNCTION retrace._known_zone(zone text) RETURNS text LANGUAGE plpgsql STABLE STRICT SET search_path FROM CURRENT AS $$
DECLARE
    known CONSTANT text := (SELECT retrace._unambiguous_zone(name) FROM pg_timezone_names WHERE lower(name) = lower(zone) LIMIT 1);
BEGIN
    IF known IS NULL THEN
        RAISE '"%" is not the name of a time zone', zone USING ERRCODE = 'invalid_parameter_value',
        HINT = 'Give a name from pg_timezone_names, such as ''Europe/Berlin''.';
    END IF;
    RETURN known;
END $$;
