//! The target as the planner sees it: as described, plus all that the planner has decided to do to it.

use std::collections::HashMap;
use std::sync::Arc;

use crate::alter::Alter;
use crate::ids::TableId;
use crate::name::Name;
use crate::plan::TablePlan;
use crate::target::{TargetColumn, TargetTable};
use crate::types::Type;

/// A sync's hold on a target table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
pub struct Claim {
    pub table_id: TableId,
    /// The sync writes to it; otherwise it is retained.
    pub live: bool,
}

/// What the planner may look up. The extension reads it from the catalog, and the sidecar from memory.
pub trait TargetView {
    /// Whether the target has ever been described. If not, it is taken to be empty.
    fn is_described(&self) -> bool;
    fn table(&self, name: &Name) -> Option<Arc<TargetTable>>;
    fn ty(&self, bare: &str) -> Option<Type>;
    /// The live claim on a target table, or else any.
    fn claim(&self, name: &Name) -> Option<Claim>;
}

pub(super) struct Overlay<'a> {
    pub base: &'a dyn TargetView,
    tables: HashMap<Name, Option<Arc<TargetTable>>>,
    types: HashMap<String, Type>,
    type_alters: Vec<Alter>,
    claims: HashMap<Name, Option<Claim>>,
}

impl<'a> Overlay<'a> {
    pub fn new(base: &'a dyn TargetView) -> Self {
        Self { base, tables: HashMap::new(), types: HashMap::new(), type_alters: Vec::new(), claims: HashMap::new() }
    }

    pub fn table(&self, name: &Name) -> Option<Arc<TargetTable>> {
        self.tables.get(name).cloned().unwrap_or_else(|| self.base.table(name))
    }

    pub fn ty(&self, bare: &str) -> Option<Type> {
        self.types.get(bare).cloned().or_else(|| self.base.ty(bare))
    }

    pub fn claim(&self, name: &Name) -> Option<Claim> {
        self.claims.get(name).copied().unwrap_or_else(|| self.base.claim(name))
    }

    /// The claim on a table that `name` is a partition of. To write the one is to write the other.
    pub fn claim_above(&self, name: &Name) -> Option<Name> {
        self.table(name)?.ancestors.iter().find(|ancestor| self.claim(ancestor).is_some()).cloned()
    }

    /// Moves a table's claims from the names in `before` to those of `plan`.
    pub fn reclaim(&mut self, before: Vec<Name>, plan: &TablePlan) {
        for name in before {
            if self.claim(&name).is_some_and(|claim| claim.table_id == plan.id) {
                self.claims.insert(name, None);
            }
        }
        for (name, live) in plan.claims() {
            if live || self.claim(name).is_none() {
                self.claims.insert(name.clone(), Some(Claim { table_id: plan.id, live }));
            }
        }
    }

    /// Whether `alter` is an alteration of a type that has been decided on already.
    pub fn has_done(&self, alter: &Alter) -> bool {
        self.type_alters.iter().any(|done| match (done, alter) {
            (Alter::AddLabel { ty, label, .. }, Alter::AddLabel { ty: other, label: same, .. }) => {
                ty == other && label == same
            }
            _ => done == alter,
        })
    }

    /// Whether `alter` widens an inherited column, which only the same change to the parent table can do.
    pub fn comes_by_parent(&self, alter: &Alter) -> bool {
        let Alter::Widen { table, column, .. } = alter else { return false };
        self.table(table).is_some_and(|table| table.column(column).is_some_and(|column| column.inherited))
    }

    pub fn apply(&mut self, alter: &Alter) {
        alter.steps().into_iter().for_each(|step| self.apply_step(step));
    }

    fn apply_step(&mut self, alter: &Alter) {
        let Some(name) = alter.table() else {
            if let Alter::CreateType(ty) = alter {
                self.types.insert(ty.bare.clone(), ty.clone());
            }
            self.type_alters.push(alter.clone());
            return;
        };
        if let Alter::CreateTable(table) = alter {
            self.tables.insert(name.clone(), Some(Arc::new(table.clone())));
            return;
        }
        let Some(mut table) = self.table(name).map(Arc::unwrap_or_clone) else { return };
        let mut edit = |column: &str, edit: &dyn Fn(&mut TargetColumn)| {
            table.columns.iter_mut().filter(|theirs| name.same_column(&theirs.name, column)).for_each(edit);
        };
        match alter {
            Alter::Widen { column, ty, .. } => edit(column, &|theirs| theirs.ty = ty.clone()),
            Alter::DropNotNull { column, .. } => edit(column, &|theirs| theirs.not_null = false),
            Alter::DropIdentity { column, .. } => edit(column, &|theirs| theirs.identity = None),
            Alter::Retype { column, ty, .. } => {
                edit(column, &|theirs| *theirs = TargetColumn::plain(column, ty.clone()))
            }
            Alter::RenameColumn { column, to, .. } => {
                edit(column, &|theirs| theirs.name = to.clone());
                let lists = table.unique.iter_mut().chain(table.readers.iter_mut().map(|reader| &mut reader.columns));
                lists.flatten().filter(|name| *name == column).for_each(|name| *name = to.clone());
            }
            Alter::AddColumn { column, ty, .. } => table.columns.push(TargetColumn::plain(column, ty.clone())),
            Alter::DropColumn { column, .. } => table.columns.retain(|theirs| !name.same_column(&theirs.name, column)),
            Alter::RenameTable { to, .. } => table.name = to.clone(),
            Alter::Empty { .. } => table.has_rows = false,
            _ => {}
        }
        self.tables.insert(name.clone(), None);
        if !matches!(alter, Alter::DropTable { .. }) {
            self.tables.insert(table.name.clone(), Some(Arc::new(table)));
        }
    }
}
