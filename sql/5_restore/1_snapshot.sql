-- What the Python side reads from the database, in the columns that it wants.

-- Whether another transaction has drawn new tokens, or is doing so. A row's xmax shows that to any snapshot, but lacks
-- the epoch, which is taken from a recent transaction.
CREATE OR REPLACE FUNCTION retrace._tokens_are_outdated() RETURNS boolean LANGUAGE sql STABLE
RETURN (SELECT CASE WHEN updater <> 0 THEN pg_xact_status((recent + (updater - recent)::bit(32)::integer)::text::xid8) END <> 'aborted' IS TRUE
        FROM retrace._state, LATERAL (VALUES (xmax::text::bigint, pg_snapshot_xmax(pg_current_snapshot())::text::bigint)) AS xids (updater, recent));

CREATE OR REPLACE FUNCTION retrace._road_columns(
    OUT road_id bytea, OUT source bytea, OUT target bytea, OUT class text[], OUT limit_kmh bytea,
    OUT metres bytea, OUT vertices bytea, OUT points bytea)
LANGUAGE sql STABLE SET jit = off
BEGIN ATOMIC
    SELECT retrace._bytes(array_agg(r.road_id)), retrace._bytes(array_agg(r.source)), retrace._bytes(array_agg(r.target)),
           array_agg(r.class), retrace._bytes(array_agg(r.speed_limit_kmh::float8)), retrace._bytes(array_agg(r.length_m)),
           retrace._bytes(array_agg(ST_NPoints(r.geom)::int8)),
           string_agg(substr(ST_AsBinary(r.geom, 'NDR'), 10), '')  -- the coordinates, without the header
    FROM (SELECT * FROM retrace.roads WHERE ST_NPoints(geom) > 1 ORDER BY road_id) AS r;
END;

CREATE OR REPLACE FUNCTION retrace._cube_columns(
    OUT road_id bytea, OUT day bytea, OUT hour_bin bytea, OUT passes bytea, OUT metres bytea, OUT seconds bytea)
LANGUAGE sql STABLE SET jit = off
BEGIN ATOMIC
    SELECT retrace._bytes(array_agg(c.road_id)), retrace._bytes(array_agg(c.day::int8)),
           retrace._bytes(array_agg(c.hour_bin::int8)), retrace._bytes(array_agg(c.count::float8)),
           retrace._bytes(array_agg(c.metres::float8)), retrace._bytes(array_agg(c.seconds::float8))
    FROM retrace.tdc AS c;
END;

-- NULL if a point has no place in the target system.
CREATE OR REPLACE FUNCTION retrace._transform(wkb bytea, source int, target int) RETURNS bytea
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM spatial_ref_sys WHERE srid = source) THEN
        PERFORM retrace._raise('22023', format('SRID %s is not in spatial_ref_sys', source),
                               'Label the points with the SRID that they are really in, using ST_SetSRID.');
    END IF;
    RETURN ST_AsBinary(ST_Transform(ST_GeomFromWKB(wkb, source), target), 'NDR');
EXCEPTION WHEN internal_error THEN
    RETURN NULL;
END $$;

-- One trajectory's arrays, checked and packed. No row if they are empty.
CREATE OR REPLACE FUNCTION retrace._pack_arrays(
    times timestamptz[], geoms geometry[], speeds float8[], headings float8[],
    OUT ts bytea, OUT points bytea, OUT speed_kmh bytea, OUT heading_deg bytea)
RETURNS SETOF record LANGUAGE plpgsql STABLE ROWS 1 SET search_path FROM CURRENT AS $$
DECLARE
    fixes CONSTANT int := coalesce(cardinality(times), 0);
BEGIN
    IF fixes <> coalesce(cardinality(geoms), 0) OR fixes <> cardinality(speeds) OR fixes <> cardinality(headings) THEN
        PERFORM retrace._raise(
            '2202E',
            concat_ws(', ', 'the arrays differ in length: ts has ' || fixes || ' elements',
                      'geom ' || coalesce(cardinality(geoms), 0), 'speed_kmh ' || cardinality(speeds),
                      'heading_deg ' || cardinality(headings)),
            'Give each array one element for each fix, with NULL where a value is missing.');
    END IF;
    IF fixes > 0 THEN
        ts := retrace._bytes(times);
        points := string_agg(retrace._ewkb(geom), '') FROM unnest(geoms) AS geom
                  WHERE fixes <= 2000000;  -- Python refuses more, by their times alone
        speed_kmh := retrace._bytes(speeds);
        heading_deg := retrace._bytes(headings);
        RETURN NEXT;
    END IF;
END $$;
