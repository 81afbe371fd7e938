//! Keeps the description of the target up to date, in memory and in the catalog.

use std::collections::HashSet;
use std::time::Duration;

use datasync_schema::{Finding, Name, OwnColumn, Settings, Severity, TableId, TableState, TargetTable, TargetView};
use datasync_sink::Sink;
use tokio::time::Instant;

use crate::catalog::PlanCatalog;
use crate::error::Result;
use crate::tables::Tables;
use crate::writers::Writers;

/// Describes the target tables that the synced tables `only`, or all synced tables, have or may come to have.
pub async fn target(
    catalog: &dyn PlanCatalog,
    settings: &Settings,
    sink: &mut dyn Sink,
    writers: &mut Writers,
    tables: &mut Tables,
    only: Option<&[TableId]>,
) -> Result<()> {
    writers.read(sink).await?;
    let dialect = settings.dialect();
    let mut names = catalog.wanted_names(only).await?;
    let plans = tables.plans().filter(|plan| only.is_none_or(|only| only.contains(&plan.id)));
    names.extend(plans.flat_map(|plan| plan.retired.iter().chain([&plan.target, &plan.shape.name])).cloned());
    // A name with a schema may be a source table's, and on PostgreSQL a target's as well.
    let defaults: Vec<Name> =
        names.iter().filter(|name| name.has_schema()).map(|name| dialect.table_name(name)).collect();
    names.retain(|name| name.has_schema() == dialect.capabilities().has_schemas);
    names.extend(defaults);
    names.sort();
    names.dedup();
    let mut found = sink.describe(&names.iter().collect::<Vec<_>>()).await?;
    // Rows that say nothing of their source may be anyone's.
    let source_id = |table: &TargetTable| table.column(OwnColumn::Source.name()).and(settings.source_id.as_deref());
    for (name, table) in &mut found.tables {
        let table = std::sync::Arc::make_mut(table);
        table.rival = writers.rival(table, tables);
        if table.money_digits.is_some_and(|digits| !tables.locale.agrees_on_money(digits)) {
            table.findings.push(Finding {
                severity: Severity::Error,
                object: format!("target table {name}"),
                problem: "money reads as another amount, since lc_monetary puts the point elsewhere than at the source"
                    .into(),
                fix: "Give the target's database the lc_monetary of the source's.".into(),
            });
        }
        // It matters only for a table that the sync may start to write.
        let claimant = tables.claim(name).and_then(|claim| tables.plan(claim.table_id));
        if claimant.is_none_or(|plan| plan.state == TableState::Missing && plan.target == *name)
            && sink.has_rows(table, source_id(table)).await?
        {
            table.has_rows = true;
        }
    }

    let families: HashSet<_> = names.iter().map(Name::family).collect();
    let known = tables.target();
    let is_gone =
        |name: &&Name| !found.tables.contains_key(name) && (only.is_none() || families.contains(&name.family()));
    let gone: Vec<Name> = known.tables.keys().filter(is_gone).cloned().collect();
    found.tables.retain(|name, table| known.tables.get(name).is_none_or(|old| old != table));
    let first = !tables.is_described();
    let types_differ = found.types != known.types;
    if first || types_differ || !gone.is_empty() || !found.tables.is_empty() {
        catalog.store_target(&found, &gone, first).await?;
        tables.redescribe(found, &gone);
    }
    Ok(())
}

/// How long to wait before describing it again, if that `began` then, so that a sync of many tables spends little of its time on that.
pub fn pause(usual: Duration, began: Instant) -> Duration {
    usual.max(began.elapsed() * 20).min(usual * 20)
}
