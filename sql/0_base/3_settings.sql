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
       timezone IS NOT NULL AS timezone_is_set
FROM (SELECT) AS one_row LEFT JOIN retrace._settings ON true;

COMMENT ON VIEW retrace.settings IS 'The settings in force, in one row. Change them with `configure`.';
COMMENT ON COLUMN retrace.settings.timezone IS 'The zone of dates, weekdays and hour bins, and of source timestamps that have none.';
COMMENT ON COLUMN retrace.settings.bin IS 'The length of an hour bin.';
COMMENT ON COLUMN retrace.settings.timezone_is_set IS 'False while the zone is UTC only for want of another.';

-- Makes casts between timestamps and dates use the cube's zone. The caller has a `SET timezone` clause,
-- which gives the session its own zone back on return.
CREATE OR REPLACE FUNCTION retrace._use_local_time() RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    RETURN pg_catalog.set_config('timezone', timezone, true) FROM retrace.settings;
END $$;
