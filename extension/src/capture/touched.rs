//! Which tables a DDL statement may have changed.

use std::cell::RefCell;
use std::collections::BTreeSet;

use pgrx::pg_sys::{self, NodeTag};

use crate::pg::lookup::{self, Dependent};
use crate::pg::{self, text};

/// The OIDs below this belong to the system.
const FIRST_USER_OID: u32 = pg_sys::FirstNormalObjectId;

struct Touched {
    listening: bool,
    /// The start of the client's statement within which DDL last began. A concurrent build commits as it goes, so a
    /// transaction is too short a span.
    during: pg_sys::TimestampTz,
    /// No other DDL has begun within it, so all of `relids` is this statement's doing.
    is_alone: bool,
    relids: BTreeSet<u32>,
}

thread_local! {
    static TOUCHED: RefCell<Touched> = const { RefCell::new(Touched { listening: false, during: 0, is_alone: false, relids: BTreeSet::new() }) };
}

fn statement_start() -> pg_sys::TimestampTz {
    // SAFETY: it only reads the backend's own state.
    unsafe { pg_sys::GetCurrentStatementStartTimestamp() }
}

/// It can't fail: the server calls it while it aborts, too. A reset of the whole cache comes as zero and is ignored, as
/// a backend always hears of its own changes one by one.
extern "C-unwind" fn invalidated(_: pg_sys::Datum, relid: pg_sys::Oid) {
    if u32::from(relid) >= FIRST_USER_OID {
        let now = statement_start();
        let note = |touched: &RefCell<Touched>| {
            touched
                .try_borrow_mut()
                .is_ok_and(|mut touched| touched.during == now && touched.relids.insert(relid.into()))
        };
        TOUCHED.try_with(note).ok();
    }
}

/// The `ddl_command_start` trigger. It must write nothing, or `DROP INDEX CONCURRENTLY` would refuse to run.
pub fn begin() {
    let now = statement_start();
    let listening = TOUCHED.with_borrow_mut(|touched| {
        touched.is_alone = std::mem::replace(&mut touched.during, now) != now;
        if touched.is_alone {
            touched.relids.clear();
        }
        std::mem::replace(&mut touched.listening, true)
    });
    if !listening {
        // SAFETY: the library is never unloaded, so the callback stays valid.
        unsafe { pg_sys::CacheRegisterRelcacheCallback(Some(invalidated), 0.into()) };
    }
}

/// The most that a statement can do to a table. The less it is, the fewer indexes are probed.
#[derive(Clone, Copy, PartialEq, PartialOrd, Ord, Eq)]
pub enum Reach {
    /// It changes only rights, which are nothing to the tables above a partition.
    Rights,
    /// It leaves the table's row type as it is.
    Details,
    /// It can't bring the table into a sync, by making, naming, moving or detaching it.
    Columns,
    Anything,
}

pub fn reach(event: &pg_sys::EventTriggerData) -> Reach {
    use pg_sys::AlterTableType as Kind;
    if !TOUCHED.with_borrow(|touched| touched.is_alone) {
        return Reach::Anything;
    }
    // SAFETY: the parse tree outlives the trigger, each struct goes with its tag, and `cmds` are `AlterTableCmd`.
    unsafe {
        if let Some(alter) = pg::downcast::<pg_sys::AlterTableStmt>(event.parsetree, NodeTag::T_AlterTableStmt) {
            let reach = |command: *mut pg_sys::AlterTableCmd| match (*command).subtype {
                Kind::AT_ColumnDefault
                | Kind::AT_DropNotNull
                | Kind::AT_SetNotNull
                | Kind::AT_SetStatistics
                | Kind::AT_SetStorage => Reach::Details,
                Kind::AT_AddConstraint
                | Kind::AT_ValidateConstraint
                | Kind::AT_SetRelOptions
                | Kind::AT_ResetRelOptions => Reach::Details,
                Kind::AT_AddColumn | Kind::AT_DropColumn | Kind::AT_AlterColumnType | Kind::AT_DropConstraint => {
                    Reach::Columns
                }
                _ => Reach::Anything,
            };
            return pg::pointers(alter.cmds).into_iter().map(reach).max().unwrap_or(Reach::Anything);
        }
        if (*event.parsetree).type_ == NodeTag::T_GrantStmt {
            return Reach::Rights;
        }
        match pg::downcast::<pg_sys::RenameStmt>(event.parsetree, NodeTag::T_RenameStmt) {
            Some(rename) if rename.renameType == pg_sys::ObjectType::OBJECT_COLUMN => Reach::Columns,
            _ => Reach::Anything,
        }
    }
}

/// What a statement alters without invalidating the tables that it affects.
fn quiet_dependents(statement: *const pg_sys::Node) -> Vec<Dependent> {
    // SAFETY: the parse tree outlives the trigger, each struct goes with its tag, and the statement has just found or
    // made the name that is looked up.
    unsafe {
        if let Some(rename) = pg::downcast::<pg_sys::RenameStmt>(statement, NodeTag::T_RenameStmt)
            && rename.renameType == pg_sys::ObjectType::OBJECT_SCHEMA
        {
            let schema = text::from_c(rename.newname).and_then(|name| lookup::schema_named(&name));
            return schema.map(|schema| lookup::dependents(pg_sys::NamespaceRelationId, schema)).unwrap_or_default();
        }
        let alters_type = matches!((*statement).type_, NodeTag::T_AlterEnumStmt | NodeTag::T_AlterDomainStmt);
        alters_type.then(|| super::statement::object_of(None)).flatten().map(Dependent::Type).into_iter().collect()
    }
}

/// The permanent tables that the statement touched, dropped ones included, with the partitioned tables above them and
/// the tables whose columns are of a type that it touched.
pub fn relations(event: &pg_sys::EventTriggerData, altered: Option<u32>, reach: Reach) -> Vec<u32> {
    let invalidated = TOUCHED.with_borrow_mut(|touched| std::mem::take(&mut touched.relids));
    // SAFETY: the parse tree outlives the trigger.
    let publication = unsafe {
        let alter = pg::downcast::<pg_sys::AlterPublicationStmt>(event.parsetree, NodeTag::T_AlterPublicationStmt);
        alter.and_then(|alter| text::from_c(alter.pubname))
    };
    if publication.is_some_and(|name| name.starts_with("datasync_")) {
        // It invalidates tables and alters none, and the sidecar runs one for each table that it copies.
        return Vec::new();
    }
    let mut queue = quiet_dependents(event.parsetree);
    queue.extend(invalidated.into_iter().chain(altered).map(Dependent::Relation));
    let mut seen = BTreeSet::new();
    let mut tables = Vec::new();
    while let Some(next) = queue.pop() {
        match next {
            Dependent::Type(oid) if seen.insert((true, oid)) => {
                queue.extend(lookup::dependents(pg_sys::TypeRelationId, oid))
            }
            Dependent::Relation(relid) if seen.insert((false, relid)) => match lookup::relation(relid) {
                None => tables.push(relid),
                Some(relation) if relation.temporary => {}
                // Attaching an index can make a partitioned table's key valid, and invalidates the index alone.
                Some(relation) if relation.kind == pg_sys::RELKIND_PARTITIONED_INDEX => {
                    queue.extend(lookup::table_of_index(relid).map(Dependent::Relation));
                }
                Some(relation) => {
                    if relation.is_partition && relation.row_type != 0 && reach > Reach::Rights {
                        queue.extend(lookup::parents(relid).into_iter().map(Dependent::Relation));
                    }
                    if relation.row_type != 0 && reach > Reach::Details {
                        queue.push(Dependent::Type(relation.row_type));
                    }
                    if matches!(relation.kind, pg_sys::RELKIND_RELATION | pg_sys::RELKIND_PARTITIONED_TABLE) {
                        tables.push(relid);
                    }
                }
            },
            _ => {}
        }
    }
    tables
}
