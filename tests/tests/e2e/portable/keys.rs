//! Keys that a person names, and tables that need one.

use datasync_tests::{Setup, portable, statements_in};

use crate::fixtures::BOOK;

const VISIT: &str = "
    CREATE TABLE visit (guest int NOT NULL, room int, nights int);
    INSERT INTO visit VALUES (1, 10, 2), (2, 10, 2);";

portable! {
    fn a_keyless_table_is_refused_by_name_until_it_has_a_key(sink) on bigquery, spanner {
        let rig = Setup::new(VISIT).define_on(sink);
        let refusal = rig.source.error("SELECT datasync.start('dw')");
        refusal.assert_mentions("public.visit has no key");
        rig.call("alter_table", "'visit', key => '{guest}'");
        rig.launch();
        rig.sync();
        rig.source.run("UPDATE visit SET guest = 3 WHERE guest = 1; DELETE FROM visit WHERE guest = 2; INSERT INTO visit VALUES (4);");
        rig.converge();

        rig.source.run("CREATE SCHEMA annex; CREATE TABLE annex.visit AS TABLE visit;");
        let refusal = rig.source.error("SELECT datasync.add_table('dw', 'annex.visit')");
        refusal.assert_mentions("annex.visit has no key");
        rig.call("add_table", "'annex.visit', key => '{guest}'");
        rig.converge();
    }

    fn a_new_keyless_table_is_missing_until_it_has_a_key(sink) on bigquery, spanner {
        let rig = Setup::new(BOOK).settings("policy => 'widen'").start_on(sink);
        rig.source.run(VISIT);
        rig.sync_the_rest();
        assert_eq!(rig.view("state", "tables", "AND table_name = 'public.visit'"), ["missing"]);
        rig.source.run("CREATE UNIQUE INDEX ON visit (guest)");
        rig.sync_the_rest();
        rig.take_next_step();
        rig.converge();
    }

    fn a_named_key_follows_a_rename_and_widens_the_replica_identity(sink) {
        let rig = Setup::new(BOOK).start_on(sink);
        let notices = rig.source.notices("SELECT datasync.alter_table('dw', 'book', key => '{title}')");
        assert!(notices.iter().any(|notice| notice.mentions("will pause")), "{notices:?}");
        rig.source.run("UPDATE book SET title = 'Kim' WHERE id = 1");
        rig.approve("action => 'new_table'");
        rig.settle();
        rig.source.run("ALTER TABLE book RENAME title TO label; UPDATE book SET label = 'Nana' WHERE id = 2; DELETE FROM book WHERE id = 3;");
        rig.settle();
        assert_eq!(rig.changes("kind"), ["change_key", "rename_column"]);
        rig.assert_target("book_v2", "id, title, pages", &["1|Kim|474", "2|Nana|730"]);
    }

    fn a_null_in_a_named_key_is_never_passed_over(sink) {
        let rig = Setup::new(&format!("{VISIT} INSERT INTO visit SELECT n, n FROM generate_series(3, 9) n; INSERT INTO visit VALUES (5, NULL);"))
            .target_script("")
            .settings("copy_rate => 12")
            .define_on(sink);
        rig.call("alter_table", "'visit', key => '{room, guest}'");
        rig.fit_target();
        rig.launch();
        assert_eq!(rig.wait(), "failed");
        assert!(rig.full_error().contains("(room, guest)=(NULL, 5)"));
        rig.source.run(&statements_in(&rig.status("detail")).concat());
        rig.sync();
        assert_eq!((rig.delivered("visit", "guest").len(), rig.view("column_name", "quarantine", "")), (9, vec!["room".to_owned()]));
    }

    fn columns_that_cannot_be_a_key_are_refused(sink) on postgres {
        let rig = Setup::new(&format!("{VISIT} ALTER TABLE visit ADD twice int GENERATED ALWAYS AS (guest * 2) STORED;")).define_on(sink);
        for (key, cause) in [("{room}", "More than one row has (10)"), ("{nope}", "does not exist"), ("{guest, guest}", "there already"), ("{twice}", "generated")] {
            rig.source.error(&format!("SELECT datasync.alter_table('dw', 'visit', key => '{key}')")).assert_mentions(cause);
        }
    }
}
