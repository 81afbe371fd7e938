//! Values at the edges of their types, at sinks with types of their own. Each is exact, or is quarantined by name.

use std::collections::BTreeSet;

use datasync_tests::{Setup, Sink, literal, portable, statements_in};

/// A type, values that arrive everywhere, and values that don't fit the native type.
type Sample = (&'static str, &'static [&'static str], &'static [&'static str]);

const TYPES: &str = "
    CREATE TYPE suit AS ENUM ('clubs', 'wild card');
    CREATE DOMAIN rank AS smallint CHECK (VALUE > 0);
    CREATE TYPE card AS (rank rank, mark text);";

const SAMPLES: &[Sample] = &[
    ("smallint", &["-32768", "32767"], &[]),
    ("bigint", &["-9223372036854775808", "9223372036854775807", "9007199254740995", "0"], &[]),
    ("boolean", &["t", "f"], &[]),
    ("rank", &["4"], &[]),
    ("numeric", &["NaN", "0.123456789012345", "1e80", "1e-60", "-0.5"], &[]),
    ("numeric(38,9)", &["-99999999999999999999999999999.999999999", "1.500", "0"], &[]),
    ("numeric(30,18)", &["987654321098.012345678901234567"], &[]),
    ("numeric(3,-2)", &["45600"], &[]),
    ("money", &["-4321.09", "80000000000000000.01", "0"], &[]),
    ("real", &["NaN", "Infinity", "0.1", "3.4e38", "1e-45"], &[]),
    ("float8", &["NaN", "-Infinity", "5e-324", "0.30000000000000004", "1.7976931348623157e308"], &[]),
    ("date", &["0001-01-01", "9999-12-31"], &["infinity", "-infinity", "0300-06-01 BC", "10000-01-01"]),
    ("timestamptz", &["0001-01-01 00:00+00", "1883-11-18 12:03:58-04:56:02"], &["-infinity", "12000-01-01 00:00+00"]),
    ("timestamp", &["2031-01-01 01:02:03.456789", "9999-12-31 23:59:59.999999"], &["infinity", "0001-12-31 BC"]),
    ("time", &["00:00", "23:59:59.999999"], &[]),
    ("timetz", &["24:00+05:45", "00:00-12"], &[]),
    ("interval", &["1 mon -2 days -0.000007 sec", "-178000000 years"], &[]),
    (
        "text",
        &["", "\\N", "NULL", "a\tb\nc\r\nd\\", "'\"`; --", "\u{1}\u{7f}\u{2028}", "🦉 e\u{301}", "@p ? ${x}"],
        &[],
    ),
    ("char(5)", &["ab", "", " a"], &[]),
    ("bytea", &["\\x", "\\x00ff5c41"], &[]),
    ("uuid", &["ffffffff-0000-4000-8000-000000000001"], &[]),
    ("jsonb", &["null", r#""null""#, r#"{"k": 9007199254740993}"#, r#"{"k": 0.12345678901234567890123}"#], &[]),
    ("json", &["null", r#"{"k" : 1,  "k": 2}"#, "[1e400]", r#""\u0000""#], &[]),
    ("int[]", &["{{1,2},{3,4}}", "{1,NULL}", "{}", "[0:1]={8,9}"], &[]),
    ("text[]", &[r#"{"NULL",NULL,"","a,\"b"}"#, "{}"], &[]),
    ("suit[]", &[r#"{clubs,"wild card"}"#], &[]),
    ("card", &[r#"(4,"x,""y")"#, "(,)"], &[]),
    ("card[]", &[r#"{"(1,)"}"#], &[]),
    ("int4range", &["empty"], &[]),
    ("box[]", &["{(1,1),(0,0);(3,3),(2,2)}"], &[]),
    ("varbit", &["0010"], &[]),
    ("xml", &["<a/>"], &[]),
    ("inet", &["::1/64"], &[]),
    ("tsvector", &["a:1 b"], &[]),
];

/// The values that only some sinks hold.
fn contested(sink: Sink) -> [Sample; 4] {
    let split =
        |ty, values: &'static [&'static str], fits| if fits { (ty, values, &[][..]) } else { (ty, &[][..], values) };
    let is_postgres = sink == Sink::SpannerPostgres;
    [
        split("time", &["24:00"], sink == Sink::Spanner || is_postgres),
        split("numeric(10,2)", &["NaN"], is_postgres),
        split("numeric", &["Infinity", "-Infinity"], !is_postgres),
        split("numeric(80,40)", &["0.0000000000000000000000000000000000000001"], true),
    ]
}

portable! {
    fn each_value_is_exact_or_quarantined_by_name(sink) on bigquery, spanner, spanner_postgres {
        let samples = [SAMPLES, &contested(sink)].concat();
        let columns: String = samples.iter().enumerate().map(|(n, (ty, ..))| format!(", c{n} {ty}")).collect();
        let mut script = format!("{TYPES} CREATE TABLE sample (id int PRIMARY KEY{columns});
                                  INSERT INTO sample (id) SELECT generate_series(0, 9);");
        let mut bad = BTreeSet::new();
        for (n, (_, fitting, unfit)) in samples.iter().enumerate() {
            for (id, value) in fitting.iter().chain(*unfit).enumerate() {
                script += &format!("UPDATE sample SET c{n} = {} WHERE id = {id};", literal(value));
                bad.extend([id, id + 100].map(|key| format!("{key}|c{n}|t")).into_iter().filter(|_| id >= fitting.len()));
            }
        }
        let rig = Setup::new(&script).settings("on_bad_value => 'quarantine', types => 'text'").define_on(sink);
        rig.source.run("ALTER DATABASE source SET DateStyle = 'German'; ALTER DATABASE source SET bytea_output = escape;
                        ALTER DATABASE source SET TimeZone = 'Asia/Kathmandu'; ALTER DATABASE source SET extra_float_digits = -3;");
        rig.launch();
        rig.sync();
        let names: String = (0..samples.len()).map(|n| format!(", c{n}")).collect();
        rig.source.run(&format!("INSERT INTO sample SELECT id + 100{names} FROM sample"));
        rig.sync();

        let quarantined = rig.view("key ->> 'id', column_name, value IS NOT NULL AND reason <> ''", "quarantine", "");
        assert_eq!(quarantined.into_iter().collect::<BTreeSet<_>>(), bad);
        assert_eq!(rig.status("health, detail LIKE '%datasync.quarantine%'"), "warn|t");
        // Unseen by the sync, the source is given NULL for just those values.
        rig.stop();
        rig.source.run(
            "SELECT format('UPDATE sample SET %I = NULL WHERE id = %s', column_name, key ->> 'id') FROM datasync.quarantine \\gexec",
        );
        rig.assert_equal();
    }

    fn widenings_need_no_ddl_and_change_no_value(sink) on bigquery, spanner {
        let rig = Setup::new(
            "CREATE TABLE gauge (id smallint PRIMARY KEY, r real, c char(4), v varchar(2), n numeric(5,2), rs real[], cs char(3)[]);
             INSERT INTO gauge VALUES (1, 0.1, 'a', 'b', 1.5, '{0.1}', '{a}');",
        )
        .settings("policy => 'fail', evolve_schema => false, types => 'text'")
        .start_on(sink);
        rig.source.run(
            "ALTER TABLE gauge ALTER id TYPE bigint, ALTER r TYPE float8, ALTER c TYPE text, ALTER v TYPE text,
                               ALTER n TYPE numeric(31,2), ALTER rs TYPE float8[], ALTER cs TYPE text[];
             INSERT INTO gauge VALUES (9e15, 1e300, 'longer', 'longer', 1e28, '{1e300}', '{longer}');",
        );
        rig.converge();
        assert_eq!(rig.view("DISTINCT fit, status", "changes", ""), ["fits|applied"]);
    }

    fn a_table_is_not_adopted_if_a_column_can_never_fit(sink) on bigquery, spanner {
        let rig = Setup::new("CREATE TABLE gauge (id int PRIMARY KEY, n int); INSERT INTO gauge VALUES (1, 1);").start_on(sink);
        rig.source.run("BEGIN; DROP TABLE gauge; CREATE TABLE gauge (id int PRIMARY KEY, n numeric(8,2)); COMMIT;");
        rig.park();
        assert_eq!(rig.pending("kind, array_remove(alternatives, 'set_aside')"), ["replace_table|{new_table}"]);
    }

    fn a_widening_that_outgrows_its_column_waits(sink) on bigquery, spanner {
        let rig = Setup::new("CREATE TABLE gauge (id int PRIMARY KEY, n numeric(10,2)); INSERT INTO gauge VALUES (1, 1.5);")
            .settings("policy => 'widen'")
            .start_on(sink);
        rig.source.run("ALTER TABLE gauge ALTER n TYPE numeric(33,2); INSERT INTO gauge VALUES (2, 1e15);");
        rig.park();
        // Spanner has no wider number.
        let others = if matches!(sink, datasync_tests::Sink::BigQuery) { ",set_aside,adopt" } else { "" };
        assert_eq!(rig.pending("kind, fit, action, alternatives"), [format!("widen_type|conflict|NULL|{{new_column{others}}}")]);
        rig.approve("action => 'new_column'");
        rig.converge();
        assert_eq!(rig.view("target_column, state", "columns", "AND column_name = 'n'"), ["n|retained", "n_v2|synced"]);
    }

    fn a_column_that_is_widened_as_printed_lets_the_widening_pass(sink) on bigquery {
        let rig = Setup::new("CREATE TABLE gauge (id int PRIMARY KEY, n numeric(10,2))").settings("policy => 'widen'").start_on(sink);
        rig.source.run("ALTER TABLE gauge ALTER n TYPE numeric(33,2); INSERT INTO gauge VALUES (2, 1e15);");
        rig.park();
        rig.target.run_ddl(&[statements_in(&rig.pending("detail")[0])[0].to_owned()]);
        rig.converge();
    }

    fn a_table_may_be_made_though_the_others_may_not(sink) on bigquery, spanner {
        let rig = Setup::new("CREATE TABLE mine (id int PRIMARY KEY); CREATE TABLE yours (id int PRIMARY KEY);")
            .target_script("")
            .settings("auto_create_table => false")
            .define_on(sink);
        rig.call("alter_table", "'mine', auto_create_table => true");
        rig.launch();
        rig.sync_the_rest();
        assert_eq!(rig.view("target_table, state", "tables", "ORDER BY 1"), ["mine|streaming", "yours|missing"]);
    }

    fn without_leave_to_alter_the_target_its_ddl_is_a_persons_to_run(sink) on bigquery, spanner {
        let rig = Setup::new(crate::fixtures::BOOK)
            .target_script("")
            .settings("policy => 'widen', evolve_schema => false, auto_create_table => false")
            .define_on(sink);
        rig.launch();
        rig.sync_the_rest();
        assert_eq!(rig.view("state", "tables", ""), ["missing"]);
        assert!(rig.status("detail").contains("CREATE TABLE"));
        rig.fit_target();
        rig.converge();
        rig.source.run("ALTER TABLE book ADD year int; UPDATE book SET year = 1815 WHERE id = 1;");
        rig.sync();
        assert_eq!(rig.view("state", "columns", "AND column_name = 'year'"), ["missing"]);
        let statements = rig.target_ddl();
        rig.target.run_ddl(&[statements.clone(), statements].concat());
        rig.converge();
    }
}
