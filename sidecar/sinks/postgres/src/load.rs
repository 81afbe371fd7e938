//! Loads the rows that a job has read: straight into the table if they are new, and otherwise by way of a temporary one.

use bytes::Bytes;
use datasync_schema::copy::{BINARY_HEADER, BINARY_TRAILER, Format};
use datasync_schema::{Form, Type, ident, list};
use datasync_sink::{Error, Layout, Load, Prune};
use futures_util::SinkExt;
use tokio_postgres::Client;

use crate::backend::Backend;
use crate::error::{AtTable, Context, is_duplicate, unreadable_spool, writing};
use crate::schema;
use crate::sets::COPY_BLOCK;
use crate::sql::{Input, Pairing, Table};

/// Built-in types whose binary form is the same on every server, by their names.
const PORTABLE: [&str; 22] = [
    "boolean",
    "smallint",
    "integer",
    "bigint",
    "real",
    "double precision",
    "numeric",
    "text",
    "character varying",
    "bpchar",
    "bytea",
    "date",
    "time without time zone",
    "time with time zone",
    "timestamp without time zone",
    "timestamp with time zone",
    "interval",
    "uuid",
    "json",
    "jsonb",
    "inet",
    "cidr",
];

pub fn agrees_in_binary(layout: &Layout, target_version: u32) -> bool {
    // A server before 17 would take an infinite interval for a very long one. It refuses the text.
    let is_known = |name: &str| PORTABLE.contains(&name) && (name != "interval" || target_version >= 17);
    let is_portable = |ty: &Type| match &ty.form {
        Form::Array(element) => is_known(&element.bare),
        _ => is_known(&ty.bare),
    };
    layout.indexes().all(|index| {
        let ours = &layout.columns[index].source_type;
        ours.oid == layout.target(index).ty.oid && is_portable(ours)
    })
}

impl Backend {
    pub(crate) async fn load_rows(&mut self, load: &Load<'_>) -> Result<u64, Error> {
        let table = Table::new(load.layout);
        let doing = writing(&load.layout.table.name);
        let guard = format!("EXECUTE {}", self.guards.get(&self.target, &load.layout.table).await?.name);
        let begin = self.target.next_attempt().join("; ");
        self.target.batch_execute(&format!("{begin}; {guard}")).await.context(doing)?;

        let start_over =
            async || self.target.batch_execute(&format!("ROLLBACK TO attempt; {guard}")).await.context(doing);

        let keyless = load.layout.key.is_empty();
        let is_empty = keyless
            && load.inserts
            && !schema::has_rows(&self.target, &load.layout.table.name, Some(&table.own())).await?;
        if let Some(copy) =
            table.copy(load.format).filter(|_| is_empty || (load.fresh && !keyless && table.refuses_duplicates()))
        {
            match copy_rows(&self.target, &copy, load).await? {
                Err(error) if is_duplicate(error.code()) => start_over().await?,
                copied => return copied.context(doing),
            }
        }

        let statements = if keyless { reconcile(&table, load) } else { merge(&table, load, false) };
        match self.load_by(&statements, &table, load).await {
            // A unique index is checked row by row, so rows that have traded values must all go before any comes back.
            Err(error) if error.is_duplicate && !keyless && !load.updates.is_empty() => {
                start_over().await?;
                self.load_by(&merge(&table, load, true), &table, load).await
            }
            outcome => outcome,
        }
    }

    /// Stages the rows and runs `statements`, which count those that differed.
    async fn load_by(&self, statements: &[String], table: &Table<'_>, load: &Load<'_>) -> Result<u64, Error> {
        let doing = writing(&load.layout.table.name);
        stage(&self.target, table, load, doing).await?;
        let mut differing = 0;
        for statement in statements {
            let counted = self.target.query_typed_opt(statement, &[]).await.context(doing)?;
            differing += counted.map_or(0, |row| row.get::<_, i64>(0).unsigned_abs());
        }
        Ok(differing)
    }
}

/// Copies the rows into `pg_temp.staged`, which lasts as long as the transaction.
pub async fn stage(target: &Client, table: &Table<'_>, load: &Load<'_>, doing: AtTable<'_>) -> Result<(), Error> {
    let column = |index| {
        format!(
            "c{index} {}",
            table.way_through(index).unwrap_or_else(|| load.layout.target(index).ty.base().sql.clone())
        )
    };
    let create = format!("CREATE TEMP TABLE staged ({}) ON COMMIT DROP", list(load.layout.indexes().map(column), ", "));
    target.batch_execute(&create).await.context(doing)?;
    copy_rows(target, &format!("COPY pg_temp.staged FROM STDIN {}", load.format.option()), load)
        .await?
        .context(doing)?;
    Ok(())
}

/// The outer error is the spool's, and the inner one the server's.
async fn copy_rows(target: &Client, sql: &str, load: &Load<'_>) -> Result<Result<u64, tokio_postgres::Error>, Error> {
    let frame = |bytes| (load.format == Format::Binary).then_some(Bytes::from_static(bytes));
    let mut unreadable = None;
    let rows = load.blocks.read().map_while(|block| block.map_err(|error| unreadable = Some(error)).ok());
    let copied = copy_in(target, sql, frame(BINARY_HEADER).into_iter().chain(rows).chain(frame(BINARY_TRAILER))).await;
    unreadable.map_or(Ok(copied), |error| Err(unreadable_spool(error)))
}

/// It streams, where a pipeline would hold all the rows in memory.
async fn copy_in(
    client: &Client,
    sql: &str,
    blocks: impl Iterator<Item = Bytes>,
) -> Result<u64, tokio_postgres::Error> {
    let mut sink = std::pin::pin!(client.copy_in(sql).await?);
    for mut block in blocks {
        // The connection copies each piece, and keeps the buffer that it needed for the largest.
        while !block.is_empty() {
            sink.feed(block.split_to(block.len().min(2 * COPY_BLOCK))).await?;
        }
    }
    sink.finish().await
}

fn counted(statement: &str) -> String {
    format!("WITH done AS ({statement} RETURNING 1) SELECT count(*) FROM done")
}

fn without_stamps(layout: &Layout, indexes: impl Iterator<Item = usize>) -> Vec<usize> {
    indexes.filter(|&index| !layout.columns[index].is_stamp()).collect()
}

/// Updates the paired rows that differ, and leaves the others untouched.
fn update(table: &Table, indexes: &[usize], mut pairing: Pairing, afresh: bool) -> Option<String> {
    let compared = without_stamps(table.layout, indexes.iter().copied());
    let staged = table.row_text(&compared, |index| format!("u.c{index}"));
    pairing.on += &format!(" AND {} <> {staged}", table.own_text(&compared));
    (!compared.is_empty()).then(|| format!("{} SELECT count(*) FROM done", table.update(&pairing, indexes, afresh)))
}

fn merge(table: &Table, load: &Load, afresh: bool) -> Vec<String> {
    let pairing = table.pairing("SELECT 0 AS ordinal, * FROM pg_temp.staged", Input::default());
    let missing = format!("pg_temp.staged u WHERE NOT EXISTS (SELECT FROM {} t WHERE {})", table.only, pairing.on);
    let indexes: Vec<_> = load.updates.iter().copied().chain(table.respellable().filter(|_| load.inserts)).collect();
    update(table, &indexes, pairing, afresh)
        .into_iter()
        .chain(load.inserts.then(|| counted(&table.insert(&missing))))
        .collect()
}

/// Pairs the staged rows of a keyless table with the target's, first those that are equal throughout, and then those
/// that differ only in a seam. Updating a row, instead of replacing it, spares its retained columns.
fn reconcile(table: &Table, load: &Load) -> Vec<String> {
    let only = &table.only;
    let layout = load.layout;
    let all = without_stamps(layout, layout.indexes());
    let matched = table.matched();
    let staged = |indexes| table.row_text(indexes, |index| format!("s.c{index}"));
    let as_source = layout.indexes().map(|index| {
        format!("t.{} AS {}", ident(&layout.target(index).name), ident(&layout.columns[index].source_name))
    });
    let prunable = match load.prune {
        Prune::Nothing => "false".to_owned(),
        Prune::All => "true".to_owned(),
        Prune::Matching(condition) => format!("(SELECT {condition} FROM (SELECT {}) t)", list(as_source, ", ")),
    };
    let pairs = format!(
        "CREATE TEMP TABLE paired ON COMMIT DROP AS WITH \
         ours AS (SELECT ctid AS row, whole, text, row_number() OVER (PARTITION BY whole) AS nth \
                  FROM (SELECT ctid, {} AS whole, {} AS text FROM pg_temp.staged s) s), \
         theirs AS (SELECT *, row_number() OVER (PARTITION BY whole) AS nth FROM ( \
                    SELECT t.tableoid AS part, t.ctid AS tid, {} AS whole, {} AS text, {prunable} AS prunable FROM {only} t WHERE {}) t), \
         unequal AS (SELECT row, part, tid, prunable, coalesce(ours.text, theirs.text) AS text \
                     FROM ours FULL JOIN theirs USING (whole, nth) WHERE row IS NULL OR tid IS NULL), \
         counted AS (SELECT *, row_number() OVER (PARTITION BY text, row IS NULL) AS nth FROM unequal) \
         SELECT o.row, t.part, t.tid, t.prunable FROM (SELECT * FROM counted WHERE row IS NOT NULL) o \
         FULL JOIN (SELECT * FROM counted WHERE row IS NULL) t USING (text, nth)",
        staged(&all),
        staged(&matched),
        table.own_text(&all),
        table.own_text(&matched),
        table.own(),
    );
    let on = "t.tableoid = u.part AND t.ctid = u.tid";
    let rows = "SELECT 0 AS ordinal, s.*, p.part, p.tid FROM pg_temp.staged s JOIN pg_temp.paired p ON p.row = s.ctid";
    let delete =
        counted(&format!("DELETE FROM {only} t USING pg_temp.paired u WHERE {on} AND u.row IS NULL AND u.prunable"));
    let update =
        update(table, load.updates, Pairing { with: format!("u AS ({rows})"), on: on.into(), masks: false }, false);
    let insert = load.inserts.then(|| counted(&table.insert(&format!("({rows} WHERE p.tid IS NULL) u"))));
    [pairs, delete].into_iter().chain(update).chain(insert).collect()
}
