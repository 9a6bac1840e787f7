-- The clock that the cube is filed by. `configure` (46_upkeep.sql) changes it.

-- Empty until configured, so that a dump's row meets no row of the extension's own.
CREATE TABLE retrace._settings (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    timezone text,
    bin interval CHECK (bin BETWEEN '5 min' AND '60 min')
);
SELECT pg_extension_config_dump('retrace._settings', '');

CREATE VIEW retrace.settings AS
SELECT coalesce(timezone, 'UTC') AS timezone,
       coalesce(bin, '60 min') AS bin,
       timezone IS NOT NULL AS timezone_is_set
FROM (SELECT) AS one_row LEFT JOIN retrace._settings ON true;

COMMENT ON VIEW retrace.settings IS 'The settings in force, in one row. Change them with `configure`.';
COMMENT ON COLUMN retrace.settings.timezone IS 'The zone of dates, weekdays and hour bins, and of source timestamps that have none.';
COMMENT ON COLUMN retrace.settings.bin IS 'The length of an hour bin.';
COMMENT ON COLUMN retrace.settings.timezone_is_set IS 'False while the zone is UTC only for want of another.';
