//! The target, as the run reads it and makes it fail.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datasync_tests::bigquery::Fault;
use datasync_tests::spanner::{Fate, code};
use datasync_tests::{BigQuery, Cluster, Database, Link, Row, Session, Spanner, Target};
use fastrand::Rng;

use crate::SinkKind;
use crate::schema::{Column, Table, Type};
use crate::shadow::Found;

pub enum Far {
    Postgres(Database, Arc<Link>),
    BigQuery(BigQuery),
    Spanner(Box<Spanner>),
}

impl Far {
    pub fn start(kind: SinkKind, is_pooled: bool) -> Self {
        match kind {
            SinkKind::Postgres => {
                let database = Cluster::start().database("target");
                let link =
                    Arc::new(if is_pooled { Link::pooled(&database) } else { Link::to(&database, Duration::ZERO) });
                Self::Postgres(database, link)
            }
            SinkKind::Bigquery => Self::BigQuery(BigQuery::start()),
            SinkKind::Spanner => Self::Spanner(Spanner::start().proxied().into()),
        }
    }

    fn target(&self) -> &dyn Target {
        match self {
            Self::Postgres(database, _) => database,
            Self::BigQuery(dataset) => dataset,
            Self::Spanner(database) => &**database,
        }
    }

    /// Makes a table where the sidecar doesn't.
    pub fn create(&self, name: &str, table: &Table) {
        let Self::Postgres(database, _) = self else { return };
        let column = |(name, column): (&str, &Column)| {
            let ty = if matches!(column.ty, Type::Enum { .. }) { Type::Text } else { column.ty.clone() };
            Column::new(0, name, ty, column.not_null && name == column.name).definition()
        };
        let parts: Vec<_> =
            table.carried().map(column).chain(table.key.map(|key| format!("PRIMARY KEY ({key})"))).collect();
        database.connect().run(&format!("CREATE TABLE IF NOT EXISTS {name} ({})", parts.join(", ")));
    }

    pub fn find(&self, table: &str) -> Found {
        let mut columns = self.columns(table);
        columns.sort_by_key(|name| name != "id");
        let names: Vec<_> = columns.iter().map(String::as_str).collect();
        Found { rows: if names.is_empty() { Vec::new() } else { self.read(table, &names) }, columns }
    }

    /// A column's type, without a length.
    pub fn type_of(&self, table: &str, column: &str) -> String {
        let query = |ty| {
            format!(
                "SELECT {ty} FROM information_schema.columns WHERE table_name = '{table}' AND column_name = '{column}'"
            )
        };
        match self {
            Self::Postgres(database, _) => database.value(&query("data_type")),
            Self::Spanner(database) => database.value(&query("spanner_type")).replace("(MAX)", ""),
            Self::BigQuery(dataset) => {
                let table = dataset.table(table).unwrap_or_default();
                let field =
                    table["schema"]["fields"].as_array().into_iter().flatten().find(|field| field["name"] == column);
                field.and_then(|field| field["type"].as_str()).unwrap_or_default().to_owned()
            }
        }
    }

    /// Has one of the next calls to a Google emulator go wrong. With `holds`, it is late instead, until `release`.
    pub fn spoil_a_call(&self, rng: &mut Rng, holds: bool) {
        let mut skip = rng.u8(..3);
        let mut is_chosen = move || {
            skip = skip.wrapping_sub(1);
            skip == u8::MAX
        };
        match self {
            Self::Postgres(..) => {}
            Self::BigQuery(dataset) => {
                let faults = [Fault::Refuse(503, "backendError"), Fault::HangUp, Fault::BadGateway];
                let fault = if holds { Fault::HoldRequest } else { faults[rng.usize(..faults.len())] };
                dataset.proxy.inject(move |_| is_chosen().then_some(fault));
            }
            Self::Spanner(database) => {
                let fates =
                    [Fate::Refuse(code::ABORTED, "aborted"), Fate::LoseAnswer(code::UNAVAILABLE, "unavailable")];
                let fate = if holds { Fate::Hold } else { fates[rng.usize(..fates.len())] };
                database
                    .proxy()
                    .set_rule(move |call| if call.method == "Commit" && is_chosen() { fate } else { Fate::Pass });
            }
        }
    }

    pub fn release(&self) {
        match self {
            Self::Postgres(..) => {}
            Self::BigQuery(dataset) => dataset.proxy.release(),
            Self::Spanner(database) => database.proxy().release(),
        }
    }
}

impl Target for Far {
    fn sink(&self) -> String {
        if let Self::Postgres(_, link) = self { link.conninfo_as("postgres") } else { self.target().sink() }
    }

    fn run_ddl(&self, statements: &[String]) {
        self.target().run_ddl(statements);
    }

    fn read(&self, table: &str, columns: &[&str]) -> Vec<Row> {
        self.target().read(table, columns)
    }

    fn columns(&self, table: &str) -> Vec<String> {
        self.target().columns(table)
    }
}

/// A PostgreSQL target at one moment.
pub struct Snapshot<'a> {
    session: &'a mut Session,
    catalog: Vec<String>,
}

impl<'a> Snapshot<'a> {
    const CATALOG: &'static str = "
        SELECT relname, attname, relfilenode FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
        WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' AND attnum > 0 AND NOT attisdropped ORDER BY 1, attname <> 'id', 2";

    pub fn take(session: &'a mut Session) -> Self {
        let catalog = session.lines(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {}", Self::CATALOG));
        Self { session, catalog }
    }

    pub fn rows(&mut self, query: &str) -> Vec<Row> {
        self.session.rows(query)
    }

    /// `None` if any table has been altered meanwhile, which snapshots don't hide.
    pub fn read(self, tables: impl Iterator<Item = String>) -> Option<BTreeMap<String, Found>> {
        let find = |table: String| {
            let own = self.catalog.iter().filter_map(|line| line.strip_prefix(&format!("{table}|"))?.split('|').next());
            let columns: Vec<_> = own.map(str::to_owned).collect();
            let query = format!("SELECT {} FROM {table}", columns.join(", "));
            let rows = if columns.is_empty() { Vec::new() } else { self.session.try_rows(&query).ok()? };
            Some((table, Found { columns, rows }))
        };
        let found: Option<_> = tables.map(find).collect();
        self.session.run("ROLLBACK");
        found.filter(|_| self.session.lines(Self::CATALOG) == self.catalog)
    }
}
