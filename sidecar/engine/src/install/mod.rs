//! `datasync install` and `datasync uninstall`: the catalog and the API by plain SQL, where there can be no library.

mod script;

use std::time::Duration;

use datasync_connect::Connection;
use tokio_postgres::error::SqlState;

use self::script::{LAST_MIGRATION, VERSION};
use crate::command::{Failure, Outcome};

/// How often `uninstall` tries to lock the tables whose identities it gives back, and how long it waits in between.
const ATTEMPTS: usize = 100;
const PAUSE: Duration = Duration::from_millis(100);

/// A catalog that `install` has made.
struct Installed {
    version: String,
    migration: usize,
}

/// What is there, with the session set to act as its owner, who is to own whatever an upgrade adds.
async fn find(source: &Connection, instead: &str) -> Result<Option<Installed>, Failure> {
    const SQL: &str = "
        SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'datasync'), p.owner, pg_has_role(proowner, 'MEMBER')
        FROM (SELECT) one LEFT JOIN (
            SELECT proowner, proowner::regrole::text AS owner FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace
            WHERE nspname = 'datasync' AND proname = '_migration') p ON true";
    let found = source.query_typed_one(SQL, &[]).await?;
    if found.get(0) {
        return Err(format!("this database has the extension; run there: {instead}").into());
    }
    let Some(owner) = found.get::<_, Option<&str>>(1) else { return Ok(None) };
    if !found.get::<_, bool>(2) {
        return Err(format!("role {owner} has installed datasync here; connect as that role").into());
    }
    source.batch_execute(&format!("SET ROLE {owner}")).await?;
    let row = source.query_typed_one("SELECT datasync._version(), datasync._migration()", &[]).await?;
    Ok(Some(Installed { version: row.get(0), migration: row.get::<_, i32>(1) as usize }))
}

/// Installs or upgrades, and attaches the event triggers to a new catalog if the role may.
pub async fn install(source: &Connection) -> Result<Outcome, Failure> {
    let installed = find(source, "ALTER EXTENSION datasync UPDATE;").await?;
    let numbers = |version: &str| version.split('.').map(|part| part.parse::<u32>().ok()).collect::<Vec<_>>();
    if let Some(later) =
        installed.as_ref().filter(|it| it.migration > LAST_MIGRATION || numbers(&it.version) > numbers(VERSION))
    {
        return Err(format!(
            "the catalog is of version {}, which this datasync {VERSION} can't go back from",
            later.version
        )
        .into());
    }
    let needs = source.query_typed(include_str!("needs.sql"), &[]).await?;
    let line = |need: &tokio_postgres::Row| format!("{}\n  {}", need.get::<_, &str>(1), need.get::<_, &str>(2));
    let mut lines: Vec<String> =
        needs.iter().map(|need| format!("{}: {}", if need.get(0) { "error" } else { "warning" }, line(need))).collect();
    if needs.iter().any(|need| need.get(0)) {
        return Err(format!("nothing was installed\n{}", lines.join("\n")).into());
    }

    // Statements that are sent together are one transaction.
    source.batch_execute(&script::after(installed.as_ref().map_or(0, |it| it.migration))).await?;
    lines.push(match &installed {
        None => format!("Installed datasync {VERSION}."),
        Some(old) if old.version == VERSION => format!("Installed datasync {VERSION} again."),
        Some(old) => format!("Upgraded datasync from {} to {VERSION}.", old.version),
    });
    lines.push(attach_triggers(source).await?);
    const PUBLISHER: &str = "SELECT quote_ident(datasync._publisher('datasync.sync')), datasync._for_subscribers()";
    let row = source.query_typed_one(PUBLISHER, &[]).await?;
    if let Some(publication) = row.get::<_, Option<&str>>(0) {
        let problem = "includes the tables of datasync, and a subscriber that lacks them stops at their first row";
        lines.push(format!(
            "warning: publication {publication} {problem}\n  Before you create a sync, {}",
            row.get::<_, &str>(1)
        ));
    }
    Ok(Outcome::success(lines))
}

/// Says what the level of capture is afterwards. Triggers that a person has detached stay so.
async fn attach_triggers(source: &Connection) -> Result<String, Failure> {
    const ATTACH: &str = "
        SELECT datasync.attach_triggers() WHERE 'detach_triggers' IS DISTINCT FROM (
            SELECT action FROM datasync.audit WHERE action IN ('attach_triggers', 'detach_triggers') ORDER BY id DESC LIMIT 1)";
    const LEVEL: &str = "
        SELECT datasync._level() = 'triggers', EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'datasync_ddl_end' AND evtenabled = 'A')";
    let why_not = match source.batch_execute(ATTACH).await {
        Ok(()) => "the event triggers were detached",
        Err(error)
            if matches!(error.code(), Some(&SqlState::INSUFFICIENT_PRIVILEGE | &SqlState::FEATURE_NOT_SUPPORTED)) =>
        {
            "this role may not create event triggers"
        }
        Err(error) => return Err(error.into()),
    };
    let row = source.query_typed_one(LEVEL, &[]).await?;
    Ok(match (row.get(0), row.get(1)) {
        (true, true) => "Capture is by event triggers.".into(),
        (true, false) => {
            "Capture is by event triggers, and by polling where session_replication_role is replica.".into()
        }
        (false, _) => format!(
            "Capture is by polling, as {why_not}. Changes are found just after their commit, and synced tables get \
             REPLICA IDENTITY FULL.\n  For exact capture, as a role that may: SELECT datasync.attach_triggers();"
        ),
    })
}

/// Drops every sync with its slot and publication, gives tables back their identities, and drops the catalog.
pub async fn uninstall(source: &Connection) -> Result<Outcome, Failure> {
    const DROP: &str = include_str!("uninstall.sql");
    if find(source, "DROP EXTENSION datasync;").await?.is_none() {
        return Ok(Outcome::success(vec!["datasync is not installed in this database.".into()]));
    }
    // A slot goes when its transaction commits, and needs the catalog until then.
    source.batch_execute("SET client_min_messages = error").await?;
    source.batch_execute(&format!("SET LOCAL datasync.only_checking = on; {DROP}")).await?;
    let syncs =
        source.query_typed("SELECT name, datasync.drop_sync(name) FROM datasync.sync ORDER BY name", &[]).await?;
    let mut lines: Vec<String> = syncs.iter().map(|row| format!("Dropped sync {}.", row.get::<_, &str>(0))).collect();

    let mut attempts = 0;
    while let Some(busy) = source.query_typed("SELECT datasync._restore_identities()::text", &[]).await?.first() {
        attempts += 1;
        if attempts == ATTEMPTS {
            let table: &str = busy.get(0);
            lines.push(format!("table {table} is too busy to get its replica identity back; run this again"));
            return Err(lines.join("\n").into());
        }
        tokio::time::sleep(PAUSE).await;
    }
    source.batch_execute(&format!("{}\n{DROP}", script::LOCK)).await?;
    lines.push("Uninstalled datasync.".into());
    Ok(Outcome::success(lines))
}
