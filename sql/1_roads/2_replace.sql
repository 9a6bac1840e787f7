-- From lines to the road network. The OpenStreetMap import and load_roads both end here: each calls
-- _begin_roads, fills the two temporary tables, and calls _replace_roads in the same transaction.

CREATE OR REPLACE FUNCTION retrace._begin_roads() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    CREATE TEMP TABLE _road_lines (
        line bigint NOT NULL,
        osm_way_id bigint,
        class text,
        name text,
        forward text,  -- who may drive in the drawn direction: 'all', 'bus' or NULL
        backward text,
        forward_limit_kmh real,
        backward_limit_kmh real,
        roundabout boolean,
        tunnel boolean,
        bridge boolean
    );
    CREATE TEMP TABLE _road_vertices (
        line bigint NOT NULL,
        place int NOT NULL,  -- counts along the line; a gap in the count cuts the line
        node bigint,         -- lines meet where they share one; NULL only inside a line
        lon float8 NOT NULL,
        lat float8 NOT NULL
    );
END $$;

-- Cuts the lines at junctions, into the temporary table _new_roads.
CREATE OR REPLACE FUNCTION retrace._split_roads(osm boolean) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off AS $$
BEGIN
    ANALYZE pg_temp._road_lines, pg_temp._road_vertices;
    CREATE TEMP TABLE _new_roads AS
    WITH linked AS (
        SELECT *, place - lag(place) OVER along = 1 AS has_previous, lag(node) OVER along AS previous_node,
               place - row_number() OVER along AS piece
        FROM pg_temp._road_vertices WINDOW along AS (PARTITION BY line ORDER BY place)
    ), vertices AS (
        -- A node listed twice in a row is one vertex, not a junction of the way with itself.
        SELECT * FROM linked WHERE (has_previous AND node = previous_node) IS NOT TRUE
    ), junctions AS (
        SELECT node FROM vertices WHERE node IS NOT NULL GROUP BY node HAVING count(*) > 1
    ), numbered AS (
        SELECT line, piece, place, node, lon, lat, j.node IS NOT NULL AS is_junction,
               count(j.node) OVER (PARTITION BY line ORDER BY place) AS junctions_passed
        FROM vertices LEFT JOIN junctions j USING (node)
    ), segments AS (
        -- A junction ends one segment and starts the next.
        SELECT line, min(place) AS place, array_agg(node ORDER BY place) AS nodes,
               array_agg(node ORDER BY place DESC) AS nodes_reversed,
               ST_SetSRID(ST_MakeLine(ST_MakePoint(lon, lat) ORDER BY place), 4326) AS geom
        FROM numbered JOIN (VALUES (0), (1)) AS back(steps) ON steps = 0 OR is_junction
        GROUP BY line, piece, junctions_passed - steps
        HAVING count(*) > 1
    ), measured AS MATERIALIZED (
        SELECT *, ST_Length(geom::geography) AS length_m FROM segments
    ), directed AS (
        SELECT line, place, is_backward, osm_way_id, CASE WHEN osm THEN d.nodes END AS osm_node_ids,
               d.nodes[1] AS source, d.nodes[cardinality(d.nodes)] AS target, class, name, speed_limit_kmh,
               length_m, who = 'bus' AS bus_only, roundabout, tunnel, bridge, d.geom
        FROM measured s JOIN pg_temp._road_lines USING (line),
        LATERAL (VALUES (false, forward, forward_limit_kmh, s.nodes, s.geom),
                        (true, backward, backward_limit_kmh, nodes_reversed, ST_Reverse(s.geom))
                ) AS d(is_backward, who, speed_limit_kmh, nodes, geom)
        WHERE who IS NOT NULL
    )
    SELECT * FROM directed;
END $$;

-- Makes retrace.roads equal to the lines. A segment that differs in nothing but its name keeps its id.
CREATE OR REPLACE FUNCTION retrace._replace_roads(osm boolean, OUT roads bigint, OUT added bigint, OUT removed bigint)
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off AS $$
DECLARE
    fingerprint constant text := $f$sha256(record_send(ROW(osm_way_id, osm_node_ids, source, target, class,
        speed_limit_kmh, bus_only, roundabout, tunnel, bridge, geom)))$f$;
BEGIN
    PERFORM retrace._split_roads(osm);
    IF NOT EXISTS (SELECT FROM pg_temp._new_roads) THEN
        RAISE data_exception USING MESSAGE = 'there is no drivable road in the input',
            HINT = 'The roads in the database are unchanged.';
    END IF;

    -- Readers go on; another import waits.
    LOCK retrace.roads IN SHARE ROW EXCLUSIVE MODE;
    EXECUTE format($q$
        CREATE TEMP TABLE _road_changes AS
        SELECT old.road_id, new.row_id, old.name IS DISTINCT FROM new.name AS renamed, new.name
        FROM (SELECT road_id, name, %1$s AS fingerprint FROM retrace.roads) old
        FULL JOIN (SELECT DISTINCT ON (fingerprint) ctid AS row_id, name, %1$s AS fingerprint
                   FROM pg_temp._new_roads ORDER BY fingerprint, line) new USING (fingerprint)$q$, fingerprint);
    ANALYZE pg_temp._road_changes;
    SELECT count(row_id), count(*) FILTER (WHERE road_id IS NULL), count(*) FILTER (WHERE row_id IS NULL)
    INTO roads, added, removed FROM pg_temp._road_changes;

    -- Even a statement that changes no row would renew the cache token.
    IF removed > 0 THEN
        DELETE FROM retrace.roads r USING pg_temp._road_changes c WHERE r.road_id = c.road_id AND c.row_id IS NULL;
    END IF;
    IF EXISTS (SELECT FROM pg_temp._road_changes WHERE renamed AND road_id IS NOT NULL AND row_id IS NOT NULL) THEN
        UPDATE retrace.roads r SET name = c.name FROM pg_temp._road_changes c
        WHERE r.road_id = c.road_id AND c.renamed;
    END IF;
    IF added > 0 THEN
        INSERT INTO retrace.roads (osm_way_id, osm_node_ids, source, target, class, name, speed_limit_kmh,
                                   length_m, bus_only, roundabout, tunnel, bridge, geom)
        SELECT osm_way_id, osm_node_ids, source, target, class, n.name, speed_limit_kmh,
               length_m, bus_only, roundabout, tunnel, bridge, geom
        FROM pg_temp._new_roads n JOIN pg_temp._road_changes c ON c.row_id = n.ctid AND c.road_id IS NULL
        ORDER BY osm_way_id, line, place, is_backward;
        PERFORM retrace._analyze_roads();
    END IF;
    DROP TABLE pg_temp._road_lines, pg_temp._road_vertices, pg_temp._new_roads, pg_temp._road_changes;
END $$;

-- Only a table's owner may analyze it.
CREATE OR REPLACE FUNCTION retrace._analyze_roads() RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS 'ANALYZE retrace.roads';
