-- The columns of a fix, in a source or in a query, and their values.

-- The optional numbers that a device reports. The installer takes them from pg_retrace.core.schema.
CREATE OR REPLACE FUNCTION retrace._readings() RETURNS text[] LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN '{@readings@}'::text[];

-- Built-in types only: the triggers cast them with the owner's rights, and anyone can write a cast for their own type.
CREATE OR REPLACE FUNCTION retrace._vehicle_types() RETURNS regtype[] LANGUAGE sql IMMUTABLE
RETURN '{text, varchar, bpchar, int2, int4, int8, numeric, uuid}'::regtype[];

CREATE OR REPLACE FUNCTION retrace._time_types() RETURNS regtype[] LANGUAGE sql IMMUTABLE
RETURN '{timestamptz, timestamp}'::regtype[];

CREATE OR REPLACE VIEW retrace._fix_columns (name, types, in_words, is_optional) AS
VALUES ('vehicle_id', retrace._vehicle_types(), 'text, an integer or a uuid', false),
       ('ts', retrace._time_types(), 'timestamptz or timestamp', false),
       ('geom', '{geometry, geography}', 'geometry or geography', false),
       ('fix_id', '{int2, int4, int8, numeric}', 'an integer', true)
UNION ALL
VALUES ('trip_key', retrace._vehicle_types(), 'text, an integer or a uuid', true)
UNION ALL
SELECT unnest(array_remove(retrace._readings(), 'trip_key')), '{float8, float4, numeric, int2, int4, int8}', 'a number', true;

-- With domains resolved.
CREATE OR REPLACE FUNCTION retrace._base_type(type regtype) RETURNS regtype
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce((SELECT retrace._base_type(typbasetype) FROM pg_type WHERE oid = type AND typtype = 'd'), type);
END $$;

-- NULL if there is no such column.
CREATE OR REPLACE FUNCTION retrace._column_type(relation regclass, column_name name) RETURNS regtype
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT retrace._base_type(atttypid) FROM pg_attribute WHERE attrelid = relation AND attname = column_name AND attnum > 0);
END $$;

-- A cast fails on a numeric that is too large or too small for a float8.
CREATE OR REPLACE FUNCTION retrace._reading(value float8) RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN value;
CREATE OR REPLACE FUNCTION retrace._reading(value numeric) RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN abs(value) < 1e-300 THEN 0 WHEN abs(value) > 1e300 AND value <> 'NaN' THEN sign(value)::float8 * 'Infinity'
            ELSE value::float8 END;

-- The number that stands for a trip's key in the core. A float8 holds it exactly. 0 is none.
CREATE OR REPLACE FUNCTION retrace._key_number(key text) RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(hashtextextended(nullif(key, '') COLLATE "C", 0) >> 12, 0)::float8;

-- The expression that gives the core a reading, from one that gives the user's value.
CREATE OR REPLACE FUNCTION retrace._read_as(reading text, value text) RETURNS text LANGUAGE sql STABLE
RETURN format(CASE WHEN value IS NULL THEN 'NULL::float8'
                   WHEN reading = 'trip_key' THEN 'retrace._key_number(%s::text)'
                   WHEN reading = 'accuracy_m' THEN 'nullif(retrace._reading(%s), 0)'  -- as Traccar and Android write "unknown"
                   ELSE 'retrace._reading(%s)' END, value);

-- A product that overflows is an error.
CREATE OR REPLACE FUNCTION retrace._times(value float8, factor float8) RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN abs(value) < 1e300 THEN value * factor ELSE value END;

-- The km/h in one of a unit, or NULL if that is unknown.
CREATE OR REPLACE FUNCTION retrace._kmh_in(unit text) RETURNS float8 LANGUAGE sql IMMUTABLE
RETURN CASE WHEN lower(unit) IN ('km/h', 'kmh', 'kph') THEN 1 WHEN lower(unit) IN ('m/s', 'ms', 'mps') THEN 3.6
            WHEN lower(unit) = 'mph' THEN 1.609344 WHEN lower(unit) IN ('knots', 'knot', 'kn', 'kt') THEN 1.852 END;

CREATE OR REPLACE FUNCTION retrace._lon_lat(lon float8, lat float8) RETURNS geometry LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ST_Point(lon, lat, 4326);

-- Longer ids do not fit into an index.
CREATE OR REPLACE FUNCTION retrace._is_vehicle_id(id text) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(octet_length(id) <= 2000, false);

-- A time that no fix can have counts as none. Call it in local time.
CREATE OR REPLACE FUNCTION retrace._credible(ts timestamptz) RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN ts >= date '1900-01-01' AND ts < date '2200-01-01' THEN ts END;
CREATE OR REPLACE FUNCTION retrace._credible(ts timestamp) RETURNS timestamp LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN ts >= date '1900-01-01' AND ts < date '2200-01-01' THEN ts END;

-- Of the functions that run once a fix, none has a search_path: setting it costs more than they do.
CREATE OR REPLACE FUNCTION retrace._to_degrees(geom geometry) RETURNS geometry LANGUAGE sql IMMUTABLE RETURN ST_Transform(geom, 4326);
CREATE OR REPLACE FUNCTION retrace._nowhere() RETURNS geometry LANGUAGE sql IMMUTABLE RETURN ST_Point('Infinity', 'Infinity', 4326);
CREATE OR REPLACE FUNCTION retrace._to_degrees_or_nowhere(geom geometry) RETURNS geometry LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN retrace._to_degrees(geom);
EXCEPTION WHEN internal_error THEN
    RETURN retrace._nowhere();
END $$;

-- The point in degrees, infinite if it has no place on the earth, or NULL for what is no point or has no SRID.
CREATE OR REPLACE FUNCTION retrace._in_degrees(geom geometry) RETURNS geometry LANGUAGE sql IMMUTABLE
RETURN CASE WHEN ST_GeometryType(geom) <> 'ST_Point' THEN NULL
            WHEN ST_SRID(geom) = 4326 THEN geom
            WHEN ST_SRID(geom) <> 0 THEN retrace._to_degrees_or_nowhere(geom) END;
