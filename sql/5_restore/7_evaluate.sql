COMMENT ON TYPE retrace.score IS
'How far a method''s answers lay from the hidden fixes. The tasks hide 30 % of the fixes (both30), all but one in '
'60 or 120 s (every60, every120), or one stretch of 240 s (outage240). `within_radius` should be near 0.9.';

CREATE OR REPLACE FUNCTION retrace._python_evaluate(vehicles refcursor, columns text[]) RETURNS SETOF retrace.score LANGUAGE plpython3u STABLE AS $$
from pg_retrace.server import evaluate
return evaluate.scores(vehicles, columns)
$$;

CREATE OR REPLACE FUNCTION retrace.evaluate(query text DEFAULT NULL) RETURNS SETOF retrace.score
LANGUAGE plpgsql STABLE ROWS 12 SET jit = off AS $$
DECLARE
    vehicles refcursor;
    columns text[];
BEGIN
    IF query IS NOT NULL THEN
        SELECT * INTO vehicles, columns FROM retrace._open_vehicles(query, NULL);
    END IF;
    RETURN QUERY SELECT * FROM retrace._python_evaluate(vehicles, columns);
    IF query IS NOT NULL THEN
        CLOSE vehicles;
    END IF;
@plain_errors@
END $$;
COMMENT ON FUNCTION retrace.evaluate IS
'Hides known fixes, restores them, and scores htb_kf beside interpolation and a Kalman smoother. Without a query it '
'learns anew, in memory, from the earlier trips and tests on the latest fifth, which needs the role retrace_admin. '
'A query, as for `restore`, should give fixes that were not learned from; its first 200,000 rows are used.';
