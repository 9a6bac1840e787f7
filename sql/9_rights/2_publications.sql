-- A publication FOR ALL TABLES forbids updates and deletes in a table that has no replica identity.

DO $$
DECLARE
    keyless regclass;
BEGIN
    FOR keyless IN
        SELECT oid FROM pg_class
        WHERE relnamespace = 'retrace'::regnamespace AND relkind = 'r' AND relreplident = 'd'
          AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)
    LOOP
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', keyless);
    END LOOP;
END $$;
