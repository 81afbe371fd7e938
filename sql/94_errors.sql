-- An error that is raised on purpose comes without the stack of our own functions, which tells a person nothing.
--
-- Only the outermost function can leave that out, by raising the error anew, and PL/pgSQL has no macros. So this puts the
-- same handler around the body of each function that people call. Without the library, that function's own line remains.

DO $$
DECLARE
    handler CONSTANT text := $handler$;
EXCEPTION WHEN OTHERS THEN
    DECLARE
        error_context text;
        error_detail text;
        error_hint text;
    BEGIN
        GET STACKED DIAGNOSTICS error_context = PG_EXCEPTION_CONTEXT, error_detail = PG_EXCEPTION_DETAIL, error_hint = PG_EXCEPTION_HINT;
        IF error_context !~ '^$|^[^\n]*datasync\.[^\n]*RAISE' THEN
            RAISE;
        END IF;
        PERFORM datasync._raise_bare(SQLSTATE, SQLERRM, error_detail, error_hint);
        IF error_hint = '' THEN
            RAISE USING ERRCODE = SQLSTATE, MESSAGE = concat_ws(': ', SQLERRM, nullif(error_detail, ''));
        ELSIF error_detail = '' THEN
            RAISE USING ERRCODE = SQLSTATE, MESSAGE = SQLERRM, HINT = error_hint;
        END IF;
        RAISE USING ERRCODE = SQLSTATE, MESSAGE = SQLERRM, DETAIL = error_detail, HINT = error_hint;
    END;
END $handler$;
    statement text;
BEGIN
    FOREACH statement IN ARRAY ARRAY(
        SELECT replace(pg_get_functiondef(p.oid), prosrc, regexp_replace(prosrc, '^(\s*#\w+ \w+)?', '\1 BEGIN') || handler)
        FROM pg_proc p JOIN pg_language l ON l.oid = prolang
        WHERE pronamespace = 'datasync'::regnamespace AND lanname = 'plpgsql' AND prokind = 'f' AND (
            proname !~ '^_' OR proname IN ('_changes', '_await', '_await_job', '_ticket', '_backfill', '_derive_column', '_add_table', '_alter_table', '_apply')))
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
