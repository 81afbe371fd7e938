//! Names, and how PostgreSQL quotes them.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// How a sink's SQL quotes names and text.
#[derive(Clone, Copy)]
pub struct Quoting {
    pub name: fn(&str) -> String,
    pub text: fn(&str) -> String,
}

/// The longest identifier that PostgreSQL keeps, in bytes.
pub const MAX_NAME: usize = 63;

/// The words that `quote_ident` quotes, in PostgreSQL 14 to 18.
const KEYWORDS: &str = "all analyse analyze and any array as asc asymmetric authorization between bigint binary bit \
    boolean both case cast char character check coalesce collate collation column concurrently constraint create \
    cross current_catalog current_date current_role current_schema current_time current_timestamp current_user dec \
    decimal default deferrable desc distinct do else end except exists extract false fetch float for foreign freeze \
    from full grant greatest group grouping having ilike in initially inner inout int integer intersect interval into \
    is isnull join json json_array json_arrayagg json_exists json_object json_objectagg json_query json_scalar \
    json_serialize json_table json_value lateral leading least left like limit localtime localtimestamp merge_action \
    national natural nchar none normalize not notnull null nullif numeric offset on only or order out outer overlaps \
    overlay placing position precision primary real references returning right row select session_user setof similar \
    smallint some substring symmetric system_user table tablesample then time timestamp to trailing treat trim true \
    union unique user using values varchar variadic verbose when where window with xmlattributes xmlconcat xmlelement \
    xmlexists xmlforest xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable";

/// `name` as an SQL identifier, quoted only if it must be.
pub fn ident(name: &str) -> Cow<'_, str> {
    static RESERVED: LazyLock<HashSet<&str>> = LazyLock::new(|| KEYWORDS.split(' ').collect());
    let plain = name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'_')
        && !RESERVED.contains(name);
    if plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")).into() }
}

/// `text` as an SQL literal, whatever `standard_conforming_strings` says.
pub fn literal(text: &str) -> String {
    let quoted = text.replace('\'', "''");
    if text.contains('\\') { format!("E'{}'", quoted.replace('\\', "\\\\")) } else { format!("'{quoted}'") }
}

/// `text` between dollar quotes that it doesn't contain.
pub fn dollar_quoted(text: &str) -> String {
    let mut quote = String::from("$$");
    while text.contains(&quote) {
        quote.insert(1, '_');
    }
    format!("{quote} {text} {quote}")
}

/// Whether SQL that the server has printed may use the column `name`.
pub fn mentions(sql: &str, name: &str) -> bool {
    let name = ident(name);
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    sql.match_indices(&*name)
        .any(|(at, _)| !sql[..at].ends_with(is_word) && !sql[at + name.len()..].starts_with(is_word))
}

/// The items, with `separator` between them.
pub fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// The first few of some items, and how many more there are.
pub fn some_of<T: fmt::Display>(items: &[T]) -> String {
    const MOST: usize = 5;
    let shown = list(items.iter().take(MOST), ", ");
    if items.len() > MOST { format!("{shown} and {} more", items.len() - MOST) } else { shown }
}

pub(crate) fn cut(name: &str, bytes: usize) -> &str {
    &name[..name.floor_char_boundary(bytes)]
}

/// `name` without the suffix of one of its [`versions`], or of a name that it was [set aside](before) under.
fn unversioned(name: &str) -> &str {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_numbered = stem.len() < name.len();
    stem.strip_suffix("_v").or(stem.strip_suffix("_before_")).filter(|_| is_numbered).unwrap_or(name)
}

/// The name under which a change sets a column or a table aside.
pub fn before(name: &str, change: i64) -> String {
    let suffix = format!("_before_{change}");
    format!("{}{suffix}", cut(name, MAX_NAME - suffix.len()))
}

/// Whether `aside` is the name that some change gives to `name` when it sets that aside.
pub(crate) fn is_set_aside_as(name: &str, aside: &str) -> bool {
    let change = aside.rsplit_once("_before_").and_then(|(_, change)| change.parse().ok());
    change.is_some_and(|change| before(name, change) == aside)
}

/// `name_v2`, `name_v3` and so on, each short enough to be an identifier.
pub fn versions(name: &str) -> impl Iterator<Item = String> + use<> {
    let name = name.to_owned();
    (2_u32..).map(move |number| {
        let suffix = format!("_v{number}");
        format!("{}{suffix}", cut(&name, MAX_NAME - suffix.len()))
    })
}

/// The name of a table or type, with its schema. It displays as SQL.
///
/// At a sink without schemas a name is *flat*: it displays bare, and letter case doesn't count in it or in its columns.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Name {
    pub schema: String,
    pub name: String,
}

impl Name {
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }

    pub fn flat(name: impl Into<String>) -> Self {
        Self::new("", name)
    }

    pub fn has_schema(&self) -> bool {
        !self.schema.is_empty()
    }

    fn folded(&self) -> (&str, Cow<'_, str>) {
        let folds = !self.has_schema() && self.name.bytes().any(|b| b.is_ascii_uppercase());
        (&self.schema, if folds { self.name.to_ascii_lowercase().into() } else { self.name.as_str().into() })
    }

    /// A text that is the same for equal names.
    pub fn key(&self) -> String {
        if self.has_schema() { self.to_string() } else { self.name.to_ascii_lowercase() }
    }

    /// The name under which a change sets this table aside.
    #[must_use]
    pub fn before(&self, change: i64) -> Self {
        Self::new(self.schema.clone(), before(&self.name, change))
    }

    /// Whether two names mean one column of this table.
    pub fn same_column(&self, one: &str, other: &str) -> bool {
        if self.has_schema() { one == other } else { one.eq_ignore_ascii_case(other) }
    }

    /// What this name has in common with its [`versions`], and with those that it is [set aside](before) under.
    pub fn family(&self) -> Self {
        let (schema, name) = self.folded();
        let mut stem = &*name;
        while unversioned(stem) != stem {
            stem = unversioned(stem);
        }
        Self::new(schema, cut(stem, MAX_NAME - "_before_999999999999".len()))
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.folded() == other.folded()
    }
}

impl Eq for Name {}

impl Ord for Name {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.folded().cmp(&other.folded())
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl std::hash::Hash for Name {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.folded().hash(state);
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.has_schema() {
            return f.write_str(&self.name);
        }
        write!(f, "{}.{}", ident(&self.schema), ident(&self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_only_what_needs_it() {
        let quoted = ["plain_1", "order", "Mixed", "a\"b", "1st", "é", ""].map(|name| ident(name).into_owned());
        assert_eq!(quoted, ["plain_1", "\"order\"", "\"Mixed\"", "\"a\"\"b\"", "\"1st\"", "\"é\"", "\"\""]);
        assert_eq!([literal("it's"), literal("a\\'")], ["'it''s'", "E'a\\\\'''"]);
    }

    #[test]
    fn versions_fit_and_stay_in_the_family() {
        for name in ["orders".to_owned(), "orders_v2".to_owned(), "é".repeat(31)] {
            for version in versions(&name).take(120).chain([before(&name, 7), before(&name, 12_345_678_901)]) {
                assert!(version.len() <= MAX_NAME);
                assert_eq!(Name::new("s", version).family(), Name::new("s", name.clone()).family());
            }
        }
    }
}
