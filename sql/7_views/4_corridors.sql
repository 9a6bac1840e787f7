-- How long it takes from here to there, as measured on the vehicles that drove the whole way.
-- These read the view `traversals`, so a grant on that view is all that a reader needs to call them.

-- The roads that a point may mean: the nearest, and those little farther, such as the other carriageway.
CREATE OR REPLACE FUNCTION retrace._roads_at(place geometry, argument text) RETURNS TABLE (road_id bigint, fraction float8)
LANGUAGE plpgsql STABLE ROWS 8 SET search_path FROM CURRENT AS $$
DECLARE
    reach_m CONSTANT float8 := 200;
    slack_m CONSTANT float8 := 30;
    point CONSTANT geometry := retrace._in_degrees(place);
BEGIN
    IF (abs(ST_X(point)) <= 180 AND abs(ST_Y(point)) <= 90) IS NOT TRUE THEN
        RAISE '% is not a point on the earth with an SRID', argument USING ERRCODE = 'invalid_parameter_value',
        HINT = 'Write it as ST_Point(longitude, latitude, 4326).';
    END IF;
    RETURN QUERY
    WITH near AS (
        SELECT roads.road_id, geom, ST_Distance(geom::geography, point::geography) AS metres FROM retrace.roads
        WHERE geom && ST_Buffer(point::geography, reach_m + slack_m)::geometry)
    SELECT near.road_id, ST_LineLocatePoint(geom, point) FROM near
    WHERE metres <= (SELECT min(metres) + slack_m FROM near WHERE metres <= reach_m);
    IF NOT FOUND THEN
        RAISE 'there is no road within % m of %', reach_m, argument USING ERRCODE = 'invalid_parameter_value',
        HINT = 'ST_Point takes the longitude first.';
    END IF;
END $$;

-- The place in the list of the first road that does not begin where the one before it ends, or NULL.
CREATE OR REPLACE FUNCTION retrace._first_break(road_ids bigint[]) RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT min(place) FROM (
    SELECT place, source <> lag(target) OVER (ORDER BY place) AS breaks
    FROM unnest(road_ids) WITH ORDINALITY AS listed (road_id, place) JOIN retrace.roads USING (road_id)) AS step WHERE breaks);

CREATE OR REPLACE FUNCTION retrace.corridor(origin geometry, destination geometry) RETURNS bigint[]
LANGUAGE plpgsql STABLE STRICT SET search_path FROM CURRENT SET jit = off AS $$
DECLARE
    route bigint[];
BEGIN
    PERFORM retrace._roads_at(origin, 'origin'), retrace._roads_at(destination, 'destination');
    WITH run AS (
        -- Each trip's shortest way between the two, which leaves out the other roads that meet there.
        SELECT DISTINCT ON (trip_id) trip_id, leaving.ordinal AS first, arriving.ordinal AS last, leaving.entered_at
        FROM (retrace._roads_at(origin, 'origin') JOIN retrace.traversals USING (road_id)) AS leaving
        JOIN (retrace._roads_at(destination, 'destination') JOIN retrace.traversals USING (road_id)) AS arriving USING (trip_id)
        WHERE (leaving.ordinal, leaving.fraction) < (arriving.ordinal, arriving.fraction)
        ORDER BY trip_id, arriving.ordinal - leaving.ordinal, leaving.ordinal),
    driven AS (
        SELECT ARRAY(SELECT road_id FROM retrace.traversals
                     WHERE trip_id = latest.trip_id AND ordinal BETWEEN first AND last ORDER BY ordinal) AS road_ids, count(*)
        FROM (SELECT * FROM run ORDER BY entered_at DESC LIMIT 1000) AS latest GROUP BY 1)
    SELECT road_ids INTO route FROM driven WHERE retrace._first_break(road_ids) IS NULL
    ORDER BY count DESC, cardinality(road_ids), road_ids LIMIT 1;
    IF route IS NULL THEN
        RAISE 'no trip has led from origin to destination' USING ERRCODE = 'no_data_found',
        HINT = 'Choose points that are closer together, on roads that retrace.road_coverage shows as driven.';
    END IF;
    RETURN route;
END $$;

COMMENT ON FUNCTION retrace.corridor IS
'The route that the last 1,000 trips from one point to another took most often, as road ids in driving order. It runs over whole roads, from the one at `origin` to the one at `destination`. The points can have any SRID. It needs the right to read `traversals`.';

CREATE OR REPLACE FUNCTION retrace.corridor_times(
    road_ids bigint[], first_date date DEFAULT NULL, last_date date DEFAULT NULL, days integer[] DEFAULT NULL,
    bin interval DEFAULT '1 hour')
RETURNS TABLE (local_time time, passages bigint, median_s float8, p85_s float8, mean_s float8, speed_kmh float8, length_m float8)
LANGUAGE plpgsql STABLE ROWS 24 SET search_path FROM CURRENT SET jit = off SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    zone CONSTANT text := (SELECT timezone FROM retrace.settings);
    listed CONSTANT bigint[] := ARRAY(SELECT unnest(road_ids));  -- whatever bounds the array came with
    unknown CONSTANT text := (SELECT coalesce(id::text, 'NULL') FROM unnest(listed) AS id
                              WHERE NOT EXISTS (SELECT FROM retrace.roads WHERE road_id = id) LIMIT 1);
    break CONSTANT integer := retrace._first_break(listed);
    corridor_m CONSTANT float8 := (SELECT sum(roads.length_m) FROM unnest(listed) AS road_id JOIN retrace.roads USING (road_id));
BEGIN
    IF listed = '{}' OR unknown IS NOT NULL OR break IS NOT NULL THEN
        RAISE USING ERRCODE = 'invalid_parameter_value',
        MESSAGE = CASE WHEN listed = '{}' THEN 'the corridor has no roads'
                       WHEN unknown IS NOT NULL THEN format('there is no road %s', unknown)
                       ELSE format('road %s does not begin where road %s ends', listed[break], listed[break - 1]) END,
        HINT = 'List the roads of one direction in driving order, or let retrace.corridor(origin, destination) find them.';
    ELSIF first_date > last_date THEN
        RAISE 'first_date % is after last_date %', first_date, last_date USING ERRCODE = 'invalid_parameter_value';
    ELSIF NOT days <@ '{1, 2, 3, 4, 5, 6, 7}' THEN
        RAISE '% is not a list of weekdays', days USING ERRCODE = 'invalid_parameter_value', HINT = 'Monday is 1 and Sunday is 7.';
    ELSIF (bin BETWEEN '1 min' AND '24 h') IS NOT TRUE THEN
        RAISE 'a bin cannot be % long', bin USING ERRCODE = 'invalid_parameter_value', HINT = 'Give from ''1 min'' to ''24 h''.';
    END IF;
    RETURN QUERY
    WITH passage AS (
        -- Along one passage, the road's place in the trip and its place in the corridor rise together.
        SELECT min(entered_at) AT TIME ZONE zone AS entered, sum(seconds::float8) AS seconds
        FROM unnest(listed) WITH ORDINALITY AS step (road_id, place), LATERAL (
            SELECT * FROM retrace.traversals WHERE road_id = step.road_id AND NOT partial
               AND entered_at BETWEEN timezone(zone, coalesce(first_date, '-infinity') - interval '3 h')  -- slack for clock changes
                                  AND timezone(zone, coalesce(last_date, 'infinity') + interval '27 h')
            OFFSET 0) AS passed
        GROUP BY trip_id, ordinal - place HAVING count(*) = cardinality(listed))
    SELECT date_bin(bin, entered, entered::date)::time, count(*),
           percentile_cont(0.5) WITHIN GROUP (ORDER BY seconds), percentile_cont(0.85) WITHIN GROUP (ORDER BY seconds),
           avg(seconds), 3.6 * corridor_m / nullif(avg(seconds), 0), corridor_m
    FROM passage
    WHERE entered::date BETWEEN coalesce(first_date, '-infinity') AND coalesce(last_date, 'infinity')
      AND (days IS NULL OR date_part('isodow', entered) = ANY (days))
    GROUP BY 1 ORDER BY 1;
END $$;

COMMENT ON FUNCTION retrace.corridor_times IS
'The time that it takes to drive a corridor, by the local time of entering it: the median, 85th percentile and mean over the `passages` that followed all of `road_ids` in order. Parked time is left out. `speed_kmh` is `length_m` over the mean. The dates are local and inclusive, `days` lists ISO weekdays, and NULL means all. A `bin` without a passage has no row. It needs the right to read `traversals`.';
