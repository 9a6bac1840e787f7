-- What an administrator looks at.

-- Whether triggers have seen all that happened to a source since it was surveyed. NULL if it can have none.
-- With the owner's rights, so that a grant on `status` is enough to read it.
CREATE OR REPLACE FUNCTION retrace._all_is_noted() RETURNS boolean
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT CASE WHEN bool_or(NOT is_noted) THEN false WHEN count(*) = count(is_noted) THEN true END
    FROM retrace.sources AS registered, LATERAL (
        SELECT retrace._present_table(registered) = source
        UNION ALL
        SELECT CASE WHEN former.relation IS NULL OR present.relation IS NULL THEN false
                    WHEN wanted.triggers IS NOT NULL THEN coalesce(former.signature = present.signature, false) END
        FROM (SELECT * FROM retrace._watched WHERE source_id = registered.source_id) AS former
        FULL JOIN retrace._watched_now(registered) AS present USING (relation)
        LEFT JOIN retrace._tables(registered) AS wanted ON wanted.relation = present.relation) AS tables (is_noted)
$$;

CREATE OR REPLACE VIEW retrace.status AS
SELECT started_at, finished_at,
       coalesce(finished_at >= started_at, false) AND backlog.vehicle_days = 0 AND noted.changes = 0
           AND _refresh.roads_token IS NOT DISTINCT FROM _state.roads_token
           AND NOT EXISTS (SELECT FROM retrace._uncopied) AND failures.error IS NULL AND retrace._all_is_noted() AS up_to_date,
       (backlog.fixes + noted.fixes)::bigint AS backlog_fixes,
       backlog.vehicle_days + noted.vehicle_days AS backlog_vehicle_days,
       (SELECT fitted_at FROM retrace._fitted) AS fitted_at,
       failures.error, failed.vehicle_days AS failed_vehicle_days
FROM retrace._refresh, retrace._state,
     (SELECT count(*), coalesce(sum(backlog), 0) FROM retrace._units WHERE backlog IS NOT NULL) AS backlog (vehicle_days, fixes),
     (SELECT count(*), count(DISTINCT (source_id, vehicle_id, date)) FILTER (WHERE date IS NOT NULL), coalesce(sum(abs(fixes)), 0)
      FROM retrace._changes) AS noted (changes, vehicle_days, fixes),
     (SELECT count(*) FROM retrace._units WHERE verdicts ? 'failed') AS failed (vehicle_days),
     LATERAL (SELECT nullif(concat_ws(E'\n', _refresh.error, string_agg(name || ': ' || sources.error, E'\n' ORDER BY source_id),
                                      'vehicle days that could not be learned: ' || nullif(failed.vehicle_days, 0)), '')
              FROM retrace.sources) AS failures (error);

COMMENT ON VIEW retrace.status IS 'One row on the last refresh and on what waits for the next.';
COMMENT ON COLUMN retrace.status.started_at IS 'When the last refresh began. If that is after `finished_at`, it is running or was interrupted.';
COMMENT ON COLUMN retrace.status.finished_at IS 'When a refresh last came to its end.';
COMMENT ON COLUMN retrace.status.up_to_date IS 'True if the last refresh ended without error, and triggers show that nothing has changed since. NULL if that cannot be known, because a source is a view, a foreign table or was added without triggers.';
COMMENT ON COLUMN retrace.status.backlog_fixes IS 'About how many fixes are waiting. A new source counts once a refresh has begun.';
COMMENT ON COLUMN retrace.status.backlog_vehicle_days IS 'About how many days of single vehicles are waiting.';
COMMENT ON COLUMN retrace.status.fitted_at IS 'When the pace profiles, turn odds and corrections were last fitted.';
COMMENT ON COLUMN retrace.status.error IS 'What stopped the last refresh, and the sources and days that it had to skip.';
COMMENT ON COLUMN retrace.status.failed_vehicle_days IS 'Days of single vehicles on which learning failed. Every refresh tries them again, and warns with the cause.';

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
