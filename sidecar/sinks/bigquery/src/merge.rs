//! The SQL of a step. `t` is the target, `s` the staged rows with their types, and `o` the target before the statement.
//!
//! A statement reads one snapshot, so rows that swap their keys each find their own old cells in `o`.

use std::collections::BTreeSet;

use datasync_schema::dialect::bigquery::{BigQuery as Dialect, QUOTING, quote};
use datasync_schema::native::Native;
use datasync_schema::{RowScope, TargetColumn, list};

use crate::stage::{HEAD_SQL, cell_sql, source};
use crate::step::op::{DELETE, INSERT, MOVE, UPDATE};
use crate::step::{Action, Column, Step};
use crate::table::Table;
use crate::value::{cast, comparable, distinct, equal};

/// The head of a staged row that a [tally](Merge::tally) passes over.
pub const NO_ROW: &str = "-";

/// A column and what it is given, as SQL.
type Assignment = (String, String);

pub struct Merge<'a> {
    step: &'a Step,
    table: &'a Table,
    target: String,
}

fn update(condition: &str, assignments: &[Assignment]) -> Option<String> {
    let sets = list(assignments.iter().map(|(column, value)| format!("t.{column} = {value}")), ", ");
    (!assignments.is_empty()).then(|| format!("WHEN MATCHED AND {condition} THEN UPDATE SET {sets}"))
}

fn insert(condition: &str, assignments: &[Assignment]) -> Option<String> {
    let (columns, values): (Vec<_>, Vec<_>) = assignments.iter().cloned().unzip();
    Some(format!(
        "WHEN NOT MATCHED AND {condition} THEN INSERT ({}) VALUES ({})",
        columns.join(", "),
        values.join(", ")
    ))
}

impl<'a> Merge<'a> {
    pub fn new(dialect: &Dialect, step: &'a Step, table: &'a Table) -> Self {
        Self { step, table, target: dialect.table(table.name()) }
    }

    /// `staging` is the staging table, as SQL.
    pub fn statement(&self, staging: Option<&str>) -> String {
        let target = &self.target;
        let (rows, clauses) = match &self.step.action {
            Action::Clear if self.step.own.is_none() => return self.table.emptying(target),
            Action::Clear => {
                let conditions = list(self.step.own.clone().into_iter().chain(self.table.every_row()), " AND ");
                return format!("DELETE FROM {target} AS t WHERE {conditions};\n");
            }
            Action::Append => {
                let (columns, values): (Vec<_>, Vec<_>) = self.new_row().into_iter().unzip();
                let rows = self.typed(staging, false);
                return format!(
                    "INSERT INTO {target} ({}) SELECT {} FROM ({rows}) AS s;\n",
                    columns.join(", "),
                    values.join(", ")
                );
            }
            Action::Change(ops) if ops.contains(&MOVE) => (self.moved(staging), self.changing(ops)),
            Action::Change(ops) => (self.typed(staging, false), self.changing(ops)),
            Action::Load { inserts } => (self.typed(staging, false), self.loading(*inserts)),
        };
        let same_key = self.same_key("t", "v");
        let clauses = list(clauses.into_iter().flatten(), "\n");
        format!("MERGE INTO {target} AS t USING ({rows}) AS s\nON {same_key} AND {}\n{clauses};\n", self.bounds())
    }

    /// A query for the heads of the step's rows, which are in a parameter, whose keys the table lacks.
    pub fn absent(&self) -> String {
        let rows = self.typed(None, false);
        let same_key = self.same_key("o", "v");
        format!(
            "SELECT s.head FROM ({rows}) AS s LEFT JOIN {} ON {same_key} WHERE {} IS NULL",
            self.old(),
            self.probe()
        )
    }

    /// A query for the heads of the rows that differ, each with an `x` for each column that does, or NULL if it is absent.
    pub fn differences(&self, staging: Option<&str>) -> String {
        let mark = |(index, column): (usize, &Column)| {
            format!("IF({}, 'x', '-')", distinct(&column.native, &self.stored("o", column), &format!("s.v{index}")))
        };
        let marks = list(self.written().map(mark), ", ");
        let rows = self.typed(staging, false);
        format!(
            "SELECT head, marks FROM (SELECT s.head, IF({} IS NULL, NULL, ARRAY_TO_STRING([{marks}], '')) AS marks \
             FROM ({rows}) AS s LEFT JOIN {} ON {}) WHERE marks IS NULL OR STRPOS(marks, 'x') > 0",
            self.probe(),
            self.old(),
            self.same_key("o", "v")
        )
    }

    /// A query for how many of those [differences](Self::differences) are absent, how many aren't, and a list of the
    /// heads of the `most` first, each with a space and its marks.
    pub fn count_differences(&self, staging: Option<&str>, most: usize) -> String {
        format!(
            "SELECT COUNTIF(marks IS NULL), COUNTIF(marks IS NOT NULL), \
             STRING_AGG(CONCAT(head, ' ', IFNULL(marks, '')), ',' ORDER BY CAST(head AS INT64) LIMIT {most}) FROM ({})",
            self.differences(staging)
        )
    }

    /// A query for how many of the staged rows the table's present ones lack, how many it has besides, and the head of each
    /// of the `most` first that it lacks.
    pub fn tally(&self, staging: Option<&str>, scope: &RowScope, most: usize) -> String {
        let text = |value: &dyn Fn(usize, &Column) -> String| {
            let fields = self
                .written()
                .map(|(index, column)| format!("{} AS c{index}", comparable(&column.native, &value(index, column))));
            format!("TO_JSON_STRING(STRUCT({}))", list(fields, ", "))
        };
        let (count, present) = scope.present(&self.target, self.table.every_row(), QUOTING);
        format!(
            "SELECT SUM(GREATEST(n, 0)) OVER (), SUM(GREATEST(-n, 0)) OVER (), IF(n > 0, head, NULL) FROM (\
             SELECT SUM(n) AS n, MAX(head) AS head FROM (SELECT {} AS text, 1 AS n, s.head FROM ({}) AS s WHERE s.head <> '{NO_ROW}' \
             UNION ALL SELECT {}, -({count}), CAST(NULL AS STRING) FROM {present}) GROUP BY text) WHERE n <> 0 ORDER BY n DESC LIMIT {most}",
            text(&|index, _| format!("s.v{index}")),
            self.typed(staging, false),
            text(&|_, column| format!("t.{}", quote(&column.name))),
        )
    }

    fn key(&self) -> impl Iterator<Item = (usize, &Column)> {
        self.step.columns[..self.step.key_width].iter().enumerate()
    }

    /// The columns that the table has, which may be fewer when a commit is finished after a crash.
    fn written(&self) -> impl Iterator<Item = (usize, &Column)> {
        self.step.columns.iter().enumerate().filter(|(_, column)| self.table.shape.column(&column.name).is_some())
    }

    /// The retained columns, and those that are the target's own.
    fn others(&self) -> impl Iterator<Item = (usize, &TargetColumn)> {
        let is_written = |name: &str| self.step.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name));
        self.table.shape.columns.iter().filter(move |column| !is_written(&column.name)).enumerate()
    }

    /// The value that the table has, without a collation under which it could equal another.
    fn stored(&self, alias: &str, column: &Column) -> String {
        let value = format!("{alias}.{}", quote(&column.name));
        let is_collated = self.table.collated.contains(&column.name) && matches!(column.native, Native::String(_));
        if is_collated { format!("COLLATE({value}, '')") } else { value }
    }

    fn is_retained(&self, column: &TargetColumn) -> bool {
        self.step.retained.iter().any(|name| name.eq_ignore_ascii_case(&column.name))
    }

    /// Constant conditions on `t` that hold for every key of the step. They let BigQuery skip the rest of the table.
    fn bounds(&self) -> String {
        let all = list(self.step.bounds.condition().into_iter().chain(self.table.every_row()), " AND ");
        if all.is_empty() { "true".into() } else { all }
    }

    fn same_key(&self, alias: &str, prefix: &str) -> String {
        let same = |(index, column): (usize, &Column)| {
            equal(&column.native, &format!("{alias}.{}", quote(&column.name)), &format!("s.{prefix}{index}"))
        };
        list(self.key().map(same), " AND ")
    }

    fn old(&self) -> String {
        // BigQuery reads only the columns that are used.
        let columns = self.table.shape.columns.iter().map(|column| format!("t.{}", quote(&column.name)));
        format!("(SELECT {} FROM {} AS t WHERE {}) AS o", list(columns, ", "), self.target, self.bounds())
    }

    /// NULL if no old row was found.
    fn probe(&self) -> String {
        format!("o.{}", quote(&self.step.columns[0].name))
    }

    /// The staged rows, with values `v0`, `v1` and so on, and with the former key as `f0`, `f1`.
    fn typed(&self, staging: Option<&str>, with_former: bool) -> String {
        let typed = |column: &Column, index| cast(&column.native, &cell_sql(index));
        let values = self.written().map(|(index, column)| format!("{} AS v{index}", typed(column, index)));
        let former = self.key().filter(|_| with_former);
        let former = former.map(|(index, c)| format!("{} AS f{index}", typed(c, self.step.columns.len() + index)));
        let columns = list(values.chain(former), ", ");
        let source = source(staging, self.step.number);
        format!("SELECT {HEAD_SQL} AS head, {columns} FROM {source}")
    }

    /// The same, but a moved row has its kept cells, and its other columns as `x0`, `x1`. If the table lacks it, it is
    /// a new row, or with too few cells for that, it only evicts the row whose key it takes.
    fn moved(&self, staging: Option<&str>) -> String {
        let head = format!(
            "CASE WHEN NOT STARTS_WITH(s.head, '{MOVE}') THEN s.head WHEN {} IS NOT NULL THEN '{MOVE}' \
             WHEN s.head = '{MOVE}' THEN '{INSERT}' ELSE '{DELETE}' END AS head",
            self.probe()
        );
        let values = self.written().map(|(index, column)| format!("{} AS v{index}", Self::or_kept("o", index, column)));
        let others = self.others().map(|(index, column)| format!("o.{} AS x{index}", quote(&column.name)));
        let columns = list(values.chain(others), ", ");
        let rows = self.typed(staging, true);
        format!("SELECT {head}, {columns} FROM ({rows}) AS s LEFT JOIN {} ON {}", self.old(), self.same_key("o", "f"))
    }

    fn or_kept(alias: &str, index: usize, column: &Column) -> String {
        if !column.kept {
            return format!("s.v{index}");
        }
        format!("IF(SUBSTR(s.head, {}, 1) = 'k', {alias}.{}, s.v{index})", index + 2, quote(&column.name))
    }

    /// The staged values, and what `other` gives for each other column.
    fn whole(&self, other: impl Fn(usize, &TargetColumn) -> Option<String>) -> Vec<Assignment> {
        let values = self.written().map(|(index, column)| (quote(&column.name), format!("s.v{index}")));
        let others = self.others().filter_map(|(index, column)| Some((quote(&column.name), other(index, column)?)));
        values.chain(others).collect()
    }

    fn new_row(&self) -> Vec<Assignment> {
        self.whole(|_, column| self.is_retained(column).then(|| "NULL".into()))
    }

    fn changing(&self, ops: &BTreeSet<char>) -> Vec<Option<String>> {
        let has = |op| ops.contains(&op);
        let is = |op| format!("s.head = '{op}'");
        let mut clauses = Vec::new();
        if has(DELETE) || has(MOVE) {
            clauses.push(Some(format!("WHEN MATCHED AND {} THEN DELETE", is(DELETE))));
        }
        if has(UPDATE) {
            let updated = self.written().filter(|(_, column)| column.updated);
            let values: Vec<_> = updated.map(|(index, c)| (quote(&c.name), Self::or_kept("t", index, c))).collect();
            clauses.push(update(&format!("STARTS_WITH(s.head, '{UPDATE}')"), &values));
        }
        if has(INSERT) || has(MOVE) {
            let fresh =
                |column: &TargetColumn| if column.defaulted && !self.is_retained(column) { "DEFAULT" } else { "NULL" };
            clauses.push(update(&is(INSERT), &self.whole(|_, column| Some(fresh(column).into()))));
        }
        if has(MOVE) {
            let carried = self.whole(|index, _| Some(format!("s.x{index}")));
            clauses.extend([update(&is(MOVE), &carried), insert(&is(MOVE), &carried)]);
        }
        if has(INSERT) || has(UPDATE) || has(MOVE) {
            clauses.push(insert(&format!("s.head IN ('{INSERT}', '{UPDATE}')"), &self.new_row()));
        }
        clauses
    }

    /// Only rows that differ are touched, so that the statement's count is theirs.
    fn loading(&self, inserts: bool) -> Vec<Option<String>> {
        let mut values = Vec::new();
        let mut differences = Vec::new();
        for (index, column) in self.written().filter(|(_, column)| column.updated) {
            let name = quote(&column.name);
            let value = format!("s.v{index}");
            differences.extend((!column.is_stamp).then(|| distinct(&column.native, &self.stored("t", column), &value)));
            values.push((name, value));
        }
        let differs = format!("({})", differences.join(" OR "));
        vec![
            update(&differs, &values).filter(|_| !differences.is_empty()),
            insert("true", &self.new_row()).filter(|_| inserts),
        ]
    }
}
