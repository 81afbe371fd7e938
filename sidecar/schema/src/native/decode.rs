//! From a native value back to the text that the source prints for it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::encode::trim_zeros;
use super::{Native, Value, array};
use crate::types::{Type, oid};

/// Undoes [`encode`](super::encode), so that keys read at the target can be compared with streamed ones as text.
/// Only the zeros that end an unbounded `numeric` and the spacing of JSON aren't restored.
pub fn decode(target: &Native, source: &Type, value: &Value) -> Option<String> {
    let source = source.base();
    Some(match (value, target) {
        (Value::Null, _) => return None,
        (Value::Bool(value), _) => if *value { "t" } else { "f" }.to_owned(),
        (Value::Int(value), _) => scaled(&value.to_string(), source),
        (Value::Float(value), _) => float(*value, source.oid == oid::FLOAT4),
        (Value::Array(values), _) => {
            let element = if let Native::Array { element, .. } = target { element } else { target };
            let ours = source.parts().first().copied().unwrap_or(source);
            array::join(values.iter().map(|value| decode(element, ours, value)))
        }
        (Value::Text(text), Native::Decimal { .. }) if text != "NaN" => scaled(text, source),
        (Value::Text(text), Native::String(_)) if source.oid == oid::BPCHAR => {
            let padding = (source.length().unwrap_or(0).unsigned_abs() as usize).saturating_sub(text.chars().count());
            format!("{text}{}", " ".repeat(padding))
        }
        (Value::Text(text), Native::Bytes(_)) => {
            let bytes = BASE64_STANDARD.decode(&**text).unwrap_or_else(|_| text.as_bytes().to_vec());
            format!("\\x{}", hex::encode(bytes))
        }
        (Value::Text(text), Native::Time | Native::Datetime | Native::Timestamp) => {
            let zone = if source.oid == oid::TIMESTAMPTZ { "+00" } else { "" };
            trim_zeros(text.trim_end_matches('Z')).replacen('T', " ", 1) + zone
        }
        (Value::Text(text), _) => text.clone().into_owned(),
    })
}

/// A decimal with at least as many digits after its point as the source's type declares.
fn scaled(text: &str, source: &Type) -> String {
    let text = trim_zeros(text);
    let scale = source.precision().filter(|_| source.oid == oid::NUMERIC).map_or(0, |(_, scale)| scale.max(0) as usize);
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if scale == 0 { text.to_owned() } else { format!("{whole}.{fraction:0<scale$}") }
}

/// The shortest digits that read back the same, with an exponent where PostgreSQL writes one.
fn float(value: f64, is_real: bool) -> String {
    if !value.is_finite() {
        return value.to_string().replace("inf", "Infinity");
    }
    let real = value as f32;
    let (plain, scientific, limit) = match is_real && f64::from(real) == value {
        true => (real.to_string(), format!("{real:e}"), 6),
        false => (value.to_string(), format!("{value:e}"), 15),
    };
    match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) if !(-4..limit).contains(&power) => format!("{digits}e{power:+03}"),
        _ => plain,
    }
}
