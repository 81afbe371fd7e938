//! Feeds damaged input to each parser that is our own. It may refuse, but never panics, nor allocates out of proportion.
//!
//! `FUZZ_CASES` sets how many inputs each parser gets. They are the same each time.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use datasync_conninfo::Conninfo;
use datasync_schema::address::Address;
use datasync_schema::copy::{self, Format};
use datasync_schema::native::{Native, Value, decode, encode};
use datasync_schema::{Form, Type, oid};
use datasync_source::Snapshot;
use datasync_source::pgoutput::Message;
use fastrand::Rng;

const TELLING: &[u8] = b"\0\x01\x7f\x80\xff\xc3\xa9\\\"'{},.:/@?&=%[]-+ \t\n09eNtnuTZ";

fn damage(rng: &mut Rng, bytes: &mut Vec<u8>, other: &[u8]) {
    let (from, byte) =
        (rng.usize(..=bytes.len()), if rng.bool() { rng.u8(..) } else { TELLING[rng.usize(..TELLING.len())] });
    let span = from..(from + rng.usize(..5)).min(bytes.len());
    let put = match rng.u8(..6) {
        0 => return bytes.truncate(from),
        1 => Vec::new(),
        2 => vec![byte],
        3 => vec![byte; span.len()],
        4 => other[rng.usize(..=other.len())..].to_vec(),
        _ => bytes[span.clone()].repeat(1 << rng.u8(..8)),
    };
    bytes.splice(span, put);
}

/// `parse` says whether it took the input. It must take each sample, and be seen to take some damaged ones too.
fn fuzz(samples: &[&[u8]], parse: impl Fn(&[u8]) -> bool) {
    let cases = std::env::var("FUZZ_CASES").map_or(10_000, |cases| cases.parse().expect("FUZZ_CASES is a number"));
    samples.iter().for_each(|sample| assert!(parse(sample), "{}", sample.escape_ascii()));
    let (mut rng, mut taken) = (Rng::with_seed(1), 0);
    for _ in 0..cases {
        let [mut input, other] = [(); 2].map(|()| samples[rng.usize(..samples.len())].to_vec());
        (0..rng.u8(1..5)).for_each(|_| damage(&mut rng, &mut input, &other));
        let mut outcome = Ok(false);
        let most = allocation_counter::measure(|| outcome = catch_unwind(AssertUnwindSafe(|| parse(&input)))).bytes_max;
        taken += u64::from(outcome.unwrap_or_else(|_| panic!("it panicked at {}", input.escape_ascii())));
        assert!(most <= 4096 + 200 * input.len() as u64, "it held {most} bytes for {}", input.escape_ascii());
    }
    assert!(taken > cases / 100, "the damage never gets past the first check");
}

fn fuzz_text(samples: &[&str], parse: impl Fn(&str) -> bool) {
    let samples: Vec<_> = samples.iter().map(|sample| sample.as_bytes()).collect();
    fuzz(&samples, |bytes| parse(&String::from_utf8_lossy(bytes)));
}

#[test]
fn pgoutput() {
    let samples: [&[u8]; 7] = [
        b"B\0\0\0\0\0\0\0\x05\0\0\0\0\0\x0f\x42\x40\0\0\0\x03",
        b"C\0\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0\x06\0\0\0\0\0\x0f\x42\x40",
        b"R\0\0\0\x07public\0book\0d\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff",
        b"I\0\0\0\x07N\0\x02t\0\0\0\x02hin",
        b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u",
        b"D\0\0\0\x07O\0\x01n",
        b"T\0\0\0\x02\0\0\0\0\x07\0\0\0\x08",
    ];
    fuzz(&samples, |bytes| match Message::decode(Bytes::copy_from_slice(bytes)) {
        Ok(Message::Insert { new: row, .. } | Message::Update { new: row, .. } | Message::Delete { old: row, .. }) => {
            assert_eq!(row.cells().count(), row.width());
            true
        }
        other => other.is_ok(),
    });
}

#[test]
fn copy_text() {
    fuzz(&[b"1\t\\N\ta\\tb\\\\\n2\t\t\\n\n"], |mut block| {
        let Some(line) = Format::Text.split(&mut block) else { return false };
        let (row, mut again) = (copy::parse_text(line, 3), Vec::new());
        copy::put_text(&row, &mut again);
        assert_eq!(copy::parse_text(&again, 3), row);
        true
    });
}

#[test]
fn copy_binary() {
    fuzz(&[b"\0\x03\0\0\0\x04\0\0\0\x07\xff\xff\xff\xff\0\0\0\x02hi"], |mut block| {
        let row = Format::Binary.split(&mut block).unwrap_or(block);
        [oid::INT2, oid::INT8, oid::UUID].into_iter().for_each(|ty| drop(copy::binary_key(row, &[(0, ty)])));
        copy::binary_key(row, &[(0, oid::INT4), (2, oid::TEXT)]).is_some()
    });
}

#[test]
fn connection_strings() {
    let samples = [
        r"host=a,b port=1,2 user='o\'b c' password=hunter sslmode=require",
        "postgresql://u:hunter@[::1]:5432,b/d%20e?sslmode=require&options=-c%20a%3Db",
        "shop",
    ];
    fuzz_text(&samples, |text| Conninfo::parse_or_dbname(text).inspect(|conninfo| drop(conninfo.redacted())).is_ok());
}

#[test]
fn google_addresses() {
    let samples = [
        "bigquery://my-project/sales?emulator=127.0.0.1:1",
        "spanner://projects/my-project/instances/main/databases/sales?emulator=127.0.0.1:1&emulator_admin=127.0.0.1:2",
    ];
    fuzz_text(&samples, |text| Address::parse(text).is_some_and(|address| address.is_ok()));
}

#[test]
fn snapshots() {
    fuzz_text(&["10:20:11,15"], |text| Snapshot::parse(text).map(|snapshot| snapshot.sees(u32::MAX)).is_some());
}

#[test]
fn values_and_arrays_of_them() {
    for (target, source, typmod, sample) in [
        (Native::Int64, oid::NUMERIC, -1, "-9007199254740993.00"),
        (Native::Decimal { whole: 29, scale: 9, nan: true }, oid::NUMERIC, (10 << 16) + 4 + 4, "-12.5000"),
        (Native::Float64, oid::FLOAT4, -1, "1.5e-07"),
        (Native::String(Some(9)), oid::BPCHAR, 12, "åß"),
        (Native::Bytes(Some(9)), oid::BYTEA, -1, r"\x00ff"),
        (Native::Date, oid::DATE, -1, "2030-01-10"),
        (Native::Time, oid::TIME, -1, "23:59:59.5"),
        (Native::Timestamp, oid::TIMESTAMPTZ, -1, "2030-01-10 00:00:10.25+00"),
        (Native::Json, oid::JSONB, -1, r#"{"a": [1, 0.5, "\"2"]}"#),
    ] {
        let source = Type::builtin(source, "it", typmod);
        let quoted = sample.replace('\\', r"\\").replace('"', "\\\"");
        let array = (
            Native::Array { element: Box::new(target.clone()), nulls: true },
            Type { form: Form::Array(Box::new(source.clone())), ..Type::builtin(1, "it[]", -1) },
            format!("{{\"{quoted}\",NULL}}"),
        );
        for (target, source, sample) in [(target, source, sample.to_owned()), array] {
            fuzz_text(&[&sample], |text| {
                // What a sink sends back is parsed too.
                decode(&target, &source, &Value::Text(text.into()));
                encode(&target, &source, Some(text)).inspect(|value| drop(decode(&target, &source, value))).is_ok()
            });
        }
    }
}
