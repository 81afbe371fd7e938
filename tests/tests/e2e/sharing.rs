//! Several sidecars of one database.

use datasync_tests::{Load, Setup, Sidecar};

const SHARES: &str = "
    SELECT string_agg(syncs::text, ' ' ORDER BY syncs) FROM (
        SELECT count(*) AS syncs FROM datasync.status WHERE state = 'running' AND sidecar IS NOT NULL GROUP BY sidecar) shares";

#[test]
fn twenty_syncs_are_shared_evenly_by_three_sidecars() {
    let tables = "SELECT format('CREATE TABLE t%s (id serial PRIMARY KEY)', n) FROM generate_series(1, 20) n \\gexec";
    let mut setup = Setup::new(tables).tables("{t1}");
    for (name, value) in [("max_connections", "200"), ("max_wal_senders", "30"), ("max_replication_slots", "20")] {
        setup = setup.server_setting(name, value);
    }
    let rig = setup.start();
    rig.source.run(&format!(
        "SELECT datasync.create_sync('dw' || n, '{}', ARRAY['t' || n], auto_create_table => true), datasync.start('dw' || n) FROM generate_series(2, 20) n",
        rig.target.conninfo()
    ));
    rig.source.until_value(SHARES, "20");
    let load = Load::start(&rig.source, |round| {
        format!("INSERT INTO t{} DEFAULT VALUES; SELECT pg_sleep(0.01)", round % 20 + 1)
    });

    let others = [(); 2].map(|()| Sidecar::new(&rig.source.conninfo_as("sidecar")).started());
    rig.source.until_value(SHARES, "6 7 7");
    others[0].kill();
    rig.source.until_value(SHARES, "10 10");
    others[0].start();
    rig.source.until_value(SHARES, "6 7 7");
    load.finish();

    let handovers =
        || [&rig.sidecar, &others[0], &others[1]].map(|sidecar| sidecar.log().matches("handed over").count());
    let settled = handovers();
    for n in 1..=20 {
        let name = if n == 1 { "dw".to_owned() } else { format!("dw{n}") };
        assert_eq!(rig.source.value(&format!("CALL datasync.wait('{name}')")), "running");
        let rows = format!("SELECT count(*), sum(id) FROM t{n}");
        assert_eq!(rig.target.value(&rows), rig.source.value(&rows));
    }
    // Each sidecar that stands by has had its turn to ask since.
    rig.until("status", &format!("sidecar_seen_at > '{}'", rig.source.value("SELECT now() + '4 s'")));
    assert_eq!(handovers(), settled);
}
