-- Raising an error anew drops the Python traceback that PL/Python puts into its CONTEXT. A function
-- that calls Python does so with the handler in plain_errors.txt, which the installer puts wherever that name stands between @ signs.
CREATE OR REPLACE FUNCTION retrace._raise(state text, message text, hint text DEFAULT NULL) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    message := pg_catalog.regexp_replace(message, '^(spiexceptions\.\w+|plpy\.\w*Error): ', '');
    IF hint <> '' THEN
        RAISE USING ERRCODE = state, MESSAGE = message, HINT = hint;
    END IF;
    RAISE USING ERRCODE = state, MESSAGE = message;
END $$;
