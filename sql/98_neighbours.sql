-- A publication of all tables has the catalog's too. Its subscribers stop at the first row of a table that they lack, so
-- the script writes none, and says so before anything else does.

DO $$
DECLARE
    publication text := datasync._publisher('datasync.sync');
BEGIN
    IF publication IS NOT NULL THEN
        RAISE WARNING 'publication "%" includes the tables of datasync', publication
            USING DETAIL = 'A subscriber that lacks them stops at their first row.',
                  HINT = 'Before you create a sync or an alert, ' || datasync._for_subscribers();
    END IF;
END $$;
