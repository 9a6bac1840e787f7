-- What the SQL reference lists.
WITH member AS (
    SELECT classid, objid AS oid FROM pg_depend
    WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'retrace')),
object AS (
    SELECT proname AS name, CASE prokind WHEN 'p' THEN 'procedure' ELSE 'function' END AS kind,
           obj_description(oid, 'pg_proc') AS comment, NULL::oid AS relation,
           pg_get_function_arguments(oid) AS arguments, pg_get_function_result(oid) AS result,
           has_function_privilege('retrace_reader', oid, 'EXECUTE') AS reader,
           has_function_privilege('retrace_admin', oid, 'EXECUTE') AS admin
    FROM pg_proc JOIN member USING (oid) WHERE classid = 'pg_proc'::regclass
    UNION ALL
    SELECT relname, CASE relkind WHEN 'r' THEN 'table' WHEN 'v' THEN 'view' ELSE 'materialized view' END,
           obj_description(oid, 'pg_class'), oid, NULL, NULL,
           has_table_privilege('retrace_reader', oid, 'SELECT'), has_table_privilege('retrace_admin', oid, 'SELECT')
    FROM pg_class JOIN member USING (oid) WHERE classid = 'pg_class'::regclass AND relkind IN ('r', 'v', 'm')
    UNION ALL
    SELECT typname, 'type', obj_description(pg_type.oid, 'pg_type'), typrelid, NULL, NULL, true, true
    FROM pg_type JOIN member USING (oid) LEFT JOIN pg_class ON pg_class.oid = typrelid
    WHERE classid = 'pg_type'::regclass AND coalesce(relkind, 'c') = 'c')
SELECT name::text, kind, comment, arguments, result,
       CASE WHEN reader THEN 'retrace_reader' WHEN admin THEN 'retrace_admin' ELSE 'superuser' END AS role,
       ARRAY(SELECT ARRAY[attname::text, format_type(atttypid, atttypmod), coalesce(col_description(attrelid, attnum), '')]
             FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum) AS columns
FROM object WHERE NOT starts_with(name, '_') ORDER BY name, arguments COLLATE "C"
