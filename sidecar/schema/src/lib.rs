//! The pure core of datasync, linked by the extension and by the sidecar. It does no I/O.
//!
//! A table has a [`Shape`]. Two shapes and some [`Facts`] give the net [`Change`]s ([`diff`]). The [`Planner`] routes
//! each change by the sync's [`Settings`] and a person's [`Decision`], and turns the table's [`TablePlan`] into the
//! next one, with the [`Alter`]s and jobs that this takes. A plan gives a [`Layout`], and the [`Transform`] takes the
//! rows of that layout to what a sink gets.
//!
//! [`recording`] turns what DDL did into rows of the catalog, and [`forecast`] says what will become of those. Both run
//! in the extension where it is installed, and in the sidecar where it isn't.

pub mod address;
mod alter;
mod blocker;
mod change;
mod charset;
pub mod copy;
pub mod describe;
pub mod dialect;
mod diff;
pub mod dry_run;
mod expression;
mod facts;
mod finding;
pub mod forecast;
mod format;
mod ids;
mod inheritance;
mod keyset;
mod layout;
mod money;
mod name;
pub mod native;
mod new_partition;
mod op;
mod own;
mod plan;
mod plan_row;
mod planner;
mod raw_text;
pub mod recording;
mod records;
mod rematch;
mod row;
mod settings;
mod shape;
mod storage;
mod stored;
mod sync_table;
mod target;
mod transform;
mod types;
mod unseen;

pub use alter::Alter;
pub use blocker::{Blocker, BlockerKind, Call, Fix};
pub use change::{Change, Class};
pub use charset::Charset;
pub use dialect::{Bounds, Capabilities, Dialect, SinkKind};
pub use diff::diff;
pub use expression::{Answer, Expression, Input, RAISES, UNSTREAMED, raised};
pub use facts::{Detached, Facts, Using};
pub use finding::{Finding, Severity};
pub use format::{FormatNumber, Numbered};
pub use ids::{ColumnId, Lsn, OwnColumn, TableId};
pub use keyset::Keyset;
pub use layout::{Derived, Filter, Layout, LayoutColumn, SourceLocale};
pub use money::MONEY_DIGITS;
pub use name::{Name, Quoting, ident, list, literal, mentions};
pub use new_partition::{NewPartition, NewPartitionRow};
pub use op::{Op, SourceOp, Stamp};
pub use own::{RowScope, Versions};
pub use plan::{ColumnPlan, ColumnState, JobKind, NewJob, RowFilter, Scope, Seam, Surplus, TablePlan, TableState};
pub use plan_row::TablePlanRow;
pub use planner::{Claim, Fit, MayAlter, Planner, Route, TargetView, Verdict, Warnings, warnings};
pub use raw_text::RawText;
pub use records::{Action, ChangeRow, Decision, NewChange, OpenChange, ShapeRow, Status};
pub use row::{Cell, Row};
pub use settings::{Mode, NewColumns, OnBadValue, OnTruncate, Policy, Settings, TargetNames, Types};
pub use shape::{Column, Leaf, PARTITION_GROUP, Shape};
pub use storage::{ColumnVersion, Storage};
pub use stored::Stored;
pub use sync_table::{Derivation, SyncTable};
pub use target::{Identity, Reader, Rival, Target, TargetColumn, TargetTable};
pub use transform::{Answered, Output, Problem, Question, Raised, Selected, Transform, Transformed, Unfit};
pub use types::{Drift, Field, Form, Label, Type, oid};
pub use unseen::{Streamed, StreamedColumn};
