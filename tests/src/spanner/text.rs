//! Spanner's values as text that PostgreSQL takes. It shares nothing with the sink's own conversion.

use prost_types::Value;
use prost_types::value::Kind;

use super::grpc::Type;

const TIMESTAMP: i32 = 4;
const BYTES: i32 = 7;

pub(super) fn text(ty: &Type, value: &Value) -> Option<String> {
    Some(match (value.kind.as_ref()?, ty.code) {
        (Kind::NullValue(_), _) => return None,
        (Kind::BoolValue(value), _) => if *value { "t" } else { "f" }.to_owned(),
        (Kind::NumberValue(number), _) if *number == 0.0 || (1e-4..1e15).contains(&number.abs()) => number.to_string(),
        (Kind::NumberValue(number), _) => format!("{number:e}"),
        (Kind::StringValue(base64), BYTES) => {
            let bytes = openssl::base64::decode_block(base64).expect("bytes come in base64");
            format!("\\x{}", hex::encode(bytes))
        }
        (Kind::StringValue(instant), TIMESTAMP) => instant.replace('T', " ").replace('Z', "+00"),
        (Kind::StringValue(text), _) => text.clone(),
        (Kind::ListValue(list), _) => {
            let quoted = |element| match text(ty.element.as_ref().expect("an array's type"), element) {
                Some(text) => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
                None => "NULL".to_owned(),
            };
            format!("{{{}}}", list.values.iter().map(quoted).collect::<Vec<_>>().join(","))
        }
        (Kind::StructValue(_), _) => panic!("Spanner gives no objects"),
    })
}
