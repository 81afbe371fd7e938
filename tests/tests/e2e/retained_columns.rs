//! A source column that has left several columns behind at the target.

use datasync_tests::Rig;

use crate::garden::{PLANT, careful, commit};
use crate::holding::held;

const RAISE: &str = "ALTER TABLE plant ALTER height TYPE int USING height + 100";

fn decide(rig: &Rig, statements: &str, decision: &str) {
    commit(rig, statements);
    rig.park();
    rig.approve(decision);
    rig.sync();
}

/// The target retains `height`, and its `second` is written.
fn with_one_retained(rig: Rig) -> Rig {
    decide(&rig, RAISE, "'new_column', 'second'");
    rig
}

/// The table has been emptied and copied again, so `height` is written and `second` retained.
pub fn adopted(rig: Rig) -> Rig {
    let rig = with_one_retained(rig);
    decide(&rig, "ALTER TABLE plant DROP CONSTRAINT plant_pkey", "'adopt', confirm => true");
    rig
}

#[test]
fn writes_before_a_change_reach_the_column_that_it_retires_in_an_adopted_table() {
    let rig = adopted(careful(PLANT));
    decide(&rig, &format!("UPDATE plant SET height = 7 WHERE id = 1; {RAISE}"), "'new_column', 'third'");
    rig.assert_target("plant", "id, name, height, second, third", &["1|fern|7|NULL|107", "2|moss|102|NULL|202"]);
}

#[test]
fn and_when_the_change_adopts_an_older_one() {
    let rig = with_one_retained(careful(PLANT));
    decide(&rig, &format!("UPDATE plant SET height = 7 WHERE id = 1; {RAISE}"), "'adopt', 'height', confirm => true");
    rig.assert_target("plant", "id, name, height, second", &["1|fern|107|7", "2|moss|202|102"]);
}

/// Takes an [`adopted`] table.
pub fn assert_included_again_as_height(rig: &Rig) {
    for excluded in ["{height}", "{}"] {
        rig.call("alter_table", &format!("'plant', exclude => '{excluded}'"));
        rig.sync();
    }
    rig.source.run("UPDATE plant SET height = 7 WHERE id = 1");
    rig.sync();
    rig.assert_target("plant", "id, name, height, second", &["1|fern|7|NULL", "2|moss|102|NULL"]);
}

#[test]
fn one_that_is_included_again_goes_to_the_last_that_it_had() {
    assert_included_again_as_height(&adopted(careful(PLANT)));
}

#[test]
fn only_the_one_that_is_retired_in_a_hold_may_lack_writes() {
    let rig = with_one_retained(careful(PLANT));
    rig.call("hold_table", "'plant'");
    commit(&rig, &format!("UPDATE plant SET height = 7 WHERE id = 1; {RAISE}"));
    assert_eq!(held(&rig), "plant");
    rig.approve("'new_column', 'third'");
    rig.call("release_table", "'plant'");
    rig.sync();
    rig.assert_target("plant", "id, name, height, second, third", &["1|fern|40|140|107", "2|moss|2|102|202"]);
    let detail = rig.status("detail");
    assert!(detail.contains("plant.second may lack") && !detail.contains("plant.height may lack"), "{detail}");
}
