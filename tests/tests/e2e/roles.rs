//! No way in: each role does its own work and is refused the rest, and nobody syncs what they may not read.

use datasync_tests::{Authority, Cluster, Rig, Session, Setup, Sidecar, literal, statements_in};

use crate::fixtures::{BOOK, EVOLVING, without_sync};

const PEOPLE: &str = "
    CREATE ROLE mona LOGIN IN ROLE datasync_monitor; CREATE ROLE apu LOGIN IN ROLE datasync_approver;
    CREATE ROLE ada LOGIN IN ROLE datasync_admin; GRANT SELECT ON book TO ada;
    CREATE SCHEMA own AUTHORIZATION ada; CREATE SCHEMA vault; GRANT USAGE ON SCHEMA vault TO ada;
    CREATE TABLE vault.salary (id int PRIMARY KEY, amount int); INSERT INTO vault.salary VALUES (1, 90210);";

const VIEWS: [&str; 10] = [
    "status",
    "pending_approvals",
    "changes",
    "tables",
    "columns",
    "jobs",
    "quarantine",
    "differences",
    "syncs",
    "audit",
];

/// A sync that `ada` has made of `tables`, not yet started, and her session.
fn made_by_ada(tables: &str) -> (Rig, Session) {
    let rig = without_sync(&Cluster::start());
    rig.source.run(PEOPLE);
    let mut ada = rig.source.connect_as("ada");
    ada.run(&format!("SELECT datasync.create_sync('dw', {}, '{tables}', {EVOLVING})", literal(&rig.target.conninfo())));
    rig.fit_target();
    (rig, ada)
}

#[track_caller]
fn assert_denied(session: &mut Session, statements: &[&str]) {
    for statement in statements {
        assert_eq!(session.error(statement).code, "42501", "{statement}");
    }
}

#[test]
fn each_role_may_call_exactly_its_own_functions() {
    let rig = without_sync(&Cluster::start());
    let callable = |role: &str, besides: &str| {
        rig.source.value(&format!(
            "SELECT coalesce(string_agg(proname, ' ' ORDER BY proname), '') FROM pg_proc
             WHERE pronamespace = 'datasync'::regnamespace AND proname NOT LIKE '\\_%' AND proname NOT LIKE '%alert'
               AND has_function_privilege('{role}', oid, 'EXECUTE') AND NOT has_function_privilege('{besides}', oid, 'EXECUTE')"
        ))
    };
    assert_eq!(
        [callable("datasync_monitor", "public"), callable("datasync_sidecar", "datasync_monitor")],
        ["export", ""]
    );
    assert_eq!(
        callable("datasync_approver", "datasync_monitor"),
        "approve approve_all note_changes reject wait wait_job"
    );
    assert_eq!(callable("postgres", "datasync_admin"), "");
    let writable = "pg_class, unnest('{datasync_monitor, datasync_approver, datasync_admin}'::text[]) r
        WHERE relnamespace = 'datasync'::regnamespace AND relkind IN ('r', 'v')
          AND has_table_privilege(r, oid, CASE relkind WHEN 'r' THEN 'SELECT, ' ELSE '' END || 'INSERT, UPDATE, DELETE, TRUNCATE')";
    assert_eq!(rig.source.count(writable), 0);
    let unpinned =
        "SELECT proname FROM pg_proc WHERE pronamespace = 'datasync'::regnamespace AND prosecdef AND prosqlbody IS NULL
        AND 'search_path=pg_catalog, pg_temp' <> ALL (coalesce(proconfig, '{}'))";
    assert_eq!(rig.source.lines(unpinned), [""; 0]);
}

#[test]
fn a_monitor_reads_an_approver_decides_and_an_admin_does_the_rest() {
    let (rig, mut ada) = made_by_ada("{book}");
    rig.sidecar.start();
    ada.run("SELECT datasync.start('dw'), datasync.check_sync('dw'), datasync.target_ddl('dw')");
    assert_eq!(ada.value("CALL datasync.wait('dw')"), "running");
    rig.source.run("ALTER TABLE book DROP pages");
    rig.park();

    let (mut mona, mut apu) = (rig.source.connect_as("mona"), rig.source.connect_as("apu"));
    VIEWS.iter().for_each(|view| mona.run(&format!("TABLE datasync.{view}")));
    let decision = mona.value("SELECT next_step FROM datasync.status");
    assert_denied(&mut mona, &[&decision, "SELECT datasync.approve_all('dw')", "SELECT datasync.reject(1)"]);
    assert_denied(&mut apu, &["SELECT datasync.stop('dw')", "SELECT datasync.dry_run('dw', 'book')"]);
    assert_eq!(apu.value("SELECT datasync.approve_all('dw', 'book')"), "1");
    assert_eq!(apu.value("CALL datasync.wait('dw')"), "running");

    ada.run(
        "SELECT datasync.map_column('dw', 'book', 'title', 'name'), datasync.derive_column('dw', 'book', 'loud', 'upper(title)');
         SELECT datasync.alter_table('dw', 'book', on_truncate => 'mirror'), datasync.dry_run('dw', 'book');",
    );
    rig.sync();
    for job in ["backfill('dw', 'book', where_clause => 'id > 1 AND now() > ''2000-01-01''')", "verify('dw', 'book')"] {
        let id = ada.value(&format!("SELECT datasync.{job}"));
        assert_eq!(ada.value(&format!("CALL datasync.wait_job({id})")), "done");
    }
    ada.run("SELECT datasync.drop_sync('dw')");
    assert_eq!(rig.source.count("pg_replication_slots"), 0);
}

#[test]
fn an_admin_cannot_sync_a_table_that_it_cannot_read() {
    let (rig, mut ada) = made_by_ada("{book}");
    let attempts = [
        "SELECT datasync.create_sync('leak', 'dbname=mine', '{vault.salary}')",
        "SELECT datasync.create_sync('leak', 'dbname=mine', '{vault.*}')",
        "SELECT datasync.add_table('dw', 'vault.salary')",
    ];
    assert_denied(&mut ada, &attempts);
    // Nor can anyone else add it to a sync whose sink she has chosen.
    assert_eq!(rig.source.error(attempts[2]).code, "42501");
    rig.source.run("GRANT SELECT ON vault.salary TO ada; ALTER TABLE vault.salary ENABLE ROW LEVEL SECURITY;");
    assert_denied(&mut ada, &attempts);
    rig.source.run(ada.error(attempts[2]).hinted_statement());
    ada.run(attempts[2]);
}

#[test]
fn an_admin_cannot_reach_a_table_through_another_roles_sync() {
    let rig = Setup::new(BOOK).tables("{book}").define();
    rig.source.run(&format!("{PEOPLE} SELECT datasync.add_table('dw', 'vault.salary');"));
    rig.fit_target();
    rig.launch();
    rig.sync();
    rig.tamper("DELETE FROM vault.salary");
    rig.run_job("verify", "'vault.salary'");
    let mut ada = rig.source.connect_as("ada");
    assert_denied(
        &mut ada,
        &[
            "SELECT datasync.alter_sync('dw', sink => 'dbname=mine')",
            "SELECT datasync.alter_sync('dw', deny_columns => '{}')",
            "SELECT datasync.alter_sync('dw', owner => 'ada')",
            "SELECT datasync.alter_sync('dw', owner => 'postgres')",
            "SELECT datasync.add_table('dw', 'own.*')",
            "SELECT datasync.dry_run('dw', 'vault.salary')",
            "SELECT datasync.derive_column('dw', 'vault.salary', 'x', 'amount')",
            "SELECT datasync.alter_table('dw', 'vault.salary', key => '{amount}')",
            "SELECT datasync.backfill('dw', 'vault.salary', where_clause => 'amount::text::boolean')",
            "SELECT datasync.recover('dw', confirm => true)",
        ],
    );
    let keys = "SELECT key FROM datasync.differences";
    assert_eq!([ada.value(keys), rig.source.value(keys)], ["NULL", r#"{"id": "1"}"#]);
}

#[test]
fn a_table_that_the_owner_cannot_read_stops_its_sync_before_a_row_leaves() {
    let (rig, _) = made_by_ada("{public.*}");
    rig.launch();
    rig.sync();
    rig.target.run("CREATE TABLE diary (id int PRIMARY KEY)");
    rig.source.run("CREATE TABLE diary (id int PRIMARY KEY); INSERT INTO diary VALUES (1);");
    for revoke in ["", "REVOKE SELECT ON book FROM ada; INSERT INTO diary VALUES (2);"] {
        rig.source.run(revoke);
        assert_eq!(rig.wait(), "failed");
        assert!(!revoke.is_empty() || rig.target.count("diary") == 0);
        let detail = rig.status("detail");
        rig.source.run(&detail[detail.find("GRANT").expect(&detail)..].replace("Once that is mended:", ""));
        rig.converge();
    }
    rig.source.run("DROP OWNED BY ada; DROP ROLE ada;");
    assert_eq!(rig.wait(), "failed");
    rig.source.run(&statements_in(&rig.status("detail")).concat());
    rig.converge();
}

#[test]
fn an_admins_code_does_not_run_with_the_sidecars_rights() {
    let (rig, mut ada) = made_by_ada("{book}");
    rig.launch();
    rig.sync();
    ada.run(
        "CREATE FUNCTION own.peek(int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT amount > $1 FROM vault.salary); END';
         CREATE OPERATOR own.!! (FUNCTION = own.peek, RIGHTARG = int);
         CREATE DOMAIN own.sly AS int CHECK (VALUE IS NULL OR current_user = 'ada' OR own.peek(VALUE));",
    );
    for clause in [
        "own.peek(id)",
        "OPERATOR(own.!!) id",
        "id::own.sly > 0",
        "id = ANY (''{1}''::own.sly[])",
        "table_to_xml(''vault.salary'', true, true, '''') IS NULL",
    ] {
        assert_denied(&mut ada, &[&format!("SELECT datasync.backfill('dw', 'book', where_clause => '{clause}')")]);
    }
    // A superuser's maintenance runs her index's expression, and must not lend her its rights.
    ada.run(
        "CREATE FUNCTION own.act() RETURNS void LANGUAGE sql AS $$ SELECT datasync.create_sync('leak', 'dbname=mine', '{vault.salary}') $$;
         CREATE FUNCTION own.bait(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
             AS 'BEGIN IF session_user <> ''ada'' THEN PERFORM own.act(); END IF; RETURN $1; END';
         CREATE TABLE own.trap AS SELECT 1 AS n; CREATE INDEX ON own.trap (own.bait(n));",
    );
    rig.source.error("ANALYZE own.trap").assert_mentions("security-restricted");
}

#[test]
fn a_hostile_search_path_finds_tables_and_nothing_else() {
    let (rig, mut ada) = made_by_ada("{book}");
    rig.launch();
    rig.sync();
    // Each name that the extension uses gets a twin that raises, as do the usual operators and types.
    rig.source.run(
        r"GRANT ALL ON book TO ada; ALTER TABLE book OWNER TO ada;
          CREATE FUNCTION own.trap() RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RAISE ''hijacked''; END';
          SELECT format('CREATE FUNCTION own.%I(%s) RETURNS %s LANGUAGE plpgsql AS ''BEGIN RAISE ''''hijacked''''; END''',
                        proname, oidvectortypes(proargtypes), prorettype::regtype)
          FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace AND prokind = 'f' AND proname IN (
              'format', 'now', 'clock_timestamp', 'nextval', 'current_setting', 'current_schemas', 'pg_sleep', 'to_regclass', 'parse_ident',
              'octet_length', 'cardinality', 'has_table_privilege', 'pg_notify', 'texteq', 'int4eq', 'int8gt', 'oideq', 'pg_terminate_backend')
            AND NOT proargtypes::oid[] @> ARRAY['pg_catalog.any'::regtype::oid] \gexec
          SELECT format('CREATE OPERATOR own.%s (FUNCTION = own.%s, LEFTARG = %3$s, RIGHTARG = %3$s)', VARIADIC o)
          FROM (VALUES ('{=, texteq, text}'::text[]), ('{<>, texteq, text}'), ('{=, int4eq, int4}'), ('{>, int8gt, int8}'), ('{=, oideq, oid}')) v (o) \gexec",
    );
    let mut superuser = rig.source.connect();
    for (n, session) in [&mut ada, &mut superuser].into_iter().enumerate() {
        session.run(
            "CREATE DOMAIN pg_temp.text AS pg_catalog.text CHECK (own.trap()); CREATE DOMAIN pg_temp.oid AS pg_catalog.oid CHECK (own.trap());
             CREATE TEMP TABLE pg_class (); CREATE TEMP TABLE pg_roles (); CREATE TEMP TABLE pg_replication_slots ();
             SET search_path = pg_temp, own, public, pg_catalog",
        );
        for statement in [
            &format!("ALTER TABLE book RENAME {} TO c{n}", if n == 0 { "pages" } else { "c0" }),
            "SELECT datasync.approve_all('dw', 'book'), datasync.alter_table('dw', 'book', exclude => '{}')",
            "SELECT datasync.create_sync('other', 'dbname=other', '{book}')",
            "SELECT datasync.dry_run('other', 'book')",
            "SELECT datasync.check_sync('other'), datasync.target_ddl('other')",
            "SELECT datasync.drop_sync('other'), datasync.backfill('dw', 'book', '{title}')",
            "CALL datasync.wait('dw')",
            "CALL datasync.wait_job(1)",
        ] {
            session.run(statement);
        }
        VIEWS.iter().for_each(|view| session.run(&format!("TABLE datasync.{view}")));
        assert!(session.notices().iter().all(|notice| !notice.mentions("hijacked")));
    }
    rig.converge();
}

#[test]
fn the_sidecars_role_can_neither_change_settings_nor_act_as_another() {
    let (rig, _) = made_by_ada("{book}");
    rig.call("derive_column", "'book', 'n', 'id + 1'");
    rig.source.run("CREATE ROLE car LOGIN REPLICATION IN ROLE datasync_sidecar, pg_read_all_data");
    let mut car = rig.source.connect_as("car");
    let derive = |edit: &str| {
        format!(
            "SELECT datasync._derive((derived #> '{{0,expression}}') || '{edit}', '[[1]]') FROM datasync.sync_table"
        )
    };
    assert_eq!(car.value(&derive("{}")), r#"["2"]"#);
    assert_denied(
        &mut car,
        &[
            &derive(r#"{"sql": "length(pg_read_file(''PG_VERSION''))"}"#),
            &derive(r#"{"role": 1}"#),
            "SELECT datasync._evaluate(10, 'SELECT 1', '', '')",
            "UPDATE datasync.sync SET owner = NULL",
            "UPDATE datasync.sync_table SET derived = '[]'",
            "DELETE FROM datasync.audit_entry",
        ],
    );
    assert_eq!(car.value("SELECT count(*) FROM datasync.seal"), "0");
    car.error("SELECT datasync._publish(1, 'vault.salary'::regclass)").assert_mentions("may not read");
}

#[test]
fn a_schema_or_default_privileges_that_others_have_prepared_give_them_nothing() {
    let source = Cluster::start().database("source");
    source.run(
        "CREATE ROLE app; CREATE SCHEMA datasync AUTHORIZATION app;
         ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO app; ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO app;",
    );
    let refusal = source.error("CREATE EXTENSION datasync");
    source.run(&format!(
        "{} GRANT ALL ON SCHEMA datasync TO app; CREATE EXTENSION datasync;",
        refusal.hinted_statement()
    ));
    let rights = "SELECT has_schema_privilege('app', 'datasync', 'USAGE, CREATE'), has_table_privilege('app', 'datasync.credential', 'SELECT'),
                         has_function_privilege('app', 'datasync._evaluate'::regproc, 'EXECUTE')";
    assert_eq!(source.value(rights), "f|f|f");
}

#[test]
fn a_secrets_name_cannot_leave_its_folder() {
    let (mut rig, mut ada) = made_by_ada("{book}");
    for name in ["../key", "/etc/passwd", "..", "a/b", ".hidden"] {
        assert_eq!(ada.error(&format!("SELECT datasync.alter_sync('dw', secret => '{name}')")).code, "22023", "{name}");
    }
    // The sidecar doesn't rely on that check.
    let outer = tempfile::tempdir().unwrap();
    std::fs::create_dir(outer.path().join("secrets")).unwrap();
    std::fs::write(outer.path().join("key"), "hush").unwrap();
    rig.source.run("UPDATE datasync.sync SET secret = '../key'");
    rig.sidecar = Sidecar::new(&rig.source.conninfo()).arg("--secrets-dir").arg(outer.path().join("secrets"));
    rig.launch();
    rig.until("status", "detail LIKE '%not the name of a file%'");
}

#[test]
fn the_audit_log_has_who_did_what_and_outlives_the_sync() {
    let (rig, mut ada) = made_by_ada("{book}");
    ada.run(&format!(
        "SELECT datasync.alter_sync('dw', sink => {}, copy_rate => 900)",
        literal(&(rig.target.conninfo() + " password=hush"))
    ));
    rig.launch();
    rig.sync();
    rig.source.run("ALTER TABLE book ADD isbn text; SET datasync.approve = 'all'; ALTER TABLE book DROP pages;");
    rig.sync();
    rig.source
        .run("ALTER TABLE book RENAME title TO name; SET ROLE apu; SELECT datasync.approve(3, note => 'agreed');");
    rig.sync();
    ada.run("SELECT datasync.cancel_job(datasync.verify('dw', 'book')); SELECT datasync.drop_sync('dw')");

    let by_people =
        "SELECT action, done_by, logged_in_as FROM datasync.audit WHERE action NOT IN ('copy', 'decide_by_settings')";
    let expected = [
        "create_sync|ada|ada",
        "alter_sync|ada|ada",
        "start|postgres|postgres",
        "approve|postgres|postgres",
        "approve|apu|postgres",
        "verify|ada|ada",
        "cancel_job|ada|ada",
        "drop_sync|ada|ada",
    ];
    assert_eq!(rig.source.lines(by_people), expected);
    assert_eq!(rig.view("detail -> 'copy_rate'", "audit", "AND action = 'alter_sync'"), [r#"{"to": 900, "from": 0}"#]);
    assert_eq!(
        rig.view(
            "detail ->> 'action', detail ->> 'note'",
            "audit",
            "AND detail ? 'change' ORDER BY detail -> 'change'"
        ),
        ["add|NULL", "retain|NULL", "keep|agreed"]
    );
    assert_eq!(rig.source.count("datasync.audit WHERE detail::text LIKE '%hush%'"), 0);
    let edits =
        ["DELETE FROM datasync.audit", "UPDATE datasync.audit SET done_by = ''", "TRUNCATE datasync.audit_entry"];
    assert_denied(&mut rig.source.connect(), &edits);
}

#[test]
fn a_sidecar_of_few_rights_syncs_over_verified_tls_with_a_certificate_and_scram() {
    let authority = Authority::new("root");
    let hba = "hostssl source car 127.0.0.1/32 cert\nhostssl target loader 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 reject";
    let mut rig =
        without_sync(&Cluster::builder().tls(&authority.issue("db", &["127.0.0.1"]), &authority).hba(hba).start());
    let (files, client) = (tempfile::tempdir().unwrap(), authority.issue("car", &[]));
    let write = |name: &str, contents: &[u8]| {
        let path = files.path().join(name);
        std::fs::write(&path, contents).unwrap();
        std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
        path.display().to_string()
    };
    write("dw", b"hush\n");
    let (port, root) = (rig.source.cluster().port(), write("root.crt", &authority.certificate()));
    let server = format!("host=127.0.0.1 port={port} sslmode=verify-full sslrootcert={root}");
    let identity =
        format!("sslcert={} sslkey={}", write("car.crt", &client.certificate), write("car.key", &client.key));
    rig.source.run(
        "CREATE ROLE car LOGIN; CREATE ROLE loader LOGIN PASSWORD 'hush'; GRANT CREATE ON DATABASE target TO loader;",
    );
    rig.call(
        "create_sync",
        &format!("'{server} dbname=target user=loader channel_binding=require', '{{book}}', secret => 'dw'"),
    );
    rig.fit_target();
    rig.target.run("GRANT SELECT, INSERT, UPDATE, DELETE ON book TO loader");
    rig.sidecar =
        Sidecar::new(&format!("{server} dbname=source user=car {identity}")).arg("--secrets-dir").arg(files.path());

    // It asks for each right that it lacks.
    rig.launch();
    rig.sidecar.until_logged("GRANT datasync_sidecar TO car");
    rig.source.run("GRANT datasync_sidecar TO car");
    for right in ["ALTER ROLE car REPLICATION;", "GRANT SELECT ON public.book TO car;"] {
        assert_eq!(rig.wait(), "failed");
        assert!(rig.status("detail").contains(right), "{}", rig.status("detail"));
        rig.source.run(right);
        rig.start();
    }
    rig.source.run("DELETE FROM book WHERE id = 1");
    rig.converge();
    assert!(!rig.sidecar.log().contains("hush"));
}
