-- Units are learned apart. This joins the legs of one trip, and the parts of one stop, across midnights and silences.
-- Each vehicle is gone through from its last row before the change, which keeps what it is linked to.

CREATE OR REPLACE FUNCTION retrace._link() RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off SET work_mem = '64MB' SET enable_seqscan = off AS $$
DECLARE
    same_place_m CONSTANT float8 := 200;  -- a receiver that wakes up is often this far off
    max_gap CONSTANT interval := (SELECT max_gap FROM retrace.settings);
    relinked bigint[];
BEGIN
    WITH changed AS (SELECT source_id, vehicle_id, min(since) AS since FROM retrace._unlinked GROUP BY 1, 2),
    part AS (
        SELECT since, part.*, coalesce(opens > 0 AND opens = lag(closes) OVER along AND CASE opens
                   WHEN 2 THEN arrived_at = lag(departed_at) OVER along
                   ELSE arrived_at > lag(departed_at) OVER along
                        AND ST_DistanceSphere(place::geometry, (lag(place) OVER along)::geometry) < same_place_m END, false) AS joins
        FROM changed, LATERAL (
            (SELECT * FROM retrace._stops WHERE (vehicle_id, source_id) = (changed.vehicle_id, changed.source_id) AND arrived_at < since
             ORDER BY arrived_at DESC LIMIT 1)
            UNION ALL
            SELECT * FROM retrace._stops WHERE (vehicle_id, source_id) = (changed.vehicle_id, changed.source_id) AND arrived_at >= since
               AND (opens > 0 OR closes > 0 OR head_id IS NOT NULL)) AS part
        WINDOW along AS (PARTITION BY part.source_id, part.vehicle_id ORDER BY arrived_at, departed_at, closes)),
    chained AS (SELECT *, count(*) FILTER (WHERE NOT joins) OVER (PARTITION BY source_id, vehicle_id ORDER BY arrived_at, departed_at, closes) AS chain FROM part),
    linked AS (
        SELECT stop_id, head_id AS former, nullif(first_value(CASE WHEN arrived_at < since THEN coalesce(head_id, stop_id) ELSE stop_id END)
                   OVER (PARTITION BY source_id, vehicle_id, chain ORDER BY arrived_at, departed_at, closes), stop_id) AS head_id
        FROM chained)
    UPDATE retrace._stops SET head_id = linked.head_id FROM linked WHERE _stops.stop_id = linked.stop_id AND linked.head_id IS DISTINCT FROM former;

    WITH taken AS (DELETE FROM retrace._unlinked RETURNING *),
    changed AS (SELECT source_id, vehicle_id, min(since) AS since FROM taken GROUP BY 1, 2),
    leg AS (
        SELECT since, leg.*, coalesce(CASE
                   WHEN trip_key IS NULL THEN  -- the two days need not agree to the second on when a trip began or ended
                        unit_id <> lag(unit_id) OVER along AND started_at <= lag(ended_at) OVER along + interval '2 min'
                        AND (started_at = lag(ended_at) OVER along
                             OR ST_DistanceSphere(origin::geometry, (lag(destination) OVER along)::geometry) < same_place_m)
                   ELSE trip_key = lag(trip_key) OVER along
                        AND (unit_id = lag(unit_id) OVER along OR started_at <= lag(ended_at) OVER along + max_gap) END, false) AS joins
        FROM changed, LATERAL (
            (SELECT * FROM retrace._trips WHERE (vehicle_id, source_id) = (changed.vehicle_id, changed.source_id) AND is_trip AND started_at < since
             ORDER BY started_at DESC LIMIT 1)
            UNION ALL
            SELECT * FROM retrace._trips WHERE (vehicle_id, source_id) = (changed.vehicle_id, changed.source_id) AND is_trip AND started_at >= since) AS leg
        WINDOW along AS (PARTITION BY leg.source_id, leg.vehicle_id ORDER BY started_at, track_nth)),
    chained AS (SELECT *, count(*) FILTER (WHERE NOT joins) OVER (PARTITION BY source_id, vehicle_id ORDER BY started_at, track_nth) AS chain FROM leg),
    linked AS (
        SELECT trip_id, (head_id, earlier_traversals) AS former,
               nullif(first_value(CASE WHEN started_at < since THEN coalesce(head_id, trip_id) ELSE trip_id END) OVER trip, trip_id) AS head_id,
               (first_value(CASE WHEN started_at < since THEN earlier_traversals ELSE 0 END) OVER trip + sum(traversals) OVER trip - traversals)::integer AS earlier
        FROM chained WINDOW trip AS (PARTITION BY source_id, vehicle_id, chain ORDER BY started_at, track_nth)),
    updated AS (
        UPDATE retrace._trips SET head_id = linked.head_id, earlier_traversals = earlier FROM linked
        WHERE _trips.trip_id = linked.trip_id AND ROW(linked.head_id, earlier) IS DISTINCT FROM former RETURNING unit_id)
    SELECT ARRAY(SELECT unit_id FROM updated) INTO relinked;
    PERFORM retrace._queue_for_copy(relinked);
END $$;
