//! SQL that walks a PostgreSQL table in the order of its key.

use crate::name::{ident, list, literal};
use crate::types::{Form, Type};

/// A key's columns, by name and type.
pub struct Keyset<'a>(pub Vec<(&'a str, &'a Type)>);

impl Keyset<'_> {
    /// The columns, for `ORDER BY`. They are qualified with `t`, the table's alias.
    pub fn order(&self) -> String {
        list(self.columns(), ", ")
    }

    fn columns(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(name, _)| format!("t.{}", ident(name)))
    }

    /// The key as a `text[]` of what the types' output functions give, which a cast to text may not.
    pub fn texts(&self) -> String {
        format!("ARRAY[{}]", list(self.columns().map(|column| format!("pg_catalog.format('%s', {column})")), ", "))
    }

    /// The condition that the key is after `values`.
    pub fn after(&self, values: &[String]) -> String {
        self.compare(values, ">", ">", ">=")
    }

    /// The condition that the key is `values` or before.
    pub fn through(&self, values: &[String]) -> String {
        self.compare(values, "<=", "<", "<=")
    }

    fn compare(&self, values: &[String], last: &str, strict: &str, loose: &str) -> String {
        let sides = self.0.iter().zip(self.columns()).zip(values);
        let sides: Vec<_> = sides
            .map(|(((_, ty), column), value)| (*ty, column, format!("{}::{}", literal(value), ty.base().bare)))
            .collect();
        if sides.iter().all(|(ty, ..)| !matches!(ty.base().form, Form::Extension(_))) {
            let columns = list(sides.iter().map(|(ty, column, _)| ty.operand(column)), ", ");
            return format!(
                "({columns}) OPERATOR(pg_catalog.{last}) ({})",
                list(sides.iter().map(|(.., value)| value), ", ")
            );
        }
        // A row comparison has one operator name for all columns, and an extension's operators are in its own schema.
        let test = |(ty, column, value): &(&Type, String, String), operator| ty.compare(column, operator, value);
        let Some((innermost, outer)) = sides.split_last() else { return "true".into() };
        outer.iter().rev().fold(test(innermost, last), |rest, side| {
            format!("{} AND ({} OR ({rest}))", test(side, loose), test(side, strict))
        })
    }

    /// The condition that the key equals the text columns `k0`, `k1` and so on of `alias`.
    pub fn equals(&self, alias: &str) -> String {
        let sides = self.0.iter().zip(self.columns()).enumerate();
        list(
            sides.map(|(n, ((_, ty), column))| ty.compare(&column, "=", &format!("{alias}.k{n}::{}", ty.base().bare))),
            " AND ",
        )
    }
}
