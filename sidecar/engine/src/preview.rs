//! `datasync check` and `datasync dry-run`: what a sync would do, with the library or without, and with no sidecar running.

use std::sync::Arc;

use datasync_connect::Connection;
use datasync_conninfo::Conninfo;
use datasync_schema::dry_run::{self, Session};
use datasync_schema::{TableId, forecast};
use tokio::runtime::Handle;
use tokio_postgres::types::{ToSql, Type};

use crate::catalog::PlanCatalog;
use crate::command::{Failure, Outcome};
use crate::pg::{self, PgCatalog};
use crate::text;

/// The catalogs of the syncs in `only`, or of all. Those that no sidecar serves are recorded and judged first.
async fn catch_up(source: &Connection, conninfo: &Conninfo, only: &[String]) -> Result<Vec<Arc<PgCatalog>>, Failure> {
    let mut syncs = pg::syncs(source).await?.ok_or_else(|| pg::NOT_INSTALLED.to_owned())?;
    if let Some(unknown) = only.iter().find(|name| syncs.iter().all(|sync| sync.name != **name)) {
        return Err(format!("sync \"{unknown}\" does not exist, or was made in another database").into());
    }
    syncs.retain(|sync| only.is_empty() || only.contains(&sync.name));
    let mut catalogs = Vec::new();
    for sync in syncs {
        let catalog = Arc::new(PgCatalog::new(pg::listen(conninfo).await?.0, conninfo.clone(), sync));
        if catalog.poll().await?.is_some() && !catalog.has_library() && catalog.lease().await? {
            while !catalog.update_forecast().await? {}
        }
        catalogs.push(catalog);
    }
    Ok(catalogs)
}

/// Lists each open change with what it would do. It is no success if one needs a person.
pub async fn check(source: &Connection, conninfo: &Conninfo, only: &[String]) -> Result<Outcome, Failure> {
    const SQL: &str = "
        SELECT needs_person, format('%s: change %s (%s) %s: %s', s.name, c.id, class,
                                    CASE WHEN needs_person THEN 'needs a decision' ELSE 'needs no decision' END, detail)
        FROM datasync.sync s, datasync._changes(s.id, false) c
        WHERE home = datasync._home() AND ($1 = '{}' OR s.name = ANY ($1)) ORDER BY c.id";
    let _leases = catch_up(source, conninfo, only).await?;
    let changes = source.query_typed(SQL, &[(&only, Type::TEXT_ARRAY)]).await?;
    let mut lines: Vec<String> = changes.iter().map(|change| change.get(1)).collect();
    if lines.is_empty() {
        lines.push("No change is open.".into());
    }
    Ok(Outcome { lines, is_success: !changes.iter().any(|change| change.get(0)) })
}

/// Some of a table's rows as the sink would get them, a line of JSON each.
pub async fn dry_run(
    source: &Connection,
    conninfo: &Conninfo,
    sync: &str,
    table: &str,
    sample: i32,
) -> Result<Outcome, Failure> {
    const FIND: &str =
        "SELECT table_id, quote_ident(current_user)::regrole::oid FROM datasync._table_to_sample($1, $2, $3)";
    const WAIT: &str = "SELECT FROM datasync.tables WHERE sync = $1";
    let catalog = catch_up(source, conninfo, &[sync.to_owned()]).await?.pop().expect("the sync exists");
    source.query_typed(WAIT, &[(&sync, Type::TEXT)]).await?;
    // A bare name is looked for as in psql.
    source.batch_execute("RESET search_path").await?;
    let found =
        source.query_typed_one(FIND, &[(&sync, Type::TEXT), (&table, Type::TEXT), (&sample, Type::INT4)]).await?;
    source.batch_execute("SET search_path = ''").await?;

    let copy = catalog.read_copy().await?;
    let locale = catalog.locale().await?;
    let Some((shape, layout)) = forecast::layout(&copy, &copy.settings, TableId(found.get(0)), locale) else {
        return Ok(Outcome::success(Vec::new()));
    };
    let session = Remote { source, reader: found.get(1) };
    let rows = tokio::task::block_in_place(|| dry_run::rows(&session, &copy.settings, &shape, layout, sample as usize));
    Ok(Outcome::success(rows?.iter().map(|row| text::printable_json(row)).collect()))
}

/// The command's own connection, and the role that it is logged in as.
struct Remote<'a> {
    source: &'a Connection,
    reader: u32,
}

impl Session for Remote<'_> {
    type Error = Failure;

    fn reader(&self) -> u32 {
        self.reader
    }

    fn is_unchecked(&self) -> bool {
        self.source.raw_text().is_some_and(|raw| raw.encoding == "SQL_ASCII")
    }

    fn read(&self, sql: &str, parameters: &[&str]) -> Result<Option<String>, Failure> {
        let parameters: Vec<(&(dyn ToSql + Sync), Type)> =
            parameters.iter().map(|text| (text as _, Type::TEXT)).collect();
        let as_text = format!("SELECT value::pg_catalog.text FROM ({sql}) query (value)");
        let rows = Handle::current().block_on(self.source.query_typed(&as_text, &parameters))?;
        Ok(rows.first().and_then(|row| row.get(0)))
    }

    fn evaluate(&self, sql: &str, parameter: &str, search_path: &str) -> Result<Option<String>, Failure> {
        const SET: &str = "SELECT pg_catalog.set_config('search_path', $1, false)";
        self.read(SET, &[search_path])?;
        let value = self.read(sql, &[parameter])?;
        self.read(SET, &[""])?;
        Ok(value)
    }
}
