//! The person at the psql prompt: decisions, mapping edits and jobs.

use datasync_tests::{Capture, Message, Row, Session, capture};
use fastrand::Rng;

use crate::far::Far;
use crate::history::{self, Change, Decision, Step, Subject, Transaction};
use crate::oracle::Oracle;
use crate::schema::{Mapping, Serial, Table};
use crate::writer::Writer;

/// Runs a statement that needs the planner. Without the library that is a sidecar's, and there may be no answer, as the run
/// has killed or frozen them all.
pub fn ask(session: &mut Session, sql: &str) -> Result<Option<Vec<Row>>, Box<Message>> {
    if capture() == Capture::Library {
        return session.try_rows(sql).map(Some);
    } else if session.value("SELECT datasync._is_served(id) FROM datasync.sync WHERE name = 'dw'") == "f" {
        return Ok(None);
    }
    match session.try_rows(&format!("SET LOCAL statement_timeout = '1 s'; {sql}")) {
        Err(error) if error.code == "57014" => Ok(None),
        rows => rows.map(Some),
    }
}

/// The first column of a query that needs the planner, if there is an answer.
fn ask_column(session: &mut Session, sql: &str) -> Option<Vec<String>> {
    let rows = ask(session, sql).unwrap_or_else(|error| panic!("{sql}: {error}"))?;
    Some(rows.into_iter().filter_map(|mut row| row.swap_remove(0)).collect())
}

/// Finds the ids of the changes that the sidecar has recorded from observations, and sees that each is what it is.
pub fn identify(session: &mut Session, history: &mut [Transaction]) {
    for steps in history {
        let mut changes: Vec<_> = history::changes(steps).filter(|change| change.observed_in.is_some()).collect();
        let Some(xid) = changes.first().and_then(|change| change.observed_in.clone()) else { continue };
        if session.value(&format!("SELECT count(*) FROM datasync.observation WHERE xid = {xid}")) != "0" {
            return;
        }
        // By polling, the transaction notes the changes to the shards' tables too.
        let recorded = session.rows(&format!(
            "SELECT c.id, kind, summary FROM datasync.change c JOIN datasync.sync s ON s.id = sync_id
             WHERE s.name = 'dw' AND xid = {xid} AND NOT reached ORDER BY c.id"
        ));
        let kinds: Vec<_> = recorded.iter().filter_map(|row| row[1].as_deref()).collect();
        assert_eq!(kinds, Vec::from_iter(changes.iter().map(|change| change.kind)), "transaction {xid}: {recorded:?}");
        for (change, row) in changes.iter_mut().zip(&recorded) {
            change.id = Some(history::id(row));
            change.observed_in = None;
        }
    }
}

/// Decides up to `most` of the changes that wait, oldest first, and gives their number.
pub fn decide_oldest(session: &mut Session, far: &Far, history: &mut [Transaction], most: usize) -> usize {
    const TRUNCATIONS: &str = "SELECT id, table_name FROM datasync.pending_approvals WHERE kind = 'truncate'";
    let Some(found) = ask(session, TRUNCATIONS).unwrap_or_else(|error| panic!("{error}")) else { return 0 };
    identify(session, history);
    let mut open: Vec<&mut Change> = history.iter_mut().flat_map(|steps| history::changes(steps)).collect();
    for row in &found {
        let id = Some(history::id(row));
        if open.iter().all(|change| change.id != id) {
            let is_it = |change: &&mut &mut Change| {
                change.id.is_none() && row[1] == Some(format!("public.{}", change.table.name))
            };
            open.iter_mut().find(is_it).expect("a TRUNCATE is pending that nobody ran").id = id;
        }
    }
    let mut decided = 0;
    while decided < most {
        let pending = ask_column(session, "SELECT id FROM datasync.pending_approvals").unwrap_or_default();
        let waits = |change: &&mut &mut Change| change.id.is_some_and(|id| pending.contains(&id.to_string()));
        if !open.iter_mut().find(waits).is_some_and(|change| decide(session, far, change)) {
            break;
        }
        decided += 1;
    }
    decided
}

/// Runs the DDL for which a decided change keeps the sync parked, as it is shown, unless it is the `last` that was run.
pub fn run_awaited_ddl(session: &mut Session, far: &Far, last: &mut String) {
    let shown = ask_column(session, "SELECT detail FROM datasync.status WHERE next_step ~ 'target_ddl'")
        .unwrap_or_default()
        .concat();
    // The change that it is parked at comes before those of held tables, which can't go on until that has passed.
    let Some((change, awaited)) = shown.split_once("The sync can't go on until ") else { return };
    let ddl: String = if let Some(rest) = awaited.strip_prefix("you run this at the target:") {
        let is_sql = |part: &&str| part.trim_start().bytes().take(2).all(|byte| byte.is_ascii_uppercase());
        rest.split_inclusive(';').take_while(is_sql).collect()
    } else if awaited.starts_with("the target has run") {
        // The rest is for later changes, and the oracle expects nothing of those yet.
        let Some((_, id)) = change.split_once("_before_") else { return };
        let id: String = id.chars().take_while(char::is_ascii_digit).collect();
        let query = format!(
            "SELECT s FROM datasync.target_ddl('dw') s WHERE s ~ '_before_{id}\\M|CREATE TYPE|ALTER TYPE|DROP NOT NULL'"
        );
        let Some(statements) = ask_column(session, &query) else { return };
        statements.concat()
    } else {
        return;
    };
    // The run's own lock on the target may be in the way, and then there is a next time.
    if let Far::Postgres(target, _) = far
        && change != last
        && target.connect().try_rows(&format!("SET lock_timeout = '200 ms'; {ddl}")).is_ok()
    {
        change.clone_into(last);
    }
}

/// The name that a table has at the target after `set_aside`.
fn successor_name(Change { table, kind, follows, .. }: &Change) -> String {
    let takes_own = *follows || *kind == "rename_table" || table.retired.borrow().contains(&table.name);
    if takes_own { table.name.clone() } else { table.target.borrow().clone() }
}

/// Takes one of the actions on offer. It is false if the sidecar has changed the offer meanwhile.
pub fn decide(session: &mut Session, far: &Far, change: &mut Change) -> bool {
    let (id, mut rng) = (change.id.expect("it is in the catalog"), Rng::with_seed(change.taste));
    let offer =
        format!("SELECT unnest(action || alternatives) FROM datasync.pending_approvals WHERE id = {id} ORDER BY 1");
    let offered = ask_column(session, &offer).unwrap_or_default();
    let Some(mut action) = rng.choice(&offered).cloned() else { return false };
    let column = change.table.columns.iter().find(|column| change.subject == Subject::Column(column.id));
    if column.is_some_and(|column| column.mapping == Mapping::Rejected) {
        action = "reject".into();
    }
    // The offer may be for a retained table of the source's name, when the one in use has the wrong key.
    if action == "adopt"
        && column.is_none()
        && !matches!(far, Far::Postgres(..))
        && *change.table.target.borrow() != change.table.name
    {
        action = "new_table".into();
    }
    // A free name needs nothing set aside, so the sync would go on without the table, and pass its changes undecided.
    let (table, successor) = (&change.table, successor_name(change));
    if action == "set_aside"
        && ["change_key", "replace_table"].contains(&change.kind)
        && *table.target.borrow() != successor
        && !table.retired.borrow().contains(&successor)
        && session.value("SELECT auto_create_table FROM datasync.sync WHERE name = 'dw'") == "f"
    {
        action = "new_table".into();
    }
    let target = match &*action {
        "new_column" => Some(format!("n{id}")),
        "new_table" => Some(format!("{}_n{id}", change.table.name)),
        "adopt" if column.is_none() => Some(change.table.target.borrow().clone()),
        "set_aside" if change.subject == Subject::Table => Some(successor),
        _ => None,
    };
    if let Some(name) = target.as_ref().filter(|_| action == "new_table") {
        far.create(name, &change.table);
    }
    let opens_a_seam = column.is_some() && ["add_column", "change_type", "change_values"].contains(&change.kind);
    let backfill = ["NULL", "true", "false"][if opens_a_seam { rng.usize(..3) } else { 0 }];
    let named = target.as_ref().filter(|_| action != "set_aside").map_or("NULL".into(), |name| format!("'{name}'"));
    let call = match &*action {
        "reject" => format!("SELECT datasync.reject({id})"),
        _ => format!("SELECT datasync.approve({id}, '{action}', {named}, {backfill}, confirm => true)"),
    };
    match ask(session, &call) {
        Ok(Some(_)) => {}
        Ok(None) => return false,
        Err(_) if session.try_rows("SELECT").is_ok() && ask_column(session, &offer).as_ref() != Some(&offered) => {
            return false;
        }
        Err(error) => panic!("{call}, one of {offered:?}: {error}"),
    }
    let table = &change.table;
    match (change.kind, &*action) {
        ("rename_table", "rename" | "set_aside") => drop(table.target.replace(table.name.clone())),
        ("change_key" | "replace_table" | "add_table", "new_table" | "set_aside") => {
            let left = table.target.replace(target.clone().expect("it is named"));
            table.retired.borrow_mut().extend((change.kind != "add_table").then_some(left));
        }
        _ => {}
    }
    table.retired.borrow_mut().retain(|name| *name != *table.target.borrow());
    change.decision = Some(Decision { action, target });
    true
}

/// Edits the mapping of a table with no change under way. The edit applies to the backlog too.
pub fn edit_mapping(
    session: &mut Session,
    rng: &mut Rng,
    serial: &Serial,
    table: &mut Table,
    oracle: &mut Oracle,
) -> &'static str {
    let (index, fresh) = (rng.usize(2..table.columns.len()), format!("m{}", serial.next()));
    let (shadow, name, column) = (oracle.shadow(table.id), &table.name, &mut table.columns[index]);
    match rng.u8(..3) {
        0 if column.target().is_some() => {
            shadow.fade_out(column.id);
            shadow.fade_in(&fresh, column.id);
            session.run(&format!("SELECT datasync.map_column('dw', '{name}', '{}', '{fresh}')", column.name));
            column.mapping = Mapping::To(fresh);
            "map_column"
        }
        1 if column.mapping == Mapping::Plain => {
            shadow.fade_out(column.id);
            column.mapping = Mapping::Excluded;
            let excluded = table.columns.iter().filter(|column| column.mapping == Mapping::Excluded);
            let excluded = excluded.map(|column| &*column.name).collect::<Vec<_>>().join(",");
            session.run(&format!("SELECT datasync.alter_table('dw', '{name}', exclude => '{{{excluded}}}')"));
            "exclude"
        }
        _ => {
            shadow.fade_in(&fresh, table.columns[1].id);
            session.run(&format!("SELECT datasync.derive_column('dw', '{name}', '{fresh}', 'k + 1 - 1')"));
            table.derived.push(fresh);
            "derive_column"
        }
    }
}

/// Queues a job in the writer's transaction.
pub fn queue_job(writer: &mut Writer, rng: &mut Rng, table: &Table) -> &'static str {
    let (function, arguments) = match rng.u8(..4) {
        // Any other may be about to start afresh, which fails its jobs.
        0 if table.calm || table.partitioned => ("resync", ", confirm => true"),
        1 => ("verify", ""),
        2 => ("backfill", ", columns => '{k}', where_clause => 'id % 2 = 0'"),
        _ => ("backfill", ""),
    };
    writer.steps().extend((function == "resync").then_some(Step::Resync(table.id)));
    writer.session.run(&format!("SELECT datasync.{function}('dw', '{}'{arguments})", table.name));
    function
}

/// Backfills each column that the sync says has a seam, and only those. It is false if it says that there is none.
/// When polling, the shards have seams too, and a backfill would start the versions in their `log` afresh.
pub fn close_seams(session: &mut Session) -> bool {
    let queued = ask_column(
        session,
        "SELECT datasync.backfill(sync, table_name, array_agg(coalesce(column_name, target_column)))
         FROM datasync.columns WHERE seam AND state IN ('synced', 'derived') AND table_name NOT LIKE '%.log'
         GROUP BY sync, table_name",
    );
    queued.is_none_or(|queued| !queued.is_empty())
}
