//! The set-based statements that write one table.
//!
//! Each reads its rows from `u`, whose columns are `c0`, `c1`… for the new values, `o0`, `o1`… for what identified the
//! row before, `mask` for the cells to keep, and `ordinal` for its number. The target table is `t`.

use datasync_connect::Value;
use datasync_schema::copy::Format;
use datasync_schema::dialect::postgres::{QUOTING, way_through};
use datasync_schema::{Identity, Keyset, ident, list};
use datasync_sink::Layout;
use tokio_postgres::types::Kind;

use crate::binary::Encoding;

/// Which groups of columns `u` has. They are bound in this order.
#[derive(Clone, Copy, Default)]
pub struct Input {
    pub values: bool,
    pub origins: bool,
    pub masks: bool,
}

/// Pairs rows of `u` with rows of `t`.
pub struct Pairing {
    /// The queries of a `WITH`, one of which is `u`.
    pub with: String,
    pub on: String,
    pub masks: bool,
}

pub struct Table<'a> {
    pub layout: &'a Layout,
    /// The table's name, without the children that it may have by inheritance.
    pub only: String,
}

impl<'a> Table<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        Self { layout, only: format!("{}{}", if layout.table.partitioned { "" } else { "ONLY " }, layout.table.name) }
    }

    fn name(&self, index: usize) -> String {
        ident(&self.layout.target(index).name).into_owned()
    }

    /// The type in which a value arrives, if that isn't its target column's.
    pub fn way_through(&self, index: usize) -> Option<String> {
        way_through(&self.layout.target(index).ty, &self.layout.columns[index].source_type)
    }

    /// How the cells at `indexes` go in arrays. A [`cast`](Self::cast) reads text, and does nothing to the others.
    pub fn encodings(&self, indexes: impl Iterator<Item = usize>) -> Vec<Encoding> {
        indexes.map(|index| Encoding::of(self.layout, index).unwrap_or(Encoding::Text)).collect()
    }

    /// `text` as a value for the column at `index`. Assigning it checks its length, which a cast would cut.
    pub fn cast(&self, text: &str, index: usize) -> String {
        let through = self.way_through(index).map(|ty| format!("::{ty}")).unwrap_or_default();
        format!("{text}{through}::{}", self.layout.target(index).ty.base().bare)
    }

    /// The text of the `indexes` of a row, as the target would store them. It compares types that have no equality.
    pub fn row_text(&self, indexes: &[usize], column: impl Fn(usize) -> String) -> String {
        let stored = |&index: &usize| {
            format!("{}::{}", self.cast(&column(index), index), self.layout.target(index).ty.base().sql)
        };
        format!("ROW({})::text COLLATE \"C\"", list(indexes.iter().map(stored), ", "))
    }

    pub fn own_text(&self, indexes: &[usize]) -> String {
        format!(
            "ROW({})::text COLLATE \"C\"",
            list(indexes.iter().map(|&index| format!("t.{}", self.name(index))), ", ")
        )
    }

    /// The condition that the row `t` is this sync's.
    pub fn own(&self) -> String {
        self.layout.scope.own(QUOTING).unwrap_or_else(|| "true".into())
    }

    /// Whether the target itself refuses a second row with one key. A keyless table may have any rows, and no version comes twice.
    pub fn refuses_duplicates(&self) -> bool {
        let key: Vec<_> = self.layout.key.iter().map(|&index| self.layout.target(index).name.as_str()).collect();
        key.is_empty() || self.layout.appends() || self.layout.table.enforces(&key)
    }

    /// The key's columns in which the row that is found may have another spelling of the value.
    pub fn respellable(&self) -> impl Iterator<Item = usize> {
        self.layout.key.iter().copied().filter(|&index| self.layout.target(index).ty.has_spellings())
    }

    /// Retained columns that would get their default in a new row.
    fn nulled(&self) -> impl Iterator<Item = String> {
        let has_default =
            |name: &&String| self.layout.table.column(name).is_some_and(|column| column.defaulted && !column.generated);
        self.layout.retained.iter().filter(has_default).map(|name| ident(name).into_owned())
    }

    /// The `COPY` that inserts rows, if they can go in as they are.
    pub fn copy(&self, format: Format) -> Option<String> {
        let is_direct = self.layout.indexes().all(|index| self.way_through(index).is_none());
        (is_direct && !self.layout.columns.is_empty() && self.nulled().next().is_none()).then(|| {
            let columns = list(self.layout.indexes().map(|index| self.name(index)), ", ");
            format!("COPY {} ({columns}) FROM STDIN {}", self.layout.table.name, format.option())
        })
    }

    /// The query that makes `count` rows of `u` from the parameters that `arrays` gives.
    pub fn unnest(&self, input: Input, count: usize, values: &[Value]) -> String {
        let width = self.layout.columns.len();
        let origins = if self.layout.key.is_empty() { width } else { self.layout.key.len() };
        let names = (0..width).filter(|_| input.values).map(|n| format!("c{n}"));
        let names = names.chain((0..origins).filter(|_| input.origins).map(|n| format!("o{n}")));
        let names = names.chain(input.masks.then(|| "mask".into()));
        let columns = (1..).zip(names).zip(values).map(|((n, name), value)| match value.ty.kind() {
            Kind::Array(_) => format!(", pg_catalog.unnest(${n}) AS {name}"),
            _ => format!(", ${n} AS {name}"),
        });
        let ordinal = if count == 1 { "1".into() } else { format!("generate_series(1, {count})") };
        format!("SELECT {ordinal} AS ordinal{}", list(columns, ""))
    }

    /// The condition that the key of `t` is that of `alias`, before or after its change.
    pub fn same_key(&self, alias: &str, origin: bool) -> String {
        let equal = |(n, &index): (usize, &usize)| {
            let value = if origin { format!("{alias}.o{n}") } else { format!("{alias}.c{index}") };
            self.layout.target(index).ty.compare(&format!("t.{}", self.name(index)), "=", &self.cast(&value, index))
        };
        list(self.layout.key.iter().enumerate().map(equal), " AND ")
    }

    /// The columns by which a keyless row is found.
    pub fn matched(&self) -> Vec<usize> {
        self.layout.indexes().filter(|&index| !self.layout.columns[index].seam).collect()
    }

    /// Pairs each row of `rows` with the row that it is about. Among equal keyless rows, the nth goes with the nth.
    pub fn pairing(&self, rows: &str, input: Input) -> Pairing {
        if !self.layout.key.is_empty() {
            return Pairing {
                with: format!("u AS ({rows})"),
                on: self.same_key("u", input.origins),
                masks: input.masks,
            };
        }
        let matched = self.matched();
        let ours = self.row_text(&matched, |index| format!("r.o{index}"));
        let theirs = self.own_text(&matched);
        let with = format!(
            "ours AS (SELECT r.*, {ours} AS text, row_number() OVER (PARTITION BY {ours}) AS nth FROM ({rows}) r), \
             theirs AS (SELECT t.tableoid AS part, t.ctid AS tid, {theirs} AS text, row_number() OVER (PARTITION BY {theirs}) AS nth \
                        FROM {} t WHERE {theirs} IN (SELECT text FROM ours)), \
             u AS MATERIALIZED (SELECT * FROM ours JOIN theirs USING (text, nth))",
            self.only
        );
        Pairing { with, on: "t.tableoid = u.part AND t.ctid = u.tid".into(), masks: input.masks }
    }

    /// Inserts the rows that `from`, a `FROM` clause with `u` in it, gives.
    pub fn insert(&self, from: &str) -> String {
        let names = list(self.layout.indexes().map(|index| self.name(index)).chain(self.nulled()), ", ");
        let values = self.layout.indexes().map(|index| self.cast(&format!("u.c{index}"), index));
        let values = list(values.chain(self.nulled().map(|_| "NULL".into())), ", ");
        let names = if names.is_empty() { names } else { format!("({names}) OVERRIDING SYSTEM VALUE") };
        format!("INSERT INTO {} {names} SELECT {values} FROM {from}", self.layout.table.name)
    }

    pub fn delete(&self, pairing: &Pairing) -> String {
        format!("WITH {} DELETE FROM {} t USING u WHERE {}", pairing.with, self.only, pairing.on)
    }

    fn value(&self, pairing: &Pairing, index: usize) -> String {
        let value = self.cast(&format!("u.c{index}"), index);
        match pairing.masks {
            true => {
                format!("CASE substr(u.mask, {}, 1) WHEN 'k' THEN t.{} ELSE {value} END", index + 1, self.name(index))
            }
            false => value,
        }
    }

    fn is_always_identity(&self, index: usize) -> bool {
        self.layout.target(index).identity == Some(Identity::Always)
    }

    /// The plain `UPDATE` of the columns at `indexes` in the paired rows, if there is one that can write them.
    pub fn update_in_place(&self, pairing: &Pairing, indexes: &[usize]) -> Option<String> {
        if indexes.is_empty() || indexes.iter().any(|&index| self.is_always_identity(index)) {
            return None;
        }
        let set = indexes.iter().map(|&index| format!("{} = {}", self.name(index), self.value(pairing, index)));
        Some(format!("UPDATE {} t SET {} FROM u WHERE {}", self.only, list(set, ", "), pairing.on))
    }

    /// Writes the columns at `indexes` into the paired rows. It ends a `WITH`, in which `done` has their indexes.
    ///
    /// With `afresh`, all rows are deleted and then inserted again, which lets them trade keys. An identity column
    /// can't be set any other way either.
    pub fn update(&self, pairing: &Pairing, indexes: &[usize], afresh: bool) -> String {
        let Pairing { with, on, .. } = pairing;
        let only = &self.only;
        if indexes.is_empty() {
            return format!("WITH {with}, done AS (SELECT u.ordinal FROM {only} t, u WHERE {on})");
        }
        if let Some(update) = self.update_in_place(pairing, indexes).filter(|_| !afresh) {
            return format!("WITH {with}, done AS ({update} RETURNING u.ordinal)");
        }
        let stored = || self.layout.table.columns.iter().enumerate().filter(|(_, column)| !column.generated);
        let values =
            stored().map(|(n, column)| match indexes.iter().find(|&&index| self.layout.columns[index].target == n) {
                Some(&index) => format!("{} AS v{n}", self.value(pairing, index)),
                None => format!("t.{} AS v{n}", ident(&column.name)),
            });
        // The sort makes the last row go before the first comes back.
        format!(
            "WITH {with}, done AS (DELETE FROM {only} t USING u WHERE {on} RETURNING u.ordinal, {}), \
             back AS (INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM done ORDER BY ordinal)",
            list(values, ", "),
            self.layout.table.name,
            list(stored().map(|(_, column)| ident(&column.name)), ", "),
            list(stored().map(|(n, _)| format!("v{n}")), ", "),
        )
    }

    /// The order of this sync's rows.
    pub fn keyset(&self) -> Keyset<'a> {
        let columns = self.layout.source_key().iter().map(|&index| self.layout.target(index));
        Keyset(columns.map(|column| (column.name.as_str(), &column.ty)).collect())
    }

    pub fn scan(&self, after: Option<&[String]>, limit: usize) -> String {
        let keyset = self.keyset();
        let present = keyset.0.iter().map(|(name, _)| format!("t.{} IS DISTINCT FROM NULL", ident(name)));
        let condition =
            list(present.chain(self.layout.scope.live(QUOTING)).chain(after.map(|key| keyset.after(key))), " AND ");
        format!(
            "SELECT {} FROM {} t WHERE {condition} ORDER BY {} LIMIT {limit}",
            keyset.texts(),
            self.only,
            keyset.order()
        )
    }
}
