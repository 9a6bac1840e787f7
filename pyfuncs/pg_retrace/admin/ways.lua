-- osm2pgsql's first pass: the drivable ways, and who may drive them in each direction.
-- The ids of their nodes go to a file, so that the second pass (nodes.lua) stores no others.

local ways = osm2pgsql.define_table{
    name = 'ways',
    schema = os.getenv('RETRACE_SCHEMA'),
    ids = {type = 'way', id_column = 'osm_way_id'},
    columns = {
        {column = 'nodes', sql_type = 'int8[]'},
        {column = 'class', type = 'text'},
        {column = 'name', type = 'text'},
        {column = 'forward', type = 'text'},
        {column = 'backward', type = 'text'},
        {column = 'forward_limit_kmh', type = 'real'},
        {column = 'backward_limit_kmh', type = 'real'},
        {column = 'roundabout', type = 'boolean'},
        {column = 'tunnel', type = 'boolean'},
        {column = 'bridge', type = 'boolean'},
    },
}

local wanted_nodes = assert(io.open(os.getenv('RETRACE_NODE_LIST'), 'a'))

local function set(words)
    local members = {}
    for word in words:gmatch('%S+') do members[word] = true end
    return members
end

local FOR_CARS = set[[motorway motorway_link trunk trunk_link primary primary_link secondary secondary_link
                      tertiary tertiary_link unclassified residential living_street service track road]]
local FOR_BUSES = set'busway bus_guideway'
local BY_EXCEPTION = set'pedestrian footway cycleway path'
local FORWARD_ONLY = set'yes true 1'
local BACKWARD_ONLY = set'-1 reverse'
local BOTH_WAYS = set'no false 0 reversible alternating'
local RINGS = set'roundabout circular'
local CONTRAFLOW_LANES = set'opposite opposite_lane'
local BUS_ACCESS = set'psv bus'
-- Fleets do drive on private roads and on those for deliveries or residents, so only these close one.
local CLOSED = set'no psv bus emergency military'
local KMH_PER_UNIT = {[''] = 1, ['km/h'] = 1, kmh = 1, kph = 1, mph = 1.609344, knots = 1.852}

local function open_to(value)
    return value ~= nil and not CLOSED[value]
end

-- 'all', 'bus' or nil. The most specific access tag decides.
local function traffic(tags, class)
    local motor = tags.motorcar or tags.motor_vehicle
    local general = motor or tags.vehicle or tags.access
    local buses = tags.bus or tags.psv
    local usual = FOR_CARS[class] or (class == 'ferry' and (tags.ferry or not (tags.foot or tags.bicycle)))
    if open_to(motor) or (usual and not CLOSED[general]) then return 'all' end
    if open_to(buses) or BUS_ACCESS[general] or (FOR_BUSES[class] and not buses) then return 'bus' end
end

-- Who may drive along the way's drawn direction, and who against it.
local function directions(tags, who)
    local oneway = tags['oneway:motor_vehicle'] or tags.oneway
    local implied = not BOTH_WAYS[oneway] and (RINGS[tags.junction] or tags.highway == 'motorway')
    local contraflow = BOTH_WAYS[tags['oneway:bus'] or tags['oneway:psv']] or CONTRAFLOW_LANES[tags.busway]
        or CONTRAFLOW_LANES[tags['busway:left']] or CONTRAFLOW_LANES[tags['busway:right']]
    local against = contraflow and 'bus' or nil
    if BACKWARD_ONLY[oneway] then return against, who end
    if FORWARD_ONLY[oneway] or implied then return who, against end
    return who, who
end

-- A limit that is no number ('none', 'signals', 'DE:urban') is unknown.
local function kmh(limit)
    local number, unit = (limit or ''):match('^(%d%d?%d?%.?%d*) ?([%a/]*)$')
    local value = KMH_PER_UNIT[unit] and tonumber(number) * KMH_PER_UNIT[unit]
    return value and value >= 1 and value < 1000 and value or nil
end

local function flag(value)
    return value ~= nil and value ~= 'no'
end

function osm2pgsql.process_way(way)
    local tags = way.tags
    local class = tags.route == 'ferry' and 'ferry' or tags.highway
    local known = class == 'ferry' or FOR_CARS[class] or FOR_BUSES[class] or BY_EXCEPTION[class]
    local who = known and tags.area ~= 'yes' and traffic(tags, class)
    if not who then return end

    local forward, backward = directions(tags, who)
    ways:insert{
        nodes = '{' .. table.concat(way.nodes, ',') .. '}',
        class = class ~= 'road' and class or nil,
        name = tags.name or tags.ref,
        forward = forward,
        backward = backward,
        forward_limit_kmh = kmh(tags['maxspeed:forward'] or tags.maxspeed),
        backward_limit_kmh = kmh(tags['maxspeed:backward'] or tags.maxspeed),
        roundabout = RINGS[tags.junction] or false,
        tunnel = flag(tags.tunnel),
        bridge = flag(tags.bridge),
    }
    wanted_nodes:write(table.concat(way.nodes, '\n'), '\n')
end
