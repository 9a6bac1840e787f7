-- The cube as BI tools and GIS want it: plain views with an integer key, a typed geometry, local time and no arrays.

CREATE OR REPLACE VIEW retrace.road_speeds AS
SELECT road_id * 10000 + day * 1000 + hour_bin AS id,
       road_id, name, class, speed_limit_kmh, length_m,
       day, (ARRAY['Mon', 'Tue', 'Wed', 'Thu', 'Fri', 'Sat', 'Sun'])[day] AS day_name,
       hour_bin, time '00:00' + hour_bin * (SELECT bin FROM retrace.settings) AS local_time,
       count, speed_kmh, speed_stddev_kmh, 3.6 * length_m / nullif(speed_kmh, 0) AS travel_time_s,
       metres, seconds, geom
FROM retrace.tdc JOIN retrace.roads USING (road_id);

COMMENT ON VIEW retrace.road_speeds IS
'Typical speeds: a row for each road, weekday and hour bin that was driven. Filters on `road_id`, `geom` and `day` with `hour_bin` use indexes.';

-- Fixes lie between the years 1900 and 2200, which have fewer than 10^8 bins of five minutes.
CREATE OR REPLACE VIEW retrace.road_speeds_daily AS
SELECT road_id * 100000000 + (date - date '1900-01-01') * 288 + hour_bin AS id,
       road_id, name, class, speed_limit_kmh, length_m,
       date, date_part('isodow', date)::integer AS day,
       hour_bin, date + hour_bin * (SELECT bin FROM retrace.settings) AS local_time,
       count, speed_kmh, speed_stddev_kmh, 3.6 * length_m / nullif(speed_kmh, 0) AS travel_time_s,
       metres, seconds, geom
FROM retrace.tdc_daily JOIN retrace.roads USING (road_id);

COMMENT ON VIEW retrace.road_speeds_daily IS
'What speeds were: a row for each road, local date and hour bin that was driven. Filters on `road_id`, `geom` and `date` use indexes.';

-- LATERAL, so that a filter on the roads spares the cells of all others.
CREATE OR REPLACE VIEW retrace.road_coverage AS
SELECT road_id, name, class, speed_limit_kmh, length_m, driven.count,
       driven.bins * date_part('epoch', (SELECT bin FROM retrace.settings)) / (7 * 86400) AS share_of_week,
       driven.speed_kmh, driven.free_flow_kmh, geom
FROM retrace.roads, LATERAL (
    SELECT coalesce(sum(count), 0)::bigint AS count, count(*) AS bins, 3.6 * sum(metres) / sum(seconds) AS speed_kmh,
           percentile_cont(0.85) WITHIN GROUP (ORDER BY speed_kmh) AS free_flow_kmh
    FROM retrace.tdc WHERE tdc.road_id = roads.road_id) AS driven;

COMMENT ON VIEW retrace.road_coverage IS 'How much is known of each road. Roads that nobody drove have a row too. The key is `road_id`.';
COMMENT ON COLUMN retrace.road_coverage.share_of_week IS 'The share of the week''s hour bins in which the road was ever driven, from 0 to 1.';

CREATE OR REPLACE VIEW retrace.road_congestion AS
SELECT id, road_id, road.name, road.class, road.length_m, day, day_name, hour_bin, local_time,
       cell.count, cell.speed_kmh, free_flow_kmh,
       free_flow_kmh / nullif(cell.speed_kmh, 0) AS travel_time_index,
       travel_time_s - 3.6 * road.length_m / nullif(free_flow_kmh, 0) AS delay_s, road.geom
FROM retrace.road_coverage AS road JOIN retrace.road_speeds AS cell USING (road_id);

COMMENT ON VIEW retrace.road_congestion IS 'The rows of `road_speeds`, each set against its road''s free-flow speed.';
COMMENT ON COLUMN retrace.road_congestion.travel_time_index IS
'Travel time over that at free flow: 2 takes twice as long. It is below 1 in the road''s fastest bins.';
COMMENT ON COLUMN retrace.road_congestion.delay_s IS 'Travel time less that at free flow, for one vehicle.';
