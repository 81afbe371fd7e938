//! From PostgreSQL's text, under the sidecar's session settings, to a native value that is exactly the same.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Native, Value, array};
use crate::types::{Type, oid};

/// The value, for a `target` that [takes](Native::takes) `source`; or why it doesn't fit, in words that don't repeat it.
pub fn encode<'a>(target: &Native, source: &Type, text: Option<&'a str>) -> Result<Value<'a>, String> {
    let source = source.base();
    let Some(text) = text else {
        return match target {
            Native::Array { nulls: false, .. } => Err("a NULL array would read as an empty one".into()),
            _ => Ok(Value::Null),
        };
    };
    let unreadable = || format!("it is no {}", source.sql);
    Ok(match target {
        Native::Bool => Value::Bool(text == "t"),
        Native::Int64 => Value::Int(trim_zeros(text).parse().map_err(|_| "it is no 64-bit integer")?),
        // A `real` is the number that it stores, not the decimal that it prints as, so widening it changes nothing.
        Native::Float32 | Native::Float64 if source.oid == oid::FLOAT4 => {
            Value::Float(text.parse::<f32>().map_err(|_| unreadable())?.into())
        }
        Native::Float32 | Native::Float64 => Value::Float(text.parse().map_err(|_| unreadable())?),
        Native::Decimal { nan: true, .. } if text == "NaN" => Value::Text(text.into()),
        Native::Decimal { whole, scale, .. } => Value::Text(decimal(text, *whole, *scale)?.into()),
        Native::String(most) => {
            // The padding of a `char` means nothing, and goes when it is widened.
            let text = if source.oid == oid::BPCHAR { text.trim_end_matches(' ') } else { text };
            if let Some(most) = most.filter(|&most| text.len() as u64 > most) {
                at_most(text.chars().count(), most, "characters")?;
            }
            Value::Text(text.into())
        }
        Native::Bytes(most) => {
            let hex = text.strip_prefix("\\x").ok_or_else(unreadable)?.as_bytes();
            at_most(hex.len() / 2, most.unwrap_or(u64::MAX), "bytes")?;
            Value::Text(BASE64_STANDARD.encode(hex::decode(hex).map_err(|_| unreadable())?).into())
        }
        Native::Time if text.starts_with("24") => return Err("it is past 23:59:59.999999".into()),
        Native::Date => Value::Text(in_our_era(text)?.into()),
        Native::Datetime | Native::Timestamp => {
            let zone = if *target == Native::Timestamp { "Z" } else { "" };
            let local = in_our_era(text)?;
            Value::Text((local.strip_suffix("+00").unwrap_or(local).replacen(' ', "T", 1) + zone).into())
        }
        Native::Json if source.is_array() => {
            let ours = source.parts().first().copied().ok_or_else(unreadable)?;
            let json = array::to_json(text, |element| json_element(ours, element))?;
            return encode(target, &Type::text(), Some(&json)).map(Value::into_owned);
        }
        Native::Json if !keeps_its_numbers(text) => return Err("it has a number that JSON would round".into()),
        Native::Time | Native::Json | Native::Uuid => Value::Text(text.into()),
        Native::Array { element, nulls } => {
            let ours = source.parts().first().copied().ok_or_else(unreadable)?;
            let one = |text: Option<String>| match encode(element, ours, text.as_deref()) {
                Ok(Value::Null) if !nulls => Err("the array has a NULL element".to_owned()),
                Ok(value) => Ok(value.into_owned()),
                Err(reason) => Err(format!("an element doesn't fit, as {reason}")),
            };
            Value::Array(array::split(text)?.into_iter().map(one).collect::<Result<_, _>>()?)
        }
        Native::Other => return Err("the column takes no value of its type".into()),
    })
}

impl Value<'_> {
    /// In JSON, where a float that isn't finite is a string.
    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Null => serde_json::Value::Null,
            Self::Bool(value) => (*value).into(),
            Self::Int(value) => (*value).into(),
            Self::Float(value) if value.is_finite() => (*value).into(),
            Self::Float(value) => value.to_string().replace("inf", "Infinity").into(),
            Self::Text(text) => text.clone().into(),
            Self::Array(values) => values.iter().map(Value::to_json).collect(),
        }
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(value),
            Self::Int(value) => Value::Int(value),
            Self::Float(value) => Value::Float(value),
            Self::Text(text) => Value::Text(Cow::Owned(text.into_owned())),
            Self::Array(values) => Value::Array(values.into_iter().map(Value::into_owned).collect()),
        }
    }
}

/// An element of an array as JSON: a number, a boolean or JSON as that, and all else as a string.
fn json_element(ty: &Type, text: &str) -> String {
    let string = |text: &str| serde_json::Value::from(text).to_string();
    let is_finite = text.ends_with(|c: char| c.is_ascii_digit());
    match ty.base().oid {
        oid::BOOL => (text == "t").to_string(),
        oid::INT2 | oid::INT4 | oid::INT8 | oid::OID | oid::NUMERIC if is_finite => trim_zeros(text).into(),
        // Without an exponent, as `jsonb` has it.
        oid::FLOAT4 | oid::FLOAT8 if is_finite => {
            text.parse::<f64>().map_or_else(|_| string(text), |it| it.to_string())
        }
        oid::JSONB => text.into(),
        oid::TIMESTAMP | oid::TIMESTAMPTZ if in_our_era(text).is_ok() => {
            string(&text.replacen(' ', "T", 1).replace("+00", "+00:00"))
        }
        oid::BPCHAR => string(text.trim_end_matches(' ')),
        _ => string(text),
    }
}

fn at_most(count: usize, most: u64, unit: &str) -> Result<(), String> {
    if count as u64 > most { Err(format!("it has {count} {unit}, and the column takes {most}")) } else { Ok(()) }
}

/// A decimal without the zeros that end its fraction.
pub(super) fn trim_zeros(decimal: &str) -> &str {
    if decimal.contains('.') { decimal.trim_end_matches('0').trim_end_matches('.') } else { decimal }
}

fn decimal(text: &str, whole: i32, scale: i32) -> Result<&str, String> {
    if !text.ends_with(|c: char| c.is_ascii_digit()) {
        return Err("it is not a finite number".into());
    }
    let text = trim_zeros(text);
    let (before, after) = text.split_once('.').unwrap_or((text, ""));
    at_most(before.trim_start_matches(['-', '0']).len(), whole.unsigned_abs().into(), "digits before the point")?;
    at_most(after.len(), scale.unsigned_abs().into(), "digits after the point")?;
    Ok(text)
}

fn in_our_era(text: &str) -> Result<&str, &'static str> {
    let is_in = text.as_bytes().get(4) == Some(&b'-') && !text.ends_with(" BC");
    if is_in { Ok(text) } else { Err("it is outside the years 1 to 9999") }
}

/// Whether each number of a `jsonb`, which prints no exponents, is a 64-bit integer or survives a double.
fn keeps_its_numbers(json: &str) -> bool {
    let mut in_string = false;
    let mut escaped = false;
    let parts = json.split(|character: char| {
        let was_in_string = in_string;
        match character {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' => in_string = !in_string,
            _ => {}
        }
        was_in_string || !matches!(character, '0'..='9' | '-' | '.')
    });
    parts.filter(|number| !number.is_empty()).all(|number| {
        number.parse::<i64>().is_ok()
            || number.parse::<u64>().is_ok()
            || number.parse::<f64>().is_ok_and(|double| double.to_string() == trim_zeros(number))
    })
}
