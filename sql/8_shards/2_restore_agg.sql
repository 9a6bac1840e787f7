-- `restore` as an aggregate, which postgres_fdw can push down to the shard that holds a vehicle's rows.

COMMENT ON TYPE retrace.reported_fix IS 'A fix on its way into `restore_agg`. `retrace.fix` makes one.';

-- In PL/pgSQL, so that it is not inlined: postgres_fdw does not send a row constructor.
CREATE OR REPLACE FUNCTION retrace.fix(ts timestamptz, geom geometry, speed_kmh float8 DEFAULT NULL, heading_deg float8 DEFAULT NULL)
RETURNS retrace.reported_fix LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    RETURN (ts, geom, speed_kmh, heading_deg);
END $$;
COMMENT ON FUNCTION retrace.fix IS 'Bundles the values of one fix for `restore_agg`.';

COMMENT ON DOMAIN retrace.restored_fixes IS 'What `restore_agg` returns: an array to `unnest`.';

-- Its real cost is the same in every plan. Charged by the group, it would only count against pushing down.
CREATE OR REPLACE FUNCTION retrace._restore_group(fixes retrace.reported_fix[]) RETURNS retrace.restored_fixes
LANGUAGE plpgsql STABLE STRICT COST 1 AS $$
BEGIN
    RETURN ARRAY(
        SELECT restored
        FROM (SELECT array_agg(ts), array_agg(geom), array_agg(speed_kmh), array_agg(heading_deg) FROM pg_catalog.unnest(fixes))
             AS given (ts, geom, speed_kmh, heading_deg),
             retrace.htb_kf(given.ts, given.geom, given.speed_kmh, given.heading_deg) AS restored);
END $$;

CREATE OR REPLACE AGGREGATE retrace.restore_agg(fix retrace.reported_fix) (
    SFUNC = array_append, STYPE = retrace.reported_fix[], FINALFUNC = retrace._restore_group, SSPACE = 1000000);
COMMENT ON AGGREGATE retrace.restore_agg(retrace.reported_fix) IS
'Restores each group as one vehicle, as `htb_kf` does, and returns an array to `unnest`. `ordinal` is a fix''s place in the input of the aggregate. On a table that is partitioned by vehicle over postgres_fdw, each shard restores its own rows.';
