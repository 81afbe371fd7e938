//! BigQuery as a target: an emulator of the test's own, which the sink reaches through a [`Proxy`].

mod client;
mod emulator;
mod limits;
mod proxy;
mod wire;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use self::client::{Client, PROJECT, as_postgres};
use self::emulator::Emulator;
pub use self::proxy::{Fault, Proxy};
pub use self::wire::Request;
use crate::session::line;
use crate::{Row, Target};

const DATASET: &str = "target";

pub struct BigQuery {
    pub proxy: Proxy,
    client: Client,
    _emulator: Emulator,
}

fn quote(name: &str) -> String {
    format!("`{name}`")
}

impl BigQuery {
    /// With an empty dataset, `local.target`.
    #[track_caller]
    pub fn start() -> Self {
        let target = Self::without_dataset();
        target.call("POST", "datasets", &json!({ "datasetReference": { "projectId": PROJECT, "datasetId": DATASET } }));
        target
    }

    #[track_caller]
    pub fn without_dataset() -> Self {
        let emulator = Emulator::start();
        let client = Client::new(emulator.port);
        Self { proxy: Proxy::start(client.clone()), client, _emulator: emulator }
    }

    /// From now on, jobs are billed by the model in `tests/emulator/billing.py`, as if each row were `scale` rows.
    #[track_caller]
    pub fn bill(&self, scale: u64) {
        self.call("PATCH", &format!("datasets/{DATASET}"), &json!({ "labels": { "scale": scale.to_string() } }));
    }

    /// Runs a statement or a script, in which a bare name is of the dataset, and gives the last one's rows. Like all
    /// the methods here, it doesn't pass through the proxy.
    pub fn try_rows(&self, sql: &str) -> Result<Vec<Row>, String> {
        let (fields, rows) = self.client.query(DATASET, sql)?;
        Ok(rows.iter().map(|row| as_postgres(&fields, row)).collect())
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<Row> {
        match self.try_rows(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("BigQuery refused {sql:.1000}: {error}"),
        }
    }

    #[track_caller]
    pub fn run(&self, sql: &str) {
        self.rows(sql);
    }

    /// Each row's values, joined by `|`.
    #[track_caller]
    pub fn lines(&self, sql: &str) -> Vec<String> {
        self.rows(sql).iter().map(line).collect()
    }

    /// Calls the REST API. `path` follows the project's, and `body` may be `Null`.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Value {
        match self.client.call(method, path, body) {
            Ok(reply) => reply,
            Err(error) => panic!("BigQuery refused {method} {path}: {error}"),
        }
    }

    /// The names of all the dataset's tables, the sink's own among them.
    #[track_caller]
    pub fn tables(&self) -> Vec<String> {
        let list = self.call("GET", &format!("datasets/{DATASET}/tables"), &Value::Null);
        let tables = list["tables"].as_array().into_iter().flatten();
        tables.filter_map(|table| Some(table["tableReference"]["tableId"].as_str()?.to_owned())).collect()
    }

    /// A table's resource in the REST API, whatever the letter case of its name.
    #[track_caller]
    pub fn table(&self, name: &str) -> Option<Value> {
        let name = self.tables().into_iter().find(|table| table.eq_ignore_ascii_case(name))?;
        let escaped = utf8_percent_encode(&name, NON_ALPHANUMERIC);
        Some(self.call("GET", &format!("datasets/{DATASET}/tables/{escaped}"), &Value::Null))
    }
}

impl Target for BigQuery {
    fn sink(&self) -> String {
        format!("bigquery://{PROJECT}/{DATASET}?emulator=127.0.0.1:{}", self.proxy.port)
    }

    #[track_caller]
    fn run_ddl(&self, statements: &[String]) {
        let script = statements.join("\n");
        if !script.trim().is_empty() {
            self.run(&script);
        }
    }

    #[track_caller]
    fn read(&self, table: &str, columns: &[&str]) -> Vec<Row> {
        let columns: Vec<_> = columns.iter().map(|column| format!("t.{}", quote(column))).collect();
        let select = |table: &str| format!("SELECT {} FROM {} AS t", columns.join(", "), quote(table));
        self.try_rows(&select(table)).unwrap_or_else(|_| {
            let spelling = self.tables().into_iter().find(|name| name.eq_ignore_ascii_case(table));
            self.rows(&select(spelling.as_deref().unwrap_or(table)))
        })
    }

    #[track_caller]
    fn columns(&self, table: &str) -> Vec<String> {
        let table = self.table(table).unwrap_or_default();
        let fields = table["schema"]["fields"].as_array().into_iter().flatten();
        fields.filter_map(|field| Some(field["name"].as_str()?.to_owned())).collect()
    }
}
