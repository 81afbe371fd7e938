//! What capture needs to know of a DDL statement, read while the author's session is as they left it.

use std::ffi::{CStr, CString, c_char, c_int};

use datasync_schema::Using;
use datasync_schema::recording::Statement;
use pgrx::pg_sys::{self, NodeTag};
use pgrx::{PgLogLevel, PgSqlErrorCode, PgTryBuilder};

use crate::caller;
use crate::pg::trigger::Trigger;
use crate::pg::{self, lookup, spi, text, version};

/// The most of a statement's text that is kept, in bytes.
const MAX_TEXT: usize = 16 * 1024;

/// All but what its author approves, which `datasync._author` adds.
pub fn read(trigger: &Trigger, relids: Vec<u32>, altered: Option<(u32, Vec<Using>)>) -> Statement {
    let (mut tables, using) = altered.map(|(relid, using)| (vec![relid], using)).unwrap_or_default();
    let mut next = 0;
    while let Some(&table) = tables.get(next) {
        tables.extend(lookup::children(table));
        next += 1;
    }
    // SAFETY: every command tag has a name.
    let tag = unsafe { text::from_c(pg_sys::GetCommandTagName(trigger.event.tag)) };
    let mut text = own_text(trigger).or(tag).unwrap_or_default().trim().to_owned();
    text.truncate(text.floor_char_boundary(MAX_TEXT));
    let relids = relids.into_iter().chain(tables.iter().copied()).collect();
    // SAFETY: the session's role exists or gives null.
    let role = unsafe { text::from_c(pg_sys::GetUserNameFromId(pg_sys::GetOuterUserId(), true)) }.unwrap_or_default();
    Statement { relids, altered: tables, using, text: Some(text), role, ..Statement::default() }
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
    let slice = |query: &CStr, start: i32, length: i32| {
        let rest = query.to_bytes().get(usize::try_from(start).unwrap_or(0)..)?;
        Some(text::readable(if length > 0 { rest.get(..length as usize)? } else { rest }))
    };
    // SAFETY: the portal, the parse tree and the error context are valid for as long as the statement runs, and each
    // list is read as the kind of node that the server puts in it.
    unsafe {
        let Some(context) = trigger.context.as_ref() else {
            let portal = pg_sys::ActivePortal.as_ref()?;
            let planned = pg::pointers::<pg_sys::PlannedStmt>(portal.stmts).first()?.as_ref()?;
            planned.utilityStmt.as_ref().filter(|top| top.type_ == (*tree).type_)?;
            return slice(CStr::from_ptr(portal.sourceText), planned.stmt_location, planned.stmt_len);
        };

        // Inside a procedural language, only the error context has the text.
        let query = spi_query(context)?;
        let parsed = parse(&query);
        let is_ours = |raw: &&*mut pg_sys::RawStmt| match parsed.len() {
            1 => (*(***raw).stmt).type_ == (*tree).type_,
            _ => pg_sys::equal((***raw).stmt.cast(), tree.cast()),
        };
        let raw = &**parsed.iter().find(is_ours)?;
        slice(&query, raw.stmt_location, raw.stmt_len)
    }
}

/// The query that SPI is running, if `context` is SPI's entry on the stack of error contexts.
///
/// Given an error with a position, SPI's callback puts its query in the error's `internalquery` and adds no line of
/// context. So this begins such an error, shows it to the callback, and discards it without raising it. The callbacks of
/// SQL functions and extension scripts fill that field too, with other text, but they do add a line.
///
/// # Safety
/// `context` must be on the stack of error contexts, and no error may be under way.
unsafe fn spi_query(context: &pg_sys::ErrorContextCallback) -> Option<CString> {
    unsafe extern "C-unwind" {
        fn errstart(level: c_int, domain: *const c_char) -> bool;
        fn errposition(position: c_int) -> c_int;
    }
    let callback = context.callback?;
    let argument = context.arg;
    // SAFETY: `errstart` always begins an error of this level, which is the state that a callback expects, and only
    // `errfinish` would raise it. The closure owns nothing, so a real error may jump over it. The copy is in the caller's
    // memory context, and outlives the flush.
    unsafe {
        pg_sys::ffi::pg_guard_ffi_boundary(|| {
            errstart(PgLogLevel::ERROR as c_int, std::ptr::null());
            errposition(1);
            callback(argument);
        });
        let error = pg_sys::CopyErrorData();
        pg_sys::FlushErrorState();
        let is_from_spi = (*error).context.is_null() && !(*error).internalquery.is_null();
        let query = is_from_spi.then(|| CStr::from_ptr((*error).internalquery).to_owned());
        pg_sys::FreeErrorData(error);
        query
    }
}

/// The statements of `query`. It has none if it is an expression of PL/pgSQL, which SPI runs too.
fn parse(query: &CStr) -> Vec<*mut pg_sys::RawStmt> {
    // SAFETY: the parser gives a list of `RawStmt`. It takes no lock, so its error needs no rollback.
    let parse = || unsafe { pg::pointers(pg_sys::raw_parser(query.as_ptr(), pg_sys::RawParseMode::RAW_PARSE_DEFAULT)) };
    PgTryBuilder::new(parse).catch_when(PgSqlErrorCode::ERRCODE_SYNTAX_ERROR, |_| Vec::new()).execute()
}
