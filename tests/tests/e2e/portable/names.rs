//! Names at the target: their defaults, those that a sink refuses, and those that a person gives.

use datasync_tests::{AnyTarget, Rig, Setup, portable, statements_in};

use crate::fixtures::{BOOK, EVOLVING};

/// Tries to start the sync, running each refusal's hint, and gives the refusals.
fn mend_until_started(rig: &Rig<AnyTarget>) -> Vec<String> {
    let mut refusals = Vec::new();
    while let Err(error) = rig.source.connect().try_rows("SELECT datasync.start('dw')") {
        assert_eq!((error.code.as_str(), refusals.len() < 10), ("42P16", true), "{error}");
        rig.source.run(&error.hint);
        refusals.push(error.message);
    }
    refusals
}

portable! {
    fn collisions_and_illegal_names_are_refused_with_the_call_that_mends_them(sink) on bigquery, spanner {
        let rig = Setup::new(
            r#"CREATE SCHEMA shop;
               CREATE TABLE shop.sale (id int PRIMARY KEY, "ID" int, "unit price" int, "select" int, "_TABLE_x" int);
               CREATE TABLE shop_sale (id int PRIMARY KEY);
               CREATE TABLE "o`dd.'" ("1st" int PRIMARY KEY);
               INSERT INTO shop.sale VALUES (1, 2, 3, 4, 5); INSERT INTO shop_sale VALUES (6); INSERT INTO "o`dd.'" VALUES (7);"#,
        )
        .tables("{shop.*, public.*}")
        .define_on(sink);
        assert_eq!(mend_until_started(&rig).len(), 6);
        rig.sidecar.start();
        rig.sync();
        rig.source.run(r#"UPDATE shop.sale SET "select" = 8, id = 9"#);
        rig.converge();
        assert_eq!(rig.view("target_table", "tables", "ORDER BY 1"), ["o_dd__", "shop_sale", "shop_sale_v2"]);
        rig.assert_target("shop_sale", "id, ID_v2, unit_price, select, x_TABLE_x", &["9|2|3|8|5"]);
    }

    fn a_new_column_or_table_with_an_illegal_name_is_missing_until_it_is_mapped(sink) on bigquery, spanner {
        let rig = Setup::new(BOOK).settings("policy => 'widen', auto_backfill => true").start_on(sink);
        rig.source.run(r#"ALTER TABLE book ADD "größe" int; UPDATE book SET "größe" = id, pages = 1;
                          CREATE TABLE "a$b" (id int PRIMARY KEY); INSERT INTO "a$b" VALUES (1);"#);
        rig.sync_the_rest();
        assert_eq!(rig.delivered("book", "pages"), ["1"; 3]);
        assert_eq!(rig.status("health"), "warn");
        rig.source.run(&statements_in(&rig.status("detail")).concat());
        rig.converge();
        assert_eq!(rig.status("health"), "ok");
    }

    fn a_second_table_never_takes_the_target_of_the_first(sink) on bigquery, spanner {
        let rig = Setup::new("CREATE TABLE shop_sale (id int PRIMARY KEY); INSERT INTO shop_sale VALUES (1);").start_on(sink);
        rig.source.run(
            "CREATE SCHEMA shop; CREATE TABLE shop.sale (id int PRIMARY KEY); INSERT INTO shop.sale VALUES (2);
             SELECT datasync.add_table('dw', 'shop.*');",
        );
        rig.sync_the_rest();
        rig.sidecar.restart();
        rig.sync_the_rest();
        assert_eq!(rig.delivered("shop_sale", "id"), ["1"]);
        rig.source.run(&statements_in(&rig.status("detail")).concat());
        rig.converge();
    }

    fn a_column_may_have_the_name_of_its_table(sink) on bigquery, spanner {
        let rig = Setup::new("CREATE TABLE t (t int PRIMARY KEY, s int); INSERT INTO t VALUES (1, 1), (2, 2);").start_on(sink);
        rig.source.run("UPDATE t SET t = 3 WHERE t = 1; DELETE FROM t WHERE t = 2;");
        rig.run_job("resync", "'t', confirm => true");
        rig.converge();
    }

    fn a_mapping_follows_its_column_through_a_rename_and_a_swap(sink) {
        let rig = Setup::new(BOOK).tables("{book}").settings(EVOLVING).define_on(sink);
        rig.call("alter_table", "'book', target => 'stock'");
        rig.call("map_column", "'book', 'id', 'book_id'");
        rig.call("map_column", "'book', 'title', 'heading'");
        rig.launch();
        rig.settle();
        rig.source.run("ALTER TABLE book RENAME title TO label");
        rig.settle();
        rig.source.run("BEGIN; DROP TABLE book; CREATE TABLE book (pages int, label text, id int PRIMARY KEY);
                        INSERT INTO book VALUES (5, 'Kim', 4); COMMIT;");
        rig.approve("action => 'new_table'");
        rig.settle();
        rig.assert_target("stock", "book_id, heading, pages", &["1|Emma|474", "2|Ulysses|730", "3|Candide|129"]);
        rig.assert_target("stock_v2", "book_id, heading, pages", &["4|Kim|5"]);
    }

    fn a_column_that_is_mapped_late_retains_its_old_one_and_has_a_seam(sink) {
        let rig = Setup::new(BOOK).settings(EVOLVING).start_on(sink);
        rig.call("map_column", "'book', 'title', 'heading'");
        rig.source.run("UPDATE book SET title = 'Kim' WHERE id = 1");
        rig.sync();
        assert_eq!(rig.view("target_column, state, seam", "columns", "AND column_name = 'title'"), ["title|retained|f", "heading|synced|t"]);
        rig.source.run(&statements_in(&rig.status("detail")).concat());
        rig.sync();
        assert_eq!(rig.delivered("book", "title, heading"), ["Candide|Candide", "Emma|Kim", "Ulysses|Ulysses"]);
        assert_eq!(rig.status("health"), "ok");
    }

    fn a_table_that_is_mapped_late_is_copied_afresh(sink) {
        let rig = Setup::new(BOOK).start_on(sink);
        rig.source.run(
            "SELECT datasync.alter_table('dw', 'book', target => 'stock'), datasync.map_column('dw', 'book', 'id', 'book_id');
             DELETE FROM book WHERE id > 1;",
        );
        rig.settle();
        rig.assert_target("stock", "book_id, title, pages", &["1|Emma|474"]);
        assert_eq!(rig.delivered("book", "id"), ["1", "2", "3"]);
    }

    fn an_impossible_mapping_is_refused_at_the_call(sink) {
        let rig = Setup::new(&format!("{BOOK} CREATE TABLE shelf (id int PRIMARY KEY);")).start_on(sink);
        for (call, cause) in [
            ("map_column('dw', 'book', 'tilte', 'x')", "does not exist"),
            ("map_column('dw', 'book', 'title', 'pages')", "written from pages"),
            ("map_column('dw', 'book', 'title', '')", "1 to"),
            ("map_column('dw', 'book', 'id', 'number')", "found by that column"),
            ("alter_table('dw', 'book', target => 'shelf')", "another table is written there"),
        ] {
            rig.source.error(&format!("SELECT datasync.{call}")).assert_mentions(cause);
        }
        rig.converge();
        assert_eq!(rig.status("health"), "ok");
    }
}
