//! The sync's checkpoint: a table of one row. Each sync has its own, as BigQuery's transactions conflict by table.
//!
//! Every transaction begins by updating that row where it has our epoch and the serial that we last saw, and raises
//! if there is none. So an earlier writer can't commit after a claim, and no transaction can commit twice, however
//! often it is sent. Of a claim and a transaction that overlap, BigQuery aborts one or makes it wait. When we can't
//! tell whether a transaction committed, the session ends, and the next one's claim reads what is true.

use datasync_schema::Lsn;
use datasync_schema::dialect::bigquery::OWN;
use datasync_sink::{Checkpoint, Error, ErrorKind};

use crate::BigQuery;
use crate::error::FENCED;
use crate::jobs::Record;
use crate::stage::staging_prefix;
use crate::value::literal;

#[derive(Default)]
pub struct Claim {
    /// The sync's part in the names of its tables.
    pub id: String,
    pub epoch: i64,
    /// The checkpoint's table, as SQL.
    table: String,
    pub state: State,
}

#[derive(Clone, Debug, Default)]
pub struct State {
    /// It counts transactions.
    pub serial: i64,
    pub checkpoint: Checkpoint,
    /// The staging table of a commit that isn't finished, and the number of its next step.
    pub unfinished: Option<(String, i64)>,
    /// The last plan that ran destructive statements, with a fingerprint of each.
    pub altered: String,
}

impl Claim {
    /// The statements that raise unless the row is still ours.
    pub fn check(&self) -> String {
        let Self { table, epoch, .. } = self;
        format!("IF NOT EXISTS (SELECT 1 FROM {table} WHERE epoch = {epoch}) THEN {}", raise())
    }

    /// The state after one more transaction that changes nothing else.
    pub fn next(&self) -> State {
        State { serial: self.state.serial + 1, ..self.state.clone() }
    }

    /// The statements that store `next`, or raise.
    pub fn advance(&self, next: &State) -> String {
        let State { serial, checkpoint: Checkpoint { lsn, ordinal, plan }, unfinished, altered } = next;
        let (staging, step) = unfinished.as_ref().map_or(("", 0), |(staging, step)| (staging, *step));
        format!(
            "UPDATE {} SET serial = {serial}, lsn = {}, ordinal = {ordinal}, plan = {plan}, staging = {}, \
             step = {step}, altered = {} WHERE epoch = {} AND serial = {};\nIF @@row_count != 1 THEN {}",
            self.table,
            lsn.0.cast_signed(),
            literal(staging),
            literal(altered),
            self.epoch,
            self.state.serial,
            raise()
        )
    }

    /// A script that runs `statements` and stores `next`, or does neither.
    pub fn transaction(&self, next: &State, statements: &str) -> String {
        if statements.is_empty() {
            return self.advance(next);
        }
        format!("BEGIN TRANSACTION;\n{}{statements}COMMIT TRANSACTION;\n", self.advance(next))
    }
}

fn raise() -> String {
    format!("RAISE USING MESSAGE = '{FENCED}'; END IF;\n")
}

fn parse(records: &[Record]) -> Option<(i64, State)> {
    let [record] = records else { return None };
    let text = |index: usize| record.get(index)?.clone();
    let number = |index| text(index)?.parse::<i64>().ok();
    let checkpoint = Checkpoint { lsn: Lsn(number(2)?.cast_unsigned()), ordinal: number(3)?, plan: number(4)? };
    let unfinished = Some((text(5)?, number(6)?)).filter(|(staging, _)| !staging.is_empty());
    Some((number(0)?, State { serial: number(1)?, checkpoint, unfinished, altered: text(7)? }))
}

/// The sync's part in the names of its tables, and the name of its checkpoint's.
fn names_of(sync: &str) -> (String, String) {
    let id = sync.strip_prefix("datasync_").unwrap_or(sync);
    (id.to_owned(), format!("{OWN}checkpoint_{id}"))
}

impl BigQuery {
    pub(crate) async fn raise_epoch(&self, sync: &str) -> Result<(), Error> {
        let (_, name) = names_of(sync);
        if self.api.table(&name).await?.is_some() {
            let raise = format!("UPDATE {} SET epoch = epoch + 1 WHERE TRUE", self.api.dialect.table(&name));
            self.api.execute(&raise, &[]).await.map_err(self.api.could_not("interrupt another sync"))?;
        }
        Ok(())
    }

    /// Without its checkpoint, no transaction of the sync can commit, so that goes first.
    pub(crate) async fn drop_own_tables(&self, sync: &str) -> Result<(), Error> {
        let (id, checkpoint) = names_of(sync);
        self.api.drop_table(&checkpoint).await?;
        let prefix = staging_prefix(&id);
        for name in self.api.table_names().await?.iter().filter(|name| name.starts_with(&prefix)) {
            self.api.drop_table(name).await?;
        }
        Ok(())
    }

    pub(crate) async fn claim_checkpoint(&mut self, sync: &str, epoch: i64) -> Result<(), Error> {
        let (id, name) = names_of(sync);
        let table = self.api.dialect.table(&name);
        let mut found = self.api.table(&name).await?;
        if found.is_none() {
            // One statement makes the table with its row, so that writers which race can't make two.
            let create = format!(
                "CREATE TABLE IF NOT EXISTS {table} DEFAULT COLLATE '' \
                 OPTIONS (description = 'How far a datasync sync has come. Do not edit it') AS \
                 SELECT CAST(0 AS INT64) AS epoch, 0 AS serial, CAST(0 AS INT64) AS lsn, \
                 0 AS ordinal, 0 AS plan, '' AS staging, 0 AS step, '' AS altered"
            );
            self.api.execute(&create, &[]).await.map_err(self.api.could_not(format_args!("create table {name}")))?;
            found = self.api.table(&name).await?;
        }
        if found.is_some_and(|table| table.expires) {
            self.api.keep_for_good(&name).await?;
        }
        let claim = format!(
            "UPDATE {table} SET epoch = {epoch} WHERE epoch < {epoch};\n\
             SELECT epoch, serial, lsn, ordinal, plan, staging, step, altered FROM {table};"
        );
        let records = self.api.query(&claim, &[]).await.map_err(self.api.could_not("claim the target's checkpoint"))?;
        let edited = || Error::new(ErrorKind::Refused, format!("table {name} has been edited; restore its one row"));
        let (holder, state) = parse(&records).ok_or_else(edited)?;
        if holder != epoch {
            return Err(Error::new(
                ErrorKind::Unavailable,
                "another sidecar has claimed the target with a later epoch",
            ));
        }
        self.claim = Claim { id, epoch, table, state };
        Ok(())
    }
}
