//! What a dropped sync and a probe leave at a sink.

use datasync_tests::{AnyTarget, Rig, Setup, Sink, Target, portable, until};

use crate::fixtures::{BOOK, probe};

/// How many syncs the target has a checkpoint of, and whether it has a record of any as a writer.
fn traces(rig: &Rig<AnyTarget>, sink: Sink, slots: &[String]) -> (usize, bool) {
    let (checkpoints, writers) = match sink {
        Sink::Postgres => ("datasync.checkpoint", "datasync.writers"),
        Sink::Spanner | Sink::SpannerPostgres => ("datasync_checkpoint", "datasync_writers"),
        Sink::BigQuery => {
            let has = |table: &str| !rig.target.columns(table).is_empty();
            let kept = slots.iter().filter(|slot| has(&slot.replace("datasync_", "_datasync_checkpoint_")));
            return (kept.count(), has("_datasync_writers"));
        }
    };
    let record = rig.target.read(writers, &["body"]).concat();
    (rig.target.read(checkpoints, &["epoch"]).len(), record.iter().flatten().any(|body| body.contains("datasync_")))
}

portable! {
    fn a_sidecar_removes_what_a_dropped_sync_had_at_its_target(sink) on postgres, bigquery, spanner {
        let rig = Setup::new(BOOK).start_on(sink);
        let first = rig.slot();
        rig.call("recover", "confirm => true");
        rig.converge();
        let slots = [first, rig.slot()];
        assert_eq!(traces(&rig, sink, &slots), (2, true));
        rig.sidecar.kill();
        rig.call("drop_sync", "");
        rig.sidecar.start();
        until("the target to be cleaned", || rig.source.count("datasync.dropped_sync") == 0);
        assert_eq!(traces(&rig, sink, &slots), (0, false));
        assert_eq!(rig.target.read("book", &["id"]).len() as u64, rig.source.count("book"));
    }

    fn a_sync_that_lacks_its_slot_leaves_the_target_alone(sink) on postgres {
        let rig = Setup::new(BOOK).start_on(sink);
        rig.stop();
        rig.source.run(&format!("SELECT pg_drop_replication_slot('{}'), datasync.drop_sync('dw')", rig.slot()));
        assert_eq!(rig.source.count("datasync.dropped_sync"), 0);
    }

    fn a_probe_tries_each_step_and_leaves_a_running_sync_as_it_was(sink) on postgres, bigquery, spanner, spanner_postgres {
        let rig = Setup::new(BOOK).start_on(sink);
        let (has_passed, report) = probe(&rig.target.sink());
        assert!(has_passed && report.lines().filter(|line| line.starts_with("ok ")).count() >= 11, "{report}");
        assert_eq!(traces(&rig, sink, &[rig.slot()]), (1, true));
        rig.source.run("DELETE FROM book WHERE id = 1");
        rig.converge();
    }
}
