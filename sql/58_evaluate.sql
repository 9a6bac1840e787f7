CREATE TYPE retrace.score AS (
    task text, method text, fixes bigint, mean_m float8, median_m float8, p90_m float8, within_radius float8,
    speed_mae_kmh float8);
COMMENT ON TYPE retrace.score IS
'How far a method''s answers lay from the hidden fixes. The tasks hide 30 % of the fixes (both30), all but one in '
'60 or 120 s (every60, every120), or one stretch of 240 s (outage240). `within_radius` should be near 0.9.';

CREATE FUNCTION retrace._python_evaluate(query text) RETURNS SETOF retrace.score LANGUAGE plpython3u STABLE AS $$
from pg_retrace.server import evaluate
return evaluate.scores(query)
$$;

CREATE FUNCTION retrace.evaluate(query text DEFAULT NULL) RETURNS SETOF retrace.score
LANGUAGE plpgsql STABLE ROWS 12 SET jit = off AS $$
DECLARE
    hint text;
BEGIN
    RETURN QUERY SELECT * FROM retrace._python_evaluate(query);
EXCEPTION WHEN OTHERS OR query_canceled THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    PERFORM retrace._raise(SQLSTATE, SQLERRM, hint);
END $$;
COMMENT ON FUNCTION retrace.evaluate IS
'Hides known fixes, restores them, and scores htb_kf beside interpolation and a Kalman smoother. Without a query it '
'learns anew, in memory, from the earlier trips and tests on the latest fifth, which needs the role retrace_admin. '
'A query, as for `restore`, should give fixes that were not learned from; its first 200,000 rows are used.';
