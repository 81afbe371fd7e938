//! Records shapes and changes, and forecasts what will become of them, where the source has no library to do that.
//!
//! The event triggers and the API store observations: the tables as a statement left them. This replays them, a
//! transaction at a time, through the recorder that the library uses, on a copy of the catalog. What comes of it is stored
//! in the transaction that deletes those observations, so each is recorded once, whatever crashes.
//!
//! A row that comes of an observation bears the id of the application's transaction, which left a marker in the stream.
//! The gate reads those rows when it meets the marker, so they take effect at the statement's exact position. A comparison
//! with the live catalog comes after all the observations that its snapshot sees, so it finds only what no trigger saw.
//!
//! This module does no I/O: see `pg/recording.rs`.

mod copy;
mod journal;
mod replay;
mod survey;

use datasync_schema::{Stored, forecast};
use serde_json::{Value, json};

pub use self::copy::CatalogCopy;
pub use self::replay::{Backlog, Replayed, replay};

/// The planner's columns of `datasync.forecast`.
pub fn forecast(copy: &CatalogCopy) -> Value {
    let settings = &copy.settings;
    let blockers = copy.sync_tables(settings.id).into_iter().flat_map(|sync_table| {
        forecast::blockers(copy, settings, Some(sync_table.id), false).into_iter().map(move |blocker| {
            let mut row = json!(blocker);
            row["table_id"] = json!(sync_table.id);
            row
        })
    });
    json!({
        "verdicts": forecast::verdict_rows_with_previews(copy, settings),
        "mappings": forecast::mappings(copy, settings),
        "blockers": blockers.collect::<Value>(),
        "findings": forecast::findings(copy, settings, copy.streams_generated),
        "cleanup_ddl": forecast::cleanup_ddl(copy, settings),
        "target_ddl": forecast::target_ddl(copy, settings),
    })
}
