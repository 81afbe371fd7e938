//! `datasync dry-run`: the rows that a sync would write, with the library or without, and with no sidecar running.

use datasync_connect::Connection;
use datasync_conninfo::Conninfo;
use datasync_schema::dry_run::{self, Session};
use datasync_schema::{RawText, TableId, forecast};
use tokio::runtime::Handle;
use tokio_postgres::types::{ToSql, Type};

use crate::catalog::PlanCatalog;
use crate::command::{Failure, Outcome, catch_up};
use crate::text;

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

    fn raw_text(&self) -> Option<&RawText> {
        self.source.raw_text()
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
