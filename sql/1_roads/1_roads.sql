-- The road network.

COMMENT ON TABLE retrace.roads IS
'One row per directed segment between two junctions. A two-way street has a row for each direction.';
COMMENT ON COLUMN retrace.roads.road_id IS
'Stays the same from one import to the next while the segment is unchanged. Never reused.';
COMMENT ON COLUMN retrace.roads.osm_way_id IS 'The OpenStreetMap way, or the id of the line that the segment was made from.';
COMMENT ON COLUMN retrace.roads.osm_node_ids IS 'The OpenStreetMap node at each vertex of geom, in driving order.';
COMMENT ON COLUMN retrace.roads.source IS 'The junction where the segment starts.';
COMMENT ON COLUMN retrace.roads.target IS 'The junction where the segment ends.';
COMMENT ON COLUMN retrace.roads.class IS 'The highway tag, ''ferry'' for a car ferry, NULL if unknown.';
COMMENT ON COLUMN retrace.roads.name IS 'The street''s name, or else its number.';
COMMENT ON COLUMN retrace.roads.speed_limit_kmh IS 'The posted limit in this direction, NULL if unknown.';
COMMENT ON COLUMN retrace.roads.length_m IS 'Metres along geom, on the WGS 84 ellipsoid.';
COMMENT ON COLUMN retrace.roads.bus_only IS 'Only buses and other public transport may drive it in this direction.';
COMMENT ON COLUMN retrace.roads.roundabout IS 'Part of a roundabout.';
COMMENT ON COLUMN retrace.roads.tunnel IS 'In a tunnel.';
COMMENT ON COLUMN retrace.roads.bridge IS 'On a bridge.';
COMMENT ON COLUMN retrace.roads.geom IS 'The centre line, drawn from source to target.';

CREATE OR REPLACE FUNCTION retrace._roads_changed() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE retrace._state SET roads_token = gen_random_uuid();
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER roads_changed AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON retrace.roads
FOR EACH STATEMENT EXECUTE FUNCTION retrace._roads_changed();
