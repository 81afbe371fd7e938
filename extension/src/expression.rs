//! Checks the SQL that people hand to a sync, so that the sidecar never gets anything but an expression over one row.
//!
//! What is stored is the server's own rendering of the parsed expression, which means the same in any session.

use std::collections::HashMap;

use datasync_schema::{ColumnId, Expression, Input, Shape, Type};
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, NodeTag};

use crate::pg::report::Report;
use crate::pg::scan::Latest;
use crate::pg::{self, spi, text};
use crate::{caller, drift, identity, live, seal};

const MAX_LENGTH: usize = 1 << 20;
const LOCK: pg_sys::LOCKMODE = pg_sys::AccessShareLock as _;

/// An argument that holds SQL, with a hint for writing it.
#[derive(Clone, Copy)]
struct Argument(&'static str, &'static str);

const CONDITION: Argument =
    Argument("where_clause", "Write one condition on the table's own columns, such as: id > 1000 AND region = 'eu'");
const EXPRESSION: Argument =
    Argument("expression", "Write one immutable expression over the table's own columns, such as: lower(email)");

impl Argument {
    fn refuse(self, problem: &str) -> ! {
        let message = format!("{} {problem}", self.0);
        Report::new(PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE, message).hint(self.1).error()
    }

    /// Parses `sql` over a table, which stays locked until the transaction ends.
    fn parse(self, relid: u32, sql: &str) -> Parsed {
        if sql.len() > MAX_LENGTH {
            self.refuse("is longer than 1 MiB");
        }
        let query = text::to_c(&format!("SELECT WHERE {sql}"));
        // SAFETY: the parser gives a list of `RawStmt`, and the rest is how the server itself reads a policy's
        // condition: a parse state with the open table as its only range entry.
        unsafe {
            let mode = pg_sys::RawParseMode::RAW_PARSE_DEFAULT;
            let select = match pg::pointers::<pg_sys::RawStmt>(pg_sys::raw_parser(query.as_ptr(), mode))[..] {
                [only] => pg::downcast::<pg_sys::SelectStmt>((*only).stmt, NodeTag::T_SelectStmt),
                _ => None,
            };
            let is_bare = |select: &&pg_sys::SelectStmt| {
                [select.groupClause, select.windowClause, select.sortClause, select.lockingClause]
                    .iter()
                    .all(|list| list.is_null())
                    && [select.havingClause, select.limitCount, select.limitOffset].iter().all(|node| node.is_null())
                    && !select.whereClause.is_null()
            };
            let Some(select) = select.filter(is_bare) else { self.refuse("must be a single expression") };

            let table = pg_sys::table_open(relid.into(), LOCK);
            let state = pg_sys::make_parsestate(std::ptr::null_mut());
            let entry = pg_sys::addRangeTableEntryForRelation(state, table, LOCK, std::ptr::null_mut(), false, false);
            pg_sys::addNSItemToQuery(state, entry, false, true, true);
            let mut node = pg_sys::transformExpr(state, select.whereClause, pg_sys::ParseExprKind::EXPR_KIND_WHERE);
            if (*state).p_hasSubLinks {
                self.refuse("cannot have a subquery");
            } else if self.0 == CONDITION.0 {
                node = pg_sys::coerce_to_boolean(state, node, c"where_clause".as_ptr());
            } else if pg_sys::exprType(node) == pg_sys::UNKNOWNOID {
                node = pg_sys::coerce_to_specific_type(state, node, pg_sys::TEXTOID, c"expression".as_ptr());
            }
            pg_sys::assign_expr_collations(state, node);
            Parsed { table, entry: (*entry).p_rte, node }
        }
    }
}

/// An expression whose variables are those of an open table.
struct Parsed {
    table: pg_sys::Relation,
    entry: *mut pg_sys::RangeTblEntry,
    node: *mut pg_sys::Node,
}

impl Parsed {
    fn sql(&self) -> String {
        // SAFETY: the table is open, and the node's variables are its columns.
        unsafe {
            let relid = (*self.table).rd_id;
            let context = pg_sys::deparse_context_for(pg_sys::get_rel_name(relid), relid);
            pg::with_plain_output(|| text::from_c(pg_sys::deparse_expression(self.node, context, false, false)))
                .unwrap_or_default()
        }
    }

    /// The server's printout of the parsed expression.
    fn tree(&self) -> String {
        // SAFETY: the node is an expression.
        unsafe { text::from_c(pg_sys::nodeToString(self.node.cast())) }.unwrap_or_default()
    }

    /// The numbers of the columns that it reads. Zero stands for the whole row, and less for a system column.
    fn attnums(&self) -> Vec<i16> {
        let mut set = std::ptr::null_mut();
        let mut bit = -1;
        let mut attnums = Vec::new();
        // SAFETY: the node is an expression, and a set may be null.
        unsafe {
            pg_sys::pull_varattnos(self.node, 1, &raw mut set);
            loop {
                bit = pg_sys::bms_next_member(set, bit);
                if bit < 0 {
                    return attnums;
                }
                attnums.push((bit + pg_sys::FirstLowInvalidHeapAttributeNumber) as i16);
            }
        }
    }

    /// `None` if it reads more than ordinary columns.
    fn expression(&self, ty: (u32, i32), role: u32, owner_of: u32) -> Option<Expression> {
        const INPUTS: &str = "
            SELECT coalesce(json_agg(json_build_object(
                'number', attnum, 'name', attname, 'ty', ARRAY[atttypid::int8, atttypmod],
                'collation', nullif(attcollation, 0)::regcollation::text) ORDER BY attnum), '[]')
            FROM pg_attribute WHERE attrelid = $1::oid AND attnum > 0 AND to_jsonb(attnum) <@ $2::jsonb";
        // SAFETY: the table is open.
        let relid = u32::from(unsafe { (*self.table).rd_id });
        let attnums = self.attnums();
        let json = pg::with_plain_output(|| spi::read(INPUTS, &[&relid.to_string(), &text::to_json(&attnums)]))?;
        let inputs: Vec<Input> = text::from_json(&json);
        let is_plain = inputs.len() == attnums.len();
        let drifts = Some(drift::is_possible(&self.tree()));
        let mut expression = is_plain.then(|| Expression {
            sql: self.sql(),
            inputs,
            ty,
            role,
            owner_of,
            seal: String::new(),
            drifts,
        })?;
        seal::apply(&mut expression);
        Some(expression)
    }

    /// Puts their own expressions in the place of these generated columns, which the stream lacks.
    fn expand(&mut self, generated: impl Iterator<Item = i16>) {
        // SAFETY: a generated column's default is its expression, with the same variables as the node's.
        unsafe {
            let mut targets = std::ptr::null_mut();
            for attnum in generated {
                let expression = pg_sys::build_column_default(self.table, attnum.into());
                let target = pg_sys::makeTargetEntry(expression.cast(), attnum, std::ptr::null_mut(), false);
                targets = pg_sys::lappend(targets, target.cast());
            }
            self.node = pg::version::replace_columns(self.node, self.entry, targets);
        }
    }

    fn close(self) {
        // SAFETY: the table is open, and isn't used again.
        unsafe { pg_sys::table_close(self.table, pg_sys::NoLock as _) };
    }
}

/// A backfill's `where_clause`, written out in full.
pub fn condition(relid: u32, clause: &str) -> String {
    let parsed = caller::as_caller(|| CONDITION.parse(relid, clause));
    // SAFETY: the node is an expression.
    if unsafe { pg_sys::contain_volatile_functions(parsed.node) } {
        CONDITION.refuse("cannot call a volatile function");
    }
    spi::read("SELECT datasync._check_condition($1)", &[&parsed.tree()]);
    let sql = parsed.sql();
    parsed.close();
    sql
}

/// A derived column's type and expression, which runs as the caller.
pub fn derivation(relid: u32, sql: &str) -> (Type, Expression) {
    let mut parsed = caller::as_caller(|| EXPRESSION.parse(relid, sql));
    // SAFETY: the node is an expression, and the rest only reads the catalogs.
    let (ty, typmod) = unsafe {
        let ty = pg_sys::exprType(parsed.node);
        let typmod = pg_sys::exprTypmod(parsed.node);
        if pg_sys::get_typtype(ty) as u8 == pg_sys::TYPTYPE_PSEUDO {
            EXPRESSION.refuse("has a pseudo-type, such as record, which no column can have");
        }
        (u32::from(ty), typmod)
    };
    // SAFETY: as above. Planning computes constants, and so runs the author's functions.
    let is_mutable =
        caller::as_caller(|| unsafe { pg_sys::contain_mutable_functions_after_planning(parsed.node.cast()) });
    if is_mutable {
        EXPRESSION.refuse("is not immutable: it calls a volatile or stable function");
    } else if parsed.attnums().iter().any(|&attnum| attnum <= 0) {
        EXPRESSION.refuse("cannot read a system column or the whole row");
    }
    let columns = live::tables([relid]).into_values().flat_map(|table| table.shape.columns);
    let inputs: Vec<_> =
        columns.filter(|column| column.generated && parsed.attnums().contains(&column.id.into())).collect();
    if let Some(column) = inputs.iter().find(|it| generated(relid, it.id).is_some_and(|it| it.may_drift())) {
        // Its expression would stand in for it.
        EXPRESSION.refuse(&format!(
            "cannot read generated column {}, whose stored values may differ from what its expression gives now",
            column.name
        ));
    }
    parsed.expand(inputs.iter().map(|column| column.id.into()));
    let expression = parsed
        .expression((ty, typmod), caller::role(), 0)
        .unwrap_or_else(|| EXPRESSION.refuse("cannot read a system column"));
    parsed.close();
    (live::ty(ty, typmod), expression)
}

/// The expression of a generated column, which runs as the table's owner. The table must be locked.
pub fn generated(relid: u32, column: ColumnId) -> Option<Expression> {
    let ColumnId::Attnum(attnum) = column else { return None };
    let mut ty = pg_sys::InvalidOid;
    let mut typmod = -1;
    let mut collation = pg_sys::InvalidOid;
    // SAFETY: the caller holds a lock, and a generated column's default is its expression.
    let (parsed, owner) = unsafe {
        let table = pg_sys::table_open(relid.into(), pg_sys::NoLock as _);
        let node = pg_sys::build_column_default(table, attnum.into());
        pg_sys::get_atttypetypmodcoll(relid.into(), attnum, &raw mut ty, &raw mut typmod, &raw mut collation);
        (Parsed { table, entry: std::ptr::null_mut(), node }, (*(*table).rd_rel).relowner)
    };
    let expression =
        (!parsed.node.is_null()).then(|| parsed.expression((ty.into(), typmod), owner.into(), relid)).flatten();
    parsed.close();
    expression
}

/// Gives a shape all its expressions, for a person's own call, which may wait for the lock that this takes.
pub fn add_all(latest: &Latest, shape: &mut Shape) {
    if shape.columns.iter().any(|column| column.generated) {
        pg::lock(shape.oid);
    }
    identity::require(latest, shape);
    add_expressions(shape, None);
}

/// Runs a query with one parameter as `role`.
pub fn evaluate(role: u32, query: &str, parameter: &str, search_path: &str) -> Option<String> {
    let run = || pg::with_settings(&[(c"search_path", &text::to_c(search_path))], || spi::read(query, &[parameter]));
    caller::as_role(role, || pg::with_stream_output(run))
}

/// Gives each generated column its expression and each partition its constraint. Reading one takes a lock, so those in
/// `known` stand in as far as they still hold.
pub fn add_expressions(shape: &mut Shape, known: Option<&Shape>) {
    let relid = shape.oid;
    for column in shape.columns.iter_mut().filter(|column| column.generated) {
        let old = || known.filter(|known| known.oid == relid)?.column(column.id)?.expression.clone();
        column.expression = pg::if_unlocked(relid, || generated(relid, column.id)).unwrap_or_else(old);
    }
    let names = |shape: &Shape| shape.columns.iter().map(|column| (column.id, column.name.clone())).collect();
    let renamed = |known: &&Shape| {
        let (old, new): (HashMap<_, _>, HashMap<_, _>) = (names(known), names(shape));
        old.iter().any(|(column_id, name)| new.get(column_id).is_some_and(|now| now != name))
    };
    let known = known.filter(|known| !renamed(known));
    pg::with_plain_output(|| {
        for leaf in shape.leaves.iter_mut().flatten() {
            let old = known.and_then(|known| known.leaf(leaf.oid)).filter(|_| !leaf.default);
            let old = old.and_then(|old| old.constraint.clone());
            leaf.constraint = old.or_else(|| pg::if_unlocked(leaf.oid, || constraint(leaf.oid)));
        }
    });
}

fn constraint(leaf: u32) -> String {
    // SAFETY: the function takes an OID and gives `text` or null.
    let found = unsafe {
        pgrx::direct_function_call_as_datum(pg_sys::pg_get_partition_constraintdef, &[Some(leaf.into())])
            .map(|datum| text::from_datum(datum))
    };
    // It keeps a lock of its own, which would hold up other people's DDL until this transaction ends.
    found.inspect(|_| pg::unlock(leaf)).unwrap_or_else(|| "true".into())
}
