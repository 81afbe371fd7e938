//! Types, shapes, and a sync with a target in memory.

use std::sync::Arc;

use datasync_schema::{
    Action, Alter, Change, ChangeRow, Claim, Column, ColumnId, Decision, Facts, Field, Form, Label, Leaf, MayAlter,
    Name, NewJob, Planner, Settings, Shape, Status, SyncTable, TableId, TablePlan, TargetColumn, TargetTable,
    TargetView, Type, Verdict, diff, oid,
};
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

/// `PROPTEST_CASES` makes a run longer.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(0x5eed), failure_persistence: None, ..Config::default() }
}

pub fn smallint() -> Type {
    Type::builtin(oid::INT2, "smallint", -1)
}

pub fn integer() -> Type {
    Type::builtin(oid::INT4, "integer", -1)
}

pub fn bigint() -> Type {
    Type::builtin(oid::INT8, "bigint", -1)
}

pub fn varchar(length: i32) -> Type {
    Type { sql: format!("character varying({length})"), ..Type::builtin(oid::VARCHAR, "character varying", length + 4) }
}

pub fn numeric(precision: i32, scale: i32) -> Type {
    let typmod = ((precision << 16) | (scale & 0x7ff)) + 4;
    Type { sql: format!("numeric({precision},{scale})"), ..Type::builtin(oid::NUMERIC, "numeric", typmod) }
}

pub fn own_type(oid: u32, name: &str, form: Form) -> Type {
    Type { schema: "public".into(), form, ..Type::builtin(oid, &format!("public.{name}"), -1) }
}

/// The enum `shade`. A label is known by its number.
pub fn shade(labels: &[(u32, &str)]) -> Type {
    own_type(20_000, "shade", Form::Enum(labels.iter().map(|&(oid, name)| Label { oid, name: name.into() }).collect()))
}

pub fn domain(base: Type, not_null: bool) -> Type {
    own_type(20_001, "litres", Form::Domain { base: Box::new(base), not_null })
}

pub fn composite(types: &[Type]) -> Type {
    let field = |(number, ty): (i16, &Type)| Field { number, name: format!("f{number}"), ty: ty.clone() };
    own_type(20_002, "spot", Form::Composite { fields: (1..).zip(types).map(field).collect(), standalone: true })
}

pub fn array(element: Type) -> Type {
    let (sql, bare) = (format!("{}[]", element.sql), format!("{}[]", element.bare));
    Type { oid: element.oid + 100_000, sql, bare, form: Form::Array(Box::new(element.clone())), ..element }
}

pub fn id(attnum: i16) -> ColumnId {
    ColumnId::Attnum(attnum)
}

pub fn column(attnum: i16, name: &str, ty: Type) -> Column {
    Column {
        id: attnum.into(),
        name: name.into(),
        ty,
        collation: 0,
        not_null: false,
        generated: false,
        defaulted: false,
        expression: None,
    }
}

pub fn leaf(oid: u32) -> Leaf {
    let constraint = Some(format!("id = {oid}"));
    Leaf { oid, name: Name::new("public", format!("plant_{oid}")), streams: true, default: false, constraint }
}

/// `plant (id integer PRIMARY KEY, name text, height integer)`.
pub fn plant() -> Shape {
    let key = Column { not_null: true, ..column(1, "id", integer()) };
    let columns = vec![key, column(2, "name", Type::text()), column(3, "height", integer())];
    Shape {
        oid: 16_400,
        name: Name::new("public", "plant"),
        columns,
        key: vec![id(1)],
        chosen: false,
        ..Shape::default()
    }
}

pub fn edited(shape: &Shape, edit: impl FnOnce(&mut Shape)) -> Shape {
    let mut shape = shape.clone();
    edit(&mut shape);
    shape
}

/// The net changes of a transaction whose statements leave these shapes, the first being the one before it.
pub fn net(shapes: &[Shape]) -> Vec<Change> {
    let mut facts = Facts::default();
    shapes.windows(2).for_each(|step| facts.note(Some(&step[0]), Some(&step[1]), &[], |_| true));
    diff(shapes.first(), shapes.last(), &facts, true)
}

/// Each change as its kind, and its column if it has one.
pub fn brief(changes: &[Change]) -> Vec<String> {
    let brief = |change: &Change| match change.column() {
        Some(column) => format!("{} {}", change.kind(), column.name),
        None => change.kind().to_owned(),
    };
    changes.iter().map(brief).collect()
}

pub fn approved(action: Action) -> Decision {
    Decision { status: Status::Approved, action: Some(action), ..Decision::default() }
}

/// One table in one sync, with a target that takes alterations as PostgreSQL would, and panics where it wouldn't.
#[derive(Clone)]
pub struct Model {
    pub settings: Settings,
    pub sync_table: SyncTable,
    pub plan: TablePlan,
    pub tables: Vec<TargetTable>,
    /// How many changes it has carried out.
    changes: i64,
}

/// What the planner made of one transaction.
pub struct Outcome {
    pub verdicts: Vec<Verdict>,
    pub alters: Vec<Alter>,
    pub jobs: Vec<NewJob>,
    pub plan: TablePlan,
}

impl TargetView for Model {
    fn is_described(&self) -> bool {
        true
    }

    fn table(&self, name: &Name) -> Option<Arc<TargetTable>> {
        self.tables.iter().find(|table| table.name == *name).cloned().map(Arc::new)
    }

    fn ty(&self, _: &str) -> Option<Type> {
        None
    }

    fn claim(&self, name: &Name) -> Option<Claim> {
        self.plan.claims().find(|(claimed, _)| *claimed == name).map(|(_, live)| Claim { table_id: self.plan.id, live })
    }
}

impl Model {
    /// A sync that carries `shape` to a table that `target_ddl` made.
    pub fn new(shape: &Shape, policy: &str, evolve_schema: bool) -> Self {
        let settings = json!({
            "id": 1, "name": "dw", "sink_kind": "postgres", "sink_shown": "", "auto_create_table": false, "on_bad_value": "fail", "flush_ms": 0, "deny_columns": [],
            "home": "", "slot_name": "slot", "recording": true, "policy": policy,
            "evolve_schema": evolve_schema, "auto_backfill": false, "new_columns": "include", "on_truncate": "approve",
            "guard": false, "copy_workers": 1, "copy_rate": 0,
        });
        let mut model = Self {
            settings: serde_json::from_value(settings).expect("the settings are whole"),
            sync_table: SyncTable { id: TableId(1), sync_id: 1, followed: true, ..SyncTable::default() },
            plan: TablePlan::blank(TableId(1), shape),
            tables: Vec::new(),
            changes: 0,
        };
        let mut planner = Planner::new(&model.settings, &model, MayAlter::Everything, 1);
        let (plan, fits) = planner.join(&model.sync_table, shape);
        assert_eq!(fits, Ok(()));
        let alters = planner.alters;
        model.alter(&alters);
        model.plan = plan;
        model
    }

    /// Judges one transaction that leaves the table as `after`. Nothing is carried out.
    pub fn judge(&self, may_alter: MayAlter, after: &Shape, changes: &[(Change, Decision)]) -> Outcome {
        let row = |(id, (body, decision)): (i64, &(Change, Decision))| {
            let row = json!({
                "id": id, "table_id": 1, "xid": 1, "unseen": false, "reached": false, "held": false, "summary": "", "body": body,
            });
            ChangeRow { decision: decision.clone(), ..serde_json::from_value(row).expect("the row is whole") }
        };
        let rows: Vec<_> = (self.changes + 1..).zip(changes).map(row).collect();
        let (mut planner, mut plan) = (Planner::new(&self.settings, self, may_alter, 2), self.plan.clone());
        planner.follow_asides(&self.sync_table, &mut plan, &rows.iter().map(Into::into).collect::<Vec<_>>());
        let verdicts = planner.judge(&self.sync_table, &mut plan, rows.iter().collect());
        plan.update_shape(Some(after));
        let verdicts = verdicts.into_iter().map(|(_, verdict)| verdict).collect();
        Outcome { verdicts, alters: planner.alters, jobs: planner.jobs, plan }
    }

    /// As [`judge`](Self::judge), for the sidecar, with one decision for every change.
    pub fn consider(&self, after: &Shape, decision: &Decision) -> Outcome {
        let changes = net(&[self.plan.shape.clone(), after.clone()]);
        let changes: Vec<_> = changes.into_iter().map(|change| (change, decision.clone())).collect();
        self.judge(MayAlter::PerSettings, after, &changes)
    }

    pub fn carry_out(&mut self, outcome: Outcome) {
        assert!(outcome.verdicts.iter().all(|verdict| !verdict.route.blocks()), "{:#?}", outcome.verdicts);
        self.alter(&outcome.alters);
        self.plan = outcome.plan;
        self.changes += outcome.verdicts.len() as i64;
    }

    pub fn alter(&mut self, alters: &[Alter]) {
        for alter in alters.iter().flat_map(Alter::steps) {
            let Some(name) = alter.table() else { continue };
            if let Alter::CreateTable(table) = alter {
                assert!(self.table(name).is_none(), "{alter:?}");
                self.tables.push(table.clone());
                continue;
            }
            let table = self.tables.iter_mut().find(|table| table.name == *name).expect("the altered table exists");
            let index = |column: &str| table.columns.iter().position(|theirs| theirs.name == column);
            let existing = |column: &str| index(column).unwrap_or_else(|| panic!("no such column: {alter:?}"));
            match alter {
                Alter::AddColumn { column, ty, .. } => {
                    assert_eq!(index(column), None, "{alter:?}");
                    table.columns.push(TargetColumn::plain(column, ty.clone()));
                }
                Alter::Widen { column, ty, .. } | Alter::Retype { column, ty, .. } => {
                    let index = existing(column);
                    let old = &table.columns[index].ty;
                    assert!(!alter.is_additive() || old.widens_to(ty) || old.grows_to(ty), "{alter:?}");
                    table.columns[index].ty = ty.clone();
                }
                Alter::DropNotNull { column, .. } => {
                    let index = existing(column);
                    table.columns[index].not_null = false;
                }
                Alter::RenameColumn { column, to, .. } => {
                    assert_eq!(index(to), None, "{alter:?}");
                    let index = existing(column);
                    table.columns[index].name = to.clone();
                    table.unique.iter_mut().flatten().filter(|key| *key == column).for_each(|key| *key = to.clone());
                }
                Alter::DropColumn { column, .. } => {
                    let index = existing(column);
                    table.columns.remove(index);
                }
                Alter::RenameTable { to, .. } => table.name = to.clone(),
                Alter::DropTable { .. } => self.tables.retain(|table| table.name != *name),
                _ => {}
            }
        }
    }
}
