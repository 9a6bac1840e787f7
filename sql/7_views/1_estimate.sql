CREATE OR REPLACE FUNCTION retrace._python_cell(
    roads_token text, learned_token text, road_id bigint, day int, hour_bin int,
    OUT speed_kmh float8, OUT count bigint, OUT level text)
LANGUAGE plpython3u STABLE STRICT COST 1000 AS $$
from pg_retrace.server import lookup
return lookup.cell(roads_token, learned_token, road_id, day, hour_bin)
$$;

CREATE OR REPLACE VIEW retrace.tdc_estimate AS
SELECT roads.road_id, slot.day, slot.hour_bin, cell.speed_kmh, cell.count, cell.level
FROM retrace.roads
CROSS JOIN (
    SELECT day, hour_bin
    FROM generate_series(1, 7) AS day,
         generate_series(0, (SELECT ceil(86400 / extract(epoch FROM bin))::int - 1 FROM retrace.settings)) AS hour_bin
) AS slot
CROSS JOIN LATERAL retrace._python_cell(
    (SELECT roads_token::text FROM retrace._state), (SELECT learned_token::text FROM retrace._state),
    roads.road_id, slot.day, slot.hour_bin) AS cell;
COMMENT ON VIEW retrace.tdc_estimate IS
'A speed for every road, weekday and bin, also where `tdc` has no cell. It is computed as it is read, so filter it '
'by road or time.';
COMMENT ON COLUMN retrace.tdc_estimate.day IS 'ISO weekday in the configured time zone: 1 is Monday.';
COMMENT ON COLUMN retrace.tdc_estimate.hour_bin IS 'Bins from local midnight, starting at 0.';
COMMENT ON COLUMN retrace.tdc_estimate.speed_kmh IS 'The cell''s own speed, drawn toward related cells as far as it is thin.';
COMMENT ON COLUMN retrace.tdc_estimate.count IS 'Traversals in the cell itself.';
COMMENT ON COLUMN retrace.tdc_estimate.level IS
'The narrowest level with data: cell, road_hour (that time on other days), road, neighbours, class, or default '
'(from the class and speed limit alone).';
