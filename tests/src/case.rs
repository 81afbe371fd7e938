//! One schema change, one decision and the target that must result, as a row that runs on any kind of sink.

use crate::{Rig, Setup, Sink, Target};

const DESTRUCTIVE: [&str; 4] = ["adopt", "drop", "mirror", "retype"];

#[derive(Default)]
#[must_use]
pub struct Case {
    schema: String,
    earlier: &'static str,
    target_first: &'static str,
    change: &'static str,
    later: &'static str,
    expected: &'static str,
    elsewhere: Option<&'static str>,
    action: Option<&'static str>,
    arguments: &'static str,
    targets: Vec<(&'static str, &'static str, &'static [&'static str])>,
    gone: Vec<&'static str>,
    differs: bool,
    only_evolving: bool,
}

impl Case {
    /// `schema` makes and fills the source's tables. The sync covers `public.*` under the policy `approve`.
    pub fn on(schema: &str) -> Self {
        Self { schema: schema.to_owned(), ..Self::default() }
    }

    /// A script whose changes are settled by their default actions before the case's own.
    pub fn earlier(self, earlier: &'static str) -> Self {
        Self { earlier, ..self }
    }

    /// PostgreSQL DDL that runs at the target just before the change.
    pub fn target_first(self, target_first: &'static str) -> Self {
        Self { target_first, ..self }
    }

    /// One transaction: the DDL, with any writes before and after it.
    pub fn change(self, change: &'static str) -> Self {
        Self { change, ..self }
    }

    /// Writes that follow in transactions of their own, before the decision.
    pub fn later(self, later: &'static str) -> Self {
        Self { later, ..self }
    }

    /// The pending change, as `kind|class|fit|actions`. Commas part the actions, and the default comes first.
    pub fn expect(self, expected: &'static str) -> Self {
        Self { expected, ..self }
    }

    /// The end of that, `fit|actions`, on the other sinks, if it differs by more than the actions that they lack, and
    /// than having `none` for a default in place of `set_aside`.
    pub fn elsewhere(self, elsewhere: &'static str) -> Self {
        Self { elsewhere: Some(elsewhere), ..self }
    }

    /// Names an action, or `reject`. Otherwise the change is approved without one.
    pub fn decide(self, action: &'static str) -> Self {
        Self { action: Some(action), ..self }
    }

    /// Further arguments of `approve`, such as `backfill => false`.
    pub fn with(self, arguments: &'static str) -> Self {
        Self { arguments, ..self }
    }

    /// All the columns and rows that a target table ends with. A `#` in a name stands for the change's id.
    pub fn target(mut self, table: &'static str, columns: &'static str, rows: &'static [&'static str]) -> Self {
        self.targets.push((table, columns, rows));
        self
    }

    /// The target ends with no such table.
    pub fn no_target(mut self, table: &'static str) -> Self {
        self.gone.push(table);
        self
    }

    /// The decision leaves the two ends different, which `status` must say.
    pub fn differs(self) -> Self {
        Self { differs: true, ..self }
    }

    /// The outcome holds only with `evolve_schema`.
    pub fn only_evolving(self) -> Self {
        Self { only_evolving: true, ..self }
    }

    pub fn kind(&self) -> &'static str {
        self.expected.split('|').next().expect("a split has a first piece")
    }

    /// The action that is taken, or `reject`.
    pub fn action(&self) -> &'static str {
        let offered = self.expected.rsplit('|').next().and_then(|actions| actions.split(',').next());
        self.action.or(offered).expect("a split has a first piece")
    }

    /// Runs the case with `evolve_schema`, and on PostgreSQL without it too.
    pub fn run(&self, sink: Sink) {
        assert!(!self.targets.is_empty() || !self.gone.is_empty(), "the case says nothing about the target");
        let modes: &[bool] = if self.only_evolving || !sink.is_postgres() { &[true] } else { &[true, false] };
        for &evolving in modes {
            eprintln!("==== evolve_schema => {evolving} ====");
            let rig = Setup::new(&self.schema).settings(&format!("evolve_schema => {evolving}")).define_on(sink);
            let id = self.park(&rig, sink);
            self.make_decision(&rig, &id);
            if sink.is_postgres() {
                self.resume(&rig, evolving)
            } else {
                rig.sync()
            }
            self.check(&rig, &id);
        }
    }

    fn expected_on(&self, sink: Sink) -> String {
        let parts: Vec<&str> = self.expected.splitn(3, '|').collect();
        let expected = match self.elsewhere {
            _ if sink.is_postgres() => return self.expected.to_owned(),
            Some(end) => format!("{}|{}|{end}", parts[0], parts[1]),
            None => self.expected.replace(",retype", ""),
        };
        let expected = ["new_column", "new_table"].iter().fold(expected, |expected, action| {
            expected.replace(&format!("|set_aside,{action}"), &format!("|none,{action},set_aside"))
        });
        if sink == Sink::BigQuery { expected } else { expected.replace(",rename", "").replace(",set_aside", "") }
    }

    /// Makes the change, and gives its id once the sync has stopped just short of it.
    fn park<T: Target>(&self, rig: &Rig<T>, sink: Sink) -> String {
        rig.launch();
        rig.sync();
        if !self.earlier.is_empty() {
            rig.source.run(self.earlier);
            rig.settle();
        }
        if !self.target_first.is_empty() {
            rig.target.run_ddl(&[self.target_first.to_owned()]);
        }
        let before = self.contents(rig);
        rig.source.run(&format!("BEGIN; {}; COMMIT; {}", self.change, self.later));
        rig.park();
        assert_eq!(
            rig.pending("kind, class, fit, array_to_string(action || alternatives, ',', 'none')"),
            [self.expected_on(sink)]
        );
        assert_eq!(self.contents(rig), before, "the target changed before the decision");
        rig.oldest_pending()
    }

    fn make_decision<T: Target>(&self, rig: &Rig<T>, id: &str) {
        if self.action() == "reject" {
            return rig.source.run(&format!("SELECT datasync.reject({id}, note => 'as agreed')"));
        }
        let mut arguments = vec![id.to_owned(), "note => 'as agreed'".to_owned()];
        arguments.extend(self.action.map(|action| format!("action => '{action}'")));
        arguments.extend((!self.arguments.is_empty()).then(|| self.arguments.to_owned()));
        let approve = |arguments: &[String]| format!("SELECT datasync.approve({})", arguments.join(", "));
        if DESTRUCTIVE.contains(&self.action()) {
            rig.source.error(&approve(&arguments)).assert_mentions("confirm => true");
            assert_eq!(rig.pending("id"), [id], "an approval without confirm decided something");
            arguments.push("confirm => true".to_owned());
        }
        let sentence = rig.source.ask_value(&approve(&arguments));
        assert!(sentence.contains(self.action()), "approve doesn't say what will happen: {sentence}");
    }

    /// Lets the sync go on, running `target_ddl` only where the sidecar may not do without it.
    fn resume<T: Target>(&self, rig: &Rig<T>, evolving: bool) {
        let action = self.action();
        let named = action == "rename" || DESTRUCTIVE.contains(&action);
        let makes_table = ["add_table", "change_key", "replace_table"].contains(&self.kind()) && !named;
        if !makes_table && (evolving || named) {
            return rig.sync();
        }
        if !evolving && !named {
            let columns = || self.tables().map(|table| rig.target.columns(table)).collect::<Vec<_>>();
            let before = columns();
            rig.wait();
            assert_eq!(columns(), before, "the target was altered without evolve_schema");
        }
        rig.settle();
    }

    fn check<T: Target>(&self, rig: &Rig<T>, id: &str) {
        let outcome = match self.action() {
            "reject" => "rejected|NULL".to_owned(),
            action => format!("applied|{action}"),
        };
        let changes = rig.view("status, action, decided_by, note", "changes", &format!("AND id >= {id}"));
        assert_eq!(changes, [format!("{outcome}|postgres|as agreed")]);
        for (table, columns, rows) in &self.targets {
            rig.assert_target(&table.replace('#', id), &columns.replace('#', id), rows);
        }
        for table in &self.gone {
            assert_eq!(rig.target.columns(table), [""; 0], "the target has {table}");
        }
        if self.differs {
            assert_eq!(rig.status("detail IS NOT NULL"), "t", "the two ends differ in silence");
            return;
        }
        for table in rig.view("table_name", "tables", "AND state = 'streaming'") {
            rig.assert_carried_equal(&table);
        }
        assert_eq!(rig.status("health"), "ok", "{}", rig.status("detail"));
    }

    fn tables(&self) -> impl Iterator<Item = &'static str> {
        self.targets
            .iter()
            .map(|(table, ..)| *table)
            .filter(|table| !table.contains('#'))
            .chain(self.gone.iter().copied())
    }

    /// The columns and rows of each target table that the case names.
    fn contents<T: Target>(&self, rig: &Rig<T>) -> Vec<(String, Vec<String>)> {
        let contents = |table| {
            let columns = rig.target.columns(table).join(", ");
            let rows = if columns.is_empty() { Vec::new() } else { rig.delivered(table, &columns) };
            (columns, rows)
        };
        self.tables().map(contents).collect()
    }
}
