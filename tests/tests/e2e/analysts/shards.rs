//! `source_id`.

use datasync_tests::{AnyTarget, Rig, Setup, Sink, Target, literal, portable};

use super::{NOTE, lose, rows, verify};

const SETTINGS: &str = "evolve_schema => true, auto_create_table => true, policy => 'widen', on_truncate => 'mirror'";
const WEST: &str = r"w'e\st";

/// Two servers with the same table, and one target.
fn shards(settings: &str, sink: Sink) -> [Rig<AnyTarget>; 2] {
    let setup = |id: &str| {
        Setup::new(NOTE).target_script("").settings(&format!("{SETTINGS}, source_id => {}{settings}", literal(id)))
    };
    let east = setup("east").define_on(sink);
    let west = setup(WEST).define_with(|_| Box::new(Elsewhere(east.target.sink())) as AnyTarget);
    [&east, &west].into_iter().for_each(Rig::launch);
    [&east, &west].into_iter().for_each(Rig::sync);
    [east, west]
}

/// A target that another rig owns, and reads.
struct Elsewhere(String);

impl Target for Elsewhere {
    fn sink(&self) -> String {
        self.0.clone()
    }

    fn run_ddl(&self, _: &[String]) {}

    fn read(&self, _: &str, _: &[&str]) -> Vec<datasync_tests::Row> {
        unreachable!()
    }

    fn columns(&self, _: &str) -> Vec<String> {
        unreachable!()
    }
}

/// The rows of each source.
fn by_source(rig: &Rig<AnyTarget>, columns: &str) -> [Vec<String>; 2] {
    let lines = rows(rig, "note", &format!("datasync_source, {columns}"));
    ["east", WEST].map(|id| lines.iter().filter_map(|line| Some(line.strip_prefix(id)?[1..].to_owned())).collect())
}

portable! {
    fn each_source_touches_only_its_own_rows(sink) on postgres, bigquery, spanner, spanner_postgres {
        let [east, west] = shards("", sink);
        assert_eq!([east.status("health"), west.status("health")], ["ok", "ok"]);
        east.source.run("UPDATE note SET id = 4 WHERE id = 2; DELETE FROM note WHERE id = 1;");
        west.source.run("TRUNCATE note; INSERT INTO note VALUES (3, 'west'), (9, 'west');");
        [&east, &west].into_iter().for_each(Rig::sync);
        assert_eq!(by_source(&east, "id, body"), [["3|<5000>", "4|<5000>"], ["3|NULL", "9|NULL"]]);
        assert_eq!([verify(&east, "note"), verify(&west, "note")], ["0|0|0", "0|0|0"]);
        lose(&west, "DELETE FROM note WHERE id = 3");
        east.tamper("INSERT INTO note (datasync_source, id) VALUES ('east', 9)");
        assert_eq!([verify(&east, "note"), verify(&west, "note")], ["0|1|0", "0|0|0"]);
        east.run_job("resync", "'note', confirm => true");
        assert_eq!(by_source(&east, "id"), [vec!["3", "4"], vec!["9"]]);
    }

    fn a_migration_reaches_them_at_different_times(sink) {
        let [east, west] = shards("", sink);
        for (rig, other) in [(&east, &west), (&west, &east)] {
            rig.source.run(
                "ALTER TABLE note ADD mood text DEFAULT 'calm' NOT NULL; ALTER TABLE note RENAME team TO side; ALTER TABLE note DROP body;
                 ALTER TABLE note ALTER id TYPE bigint; INSERT INTO note VALUES (4, 'late');",
            );
            rig.park();
            assert_eq!(rig.pending("action, alternatives"), ["add|{}", "keep|{new_column}", "retain|{}"]);
            rig.call("approve_all", "");
            rig.sync();
            other.source.run("DELETE FROM note WHERE id = 2; INSERT INTO note VALUES (5, 'other')");
            other.sync();
        }
        let [of_east, of_west] = by_source(&east, "id, team, body, mood");
        assert_eq!(of_east, ["1|red|one|calm", "3|red|<5000>|calm", "4|late|NULL|calm", "5|other|NULL|calm"]);
        assert_eq!(of_west, of_east);
        assert_eq!(east.source.count("datasync.cleanup_ddl('dw')"), 0);
    }

    fn both_may_create_the_table_at_once_with_other_columns(sink) {
        let setup = |schema: &str, id: &str| {
            Setup::new(schema).target_script("").settings(&format!("{SETTINGS}, source_id => {}", literal(id)))
        };
        let east = setup("CREATE TABLE note (id int PRIMARY KEY, n int); INSERT INTO note VALUES (1, 1)", "east").define_on(sink);
        let ahead = "CREATE TABLE note (id int PRIMARY KEY, n bigint, mood text); INSERT INTO note VALUES (1, 5000000000, 'calm')";
        let west = setup(ahead, WEST).define_with(|_| Box::new(Elsewhere(east.target.sink())) as AnyTarget);
        west.sidecar.start_with(&[("FAILPOINTS", "plan-stored=return")]);
        west.start();
        west.sidecar.wait_for_exit();
        east.launch();
        east.sync();
        west.sidecar.start();
        west.sync();
        assert_eq!(by_source(&east, "n, mood"), [["1|NULL"], ["5000000000|calm"]]);
        assert_eq!(west.status("health"), "ok");
    }

    fn versions_of_one_leave_the_others_current(sink) {
        let [east, west] = shards(", mode => 'append'", sink);
        west.source.run("TRUNCATE note");
        west.sync();
        assert_eq!(by_source(&east, "datasync_op").map(|ops| ops.join(" ")), ["copy copy copy", "copy copy copy truncate"]);
        assert_eq!([verify(&east, "note"), verify(&west, "note")], ["0|0|0", "0|0|0"]);
    }
}

#[test]
fn a_new_key_takes_both_to_the_same_new_table() {
    let [east, west] = shards("", Sink::Postgres);
    for rig in [&east, &west] {
        rig.source.run("ALTER TABLE note DROP CONSTRAINT note_pkey, ADD PRIMARY KEY (team, id)");
        rig.park();
        assert_eq!(rig.pending("action, 'set_aside' = ANY (alternatives)"), ["NULL|f"]);
        rig.approve("action => 'new_table'");
        rig.sync();
    }
    assert_eq!([rows(&east, "note", "id").len(), rows(&east, "note_v2", "id").len()], [6, 6]);
}

#[test]
fn a_lost_column_that_may_not_be_added_again_fails_the_policy_fail() {
    let [east, _west] = shards("", Sink::Postgres);
    east.call("alter_sync", "evolve_schema => false, policy => 'fail'");
    east.sync();
    east.target.run_ddl(&["ALTER TABLE note DROP team".into()]);
    east.source.run("UPDATE note SET team = 'green'");
    east.until("status", "state = 'failed'");
    assert!(east.status("detail").contains("note.team is missing"), "{}", east.status("detail"));
}

#[test]
fn a_sync_with_the_same_id_or_none_is_kept_out() {
    let [east, _west] = shards("", Sink::Postgres);
    for (name, settings) in [("twin", ", source_id => 'east'"), ("plain", "")] {
        let other = east.another(name, Elsewhere(east.target.sink()), &format!("tables => '{{note}}'{settings}"));
        other.start();
        other.sync_the_rest();
        assert!(other.status("detail").contains("writes it"), "{}", other.status("detail"));
    }
    for (settings, word) in [("source_id => 'north'", "cannot change"), ("target_names => 'follow'", "source_id")] {
        assert!(east.source.error(&format!("SELECT datasync.alter_sync('dw', {settings})")).message.contains(word));
    }
}

#[test]
fn equal_rows_of_a_keyless_table_are_told_apart_by_their_source() {
    let [east, west] = shards("", Sink::Postgres);
    for rig in [&east, &west] {
        rig.source.run("CREATE TABLE hit (page text); INSERT INTO hit VALUES ('a'), ('a'), ('b');");
        rig.sync();
    }
    west.source.run("DELETE FROM hit WHERE page = 'a'");
    west.sync();
    lose(&east, "DELETE FROM hit WHERE page = 'b'");
    assert_eq!(rows(&east, "hit", "datasync_source, page"), ["east|a", "east|a", &format!("{WEST}|b")]);
    assert_eq!([verify(&east, "hit"), verify(&west, "hit")], ["0|0|0", "0|0|0"]);
}
