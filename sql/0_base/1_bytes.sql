-- The quick way in and out of Python. PL/Python takes each number of an array through text, so numbers travel as
-- the array's own bytes. byteasend returns a copy of any varlena, less its length word, which makes it a cast.
CREATE OR REPLACE FUNCTION retrace._bytes(numbers anyarray) RETURNS bytea LANGUAGE internal IMMUTABLE STRICT AS 'byteasend';

-- A cast to an array trusts the array's header, so nobody but the owner may call these.
CREATE OR REPLACE FUNCTION retrace._cast_float8s(bytea) RETURNS float8[] LANGUAGE internal IMMUTABLE STRICT AS 'byteasend';
CREATE OR REPLACE FUNCTION retrace._cast_int8s(bytea) RETURNS int8[] LANGUAGE internal IMMUTABLE STRICT AS 'byteasend';
CREATE OR REPLACE FUNCTION retrace._cast_timestamps(bytea) RETURNS timestamptz[]
LANGUAGE internal IMMUTABLE STRICT AS 'byteasend';
REVOKE ALL ON FUNCTION retrace._cast_float8s, retrace._cast_int8s, retrace._cast_timestamps FROM PUBLIC;

-- Eight-byte elements under the header of a sample, which has one element. By utils/array.h that is five words: the
-- dimensions, the offset of the data, the type, the length and the lower bound. The elements of any array follow them.
CREATE OR REPLACE FUNCTION retrace._with_header(sample bytea, elements bytea) RETURNS bytea LANGUAGE sql IMMUTABLE
RETURN substr(sample, 1, 12) || substr(retrace._bytes(ARRAY[length(elements) / 8]), 21) || substr(sample, 17, 4) || elements;

-- These are safe with any input: the header is the server's own, and counts no more elements than follow it.
CREATE OR REPLACE FUNCTION retrace._float8s(elements bytea) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN length(elements) < 8 THEN '{}'
                ELSE retrace._cast_float8s(retrace._with_header(retrace._bytes('{0}'::float8[]), elements)) END;
END $$;

CREATE OR REPLACE FUNCTION retrace._int8s(elements bytea) RETURNS int8[]
LANGUAGE plpgsql IMMUTABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN length(elements) < 8 THEN '{}'
                ELSE retrace._cast_int8s(retrace._with_header(retrace._bytes('{0}'::int8[]), elements)) END;
END $$;

CREATE OR REPLACE FUNCTION retrace._timestamps(elements bytea) RETURNS timestamptz[]
LANGUAGE plpgsql IMMUTABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN length(elements) < 8 THEN '{}'
                ELSE retrace._cast_timestamps(retrace._with_header(retrace._bytes('{epoch}'::timestamptz[]), elements)) END;
END $$;
