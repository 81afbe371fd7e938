//! The two contenders, behind one interface.

use std::time::Duration;

use datasync_tests::{Capture, Database, Link, Sidecar, capture, literal};

use crate::{patient, until};

/// Replicates every table in `public`. The target has the tables already.
pub trait Replicator {
    /// Returns when the first copy is complete.
    fn copy(&self);
    fn pause(&self);
    fn resume(&self);
}

pub struct Datasync {
    source: Database,
    pub sidecar: Sidecar,
    _links: Option<[Link; 2]>,
}

impl Datasync {
    pub fn new(source: &Database, target: &Database) -> Self {
        Self::at_level(capture(), source, target)
    }

    pub fn at_level(level: Capture, source: &Database, target: &Database) -> Self {
        Self::between(level, source, &source.conninfo(), &target.conninfo())
    }

    /// With `delay` added in each direction to each server.
    pub fn at_a_distance(source: &Database, target: &Database, delay: Duration) -> Self {
        let links = [source, target].map(|database| Link::to(database, delay));
        let [from, to] = links.each_ref().map(|link| link.conninfo_as("postgres"));
        Self { _links: Some(links), ..Self::between(capture(), source, &from, &to) }
    }

    fn between(level: Capture, source: &Database, from: &str, to: &str) -> Self {
        let sink = literal(to);
        level.install(source);
        patient(source).run(&format!("SELECT datasync.create_sync('bench', {sink}, '{{public.*}}')"));
        // Without the library, the catalog's owner must be able to end the sidecar's sessions, which rules out a superuser.
        let from = if level == Capture::Library { from.to_owned() } else { format!("{from} user=master") };
        Self { source: source.clone(), sidecar: Sidecar::new(&from).started(), _links: None }
    }
}

impl Replicator for Datasync {
    fn copy(&self) {
        self.resume();
        assert_eq!(patient(&self.source).value("CALL datasync.wait('bench', timeout => '30 min')"), "running");
    }

    fn pause(&self) {
        patient(&self.source).run("SELECT datasync.stop('bench')");
    }

    fn resume(&self) {
        patient(&self.source).run("SELECT datasync.start('bench')");
    }
}

/// A publication and a subscription, in binary, which is their faster format.
pub struct BuiltIn {
    source: Database,
    target: Database,
}

impl BuiltIn {
    pub fn new(source: &Database, target: &Database) -> Self {
        source.run("CREATE PUBLICATION bench FOR ALL TABLES");
        Self { source: source.clone(), target: target.clone() }
    }
}

impl Replicator for BuiltIn {
    fn copy(&self) {
        let source = literal(&self.source.conninfo());
        patient(&self.target)
            .run(&format!("CREATE SUBSCRIPTION bench CONNECTION {source} PUBLICATION bench WITH (binary)"));
        until(&self.target, "SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel");
    }

    fn pause(&self) {
        patient(&self.target).run("ALTER SUBSCRIPTION bench DISABLE");
    }

    fn resume(&self) {
        patient(&self.target).run("ALTER SUBSCRIPTION bench ENABLE");
    }
}

/// Contender 0 or 1, with its first copy done.
pub fn copied(contender: usize, source: &Database, target: &Database) -> Box<dyn Replicator> {
    let replicator: Box<dyn Replicator> = match contender {
        0 => Box::new(Datasync::new(source, target)),
        _ => Box::new(BuiltIn::new(source, target)),
    };
    replicator.copy();
    replicator
}
