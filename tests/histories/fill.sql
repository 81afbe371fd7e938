-- Gives each empty table two rows, if made-up values can meet its constraints, and writes a row of every other table again.
CREATE SCHEMA filler;
CREATE SEQUENCE filler.number START 1000;
CREATE PROCEDURE filler.fill() LANGUAGE plpgsql AS $$
DECLARE
    t regclass;
    has_rows boolean;
    statement text;
BEGIN
    FOR t IN SELECT oid FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind = 'r'
                AND relname !~ '^(django_migrations|wagtailsearch_indexentry|wagtailcore_(page|locale|site|collection|workflowpage|(page)?revision))$' ORDER BY oid LOOP
        BEGIN
            EXECUTE format('SELECT EXISTS (TABLE %s)', t) INTO has_rows;
            IF has_rows THEN
                SELECT format('UPDATE %s SET %I = %2$I WHERE ctid = (SELECT min(ctid) FROM %1$s)', t, attname) INTO statement
                FROM pg_attribute WHERE attrelid = t AND attnum > 0 AND NOT attisdropped AND attidentity = '' AND attgenerated = '' LIMIT 1;
            ELSE
                SELECT format('INSERT INTO %s (%s) SELECT %s FROM (SELECT nextval(''filler.number'') FROM generate_series(1, 2)) s (n) ON CONFLICT DO NOTHING',
                              t, string_agg(quote_ident(attname), ', '), string_agg(coalesce(
                    (SELECT format('(SELECT %I FROM %s ORDER BY 1 OFFSET n %% least(2, greatest(1, (SELECT count(*) FROM %2$s))) LIMIT 1)', p.attname, confrelid::regclass)
                     FROM pg_constraint JOIN pg_attribute p ON p.attrelid = confrelid AND p.attnum = confkey[array_position(conkey, a.attnum)]
                     WHERE conrelid = t AND contype = 'f' LIMIT 1),
                    format('(%s)::%s', CASE WHEN typcategory = 'B' THEN 'n % 2 = 0' WHEN typcategory = 'D' THEN 'date ''2020-01-01'' + n::int * interval ''1 h'''
                                            WHEN typcategory = 'A' THEN '''{}''' WHEN typname = 'uuid' THEN 'md5(n::text)' ELSE 'n::text' END,
                           format_type(atttypid, atttypmod))), ', ')) INTO statement
                FROM pg_attribute a JOIN pg_type y ON y.oid = atttypid
                WHERE attrelid = t AND attnum > 0 AND NOT attisdropped AND attidentity = '' AND attgenerated = '' HAVING count(*) > 0;
            END IF;
            CONTINUE WHEN statement IS NULL;
            SET CONSTRAINTS ALL IMMEDIATE;
            EXECUTE statement;
        EXCEPTION WHEN integrity_constraint_violation OR data_exception OR raise_exception THEN
            NULL;
        END;
    END LOOP;
END $$;
