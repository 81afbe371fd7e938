//! Views and other objects at the target that are in the way of an alteration.
//!
//! PostgreSQL ties them to a column or a table, not to its name. It refuses to change the type of what they read, and they
//! would follow it aside, to read what is no longer written.

use super::Planner;
use crate::alter::Alter;
use crate::blocker::{Blocker, BlockerKind, Call};
use crate::name::{ident, literal, some_of};
use crate::target::Reader;

impl Planner<'_> {
    fn readers(&self, alter: &Alter) -> Vec<Reader> {
        let Some((table, column)) = alter.disturbs() else { return Vec::new() };
        let is_in_way = |reader: &&Reader| match column {
            Some(column) => reader.columns.iter().any(|read| read == column),
            None => !reader.is_own,
        };
        self.view.table(table).iter().flat_map(|table| &table.readers).filter(is_in_way).cloned().collect()
    }

    /// `alter`, with the views in its way made again if the settings say so.
    pub(super) fn with_views(&self, alter: Alter) -> Alter {
        let recreates = self.settings.recreate_views && !self.readers(&alter).is_empty();
        if recreates { Alter::WithViews(Box::new(alter)) } else { alter }
    }

    /// What reads the column or table that `alter` disturbs, unless that is made again with it.
    pub(super) fn reader_blocker(&self, alter: &Alter) -> Option<Blocker> {
        let readers = self.readers(alter);
        let is_gone = matches!(
            alter,
            Alter::DropColumn { .. } | Alter::DropTable { .. } | Alter::SetAside { successor: None, .. }
        );
        let can_recreate = !is_gone && readers.iter().all(|reader| reader.is_view);
        if readers.is_empty() || (can_recreate && self.settings.recreate_views) {
            return None;
        }
        let names = some_of(&readers.iter().map(|reader| &reader.name).collect::<Vec<_>>());
        let (verb, them) = if readers.len() == 1 { ("reads", "it") } else { ("read", "them") };
        let read = match alter.disturbs()? {
            (table, Some(column)) => format!("target column {table}.{}", ident(column)),
            (table, None) => format!("target table {table}"),
        };
        let blocker = Blocker::new(BlockerKind::Readers, format!("{names} {verb} {read}"));
        Some(if can_recreate {
            let arguments = format!("{}, recreate_views => true", literal(&self.settings.name));
            let advice = format!("Drop {them} at the target for now, or have {them} made again with the change:");
            blocker.with_advice(advice).with_call(Call { function: "alter_sync", arguments })
        } else {
            blocker.with_advice(format!("Drop {them} at the target, and the sync goes on."))
        })
    }
}
