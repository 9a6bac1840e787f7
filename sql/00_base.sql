-- Cache keys. Whoever changes what a token stands for renews it in the same transaction.
-- They are random, so that a rolled-back change can never be mistaken for a later one.
CREATE TABLE retrace._state (
    roads_token uuid NOT NULL DEFAULT gen_random_uuid(),   -- roads
    learned_token uuid NOT NULL DEFAULT gen_random_uuid()  -- settings, tdc and _fitted
);
CREATE UNIQUE INDEX ON retrace._state ((true));
INSERT INTO retrace._state DEFAULT VALUES;

-- Raising an error anew drops the Python traceback that PL/Python puts into its CONTEXT.
CREATE FUNCTION retrace._raise(state text, message text, hint text DEFAULT NULL) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    message := pg_catalog.regexp_replace(message, '^(spiexceptions\.\w+|plpy\.\w*Error): ', '');
    IF hint <> '' THEN
        RAISE USING ERRCODE = state, MESSAGE = message, HINT = hint;
    END IF;
    RAISE USING ERRCODE = state, MESSAGE = message;
END $$;

-- The quick way out of Python. PL/Python turns each number of a list into text, which the server parses
-- again, so numbers leave as raw bytes. byteasend returns a copy of any varlena, which makes it a cast.
-- A cast to an array trusts the array's header, so nobody but the owner may call the _cast functions.
CREATE FUNCTION retrace._cast_bytes(float8[]) RETURNS bytea LANGUAGE internal IMMUTABLE STRICT AS 'byteasend';
CREATE FUNCTION retrace._cast_bytes(int8[]) RETURNS bytea LANGUAGE internal IMMUTABLE STRICT AS 'byteasend';
CREATE FUNCTION retrace._cast_bytes(timestamptz[]) RETURNS bytea LANGUAGE internal IMMUTABLE STRICT AS 'byteasend';
CREATE FUNCTION retrace._cast_float8s(bytea) RETURNS float8[] LANGUAGE internal IMMUTABLE STRICT AS 'byteasend';
CREATE FUNCTION retrace._cast_int8s(bytea) RETURNS int8[] LANGUAGE internal IMMUTABLE STRICT AS 'byteasend';
CREATE FUNCTION retrace._cast_timestamps(bytea) RETURNS timestamptz[]
LANGUAGE internal IMMUTABLE STRICT AS 'byteasend';
REVOKE ALL ON FUNCTION
    retrace._cast_bytes(float8[]), retrace._cast_bytes(int8[]), retrace._cast_bytes(timestamptz[]),
    retrace._cast_float8s, retrace._cast_int8s, retrace._cast_timestamps
FROM PUBLIC;

-- These are safe with any input: the server makes an array of the right size, and only its elements are
-- replaced. They start 20 bytes in (utils/array.h: one dimension, no null bitmap, less the length word).
CREATE FUNCTION retrace._float8s(elements bytea) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN retrace._cast_float8s(
        substr(retrace._cast_bytes(array_fill(0::float8, ARRAY[length(elements) / 8])), 1, 20) || elements);
END $$;

CREATE FUNCTION retrace._int8s(elements bytea) RETURNS int8[]
LANGUAGE plpgsql IMMUTABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN retrace._cast_int8s(
        substr(retrace._cast_bytes(array_fill(0::int8, ARRAY[length(elements) / 8])), 1, 20) || elements);
END $$;

CREATE FUNCTION retrace._timestamps(elements bytea) RETURNS timestamptz[]
LANGUAGE plpgsql IMMUTABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN retrace._cast_timestamps(
        substr(retrace._cast_bytes(array_fill('epoch'::timestamptz, ARRAY[length(elements) / 8])), 1, 20)
        || elements);
END $$;
