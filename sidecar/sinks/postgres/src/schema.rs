//! Describes and alters the target's tables.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use datasync_schema::describe::{self, Description};
use datasync_schema::dialect::postgres::Postgres;
use datasync_schema::{Alter, Dialect, Finding, MONEY_DIGITS, Name, Reader, TargetTable};
use datasync_sink::{Error, ErrorKind};
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use crate::checkpoint::CheckpointRow;
use crate::error::{self, Context};
use crate::replica::Replica;
use crate::target::{Target, USUAL_PATH};

const TABLES: &str = "
    SELECT c.oid, nspname::text, relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND nspname = ANY ($1)";

const TYPES: &str = "
    SELECT ARRAY(SELECT t.oid FROM pg_type t WHERE t.oid >= 16384 AND typisdefined AND typcategory <> 'A'
                 AND (typtype <> 'c' OR (SELECT relkind = 'c' FROM pg_class WHERE oid = typrelid))
                 UNION SELECT oid FROM pg_type WHERE oid >= 16384 AND typtype = 'd')";

/// How long each try waits for a table's lock, while the target's own statements queue behind it. The last is long
/// enough for the server to cancel an autovacuum.
const LOCK_TIMEOUTS: [&str; 4] = ["100ms", "200ms", "200ms", "1200ms"];

pub async fn describe_families(target: &Target, names: &[&Name]) -> Result<datasync_schema::Target, Error> {
    const DOING: &str = "could not describe the target";
    let families: HashSet<_> = names.iter().map(|name| name.family()).collect();
    let schemas: HashSet<&str> = families.iter().map(|family| family.schema.as_str()).collect();
    let schemas: Vec<&str> = schemas.into_iter().filter(|schema| target.holds(schema)).collect();
    let in_schemas = [(&schemas as _, Type::TEXT_ARRAY)];
    let (tables, types) =
        futures_util::try_join!(target.query_typed(TABLES, &in_schemas), target.query_typed_one(TYPES, &[]))
            .context(DOING)?;
    let is_wanted = |row: &&tokio_postgres::Row| {
        families.contains(&Name::new(row.get::<_, &str>(1), row.get::<_, &str>(2)).family())
    };
    let tables = describe::oid_array(tables.iter().filter(is_wanted).map(|row| row.get(0)));
    let types: Vec<u32> = types.get(0);
    let type_list = describe::oid_array(types.iter().copied());
    let remedy = target.replica().remedy();
    let is_replica = remedy.is_none();
    let described = [(&tables as _, Type::TEXT), (&type_list as _, Type::TEXT)];
    let found = [(&tables as _, Type::TEXT), (&is_replica as _, Type::BOOL), (&remedy as _, Type::TEXT)];
    let (json, findings, readers, money_digits) = futures_util::try_join!(
        target.query_typed_one(describe::QUERY, &described),
        target.query_typed_one(include_str!("findings.sql"), &found),
        target.query_typed_one(include_str!("readers.sql"), &found[..1]),
        target.query_typed_one(MONEY_DIGITS, &[])
    )
    .context(DOING)?;
    let money_digits = money_digits.get::<_, i32>(0) as u8;

    let mut findings: HashMap<u32, Vec<Finding>> = serde_json::from_str(findings.get(0)).unwrap_or_default();
    let mut readers: HashMap<u32, Vec<Reader>> = serde_json::from_str(readers.get(0)).unwrap_or_default();
    let read = |description: Description| {
        let table = |table: &describe::Table| {
            let findings = findings.remove(&table.oid).unwrap_or_default();
            let readers = readers.remove(&table.oid).unwrap_or_default();
            let whole = |table: TargetTable| {
                let money_digits = table.columns.iter().any(|column| column.ty.has_money()).then_some(money_digits);
                TargetTable { findings, readers, charset: target.charset().cloned(), money_digits, ..table }
            };
            description.target(table).map(|table| (table.name.clone(), Arc::new(whole(table))))
        };
        let types = types.iter().filter_map(|&oid| description.ty(oid, -1).ok());
        let types = types.flat_map(|ty| {
            ty.name_in_extension().into_iter().chain([ty.bare.clone()]).map(move |name| (name, ty.clone()))
        });
        let types = types.collect();
        Ok(datasync_schema::Target { tables: description.tables.iter().map(table).collect::<Result<_, _>>()?, types })
    };
    Description::parse(json.get(0))
        .and_then(read)
        .map_err(|error| Error::new(ErrorKind::Unavailable, format!("{DOING}: {error}")))
}

/// Whether a table has rows. One that the sink's role may not read is judged by its size.
pub async fn has_rows(target: &Target, table: &Name, condition: Option<&str>) -> Result<bool, Error> {
    const SIZE: &str = "
            SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE (nspname, relname) = ($1, $2) AND (relkind = 'p' OR pg_relation_size(c.oid) > 0)";
    let condition = condition.unwrap_or("true");
    let found =
        match target.simple_query(&format!("{USUAL_PATH}; SELECT FROM {table} t WHERE {condition} LIMIT 1")).await {
            Ok(answers) => Ok(matches!(answers.last(), Some(SimpleQueryMessage::CommandComplete(1)))),
            Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) && !target.in_transaction() => {
                let names = [(&table.schema as _, Type::NAME), (&table.name as _, Type::NAME)];
                target.query_typed_opt(SIZE, &names).await.map(|row| row.is_some())
            }
            Err(error) => Err(error),
        };
    found.context(error::reading(table))
}

/// Those of `tables` that are unlogged and empty, or have such a partition.
pub async fn empty_unlogged(target: &Target, tables: &[&Name]) -> Result<Vec<Name>, Error> {
    const UNLOGGED: &str = "
            SELECT c.oid, nspname::text, a.relname::text
            FROM pg_class c, LATERAL (SELECT c.oid UNION SELECT relid FROM pg_partition_ancestors(c.oid)) up (oid)
                 JOIN pg_class a USING (oid) JOIN pg_namespace n ON n.oid = a.relnamespace
            WHERE c.relpersistence = 'u' AND c.relkind = 'r'";
    let mut empty = Vec::new();
    for row in target.query_typed(UNLOGGED, &[]).await.context("could not describe the target")? {
        let (oid, name): (u32, _) = (row.get(0), Name::new(row.get::<_, &str>(1), row.get::<_, &str>(2)));
        if tables.contains(&&name) && !empty.contains(&name) {
            let sql = format!("SELECT WHERE pg_relation_size({oid}::oid) = 0");
            let found = target.query_typed_opt(&sql, &[]).await.context(error::reading(&name))?;
            empty.extend(found.map(|_| name));
        }
    }
    Ok(empty)
}

/// Runs all of `alters` or none, in one transaction with a mark that says that the plan's are done.
pub async fn alter_once(target: &Target, row: &CheckpointRow, plan: i64, alters: &[Alter]) -> Result<(), Error> {
    let mut result = Ok(());
    for timeout in LOCK_TIMEOUTS {
        result = try_alter(target, row, plan, alters, timeout).await;
        let end = if result.is_ok() { "COMMIT" } else { "ROLLBACK" };
        target.batch_execute(end).await.context("could not alter the target")?;
        match &result {
            Err(error) if error.kind == ErrorKind::Unavailable => tokio::time::sleep(Duration::from_millis(200)).await,
            _ => break,
        }
    }
    result
}

async fn try_alter(
    target: &Target,
    row: &CheckpointRow,
    plan: i64,
    alters: &[Alter],
    timeout: &str,
) -> Result<(), Error> {
    // The target's own event triggers should see this DDL, as they would a person's.
    let role =
        if matches!(target.replica(), Replica::ByChoice) { "SET LOCAL session_replication_role = origin" } else { "" };
    let begin = format!("BEGIN; SET LOCAL lock_timeout = '{timeout}'; {USUAL_PATH}; {role}");
    target.batch_execute(&begin).await.context("could not alter the target")?;
    if row.mark_altered(target, plan).await? == plan {
        return Ok(());
    }
    let dialect = Postgres::default();
    for (index, alter) in alters.iter().enumerate() {
        for statement in dialect.ddl(alter) {
            let Err(error) = target.batch_execute(&statement).await else { continue };
            let kind = if datasync_connect::may_pass(error.code()) {
                ErrorKind::Unavailable
            } else {
                ErrorKind::AlterRefused(index)
            };
            let is_block = alter.steps() != [alter];
            let statement = if is_block { dialect.outline(std::slice::from_ref(alter)).join(" ") } else { statement };
            let doing = format!("the target refused {}", statement.trim_end_matches(';'));
            // These classes are of objects. Our blocks make no statement of a row's value, so they can't quote one.
            let is_of_objects = error.code().is_some_and(|code| ["0A", "2B", "42"].contains(&&code.code()[..2]));
            let error = datasync_connect::Error::from(error);
            return Err(match is_block && is_of_objects {
                true => Error::new(kind, format!("{doing}: {error}")),
                false => Error { kind, ..error::during(&*doing, &error) },
            });
        }
    }
    Ok(())
}
