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
DO $$
BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'datasync') THEN
        ALTER EXTENSION datasync DROP TABLE datasync.job;
        ALTER EXTENSION datasync ADD TABLE datasync.job;
    END IF;
END $$;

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
    ADD retains boolean NOT NULL DEFAULT false,
    -- The version of include and exclude that it has taken in.
    ADD selected bigint;
UPDATE datasync.table_plan SET selected = (body -> 'selected')::bigint, state = body ->> 'state', relid = (body #>> '{shape,oid}')::oid,
    relations = ARRAY(SELECT jsonb_array_elements_text((body #> '{shape,oid}') || jsonb_path_query_array(body, '$.shape.leaves[*].oid'))::oid),
    schema_name = body #>> '{shape,name,schema}', table_name = body #>> '{shape,name,name}', target = body -> 'target',
    retains = body ->> 'surplus' IS NOT DISTINCT FROM 'retained';

CREATE TABLE datasync.column_plan (
    table_id integer NOT NULL REFERENCES datasync.table_plan ON DELETE CASCADE,
    column_id smallint NOT NULL,
    name text NOT NULL,
    is_derived boolean NOT NULL,
    target text NOT NULL,
    state text NOT NULL,
    -- Whether include or exclude keeps it out, and the pattern of deny_columns that does.
    is_unlisted boolean NOT NULL,
    denied_by text
);
ALTER TABLE datasync.column_plan REPLICA IDENTITY FULL;
CREATE INDEX column_plan_by_table ON datasync.column_plan (table_id);
COMMENT ON TABLE datasync.column_plan IS 'Internal: the columns of each table''s plan';
INSERT INTO datasync.column_plan
SELECT table_id, number, c #>> '{source,name}', number >= 2000, c ->> 'target', c ->> 'state',
       (body -> 'unlisted' @> to_jsonb(number)) IS TRUE, body -> 'denied' ->> number::text
FROM datasync.table_plan, jsonb_array_elements(body -> 'columns') c, CAST(c #>> '{source,number}' AS smallint) number;

-- Another sync writes the table too.
ALTER TABLE datasync.target ADD is_shared boolean NOT NULL DEFAULT false;

DROP FUNCTION IF EXISTS datasync._fork, datasync._parse, datasync._condition, datasync._derivation;

-- A dump of a catalog that is no extension has this table too, and must name the same tables when it is restored.
ALTER TABLE datasync.forced_identity ALTER relid TYPE regclass;

-- The rest is used only without the library. Like shape, observation is written in the application's transaction.
CREATE TABLE datasync.observation (
    id bigserial PRIMARY KEY,
    sync_id integer NOT NULL,
    xid bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint,
    kind text NOT NULL CHECK (kind IN ('ddl', 'note', 'join', 'rekey', 'remove', 'start', 'rehearse', 'restore')),
    -- Whether the sync had been started by then.
    recording boolean NOT NULL,
    -- The synced tables that a call of the API was about.
    table_ids integer[] NOT NULL,
    -- The relations that were looked for, the names of those that were there, and all that was found.
    relids oid[] NOT NULL,
    names text[] COLLATE "C" NOT NULL,
    survey json NOT NULL,
    statement jsonb NOT NULL,
    logged_in_as text NOT NULL DEFAULT session_user,
    observed_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX observation_by_sync ON datasync.observation (sync_id, id);
CREATE INDEX observation_by_table ON datasync.observation USING gin (relids, names) WITH (fastupdate = off);
COMMENT ON TABLE datasync.observation IS 'Internal: tables as a statement or a call left them, until the sidecar has recorded their shapes and changes';

-- The observation that a row was recorded from, until the stream has passed that. In a row for no table, the one that it marks.
ALTER TABLE datasync.shape ADD observation bigint;

CREATE TABLE datasync.forecast (
    sync_id integer PRIMARY KEY REFERENCES datasync.sync ON DELETE CASCADE,
    -- What _basis and _fingerprint gave for the catalog that it was made from. No basis if that had more to be recorded.
    basis text,
    fingerprint text NOT NULL,
    -- It takes in all that was committed by then.
    taken_at timestamptz NOT NULL,
    verdicts jsonb NOT NULL,
    mappings json NOT NULL,
    blockers json NOT NULL,
    findings json NOT NULL,
    target_ddl json NOT NULL,
    cleanup_ddl json NOT NULL
);
COMMENT ON TABLE datasync.forecast IS 'Internal: what the sidecar''s planner makes of each sync, for the views';

CREATE TABLE datasync.sealed_expression (seal text NOT NULL);
ALTER TABLE datasync.sealed_expression REPLICA IDENTITY FULL;
CREATE INDEX sealed_expression_by_seal ON datasync.sealed_expression (seal);
COMMENT ON TABLE datasync.sealed_expression IS 'Internal: the hash of each expression that this database has checked';

CREATE TABLE datasync.doomed_slot (
    slot_name text NOT NULL,
    -- How often its trigger has fired in a row, and in which message of the client's.
    firings integer NOT NULL DEFAULT 0,
    fired_in timestamptz NOT NULL DEFAULT statement_timestamp()
);
ALTER TABLE datasync.doomed_slot REPLICA IDENTITY FULL;
COMMENT ON TABLE datasync.doomed_slot IS 'Internal: the slots that this transaction drops when it commits';

-- A server may refuse to add a column with a default to a table whose row type a function's body uses.
ALTER TABLE datasync.sync
    ADD auto_approve text[],
    ADD auto_approved_by text,
    ADD target_names text CHECK (target_names IN ('stable', 'follow')),
    ADD target_schema text,
    ADD except_tables text[],
    ADD recreate_views boolean,
    ADD mode text CHECK (mode IN ('mirror', 'soft_delete', 'append')),
    ADD metadata boolean,
    ADD source_id text,
    ADD types text CHECK (types IN ('text', 'native')),
    -- When it was made or last recovered, in seconds. It leads a version's position, as another server's WAL may be behind.
    ADD era bigint;
ALTER TABLE datasync.sync
    ALTER auto_approve SET DEFAULT '{}', ALTER target_names SET DEFAULT 'stable', ALTER except_tables SET DEFAULT '{}',
    ALTER recreate_views SET DEFAULT false, ALTER mode SET DEFAULT 'mirror', ALTER metadata SET DEFAULT false, ALTER types SET DEFAULT 'text',
    ALTER era SET DEFAULT floor(extract(epoch FROM now()));
UPDATE datasync.sync SET auto_approve = DEFAULT, target_names = DEFAULT, except_tables = DEFAULT, recreate_views = DEFAULT,
    mode = DEFAULT, metadata = DEFAULT, types = DEFAULT, era = DEFAULT;
ALTER TABLE datasync.sync
    ALTER auto_approve SET NOT NULL, ALTER target_names SET NOT NULL, ALTER except_tables SET NOT NULL, ALTER recreate_views SET NOT NULL,
    ALTER mode SET NOT NULL, ALTER metadata SET NOT NULL, ALTER types SET NOT NULL, ALTER era SET NOT NULL;
ALTER TABLE datasync.sync_table ADD mode text CHECK (mode IN ('mirror', 'soft_delete', 'append')), ADD partition_by text;

-- These take further arguments now. 97_retired.sql passes their grants on, and drops them.
DO $$
DECLARE
    name text;
BEGIN
    FOR name IN
        SELECT proname FROM pg_proc
        WHERE pronamespace = 'datasync'::regnamespace AND proname IN ('create_sync', 'alter_sync', 'add_table', 'alter_table', 'map_column')
    LOOP
        EXECUTE format('ALTER FUNCTION datasync.%I RENAME TO %I', name, '_retired_' || name);
    END LOOP;
END $$;
DROP FUNCTION IF EXISTS datasync._check_patterns, datasync._followable;

-- In bytes. NULL is never, which the syncs of 0.1.0 keep.
ALTER TABLE datasync.sync ADD hold_after bigint;

CREATE TABLE datasync.hold (
    table_id integer PRIMARY KEY,
    sync_id integer NOT NULL REFERENCES datasync.sync ON DELETE CASCADE,
    -- One for a change ends as soon as the table's changes may pass. The others last until a person makes them such a one.
    cause text NOT NULL CHECK (cause IN ('change', 'failure', 'person')),
    detail text,
    since timestamptz NOT NULL DEFAULT now(),
    -- It begins with the first transaction that commits after this.
    not_before pg_lsn NOT NULL DEFAULT '0/0',
    -- The table's schema changes that the stream has passed, and the latest shape row among them.
    steps jsonb NOT NULL DEFAULT '[]',
    shape_id bigint NOT NULL DEFAULT 0,
    has_writes boolean NOT NULL DEFAULT false,
    -- How many keys are noted, and whether others have changed too.
    keys bigint NOT NULL DEFAULT 0,
    has_overflowed boolean NOT NULL DEFAULT false
);
COMMENT ON TABLE datasync.hold IS 'Internal: the tables that stay at the target as they are, while their sync goes on';

CREATE TABLE datasync.held_key (
    table_id integer,
    key text[] COLLATE "C",
    -- Its row was deleted or given another key, whether or not it has one again.
    deleted boolean NOT NULL,
    PRIMARY KEY (table_id, key)
);
COMMENT ON TABLE datasync.held_key IS 'Internal: the keys that have changed while a table was held, until it has caught up';

-- The plan with which the stream passed it, as its table is held.
ALTER TABLE datasync.change ADD deferred bigint;
-- The table that the sync last failed for, if that was one's own failure, and the error.
ALTER TABLE datasync.progress ADD failed_table integer, ADD failure text;
ALTER TABLE datasync.job DROP CONSTRAINT job_kind_check,
    ADD CONSTRAINT job_kind_check CHECK (kind IN ('copy', 'backfill', 'resync', 'verify', 'refetch', 'catch_up'));
-- A row that the target refuses has no column, and an empty target_column.
ALTER TABLE datasync.bad_value ALTER column_name DROP NOT NULL;
DROP FUNCTION IF EXISTS datasync._quarantine, datasync._wal_limit;

-- In bytes, and only for BigQuery. NULL is none. The syncs of 0.1.0 get the default, in a dump too.
ALTER TABLE datasync.sync ADD daily_budget bigint CHECK (daily_budget > 0);
ALTER TABLE datasync.sync ALTER daily_budget SET DEFAULT 1::bigint << 40;
UPDATE datasync.sync SET daily_budget = DEFAULT;

ALTER TABLE datasync.progress
    -- The bytes that were billed on a day in UTC.
    ADD billed bigint,
    ADD billed_on date,
    -- The bytes that were left of the budget when a flush was last paid for, or owed if it is negative.
    ADD balance double precision,
    ADD paid_at timestamptz,
    ADD overspending text,
    -- Until when rows wait for the budget.
    ADD flush_due timestamptz,
    -- Every slot from before a recover. The target keeps their checkpoints, which fence their old sources.
    ADD past_slots text[];

CREATE TABLE datasync.dropped_sync (
    slot_name text PRIMARY KEY,
    past_slots text[] NOT NULL,
    sync_id integer NOT NULL,
    name text NOT NULL,
    sink text NOT NULL,
    sink_kind text NOT NULL,
    secret text,
    dropped_at timestamptz NOT NULL DEFAULT now()
);
COMMENT ON TABLE datasync.dropped_sync IS 'Internal: the syncs whose checkpoints a sidecar has yet to remove from their targets';

ALTER TABLE datasync.sync ADD rehearsing boolean;
ALTER TABLE datasync.progress
    -- In a rehearsal, the file that each table and partition had when it was last looked at.
    ADD rehearsed_files jsonb,
    -- The sidecar that has asked for the sync, and when.
    ADD successor text,
    ADD asked_at timestamptz;

CREATE TABLE datasync.new_partition (
    -- That of the shape row which marked it in the stream.
    id bigint,
    sync_id integer NOT NULL,
    table_id integer,
    xid bigint NOT NULL,
    relid oid NOT NULL,
    body jsonb NOT NULL,
    PRIMARY KEY (table_id, id)
);
COMMENT ON TABLE datasync.new_partition IS 'Internal: the partitions that were made since their table''s last shape, until its plan has them';
