//! Commits. One is a single transaction, unless it has more tables or more SQL than BigQuery lets a transaction have.
//!
//! A larger one is staged together with a description of its steps, in a table that doesn't expire. Its first
//! transaction stores the new checkpoint and that table's name, and so decides the commit; each transaction notes the
//! step that comes next. Whoever claims the sync runs the remaining steps before it tells the engine the checkpoint.
//! So every step runs once, and nothing is confirmed that isn't in its table.

use std::path::Path;

use datasync_schema::Row;
use datasync_sink::{Changes, Checkpoint, Effect, Error, ErrorKind, Layout, Load, net};
use serde_json::Value;

use crate::BigQuery;
use crate::checkpoint::State;
use crate::error::{Failure, spool};
use crate::keys::Partial;
use crate::merge::Merge;
use crate::stage::{HEAD_SQL, Stage, source};
use crate::step::{self, Action, Builder, Step};
use crate::table::Table;

/// A transaction may change 100 tables, of which the checkpoint is one, and its text may have 1,024,000 characters.
const STEPS: usize = 99;
const TEXT: usize = 900_000;
/// The number under which the descriptions of a commit's steps are staged.
const DESCRIPTIONS: i64 = -1;

/// The commit that is being gathered.
pub struct Open {
    stage: Stage,
    steps: Vec<(Step, Table)>,
}

impl Open {
    pub fn new(spool_dir: &Path) -> Self {
        Self { stage: Stage::new(spool_dir), steps: Vec::new() }
    }

    pub fn writes(&self, table: &str) -> bool {
        self.steps.iter().any(|(step, _)| step.table == table)
    }
}

/// The statements of one transaction, and the number of its first step.
type Part = (String, i64);

fn check_collation(layout: &Layout, table: &Table) -> Result<(), Error> {
    let mut key = layout.key.iter().map(|&index| &layout.target(index).name);
    let Some(column) = key.find(|name| table.collated.contains(name)) else { return Ok(()) };
    let message = format!(
        "target column {}.{column} has a collation, under which different keys can be equal; \
         give the sync a table whose key has none",
        table.name()
    );
    Err(Error::new(ErrorKind::Refused, message))
}

fn partial_keys(layout: &Layout, effects: &[Effect]) -> Vec<(Row, Row)> {
    let keys = |effect: &Effect| {
        let image = effect.image.as_ref().filter(|image| !image.is_whole())?;
        Some((effect.origin.clone()?, layout.key_of(image)))
    };
    effects.iter().filter_map(keys).collect()
}

impl BigQuery {
    pub(crate) async fn stage_changes(&mut self, batch: &[Changes]) -> Result<Vec<Vec<Row>>, Error> {
        let tables = self.api.unchanged(&batch.iter().map(|changes| &*changes.layout).collect::<Vec<_>>()).await?;
        let mut partials = Vec::new();
        let mut presumed = Vec::new();
        for (Changes { layout, ops, is_exact }, table) in batch.iter().zip(&tables) {
            check_collation(layout, table)?;
            let is_ours_alone = self.known.is_ours_alone(table);
            let Open { stage, steps } = &mut self.open;
            let (cleared, effects) = net(layout, ops);
            if cleared {
                steps.push((Builder::new(steps.len() as i64, layout, Action::Clear).finish(), table.clone()));
            }
            // The table can't tell which rows it will have after an earlier step.
            let is_behind = steps.iter().any(|(step, _)| step.table == table.name());
            let mut keys = partial_keys(layout, &effects);
            presumed.push(if is_behind { keys.drain(..).map(|(_, key)| key).collect() } else { Vec::new() });
            partials.push(Partial { layout, table, keys });
            if !effects.is_empty() {
                let are_inserts = effects.iter().all(|effect| effect.origin.is_none());
                let keys_are_new = layout.appends() || (is_ours_alone && *is_exact && are_inserts);
                let written = self.known.written(table.name());
                let step = step::of_effects(steps.len() as i64, layout, &effects, keys_are_new, stage, written)?;
                steps.push((step, table.clone()));
            }
            tokio::task::yield_now().await;
        }
        let misses = self.api.misses(&partials).await?;
        Ok(misses.into_iter().zip(presumed).map(|(found, presumed)| [found, presumed].concat()).collect())
    }

    pub(crate) async fn commit_changes(&mut self, checkpoint: Checkpoint) -> Result<(), Error> {
        let Open { stage, steps } = std::mem::replace(&mut self.open, Open::new(&self.spool_dir));
        if steps.is_empty() && checkpoint == self.claim.state.checkpoint {
            return Ok(());
        }
        self.commit_steps(checkpoint, stage, &steps).await?;
        self.count_rows(steps.into_iter().map(|(step, _)| step.table).collect()).await
    }

    /// Notes how many rows we have left these tables with.
    async fn count_rows(&mut self, names: Vec<String>) -> Result<(), Error> {
        self.api.tables(names).await?.iter().flatten().for_each(|table| self.known.note_count(table));
        Ok(())
    }

    async fn commit_steps(
        &mut self,
        checkpoint: Checkpoint,
        mut stage: Stage,
        steps: &[(Step, Table)],
    ) -> Result<(), Error> {
        let name = self.staging_name();
        let parts = self.parts(steps, Some(&name));
        if parts.len() > 1 {
            for (step, _) in steps {
                stage.push(DESCRIPTIONS, &[serde_json::to_string(step).map_err(|error| spool(error.into()))?])?;
            }
            self.fill_staging(&name, stage).await.map_err(self.api.could_not("stage rows"))?;
            self.api.keep_for_good(&name).await?;
            return self.run_parts(checkpoint, &name, parts).await;
        }
        let next = State { checkpoint, ..self.claim.next() };
        let run = async |sink: &Self, statements: &str, parameters: &[Value]| {
            sink.api.execute(&sink.claim.transaction(&next, statements), parameters).await
        };
        let committed = match stage.parameters().map_err(spool)? {
            Some(parameters) => {
                run(self, &self.parts(steps, None).into_iter().map(|p| p.0).collect::<String>(), &parameters).await
            }
            None => self.through(&name, stage, run(self, &parts[0].0, &[])).await,
        };
        committed.map_err(self.api.could_not("commit at the target"))?;
        self.claim.state = next;
        Ok(())
    }

    /// A load commits by itself, under the last checkpoint, as only its MERGE can count the rows that differ.
    pub(crate) async fn commit_load(&mut self, load: &Load<'_>) -> Result<u64, Error> {
        let mut stage = Stage::new(&self.spool_dir);
        let table = self.api.unchanged(&[load.layout]).await?.remove(0);
        // Other sources add rows to a shared table, but none with this one's keys.
        let is_new = (self.known.is_ours_alone(&table) || load.layout.scope.source.is_some()) && load.is_new;
        let written = self.known.written(table.name()).filter(|_| is_new);
        let Some(step) = step::of_load(load, &mut stage, written.as_deref()).await? else { return Ok(0) };
        check_collation(load.layout, &table)?;
        let name = self.staging_name();
        let next = self.claim.next();
        let parameters = stage.parameters().map_err(spool)?;
        let staging = parameters.is_none().then(|| self.api.dialect.table(&name));
        let merge = Merge::new(&self.api.dialect, &step, &table).statement(staging.as_deref());
        let transaction = self.claim.transaction(&next, &format!("{merge}SET _datasync_count = @@row_count;\n"));
        let script = format!("DECLARE _datasync_count INT64;\n{transaction}SELECT _datasync_count;");
        let records = match parameters {
            Some(parameters) => self.api.query(&script, &parameters).await,
            None => self.through(&name, stage, self.api.query(&script, &[])).await,
        };
        let records = records.map_err(self.api.could_not(format_args!("write to target table {}", table.name())))?;
        self.claim.state = next;
        self.count_rows(vec![step.table]).await?;
        let count = records.first().and_then(|record| record.first()?.as_ref()?.parse().ok());
        count.ok_or_else(|| Error::new(ErrorKind::Unavailable, "BigQuery gave no count of the rows that it wrote"))
    }

    /// Runs `work` while the rows are in the staging table `name`.
    pub(crate) async fn through<T>(
        &self,
        name: &str,
        stage: Stage,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let result = async { self.fill_staging(name, stage).await.map(|()| work)?.await }.await;
        self.drop_staging(name).await;
        result
    }

    fn parts(&self, steps: &[(Step, Table)], staging: Option<&str>) -> Vec<Part> {
        let staging = staging.map(|name| self.api.dialect.table(name));
        let mut parts = vec![(String::new(), 0)];
        let mut count = 0;
        for (step, table) in steps {
            let statement = Merge::new(&self.api.dialect, step, table).statement(staging.as_deref());
            match parts.last_mut() {
                Some((text, _)) if count == 0 || (count < STEPS && text.len() + statement.len() <= TEXT) => {
                    text.push_str(&statement);
                    count += 1;
                }
                _ => {
                    parts.push((statement, step.number));
                    count = 1;
                }
            }
        }
        parts
    }

    async fn run_parts(&mut self, checkpoint: Checkpoint, name: &str, parts: Vec<Part>) -> Result<(), Error> {
        for (index, (statements, _)) in parts.iter().enumerate() {
            let unfinished = parts.get(index + 1).map(|(_, step)| (name.to_owned(), *step));
            let next = State { checkpoint, unfinished, ..self.claim.next() };
            let committed = self.api.execute(&self.claim.transaction(&next, statements), &[]).await;
            committed.map_err(self.api.could_not("commit at the target"))?;
            self.claim.state = next;
        }
        self.drop_staging(name).await;
        Ok(())
    }

    /// Finishes the commit that an earlier writer has decided.
    pub(crate) async fn roll_forward(&mut self) -> Result<(), Error> {
        let Some((name, first)) = self.claim.state.unfinished.clone() else { return Ok(()) };
        tracing::info!("finishing the commit that is staged in {name}");
        let sql = format!("SELECT {HEAD_SQL} FROM {}", source(Some(&self.api.dialect.table(&name)), DESCRIPTIONS));
        let records = self.api.query(&sql, &[]).await;
        let records = records.map_err(self.api.could_not("read the staged rows of an unfinished commit"))?;
        let steps = records.iter().map(|record| serde_json::from_str(record.first()?.as_ref()?).ok());
        let steps = steps.collect::<Option<Vec<Step>>>().filter(|steps| steps.iter().any(|step| step.number == first));
        let mut steps = steps.ok_or_else(|| Error::new(ErrorKind::Refused, format!("table {name} has been edited")))?;
        steps.retain(|step| step.number >= first);
        steps.sort_by_key(|step| step.number);
        let tables = self.api.tables(steps.iter().map(|step| step.table.clone()).collect()).await?;
        // The engine will find a table or a column that has been dropped meanwhile, and read it again if it returns.
        let steps: Vec<_> = steps.into_iter().zip(tables).filter_map(|(step, table)| Some((step, table?))).collect();
        for (step, table) in &steps {
            for (index, column) in step.columns.iter().enumerate() {
                let now = table.shape.column(&column.name).and_then(|column| column.ty.native());
                if now.map_or(index < step.key_width, |now| *now != column.native) {
                    let message = format!(
                        "target column {}.{} was altered while a commit to it was unfinished; \
                         undo that or drop the table, and start the sync",
                        step.table, column.name
                    );
                    return Err(Error::new(ErrorKind::Refused, message));
                }
            }
        }
        self.run_parts(self.claim.state.checkpoint, &name, self.parts(&steps, Some(&name))).await
    }
}
