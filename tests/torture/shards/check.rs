//! Compares the shared tables with the shards' models, once the target has caught up with both.

use datasync_tests::{Session, Target, literal};

use super::model::{BODY, Shard};
use super::{PARTITIONS, SYNCS, Shards, TABLES, has_metadata, now, team_column};
use crate::far::Far;

const STAMPS: [&str; 2] = ["datasync_committed_at", "datasync_synced_at"];

/// A row at the target.
struct Found {
    /// The table's own columns, and then as [`super::model::Values::line`] has them.
    line: String,
    id: Option<i64>,
    /// [`STAMPS`], in microseconds.
    stamps: [Option<i64>; 2],
}

impl Found {
    /// The source committed it `between` two moments, and with `metadata` the sidecar wrote it since.
    #[track_caller]
    fn assert_stamped(&self, sync: &str, [from, to]: [i64; 2]) {
        let Self { line, stamps: [committed, synced], .. } = self;
        let committed = committed.filter(|at| (from..=to).contains(at));
        let is_synced =
            |committed| synced.map(|at| (committed..=now()).contains(&at)) == has_metadata(sync).then_some(true);
        assert!(committed.is_some_and(is_synced), "{sync}: {line} has {:?}, and is from {from} to {to}", self.stamps);
    }
}

impl Shards {
    pub fn check(&mut self, target: &Far) {
        const UNWELL: &str = "SELECT sync, detail FROM datasync.jobs WHERE sync <> 'dw' AND (state = 'failed' OR kind = 'verify' AND rows_differing > 0)";
        assert_eq!(self.session.lines(UNWELL), [""; 0]);
        for (sync, shard) in SYNCS.into_iter().zip(&mut self.shards) {
            let (team, ty) = team_column(target, shard.retypings);
            assert_eq!(target.type_of("shared_part", &team), ty, "{sync}.part.{team}");
            let mut read = |table, own: &[&str], team| read(&mut self.session, target, sync, table, own, team);
            check_part(sync, shard, &read("shared_part", &[], &team));
            check_kept(sync, shard, read("shared_kept", &["datasync_deleted"], "team"));
            check_log(sync, shard, &read("shared_log", &["datasync_position", "datasync_op"], "team"));
            shard.moved.clear();
        }
        for (table, column) in TABLES.into_iter().zip(PARTITIONS) {
            let table = format!("shared_{table}");
            assert_eq!(target.type_of(&table, "team"), team_column(target, 0).1, "{table}");
            if let Far::BigQuery(dataset) = target {
                assert_eq!(dataset.table(&table).expect("it was read")["timePartitioning"]["field"], column);
            }
        }
    }
}

fn check_part(sync: &str, shard: &Shard, found: &[Found]) {
    let shown = shard.rows.iter().filter(|(_, values)| values.team != shard.hidden);
    assert_lines(found, shown.map(|(id, values)| values.line(*id)).collect(), &format!("{sync}.part"));
    // A new condition or type has a job bring or fill any of them.
    found.iter().for_each(|row| assert_last_change(sync, shard, row, true));
}

fn check_kept(sync: &str, shard: &Shard, mut found: Vec<Found>) {
    found.retain(|row| {
        !row.line.starts_with('t') || !matches!(row.id.and_then(|id| shard.deleted.get(&id)), Some(None))
    });
    let live = shard.rows.iter().map(|(id, values)| format!("f|{}", values.line(*id)));
    let marked = shard.deleted.iter().filter_map(|(id, values)| Some(format!("t|{}", (*values)?.line(*id))));
    assert_lines(&found, live.chain(marked).collect(), &format!("{sync}.kept"));
    found.iter().for_each(|row| assert_last_change(sync, shard, row, false));
}

fn check_log(sync: &str, shard: &Shard, found: &[Found]) {
    let versions: Vec<_> = found.iter().filter_map(|row| Some(row.line.split_once('|')?.1)).collect();
    assert_eq!(versions, shard.versions.iter().map(|(version, _)| version).collect::<Vec<_>>(), "{sync}.log");
    for (row, (_, commit)) in found.iter().zip(&shard.versions) {
        row.assert_stamped(sync, shard.commits[*commit]);
    }
}

#[track_caller]
fn assert_lines(found: &[Found], mut expected: Vec<String>, table: &str) {
    expected.sort();
    assert_eq!(found.iter().map(|row| row.line.as_str()).collect::<Vec<_>>(), expected, "{table}");
}

#[track_caller]
fn assert_last_change(sync: &str, shard: &Shard, row: &Found, may_be_read: bool) {
    if !has_metadata(sync) {
        return assert_eq!(row.stamps, [None; 2], "{sync}: {}", row.line);
    }
    let changed = shard.changed[&row.id.expect("it is the key")];
    let [from, to] = shard.commits[changed.commit];
    row.assert_stamped(sync, [from, if may_be_read || changed.may_be_read { now() } else { to }]);
}

/// One sync's rows of a table, sorted.
fn read(source: &mut Session, target: &Far, sync: &str, table: &str, own: &[&str], team: &str) -> Vec<Found> {
    let brief = |value: &Option<String>| match value.as_deref() {
        None => "NULL".to_owned(),
        Some(text @ ("true" | "false")) => text[..1].to_owned(),
        Some(text) if text.len() == BODY && text.trim_start_matches(&text[..1]).is_empty() => text[..1].to_owned(),
        // An array is JSON at Google's sinks.
        Some(text) if matches!(target, Far::Postgres(..)) => text.replace('{', "[").replace('}', "]"),
        Some(text) => text.to_owned(),
    };
    let columns = [&["datasync_source"], &STAMPS[..], own, &["id", team, "n", "body", "facts", "day"]].concat();
    let rows = target.read(table, &columns).into_iter().filter(|row| row[0].as_deref() == Some(sync));
    let mut found: Vec<_> = rows
        .map(|row| Found {
            line: row[3..].iter().map(brief).collect::<Vec<_>>().join("|"),
            id: row[3 + own.len()].as_ref().and_then(|id| id.parse().ok()),
            stamps: [&row[1], &row[2]].map(|time| time.as_deref().map(|time| microseconds(source, time))),
        })
        .collect();
    found.sort_by(|one, other| one.line.cmp(&other.line));
    found
}

/// The source reads every sink's way of writing a time.
fn microseconds(source: &mut Session, time: &str) -> i64 {
    let number = source.lines(&format!("SELECT (extract(epoch FROM {}::timestamptz) * 1e6)::bigint", literal(time)));
    number[0].parse().expect("it is a bigint")
}
