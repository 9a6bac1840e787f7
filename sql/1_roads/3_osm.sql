-- The server's half of `pg-retrace import-roads`.

-- osm2pgsql opens connections of its own, so it cannot write to temporary tables. It gets this schema,
-- for which the importing role needs no right to create others. The lock lasts until its session ends.
CREATE OR REPLACE FUNCTION retrace._open_osm_schema() RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
BEGIN
    PERFORM pg_advisory_lock('retrace.roads'::regclass::oid::int, 0);
    DROP SCHEMA IF EXISTS _retrace_osm CASCADE;  -- left by an import that was killed
    CREATE SCHEMA _retrace_osm AUTHORIZATION SESSION_USER;
    RETURN '_retrace_osm';
END $$;

-- cut_ways counts the ways that lack a node, as at the edge of an extract. No segment bridges the gap.
CREATE OR REPLACE FUNCTION retrace._replace_roads_from_osm(
    OUT roads bigint, OUT added bigint, OUT removed bigint, OUT cut_ways bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    ANALYZE _retrace_osm.ways, _retrace_osm.nodes;
    PERFORM retrace._begin_roads();
    INSERT INTO pg_temp._road_lines
    SELECT osm_way_id, osm_way_id, class, name, forward, backward, forward_limit_kmh, backward_limit_kmh,
           roundabout, tunnel, bridge
    FROM _retrace_osm.ways;
    INSERT INTO pg_temp._road_vertices
    SELECT osm_way_id, place, node, lon, lat
    FROM _retrace_osm.ways CROSS JOIN unnest(nodes) WITH ORDINALITY AS listed(node, place)
    JOIN _retrace_osm.nodes USING (node)
    WHERE lon IS NOT NULL;

    SELECT count(*) INTO cut_ways
    FROM _retrace_osm.ways
    LEFT JOIN (SELECT line, count(*) AS located FROM pg_temp._road_vertices GROUP BY line) v ON line = osm_way_id
    WHERE coalesce(located, 0) < cardinality(nodes);
    SELECT * INTO roads, added, removed FROM retrace._replace_roads(osm => true);
END $$;
