//! Builds a [`Rig`]: a source with its tables, a target, and a sync named `dw` between them.

use crate::{
    AnyTarget, Capture, Cluster, ClusterBuilder, Database, RELEASED, Rig, Sidecar, Sink, Target, capture, literal,
    stage,
};

/// By default one cluster holds the databases `source` and `target`, the sync covers `public.*` with the product's
/// own default settings, and the target's tables come from `datasync.target_ddl`. The sidecar logs in to
/// the source as `sidecar`, which is no superuser.
#[must_use]
pub struct Setup {
    schema: String,
    tables: String,
    settings: String,
    cluster: ClusterBuilder,
    target_cluster: Option<ClusterBuilder>,
    encodings: (&'static str, &'static str),
    target_tables: TargetTables,
    is_released: bool,
}

enum TargetTables {
    TargetDdl,
    Dump,
    Script(String),
}

impl Setup {
    /// `schema` is a psql script that makes and fills the source's tables.
    pub fn new(schema: &str) -> Self {
        Self {
            schema: schema.to_owned(),
            tables: "{public.*}".to_owned(),
            settings: String::new(),
            cluster: Cluster::builder(),
            target_cluster: None,
            encodings: ("UTF8", "UTF8"),
            target_tables: TargetTables::TargetDdl,
            is_released: false,
        }
    }

    /// The sync's tables, as an array literal such as `{book, loan}`.
    pub fn tables(mut self, tables: &str) -> Self {
        self.tables = tables.to_owned();
        self
    }

    /// Adds arguments to `create_sync`, such as `policy => 'widen', copy_rate => 100`.
    pub fn settings(mut self, arguments: &str) -> Self {
        if !arguments.is_empty() {
            self.settings += &format!(", {arguments}");
        }
        self
    }

    /// Sets a parameter of the source's server.
    pub fn server_setting(mut self, name: &str, value: &str) -> Self {
        self.cluster = self.cluster.setting(name, value);
        self
    }

    /// Uses the [released](crate::RELEASED) extension and sidecar, until [`Rig::install_this_build`].
    pub fn released(mut self) -> Self {
        let library = std::fs::read(stage::released_library()).expect("read the released library");
        (self.cluster, self.is_released) = (self.cluster.file("datasync.so", library), true);
        self
    }

    /// Gives the target a server of its own, so that either can stop alone.
    pub fn two_clusters(mut self) -> Self {
        self.target_cluster.get_or_insert_with(|| Cluster::builder().initdb(&[]));
        self
    }

    /// Runs the source and the target on servers of these versions.
    pub fn versions(mut self, source: u32, target: u32) -> Self {
        self.cluster = self.cluster.version(source);
        self.target_cluster = (source != target).then(|| Cluster::builder().version(target));
        self
    }

    /// Makes the source's and the target's databases in these encodings.
    pub fn encodings(mut self, source: &'static str, target: &'static str) -> Self {
        self.encodings = (source, target);
        self
    }

    /// Makes the target's tables from a dump of the source's, with their constraints and indexes.
    pub fn target_from_dump(mut self) -> Self {
        self.target_tables = TargetTables::Dump;
        self
    }

    /// Makes the target's tables with this script, which may be empty.
    pub fn target_script(mut self, script: &str) -> Self {
        self.target_tables = TargetTables::Script(script.to_owned());
        self
    }

    /// The sync is running, and its first copy is complete and compared with the source.
    #[track_caller]
    pub fn start(self) -> Rig {
        let rig = self.launch();
        rig.sync();
        rig.assert_synced_tables_equal();
        rig
    }

    /// The sidecar and the sync are started, but nothing is waited for.
    #[track_caller]
    pub fn launch(self) -> Rig {
        let rig = self.define();
        rig.launch();
        rig
    }

    /// The sync exists and the target has its tables, but neither the sync nor the sidecar is started.
    #[track_caller]
    pub fn define(mut self) -> Rig {
        let (own_cluster, encoding) = (self.target_cluster.take(), self.encodings.1);
        self.define_with(|source| {
            let cluster = own_cluster.map_or_else(|| source.cluster().clone(), ClusterBuilder::start);
            cluster.database_in("target", encoding)
        })
    }

    /// As [`start`](Self::start), on any kind of sink.
    #[track_caller]
    pub fn start_on(self, sink: Sink) -> Rig<AnyTarget> {
        let rig = self.define_on(sink);
        rig.launch();
        rig.sync();
        rig.assert_synced_tables_equal();
        rig
    }

    /// As [`define`](Self::define), on any kind of sink. Where it may, the sidecar makes the tables.
    #[track_caller]
    pub fn define_on(mut self, sink: Sink) -> Rig<AnyTarget> {
        if !sink.is_postgres() && matches!(self.target_tables, TargetTables::TargetDdl) {
            self = self.target_script("").settings("auto_create_table => true");
        }
        self.define_with(|source| sink.start(source))
    }

    /// As [`define`](Self::define), with any kind of target. `make_target` is given the source.
    #[track_caller]
    pub fn define_with<T: Target>(self, make_target: impl FnOnce(&Database) -> T) -> Rig<T> {
        // Cloning a database that has the extension is much quicker than creating it. That won't do for another version
        // or encoding, nor where a dump would take the extension to the target. There the tables come first.
        let is_cloned =
            !self.is_released && self.encodings.0 == "UTF8" && !matches!(self.target_tables, TargetTables::Dump);
        let source = if is_cloned {
            self.cluster.start_installed()
        } else {
            self.cluster.start().database_in("source", self.encodings.0)
        };
        source.run(&self.schema);
        let target = make_target(&source);
        match &self.target_tables {
            TargetTables::TargetDdl => {}
            TargetTables::Dump => target.run_ddl(&[source.dump_schema()]),
            TargetTables::Script(script) if script.is_empty() => {}
            TargetTables::Script(script) => target.run_ddl(std::slice::from_ref(script)),
        }
        if self.is_released {
            source.run(&format!("CREATE EXTENSION datasync VERSION '{RELEASED}'"));
        } else if !is_cloned {
            capture().install(&source);
        }
        if capture() != Capture::Library {
            source.run("SELECT format('GRANT %I TO master', rolname) FROM pg_roles WHERE oid >= 16384 AND rolname !~ '^(master|datasync_.*)$' \\gexec");
        }
        source.run(&format!(
            "CREATE ROLE sidecar LOGIN REPLICATION BYPASSRLS IN ROLE datasync_sidecar, pg_read_all_data;
             SELECT datasync.create_sync('dw', sink => {}, tables => {}{});",
            literal(&target.sink()),
            literal(&self.tables),
            self.settings
        ));
        let rig = Rig { sidecar: Sidecar::new(&source.conninfo_as("sidecar")), source, target, name: "dw".to_owned() };
        rig.sidecar.use_released(self.is_released);
        if matches!(self.target_tables, TargetTables::TargetDdl) {
            rig.fit_target();
        }
        rig
    }
}
