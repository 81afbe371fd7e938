//! Alterations. BigQuery has no DDL in transactions, so each statement is a script that first checks the claim.
//!
//! Additive statements can be repeated. A destructive one or a renaming is noted in the checkpoint once it has run, and is skipped
//! from then on; a crash before the note repeats it with nothing of ours written in between. The note is of the
//! statement and not of its index, since a plan that is refused leaves its number to another. What destroys nothing
//! goes first, so that a refusal is likely to come before any loss.

use std::collections::BTreeMap;

use datasync_schema::{Alter, Dialect, Name};
use datasync_sink::{Error, ErrorKind};
use futures_util::{StreamExt, stream};

use crate::BigQuery;
use crate::api::AT_ONCE;
use crate::checkpoint::State;
use crate::error::Failure;

/// An alteration, with its index in the plan.
type IndexedAlter = (usize, Alter);

/// FNV-1a, which is the same in every build.
fn fingerprint(text: &str) -> String {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", text.bytes().fold(0xcbf2_9ce4_8422_2325, step))
}

fn respell(alter: &mut Alter, spellings: &BTreeMap<Name, String>) {
    if let Alter::CreateTable(datasync_schema::TargetTable { name: table, .. })
    | Alter::AddColumn { table, .. }
    | Alter::DropColumn { table, .. }
    | Alter::RenameColumn { table, .. }
    | Alter::RenameTable { table, .. }
    | Alter::Empty { table, .. }
    | Alter::DropTable { table } = alter
        && let Some(spelling) = spellings.get(table)
    {
        table.name.clone_from(spelling);
    }
}

/// Runs that one statement can do. A table takes five alterations in ten seconds.
fn runs(alters: &[IndexedAlter]) -> Vec<&[IndexedAlter]> {
    let joins = |(_, one): &IndexedAlter, (_, other): &IndexedAlter| {
        let is_columnar = matches!(one, Alter::AddColumn { .. } | Alter::DropColumn { .. });
        is_columnar && std::mem::discriminant(one) == std::mem::discriminant(other) && one.table() == other.table()
    };
    alters.chunk_by(joins).collect()
}

impl BigQuery {
    pub(crate) async fn alter_once(&mut self, plan: i64, alters: &[Alter]) -> Result<(), Error> {
        let spellings = self.api.spellings(&alters.iter().filter_map(Alter::table).collect::<Vec<_>>()).await?;
        let (mut harmless, mut rest) = (BTreeMap::<Option<Name>, Vec<IndexedAlter>>::new(), Vec::<IndexedAlter>::new());
        self.check_access(alters).await?;
        let steps = alters
            .iter()
            .enumerate()
            .flat_map(|(index, alter)| alter.steps().into_iter().map(move |step| (index, step.clone())));
        for (index, mut alter) in steps.collect::<Vec<_>>() {
            respell(&mut alter, &spellings);
            if alter.is_additive() && rest.iter().all(|(_, earlier)| earlier.table() != alter.table()) {
                harmless.entry(alter.table().cloned()).or_default().push((index, alter));
            } else {
                rest.push((index, alter));
            }
        }
        let sink = &*self;
        let tables = stream::iter(harmless.into_values()).map(|alters| async move { sink.add(&alters).await });
        tables.buffered(AT_ONCE).collect::<Vec<_>>().await.into_iter().collect::<Result<(), _>>()?;
        for run in runs(&rest) {
            if run[0].1.is_additive() { self.add(run).await? } else { self.destroy(plan, run).await? }
        }
        Ok(())
    }

    /// Refuses to make a table or a column in the place of one whose readers are chosen apart from the dataset's.
    async fn check_access(&self, alters: &[Alter]) -> Result<(), Error> {
        for (index, alter) in alters.iter().enumerate().filter(|(_, alter)| alter.sets_aside()) {
            let Some((table, column)) = alter.disturbs() else { continue };
            if let Some(what) = self.api.own_access(&table.name, column).await? {
                let message = format!(
                    "target table {table} has {what} of its own, which would not pass to what replaces it. Run target_ddl there, and give the successor the same"
                );
                return Err(Error::new(ErrorKind::AlterRefused(index), message));
            }
        }
        Ok(())
    }

    fn statement(&self, run: &[IndexedAlter]) -> String {
        self.api.dialect.script(&run.iter().map(|(_, alter)| alter.clone()).collect::<Vec<_>>()).join("\n")
    }

    fn refused(&self, (index, alter): &IndexedAlter, failure: Failure) -> Error {
        let is_refusal = failure.is_refusal();
        let table = alter.table().cloned().unwrap_or_default();
        let error = self.api.could_not(format!("alter target table {table}"))(failure);
        // DDL quotes no row.
        let message = error.quote.map_or(error.message, |quote| quote.0.into());
        Error::new(if is_refusal { ErrorKind::AlterRefused(*index) } else { error.kind }, message)
    }

    async fn add(&self, alters: &[IndexedAlter]) -> Result<(), Error> {
        let script = |run: &[IndexedAlter]| format!("{}{}", self.claim.check(), self.statement(run));
        for run in runs(alters) {
            match self.api.execute(&script(run), &[]).await {
                // One at a time, to learn which of them it is.
                Err(failure) if failure.is_refusal() && run.len() > 1 => {
                    for one in run.chunks(1) {
                        self.api.execute(&script(one), &[]).await.map_err(|failure| self.refused(&one[0], failure))?;
                    }
                }
                result => drop(result.map_err(|failure| self.refused(&run[0], failure))?),
            }
        }
        Ok(())
    }

    async fn destroy(&mut self, plan: i64, run: &[IndexedAlter]) -> Result<(), Error> {
        let mut runs = vec![run];
        while let Some(run) = runs.pop() {
            let statement = self.statement(run);
            let mark = fingerprint(&statement);
            let mut altered = self.claim.state.altered.clone();
            if altered.split(' ').next() != Some(&plan.to_string()) {
                altered = plan.to_string();
            } else if altered.contains(&mark) {
                continue;
            }
            let next = State { altered: format!("{altered} {mark}"), ..self.claim.next() };
            let script = match &run[0].1 {
                Alter::Empty { table, .. } => {
                    let name = self.api.dialect.table(&table.name);
                    let found = self.api.table(&table.name).await?;
                    self.claim.transaction(&next, &found.map_or(statement, |table| table.emptying(&name)))
                }
                _ => format!("{}{statement}\n{}", self.claim.check(), self.claim.advance(&next)),
            };
            match self.api.execute(&script, &[]).await {
                Ok(_) => self.claim.state = next,
                Err(failure) if failure.is_refusal() && run.len() > 1 => runs.extend(run.chunks(1).rev()),
                Err(failure) => return Err(self.refused(&run[0], failure)),
            }
        }
        Ok(())
    }
}
