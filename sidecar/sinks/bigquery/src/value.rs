//! A value's way in and out. It travels as text, and SQL casts that to its column's type.

use std::borrow::Cow;
use std::cmp::Ordering;

pub use datasync_schema::dialect::bigquery::literal;
use datasync_schema::list;
use datasync_schema::native::{Native, Value};

/// The type that holds a scalar, without its parameters.
pub fn type_name(native: &Native) -> &'static str {
    match native {
        Native::Bool => "BOOL",
        Native::Int64 => "INT64",
        Native::Float32 | Native::Float64 => "FLOAT64",
        Native::Decimal { whole: ..=29, scale: ..=9, .. } => "NUMERIC",
        Native::Decimal { .. } => "BIGNUMERIC",
        Native::Bytes(_) => "BYTES",
        Native::Date => "DATE",
        Native::Time => "TIME",
        Native::Datetime => "DATETIME",
        Native::Timestamp => "TIMESTAMP",
        Native::Json => "JSON",
        Native::String(_) | Native::Uuid | Native::Array { .. } | Native::Other => "STRING",
    }
}

pub fn text(value: Value<'_>) -> Option<Cow<'_, str>> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(value) => value.to_string().into(),
        Value::Int(value) => value.to_string().into(),
        Value::Float(value) => format!("{value:e}").into(),
        Value::Text(text) => text,
        Value::Array(values) => serde_json::Value::from_iter(values.into_iter().map(text)).to_string().into(),
    })
}

/// The same, but equal for values that BigQuery takes to be.
pub fn key_text(value: Value<'_>) -> Option<Cow<'_, str>> {
    text(if value == Value::Float(0.0) { Value::Float(0.0) } else { value })
}

/// The SQL that undoes [`text`].
pub fn cast(native: &Native, text: &str) -> String {
    match native {
        Native::String(_) => text.into(),
        Native::Bytes(_) => format!("FROM_BASE64({text})"),
        // Its numbers are known to survive, and the exact mode refuses some that do.
        Native::Json => format!("PARSE_JSON({text}, wide_number_mode => 'round')"),
        Native::Array { element, .. } => format!(
            "ARRAY(SELECT {} FROM UNNEST(JSON_VALUE_ARRAY({text})) AS e WITH OFFSET AS e_offset ORDER BY e_offset)",
            cast(element, "e")
        ),
        _ => format!("CAST({text} AS {})", type_name(native)),
    }
}

/// Expressions that are all equal just if two keys are, and that order keys. NaN is not equal to itself.
pub fn terms(native: &Native, value: &str) -> Vec<String> {
    match native {
        Native::Float64 => vec![format!("IS_NAN({value})"), format!("IF(IS_NAN({value}), 0, {value})")],
        _ => vec![value.into()],
    }
}

pub fn equal(native: &Native, one: &str, other: &str) -> String {
    let pairs = terms(native, one).into_iter().zip(terms(native, other));
    list(pairs.map(|(one, other)| format!("{one} = {other}")), " AND ")
}

pub fn distinct(native: &Native, one: &str, other: &str) -> String {
    match native {
        Native::Array { .. } => format!("TO_JSON_STRING({one}) != TO_JSON_STRING({other})"),
        _ => format!("({} IS DISTINCT FROM {})", comparable(native, one), comparable(native, other)),
    }
}

/// `value` as one that has an equality. The text of JSON would make its `null` and NULL the same.
pub fn comparable(native: &Native, value: &str) -> String {
    if *native == Native::Json { format!("IF({value} IS NULL, NULL, TO_JSON_STRING({value}))") } else { value.into() }
}

/// How BigQuery orders the [`text`]s of a type that tables can be clustered by.
pub fn order(native: &Native) -> Option<fn(&str, &str) -> Ordering> {
    match native {
        Native::Int64 | Native::Decimal { .. } => Some(order_decimals),
        Native::Bool | Native::String(_) | Native::Date | Native::Datetime => Some(str::cmp),
        Native::Timestamp => Some(|one, other| one.trim_end_matches('Z').cmp(other.trim_end_matches('Z'))),
        _ => None,
    }
}

fn order_decimals(one: &str, other: &str) -> Ordering {
    let whole = |text: &str| text.find('.').unwrap_or(text.len());
    match (one.strip_prefix('-'), other.strip_prefix('-')) {
        (None, None) => (whole(one), one).cmp(&(whole(other), other)),
        (Some(one), Some(other)) => order_decimals(other, one),
        (one, other) => other.is_some().cmp(&one.is_some()),
    }
}

/// How to select a column for [`parse`]. A timestamp would come as a float.
pub fn selected(native: &Native, column: &str) -> String {
    if *native == Native::Timestamp { format!("DATETIME({column}, 'UTC')") } else { column.into() }
}

pub fn parse<'a>(native: &Native, text: &'a str) -> Option<Value<'a>> {
    Some(match native {
        Native::Bool => Value::Bool(text.parse().ok()?),
        Native::Int64 => Value::Int(text.parse().ok()?),
        Native::Float64 => Value::Float(text.parse().ok()?),
        _ => Value::Text(text.into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_are_ordered_as_their_values() {
        let decimals = ["-10", "-9.5", "-9", "-0.01", "0", "0.01", "0.1", "9", "9.05", "10"];
        let times =
            ["2024-01-01T00:00:00Z", "2024-01-01T00:00:00.05Z", "2024-01-01T00:00:00.5Z", "2024-01-01T00:00:01Z"];
        for (native, texts) in [(Native::Int64, &decimals[..]), (Native::Timestamp, &times)] {
            for (index, one) in texts.iter().enumerate() {
                for (other_index, other) in texts.iter().enumerate() {
                    assert_eq!(order(&native).unwrap()(one, other), index.cmp(&other_index), "{one} {other}");
                }
            }
        }
    }

    #[test]
    fn nothing_ends_a_literal_early() {
        assert_eq!([literal("a-1"), literal("'\\\n")], ["'a-1'", r"'\U00000027\U0000005c\U0000000a'"]);
    }
}
