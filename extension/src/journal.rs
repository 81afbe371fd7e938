//! Writes shapes and changes in the transaction that has caused them.

use datasync_schema::recording::{Journal, NewShape, Obstacle};
use datasync_schema::{SyncTable, TableId};
use pgrx::PgSqlErrorCode;
use serde_json::Value;

use crate::pg::report::Report;
use crate::pg::scan::{Key, Latest, Tuple};
use crate::pg::{self, spi, text, version};

impl Journal for Latest {
    fn xid(&self) -> Option<u64> {
        pg::current_xid()
    }

    fn add_table(&self, sync: i32, mapping: Option<&SyncTable>) -> SyncTable {
        const INSERT: &str = "SELECT to_json(datasync._new_table($1::int, true, $2::jsonb))";
        text::from_json(&spi::write(INSERT, &[&sync.to_string(), &text::to_json(&mapping)]).unwrap_or_default())
    }

    fn forget_table(&self, sync_table: &SyncTable) {
        self.take_changes(sync_table);
        self.map(c"shape_by_table", &[Key::Int(sync_table.id.0)], Tuple::delete);
        self.map(c"sync_table_pkey", &[Key::Int(sync_table.id.0)], Tuple::delete);
    }

    fn has_other_recorder(&self, table_id: TableId) -> bool {
        self.is_last_unsettled(c"shape_by_table", &[Key::Int(table_id.0)])
    }

    fn add_shape(&self, shape: &NewShape) {
        const INSERT: &str = "
            INSERT INTO datasync.shape (sync_id, table_id, relid, schema_name, table_name, before, after, facts)
            SELECT sync_id, table_id, relid, schema_name, table_name, before, after, facts
            FROM json_populate_record(NULL::datasync.shape, $1::json)";
        spi::write(INSERT, &[&text::to_json(shape)]);
    }

    fn add_change(&self, change: Value) -> i64 {
        text::from_json(&spi::write("SELECT datasync._record($1::jsonb)", &[&change.to_string()]).unwrap_or_default())
    }

    fn add_approved_change(&self, change: Value) {
        const AUDIT: &str =
            "SELECT datasync._audit_decision(json_populate_record(NULL::datasync.change, $1::json), 'approve')";
        spi::write(AUDIT, &[&change.to_string()]);
        self.add_change(change);
    }

    fn take_changes(&self, sync_table: &SyncTable) -> Vec<Value> {
        let take = |row: &Tuple| {
            let change: Value = row.parse();
            (change["xid"].as_u64() == self.xid()).then(|| {
                row.delete();
                change
            })
        };
        let keys = [Key::Int(sync_table.sync_id), Key::Int(sync_table.id.0)];
        self.map(c"change_open", &keys, take).into_iter().flatten().collect()
    }

    fn warn(&self, Obstacle { message, detail, hint, .. }: &Obstacle) {
        Report::new(PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message)
            .detail(detail)
            .hint(hint)
            .warning();
    }

    fn partitions_changed(&self) {
        version::partitions_changed();
    }
}
