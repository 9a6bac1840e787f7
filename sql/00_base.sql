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

-- The quick way in and out of Python. PL/Python takes each number of an array through text, so numbers travel as
-- the array's own bytes. byteasend returns a copy of any varlena, less its length word, which makes it a cast.
CREATE FUNCTION retrace._bytes(numbers anyarray) RETURNS bytea LANGUAGE internal IMMUTABLE STRICT AS 'byteasend';

-- A cast to an array trusts the array's header, so nobody but the owner may call these.
CREATE FUNCTION retrace._cast_float8s(bytea) RETURNS float8[] LANGUAGE internal IMMUTABLE STRICT AS 'byteasend';
CREATE FUNCTION retrace._cast_int8s(bytea) RETURNS int8[] LANGUAGE internal IMMUTABLE STRICT AS 'byteasend';
CREATE FUNCTION retrace._cast_timestamps(bytea) RETURNS timestamptz[]
LANGUAGE internal IMMUTABLE STRICT AS 'byteasend';
REVOKE ALL ON FUNCTION retrace._cast_float8s, retrace._cast_int8s, retrace._cast_timestamps FROM PUBLIC;

-- Eight-byte elements under the header of a sample, which has one element. By utils/array.h that is five words: the
-- dimensions, the offset of the data, the type, the length and the lower bound. The elements of any array follow them.
CREATE FUNCTION retrace._with_header(sample bytea, elements bytea) RETURNS bytea LANGUAGE sql IMMUTABLE
RETURN substr(sample, 1, 12) || substr(retrace._bytes(ARRAY[length(elements) / 8]), 21) || substr(sample, 17, 4) || elements;

-- These are safe with any input: the header is the server's own, and counts no more elements than follow it.
CREATE FUNCTION retrace._float8s(elements bytea) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN length(elements) < 8 THEN '{}'
                ELSE retrace._cast_float8s(retrace._with_header(retrace._bytes('{0}'::float8[]), elements)) END;
END $$;

CREATE FUNCTION retrace._int8s(elements bytea) RETURNS int8[]
LANGUAGE plpgsql IMMUTABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN length(elements) < 8 THEN '{}'
                ELSE retrace._cast_int8s(retrace._with_header(retrace._bytes('{0}'::int8[]), elements)) END;
END $$;

CREATE FUNCTION retrace._timestamps(elements bytea) RETURNS timestamptz[]
LANGUAGE plpgsql IMMUTABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN length(elements) < 8 THEN '{}'
                ELSE retrace._cast_timestamps(retrace._with_header(retrace._bytes('{epoch}'::timestamptz[]), elements)) END;
END $$;
