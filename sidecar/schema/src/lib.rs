//! The pure core of datasync, linked by the extension and by the sidecar. It does no I/O.
//!
//! A table has a [`Shape`]. Two shapes and some [`Facts`] give the net [`Change`]s ([`diff`]). The [`Planner`] routes
//! each change by the sync's [`Settings`] and a person's [`Decision`], and turns the table's [`TablePlan`] into the
//! next one, with the [`Alter`]s and jobs that this takes.

pub mod address;
mod change;
mod charset;
pub mod copy;
mod derived;
pub mod describe;
pub mod dialect;
mod diff;
mod facts;
mod format;
mod inheritance;
mod keyset;
mod layout;
mod money;
mod name;
pub mod native;
mod plan;
mod planner;
mod records;
mod rematch;
mod row;
mod shape;
mod sync_table;
mod target;
mod types;
mod unseen;

pub use change::{Change, Class};
pub use charset::Charset;
pub use derived::{Answer, Derived, Expression, Input, UNSTREAMED, raised};
pub use dialect::{Bounds, Dialect, SinkKind};
pub use diff::diff;
pub use facts::{Facts, Using};
pub use format::{FormatNumber, Numbered};
pub use keyset::Keyset;
pub use layout::{Layout, LayoutColumn, Problem, SourceLocale};
pub use money::MONEY_DIGITS;
pub use name::{Name, ident, list, literal};
pub use plan::{ColumnPlan, ColumnState, JobKind, NewJob, Scope, Seam, Surplus, TablePlan, TableState};
pub use planner::{
    Claim, Finding, Fit, MayAlter, Misfit, Planner, Refusal, Route, Severity, TargetView, Verdict, Warnings, warnings,
};
pub use records::{
    Action, ChangeRow, Decision, NewChange, NewColumns, OnBadValue, OnTruncate, Policy, Settings, ShapeRow, Status,
};
pub use rematch::Rematch;
pub use row::{Cell, Row};
pub use shape::{Aside, Column, Leaf, Shape};
pub use sync_table::{Derivation, SyncTable};
pub use target::{Alter, Identity, Rival, Target, TargetColumn, TargetTable};
pub use types::{Drift, Field, Form, Label, Type, oid};
pub use unseen::{Streamed, StreamedColumn};
