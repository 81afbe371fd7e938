//! The script that installs or upgrades the catalog. `scripts/extension-sql` makes the extension's from the same files.

use datasync_schema::{SinkKind, describe};

/// Each file's name and text.
type Files = &'static [(&'static str, &'static str)];

const SCRIPTS: Files = include!(concat!(env!("OUT_DIR"), "/scripts.rs"));
const MIGRATIONS: Files = include!(concat!(env!("OUT_DIR"), "/migrations.rs"));

/// The start of the script, which locks the whole catalog without making the application wait.
pub const LOCK: &str = include_str!("../../../../sql/01_begin.sql");

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// They count from one.
pub const LAST_MIGRATION: usize = MIGRATIONS.len();

/// The script for a catalog that has had this many `migrations`. They come after the files that begin with 0.
pub fn after(migrations: usize) -> String {
    let (first, rest) = SCRIPTS.split_at(SCRIPTS.partition_point(|(name, _)| name.starts_with('0')));
    let files = first.iter().chain(&MIGRATIONS[migrations..]).chain(rest);
    let kinds = [SinkKind::Postgres, SinkKind::Bigquery, SinkKind::Spanner, SinkKind::SpannerPostgres];
    let capabilities = kinds.map(|kind| (kind.to_string(), serde_json::json!(kind.dialect("").capabilities())));
    files
        .map(|(_, text)| *text)
        .collect::<String>()
        .replace("@version@", VERSION)
        .replace("@migration@", &LAST_MIGRATION.to_string())
        .replace("@capabilities@", &serde_json::Value::from_iter(capabilities).to_string())
        .replace("@describe@", describe::QUERY)
}

#[cfg(test)]
mod tests {
    use datasync_schema::Change;

    use super::*;

    #[test]
    fn the_script_knows_every_kind_of_change() {
        let script: String = after(0).split_whitespace().collect();
        assert!(script.contains(&format!("'{{{}}}'", Change::KINDS.join(","))));
    }

    #[test]
    fn an_upgrade_leaves_out_the_migrations_that_a_catalog_has_had() {
        let has = |migrations, text| after(migrations).contains(text);
        assert_eq!([has(0, "CREATE TABLE datasync.sync "), has(1, "CREATE TABLE datasync.sync ")], [true, false]);
        assert_eq!([has(1, "CREATE TABLE datasync.forecast"), has(2, "CREATE TABLE datasync.forecast")], [true, false]);
    }
}
