//! Runs the [`Transform`] for a session: it has the source evaluate expressions, and keeps the quarantine up to date.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use datasync_schema::copy::{self, Format};
use datasync_schema::{
    Answer, Answered, Layout, OnBadValue, Op, Output, Problem, Question, Raised, Row, Selected, Settings, SourceOp,
    Stamp, TableId, Transform, Transformed,
};
use datasync_sink::{Blocks, Changes};
use datasync_source::Spool;
use foldhash::{HashMap, HashSet};

use crate::catalog::ValueCatalog;
use crate::copier::{Body, Chunk, Ready, Rows};
use crate::error::{Error, ErrorKind, Result};
use crate::quarantine;

/// How many bytes a chunk may gain in the transform before it goes to disk.
const GROWTH: usize = 4 << 20;

pub struct Transformer {
    catalog: Arc<dyn ValueCatalog>,
    settings: Arc<Settings>,
    spool_dir: Arc<Path>,
    /// The transform that each table last needed.
    transforms: HashMap<TableId, Arc<Transform>>,
    /// The tables that have values in the quarantine.
    quarantined: HashSet<TableId>,
}

/// A row that a verify has read, with values that the target can't hold.
pub struct UnfitRow {
    pub row: Row,
    pub problems: Vec<Problem>,
}

impl Transformer {
    pub fn new(
        catalog: Arc<dyn ValueCatalog>,
        settings: Arc<Settings>,
        spool_dir: Arc<Path>,
        quarantined: HashSet<TableId>,
    ) -> Self {
        Self { catalog, settings, spool_dir, transforms: HashMap::default(), quarantined }
    }

    pub fn configure(&mut self, settings: &Arc<Settings>) {
        self.settings = settings.clone();
    }

    pub fn on_bad_value(&self) -> OnBadValue {
        self.settings.on_bad_value
    }

    /// Quarantines a row that the target has refused.
    pub async fn refuse(&mut self, table_id: TableId, layout: &Layout, row: &Row, reason: &str) -> Result<()> {
        self.catalog.quarantine(table_id, &quarantine::refusal(layout, row, reason)).await?;
        self.quarantined.insert(table_id);
        Ok(())
    }

    /// Forgets a table's values and rows in the quarantine, as it is about to start afresh.
    pub async fn clear_quarantine(&mut self, table_id: TableId) -> Result<()> {
        if self.quarantined.remove(&table_id) {
            self.catalog.quarantine(table_id, &quarantine::clearance()).await?;
        }
        Ok(())
    }

    /// The keys of the table's rows that the target has refused.
    pub async fn refused_keys(&self, table_id: TableId) -> Result<HashSet<Row>> {
        if self.has_quarantine(table_id) { self.catalog.refused_keys(table_id).await } else { Ok(HashSet::default()) }
    }

    pub fn has_quarantine(&self, table_id: TableId) -> bool {
        self.quarantined.contains(&table_id)
    }

    /// The transform for a table's rows in `layout`, unless they need none.
    pub fn transform(&mut self, table_id: TableId, layout: &Arc<Layout>) -> Option<Arc<Transform>> {
        if let Some(known) = self.transforms.get(&table_id).filter(|known| Arc::ptr_eq(known.input(), layout)) {
            return Some(known.clone());
        }
        if Transform::is_identity(layout) && !self.has_quarantine(table_id) {
            return None;
        }
        let transform = Arc::new(Transform::new(layout, &self.settings));
        self.transforms.insert(table_id, transform.clone());
        Some(transform)
    }

    /// Takes streamed operations to what the sink gets. It also gives the keys of rows that must be read again.
    pub async fn changes(
        &mut self,
        table_id: TableId,
        layout: Arc<Layout>,
        ops: Vec<SourceOp>,
    ) -> Result<(Changes, Vec<Row>)> {
        let Some(transform) = self.transform(table_id, &layout) else {
            let ops = ops.into_iter().map(|source| source.op).collect();
            return Ok((Changes { layout, ops, is_exact: false }, Vec::new()));
        };
        let selected = self.select(&transform, ops).await?;
        let Output { ops, mut stale_keys } = self.apply(&transform, selected.ops).await?;
        stale_keys.extend(selected.stale_keys);
        stale_keys.extend(self.update_quarantine(table_id, &transform, &ops, true).await?);
        let ops = ops.into_iter().filter_map(Transformed::into_sink_op).collect();
        Ok((Changes { layout: transform.output().clone(), ops, is_exact: false }, stale_keys))
    }

    /// Takes a chunk's rows to what the sink would get. If they are to be written, that updates the quarantine. For a
    /// verify it doesn't, and `on_unfit` hears of each row with values that don't fit, and says whether it stays.
    pub async fn chunk(
        &mut self,
        ready: &mut Ready,
        mut on_unfit: Option<&mut (dyn FnMut(UnfitRow) -> bool + Send)>,
    ) -> Result<()> {
        let table_id = ready.job.table_id;
        let has_all_columns = ready.job.scope.columns.is_none() && !ready.job.scope.prune_only;
        let Some(transform) = self.transform(table_id, &ready.layout) else { return Ok(()) };
        let Chunk { body, stamp, .. } = &mut ready.chunk;
        let (rows, format) = match body {
            Body::Rows { rows, format } => (rows, *format),
            Body::Absent { keys, .. } => {
                keys.extend(self.left_out(&transform, std::mem::take(&mut ready.overtaken.doubtful), *stamp).await?);
                return Ok(());
            }
        };
        let in_memory = if rows.0.is_spilled() { 0 } else { rows.0.size() };
        let mut spool = Spool::new(self.spool_dir.clone(), in_memory + GROWTH);
        let is_plain = transform.only_extends() && (format == Format::Binary || !self.has_quarantine(table_id));
        if format == Format::Binary && !is_plain {
            return Ok(());
        }
        let tail = is_plain.then(|| transform.copy_tail(*stamp, format));
        // The first number is for a truncation that may come before them.
        let mut ordinals = 1..;
        for block in rows.read() {
            let mut block = block?;
            if let Some(tail) = &tail {
                spool.push(copy::extend(format, &block, ready.layout.own.len(), tail).into())?;
                continue;
            }
            let lines = block.split_inclusive(|&byte| byte == b'\n');
            let rows = lines.map(|line| copy::parse_text(line, ready.layout.columns.len()));
            let stamped = |(row, ordinal)| SourceOp { op: Op::Insert(row), stamp: Stamp { ordinal, ..*stamp } };
            let mut ops: Vec<_> = rows.zip(&mut ordinals).map(stamped).collect();
            // The source has tested those that it has read, but not what the stream has made of them since.
            if !ready.overtaken.rewritten.is_empty() {
                let selected = self.select(&transform, ops).await?;
                ready.overtaken.refetch.extend(selected.stale_keys);
                ops = selected.ops;
            }
            let Output { mut ops, .. } = self.apply(&transform, ops).await?;
            let is_unchanged = Arc::ptr_eq(transform.input(), transform.output())
                && ops.iter().all(|op| matches!(op, Transformed::Fits(_)));
            match &mut on_unfit {
                None => drop(self.update_quarantine(table_id, &transform, &ops, has_all_columns).await?),
                Some(on_unfit) => ops.retain(|op| match (op.wanted().new_row(), op.problems()) {
                    (Some(row), problems @ [_, ..]) => {
                        on_unfit(UnfitRow { row: row.clone(), problems: problems.to_vec() })
                    }
                    _ => true,
                }),
            }
            if !is_unchanged {
                block = lines_of(ops);
            }
            if !block.is_empty() {
                spool.push(block)?;
            }
        }
        if ready.truncates {
            spool.push(lines_of(transform.apply(vec![SourceOp { op: Op::Clear, stamp: *stamp }], Vec::new()).ops))?;
        }
        *rows = Rows(spool);
        ready.layout = transform.output().clone();
        Ok(())
    }

    /// The keys of those of `rows` that don't meet the table's `where_clause`.
    async fn left_out(&self, transform: &Transform, rows: Vec<Row>, stamp: Stamp) -> Result<Vec<Row>> {
        let layout = transform.input();
        let mut keys: HashSet<Row> = rows.iter().map(|row| layout.key_of(row)).collect();
        let ops = rows.into_iter().map(|row| SourceOp { op: Op::Insert(row), stamp }).collect();
        let Selected { ops, stale_keys } = self.select(transform, ops).await?;
        for key in ops.iter().filter_map(|source| Some(layout.key_of(source.op.new_row()?))).chain(stale_keys) {
            keys.remove(&key);
        }
        Ok(keys.into_iter().collect())
    }

    async fn select(&self, transform: &Transform, ops: Vec<SourceOp>) -> Result<Selected> {
        let answered = self.ask_all(transform.filter_questions(&ops)).await?;
        transform.select(ops, answered).map_err(|Raised { state, message }| {
            let Layout { source, table, .. } = &**transform.input();
            let words = |reason: &str| {
                format!("the where_clause of {source} raises {reason} for a row. Give it another with datasync.alter_table().")
            };
            Error::new(ErrorKind::BadValue, words(&format!("SQLSTATE {state}"))).quoting(&table.name, words(&format!("\"{message}\"")))
        })
    }

    async fn apply(&self, transform: &Transform, ops: Vec<SourceOp>) -> Result<Output> {
        let answered = self.ask_all(transform.questions(&ops)).await?;
        Ok(transform.apply(ops, answered))
    }

    async fn ask_all(&self, questions: Vec<Question<'_>>) -> Result<Vec<Answered>> {
        let mut answered = Vec::new();
        for question in questions {
            let answers = self.ask(&question).await?;
            answered.push(question.answered(answers));
        }
        Ok(answered)
    }

    async fn ask(&self, question: &Question<'_>) -> Result<Vec<Answer>> {
        let known = question.expression;
        let answers = self.catalog.derive(known, &question.arguments).await?;
        // Renaming a function changes how a generated column's expression reads, and no shape.
        if known.owner_of != 0
            && answers.first().is_some_and(Answer::names_nothing)
            && let Some(column) = question.column
            && let Some(expression) = self.catalog.generated(known.owner_of, column).await?
            && expression.inputs.iter().map(|input| input.id).eq(known.inputs.iter().map(|input| input.id))
        {
            return self.catalog.derive(&expression, &question.arguments).await;
        }
        Ok(answers)
    }

    /// Gives the keys of the rows that must be read again.
    async fn update_quarantine(
        &mut self,
        table_id: TableId,
        transform: &Transform,
        ops: &[Transformed],
        has_all_columns: bool,
    ) -> Result<Vec<Row>> {
        let Some(ledger) =
            quarantine::ledger(&self.settings, transform, ops, self.has_quarantine(table_id), has_all_columns)?
        else {
            return Ok(Vec::new());
        };
        let balance = self.catalog.quarantine(table_id, &ledger).await?;
        if balance.has_entries {
            self.quarantined.insert(table_id);
        } else {
            self.quarantined.remove(&table_id);
        }
        Ok(balance.stale_keys.iter().map(|key| Row::from_texts(key)).collect())
    }
}

/// The rows that the sink gets of `ops`, as text for `COPY`.
fn lines_of(ops: Vec<Transformed>) -> Bytes {
    let mut text = Vec::new();
    for op in ops.into_iter().filter_map(Transformed::into_sink_op) {
        op.new_row().into_iter().for_each(|row| copy::put_text(row, &mut text));
    }
    text.into()
}
