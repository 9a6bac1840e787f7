-- One row.
SELECT timezone, extract(epoch FROM bin)::integer / 60 AS "binMinutes", current_date::text AS "madeOn",
       (SELECT min(date)::text FROM retrace.tdc_daily) AS "firstDate",
       (SELECT max(date)::text FROM retrace.tdc_daily) AS "lastDate",
       EXISTS (SELECT FROM retrace.roads WHERE osm_node_ids IS NOT NULL) AS "fromOsm",
       has_table_privilege('retrace.vehicle_days', 'SELECT') AS personal
FROM retrace.settings
