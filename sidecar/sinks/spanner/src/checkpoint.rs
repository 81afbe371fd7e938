//! `datasync_checkpoint`, and the transactions that it guards.
//!
//! Every transaction reads the sync's row and writes it with the next serial number. Transactions are serializable, so
//! one that finds the row as this sink left it follows the last directly. One that finds its own number has committed
//! before, though the answer was lost. Any other row is that of a later claim, after which nothing of ours commits,
//! not even a commit that was already on its way.

use async_trait::async_trait;
use datasync_schema::dialect::spanner::{CHECKPOINTS, Spanner, WRITERS};
use datasync_schema::{Lsn, Name, list};
use datasync_sink::{Checkpoint, Error, ErrorKind};
use google_cloud_spanner::mutation::Mutation;
use google_cloud_spanner::transaction::ReadWriteTransaction;
use google_cloud_spanner::value::Value;

use crate::client::{Body, all_rows, key_set, reading};
use crate::error::{Trouble, sorted};
use crate::{SpannerSink, writers};

const TEXTS: [&str; 2] = ["sync_id", "operation"];
const NUMBERS: [&str; 6] = ["epoch", "serial", "lsn", "ordinal", "plan", "altered"];

/// A sync's row.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mark {
    pub sync: String,
    /// The id of the DDL operation that may be running, or nothing.
    pub operation: String,
    pub epoch: i64,
    pub serial: i64,
    pub checkpoint: Checkpoint,
    /// The last plan whose alterations are complete.
    pub altered: i64,
}

/// What a guarded transaction does besides.
#[async_trait]
pub trait Work: Send + Sync + 'static {
    /// Its mutations in order, and a count of rows for the caller.
    async fn prepare(&self, transaction: &ReadWriteTransaction) -> Result<(Vec<Mutation>, usize), Trouble>;
}

impl Mark {
    async fn read(transaction: &ReadWriteTransaction, sync: &str) -> Result<Option<Self>, Trouble> {
        let read = reading(CHECKPOINTS, TEXTS.into_iter().chain(NUMBERS), key_set([vec![Value::from(sync)]]));
        let Some(row) = all_rows(transaction.execute_read(read.build()).await?).await?.pop() else { return Ok(None) };
        let text = |at: usize| row[at].as_str().unwrap_or_default();
        let mut numbers = [0_i64; NUMBERS.len()];
        for (at, number) in numbers.iter_mut().enumerate() {
            let damaged =
                |_| Error::new(ErrorKind::Refused, format!("the sync's row in {CHECKPOINTS} has no {}", NUMBERS[at]));
            *number = text(TEXTS.len() + at).parse().map_err(damaged)?;
        }
        let [epoch, serial, lsn, ordinal, plan, altered] = numbers;
        let checkpoint = Checkpoint { lsn: Lsn(lsn.cast_unsigned()), ordinal, plan };
        Ok(Some(Self { sync: text(0).into(), operation: text(1).into(), epoch, serial, checkpoint, altered }))
    }

    fn mutation(&self) -> Mutation {
        let Checkpoint { lsn, ordinal, plan } = self.checkpoint;
        let texts = [&self.sync, &self.operation].map(Value::from);
        let numbers = [self.epoch, self.serial, lsn.0.cast_signed(), ordinal, plan, self.altered].map(Value::from);
        let cells = TEXTS.into_iter().zip(texts).chain(NUMBERS.into_iter().zip(numbers));
        let row = Mutation::new_insert_or_update_builder(CHECKPOINTS);
        cells.fold(row, |row, (name, value)| row.set(name).to(value)).build()
    }
}

fn fenced() -> Trouble {
    Error::new(ErrorKind::Unavailable, "another sidecar has claimed the target with a later epoch").into()
}

struct Claim {
    sync: String,
    epoch: i64,
}

#[async_trait]
impl Body for Claim {
    type Output = Mark;

    async fn run(&self, transaction: &ReadWriteTransaction) -> Result<Mark, Trouble> {
        let found = Mark::read(transaction, &self.sync).await?.unwrap_or_default();
        // An equal epoch is this very claim's.
        if found.epoch > self.epoch {
            return Err(fenced());
        }
        let mark = Mark { sync: self.sync.clone(), epoch: self.epoch, ..found };
        transaction.buffer([mark.mutation()])?;
        Ok(mark)
    }
}

struct Interruption(String);

#[async_trait]
impl Body for Interruption {
    type Output = ();

    async fn run(&self, transaction: &ReadWriteTransaction) -> Result<(), Trouble> {
        let found = Mark::read(transaction, &self.0).await?;
        Ok(transaction.buffer(found.map(|mark| Mark { epoch: mark.epoch + 1, ..mark }.mutation()))?)
    }
}

struct Deletion(String);

#[async_trait]
impl Body for Deletion {
    type Output = ();

    async fn run(&self, transaction: &ReadWriteTransaction) -> Result<(), Trouble> {
        let found = Mark::read(transaction, &self.0).await?;
        Ok(transaction
            .buffer(found.map(|mark| Mutation::delete(CHECKPOINTS, key_set([vec![Value::from(&mark.sync)]]))))?)
    }
}

/// Work that can be repeated. It only reads the sync's row, so several may run side by side, and each commits before
/// the next [`Advance`] or not at all.
struct Repeatable {
    under: Mark,
    work: Box<dyn Work>,
}

#[async_trait]
impl Body for Repeatable {
    type Output = usize;
    /// Those that abort one another could go on doing so for ever.
    const TRIES: Option<u32> = Some(1);

    async fn run(&self, transaction: &ReadWriteTransaction) -> Result<usize, Trouble> {
        if Mark::read(transaction, &self.under.sync).await?.as_ref() != Some(&self.under) {
            return Err(fenced());
        }
        let (mutations, count) = self.work.prepare(transaction).await?;
        transaction.buffer(mutations)?;
        Ok(count)
    }
}

struct Advance {
    from: Mark,
    to: Mark,
    work: Option<Box<dyn Work>>,
}

#[async_trait]
impl Body for Advance {
    type Output = Option<usize>;

    async fn run(&self, transaction: &ReadWriteTransaction) -> Result<Option<usize>, Trouble> {
        match Mark::read(transaction, &self.from.sync).await? {
            Some(found) if found == self.from => {}
            Some(found) if found == self.to => return Ok(None),
            Some(found) if found.epoch > self.from.epoch => return Err(fenced()),
            _ => {
                return Err(
                    Error::new(ErrorKind::Unavailable, format!("the sync's row in {CHECKPOINTS} was changed")).into()
                );
            }
        }
        let (mutations, count) = match &self.work {
            Some(work) => work.prepare(transaction).await?,
            None => Default::default(),
        };
        transaction.buffer(mutations.into_iter().chain([self.to.mutation()]))?;
        Ok(Some(count))
    }
}

fn create_table(dialect: Spanner) -> String {
    let columns = |text: &str, number: &str| {
        let typed = TEXTS.map(|name| (name, text)).into_iter().chain(NUMBERS.map(|name| (name, number)));
        list(typed.map(|(name, ty)| format!("{} {ty} NOT NULL", dialect.quote(name))), ", ")
    };
    let body = match dialect {
        Spanner::GoogleSql => format!("({}) PRIMARY KEY (sync_id)", columns("STRING(MAX)", "INT64")),
        Spanner::Postgres => format!("({}, PRIMARY KEY (sync_id))", columns("character varying", "bigint")),
    };
    format!("CREATE TABLE IF NOT EXISTS {CHECKPOINTS} {body}")
}

impl SpannerSink {
    pub(crate) async fn raise_epoch(&self, sync: &str) -> Result<(), Error> {
        self.client.transact("could not interrupt another sync", Interruption(sync.to_owned())).await
    }

    /// The table stays, as other syncs share it, and a person may have made it for an account that can't.
    pub(crate) async fn delete_checkpoint(&mut self, sync: &str) -> Result<(), Error> {
        self.look().await?;
        if self.catalog.contains_key(&Name::flat(CHECKPOINTS)) {
            self.client.transact("could not delete the sync's checkpoint", Deletion(sync.to_owned())).await?;
        }
        Ok(())
    }

    /// Tries once to commit `work`, if the sync is still this sink's, and gives its count.
    pub(crate) async fn commit_repeatable(&self, doing: &str, work: Box<dyn Work>) -> Result<usize, Error> {
        self.client.transact(doing, Repeatable { under: self.mark.clone(), work }).await
    }

    pub(crate) async fn claim_checkpoint(&mut self, sync: &str, epoch: i64) -> Result<Checkpoint, Error> {
        self.look().await?;
        // Both in one operation, as each can take minutes.
        let own = [(CHECKPOINTS, create_table(self.dialect)), (WRITERS, writers::create_table(self.dialect))];
        let missing = own.into_iter().filter(|(table, _)| !self.catalog.contains_key(&Name::flat(*table)));
        let create: Vec<String> = missing.map(|(_, create)| create).collect();
        if !create.is_empty() {
            let created = self.admin.run(&format!("{sync}_{epoch}"), &create).await;
            let refused =
                |ddl_error: crate::admin::DdlError| sorted("the target refused", ddl_error.code, &ddl_error.message);
            created.and_then(|created| created.map_err(refused)).map_err(|Error { kind, message, .. }| {
                Error::new(kind, format!("{message}. The sync needs this at the target: {};", create.join("; ")))
            })?;
        }
        let claim = Claim { sync: sync.to_owned(), epoch };
        self.mark = self.client.transact("could not claim the target's checkpoint", claim).await?;
        Ok(self.mark.checkpoint)
    }

    /// Commits `work` with `mark` as the sync's row. Gives its count, unless that was lost with a commit's answer.
    pub(crate) async fn advance(
        &mut self,
        doing: &str,
        mark: Mark,
        work: Option<Box<dyn Work>>,
    ) -> Result<Option<usize>, Error> {
        let to = Mark { serial: self.mark.serial + 1, ..mark };
        let count = self.client.transact(doing, Advance { from: self.mark.clone(), to: to.clone(), work }).await?;
        self.mark = to;
        Ok(count)
    }
}
