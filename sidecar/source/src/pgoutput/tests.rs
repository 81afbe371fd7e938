use std::time::Duration;

use datasync_schema::Cell;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

pub const RELATION: &[u8] = b"R\0\0\0\x07public\0book\0d\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff";
pub const UPDATE: &[u8] = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u";
pub const TRUNCATE: &[u8] = b"T\0\0\0\x02\0\0\0\0\x07\0\0\0\x08";
const DELETE: &[u8] = b"D\0\0\0\x07O\0\x01n";

pub fn begin(commit_lsn: u64) -> Vec<u8> {
    [&b"B"[..], &commit_lsn.to_be_bytes(), &1_000_000_i64.to_be_bytes(), &3_u32.to_be_bytes()].concat()
}

pub fn commit(commit_lsn: u64, end_lsn: u64) -> Vec<u8> {
    [&b"C\0"[..], &commit_lsn.to_be_bytes(), &end_lsn.to_be_bytes(), &1_000_000_i64.to_be_bytes()].concat()
}

pub fn insert(relation: u32) -> Vec<u8> {
    [&b"I"[..], &relation.to_be_bytes(), b"N\0\x01t\0\0\0\x02hi"].concat()
}

fn samples() -> Vec<Vec<u8>> {
    vec![begin(5), commit(5, 6), RELATION.into(), insert(7), UPDATE.into(), DELETE.into(), TRUNCATE.into()]
}

fn decode(bytes: &[u8]) -> Result<Message, Error> {
    Message::decode(Bytes::copy_from_slice(bytes))
}

#[test]
fn each_kind_decodes() {
    let committed_at = SystemTime::UNIX_EPOCH + Duration::from_secs(946_684_801);
    let columns = vec![RelationColumn { name: "id".into(), type_oid: 23, typmod: -1, identity: true }];
    let book = Relation { oid: 7, schema: "public".into(), name: "book".into(), replica_identity: b'd', columns };
    let expected = [
        Message::Begin { xid: 3, commit_lsn: Lsn(5), committed_at },
        Message::Commit { commit_lsn: Lsn(5), end_lsn: Lsn(6), committed_at },
        Message::Relation(book.into()),
        Message::Insert { relation: 7, new: Row::from_iter([Cell::Text(b"hi")]) },
        Message::Update {
            relation: 7,
            old: Some(Row::from_iter([Cell::Text(b"1"), Cell::Null])),
            new: Row::from_iter([Cell::Text(b"2"), Cell::Keep]),
        },
        Message::Delete { relation: 7, old: Row::from_iter([Cell::Null]) },
        Message::Truncate { relations: vec![7, 8] },
    ];
    assert_eq!(samples().iter().map(|bytes| decode(bytes).unwrap()).collect::<Vec<_>>(), expected);
}

#[test]
fn values_are_not_copied() {
    let bytes = Bytes::from(insert(7));
    let Ok(Message::Insert { new, .. }) = Message::decode(bytes.clone()) else { panic!("expected an insert") };
    assert!(matches!(new.cells().next(), Some(Cell::Text(text)) if bytes.as_ptr_range().contains(&text.as_ptr())));
}

#[test]
fn a_message_of_the_wrong_length_is_an_error() {
    for sample in samples() {
        assert!((0..sample.len()).all(|length| decode(&sample[..length]).is_err()), "{sample:?}");
        assert!(decode(&[&sample[..], b"n"].concat()).is_err(), "{sample:?}");
    }
    assert!(decode(b"T\xff\xff\xff\xff\0").is_err());
}

fn likely_byte() -> impl Strategy<Value = u8> {
    prop_oneof![any::<u8>(), select(&b"\0\xffRIUDTNKOtnu"[..])]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damage_gives_an_error_or_a_message_no_larger_than_its_bytes(
        mut bytes in select(samples()),
        damage in prop::collection::vec((any::<Index>(), likely_byte()), 1..4),
    ) {
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        let size = match decode(&bytes) {
            Ok(Message::Relation(relation)) => relation.columns.capacity(),
            Ok(Message::Truncate { relations }) => relations.capacity(),
            Ok(Message::Insert { new: row, .. } | Message::Update { new: row, .. })
            | Ok(Message::Delete { old: row, .. }) => {
                prop_assert_eq!(row.cells().count(), row.width());
                row.size()
            }
            _ => 0,
        };
        prop_assert!(size <= bytes.len());
    }
}
