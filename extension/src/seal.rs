//! This database's mark on an expression that it has checked: a hash under a key that no dump has.

use datasync_schema::Expression;

use crate::pg::{self, spi, text};

pub fn of(expression: &Expression) -> String {
    const SQL: &str = "SELECT encode(sha256(textsend(key) || sha256(textsend(key || $1))), 'hex') FROM datasync.seal";
    let Expression { sql, inputs, ty, role, owner_of, seal: _, drifts: _ } = expression;
    let inputs: Vec<_> = inputs.iter().map(|input| (&input.name, input.ty, &input.collation)).collect();
    // `textsend` gives the client's encoding, which differs between sessions.
    let sealed: String = text::to_json(&(sql, inputs, ty, role, owner_of)).escape_default().collect();
    pg::with_plain_output(|| spi::read(SQL, &[&sealed])).expect("the first sync has made the key")
}
