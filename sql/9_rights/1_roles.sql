-- Who may do what. The rights follow from rules, so that a new object is never left open by accident.
--   retrace_reader  restores, and reads the roads and what is summed over all vehicles.
--   retrace_admin   also imports, refreshes and reads what single vehicles did.
-- Roles belong to the whole cluster, and stay when the extension is dropped.
-- An update sets the rights of new objects only. On the others it would undo users' grants, or have the server
-- record them as the extension's own, which pg_dump leaves out.

DO $$
DECLARE
    -- With these tables, the reader gets every view that reads no other.
    impersonal CONSTANT name[] := '{roads, tdc, _state, _settings, _fitted, _cube_daily, _cube_weekly, _tgain_models}';
    summaries CONSTANT name[] := '{quality}';
    -- The reader gets the routines that cannot write, except these, which trust the bytes that they are given.
    trusting CONSTANT name[] := '{_extract, _unit_inputs, _fit_model, _tgain_tracks, _tgain_history}';
    command text;
BEGIN
    IF to_regrole('retrace_reader') IS NULL THEN
        CREATE ROLE retrace_reader;
    END IF;
    IF to_regrole('retrace_admin') IS NULL THEN
        CREATE ROLE retrace_admin IN ROLE retrace_reader;
    END IF;
    IF NOT (has_schema_privilege('retrace_reader', 'retrace', 'USAGE') AND has_schema_privilege('retrace_admin', 'retrace', 'USAGE')) THEN
        GRANT USAGE ON SCHEMA retrace TO retrace_reader, retrace_admin;
    END IF;

    FOR command IN
        WITH RECURSIVE member AS (
            SELECT classid, objid AS oid FROM pg_depend
            WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'retrace')),
        granted AS (SELECT classoid, objoid FROM pg_init_privs),
        relation AS (SELECT * FROM pg_class JOIN member USING (oid) WHERE classid = 'pg_class'::regclass),
        routine AS (SELECT * FROM pg_proc JOIN member USING (oid) WHERE classid = 'pg_proc'::regclass),
        personal AS (
            SELECT oid FROM relation WHERE relkind <> 'v' AND relname <> ALL (impersonal)
            UNION
            SELECT ev_class FROM personal
            JOIN pg_depend ON (classid, refclassid, refobjid) = ('pg_rewrite'::regclass, 'pg_class'::regclass, personal.oid)
            JOIN pg_rewrite ON pg_rewrite.oid = objid)
        SELECT format('REVOKE ALL ON %1$s FROM PUBLIC, retrace_reader, retrace_admin; GRANT %2$s ON %1$s TO retrace_admin;',
                      oid::regclass, CASE relkind WHEN 'r' THEN 'SELECT, INSERT, UPDATE, DELETE' WHEN 'S' THEN 'SELECT, USAGE' ELSE 'SELECT' END)
               || CASE WHEN relname = ANY (summaries) OR oid NOT IN (TABLE personal)
                       THEN format('GRANT SELECT ON %s TO retrace_reader', oid::regclass) ELSE '' END
        FROM relation WHERE relkind IN ('r', 'v', 'm', 'S') AND (classid, oid) NOT IN (TABLE granted)
        UNION ALL
        SELECT format('REVOKE ALL ON ROUTINE %s FROM PUBLIC, retrace_reader, retrace_admin;', oid::regprocedure)
               || CASE WHEN starts_with(proname, '_cast_') THEN ''  -- they can crash the server: for the owner alone
                       ELSE format('GRANT EXECUTE ON ROUTINE %s TO retrace_admin', oid::regprocedure)
                            || CASE WHEN provolatile <> 'v' AND proname <> ALL (trusting) THEN ', retrace_reader' ELSE '' END END
        FROM routine WHERE (classid, oid) NOT IN (TABLE granted) OR starts_with(proname, '_cast_')
    LOOP
        EXECUTE command;
    END LOOP;
END $$;
