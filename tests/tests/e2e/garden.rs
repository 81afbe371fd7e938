//! The tables and small tools that the tests of schema changes share.

use datasync_tests::{Rig, Setup};

use crate::fixtures::EVOLVING;

pub const PLANT: &str = "
    CREATE TABLE plant (id int PRIMARY KEY, name text, height int);
    INSERT INTO plant VALUES (1, 'fern', 40), (2, 'moss', 2);";

/// It has no key, and one row twice.
pub const WEEDING: &str = "
    CREATE TABLE weeding (bed text, weeds int);
    INSERT INTO weeding VALUES ('east', 5), ('east', 5), ('west', 8);";

/// The schema `shed` isn't synced, and `shed.harvest_3` is ready to be attached.
pub const HARVEST: &str = "
    CREATE TABLE harvest (season int, crop text, kg int, PRIMARY KEY (season, crop)) PARTITION BY LIST (season);
    CREATE SCHEMA shed;
    CREATE TABLE shed.harvest_1 PARTITION OF harvest FOR VALUES IN (1);
    CREATE TABLE shed.harvest_2 PARTITION OF harvest FOR VALUES IN (2);
    INSERT INTO harvest VALUES (1, 'kale', 10), (2, 'leek', 20);
    CREATE TABLE shed.harvest_3 (LIKE harvest INCLUDING ALL);
    INSERT INTO shed.harvest_3 VALUES (3, 'okra', 30);";

pub const BLOOM: &str = "
    CREATE TYPE shade AS ENUM ('pink', 'white');
    CREATE TABLE bloom (id int PRIMARY KEY, shade shade);
    INSERT INTO bloom VALUES (1, 'pink'), (2, 'white');";

/// Enough rows that a job at [`CRAWL`] can't end while a test acts.
pub const SEED: &str = "
    CREATE TABLE seed (id int PRIMARY KEY, lot text, grams int);
    INSERT INTO seed SELECT n, 'lot ' || n, n % 90 FROM generate_series(1, 3000) n;";

pub const CRAWL: &str = "copy_rate => 20";
pub const FULL_SPEED: &str = "copy_rate => 0";

/// Another table takes the name `plant`, with other rows. It must run in one transaction.
pub const REPLACE_PLANT: &str = "
    CREATE TABLE plant_next (LIKE plant INCLUDING ALL);
    INSERT INTO plant_next VALUES (2, 'sedge', 60), (5, 'reed', 200);
    DROP TABLE plant;
    ALTER TABLE plant_next RENAME TO plant";

/// A running sync under which compatible changes flow.
#[track_caller]
pub fn evolving(schema: &str) -> Rig {
    Setup::new(schema).settings(EVOLVING).start()
}

/// A running sync under which every change waits, and an approved one alters the target.
#[track_caller]
pub fn careful(schema: &str) -> Rig {
    Setup::new(schema).settings("evolve_schema => true").start()
}

/// Runs `statements` as one transaction.
#[track_caller]
pub fn commit<T: datasync_tests::Target>(rig: &Rig<T>, statements: &str) {
    rig.source.run(&format!("BEGIN; {statements}; COMMIT;"));
}

/// Approves every change by its default action, and compares every synced table.
#[track_caller]
pub fn settle_equal(rig: &Rig) {
    rig.settle();
    rig.assert_synced_tables_equal();
}

/// Columns of `datasync.changes`, sorted, for changes whose order doesn't matter.
#[track_caller]
pub fn sorted_changes(rig: &Rig, columns: &str) -> Vec<String> {
    let mut changes = rig.changes(columns);
    changes.sort();
    changes
}

#[track_caller]
pub fn seams(rig: &Rig) -> Vec<String> {
    rig.view("column_name", "columns", "AND seam ORDER BY 1")
}
