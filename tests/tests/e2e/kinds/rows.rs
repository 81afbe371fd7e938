//! Rows that come and go with no row event: truncation, and partitions that are attached, detached or dropped.

use datasync_tests::Case;

use crate::garden::{HARVEST, PLANT, WEEDING};

const COLUMNS: &str = "season, crop, kg";
const TRUNCATE: &str = "truncate|breaking|fits|retain,mirror";

fn attached() -> Case {
    Case::on(HARVEST)
        .change(
            "INSERT INTO shed.harvest_3 VALUES (3, 'bean', 3);
             ALTER TABLE harvest ATTACH PARTITION shed.harvest_3 FOR VALUES IN (3)",
        )
        .later("INSERT INTO harvest VALUES (3, 'pea', 4)")
        .expect("attach_partition|compatible|fits|add")
}

fn truncated() -> Case {
    Case::on(PLANT).expect(TRUNCATE).change(
        "INSERT INTO plant VALUES (3, 'iris', 70);
         TRUNCATE plant;
         INSERT INTO plant VALUES (2, 'sedge', 60), (4, 'rue', 50)",
    )
}

fn partitioned(change: &'static str) -> Case {
    Case::on(HARVEST).change(change).expect(TRUNCATE)
}

cases! {
    attach: attached().target("harvest", COLUMNS, &["1|kale|10", "2|leek|20", "3|bean|3", "3|okra|30", "3|pea|4"]);

    attach_without_a_backfill: attached()
        .with("backfill => false")
        .differs()
        .target("harvest", COLUMNS, &["1|kale|10", "2|leek|20", "3|pea|4"]);

    attach_to_a_keyless_table on postgres: attached()
        .earlier("ALTER TABLE harvest DROP CONSTRAINT harvest_pkey;
                  ALTER TABLE shed.harvest_3 DROP CONSTRAINT harvest_3_pkey;")
        .later("INSERT INTO harvest VALUES (3, 'okra', 30); DELETE FROM harvest WHERE crop = 'bean';")
        .target("harvest", COLUMNS, &["1|kale|10", "2|leek|20", "3|okra|30", "3|okra|30"]);

    truncate_retained: truncated()
        .differs()
        .target("plant", "id, name, height", &["1|fern|40", "2|sedge|60", "3|iris|70", "4|rue|50"]);

    truncate_mirrored: truncated().decide("mirror").target("plant", "id, name, height", &["2|sedge|60", "4|rue|50"]);

    truncate_a_keyless_table on postgres: Case::on(WEEDING)
        .change("INSERT INTO weeding VALUES ('north', 1); TRUNCATE weeding; INSERT INTO weeding VALUES ('east', 5)")
        .expect(TRUNCATE)
        .decide("mirror")
        .target("weeding", "bed, weeds", &["east|5"]);

    truncate_a_partitioned_table: partitioned("TRUNCATE harvest; INSERT INTO harvest VALUES (2, 'pea', 4)")
        .decide("mirror")
        .target("harvest", COLUMNS, &["2|pea|4"]);

    truncate_a_partition: partitioned("TRUNCATE shed.harvest_1; INSERT INTO harvest VALUES (1, 'pea', 4)")
        .decide("mirror")
        .target("harvest", COLUMNS, &["1|pea|4", "2|leek|20"]);

    detach_retained: partitioned("ALTER TABLE harvest DETACH PARTITION shed.harvest_1")
        .later("UPDATE shed.harvest_1 SET kg = 0; UPDATE harvest SET kg = 21;")
        .differs()
        .target("harvest", COLUMNS, &["1|kale|10", "2|leek|21"]);

    detach_mirrored: partitioned("ALTER TABLE harvest DETACH PARTITION shed.harvest_1")
        .later("INSERT INTO shed.harvest_1 VALUES (1, 'pea', 4)")
        .decide("mirror")
        .target("harvest", COLUMNS, &["2|leek|20"]);

    drop_a_partition_retained: partitioned("INSERT INTO harvest VALUES (1, 'pea', 4); DROP TABLE shed.harvest_1")
        .differs()
        .target("harvest", COLUMNS, &["1|kale|10", "1|pea|4", "2|leek|20"]);

    drop_a_partition_mirrored: partitioned("INSERT INTO harvest VALUES (1, 'pea', 4); DROP TABLE shed.harvest_1")
        .decide("mirror")
        .target("harvest", COLUMNS, &["2|leek|20"]);
}
