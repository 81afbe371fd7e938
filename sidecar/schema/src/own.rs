//! The columns that a sync adds at the target, and which of the target's rows they make the source table's present ones.

use crate::ids::{ColumnId, OwnColumn};
use crate::name::{Quoting, list};
use crate::settings::Mode;
use crate::shape::Column;
use crate::types::{Type, oid};

impl OwnColumn {
    pub fn name(self) -> &'static str {
        match self {
            Self::Source => "datasync_source",
            Self::Deleted => "datasync_deleted",
            Self::Op => "datasync_op",
            Self::Position => "datasync_position",
            Self::CommittedAt => "datasync_committed_at",
            Self::SyncedAt => "datasync_synced_at",
        }
    }

    /// Whether it tells when a row was written, and so is no part of any comparison.
    pub fn is_stamp(self) -> bool {
        matches!(self, Self::CommittedAt | Self::SyncedAt)
    }

    /// Whether a table in this `mode` has it.
    pub(crate) fn is_wanted(self, mode: Mode, has_metadata: bool, has_source_id: bool) -> bool {
        match self {
            Self::Source => has_source_id,
            Self::Deleted => mode == Mode::SoftDelete,
            Self::Op | Self::Position => mode == Mode::Append,
            Self::CommittedAt => has_metadata || mode == Mode::Append,
            Self::SyncedAt => has_metadata,
        }
    }

    /// As if the source had it.
    pub(crate) fn column(self) -> Column {
        let ty = match self {
            Self::Source | Self::Op | Self::Position => Type::text(),
            Self::Deleted => Type::builtin(oid::BOOL, "boolean", -1),
            Self::CommittedAt | Self::SyncedAt => Type::builtin(oid::TIMESTAMPTZ, "timestamp with time zone", -1),
        };
        Column {
            id: ColumnId::Own(self),
            name: self.name().into(),
            ty,
            collation: 0,
            not_null: true,
            generated: false,
            defaulted: true,
            expression: None,
        }
    }
}

/// Which of a target table's rows stand for those that the source table has now. Columns go by their names there.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RowScope {
    /// The column that says whose a row is, and the sync's `source_id`.
    pub source: Option<(String, String)>,
    /// The column that marks a row as deleted.
    pub deleted: Option<String>,
    pub versions: Option<Versions>,
}

/// How the rows of a table in `append` mode relate.
#[derive(Clone, Debug, PartialEq)]
pub struct Versions {
    pub op: String,
    pub position: String,
    /// The columns in which the versions of one row agree. Empty for a keyless table.
    pub key: Vec<String>,
}

impl RowScope {
    /// That of the rows with this `source_id`, or of all.
    pub fn of_source(source_id: Option<&str>) -> Self {
        Self { source: source_id.map(|id| (OwnColumn::Source.name().into(), id.into())), ..Self::default() }
    }

    /// The condition that the row `t` is this sync's, unless all are.
    pub fn own(&self, quote: Quoting) -> Option<String> {
        self.source.as_ref().map(|(column, id)| format!("t.{} = {}", (quote.name)(column), (quote.text)(id)))
    }

    /// The conditions that it is this sync's, and isn't marked as deleted.
    pub fn live(&self, quote: Quoting) -> Vec<String> {
        let is_kept = self.deleted.as_ref().map(|column| format!("t.{} IS NOT TRUE", (quote.name)(column)));
        self.own(quote).into_iter().chain(is_kept).collect()
    }

    /// A count for the row `t`, and what follows FROM to read the rows whose counts add up to the source's present rows.
    /// `table` is SQL, and every reading of it gets the condition `always`.
    pub fn present(&self, table: &str, always: Option<String>, quote: Quoting) -> (String, String) {
        let conditions = list(self.live(quote).into_iter().chain(always).chain(["true".into()]), " AND ");
        let rows = format!("{table} AS t WHERE {conditions}");
        let Some(Versions { op, position, key }) = &self.versions else { return ("1".into(), rows) };
        let column = |name: &String| format!("t.{}", (quote.name)(name));
        let (op, position) = (column(op), column(position));
        let last = format!("SELECT MAX({position}) AS latest FROM {rows}");
        let since_truncation = format!("{rows} AND {position} > COALESCE(({last} AND {op} = 'truncate'), '')");
        if key.is_empty() {
            return (format!("CASE WHEN {op} = 'delete' THEN -1 ELSE 1 END"), since_truncation);
        }
        let key = list(key.iter().map(column), ", ");
        // Spanner's PostgreSQL dialect refuses the inner query by itself.
        let latest = format!("SELECT latest FROM ({last} GROUP BY {key}) AS k");
        ("1".into(), format!("{since_truncation} AND {op} <> 'delete' AND {position} IN ({latest})"))
    }
}
