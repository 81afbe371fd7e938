//! Reads a table's keys in order. A query for the next few would scan all the rest each time, so one gets them all, and
//! its result is read a page at a time.

use std::collections::VecDeque;

use datasync_schema::dialect::bigquery::{QUOTING, quote};
use datasync_schema::{Row, list};
use datasync_sink::{Error, Layout};
use foldhash::HashMap;

use crate::api::Api;
use crate::error::Cause;
use crate::jobs::{Pages, Record};
use crate::keys::unreadable;
use crate::value::{self, cast, literal, terms};

/// The keys that one query gets of a table whose keys are too many for BigQuery to sort them all.
const SORTABLE: usize = 1_000_000;

/// The scans that are under way, by table.
#[derive(Default)]
pub struct Scans(HashMap<String, Scan>);

struct Scan {
    pages: Pages,
    /// The query had a limit, so the table may have more.
    is_cut: bool,
    unread: VecDeque<Record>,
    /// The last key that it has given.
    last: Option<Vec<String>>,
}

impl Scans {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub async fn next_keys(
        &mut self,
        api: &Api,
        layout: &Layout,
        after: Option<&[String]>,
        limit: usize,
    ) -> Result<Vec<Row>, Error> {
        let layout = layout.narrowed(&layout.key);
        let name = &layout.table.name.name;
        let goes_on = |scan: &Scan| {
            scan.last.as_deref() == after && !(scan.is_cut && scan.pages.is_done && scan.unread.is_empty())
        };
        let mut scan = match self.0.remove(name).filter(goes_on) {
            Some(scan) => scan,
            None => begin(api, &layout, after).await?,
        };
        while scan.unread.len() < limit && !scan.pages.is_done {
            let page = api.next_page(&mut scan.pages).await;
            scan.unread.extend(page.map_err(api.could_not(format_args!("read the keys of {name}")))?);
        }
        let key = |record: Record| {
            let parse = |index| value::parse(layout.native(index), record.get(index)?.as_deref()?);
            Some(layout.decode(&layout.indexes().map(parse).collect::<Option<Vec<_>>>()?))
        };
        let keys = scan.unread.drain(..limit.min(scan.unread.len())).map(key).collect::<Option<Vec<_>>>();
        let keys = keys.ok_or_else(|| unreadable(name))?;
        if let Some(last) = keys.last() {
            self.0.insert(name.clone(), Scan { last: Some(last.texts()), ..scan });
        }
        Ok(keys)
    }
}

async fn begin(api: &Api, layout: &Layout, after: Option<&[String]>) -> Result<Scan, Error> {
    let table = api.unchanged(&[layout]).await?.remove(0);
    let column = |index| format!("t.{}", quote(&layout.target(index).name));
    let order: Vec<_> = layout.indexes().flat_map(|index| terms(layout.native(index), &column(index))).collect();
    // A row with no key is none of ours.
    let mut conditions: Vec<_> = layout.indexes().map(|index| format!("{} IS NOT NULL", column(index))).collect();
    conditions.extend(table.every_row().into_iter().chain(layout.scope.live(QUOTING)));
    if let Some(after) = after {
        let mut bounds = Vec::new();
        for (index, cell) in Row::from_texts(after).cells().enumerate() {
            let text = layout.encode(index, cell).ok().and_then(value::text);
            let text = text.ok_or_else(|| unreadable(table.name()))?;
            bounds.extend(terms(layout.native(index), &cast(layout.native(index), &literal(&text))));
        }
        let later = |rest, (term, bound)| format!("{term} >= {bound} AND ({term} > {bound} OR ({rest}))");
        conditions.push(order.iter().zip(bounds).rev().fold("false".to_owned(), later));
    }
    let selected = |index| format!("{} AS k{index}", value::selected(layout.native(index), &column(index)));
    let sql = format!(
        "SELECT {} FROM {} AS t WHERE {} ORDER BY {}",
        list(layout.indexes().map(selected), ", "),
        api.dialect.table(table.name()),
        conditions.join(" AND "),
        order.join(", ")
    );
    let mut job = api.execute(&sql, &[]).await;
    let is_cut = job.as_ref().is_err_and(|failure| failure.cause == Cause::TooLarge);
    if is_cut {
        job = api.execute(&format!("{sql} LIMIT {SORTABLE}"), &[]).await;
    }
    let job = job.map_err(api.could_not(format_args!("read the keys of {}", table.name())))?;
    Ok(Scan { pages: Pages::of(job), is_cut, unread: VecDeque::new(), last: None })
}
