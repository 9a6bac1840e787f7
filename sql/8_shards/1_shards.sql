-- Several machines. Each shard learns from its own vehicles. A coordinator adds up their cubes, fits on all of
-- their trips, and hands each shard the model and the other shards' sums.

-- The built-in sum of bigints takes a slow detour through numeric.
CREATE OR REPLACE AGGREGATE retrace._sum(bigint) (SFUNC = int8pl, STYPE = bigint);

CREATE OR REPLACE FUNCTION retrace._take_handback() RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    latest retrace._handbacks;
BEGIN
    SELECT _handbacks.* INTO latest FROM retrace._handbacks JOIN retrace.settings USING (timezone, bin) ORDER BY merged_at DESC LIMIT 1;
    IF latest.taken IS NOT FALSE THEN
        RETURN;
    END IF;
    PERFORM retrace._add_to_cells('retrace._cube_weekly', 'day', $sql$
        SELECT road_id, day, hour_bin, _sum(sign * count), _sum(sign * distance), _sum(sign * duration), _sum(sign * squares)
        FROM retrace._cube_elsewhere, LATERAL (SELECT CASE
            WHEN merged_at = (SELECT merged_at FROM retrace._handbacks WHERE taken) THEN -1
            WHEN merged_at = $sql$ || quote_literal(latest.merged_at) || ' THEN 1 ELSE 0 END) AS signs (sign) GROUP BY 1, 2, 3');
    DELETE FROM retrace._cube_elsewhere WHERE merged_at < latest.merged_at;
    DELETE FROM retrace._handbacks WHERE merged_at < latest.merged_at;
    UPDATE retrace._handbacks SET taken = true, model = NULL WHERE merged_at = latest.merged_at;
    PERFORM retrace._store_model(latest.model, 0, handed_back => true);
    INSERT INTO retrace._chores VALUES ('tdc'), ('warm') ON CONFLICT DO NOTHING;
END $$;

-- What the coordinator reads from a shard. First, signed rows that add up to its own share of the weekly cube.
CREATE OR REPLACE VIEW retrace._cube_own AS
TABLE retrace._cube_weekly
UNION ALL
SELECT road_id, day, hour_bin, -count, -distance, -duration, -squares
FROM retrace._cube_elsewhere JOIN retrace._handbacks USING (merged_at) WHERE taken;

-- The checksum is linear, so that of a merged date is the sum of the shards'. Only dates that differ are sent.
CREATE OR REPLACE VIEW retrace._cube_dates AS
SELECT date, sum(hashint8(road_id * 288 + hour_bin)::numeric * (count + distance + duration + squares)) AS checksum
FROM retrace._cube_daily GROUP BY date;

CREATE OR REPLACE VIEW retrace._shard_state AS
SELECT (SELECT extversion FROM pg_extension WHERE extname = 'retrace') AS version, timezone, bin,
       (SELECT bit_xor(fingerprint) FROM retrace._road_fingerprints) AS roads,
       (SELECT coalesce(sum(fixes), 0) FROM retrace._track_bytes) AS fixes,
       EXISTS (SELECT FROM retrace._fitted WHERE handed_back AND NOT outdated) AS has_merged_model
FROM retrace.settings;

-- Makes a shard's relations into temporary foreign tables, named with its number at the end.
CREATE OR REPLACE FUNCTION retrace._open_shard(server name, number integer) RETURNS retrace._shard_state
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    ours CONSTANT retrace._shard_state := (SELECT state FROM retrace._shard_state AS state);
    theirs retrace._shard_state;
    relation name;
    difference text;
BEGIN
    FOREACH relation IN ARRAY '{_shard_state, _cube_dates, _cube_daily, _cube_own, _lots, _cube_elsewhere, _handbacks}'::name[] LOOP
        EXECUTE format($sql$CREATE FOREIGN TABLE pg_temp.%I (%s) SERVER %I
                            OPTIONS (schema_name 'retrace', table_name %L, fetch_size '1000', batch_size '1000')$sql$,
                       relation || '_' || number,
                       (SELECT string_agg(format('%I %s', attname, atttypid::regtype), ', ' ORDER BY attnum) FROM pg_attribute
                        WHERE attrelid = ('retrace.' || relation)::regclass AND attnum > 0 AND NOT attisdropped),
                       server, relation);
    END LOOP;
    EXECUTE format('TABLE pg_temp._shard_state_%s', number) INTO theirs;
    difference := CASE WHEN theirs.version <> ours.version THEN 'version of retrace'
                       WHEN (theirs.timezone, theirs.bin) <> (ours.timezone, ours.bin) THEN 'time zone or bin'
                       WHEN theirs.roads IS DISTINCT FROM ours.roads THEN 'roads' END;
    IF difference IS NOT NULL THEN
        RAISE 'shard "%" differs from this server in its %', server, difference USING ERRCODE = 'object_not_in_prerequisite_state',
        HINT = 'Every server needs the same version and settings, and the same rows in retrace.roads, ids included.';
    END IF;
    RETURN theirs;
END $$;

CREATE OR REPLACE FUNCTION retrace._union_of_shards(relation text, shards integer) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT string_agg(format('TABLE pg_temp.%s_%s', relation, n), ' UNION ALL ') FROM generate_series(1, shards) AS n);

CREATE OR REPLACE FUNCTION retrace.merge_shards(VARIADIC servers name[]) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off SET work_mem = '64MB' AS $$
DECLARE
    shards CONSTANT integer := cardinality(servers);
    states retrace._shard_state[];
    all_fixes bigint;
    dates date[];
BEGIN
    PERFORM retrace._lock_out_batches();
    IF EXISTS (SELECT FROM retrace.sources) THEN
        RAISE 'a coordinator cannot have sources of its own' USING ERRCODE = 'object_not_in_prerequisite_state',
        HINT = 'Call add_source on each shard, for its partition.';
    ELSIF (shards > 0 AND shards = (SELECT count(DISTINCT server) FROM unnest(servers) AS server)) IS NOT TRUE THEN
        RAISE 'name each shard''s foreign server once' USING ERRCODE = 'invalid_parameter_value';
    END IF;
    states := ARRAY(SELECT retrace._open_shard(server, n::integer) FROM unnest(servers) WITH ORDINALITY AS shard (server, n));

    EXECUTE format('SELECT ARRAY(SELECT date FROM (%s UNION ALL SELECT date, -checksum FROM retrace._cube_dates) AS dates
                                 GROUP BY date HAVING sum(checksum) <> 0)', retrace._union_of_shards('_cube_dates', shards))
    INTO dates;
    EXECUTE format('INSERT INTO retrace._cube_changes SELECT * FROM (
                        %s UNION ALL SELECT road_id, date, hour_bin, -count, -distance, -duration, -squares FROM retrace._cube_daily
                    ) AS cells WHERE date = ANY ($1)', retrace._union_of_shards('_cube_daily', shards))
    USING dates;

    -- A shard that has fitted for itself has done so because a vehicle was forgotten or the roads have changed.
    all_fixes := (SELECT sum(fixes) FROM unnest(states));
    EXECUTE 'CREATE TEMP VIEW _all_lots AS ' || retrace._union_of_shards('_lots', shards);
    IF NOT EXISTS (SELECT FROM retrace._fitted WHERE NOT outdated AND abs(all_fixes - fixes) * 10 < fixes)
       OR EXISTS (SELECT FROM unnest(states) WHERE NOT has_merged_model) THEN
        PERFORM retrace._store_model(retrace._fit_model('pg_temp._all_lots'), all_fixes, handed_back => true);
    END IF;
    PERFORM retrace._publish();

    FOR n IN 1 .. shards LOOP
        EXECUTE format($sql$
            INSERT INTO pg_temp._cube_elsewhere_%1$s
            SELECT road_id, day, hour_bin, sum(count), sum(distance), sum(duration), sum(squares), $1
            FROM (TABLE retrace._cube_weekly
                  UNION ALL SELECT road_id, day, hour_bin, -count, -distance, -duration, -squares FROM pg_temp._cube_own_%1$s) AS cells
            GROUP BY 1, 2, 3 HAVING sum(count) > 0$sql$, n) USING statement_timestamp();
        EXECUTE format('INSERT INTO pg_temp._handbacks_%s SELECT $1, (SELECT model FROM retrace._fitted), timezone, bin, false
                        FROM retrace.settings', n) USING statement_timestamp();
    END LOOP;

    DROP VIEW pg_temp._all_lots;
    EXECUTE (SELECT 'DROP FOREIGN TABLE ' || string_agg(oid::regclass::text, ', ') FROM pg_class
             WHERE relnamespace = pg_my_temp_schema() AND relkind = 'f' AND relname ~ '^_\w+_\d+$');
@plain_errors@
END $$;

COMMENT ON FUNCTION retrace.merge_shards IS
'On a coordinator: adds up the cubes of the shards behind these postgres_fdw servers, fits on all of their trips, and hands the result back. Each shard takes it up with its next `refresh`, and then answers as one server with all fixes would. Name all shards every time.';
