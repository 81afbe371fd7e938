//! The identity columns of a database of the PostgreSQL dialect, which only its DDL shows.

use std::collections::BTreeSet;

/// A table's name and a column's.
type Columns = BTreeSet<(String, String)>;

#[derive(Default)]
pub struct Identities {
    /// The columns that might be ones, as of when the DDL was last read. Admin calls are too scarce for every description.
    pub candidates: Columns,
    pub found: Columns,
}

/// Spanner prints a table with a line for each column.
pub fn in_ddl(statements: &[String]) -> Columns {
    let name =
        |text: &str| text.split([' ', '(']).find(|word| !word.is_empty()).unwrap_or("").trim_matches('"').to_owned();
    let tables = statements.iter().filter_map(|statement| statement.strip_prefix("CREATE TABLE "));
    tables
        .flat_map(|table| {
            table.lines().filter(|line| line.contains(" AS IDENTITY")).map(move |line| (name(table), name(line)))
        })
        .collect()
}
