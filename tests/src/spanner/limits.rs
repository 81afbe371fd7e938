//! Counts a commit as Google's quotas page says that Spanner does. The emulator doesn't.

use prost::Message;

use super::client::Client;
use super::grpc::{CommitRequest, Mutation};

pub(super) const MOST_MUTATIONS: usize = 80_000;
pub(super) const MOST_BYTES: usize = 100 << 20;

const INDEXES: &str = "
    SELECT table_name, COUNT(DISTINCT index_name), COUNT(*) FROM information_schema.index_columns
    WHERE table_schema IN ('', 'public') AND index_name <> 'PRIMARY_KEY' GROUP BY table_name";

/// The rows that it writes or deletes, the sink's own aside, and its mutations: one for each cell that is written, in
/// a table or an index, and one for each row or index entry that is deleted.
pub(super) fn count(client: &Client, request: &[u8]) -> (usize, usize) {
    let request = CommitRequest::decode(request).expect("a commit's request");
    let number = |text: &Option<String>| text.as_deref().and_then(|text| text.parse().ok()).expect("a count");
    let indexed = if request.mutations.len() > 1 { client.rows(INDEXES) } else { Vec::new() };
    let indexes = |table: &str| -> (usize, usize) {
        let row = indexed.iter().find(|row| row[0].as_deref() == Some(table));
        row.map_or((0, 0), |row| (number(&row[1]), number(&row[2])))
    };
    let (mut rows, mut mutations) = (0, 0);
    for Mutation { insert, update, insert_or_update, replace, delete } in request.mutations {
        if let Some(write) = insert.or(update).or(insert_or_update).or(replace) {
            rows += if write.table.starts_with("datasync_") { 0 } else { write.values.len() };
            mutations += write.values.len() * (write.columns.len() + indexes(&write.table).1);
        } else if let Some(delete) = delete {
            let (keys, stored) = (delete.key_set.keys.len(), format!("SELECT COUNT(*) FROM {}", delete.table));
            let deleted = if delete.key_set.all { number(&client.rows(&stored)[0][0]) } else { keys };
            rows += deleted;
            mutations += keys.max(1) + deleted * indexes(&delete.table).0;
        }
    }
    (rows, mutations)
}
