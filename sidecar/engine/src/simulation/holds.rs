//! The one table's hold.

use std::collections::BTreeMap;

use async_trait::async_trait;
use datasync_schema::{JobKind, Lsn, Row, TableId};

use super::catalog::{JobRow, TABLE};
use super::world::World;
use crate::catalog::HoldCatalog;
use crate::error::{Culprit, Result};
use crate::hold::{Cause, Hold};
use crate::plan::Plan;

#[derive(Default)]
pub struct Holding {
    /// `hold_after` is zero, and otherwise never.
    pub is_at_once: bool,
    pub hold: Option<Hold>,
    keys: BTreeMap<Vec<String>, bool>,
}

impl Holding {
    pub fn begin(&mut self, cause: Cause, not_before: Lsn) {
        let fresh =
            Hold { table_id: TABLE, cause, not_before, steps: Vec::new(), has_writes: false, has_overflowed: false };
        self.hold.get_or_insert(fresh).cause = cause;
    }

    pub fn shape_id(&self) -> i64 {
        self.hold.iter().flat_map(|hold| &hold.steps).map(|step| step.shape_id).max().unwrap_or(0)
    }

    /// Does what `datasync._finish_holds` does.
    pub fn finish(&mut self, plan: &Plan, jobs: &mut [JobRow]) {
        let Some(hold) = &mut self.hold else { return };
        plan.steps.iter().for_each(|(_, steps)| hold.steps.clone_from(steps));
        if !plan.released.is_empty() {
            for row in jobs.iter_mut().filter(|row| row.job.kind == JobKind::CatchUp) {
                row.is_done |= hold.has_writes;
            }
            hold.has_writes = false;
            self.keys.values_mut().for_each(|is_deleted| *is_deleted = false);
            self.hold.take_if(|hold| hold.cause == Cause::Change);
        }
    }
}

#[async_trait]
impl HoldCatalog for World {
    async fn holds(&self) -> Result<Vec<Hold>> {
        self.query(|state| state.catalog.holding.hold.iter().cloned().collect()).await
    }

    async fn hold_blocking(&self, _: &[TableId], _: &str, _: bool) -> Result<bool> {
        self.query(|state| {
            let holding = &mut state.catalog.holding;
            match &mut holding.hold {
                Some(hold) => hold.not_before = Lsn::ZERO,
                None if holding.is_at_once => holding.begin(Cause::Change, Lsn::ZERO),
                None => {}
            }
            holding.hold.is_some()
        })
        .await
    }

    async fn hold_failing(&self, _: Option<&Culprit>, detail: &str) -> Result<bool> {
        panic!("only a worker holds a table after: {detail}")
    }

    async fn set_hold_detail(&self, _: TableId, _: &str) -> Result<()> {
        self.report().await
    }

    async fn note_keys(&self, _: TableId, keys: Option<&[(Row, bool)]>) -> Result<()> {
        self.query(|state| {
            let holding = &mut state.catalog.holding;
            holding.hold.as_mut().expect("only a held table's keys are noted").has_writes = true;
            for (key, is_deleted) in keys.expect("every key can be noted") {
                *holding.keys.entry(key.texts()).or_default() |= is_deleted;
            }
        })
        .await
    }

    async fn noted_keys(
        &self,
        _: TableId,
        after: Option<&[String]>,
        limit: usize,
        must_be_deleted: bool,
    ) -> Result<Vec<Vec<String>>> {
        let is_next =
            |(key, is_deleted): &(&Vec<String>, &bool)| Some(&key[..]) > after && **is_deleted >= must_be_deleted;
        self.query(|state| {
            state.catalog.holding.keys.iter().filter(is_next).take(limit).map(|(key, _)| key.clone()).collect()
        })
        .await
    }
}
