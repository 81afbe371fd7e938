//! A source column that has left several columns behind at the target.

use datasync_tests::Rig;

use crate::garden::{PLANT, careful, commit};

const RAISE: &str = "ALTER TABLE plant ALTER height TYPE int USING height + 100";

fn decide(rig: &Rig, statements: &str, decision: &str) {
    commit(rig, statements);
    rig.park();
    rig.approve(decision);
    rig.sync();
}

/// The target retains `height`, and its `second` is written.
fn with_one_retained() -> Rig {
    let rig = careful(PLANT);
    decide(&rig, RAISE, "'new_column', 'second'");
    rig
}

/// The table has been emptied and copied again, so `height` is written and `second` retained.
fn adopted() -> Rig {
    let rig = with_one_retained();
    decide(&rig, "ALTER TABLE plant DROP CONSTRAINT plant_pkey", "'adopt', confirm => true");
    rig
}

#[test]
fn writes_before_a_change_reach_the_column_that_it_retires_in_an_adopted_table() {
    let rig = adopted();
    decide(&rig, &format!("UPDATE plant SET height = 7 WHERE id = 1; {RAISE}"), "'new_column', 'third'");
    rig.assert_target("plant", "id, name, height, second, third", &["1|fern|7|NULL|107", "2|moss|102|NULL|202"]);
}

#[test]
fn and_when_the_change_adopts_an_older_one() {
    let rig = with_one_retained();
    decide(&rig, &format!("UPDATE plant SET height = 7 WHERE id = 1; {RAISE}"), "'adopt', 'height', confirm => true");
    rig.assert_target("plant", "id, name, height, second", &["1|fern|107|7", "2|moss|202|102"]);
}

#[test]
fn one_that_is_included_again_goes_to_the_last_that_it_had() {
    let rig = adopted();
    for excluded in ["{height}", "{}"] {
        rig.call("alter_table", &format!("'plant', exclude => '{excluded}'"));
        rig.sync();
    }
    rig.source.run("UPDATE plant SET height = 7 WHERE id = 1");
    rig.sync();
    rig.assert_target("plant", "id, name, height, second", &["1|fern|7|NULL", "2|moss|102|NULL"]);
}
