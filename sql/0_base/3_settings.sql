-- The clock that the cube is filed by. `configure` changes it.

CREATE OR REPLACE VIEW retrace.settings AS
SELECT coalesce(timezone, 'UTC') AS timezone,
       coalesce(bin, '60 min') AS bin,
       timezone IS NOT NULL AS timezone_is_set
FROM (SELECT) AS one_row LEFT JOIN retrace._settings ON true;

COMMENT ON VIEW retrace.settings IS 'The settings in force, in one row. Change them with `configure`.';
COMMENT ON COLUMN retrace.settings.timezone IS 'The zone of dates, weekdays and hour bins, and of source timestamps that have none.';
COMMENT ON COLUMN retrace.settings.bin IS 'The length of an hour bin.';
COMMENT ON COLUMN retrace.settings.timezone_is_set IS 'False while the zone is UTC only for want of another.';
