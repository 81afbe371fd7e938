//! Shows that an expression is one that this database has checked, with the role that it may run as.
//!
//! The sidecar hands expressions back to be computed, as of its own position in the stream. Without a seal, its role
//! could have any SQL run as any other.

use datasync_schema::Expression;
use pgrx::PgSqlErrorCode;

use crate::pg::report::Report;
use crate::pg::{self, spi, text};

fn of(expression: &Expression) -> String {
    const SQL: &str = "SELECT encode(sha256(textsend(key) || sha256(textsend(key || $1))), 'hex') FROM datasync.seal";
    let Expression { sql, inputs, ty, role, owner_of, seal: _, drifts: _ } = expression;
    let inputs: Vec<_> = inputs.iter().map(|input| (&input.name, input.ty, &input.collation)).collect();
    // `textsend` gives the client's encoding, which differs between sessions.
    let sealed: String = text::to_json(&(sql, inputs, ty, role, owner_of)).escape_default().collect();
    pg::with_plain_output(|| spi::read(SQL, &[&sealed])).expect("the extension's script makes the key")
}

pub fn apply(expression: &mut Expression) {
    expression.seal = of(expression);
}

/// The query of a sealed expression.
pub fn query(expression: &Expression) -> String {
    if expression.seal != of(expression) {
        let message = "the expression of a computed column was not written by this database";
        Report::new(PgSqlErrorCode::ERRCODE_INSUFFICIENT_PRIVILEGE, message).error();
    }
    expression.query(type_name)
}

/// A type with its modifier, as SQL. One that has been dropped is read as text, and a domain as its base, since stored
/// values may break a constraint that came later.
pub fn type_name((oid, typmod): (u32, i32)) -> String {
    const SQL: &str = "
        WITH RECURSIVE under (oid, typmod) AS (
            SELECT $1::oid, $2::int UNION ALL SELECT typbasetype, typtypmod FROM under JOIN pg_type USING (oid) WHERE typtype = 'd')
        SELECT format_type(oid, typmod) FROM under JOIN pg_type USING (oid) WHERE typtype <> 'd'";
    pg::with_plain_output(|| spi::read(SQL, &[&oid.to_string(), &typmod.to_string()])).unwrap_or_else(|| "text".into())
}
