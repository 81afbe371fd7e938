//! The probe's table, and the rows that it should have. Each step that writes compares all of them afterwards.

use std::collections::BTreeMap;
use std::sync::Arc;

use datasync_schema::{
    Alter, Cell, Layout, LayoutColumn, Lsn, Name, Op, Row, TargetColumn, TargetTable, Type, copy, oid,
};
use datasync_sink::{Changes, Checkpoint, Load, Sink};
use datasync_source::Spool;

use crate::copier::Rows;
use crate::error::{Error, ErrorKind, Result};

/// Each column's name, type and usual value. The first two are the key, and the third is the one that changes.
const COLUMNS: [(&str, u32, &str, &str); 12] = [
    ("id", oid::INT8, "bigint", ""),
    ("tag", oid::TEXT, "text", "it's é"),
    ("note", oid::TEXT, "text", ""),
    ("amount", oid::NUMERIC, "numeric", "-12345.678"),
    ("facts", oid::JSONB, "jsonb", r#"{"a": [1, null]}"#),
    ("ratio", oid::FLOAT8, "double precision", "0.1"),
    ("is_set", oid::BOOL, "boolean", "t"),
    ("stamp", oid::BYTEA, "bytea", "\\x00ff"),
    ("born", oid::DATE, "date", "2024-02-29"),
    ("opens", oid::TIME, "time without time zone", "23:59:59.999999"),
    ("seen_locally", oid::TIMESTAMP, "timestamp without time zone", "2024-02-29 12:00:00.5"),
    ("seen", oid::TIMESTAMPTZ, "timestamp with time zone", "2024-02-29 12:00:00.5+00"),
];
/// A first copy has more bytes than any sink takes with its statement.
const COPIED: u32 = 100;
const NOTE_BYTES: usize = 4000;

pub struct Scratch {
    pub sink: Box<dyn Sink>,
    /// That of its checkpoint, and of its table.
    name: String,
    layout: Arc<Layout>,
    checkpoint: Checkpoint,
    /// The note of each row, by its id.
    notes: BTreeMap<u32, String>,
}

fn row(id: u32, note: Cell) -> Row {
    let id = id.to_string();
    let usual = COLUMNS.iter().map(|(.., value)| Cell::of(Some(value)));
    usual
        .enumerate()
        .map(|(index, usual)| [Cell::of(Some(&id)), usual, note].get(index).copied().unwrap_or(usual))
        .collect()
}

fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(ErrorKind::TargetRefused, otherwise)) }
}

impl Scratch {
    pub fn new(sink: Box<dyn Sink>, name: &str) -> Self {
        Self {
            sink,
            name: name.into(),
            layout: Arc::default(),
            checkpoint: Checkpoint::default(),
            notes: BTreeMap::new(),
        }
    }

    /// The table's name, and the one that it is renamed to.
    fn names(&self) -> [Name; 2] {
        ["", "_renamed"].map(|end| self.sink.dialect().table_name(&Name::new("public", format!("{}{end}", self.name))))
    }

    pub async fn claim(&mut self) -> Result<()> {
        self.checkpoint = self.sink.fence(&self.name, 1).await?;
        Ok(())
    }

    /// It is stored as it is. If a sync has replaced it meanwhile, that shows as much.
    pub async fn rewrite_record(&mut self) -> Result<()> {
        let record = self.sink.writers().await?;
        self.sink.replace_writers(record.version, if record.text.is_empty() { "{}" } else { &record.text }).await?;
        Ok(())
    }

    async fn alter(&mut self, alter: Alter) -> Result<()> {
        self.checkpoint.plan += 1;
        self.sink.alter(self.checkpoint.plan, &[alter]).await?;
        self.commit().await
    }

    async fn commit(&mut self) -> Result<()> {
        self.checkpoint.lsn = Lsn(self.checkpoint.lsn.0 + 1);
        Ok(self.sink.commit_durably(self.checkpoint).await?)
    }

    async fn describe(&mut self, name: &Name) -> Result<Option<Arc<TargetTable>>> {
        Ok(self.sink.describe(&[name]).await?.tables.remove(name))
    }

    pub async fn create(&mut self) -> Result<()> {
        let [name, _] = self.names();
        let dialect = self.sink.dialect();
        let column = |(attnum, (name, oid, ty, _)): (i16, (&str, u32, &str, &str))| {
            LayoutColumn::plain(attnum, name, Type::builtin(oid, ty, -1))
        };
        let columns: Vec<_> = (1..).zip(COLUMNS).map(column).collect();
        let theirs = |(index, LayoutColumn { source_name, source_type, .. }): (usize, &LayoutColumn)| {
            let ty = dialect.native_type(source_type).unwrap_or_else(|| dialect.column_type(source_type, &|_| None).0);
            let is_key = index < 2;
            TargetColumn {
                not_null: is_key,
                ..TargetColumn::plain(source_name, if is_key { dialect.key_type(ty) } else { ty })
            }
        };
        let unique = vec![vec!["id".into(), "tag".into()]];
        let table = TargetTable {
            name: name.clone(),
            columns: columns.iter().enumerate().map(theirs).collect(),
            unique,
            ..TargetTable::default()
        };
        self.alter(Alter::CreateTable(table)).await?;
        let table = self.describe(&name).await?.unwrap_or_default();
        require(table.columns.len() == columns.len(), "the table isn't there as it was made")?;
        self.layout = Arc::new(Layout { source: name, table, columns, key: vec![0, 1], ..Layout::default() });
        Ok(())
    }

    fn rows(&self) -> Result<Rows> {
        let mut text = Vec::new();
        self.notes.iter().for_each(|(&id, note)| copy::put_text(&row(id, Cell::of(Some(note))), &mut text));
        let mut spool = Spool::new(std::env::temp_dir().into(), usize::MAX);
        spool.push(text.into())?;
        Ok(Rows(spool))
    }

    /// Gives the number of rows that differed.
    async fn load(&mut self, is_new: bool) -> Result<u64> {
        let rows = self.rows()?;
        let updates: Vec<usize> = self.layout.indexes().skip(2).collect();
        let load = Load { updates: &updates, inserts: true, is_new, ..Load::of(&self.layout, &rows) };
        let differing = self.sink.load(load).await?;
        self.commit().await.map(|()| differing)
    }

    async fn write(&mut self, ops: Vec<Op>) -> Result<()> {
        let missed = self.sink.write(vec![Changes { layout: self.layout.clone(), ops, is_exact: true }]).await?;
        require(missed.concat().is_empty(), "a row that has been written isn't found")?;
        self.commit().await?;
        self.check().await
    }

    async fn check(&mut self) -> Result<()> {
        let rows = self.rows()?;
        let found = self.sink.compare_all(Load::of(&self.layout, &rows), 1).await?;
        let column = found.rows.first().and_then(|(_, indexes)| indexes.as_ref()?.first());
        let column = column.map_or(String::new(), |&index| format!(", first in column {}", COLUMNS[index].0));
        require(
            found.rows.is_empty(),
            &format!("{} rows are missing and {} differ{column}", found.missing, found.changed),
        )?;
        let keys = self.sink.scan_keys(&self.layout.narrowed(&self.layout.key), None, 2 * COPIED as usize).await?;
        require(
            keys.len() == self.notes.len(),
            &format!("the table has {} rows, and not {}", keys.len(), self.notes.len()),
        )
    }

    pub async fn copy(&mut self) -> Result<()> {
        self.notes.extend((1..=COPIED).map(|id| (id, "x".repeat(NOTE_BYTES))));
        let is_watched = self.sink.watch_if_empty(&self.layout).await?;
        self.load(is_watched).await?;
        self.check().await
    }

    pub async fn insert(&mut self) -> Result<()> {
        self.notes.insert(COPIED + 1, "new".into());
        self.write(vec![Op::Insert(row(COPIED + 1, Cell::of(Some("new"))))]).await
    }

    /// Two of the rows keep their notes unseen, as with a TOAST value.
    pub async fn change(&mut self) -> Result<()> {
        let ops = vec![
            Op::Update { old: None, new: row(1, Cell::of(Some("Changed"))) },
            Op::Update { old: None, new: row(2, Cell::Keep) },
            Op::Update { old: Some(row(3, Cell::Null)), new: row(COPIED + 2, Cell::Keep) },
            Op::Delete(row(4, Cell::Null)),
        ];
        let moved = self.notes.remove(&3).unwrap_or_default();
        self.notes.extend([(1, "Changed".into()), (COPIED + 2, moved)]);
        self.notes.remove(&4);
        self.write(ops).await
    }

    /// The note differs only in its letter case, which a collation would hide.
    pub async fn mend(&mut self) -> Result<()> {
        self.notes.extend([(1, "changed".into()), (4, "back".into())]);
        let rows = self.rows()?;
        let load = Load::of(&self.layout, &rows);
        let by_key = self.sink.compare_all(load, 1).await?;
        let by_value = self.sink.compare_keyless(load, 1).await?;
        let counts = [by_key.missing, by_key.changed, by_value.missing, by_value.extra];
        require(counts == [1, 1, 2, 1], "the comparisons don't find one row missing and one changed")?;
        require(self.load(false).await? == 2, "it didn't write just the two rows that differed")?;
        self.check().await
    }

    pub async fn alter_columns(&mut self) -> Result<()> {
        let [table, _] = self.names();
        let mut column = "added".to_owned();
        let ty = self.layout.target(2).ty.clone();
        self.alter(Alter::AddColumn { table: table.clone(), column: column.clone(), ty }).await?;
        if self.sink.dialect().capabilities().can_rename {
            let old = std::mem::replace(&mut column, "renamed".into());
            self.alter(Alter::RenameColumn { table: table.clone(), column: old, to: column.clone() }).await?;
        }
        let has_column = self.describe(&table).await?.is_some_and(|found| found.column(&column).is_some());
        require(has_column, "the table lacks the new column")?;
        self.alter(Alter::DropColumn { table: table.clone(), column }).await?;
        self.describe(&table).await?;
        self.check().await
    }

    pub async fn truncate(&mut self) -> Result<()> {
        self.notes.clear();
        self.write(vec![Op::Clear]).await
    }

    pub async fn rename(&mut self) -> Result<()> {
        let [table, to] = self.names();
        self.alter(Alter::RenameTable { table, to: to.clone(), key: self.layout.table.unique.concat() }).await?;
        require(self.describe(&to).await?.is_some(), "no table has the new name")
    }

    pub async fn drop_tables(&mut self) -> Result<()> {
        for table in self.names() {
            if self.describe(&table).await?.is_some() {
                self.checkpoint = self.sink.fence(&self.name, 2).await?;
                // The plan that was under way may have been carried out.
                self.checkpoint.plan += 1;
                self.alter(Alter::DropTable { table }).await?;
            }
        }
        Ok(())
    }
}
