//! Keeps published tables updatable.
//!
//! PostgreSQL refuses UPDATE and DELETE on a published table with no replica identity, and the sidecar can't find a row
//! unless each partition's identity covers the key of every synced table that it is part of.
//! `REPLICA IDENTITY FULL` mends both.
//!
//! Except where PostgreSQL refuses updates under FULL too: on a table with a virtual generated column, or one of which
//! another publication sends only some columns. Such a table can't be added to a sync. One that a statement turns into
//! such leaves the publication at once, and capture treats it as dropped, so that it is copied afresh if it comes back.

mod relation;

use std::collections::BTreeMap;

use datasync_schema::{Shape, describe, ident};
use pgrx::PgSqlErrorCode;

use self::relation::{Identity, identities};
use crate::live;
use crate::pg::report::{self, Report};
use crate::pg::scan::Latest;
use crate::pg::{self, spi, text};

/// The tables in $1 that syncs publish, each with its row in `pg_publication_rel`.
const PUBLISHED: &str = r"
    SELECT json_agg(ARRAY[prrelid::int8, r.oid::int8])
    FROM (SELECT * FROM pg_publication_rel WHERE prrelid = ANY ($1::oid[]) OFFSET 0) r JOIN pg_publication p ON p.oid = prpubid
    WHERE pubname LIKE 'datasync\_%'";

fn published(relids: impl IntoIterator<Item = u32>) -> Vec<(u32, u32)> {
    spi::read(PUBLISHED, &[&describe::oid_array(relids)]).map(|json| text::from_json(&json)).unwrap_or_default()
}

/// Mends those of `relids` that a sync publishes, with their partitions.
pub fn mend(relids: &[u32]) {
    Latest::with(|latest| {
        let mut rows = published(relids.iter().copied());
        if rows.is_empty() {
            return;
        }
        // A partition can be synced by itself too, and must then suit both.
        let mut tables = live::tables(rows.iter().map(|(relid, _)| *relid));
        let kin = tables.values().flat_map(|it| it.shape.relations().chain(it.ancestors.iter().copied()));
        let kin: Vec<u32> = kin.filter(|relid| !tables.contains_key(relid)).collect();
        let more = if kin.is_empty() { Vec::new() } else { published(kin) };
        if !more.is_empty() {
            tables.extend(live::tables(more.iter().map(|(relid, _)| *relid)));
            rows.extend(more);
        }

        let mut needs: BTreeMap<u32, Identity> = BTreeMap::new();
        for (relid, table) in &tables {
            let found = identities(latest, &table.shape);
            if obstacle_among(&table.shape, &found).is_some() {
                rows.iter().filter(|(it, _)| it == relid).for_each(|(_, row)| pg::unpublish(*row));
                found.iter().filter(|it| it.objector().is_some()).for_each(|it| give_back(latest, it));
                continue;
            }
            for it in found {
                if needs.get(&it.oid).is_none_or(|other| !other.needs_full()) {
                    needs.insert(it.oid, it);
                }
            }
        }
        needs.values().for_each(|it| mend_relation(latest, it));
    });
}

fn mend_relation(latest: &Latest, it: &Identity) {
    if let Some(identity) = it.undoing() {
        it.set(identity);
        it.forget(latest);
        let how = if identity == 'i' { "USING INDEX" } else { "DEFAULT" };
        report::notice(format!("table {} has a key again, so it is back to REPLICA IDENTITY {how}", it.name()));
    } else if it.identity != 'f' && it.needs_full() {
        it.force(latest);
        let name = it.name();
        report::notice(format!(
            "table {name} has no usable replica identity, so it gets REPLICA IDENTITY FULL while it is synced"
        ));
    } else if it.identity != 'f' && it.forced.is_some() {
        it.forget(latest);
    }
}

/// Undoes a FULL of ours, whatever the syncs need.
fn give_back(latest: &Latest, it: &Identity) {
    if let Some(forced) = it.forced.as_ref().filter(|_| it.identity == 'f') {
        it.set(forced.previous);
        it.forget(latest);
    }
}

/// Gives a table back the identity index that it had before a FULL of ours.
pub fn give_back_index(latest: &Latest, relid: u32) {
    let found = live::tables([relid]).into_values().flat_map(|table| identities(latest, &table.shape));
    found
        .filter(|it| it.forced.as_ref().is_some_and(|forced| forced.previous == 'i'))
        .for_each(|it| give_back(latest, &it));
}

/// Gives FULL to the first `most` of a table's partitions that will need it, if more than those do. Says whether it did.
pub fn force_some(relid: u32, most: usize) -> bool {
    Latest::with(|latest| {
        let Some(table) = live::tables([relid]).remove(&relid) else { return false };
        let found = identities(latest, &table.shape);
        let needy: Vec<_> = found.iter().filter(|it| it.identity != 'f' && it.needs_full()).collect();
        let is_due = needy.len() > most && obstacle_among(&table.shape, &found).is_none();
        needy.into_iter().take(most).filter(|_| is_due).for_each(|it| it.force(latest));
        is_due
    })
}

/// Why a table can't be published, if it can't.
pub fn why_not_publishable(latest: &Latest, shape: &Shape) -> Option<Report> {
    const ANY_OTHER: &str = r"SELECT 1 FROM pg_publication WHERE pubname NOT LIKE 'datasync\_%' LIMIT 1";
    let may_have_one = shape.columns.iter().any(|column| column.generated) || spi::read(ANY_OTHER, &[]).is_some();
    may_have_one.then(|| obstacle_among(shape, &identities(latest, shape)))?
}

fn obstacle_among(shape: &Shape, found: &[Identity]) -> Option<Report> {
    let unfit = |it: &&Identity| it.needs_full() && (it.virtual_column.is_some() || it.objector().is_some());
    let found = found.iter().find(unfit)?;
    let table = &shape.name;
    let name = found.name();
    let code = PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
    let refusal = format!("PostgreSQL would refuse UPDATE and DELETE on {name}");
    let Some(column) = &found.virtual_column else {
        let publication = ident(&found.objector()?.name);
        let message = format!(
            "table {table} cannot be synced by that key, as publication {publication} leaves some of its columns out"
        );
        let report = Report::new(code, message).detail(format!("It would need REPLICA IDENTITY FULL, and {refusal}."));
        return Some(report.hint("Sync it by a primary key, or have that publication send all its columns."));
    };
    let hint = if found.is_covered(|index| index.primary) {
        format!("ALTER TABLE {name} REPLICA IDENTITY DEFAULT;")
    } else {
        "Give it a primary key that covers any key of the sync's, or make its generated columns STORED.".into()
    };
    let message = format!("table {table} cannot be synced, as it has a virtual column and no usable replica identity");
    let detail = format!("{refusal}: REPLICA IDENTITY FULL cannot cover column {}.", ident(column));
    Some(Report::new(code, message).detail(detail).hint(hint))
}

/// Refuses a table that can't be published.
pub fn require(latest: &Latest, shape: &Shape) {
    if let Some(reason) = why_not_publishable(latest, shape) {
        reason.error();
    }
}
