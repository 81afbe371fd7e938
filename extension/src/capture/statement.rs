//! What capture needs to know of a DDL statement, read while the author's session is as they left it.

use std::ffi::CStr;

use datasync_schema::Using;
use pgrx::pg_sys::{self, NodeTag};
use serde::{Deserialize, Serialize};

use crate::caller;
use crate::pg::trigger::Trigger;
use crate::pg::{self, lookup, spi, text, version};

/// The most of a statement's text that is kept, in bytes.
const MAX_TEXT: usize = 16 * 1024;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Statement {
    /// The tables that it may have changed.
    pub relids: Vec<u32>,
    /// The table that an `ALTER TABLE` names and those that inherit from it, to which `using` applies.
    pub altered: Vec<u32>,
    pub using: Vec<Using>,
    pub text: String,
    pub role: String,
    /// The settings `datasync.approve` and `datasync.note`, and whether the role may use the first.
    pub approve: Option<String>,
    pub note: Option<String>,
    pub may_approve: bool,
}

impl Statement {
    pub fn read(trigger: &Trigger, relids: Vec<u32>, altered: Option<(u32, Vec<Using>)>) -> Self {
        let (mut tables, using) = altered.map(|(relid, using)| (vec![relid], using)).unwrap_or_default();
        let mut next = 0;
        while let Some(&table) = tables.get(next) {
            tables.extend(lookup::children(table));
            next += 1;
        }
        // SAFETY: the session's role exists or gives null, and every command tag has a name.
        let (role, tag) = unsafe {
            (
                text::from_c(pg_sys::GetUserNameFromId(pg_sys::GetOuterUserId(), true)),
                text::from_c(pg_sys::GetCommandTagName(trigger.event.tag)),
            )
        };
        let mut text = own_text(trigger).or(tag).unwrap_or_default().trim().to_owned();
        text.truncate(text.floor_char_boundary(MAX_TEXT));
        let relids = relids.into_iter().chain(tables.iter().copied()).collect();
        Self { relids, altered: tables, using, text, role: role.unwrap_or_default(), ..Self::default() }
    }
}

/// The table of an `ALTER TABLE` with its `USING` and `SET EXPRESSION` clauses, which can rewrite values and leave the shape.
pub fn altered_table(event: &pg_sys::EventTriggerData) -> Option<(u32, Vec<Using>)> {
    // SAFETY: the parse tree outlives the trigger; its commands are `AlterTableCmd`, and each other cast checks a tag.
    unsafe {
        let alter = pg::downcast::<pg_sys::AlterTableStmt>(event.parsetree, NodeTag::T_AlterTableStmt)?;
        let clause = |command: *mut pg_sys::AlterTableCmd| {
            let command = command.as_ref()?;
            if version::sets_expression(command) {
                return Some(Using { column: text::from_c(command.name)?, cast: None, recomputes: true });
            } else if command.subtype != pg_sys::AlterTableType::AT_AlterColumnType {
                return None;
            }
            let definition = pg::downcast::<pg_sys::ColumnDef>(command.def, NodeTag::T_ColumnDef)?;
            using(text::from_c(command.name)?, definition.raw_default)
        };
        let using: Vec<_> = pg::pointers(alter.cmds).into_iter().filter_map(clause).collect();
        if using.is_empty() {
            return None;
        }
        let name = text::from_c(alter.relation.as_ref()?.relname)?;
        Some((object_of(Some(&name))?, using))
    }
}

/// The OID of the type that the statement has altered, or of the `table` of that name. The trigger has rights and a
/// search path of its own, under which the statement's names could mean something else.
pub fn object_of(table: Option<&str>) -> Option<u32> {
    const TYPE: &str = "SELECT objid FROM pg_event_trigger_ddl_commands() WHERE classid = 'pg_type'::regclass";
    const TABLE: &str = "
        SELECT objid FROM pg_event_trigger_ddl_commands() JOIN pg_class c ON c.oid = objid
        WHERE classid = 'pg_class'::regclass AND relname = $1::name";
    let read = || table.map_or_else(|| spi::read(TYPE, &[]), |name| spi::read(TABLE, &[name]));
    pg::with_snapshot(|| pg::with_plain_output(read))?.parse().ok()
}

/// # Safety
/// `clause` must be null or a raw expression that the server has just accepted.
unsafe fn using(column: String, clause: *mut pg_sys::Node) -> Option<Using> {
    // SAFETY: each cast checks a tag, a column reference's fields are nodes, and an unknown type gives null.
    unsafe {
        let is_column = |node| {
            let reference = pg::downcast::<pg_sys::ColumnRef>(node, NodeTag::T_ColumnRef);
            let last = reference.and_then(|reference| pg::pointers::<pg_sys::Node>(reference.fields).pop());
            last.and_then(|field| version::string_value(field)).is_some_and(|name| name == column)
        };
        if clause.is_null() || is_column(clause) {
            return None;
        }
        let cast = pg::downcast::<pg_sys::TypeCast>(clause, NodeTag::T_TypeCast)
            .filter(|cast| is_column(cast.arg))
            .and_then(|cast| {
                let mut typmod = -1;
                let find = || pg_sys::LookupTypeName(std::ptr::null_mut(), cast.typeName, &raw mut typmod, true);
                let found = std::ptr::NonNull::new(caller::with_search_path(find))?.as_ptr();
                let oid = pg_sys::typeTypeId(found);
                pg_sys::ReleaseSysCache(found);
                Some((oid.into(), typmod))
            });
        Some(Using { column, cast, recomputes: false })
    }
}

/// The text of the DDL alone: its neighbours in the same query string may hold data.
fn own_text(trigger: &Trigger) -> Option<String> {
    let tree = trigger.event.parsetree;
    // SAFETY: these are the backend's own globals, valid for as long as its statement runs. The error context is cut
    // down to its innermost entry only while that is read, and an error in between resets it anyway.
    unsafe {
        let slice = |query: &[u8], start: i32, length: i32| {
            let rest = query.get(usize::try_from(start).unwrap_or(0)..)?;
            Some(text::readable(if length > 0 { rest.get(..length as usize)? } else { rest }))
        };
        let (stack, outer) = (pg_sys::error_context_stack, trigger.context);
        if outer.is_null() {
            let portal = pg_sys::ActivePortal.as_ref()?;
            let planned = pg::pointers::<pg_sys::PlannedStmt>(portal.stmts).first()?.as_ref()?;
            planned.utilityStmt.as_ref().filter(|top| top.type_ == (*tree).type_)?;
            return slice(CStr::from_ptr(portal.sourceText).to_bytes(), planned.stmt_location, planned.stmt_len);
        }

        // Inside a procedural language, only the error context has the text.
        let mut innermost = pg_sys::ErrorContextCallback { previous: std::ptr::null_mut(), ..*outer };
        pg_sys::error_context_stack = &raw mut innermost;
        let context = pg_sys::GetErrorContextStack();
        pg_sys::error_context_stack = stack;
        let context = text::readable(CStr::from_ptr(context.as_ref()?).to_bytes());
        let query = text::to_c(context.strip_prefix("SQL statement \"")?.strip_suffix('"')?);
        let parsed = pg::pointers::<pg_sys::RawStmt>(pg_sys::raw_parser(
            query.as_ptr(),
            pg_sys::RawParseMode::RAW_PARSE_DEFAULT,
        ));
        let is_ours = |raw: &&*mut pg_sys::RawStmt| match parsed.len() {
            1 => (*(***raw).stmt).type_ == (*tree).type_,
            _ => pg_sys::equal((***raw).stmt.cast(), tree.cast()),
        };
        let raw = &**parsed.iter().find(is_ours)?;
        slice(query.to_bytes(), raw.stmt_location, raw.stmt_len)
    }
}
