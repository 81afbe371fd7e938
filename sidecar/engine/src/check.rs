//! `datasync check`: what each open change would do, and whether it needs a person.

use datasync_connect::Connection;
use datasync_conninfo::Conninfo;
use datasync_schema::{Route, literal};
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use crate::catalog::StatusCatalog;
use crate::cli::ReportFormat;
use crate::command::{Failure, Outcome, catch_up, record};
use crate::text::{printable, printable_json};

#[derive(Serialize, Deserialize)]
struct Change {
    sync: String,
    id: i64,
    table_name: String,
    column_name: Option<String>,
    kind: String,
    class: String,
    summary: String,
    action: Option<String>,
    detail: String,
    statement: Option<String>,
    #[serde(skip_serializing)]
    route: Route,
}

/// A change as `--format json` has it.
#[derive(Serialize)]
struct Reported<'a> {
    #[serde(flatten)]
    change: &'a Change,
    pauses: bool,
    needs_person: bool,
}

impl Change {
    fn needs_person(&self) -> bool {
        !matches!(self.route, Route::Apply | Route::Ignore)
    }

    fn headline(&self) -> String {
        let outcome = match self.route {
            Route::Apply | Route::Ignore => "needs no decision",
            Route::Withhold => "needs a decision, and its column is withheld until then",
            Route::Wait | Route::Reopen => "needs a decision, and pauses the sync",
            Route::AwaitTarget => "pauses the sync until the target is altered",
            Route::Fail => "fails the sync",
        };
        format!("{}: change {} ({}) {outcome}", self.sync, self.id, self.class)
    }

    fn text(&self) -> String {
        format!("{}\n  {}. {}", printable(&self.headline()), printable(&self.summary), printable(&self.detail))
    }

    /// A workflow command of GitHub Actions.
    fn annotation(&self) -> String {
        let escaped = |text: &str| printable(text).replace('%', "%25");
        let level = if self.needs_person() { "error" } else { "notice" };
        let title = escaped(&self.headline()).replace(':', "%3A").replace(',', "%2C");
        format!("::{level} title={title}::{}. {}", escaped(&self.summary), escaped(&self.detail))
    }

    fn reported(&self) -> Reported<'_> {
        Reported { change: self, pauses: self.route.blocks(), needs_person: self.needs_person() }
    }
}

/// It is no success if a change needs a person. It fails for a sync that records nothing, which would pass whatever happened.
pub async fn run(
    source: &Connection,
    conninfo: &Conninfo,
    only: &[String],
    format: ReportFormat,
) -> Result<Outcome, Failure> {
    const SYNCS: &str = "FROM datasync.sync s WHERE home = datasync._home() AND ($1 = '{}' OR s.name = ANY ($1))";
    let catalogs = catch_up(source, conninfo, only).await?;
    if catalogs.is_empty() {
        return Err("the database has no sync to check; make one with: datasync apply FILE --rehearse"
            .to_owned()
            .into());
    }
    let ask = async |sql: String| source.query_typed(&sql, &[(&only, Type::TEXT_ARRAY)]).await;
    if let Some(blind) = ask(format!("SELECT name {SYNCS} AND NOT recording ORDER BY id")).await?.first() {
        let name: &str = blind.get(0);
        let fix = format!("Before the migrations, run: SELECT datasync.rehearse({});", literal(name));
        return Err(
            format!("sync \"{name}\" records no changes, as it was neither started nor rehearsed\n  {fix}").into()
        );
    }
    for catalog in &catalogs {
        // A truncation is told from a rewrite by the other changes, so a sidecar must have recorded those.
        source.query_typed("SELECT datasync._judge($1)", &[(&catalog.sync().id, Type::INT4)]).await?;
        catalog.record_truncations().await?;
        record(catalog).await?;
    }
    let rows = ask(format!(
        "SELECT to_json(report)::text FROM (
             SELECT s.name AS sync, c.id, table_name, column_name, kind, class, summary, v.action, v.detail, statement, route
             FROM (SELECT id, name {SYNCS}) s, datasync._change_verdicts(s.id) v JOIN datasync.change c ON c.id = v.id) report
         ORDER BY id"
    ));
    let changes: Vec<Change> =
        rows.await?.iter().map(|row| serde_json::from_str(row.get(0))).collect::<Result<_, _>>()?;
    let needing = changes.iter().filter(|change| change.needs_person()).count();
    let total = format!("Open changes: {}. Needing a person: {needing}.", changes.len());
    let lines = match format {
        ReportFormat::Text => changes.iter().map(Change::text).chain([total]).collect(),
        ReportFormat::Github => changes.iter().map(Change::annotation).chain([total]).collect(),
        ReportFormat::Json => {
            vec![printable_json(&serde_json::to_string(&changes.iter().map(Change::reported).collect::<Vec<_>>())?)]
        }
    };
    Ok(Outcome { lines, is_success: needing == 0 })
}
