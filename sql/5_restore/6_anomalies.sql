CREATE OR REPLACE FUNCTION retrace._python_detect_anomalies(
    ts bytea, points bytea, speed_kmh bytea, heading_deg bytea,
    OUT verdicts text[], OUT trip bytea, OUT on_position bytea, OUT on_speed bytea)
LANGUAGE plpython3u STABLE AS $$
from pg_retrace.server import trajectory
return trajectory.detect_anomalies(ts, points, speed_kmh, heading_deg)
$$;

COMMENT ON TYPE retrace.judged_fix IS
'What the anomaly detector makes of a fix. A verdict is ''observed'', ''missing'', or the reason to reject the value.';

CREATE OR REPLACE FUNCTION retrace.detect_anomalies(
    ts timestamptz[], geom geometry[], speed_kmh float8[] DEFAULT NULL, heading_deg float8[] DEFAULT NULL)
RETURNS SETOF retrace.judged_fix LANGUAGE plpgsql STABLE ROWS 100 SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT f.ordinal, f.ts, nullif(f.trip, 0)::int, j.verdicts[f.on_position + 1], j.verdicts[f.on_speed + 1]
    FROM retrace._pack_arrays($1, $2, $3, $4) AS given,
         retrace._python_detect_anomalies(given.ts, given.points, given.speed_kmh, given.heading_deg) AS j,
         unnest($1, retrace._int8s(j.trip), retrace._int8s(j.on_position), retrace._int8s(j.on_speed))
             WITH ORDINALITY AS f (ts, trip, on_position, on_speed, ordinal);
@plain_errors@
END $$;
COMMENT ON FUNCTION retrace.detect_anomalies IS
'Runs the detector that every method starts with on one trajectory: spikes, jumps, frozen receivers, duplicates '
'and impossible speeds. A row comes back for each element, in the order of the arrays.';
