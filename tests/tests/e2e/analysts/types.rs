//! `types`, `map_column`'s `type`, and `partition_by`.

use datasync_tests::{Sink, portable};

use super::{define, rows, start, verify};

const SALE: &str = r#"
    CREATE TABLE sale (id numeric PRIMARY KEY, amount numeric, facts jsonb, tags text[], grid int[], day date);
    INSERT INTO sale VALUES (1, 9.857, '{"a": [1, null]}', '{"x y",NULL,"q\"", NULL}', '{{1,2},{3,4}}', '2030-01-02'), (2, 28.57, 'null', '{}', NULL, NULL);"#;

portable! {
    fn native_ones_can_be_computed_with_and_what_does_not_fit_is_a_bad_value(sink) on bigquery, spanner {
        let settings = if sink == Sink::BigQuery { "on_bad_value => 'quarantine'" } else { "on_bad_value => 'quarantine', types => 'native'" };
        let rig = start(SALE, settings, sink);
        let types = rig.view("regexp_replace(target_type, '^BIG|\\(MAX\\)', '')", "columns", "");
        assert_eq!(types, ["STRING", "NUMERIC", "JSON", "JSON", "JSON", "DATE"]);
        let arrays: Vec<_> = rows(&rig, "sale", "tags, grid").iter().map(|line| line.replace(", ", ",")).collect();
        assert_eq!(arrays, [r#"["x y",null,"q\"",null]|[[1,2],[3,4]]"#, "[]|NULL"]);
        assert_eq!(verify(&rig, "sale"), "0|0|0");
        rig.tamper("UPDATE sale SET facts = NULL WHERE id = '2'");
        assert_eq!(verify(&rig, "sale"), "0|0|1", "JSON's null is not NULL");
        rig.source.run("INSERT INTO sale VALUES (3, 'NaN', '1e400', '[0:0]={a}')");
        rig.sync();
        assert_eq!(rig.view("column_name", "quarantine", "ORDER BY 1"), ["amount", "facts", "tags"]);
        rig.source.run("ALTER TABLE sale ALTER amount TYPE numeric USING amount * 2");
        rig.park();
        assert_eq!(rig.pending("action"), ["keep"]);
    }

    fn a_copied_table_changes_them_column_by_column(sink) on bigquery, spanner {
        let rig = start("CREATE TABLE sale (id int PRIMARY KEY, amount numeric); INSERT INTO sale VALUES (1, 9.5);", "types => 'text', auto_backfill => true", sink);
        let change = "SELECT datasync.alter_sync('dw', types => 'native')";
        rig.source.run(&rig.source.error(change).hint);
        rig.source.run(change);
        rig.converge();
        assert_eq!(rig.view("target_column, target_type ~ 'NUMERIC', state", "columns", "AND column_name = 'amount'"), ["amount|f|retained", "amount_native|t|synced"]);
    }

    fn a_chosen_type_that_cannot_be_is_refused_at_the_call(sink) {
        let [wide, text, unfit] = if sink.is_postgres() { ["numeric(30,0)", "text", "date"] } else { ["numeric", "string", "date"] };
        let rig = define("CREATE TABLE gauge (id int PRIMARY KEY, n int); INSERT INTO gauge VALUES (1, 7);", "auto_backfill => true", sink);
        let map = |ty: &str| format!("SELECT datasync.map_column('dw', 'gauge', 'n', type => '{ty}')");
        for ty in [unfit, "wibble", "text); DROP TABLE gauge; --"] {
            assert!(rig.source.error(&map(ty)).message.contains(ty), "{ty}");
        }
        rig.source.run(&map(wide));
        rig.launch();
        rig.converge();
        rig.source.run(&rig.source.error(&map(text)).hint);
        rig.converge();
        let types = rig.view("target_column, lower(regexp_replace(target_type, '.MAX.', ''))", "columns", "AND column_name = 'n'");
        assert_eq!(types, [format!("n|{wide}"), format!("n_v2|{text}")]);
    }

    fn only_a_new_table_on_bigquery_is_partitioned(sink) {
        let rig = define(SALE, "", sink);
        let partition = |column: &str| format!("SELECT datasync.alter_table('dw', 'sale', partition_by => '{column}')");
        let refusal = rig.source.error(&partition("amount")).message;
        if sink != Sink::BigQuery {
            return assert!(refusal.contains("only for BigQuery"), "{refusal}");
        }
        assert!(refusal.contains("date or a timestamp"), "{refusal}");
        rig.launch();
        rig.sync();
        rig.source.run(&rig.source.error(&partition("day")).hint);
        rig.sync();
        rig.source.run("UPDATE sale SET day = '1999-12-31'");
        rig.sync();
        assert_eq!(rows(&rig, "sale_v2", "day"), ["1999-12-31"; 2]);
        assert!(rig.sidecar.log().contains("PARTITION BY DATE_TRUNC(`day`, MONTH)"));
        assert_eq!(rig.view("partition_by", "tables", "AND state = 'streaming'"), ["day"]);
    }
}
