-- What an administrator looks at.

CREATE OR REPLACE VIEW retrace.status AS
SELECT started_at, finished_at,
       coalesce(finished_at >= started_at, false) AND backlog.vehicle_days = 0 AND noted.changes = 0
           AND _refresh.roads_token IS NOT DISTINCT FROM _state.roads_token
           AND NOT EXISTS (SELECT FROM retrace._uncopied) AND failures.error IS NULL AS up_to_date,
       (backlog.fixes + noted.fixes)::bigint AS backlog_fixes,
       backlog.vehicle_days + noted.vehicle_days AS backlog_vehicle_days,
       (SELECT fitted_at FROM retrace._fitted) AS fitted_at,
       failures.error
FROM retrace._refresh, retrace._state,
     (SELECT count(*), coalesce(sum(backlog), 0) FROM retrace._units WHERE backlog IS NOT NULL) AS backlog (vehicle_days, fixes),
     (SELECT count(*), count(DISTINCT (source_id, vehicle_id, date)) FILTER (WHERE date IS NOT NULL), coalesce(sum(abs(fixes)), 0)
      FROM retrace._changes) AS noted (changes, vehicle_days, fixes),
     LATERAL (SELECT nullif(concat_ws(E'\n', _refresh.error, string_agg(name || ': ' || sources.error, E'\n' ORDER BY source_id)), '')
              FROM retrace.sources) AS failures (error);

COMMENT ON VIEW retrace.status IS 'One row on the last refresh and on what waits for the next.';
COMMENT ON COLUMN retrace.status.started_at IS 'When the last refresh began. If that is after `finished_at`, it is running or was interrupted.';
COMMENT ON COLUMN retrace.status.finished_at IS 'When a refresh last came to its end.';
COMMENT ON COLUMN retrace.status.up_to_date IS 'True if the last refresh ended without error and no change has been noted since.';
COMMENT ON COLUMN retrace.status.backlog_fixes IS 'About how many fixes are waiting. A new source counts once a refresh has begun.';
COMMENT ON COLUMN retrace.status.backlog_vehicle_days IS 'About how many days of single vehicles are waiting.';
COMMENT ON COLUMN retrace.status.fitted_at IS 'When the pace profiles, turn odds and corrections were last fitted.';
COMMENT ON COLUMN retrace.status.error IS 'What stopped the last refresh, and the sources that it had to skip.';

CREATE OR REPLACE VIEW retrace.quality AS
SELECT source_id, name AS source, reason, fixes, fixes::float8 / sum(fixes) OVER (PARTITION BY source_id, name) AS share
FROM retrace.sources, LATERAL (
    SELECT reason, sum(fixes)::bigint FROM (
        SELECT key, value::bigint FROM retrace._units, jsonb_each(verdicts) WHERE source_id = sources.source_id
        UNION ALL VALUES ('no_vehicle', fixes_without_vehicle), ('no_time', fixes_without_time)
    ) AS verdicts (reason, fixes) GROUP BY reason
) AS counted (reason, fixes)
WHERE fixes > 0;

COMMENT ON VIEW retrace.quality IS 'For each source, how many fixes were learned from and why the others were not. Every fix counts once, but those of forgotten vehicles not at all.';
COMMENT ON COLUMN retrace.quality.reason IS '`learned`, or what kept these fixes out of the cube.';
COMMENT ON COLUMN retrace.quality.share IS 'Of the source''s fixes, from 0 to 1.';
