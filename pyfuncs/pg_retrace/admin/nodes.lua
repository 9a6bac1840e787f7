-- osm2pgsql's second pass: where the nodes of the drivable ways are.
-- A way's own geometry cannot tell, because it silently drops missing nodes and repeated locations.

local nodes = osm2pgsql.define_table{
    name = 'nodes',
    schema = os.getenv('RETRACE_SCHEMA'),
    ids = {type = 'node', id_column = 'node'},
    columns = {{column = 'lon', sql_type = 'float8'}, {column = 'lat', sql_type = 'float8'}},
}

local wanted = {}
for id in io.lines(os.getenv('RETRACE_NODE_LIST')) do wanted[tonumber(id)] = true end

function osm2pgsql.process_node(node)
    if wanted[node.id] then
        local lon, lat = node:get_bbox()
        nodes:insert{lon = lon, lat = lat}
    end
end

-- osm2pgsql 2 sends untagged nodes here; osm2pgsql 1 sends them to process_node with --extra-attributes.
osm2pgsql.process_untagged_node = osm2pgsql.process_node
