//! `datasync export` and `datasync apply`: a sync's definition in a file. The work is done in SQL.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use datasync_connect::Connection;
use datasync_conninfo::Conninfo;
use serde_json::Value;
use tokio_postgres::types::Type;

use crate::cli::Apply;
use crate::command::{Failure, Outcome, catch_up};
use crate::pg;
use crate::text::{printable, printable_json};

const MOST_BYTES: u64 = 16 << 20;

/// Without the library, plans the sync if no sidecar does and this role may, so that its definition has the latest tables.
async fn stand_in(source: &Connection, conninfo: &Conninfo, sync: Option<&str>) -> Result<(), Failure> {
    const INSTALLED: &str = "SELECT FROM pg_namespace WHERE nspname = 'datasync'";
    const IS_DUE: &str = "
        SELECT FROM datasync.syncs WHERE sync = $1 AND capture <> 'library' AND pg_has_role('datasync_sidecar', 'USAGE')";
    source.query_typed_opt(INSTALLED, &[]).await?.ok_or_else(|| pg::NOT_INSTALLED.to_owned())?;
    if source.query_typed_opt(IS_DUE, &[(&sync, Type::TEXT)]).await?.is_some() {
        catch_up(source, conninfo, sync.map(str::to_owned).as_slice()).await?;
    }
    Ok(())
}

/// Prints a line for each value, with the keys in order, so that a diff shows just what has changed.
pub async fn export(source: &Connection, conninfo: &Conninfo, sync: &str) -> Result<Outcome, Failure> {
    stand_in(source, conninfo, Some(sync)).await?;
    let row = source.query_typed_one("SELECT datasync.export($1)::text", &[(&sync, Type::TEXT)]).await?;
    let definition: Value = serde_json::from_str(row.get(0))?;
    Ok(Outcome::success(format!("{definition:#}").lines().map(printable_json).collect()))
}

/// A file's text, in UTF-8 unless its byte order mark says otherwise.
fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes)).map_err(|it| it.to_string())?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err("it is larger than 16 MiB".into());
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err("it is not UTF-8; save it as that".into()),
    }
}

/// `jsonb` would silently keep the last of two equal keys, as after a careless merge.
async fn find_repeated_key(source: &Connection, text: &str) -> Result<Option<String>, Failure> {
    const SQL: &str = "
        WITH RECURSIVE part (path, value) AS (
            SELECT '{}'::text[], $1::json
            UNION ALL SELECT path || e.key, e.value FROM part, json_each(CASE json_typeof(part.value) WHEN 'object' THEN part.value END) e)
        SELECT datasync._place(path) FROM part GROUP BY path HAVING count(*) > 1 ORDER BY path LIMIT 1";
    Ok(source.query_typed_opt(SQL, &[(&text, Type::TEXT)]).await?.map(|row| row.get(0)))
}

pub async fn apply(source: &Connection, conninfo: &Conninfo, arguments: &Apply) -> Result<Outcome, Failure> {
    const APPLY: &str = "SELECT datasync.apply($1::pg_catalog.jsonb, $2, $3, $4, $5)";
    let Apply { file, sink, secret, dry_run, confirm, rehearse, .. } = arguments;
    let in_file = |problem: String| format!("{}: {problem}", file.display());
    let text = read(file).map_err(in_file)?;
    let definition: Value = serde_json::from_str(&text).map_err(|error| in_file(format!("it is not JSON: {error}")))?;
    let sync = definition["sync"].as_str();
    stand_in(source, conninfo, sync).await?;
    if let Some(place) = find_repeated_key(source, &text).await? {
        return Err(in_file(format!("{place}: it is there twice")).into());
    }

    // Names in the file are looked for as in psql.
    source.batch_execute("BEGIN; SET LOCAL search_path TO DEFAULT").await?;
    let texts = [(&text as _, Type::TEXT), (sink as _, Type::TEXT), (secret as _, Type::TEXT)];
    let flags = [(dry_run as _, Type::BOOL), (confirm as _, Type::BOOL)];
    let rows = source.query_typed(APPLY, &texts.into_iter().chain(flags).collect::<Vec<_>>()).await?;
    let mut lines: Vec<String> = rows.iter().map(|row| printable(row.get(0))).collect();
    if lines.is_empty() {
        lines.push("The sync matches the file.".into());
    } else if *dry_run {
        lines.push("That was a dry run, and nothing has changed.".into());
    }
    if *rehearse {
        source.query_typed("SELECT datasync.rehearse($1)", &[(&sync, Type::TEXT)]).await?;
        lines.push("The rehearsal has begun. Run the migrations, and then: datasync check".into());
    }
    source.batch_execute("COMMIT").await?;
    Ok(Outcome::success(lines))
}
