-- A sample that does not look at the outcome: first the trips that went somewhere, from as many vehicles as
-- there are. For each source it gives a query for those trips' first half hour.
WITH drawn AS (
    SELECT source_id, vehicle_id, date, started_at, least(ended_at, started_at + interval '30 min') AS until
    FROM retrace.trips JOIN retrace.sources ON name = trips.source,
         hashtextextended(vehicle_id, extract(epoch FROM started_at)::bigint) AS lot
    WHERE fixes > 1 AND date >= archived_before AND error IS NULL AND has_table_privilege(sources.source, 'SELECT')
    ORDER BY metres < 1000, row_number() OVER (PARTITION BY source_id, vehicle_id ORDER BY metres < 1000, lot), lot
    LIMIT %s)
SELECT format('SELECT vehicle_id, ts, geom, speed_kmh, heading_deg, accuracy_m, since::text AS trip_key FROM (%%s) AS fix'
              ' JOIN unnest(%%L::text[], %%L::timestamptz[], %%L::timestamptz[]) WITH ORDINALITY'
              ' AS trip (vehicle_id, since, until, unit) USING (unit) WHERE ts BETWEEN since AND until',
              retrace._fixes_query(sources, vehicles, dates), vehicles, since, until) AS query
FROM retrace.sources JOIN (
    SELECT source_id, array_agg(vehicle_id), array_agg(date), array_agg(started_at), array_agg(until)
    FROM drawn GROUP BY source_id) AS listed (source_id, vehicles, dates, since, until) USING (source_id)
ORDER BY source_id
