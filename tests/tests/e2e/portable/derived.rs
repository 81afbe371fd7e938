//! Columns that are computed on the way: those that a person derives, and generated ones.

use datasync_tests::{Load, Setup, portable, statements_in};

use crate::fixtures::{BOOK, EVOLVING, LETTER};

portable! {
    fn one_is_right_in_the_copy_and_the_stream_when_an_input_is_an_unchanged_toast_value(sink) {
        let rig = Setup::new(&format!("{LETTER} INSERT INTO letter VALUES (1, repeat('x', 9000)), (2, NULL);"))
            .target_script("")
            .settings("evolve_schema => true")
            .define_on(sink);
        rig.call("alter_table", "'letter', exclude => '{body}'");
        rig.call("derive_column", "'letter', 'size', 'length(body)'");
        rig.call("derive_column", "'letter', 'effort', 'length(body) * reads'");
        rig.launch();
        rig.settle();
        rig.assert_target("letter", "id, reads, size, effort", &["1|0|9000|0", "2|0|NULL|NULL"]);
        rig.source.run(
            "UPDATE letter SET reads = 2; UPDATE letter SET id = 5, reads = 3 WHERE id = 1;
             INSERT INTO letter VALUES (3, 'abc', 1); DELETE FROM letter WHERE id = 2;",
        );
        rig.sync();
        rig.assert_target("letter", "id, reads, size, effort", &["5|3|9000|27000", "3|1|3|3"]);
    }

    fn a_generated_column_arrives_in_a_plain_one(sink) {
        let rig = Setup::new(&format!(
            "{LETTER} ALTER TABLE letter ADD area numeric(8,1) GENERATED ALWAYS AS (reads / 3.0 + length(body)) STORED;
             INSERT INTO letter VALUES (1, repeat('x', 9000));"
        ))
        .settings(&format!("{EVOLVING}, auto_backfill => true"))
        .start_on(sink);
        rig.source.run(
            "UPDATE letter SET reads = 1; INSERT INTO letter VALUES (2, '', 5);
             ALTER TABLE letter ADD loud text GENERATED ALWAYS AS (upper(left(body, 2))) STORED;
             ALTER TABLE letter RENAME reads TO seen; UPDATE letter SET seen = 9 WHERE id = 2;",
        );
        rig.settle();
        assert_eq!(rig.view("column_name", "columns", "AND state = 'derived'"), ["area", "loud"]);
        rig.assert_equal();
    }

    fn a_row_on_which_it_raises_follows_on_bad_value(sink) {
        let rig = Setup::new(BOOK).settings(&format!("{EVOLVING}, auto_backfill => true")).start_on(sink);
        rig.call("derive_column", "'book', 'share', '1000 / pages'");
        rig.sync();
        rig.source.run("INSERT INTO book VALUES (4, 'Kim', 500), (5, 'Blank', 0), (6, 'Nana', 250)");
        assert_eq!(rig.wait(), "failed");
        let detail = rig.status("detail");
        assert!(detail.contains("public.book.share") && !detail.contains("(id)"), "{detail}");
        assert!(["(id)=(5)", "division by zero"].iter().all(|part| rig.full_error().contains(part)));
        rig.source.run(&statements_in(&detail).concat());
        rig.sync();
        assert_eq!(rig.delivered("book", "id, share"), ["1|2", "2|1", "3|7", "4|2", "5|NULL", "6|4"]);
        assert_eq!(rig.view("key, column_name", "quarantine", ""), [r#"{"id": "5"}|share"#]);
        rig.source.run("UPDATE book SET pages = 10 WHERE id = 5");
        rig.sync();
        assert_eq!(rig.status("health"), "ok");
    }

    fn wait_ends_though_rows_keep_needing_a_second_read(sink) on postgres {
        let rig = Setup::new(&format!(
            "{LETTER} ALTER TABLE letter ADD effort int GENERATED ALWAYS AS (reads * length(body)) STORED;
             INSERT INTO letter SELECT n, repeat('x', 9000) FROM generate_series(0, 9) n;"
        ))
        .start_on(sink);
        let load = Load::start(&rig.source, |n| format!("UPDATE letter SET reads = reads + 1 WHERE id = {n} % 10"));
        load.advance(50);
        rig.sync();
        let job = rig.run_job("verify", "'letter'");
        assert_eq!(rig.view("rows_differing", "jobs", &format!("AND id = {job}")), ["0"]);
        load.finish();
        rig.converge();
    }
}
