//! Gathers pgoutput messages into transactions. Rows are stored undecoded.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use datasync_schema::RawText;

use crate::pgoutput::{self, Message};
use crate::{Error, Spool, Transaction};

/// A transaction goes to disk past this many bytes.
pub(crate) const SPILL_AT: usize = 8 << 20;

/// Makes whole transactions of the messages that are pushed into it.
pub struct Assembler {
    noted_relation: [u8; 4],
    spool_dir: Arc<Path>,
    raw_text: Option<RawText>,
    open: Option<Transaction>,
}

impl Assembler {
    pub fn new(noted_relation: u32, spool_dir: Arc<Path>, raw_text: Option<RawText>) -> Self {
        let raw_text = raw_text.filter(RawText::needs_decoding);
        Self { noted_relation: noted_relation.to_be_bytes(), spool_dir, raw_text, open: None }
    }

    /// Whether a transaction is arriving.
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Takes one message, and returns the transaction that it completes.
    pub fn push(&mut self, mut frame: Bytes) -> Result<Option<Transaction>, Error> {
        if let Some(raw) = &self.raw_text {
            frame = pgoutput::recode(frame, |text| raw.decode(text))?;
        }
        let noted = match &frame[..] {
            [b'B' | b'C', ..] => return self.delimit(Message::decode(frame)?),
            [b'R' | b'T', ..] => true,
            [b'I', rest @ ..] => rest.starts_with(&self.noted_relation),
            _ => false,
        };
        let transaction = self.open.as_mut().ok_or(Error::Malformed("a change is outside any transaction"))?;
        if noted {
            // A copy, so that a note doesn't keep a whole read buffer alive.
            transaction.notes.push((transaction.len() as u64, Message::decode(Bytes::copy_from_slice(&frame))?));
        }
        transaction.spool.push(frame)?;
        Ok(None)
    }

    fn delimit(&mut self, message: Message) -> Result<Option<Transaction>, Error> {
        match (message, self.open.take()) {
            (Message::Begin { xid, commit_lsn, committed_at }, None) => {
                let spool = Spool::new(self.spool_dir.clone(), SPILL_AT);
                self.open =
                    Some(Transaction { xid, commit_lsn, end_lsn: commit_lsn, committed_at, notes: Vec::new(), spool });
                Ok(None)
            }
            (Message::Commit { commit_lsn, end_lsn, .. }, Some(open)) if commit_lsn == open.commit_lsn => {
                Ok(Some(Transaction { end_lsn, ..open }))
            }
            _ => Err(Error::Malformed("a Begin and a Commit do not pair up")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pgoutput::tests::{RELATION, TRUNCATE, UPDATE, begin, commit, insert};

    fn assemble(frames: &[&[u8]]) -> Result<Vec<Transaction>, Error> {
        let mut assembler = Assembler::new(9, Path::new("unused").into(), None);
        frames.iter().filter_map(|frame| assembler.push(Bytes::copy_from_slice(frame)).transpose()).collect()
    }

    #[test]
    fn notes_point_into_the_messages() {
        let frames: [&[u8]; 7] = [&begin(5), RELATION, &insert(7), &insert(9), UPDATE, TRUNCATE, &commit(5, 6)];
        let [transaction] = &assemble(&frames).unwrap()[..] else { panic!("expected one transaction") };
        assert_eq!((transaction.commit_lsn.0, transaction.end_lsn.0, transaction.len()), (5, 6, 5));
        let messages: Vec<_> = transaction.messages().map(Result::unwrap).collect();
        assert_eq!(transaction.notes, [0, 2, 4].map(|index| (index as u64, messages[index].clone())));
    }

    #[test]
    fn messages_out_of_order_are_refused() {
        let cases: [&[&[u8]]; 5] =
            [&[UPDATE], &[b""], &[&commit(5, 6)], &[&begin(5), &begin(6)], &[&begin(4), &commit(5, 6)]];
        for frames in cases {
            assert!(matches!(assemble(frames), Err(Error::Malformed(_))), "{frames:?}");
        }
    }

    #[test]
    fn messages_end_at_a_bad_one() {
        let transactions = assemble(&[&begin(5), b"U?", UPDATE, &commit(5, 6)]).unwrap();
        assert_eq!(transactions[0].messages().map(|message| message.is_ok()).collect::<Vec<_>>(), [false]);
    }
}
