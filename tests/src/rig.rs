//! A sync, driven through its SQL interface as a DBA would drive it.

use crate::compare::{self, Columns};
use crate::session::line;
use crate::{Capture, Database, PATIENCE, Sidecar, Target, capture, literal, program, until_ok};

/// A source, a target, a sidecar, and the sync between them. [`Setup`](crate::Setup) makes one.
pub struct Rig<T: Target = Database> {
    // Declared first, so that it dies before the servers and its log doesn't end in connection errors.
    pub sidecar: Sidecar,
    pub source: Database,
    pub target: T,
    /// The sync's name.
    pub name: String,
}

impl<T: Target> Rig<T> {
    /// Defines another sync of the same source, stopped, and fits its target. `arguments` go to `create_sync` after
    /// the sink. This rig's sidecar serves it too; the new rig's own sidecar isn't started.
    #[track_caller]
    pub fn another<U: Target>(&self, name: &str, target: U, arguments: &str) -> Rig<U> {
        let (source, sidecar) = (self.source.clone(), Sidecar::new(&self.source.conninfo()));
        let rig = Rig { sidecar, source, target, name: name.to_owned() };
        rig.call("create_sync", &format!("sink => {}, {arguments}", literal(&rig.target.sink())));
        rig.fit_target();
        rig
    }

    /// Calls `datasync.<function>(<this sync>, <arguments>)` and gives its result.
    #[track_caller]
    pub fn call(&self, function: &str, arguments: &str) -> String {
        let comma = if arguments.is_empty() { "" } else { ", " };
        self.source.ask_value(&format!("SELECT datasync.{function}({}{comma}{arguments})", literal(&self.name)))
    }

    /// Starts the sidecar and the sync.
    #[track_caller]
    pub fn launch(&self) {
        self.sidecar.start();
        self.start();
    }

    #[track_caller]
    pub fn start(&self) {
        self.call("start", "");
    }

    /// Ends the released sidecar, and puts this build's files in the place of the released ones.
    #[track_caller]
    pub fn install_this_build(&self) {
        self.sidecar.kill_if_running();
        self.sidecar.use_released(false);
        self.source.cluster().set_own_library(true);
    }

    /// The runbook's whole upgrade from the released version.
    #[track_caller]
    pub fn upgrade(&self) {
        self.install_this_build();
        self.source.run("ALTER EXTENSION datasync UPDATE");
        self.sidecar.start();
    }

    /// Stops the sync, and waits until the sidecar has let go of its slot.
    #[track_caller]
    pub fn stop(&self) {
        self.call("stop", "");
        self.until_slot_is_idle();
    }

    #[track_caller]
    pub fn until_slot_is_idle(&self) {
        let slot = literal(&self.slot());
        self.source
            .until(&format!("SELECT count(*) = 0 FROM pg_replication_slots WHERE slot_name = {slot} AND active"));
    }

    /// The name of the sync's slot and publication.
    #[track_caller]
    pub fn slot(&self) -> String {
        self.source.ask_value(&self.select("slot_name", "syncs", ""))
    }

    /// Calls `datasync.wait` and gives the state.
    #[track_caller]
    pub fn wait(&self) -> String {
        self.source.ask_value(&format!(
            "CALL datasync.wait({}, timeout => '{} s')",
            literal(&self.name),
            PATIENCE.as_secs()
        ))
    }

    /// Waits until everything committed so far is delivered, with no help from a person.
    #[track_caller]
    pub fn sync(&self) {
        assert_eq!(self.wait(), "running");
    }

    /// Waits until everything committed so far is delivered, but for a table that is missing at the target.
    #[track_caller]
    pub fn sync_the_rest(&self) {
        assert_eq!(self.wait(), "incomplete");
    }

    /// Waits until the sync parks.
    #[track_caller]
    pub fn park(&self) {
        assert_eq!(self.wait(), "pending_schema_approval");
    }

    /// [`sync`](Self::sync), then [`assert_equal`](Self::assert_equal).
    #[track_caller]
    pub fn converge(&self) {
        self.sync();
        self.assert_equal();
    }

    /// Does what an easygoing DBA would until everything is delivered: approves each change with its default action,
    /// or its first if it has none, and runs `target_ddl` whenever the target lacks something.
    #[track_caller]
    pub fn settle(&self) {
        let outstanding = || {
            let missing = |view| self.view("table_name", view, "AND state = 'missing'");
            [self.view("id", "pending_approvals", ""), missing("tables"), missing("columns")].concat()
        };
        until_ok("the sync to settle", || {
            let before = outstanding();
            let state = self.wait();
            assert!(state != "failed" && state != "stopped", "the sync is {state}: {}", self.status("detail"));
            if state == "running" && before.is_empty() && outstanding().is_empty() {
                return Ok(());
            }
            if self.pending("id").is_empty() {
                self.fit_target();
            } else {
                let first =
                    self.pending("CASE WHEN action IS NULL THEN format('action => %L', alternatives[1]) ELSE '' END");
                self.approve(first.first().map_or("", String::as_str));
            }
            Err(format!("it is {state}, with {:?} outstanding", outstanding()))
        });
    }

    /// The errors that `status` has no values of.
    #[track_caller]
    pub fn full_error(&self) -> String {
        self.view("message", "errors", "").concat()
    }

    /// Runs `status.next_step`, and waits for what that has started.
    #[track_caller]
    pub fn take_next_step(&self) {
        let step = self.status("next_step");
        assert_ne!(step, "NULL", "there is no next step for: {}", self.status("detail"));
        self.source.run(&step);
        self.wait();
    }

    /// The statements that `datasync.target_ddl` gives now.
    #[track_caller]
    pub fn target_ddl(&self) -> Vec<String> {
        self.plan_offline();
        self.source.ask_lines(&format!("SELECT * FROM datasync.target_ddl({})", literal(&self.name)))
    }

    /// Runs `datasync.target_ddl` on the target.
    #[track_caller]
    pub fn fit_target(&self) {
        self.target.run_ddl(&self.target_ddl());
    }

    /// Runs a statement that reads the same on every sink at the target, behind the sync's back.
    #[track_caller]
    pub fn tamper(&self, statement: &str) {
        self.target.run_ddl(&[format!("{statement};")]);
    }

    /// The id of the oldest change that waits for a decision.
    #[track_caller]
    pub fn oldest_pending(&self) -> String {
        self.pending("id").into_iter().next().expect("no change is pending")
    }

    /// Approves the oldest pending change. `arguments`, such as `action => 'drop', confirm => true`, may be empty.
    #[track_caller]
    pub fn approve(&self, arguments: &str) {
        let comma = if arguments.is_empty() { "" } else { ", " };
        self.source.ask(&format!("SELECT datasync.approve({}{comma}{arguments})", self.oldest_pending()));
    }

    /// Rejects the oldest pending change.
    #[track_caller]
    pub fn reject(&self) {
        self.source.ask(&format!("SELECT datasync.reject({})", self.oldest_pending()));
    }

    /// Columns of the changes that `statements` would leave pending. They are rolled back.
    #[track_caller]
    pub fn preview(&self, statements: &str, columns: &str) -> Vec<String> {
        let mut session = self.source.connect();
        session.run(&format!("BEGIN; {statements}"));
        let pending = session.lines(&self.select(columns, "pending_approvals", "ORDER BY id"));
        session.run("ROLLBACK");
        pending
    }

    /// Calls `datasync.wait_job` and gives the job's state.
    #[track_caller]
    pub fn wait_job(&self, id: &str) -> String {
        self.source.ask_value(&format!("CALL datasync.wait_job({id}, timeout => '{} s')", PATIENCE.as_secs()))
    }

    /// Queues a job with [`call`](Self::call), waits until it is done, and gives its id.
    #[track_caller]
    pub fn run_job(&self, function: &str, arguments: &str) -> String {
        let id = self.call(function, arguments);
        assert_eq!(self.wait_job(&id), "done");
        id
    }

    /// A target table's rows as sorted lines. `columns` reads as in `id, name`.
    #[track_caller]
    pub fn delivered(&self, table: &str, columns: &str) -> Vec<String> {
        let mut lines: Vec<_> =
            self.target.read(table, &columns.split(", ").collect::<Vec<_>>()).iter().map(line).collect();
        lines.sort();
        lines
    }

    /// The target table has these columns and these rows, each in any order, and no others.
    #[track_caller]
    pub fn assert_target(&self, table: &str, columns: &str, rows: &[&str]) {
        let (mut found, mut expected) = (self.target.columns(table), columns.split(", ").collect::<Vec<_>>());
        found.sort();
        expected.sort_unstable();
        assert_eq!(found, expected, "the columns of target table {table}");
        let mut rows = rows.to_vec();
        rows.sort_unstable();
        assert_eq!(self.delivered(table, columns), rows, "the rows of target table {table} ({columns})");
    }

    /// Columns of this sync's row in `datasync.status`, joined by `|`.
    #[track_caller]
    pub fn status(&self, columns: &str) -> String {
        self.source.ask_value(&self.select(columns, "status", ""))
    }

    /// Columns of `datasync.pending_approvals`, a line a change, oldest first.
    #[track_caller]
    pub fn pending(&self, columns: &str) -> Vec<String> {
        self.view(columns, "pending_approvals", "ORDER BY id")
    }

    /// Columns of `datasync.changes`, a line a change, oldest first.
    #[track_caller]
    pub fn changes(&self, columns: &str) -> Vec<String> {
        self.view(columns, "changes", "ORDER BY id")
    }

    /// Columns of this sync's rows in any view. `rest` follows `WHERE sync = …`.
    #[track_caller]
    pub fn view(&self, columns: &str, view: &str, rest: &str) -> Vec<String> {
        self.source.ask_lines(&self.select(columns, view, rest))
    }

    /// Waits until one of this sync's rows in `view` meets `condition`.
    #[track_caller]
    pub fn until(&self, view: &str, condition: &str) {
        self.source.until(&self.select("count(*) > 0", view, &format!("AND ({condition})")));
    }

    /// Every table in `public`, and any other that the sync lists, is streaming and equal in every column.
    #[track_caller]
    pub fn assert_equal(&self) {
        self.assert_each_equal(&format!(
            "SELECT format('public.%I', relname) FROM pg_class
             WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p')
               AND relpersistence = 'p' AND NOT relispartition
             UNION {}",
            self.select("table_name", "tables", "AND state <> 'retained'")
        ));
    }

    /// Every table that the sync lists is streaming and equal in every column.
    #[track_caller]
    pub fn assert_synced_tables_equal(&self) {
        self.assert_each_equal(&self.select("table_name", "tables", "AND state <> 'retained'"));
    }

    /// One table is streaming and equal in every column.
    #[track_caller]
    pub fn assert_table_equal(&self, table: &str) {
        compare::assert_equal(&self.source, &self.target, &self.name, table, Columns::All);
    }

    /// One table is streaming and equal in the columns that the sync carries.
    #[track_caller]
    pub fn assert_carried_equal(&self, table: &str) {
        compare::assert_equal(&self.source, &self.target, &self.name, table, Columns::Carried);
    }

    #[track_caller]
    fn assert_each_equal(&self, query: &str) {
        let tables = self.source.ask_lines(query);
        assert!(!tables.is_empty(), "there is no table to compare");
        for table in tables {
            self.assert_table_equal(&table);
        }
    }

    /// Without the library and with no sidecar running, has `datasync check` do the planning that the views need.
    pub fn plan_offline(&self) {
        if capture() != Capture::Library && !self.sidecar.is_running() {
            let mut check = program("datasync");
            check
                .args(["check", "--source", &self.source.conninfo(), "--sync", &self.name])
                .output()
                .expect("run datasync");
        }
    }

    fn select(&self, columns: &str, view: &str, rest: &str) -> String {
        if !matches!(view, "syncs" | "jobs" | "audit") {
            self.plan_offline();
        }
        format!("SELECT {columns} FROM datasync.{view} WHERE sync = {} {rest}", literal(&self.name))
    }
}

impl<T: Target> Drop for Rig<T> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let Ok(mut session) = self.source.try_connect("postgres") else { return };
        for view in ["status", "changes", "tables", "jobs"] {
            eprintln!("---- datasync.{view} ----");
            let rows = self.select("json_strip_nulls(to_json(v))", &format!("{view} v"), "LIMIT 20");
            match session.try_rows(&format!("SET statement_timeout = '5 s'; {rows}")) {
                Ok(rows) => rows.into_iter().flatten().flatten().for_each(|row| eprintln!("{row}")),
                Err(error) => eprintln!("{error}"),
            }
        }
    }
}
