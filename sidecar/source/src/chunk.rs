//! Reads a piece of a table in one short transaction.

use std::pin::pin;

use bytes::{Bytes, BytesMut};
use datasync_connect::{Connection, connect};
use datasync_conninfo::Conninfo;
use datasync_schema::copy::{BINARY_HEADER, BINARY_TRAILER, Format};
use datasync_schema::describe::{self, Description};
use datasync_schema::{Keyset, Leaf, RawText, Row, Shape, ident, list, literal, oid};
use futures_util::{TryFutureExt, TryStreamExt};
use tokio_postgres::types::Type;
use tokio_postgres::{CopyOutStream, Statement};

use crate::partitions::Group;
use crate::{Error, Snapshot, Spool};

/// Rows are spooled in blocks of about this many bytes, each of whole rows.
pub const BLOCK: usize = 128 * 1024;

/// The bytes of each range that are sampled to find its bounds.
const SAMPLED: f64 = 4e5;

/// The bytes of the smallest range that a table is cut into. The torture run has smaller ones.
fn least_range() -> f64 {
    #[cfg(debug_assertions)]
    fail::fail_point!("split-small-tables", |_| 1.0);
    2e6
}

/// The setting is for the description, which comes next. The transaction's other queries have no parameters to speak of.
const SNAPSHOT: &str = "SELECT pg_current_snapshot()::text, pg_relation_size($1), set_config('plan_cache_mode', 'force_generic_plan', true)";

/// A row's header and its pointer take this many bytes of a page.
const LEAST_ROW: u64 = 28;

/// Settings for a connection that reads chunks.
const SETTINGS: [(&str, &str); 4] = [
    // Waiting for a lock while holding others could deadlock a migration, so it gives up before the server would look.
    ("lock_timeout", "50ms"),
    // A sidecar that is frozen or cut off can't give way to a migration.
    ("idle_in_transaction_session_timeout", "5s"),
    ("client_connection_check_interval", "200ms"),
    ("max_parallel_workers_per_gather", "0"),
];

/// A connection for reading chunks.
pub struct Backend {
    pub connection: Connection,
    /// Its server process.
    pub pid: i32,
    /// Planning these takes longer than copying a small table.
    snapshot: Statement,
    describe: Statement,
}

impl Backend {
    pub async fn connect(conninfo: &Conninfo, settings: &[(&str, &str)]) -> Result<Self, datasync_connect::Error> {
        let connection = connect(conninfo, &[&SETTINGS[..], settings].concat()).await?;
        let (pid, snapshot, describe) = futures_util::try_join!(
            connection.query_typed_one("SELECT pg_backend_pid()", &[]),
            connection.prepare_typed(SNAPSHOT, &[Type::OID]),
            connection.prepare_typed(describe::QUERY, &[Type::TEXT, Type::TEXT]),
        )?;
        Ok(Self { connection, pid: pid.get(0), snapshot, describe })
    }
}

/// Which rows to read.
#[derive(Default)]
pub struct Selection<'a> {
    pub filter: Option<&'a str>,
    pub after: Option<&'a [String]>,
    pub through: Option<&'a [String]>,
    pub keys: Option<&'a [Vec<String>]>,
}

/// What to read of each row, and where to put it.
pub struct Output<'a> {
    pub columns: &'a [&'a str],
    pub format: Format,
    pub spool: &'a mut Spool,
}

/// A read-only transaction in which a table is locked, and has the shape that was expected.
pub struct Reading<'a> {
    source: &'a Connection,
    shape: &'a Shape,
    from: String,
    /// The bounds of the partitions that `from` is narrowed to, if it is.
    bounds: Option<String>,
    /// How many rows the table has room for, if that is known.
    most_rows: Option<u64>,
    pub snapshot: Snapshot,
}

impl<'a> Reading<'a> {
    /// Begins to read the table. One of [many partitions](Shape::has_many_partitions) must be [narrowed](Self::narrow) next.
    /// `None`, with the transaction ended, if its shape differs. After an error, the connection is of no more use.
    ///
    /// The rows are read under `search_path`, if there is one, so their queries qualify what has no exact match in `pg_catalog`.
    pub async fn begin(
        Backend { connection: source, snapshot, describe, .. }: &'a Backend,
        shape: &'a Shape,
        search_path: Option<&str>,
    ) -> Result<Option<Self>, Error> {
        let only = if shape.leaves.is_some() && !shape.has_many_partitions() { "" } else { "ONLY " };
        let table = format!("{only}{}", shape.name);
        // The lock comes before the snapshot: one that is older than a rewrite would find the table empty.
        let lock = format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; LOCK TABLE {table} IN ACCESS SHARE MODE");
        let relids = describe::oid_array([shape.oid]);
        let parameters = [&relids as _, &"{}" as _];
        let relation = [&shape.oid as _];
        let (_, snapshot, description) = futures_util::try_join!(
            source.batch_execute(&lock),
            source.query_one(snapshot, &relation),
            source.query_one(describe, &parameters),
        )?;
        if let Some(path) = search_path {
            source.batch_execute(&format!("SELECT set_config('search_path', {}, true)", literal(path))).await?;
        }
        let live = Description::parse(description.get(0)).ok().and_then(|live| live.shape(live.tables.first()?).ok());
        let live = live.map(|mut live| {
            live.keep_key(shape);
            live
        });
        // A size of zero is also that of a partitioned table, and of one that is stored in another way.
        let bytes = snapshot.get::<_, Option<i64>>(1).filter(|&bytes| bytes > 0);
        let most_rows = bytes.map(|bytes| bytes.unsigned_abs() / LEAST_ROW);
        match Snapshot::parse(snapshot.get(0)).filter(|_| live.as_ref() == Some(shape)) {
            Some(snapshot) => {
                Ok(Some(Self { source, shape, from: format!("{table} t"), bounds: None, most_rows, snapshot }))
            }
            None => Ok(source.batch_execute("ROLLBACK").await.map(|()| None)?),
        }
    }

    /// Reads only these partitions from now on, and lets go of any earlier ones. Gives false, with the transaction
    /// ended, if one has been rewritten or dropped since it began.
    pub async fn narrow(&mut self, leaves: &[Leaf]) -> Result<bool, Error> {
        let savepoint = if self.bounds.is_some() { "ROLLBACK TO narrow" } else { "SAVEPOINT narrow" };
        let ((), group) = futures_util::try_join!(
            self.source.batch_execute(savepoint).map_err(Error::from),
            Group::lock(self.source, self.shape, leaves)
        )?;
        let Some(Group { rows, bounds }) = group else {
            return Ok(self.source.batch_execute("ROLLBACK").await.map(|()| false)?);
        };
        self.from = format!("{rows} t");
        self.bounds = Some(bounds);
        Ok(true)
    }

    fn keyset(&self) -> Keyset<'_> {
        Keyset(self.shape.key_columns().map(|column| (column.name.as_str(), &column.ty)).collect())
    }

    /// The rows of `keys`, as text columns `k0`, `k1` and so on, numbered from 1 as `ordinal`.
    fn listed(&self, keys: &[Vec<String>]) -> String {
        let columns = 0..self.shape.key.len();
        let arrays = columns.clone().map(|n| {
            let items = keys.iter().map(|key| format!("\"{}\"", key[n].replace('\\', "\\\\").replace('"', "\\\"")));
            format!("pg_catalog.unnest({}::text[])", literal(&format!("{{{}}}", list(items, ","))))
        });
        format!(
            "ROWS FROM ({}) WITH ORDINALITY k ({}, ordinal)",
            list(arrays, ", "),
            list(columns.map(|n| format!("k{n}")), ", ")
        )
    }

    /// The condition that the key has a NULL, if it can: a person may choose such a one.
    fn has_null(&self) -> Option<String> {
        let nullable = self.shape.key_columns().filter(|column| !column.not_null);
        let columns = list(nullable.map(|column| format!("t.{}", ident(&column.name))), ", ");
        (!columns.is_empty()).then(|| format!("pg_catalog.num_nulls({columns}) > 0"))
    }

    fn condition(&self, selection: &Selection) -> String {
        let keyset = self.keyset();
        // No range has the rows with a NULL in their key, so they come with the last.
        let strays = self.has_null().filter(|_| selection.through.is_none()).map(|nulls| format!(" OR {nulls}"));
        let conditions = [
            Some(selection.filter.unwrap_or("true").to_owned()),
            selection.after.map(|key| format!("({}){}", keyset.after(key), strays.unwrap_or_default())),
            selection.through.map(|key| keyset.through(key)),
            selection
                .keys
                .map(|keys| format!("EXISTS (SELECT FROM {} WHERE {})", self.listed(keys), keyset.equals("k"))),
        ];
        list(conditions.iter().flatten().map(|condition| format!("({condition})")), " AND ")
    }

    /// The condition that a row is in a range, and that its key can be a bound. One is sent back as text, so it has
    /// neither a NULL nor a stray byte.
    fn can_bound(&self, after: Option<&[String]>, through: Option<&[String]>) -> String {
        let sendable = self.source.raw_text().map(|raw| literal(&raw.sendable()));
        let order = self.keyset().order();
        let is_text = sendable.map(|pattern| format!("pg_catalog.concat_ws(' ', {order}) COLLATE \"C\" ~ {pattern}"));
        let filter = list(
            self.has_null().map(|nulls| format!("NOT {nulls}")).into_iter().chain(is_text).chain(["true".into()]),
            " AND ",
        );
        self.condition(&Selection { filter: Some(&filter), after, through, keys: None })
    }

    /// The key of the `rows`th row after the key `after`, if there are that many up to the key `until`.
    pub async fn bound(
        &self,
        after: Option<&[String]>,
        until: Option<&[String]>,
        rows: u64,
    ) -> Result<Option<Vec<String>>, Error> {
        if self.most_rows.is_some_and(|most| most < rows) {
            return Ok(None);
        }
        let keyset = self.keyset();
        let from = &self.from;
        let order = keyset.order();
        let condition = self.can_bound(after, until);
        let last =
            format!("SELECT {order} FROM {from} WHERE {condition} ORDER BY {order} OFFSET {} LIMIT 1", rows.max(1) - 1);
        let row = self.source.query_typed_opt(&format!("SELECT {} FROM ({last}) t", keyset.texts()), &[]).await?;
        Ok(row.map(|row| row.get(0)))
    }

    /// The keys that cut the rows after the key `after` into so many `ranges` of about one size, going by a sample. A small
    /// table has none.
    pub async fn split(&self, after: &[String], ranges: usize) -> Result<Vec<Vec<String>>, Error> {
        const SIZE: &str = "SELECT sum(pg_relation_size(oid))::float8 FROM unnest($1) oid";
        let relations: Vec<u32> = self.shape.relations().collect();
        let bytes: Option<f64> = self.source.query_typed_one(SIZE, &[(&relations, Type::OID_ARRAY)]).await?.get(0);
        let Some(range_bytes) = bytes.map(|bytes| bytes / ranges as f64).filter(|&bytes| bytes >= least_range()) else {
            return Ok(Vec::new());
        };
        let keyset = self.keyset();
        let query = format!(
            "SELECT DISTINCT ON (range) key FROM (SELECT {} AS key, pg_catalog.ntile({ranges}) OVER w AS range, \
             pg_catalog.row_number() OVER w AS ordinal FROM {} TABLESAMPLE SYSTEM ({}) WHERE {} WINDOW w AS (ORDER BY {})) s \
             WHERE range > 1 ORDER BY range, ordinal",
            keyset.texts(),
            self.from,
            (100.0 * SAMPLED / range_bytes).min(100.0),
            self.can_bound(Some(after), None),
            keyset.order()
        );
        Ok(self.source.query_typed(&query, &[]).await?.iter().map(|row| row.get(0)).collect())
    }

    /// Reads rows into `spool`, and gives their number. `pace` is told of each block's rows. If this `ends` the
    /// transaction, it may take its time: the server lets the table go as soon as it has sent the last.
    pub async fn copy<Pace: Future<Output = ()>>(
        &self,
        selection: &Selection<'_>,
        output: Output<'_>,
        ends: bool,
        pace: impl Fn(u64) -> Pace,
    ) -> Result<u64, Error> {
        let Output { columns, format, spool } = output;
        let columns = list(columns.iter().map(|column| format!("t.{}", ident(column))), ", ");
        let query = format!("SELECT {columns} FROM {} WHERE {}", self.from, self.condition(selection));
        let raw = self.source.raw_text().filter(|_| format == Format::Text);
        let options = raw.map_or(format.option().into(), |raw| format!("(ENCODING {})", literal(&raw.encoding)));
        let messages = self.source.copy_out(&format!("COPY ({query}) TO STDOUT {options}")).await?;
        let end = async { if ends { self.end().await } else { Ok(()) } };
        Ok(futures_util::try_join!(receive(messages, format, raw, spool, pace), end)?.0)
    }

    /// Those of `keys` that no row has, and that meet `filter`, a condition on the key's columns. In the key's columns
    /// whose indexes are in `spelled`, a value that is equal and printed otherwise doesn't count. Nor does a row that
    /// isn't `among` those that meet a condition.
    pub async fn absent(
        &self,
        keys: Vec<Row>,
        filter: Option<&str>,
        spelled: &[usize],
        among: Option<&str>,
    ) -> Result<Vec<Row>, Error> {
        // A key that the database's encoding can't hold is in no table, and meets no condition.
        let (keys, foreign): (Vec<Row>, Vec<Row>) =
            keys.into_iter().partition(|key| key.texts().iter().all(|text| self.source.holds(text)));
        let (texts, is_unfiltered): (Vec<_>, _) = (keys.iter().map(Row::texts).collect(), filter.is_none());
        let columns = || self.shape.key_columns().enumerate();
        let typed =
            list(columns().map(|(n, it)| format!("k.k{n}::{} AS {}", it.ty.base().bare, ident(&it.name))), ", ");
        let meets = |condition: &str| format!("(SELECT {condition} FROM (SELECT {typed}) t)");
        let same_spelling = columns().filter(|(n, _)| spelled.contains(n)).map(|(n, column)| {
            // The padding of a `char` doesn't reach a column of text.
            let trim = if column.ty.base().oid == oid::BPCHAR { "rtrim" } else { "" };
            format!(" AND {trim}(pg_catalog.format('%s', t.{})) COLLATE \"C\" = {trim}(k.k{n})", ident(&column.name))
        });
        let mut is_absent = format!(
            "NOT EXISTS (SELECT FROM {} WHERE {}{} AND {})",
            self.from,
            self.keyset().equals("k"),
            list(same_spelling, ""),
            among.unwrap_or("true")
        );
        // Most keys can't be in these partitions, and looking would take a probe of each.
        let is_plain = |sql: &&String| {
            !sql.is_empty() && self.shape.is_on_key(sql) && self.shape.key_columns().all(|it| it.collation == 0)
        };
        if let Some(bounds) = self.bounds.as_ref().filter(is_plain) {
            is_absent = format!("CASE WHEN {} IS FALSE THEN true ELSE {is_absent} END", meets(bounds));
        }
        let listed = self.listed(&texts);
        let filter = meets(filter.unwrap_or("true"));
        let query = format!("SELECT ARRAY(SELECT k.ordinal FROM {listed} WHERE {is_absent} AND {filter})");
        let indexes: Vec<i64> = self.source.query_typed_one(&query, &[]).await?.get(0);
        let absent = indexes.into_iter().filter_map(|index| keys.get(index as usize - 1).cloned());
        Ok(absent.chain(foreign.into_iter().filter(|_| is_unfiltered)).collect())
    }

    pub async fn end(&self) -> Result<(), Error> {
        Ok(self.source.batch_execute("COMMIT").await?)
    }
}

/// The server sends each row in a message of its own.
async fn receive<Pace: Future<Output = ()>>(
    messages: CopyOutStream,
    format: Format,
    raw: Option<&RawText>,
    spool: &mut Spool,
    pace: impl Fn(u64) -> Pace,
) -> Result<u64, Error> {
    let mut messages = pin!(messages);
    let mut block = BytesMut::with_capacity(BLOCK + BLOCK / 8);
    let mut rows = 0;
    let mut paced = 0;
    while let Some(message) = messages.try_next().await? {
        let row = match format {
            Format::Binary if rows == 0 => message.strip_prefix(BINARY_HEADER).unwrap_or(&message),
            _ => &message,
        };
        if format == Format::Binary && row == BINARY_TRAILER {
            continue;
        }
        rows += 1;
        block.extend_from_slice(&raw.map_or(row.into(), |raw| raw.decode(row)));
        if block.len() >= BLOCK {
            spool.push(std::mem::replace(&mut block, BytesMut::with_capacity(BLOCK + BLOCK / 8)).freeze())?;
            pace(rows - std::mem::replace(&mut paced, rows)).await;
        }
    }
    if !block.is_empty() {
        spool.push(Bytes::from(block))?;
    }
    pace(rows - paced).await;
    Ok(rows)
}
