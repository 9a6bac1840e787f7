-- Units are learned apart. This joins the legs of one trip, and the parts of one stop, across midnights and silences.
-- Each vehicle is gone through from its last row before the change, which keeps what it is linked to.

CREATE OR REPLACE FUNCTION retrace._link() RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off SET work_mem = '64MB' SET enable_seqscan = off AS $$
DECLARE
    same_place_m CONSTANT float8 := 200;  -- a receiver that wakes up is often this far off
    most_devices CONSTANT integer := 4;  -- under one id, whose legs then overlap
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

    WITH RECURSIVE taken AS (DELETE FROM retrace._unlinked RETURNING *),
    changed AS (SELECT source_id, vehicle_id, min(since) AS since FROM taken GROUP BY 1, 2),
    leg AS (
        SELECT leg.trip_id, leg.traversals, (leg.head_id, leg.earlier_traversals) AS former, prior.trip_id AS prior_id,
               prior.started_at < since AS is_prior_settled, coalesce(prior.head_id, prior.trip_id) AS prior_head,
               prior.earlier_traversals + prior.traversals AS prior_traversals
        FROM changed, LATERAL (
            SELECT * FROM retrace._trips WHERE (vehicle_id, source_id) = (changed.vehicle_id, changed.source_id) AND is_trip AND started_at >= since OFFSET 0) AS leg
        LEFT JOIN LATERAL (
            SELECT * FROM (
                SELECT * FROM retrace._trips
                WHERE (vehicle_id, source_id) = (leg.vehicle_id, leg.source_id) AND started_at <= leg.started_at AND (is_trip OR trip_key = '')
                  AND (started_at, ended_at, track_nth) < (leg.started_at, leg.ended_at, leg.track_nth)
                ORDER BY started_at DESC, ended_at DESC LIMIT CASE WHEN leg.trip_key IS NULL THEN most_devices ELSE 1 END) AS latest
            WHERE CASE WHEN leg.trip_key IS NOT NULL THEN trip_key = leg.trip_key
                       -- The two days need not agree to the second on when a trip began or ended.
                       WHEN is_trip AND unit_id <> leg.unit_id AND leg.started_at <= ended_at + interval '2 min'
                       THEN leg.started_at = ended_at OR ST_DistanceSphere(leg.origin::geometry, destination::geometry) < same_place_m END
            ORDER BY leg.origin <-> destination LIMIT 1) AS prior ON true),
    linked AS (
        SELECT trip_id, traversals, former, prior_head AS head_id, coalesce(prior_traversals, 0) AS earlier FROM leg WHERE is_prior_settled IS NOT FALSE
        UNION ALL
        SELECT later.trip_id, later.traversals, later.former, coalesce(head_id, linked.trip_id), earlier + linked.traversals
        FROM linked JOIN (SELECT * FROM leg WHERE NOT is_prior_settled) AS later ON prior_id = linked.trip_id),
    updated AS (
        UPDATE retrace._trips SET head_id = linked.head_id, earlier_traversals = earlier FROM linked
        WHERE _trips.trip_id = linked.trip_id AND ROW(linked.head_id, earlier) IS DISTINCT FROM former RETURNING unit_id)
    SELECT ARRAY(SELECT unit_id FROM updated) INTO relinked;
    PERFORM retrace._queue_for_copy(relinked);
END $$;
