CREATE OR REPLACE FUNCTION retrace.tgain_impute(
    ts timestamptz[], geom geometry[], speed_kmh float8[] DEFAULT NULL, heading_deg float8[] DEFAULT NULL,
    model text DEFAULT 'default')
RETURNS SETOF retrace.restored_fix LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM retrace._restore_arrays(ts, geom, speed_kmh, heading_deg, 'tgain', model);
END;
COMMENT ON FUNCTION retrace.tgain_impute IS
'Restores one trajectory, in which NULL is a missing value, with a neural network that needs no roads. '
'A row comes back for each element, in time order. `model` is a name from `tgain_models`.';
