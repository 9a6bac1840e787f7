-- Roads from the user's own table of lines. load_roads copies them to the temporary table _road_input.

-- Gives _road_input every optional column, in its proper type.
CREATE OR REPLACE FUNCTION retrace._type_road_input() RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET client_min_messages = warning AS $$
DECLARE
    wanted record;
    has_ends boolean[];
BEGIN
    SELECT ARRAY[bool_or(attname = 'source'), bool_or(attname = 'target')] INTO has_ends
    FROM pg_attribute WHERE attrelid = 'pg_temp._road_input'::regclass HAVING bool_or(attname = 'geom');
    IF NOT FOUND THEN
        RAISE undefined_column USING MESSAGE = 'the query has no column "geom"',
            HINT = 'Name the column of lines so: SELECT shape AS geom FROM ...';
    ELSIF has_ends[1] <> has_ends[2] THEN
        RAISE undefined_column USING MESSAGE = 'the query has only one of the columns "source" and "target"',
            HINT = 'Select both, or neither.';
    END IF;
    FOR wanted IN
        SELECT * FROM (VALUES
            ('geom', 'geometry'), ('id', 'bigint'), ('source', 'bigint'), ('target', 'bigint'), ('oneway', 'text'),
            ('class', 'text'), ('name', 'text'), ('speed_limit_kmh', 'real'), ('bus_only', 'boolean'),
            ('roundabout', 'boolean'), ('tunnel', 'boolean'), ('bridge', 'boolean')) AS columns(name, type)
    LOOP
        BEGIN
            EXECUTE format('ALTER TABLE pg_temp._road_input ADD IF NOT EXISTS %I %s', wanted.name, wanted.type);
            EXECUTE format('ALTER TABLE pg_temp._road_input ALTER %1$I TYPE %2$s USING %1$I::%2$s',
                           wanted.name, wanted.type);
        EXCEPTION WHEN data_exception OR cannot_coerce OR internal_error THEN
            RAISE datatype_mismatch USING
                MESSAGE = format('column "%s" cannot be read as %s: %s', wanted.name, wanted.type, SQLERRM),
                HINT = 'Convert it in the query, or leave it out.';
        END;
    END LOOP;
    ALTER TABLE pg_temp._road_input ADD _row bigint GENERATED ALWAYS AS IDENTITY;
END $$;

-- Raises the first fault among the rows of _road_input, naming the line.
CREATE OR REPLACE FUNCTION retrace._check_road_input() RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off AS $$
DECLARE
    fault record;
BEGIN
    SELECT coalesce('line ' || id, 'row ' || _row) AS line, problem, hint INTO fault
    FROM pg_temp._road_input, LATERAL (VALUES
        (GeometryType(geom) !~ '^((MULTI)?LINESTRING|CIRCULARSTRING|COMPOUNDCURVE|MULTICURVE)M?$',
         'is a ' || GeometryType(geom), 'Select only lines.'),
        (ST_SRID(geom) = 0, 'has no SRID', 'Declare the one it is in: ST_SetSRID(geom, 4326).'),
        (ST_SRID(geom) > 0 AND ST_SRID(geom) NOT IN (SELECT srid FROM spatial_ref_sys),
         'has the unknown SRID ' || ST_SRID(geom), 'Declare the one it is in with ST_SetSRID.'),
        (ST_SRID(geom) = 4326 AND NOT (greatest(-ST_XMin(geom), ST_XMax(geom)) <= 180
                                       AND greatest(-ST_YMin(geom), ST_YMax(geom)) <= 90),
         'has SRID 4326, but its coordinates are no longitudes and latitudes',
         'Declare the true SRID with ST_SetSRID, or swap the axes with ST_FlipCoordinates.'),
        (NOT ST_Length(geom) < 'Infinity', 'has a coordinate that is no finite number', 'Leave it out.'),
        (lower(oneway) NOT IN ('true', 'yes', '1', 'false', 'no', '0', '-1'), format('has oneway = %L', oneway),
         'Give true (as drawn), false (both ways) or -1 (against the drawn direction).'),
        ((source IS NULL) <> (target IS NULL), 'has only one of source and target', 'Give both, or neither.'),
        (source IS NOT NULL AND ST_IsCollection(geom) AND ST_NumGeometries(ST_CurveToLine(geom)) > 1
                            AND GeometryType(geom) LIKE 'MULTI%',
         'has a source and a target, but several parts', 'Join the parts with ST_LineMerge.')
    ) AS checks(failed, problem, hint)
    WHERE failed ORDER BY _row LIMIT 1;
    IF FOUND THEN
        RAISE invalid_parameter_value USING MESSAGE = fault.line || ' ' || fault.problem, HINT = fault.hint;
    END IF;
END $$;

-- Reverses each of _road_parts that is drawn from its target to its source, as its neighbours show.
CREATE OR REPLACE FUNCTION retrace._orient_road_parts() RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off AS $$
DECLARE
    same_place_m constant float8 := 25;  -- above the tolerances with which topologies are built
    reversed bigint;
    fault record;
BEGIN
    CREATE TEMP VIEW _road_ends AS
    SELECT line, coalesce('line ' || id, 'row ' || _row) AS label, node, near::geography, far::geography
    FROM pg_temp._road_parts, LATERAL (VALUES (source, ST_StartPoint(path), ST_EndPoint(path)),
                                              (target, ST_EndPoint(path), ST_StartPoint(path))) AS e(node, near, far)
    WHERE node IS NOT NULL;

    -- Whichever way a neighbour is drawn, one of its two ends is at the node that it shares.
    WITH ends AS MATERIALIZED (
        SELECT *, row_number() OVER (PARTITION BY node ORDER BY line) AS rank FROM pg_temp._road_ends
    ), backwards AS (
        SELECT a.line FROM ends a JOIN ends b ON a.node = b.node AND a.line <> b.line AND b.rank <= 6
        GROUP BY a.line
        HAVING sum(least(ST_Distance(a.near, b.near, false), ST_Distance(a.near, b.far, false))
                   - least(ST_Distance(a.far, b.near, false), ST_Distance(a.far, b.far, false))) > 0.01
    )
    UPDATE pg_temp._road_parts SET path = ST_Reverse(path) WHERE line IN (SELECT line FROM backwards);
    GET DIAGNOSTICS reversed = ROW_COUNT;

    SELECT label, node, other, ST_Distance(near, other_near, false) AS metres INTO fault
    FROM (SELECT *, first_value(label) OVER at_node AS other, first_value(near) OVER at_node AS other_near
          FROM pg_temp._road_ends WINDOW at_node AS (PARTITION BY node ORDER BY line)) pairs
    WHERE ST_Distance(near, other_near, false) > same_place_m ORDER BY line LIMIT 1;
    IF FOUND THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s and %s share node %s, but end %s m apart',
                             fault.other, fault.label, fault.node, round(fault.metres)),
            HINT = 'Correct source and target, or leave both out: lines then meet where they share a vertex.';
    END IF;
    IF reversed > 0 THEN
        RAISE NOTICE 'lines that were drawn from target to source, and are reversed: %', reversed;
    END IF;
    DROP VIEW pg_temp._road_ends;
END $$;

CREATE OR REPLACE FUNCTION retrace._replace_roads_from_input(OUT roads bigint, OUT added bigint, OUT removed bigint)
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off AS $$
DECLARE
    skipped bigint;
BEGIN
    PERFORM retrace._type_road_input();
    DELETE FROM pg_temp._road_input WHERE geom IS NULL OR ST_IsEmpty(geom);
    GET DIAGNOSTICS skipped = ROW_COUNT;
    IF skipped > 0 THEN
        RAISE WARNING 'rows without a geometry, which are left out: %', skipped;
    END IF;
    PERFORM retrace._check_road_input();

    CREATE TEMP TABLE _road_parts AS
    SELECT row_number() OVER (ORDER BY _row, part.path) AS line, _row, id, source, target,
           ST_Transform(part.geom, 4326) AS path
    FROM pg_temp._road_input i, ST_Dump(ST_CurveToLine(ST_Force2D(i.geom))) AS part;
    ANALYZE pg_temp._road_parts;
    PERFORM retrace._orient_road_parts();

    PERFORM retrace._begin_roads();
    INSERT INTO pg_temp._road_lines
    SELECT line, p.id, class, name,
           CASE WHEN oneway IS DISTINCT FROM '-1' THEN who END,
           CASE WHEN lower(oneway) IN ('true', 'yes', '1') IS NOT TRUE THEN who END,
           limit_kmh, limit_kmh, roundabout IS TRUE, tunnel IS TRUE, bridge IS TRUE
    FROM pg_temp._road_parts p JOIN pg_temp._road_input USING (_row),
    LATERAL (SELECT CASE WHEN bus_only THEN 'bus' ELSE 'all' END,
                    -- Many data sets write 0 or -1 for an unknown limit.
                    CASE WHEN speed_limit_kmh > 0 AND speed_limit_kmh < 'Infinity' THEN speed_limit_kmh END
            ) AS derived(who, limit_kmh);
    -- Without a topology, a vertex's place to the centimetre is its node id, which so outlasts a reload.
    INSERT INTO pg_temp._road_vertices
    SELECT line, place,
           CASE WHEN source IS NULL
                THEN (round((lon + 180) * 1e7)::bigint % 3600000000) << 31 | round((lat + 90) * 1e7)::bigint
                WHEN place = 1 THEN source
                WHEN place = ST_NPoints(p.path) THEN target END,
           lon, lat
    FROM pg_temp._road_parts p, ST_DumpPoints(p.path) AS point,
         LATERAL (SELECT point.path[1], ST_X(point.geom), ST_Y(point.geom)) AS vertex(place, lon, lat);

    SELECT * INTO roads, added, removed FROM retrace._replace_roads(osm => false);
    DROP TABLE pg_temp._road_input, pg_temp._road_parts;

    IF (SELECT count(*) > 10 AND avg((neighbours = 1)::int) > 0.8
        FROM (SELECT count(DISTINCT other) AS neighbours
              FROM retrace.roads, LATERAL (VALUES (source, target), (target, source)) AS e(node, other)
              GROUP BY node) nodes)
    THEN
        RAISE WARNING 'most of the lines meet no other line'
            USING HINT = 'Lines meet only where they share a vertex or a node id. ST_Node adds vertices at crossings.';
    END IF;
    IF NOT (SELECT timezone_is_set FROM retrace.settings) THEN
        RAISE NOTICE 'the time zone is not set, so hours and weekdays are those of UTC'
            USING HINT = 'SELECT retrace.configure(timezone => ''Europe/Berlin'')';
    END IF;
END $$;

-- No search_path is set here, so that the query runs under the caller's.
CREATE OR REPLACE FUNCTION retrace.load_roads(query text, OUT roads bigint, OUT added bigint, OUT removed bigint)
LANGUAGE plpgsql STRICT AS $$
BEGIN
    EXECUTE pg_catalog.concat('CREATE TEMP TABLE _road_input AS ', query);
    SELECT * INTO roads, added, removed FROM retrace._replace_roads_from_input();
END $$;

COMMENT ON FUNCTION retrace.load_roads IS
'Replaces `roads` with the lines that a query gives, and counts the directed segments: all, new and removed.
The query gives `geom` (lines in any SRID) and, if it has them, `id`, `source` and `target`, `oneway` (true, false
or -1), `class`, `name`, `speed_limit_kmh`, `bus_only`, `roundabout`, `tunnel` and `bridge`. Without `source` and
`target`, lines meet where they share a vertex. Unchanged segments keep their `road_id`.';
