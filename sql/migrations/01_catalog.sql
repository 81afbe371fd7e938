-- The catalog. Capture writes sync_table, shape, change and suspect inside the application's own transaction, so they
-- have no foreign keys, whose checks would lock a shared row, and capture never updates another transaction's rows.

CREATE TABLE datasync.defaults (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    policy text NOT NULL
);
COMMENT ON TABLE datasync.defaults IS 'Internal: what set_default_policy stored';

CREATE TABLE datasync.sync (
    id serial PRIMARY KEY,
    name text NOT NULL UNIQUE,
    home text NOT NULL DEFAULT datasync._home(),
    -- NULL for a superuser, whose rights need no checking.
    owner text,
    sink_kind text NOT NULL,
    sink_shown text NOT NULL,
    secret text,
    slot_name text NOT NULL UNIQUE DEFAULT 'datasync_' || replace(gen_random_uuid()::text, '-', ''),
    recording boolean NOT NULL DEFAULT false,
    policy text NOT NULL CHECK (policy IN ('approve', 'widen', 'fail')),
    evolve_schema boolean NOT NULL,
    auto_create_table boolean NOT NULL,
    auto_backfill boolean NOT NULL DEFAULT false,
    new_columns text NOT NULL DEFAULT 'include' CHECK (new_columns IN ('include', 'ignore', 'require_approval')),
    deny_columns text[] NOT NULL DEFAULT '{}',
    on_truncate text NOT NULL DEFAULT 'approve' CHECK (on_truncate IN ('approve', 'ignore', 'mirror')),
    on_bad_value text NOT NULL DEFAULT 'fail' CHECK (on_bad_value IN ('fail', 'quarantine')),
    guard boolean NOT NULL DEFAULT false,
    copy_workers integer NOT NULL DEFAULT 2 CHECK (copy_workers BETWEEN 1 AND 16),
    copy_rate bigint NOT NULL DEFAULT 0 CHECK (copy_rate >= 0),
    flush_interval interval NOT NULL,
    flush_ms bigint GENERATED ALWAYS AS (extract(epoch FROM flush_interval) * 1000) STORED,
    max_retained_wal bigint CHECK (max_retained_wal > 0),
    created_by text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
COMMENT ON TABLE datasync.sync IS 'Internal: each sync and its settings; see the view syncs';

-- These two are in no dump, and their row security keeps them from pg_read_all_data.
CREATE TABLE datasync.credential (
    sync_id integer PRIMARY KEY REFERENCES datasync.sync ON DELETE CASCADE,
    sink text NOT NULL
);
ALTER TABLE datasync.credential ENABLE ROW LEVEL SECURITY;
COMMENT ON TABLE datasync.credential IS 'Internal: the address of each sink that has a password in it';

CREATE TABLE datasync.seal (key text);
ALTER TABLE datasync.seal ENABLE ROW LEVEL SECURITY;
COMMENT ON TABLE datasync.seal IS 'Internal: the key that shows an expression to have been checked by this database';

CREATE TABLE datasync.sync_state (
    sync_id integer PRIMARY KEY REFERENCES datasync.sync ON DELETE CASCADE,
    state text NOT NULL DEFAULT 'stopped'
        CHECK (state IN ('stopped', 'starting', 'running', 'pending_schema_approval', 'failed')),
    since timestamptz NOT NULL DEFAULT now(),
    detail text,
    -- It has failed for lack of changes, so only recover mends it.
    lost boolean NOT NULL DEFAULT false
);
COMMENT ON TABLE datasync.sync_state IS 'Internal: the state of each sync; see the view status';

-- Apart from sync_state, so that a heartbeat and a person's open transaction never wait for each other.
CREATE TABLE datasync.progress (
    sync_id integer PRIMARY KEY REFERENCES datasync.sync ON DELETE CASCADE,
    epoch bigint NOT NULL DEFAULT 0,
    -- Taken just after the slot was made. What it sees comes by copying, and all else by the stream.
    origin_snapshot text,
    origin_lsn pg_lsn,
    timeline integer,
    checkpoint_lsn pg_lsn,
    -- The checkpoint, while the sidecar is known not to be reading. The slot can't be past it.
    resting_lsn pg_lsn,
    released text CHECK (released IN ('stop', 'max_retained_wal')),
    -- The slots from before a recover, until the sidecar has finished that.
    former_slots text[] NOT NULL DEFAULT '{}',
    lag interval,
    seen_at timestamptz,
    sidecar text,
    sidecar_role text,
    described_at timestamptz,
    -- What the sidecar is trying again, what makes the two ends differ, and what differs by choice.
    trouble text,
    warning text,
    remark text,
    -- What mends the first thing in the warning.
    next_step text,
    -- The latest tickets of wait() for which the sync was found parked, and found delivered.
    answered bigint NOT NULL DEFAULT 0,
    proved bigint NOT NULL DEFAULT 0
);
COMMENT ON TABLE datasync.progress IS 'Internal: what the sidecar reports about each sync';

CREATE SEQUENCE datasync.ticket;
COMMENT ON SEQUENCE datasync.ticket IS 'Internal: numbers the calls of wait';

CREATE SEQUENCE datasync.edit;
COMMENT ON SEQUENCE datasync.edit IS 'Internal: numbers the versions of mappings';

CREATE TABLE datasync.sync_schema (
    schema_name text COLLATE "C",
    sync_id integer REFERENCES datasync.sync ON DELETE CASCADE,
    PRIMARY KEY (schema_name, sync_id)
);
COMMENT ON TABLE datasync.sync_schema IS 'Internal: the schemas that a sync follows as schema.*, by name';

CREATE TABLE datasync.sync_table (
    id serial PRIMARY KEY,
    sync_id integer NOT NULL,
    followed boolean NOT NULL,
    removed boolean NOT NULL DEFAULT false,
    target jsonb,
    key text[],
    -- What map_column, include and exclude, and derive_column said.
    columns jsonb NOT NULL DEFAULT '[]',
    selection jsonb NOT NULL DEFAULT '{}',
    derived jsonb NOT NULL DEFAULT '[]',
    auto_create_table boolean,
    new_columns text CHECK (new_columns IN ('include', 'ignore', 'require_approval')),
    on_truncate text CHECK (on_truncate IN ('approve', 'ignore', 'mirror'))
);
CREATE INDEX sync_table_by_sync ON datasync.sync_table (sync_id, id);
COMMENT ON TABLE datasync.sync_table IS 'Internal: a table''s place in a sync, which outlasts renames and swaps';

-- The only catalog table that is published. A row reaches the sidecar inside its DDL's transaction.
CREATE TABLE datasync.shape (
    id bigserial PRIMARY KEY,
    sync_id integer NOT NULL,
    table_id integer NOT NULL,
    xid bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint,
    relid oid,
    schema_name text COLLATE "C" NOT NULL,
    table_name text COLLATE "C" NOT NULL,
    before jsonb,
    after jsonb,
    facts jsonb NOT NULL
);
CREATE INDEX shape_by_table ON datasync.shape (table_id, id);
CREATE INDEX shape_by_xid ON datasync.shape (xid, table_id, id);
CREATE INDEX shape_by_relid ON datasync.shape (relid);
CREATE INDEX shape_by_name ON datasync.shape (schema_name, table_name);
COMMENT ON TABLE datasync.shape IS 'Internal: each synced table''s shape at the start of a transaction and after each of its DDL statements';

CREATE TABLE datasync.change (
    id bigserial PRIMARY KEY,
    sync_id integer NOT NULL,
    table_id integer NOT NULL,
    xid bigint NOT NULL,
    table_name text NOT NULL,
    column_name text,
    kind text NOT NULL,
    class text NOT NULL CHECK (class IN ('compatible', 'breaking')),
    summary text NOT NULL,
    body jsonb NOT NULL,
    statement text,
    changed_by text,
    changed_at timestamptz NOT NULL,
    unseen boolean NOT NULL,
    -- The sidecar found it at the stream's position, so it comes before the captured ones, whatever its id.
    reached boolean NOT NULL,
    -- The sidecar isn't done with it. A held one has been passed by the stream, and its column is withheld.
    open boolean NOT NULL,
    held boolean NOT NULL,
    status text NOT NULL CHECK (status IN ('pending', 'approved', 'rejected', 'applied', 'ignored')),
    action text,
    target_column text,
    target_table jsonb,
    backfill boolean,
    obstacle text,
    decided_by text,
    decided_at timestamptz,
    note text,
    -- As they were when it closed. Those of an open change are worked out when they are read.
    fit text,
    detail text,
    CHECK (status = 'rejected' OR open = (status IN ('pending', 'approved'))),
    CHECK (status <> 'approved' OR action IS NOT NULL)
);
CREATE INDEX change_open ON datasync.change (sync_id, table_id) WHERE open;
COMMENT ON TABLE datasync.change IS 'Internal: every schema change and its decision; see the view changes';

CREATE TABLE datasync.suspect (
    id bigserial PRIMARY KEY,
    sync_id integer NOT NULL,
    statement jsonb NOT NULL
);
COMMENT ON TABLE datasync.suspect IS 'Internal: DDL whose capture failed, for the sidecar to check';

CREATE TABLE datasync.plan (
    sync_id integer REFERENCES datasync.sync ON DELETE CASCADE,
    number bigint,
    body jsonb NOT NULL,
    finished boolean NOT NULL DEFAULT false,
    PRIMARY KEY (sync_id, number)
);
COMMENT ON TABLE datasync.plan IS 'Internal: the latest plans, each with the mappings that it changes and the DDL that it takes';

CREATE TABLE datasync.table_plan (
    table_id integer PRIMARY KEY,
    sync_id integer NOT NULL REFERENCES datasync.sync ON DELETE CASCADE,
    shape_id bigint NOT NULL,
    body jsonb NOT NULL
);
COMMENT ON TABLE datasync.table_plan IS 'Internal: each table''s mapping under the last finished plan';

CREATE TABLE datasync.claim (
    sync_id integer NOT NULL,
    target text COLLATE "C" NOT NULL,
    table_id integer NOT NULL REFERENCES datasync.table_plan ON DELETE CASCADE,
    live boolean NOT NULL
);
CREATE INDEX claim_by_target ON datasync.claim (sync_id, target);
CREATE INDEX claim_by_table ON datasync.claim (table_id);
COMMENT ON TABLE datasync.claim IS 'Internal: the target tables that each sync writes or retains';

CREATE TABLE datasync.target (
    sync_id integer REFERENCES datasync.sync ON DELETE CASCADE,
    kind text COLLATE "C" CHECK (kind IN ('table', 'type')),
    name text COLLATE "C",
    body jsonb NOT NULL,
    PRIMARY KEY (sync_id, kind, name)
);
COMMENT ON TABLE datasync.target IS 'Internal: the target''s tables and types as the sidecar last found them';

CREATE TABLE datasync.job (
    id bigserial PRIMARY KEY,
    sync_id integer NOT NULL REFERENCES datasync.sync ON DELETE CASCADE,
    table_id integer NOT NULL,
    table_name text NOT NULL,
    kind text NOT NULL CHECK (kind IN ('copy', 'backfill', 'resync', 'verify', 'refetch')),
    scope jsonb NOT NULL,
    -- It starts once the stream is here, so that it knows of all DDL before it.
    not_before pg_lsn NOT NULL DEFAULT '0/0',
    state text NOT NULL DEFAULT 'queued' CHECK (state IN ('queued', 'running', 'done', 'failed')),
    cursor jsonb,
    rows_read bigint NOT NULL DEFAULT 0,
    rows_expected bigint,
    -- When it last began or resumed, and the rows that it had read by then.
    resumed_at timestamptz,
    rows_before bigint NOT NULL DEFAULT 0,
    rows_differing bigint NOT NULL DEFAULT 0,
    -- What a verify has found: how many rows are missing, extra and changed, and the first of them.
    findings jsonb,
    detail text,
    -- It failed or found differences, and nothing since has done its work or mended them.
    unmended boolean NOT NULL DEFAULT false,
    created_by text,
    created_at timestamptz NOT NULL DEFAULT now(),
    ended_at timestamptz
);
CREATE INDEX job_open ON datasync.job (sync_id, id) WHERE state IN ('queued', 'running');
CREATE INDEX job_unmended ON datasync.job (sync_id, id) WHERE unmended;
CREATE INDEX job_by_table ON datasync.job (table_id, id);
COMMENT ON TABLE datasync.job IS 'Internal: copies and backfills, and how far each has come; see the view jobs';

CREATE TABLE datasync.bad_value (
    sync_id integer NOT NULL REFERENCES datasync.sync ON DELETE CASCADE,
    table_id integer NOT NULL,
    key_names text[] NOT NULL,
    key_values text[] COLLATE "C" NOT NULL,
    column_name text NOT NULL,
    target_column text NOT NULL,
    value text,
    reason text NOT NULL,
    quarantined_at timestamptz NOT NULL DEFAULT now()
);
-- A key that is too long for the target may be too long for a B-tree.
CREATE INDEX bad_value_by_key ON datasync.bad_value USING hash (key_values);
CREATE INDEX bad_value_by_table ON datasync.bad_value (table_id);
-- So that a publication of all tables doesn't make it refuse updates.
ALTER TABLE datasync.bad_value REPLICA IDENTITY FULL;
COMMENT ON TABLE datasync.bad_value IS 'Internal: the values that a target could not hold; see the view quarantine';

CREATE TABLE datasync.forced_identity (
    relid oid PRIMARY KEY,
    previous "char" NOT NULL
);
COMMENT ON TABLE datasync.forced_identity IS 'Internal: tables that were given REPLICA IDENTITY FULL, and what they had';

CREATE TABLE datasync.audit_entry (
    id bigserial PRIMARY KEY,
    sync text,
    action text NOT NULL,
    detail jsonb NOT NULL,
    done_by text NOT NULL DEFAULT datasync._role(),
    logged_in_as text NOT NULL DEFAULT session_user,
    done_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
COMMENT ON TABLE datasync.audit_entry IS 'Internal: see the view audit';

CREATE TABLE datasync.alert (
    id serial PRIMARY KEY,
    name text NOT NULL,
    kind text NOT NULL CHECK (kind IN ('schema_drift', 'lag', 'wal_retention', 'failed')),
    channel text NOT NULL CHECK (channel IN ('slack', 'pagerduty', 'webhook')),
    -- The URL, or if it is concealed only its origin, with the whole in alert_address. NULL if the secret holds it.
    destination text,
    concealed boolean NOT NULL,
    secret text,
    sustained interval NOT NULL,
    sync_id integer,
    most_lag interval,
    most_wal bigint,
    -- The database that it speaks for, and what sets its incidents apart from those of any other.
    home text NOT NULL,
    key uuid NOT NULL DEFAULT gen_random_uuid(),
    -- It stays until the sidecar has resolved what it fired.
    dropped boolean NOT NULL DEFAULT false,
    created_by text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX alert_by_name ON datasync.alert (name) WHERE NOT dropped;
COMMENT ON TABLE datasync.alert IS 'Internal: each alert and its settings; see the view alerts';

CREATE TABLE datasync.alert_address (
    alert_id integer PRIMARY KEY REFERENCES datasync.alert ON DELETE CASCADE,
    url text NOT NULL
);
ALTER TABLE datasync.alert_address ENABLE ROW LEVEL SECURITY;
COMMENT ON TABLE datasync.alert_address IS 'Internal: the URLs that may hold a secret, which no view or dump shows';

CREATE TABLE datasync.alert_episode (
    alert_id integer REFERENCES datasync.alert ON DELETE CASCADE,
    sync_id integer,
    sync text NOT NULL,
    since timestamptz NOT NULL DEFAULT now(),
    firing boolean NOT NULL DEFAULT false,
    -- The changes that its latest message was about.
    told bigint[] NOT NULL DEFAULT '{}',
    -- That message was refused, and another is due then.
    retell_at timestamptz,
    PRIMARY KEY (alert_id, sync_id)
);
COMMENT ON TABLE datasync.alert_episode IS 'Internal: the syncs for which each alert''s condition holds, and since when';

CREATE TABLE datasync.alert_message (
    place bigserial PRIMARY KEY,
    id uuid NOT NULL DEFAULT gen_random_uuid(),
    alert_id integer NOT NULL REFERENCES datasync.alert ON DELETE CASCADE,
    -- Both are NULL in a test.
    sync_id integer,
    sync text,
    event text NOT NULL CHECK (event IN ('firing', 'resolved', 'test')),
    body jsonb NOT NULL,
    queued_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX alert_message_by_alert ON datasync.alert_message (alert_id, place);
COMMENT ON TABLE datasync.alert_message IS 'Internal: the outbox, which holds each message until it is delivered or refused';

CREATE TABLE datasync.alert_delivery (
    alert_id integer PRIMARY KEY REFERENCES datasync.alert ON DELETE CASCADE,
    -- The attempt that is under way.
    claim uuid,
    -- When that claim runs out or, without one, when the next attempt is due.
    not_before timestamptz NOT NULL DEFAULT '-infinity',
    -- The latest message at the last attempt. A later test needn't wait for the next.
    latest bigint NOT NULL DEFAULT 0,
    failures integer NOT NULL DEFAULT 0,
    last_delivery_at timestamptz,
    last_error text,
    last_error_at timestamptz,
    last_test text CHECK (last_test IN ('delivered', 'refused'))
);
COMMENT ON TABLE datasync.alert_delivery IS 'Internal: how each alert''s deliveries are going';
