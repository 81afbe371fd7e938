-- A publication of all tables takes these in, and a published table needs a replica identity to be updated.
ALTER TABLE datasync.claim REPLICA IDENTITY FULL;
ALTER TABLE datasync.seal REPLICA IDENTITY FULL;
CREATE UNIQUE INDEX seal_only_row ON datasync.seal ((true));

-- The columns of the index that a table had as its identity.
ALTER TABLE datasync.forced_identity ADD previous_key smallint[];

ALTER TABLE datasync.sync_table
    -- The rows that its target has before the first copy were retained for an earlier table.
    ADD retains boolean NOT NULL DEFAULT false,
    -- take_over has been called, and the sidecar has yet to do it.
    ADD takes_over boolean NOT NULL DEFAULT false;

-- The sync is from before targets recorded their writers, so it may go on with a table that another writes too.
-- A new sync starts with false. The default is for the rows that are here, and for those in a dump of 0.1.0.
ALTER TABLE datasync.progress ADD may_share boolean NOT NULL DEFAULT true;

CREATE TABLE datasync.former_name (
    sync_id integer REFERENCES datasync.sync ON DELETE CASCADE,
    schema_name text COLLATE "C",
    table_name text COLLATE "C",
    table_id integer NOT NULL,
    PRIMARY KEY (sync_id, schema_name, table_name)
);
COMMENT ON TABLE datasync.former_name IS 'Internal: names that no shape has any more, by which a later table finds its mappings';
INSERT INTO datasync.former_name
SELECT sync_id, after #>> '{name,schema}', after #>> '{name,name}', max(table_id) FROM datasync.shape
WHERE table_name = '' AND after IS NOT NULL GROUP BY 1, 2, 3;

CREATE TABLE datasync.row_error (
    sync_id integer REFERENCES datasync.sync ON DELETE CASCADE,
    -- Zero if the error names no table.
    table_id integer,
    message text NOT NULL,
    raised_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (sync_id, table_id)
);
COMMENT ON TABLE datasync.row_error IS 'Internal: the latest error of each table that quotes values; see the view errors';

-- The messages of 0.1.0 could quote rows.
UPDATE datasync.sync_state SET detail = regexp_replace(detail, '(: | in the row ).*', '. Start the sync again to see why.')
WHERE state = 'failed' AND detail ~ '^(could not (write|commit)|the value of )';
UPDATE datasync.job SET detail = regexp_replace(detail, '(: | in the row ).*', '')
WHERE state = 'failed' AND detail ~ '^(could not (write|commit)|the value of )';
UPDATE datasync.progress SET trouble = NULL;

-- Jobs hold keys, so they aren't for whoever may dump. Only leaving the extension ends a table's being dumped.
ALTER EXTENSION datasync DROP TABLE datasync.job;
ALTER EXTENSION datasync ADD TABLE datasync.job;

DROP FUNCTION IF EXISTS datasync._shapes;
DROP FUNCTION IF EXISTS datasync._derive, datasync._compute, datasync._evaluate;

ALTER TABLE datasync.alert_message RENAME place TO outbox_id;
ALTER SEQUENCE datasync.alert_message_place_seq RENAME TO alert_message_outbox_id_seq;
COMMENT ON TABLE datasync.sync_table IS 'Internal: a synced table, which outlasts renames and swaps';

-- The manual's views depend on this one, and keep their grants.
ALTER VIEW IF EXISTS datasync._member RENAME TO _sync_table;
DROP FUNCTION IF EXISTS datasync._find_member, datasync._members_of, datasync._readable_member, datasync._new_member, datasync._planned_columns,
    datasync._check_present, datasync._named, datasync._column, datasync._check_key, datasync._set_key, datasync._configure,
    datasync._select, datasync._queue, datasync._refuse, datasync._refusals, datasync._finish_plan;
DROP FUNCTION IF EXISTS datasync._advance_job, datasync._check_auto_create;

-- What SQL needs to know of a plan, so that only the program reads its body. The rows in a dump of 0.1.0 get these from recover.
ALTER TABLE datasync.table_plan
    ADD state text CHECK (state IN ('carried', 'missing', 'excluded', 'retained', 'gone')),
    -- The source table at the stream's position, and with its partitions.
    ADD relid oid,
    ADD relations oid[],
    ADD schema_name text COLLATE "C",
    ADD table_name text COLLATE "C",
    ADD target jsonb,
    -- The target has rows that a person chose to keep.
    ADD retains boolean NOT NULL DEFAULT false;
UPDATE datasync.table_plan SET state = body ->> 'state', relid = (body #>> '{shape,oid}')::oid,
    relations = ARRAY(SELECT jsonb_array_elements_text((body #> '{shape,oid}') || jsonb_path_query_array(body, '$.shape.leaves[*].oid'))::oid),
    schema_name = body #>> '{shape,name,schema}', table_name = body #>> '{shape,name,name}', target = body -> 'target',
    retains = body ->> 'surplus' IS NOT DISTINCT FROM 'retained';

CREATE TABLE datasync.column_plan (
    table_id integer NOT NULL REFERENCES datasync.table_plan ON DELETE CASCADE,
    column_id smallint NOT NULL,
    name text NOT NULL,
    is_derived boolean NOT NULL,
    target text NOT NULL,
    state text NOT NULL
);
ALTER TABLE datasync.column_plan REPLICA IDENTITY FULL;
CREATE INDEX column_plan_by_table ON datasync.column_plan (table_id);
COMMENT ON TABLE datasync.column_plan IS 'Internal: the columns of each table''s plan';
INSERT INTO datasync.column_plan
SELECT table_id, number, c #>> '{source,name}', number >= 2000, c ->> 'target', c ->> 'state'
FROM datasync.table_plan, jsonb_array_elements(body -> 'columns') c, CAST(c #>> '{source,number}' AS smallint) number;

-- Another sync writes the table too.
ALTER TABLE datasync.target ADD is_shared boolean NOT NULL DEFAULT false;
