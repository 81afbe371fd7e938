//! Statements that are sent together, and get one answer.
//!
//! `tokio-postgres` ends each statement with a Sync, so it needs `BEGIN` and `COMMIT` around them, and the server answers
//! each on its own. It also takes three round trips for a `COPY`, and copies a statement twice, into buffers that it
//! never shrinks. Through its own API, updates of 100 MB values take over 2.5 times the memory, and a small commit takes
//! about a sixth longer to arrive: see `docs/performance.md`.

use std::io;

use bytes::{Bytes, BytesMut};
use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use tokio_postgres::types::{FromSqlOwned, Type};

use crate::inbox::Inbox;
use crate::outbox::Outbox;
use crate::socket::Socket;
use crate::wire::interpret;
use crate::{Error, Value};

/// [`Connection::run`](crate::Connection::run) runs it. By default it ends its transaction.
///
/// Each execution is a step, and they are numbered from zero. After one that fails, the server skips the others.
#[derive(Debug, Default)]
pub struct Pipeline {
    outbox: Outbox,
    steps: usize,
    stays_open: bool,
    /// A step that the protocol can't carry. Then nothing is sent.
    pub(crate) unsendable: Option<Failure>,
}

/// What a pipeline's steps returned.
#[derive(Debug, Default)]
pub struct Answers {
    /// Each with its step.
    rows: Vec<(usize, BytesMut)>,
    /// The `CommandComplete` of each step.
    completions: Vec<BytesMut>,
}

impl Answers {
    /// The first value that `step` returned, if it returned a row.
    pub fn value<T: FromSqlOwned>(&self, step: usize, ty: &Type) -> Result<Option<T>, Error> {
        let row = self.rows.iter().find(|(of, _)| *of == step).map(|(_, row)| interpret(row.clone()));
        let Some(Message::DataRow(row)) = row.transpose()?.flatten() else { return Ok(None) };
        let value = row.ranges().next()?.flatten().map(|range| &row.buffer()[range]);
        T::from_sql_nullable(ty, value).map(Some).map_err(|error| Error::new(error.to_string()))
    }

    /// How many rows `step` has written or returned.
    pub fn count(&self, step: usize) -> Result<usize, Error> {
        let Some(Message::CommandComplete(completion)) = interpret(self.completions[step].clone())? else {
            return Err(Error::unexpected(b'C'));
        };
        let count = completion.tag()?.rsplit_once(' ').and_then(|(_, count)| count.parse().ok());
        count.ok_or_else(|| Error::new("the server did not say how many rows a statement has written"))
    }
}

/// Why a pipeline failed. If that is an `ERROR` of the server's, its transaction is aborted.
#[derive(Debug)]
pub struct Failure {
    /// The one that failed. If that is past the last, it is the commit.
    pub step: usize,
    pub error: Error,
}

impl Pipeline {
    /// One that runs in an open transaction, or opens one, and leaves it open.
    pub fn staying_open() -> Self {
        Self { stays_open: true, ..Self::default() }
    }

    /// Prepares a statement in place of any that has the name. The empty name lasts until the next.
    pub fn prepare(&mut self, name: &str, sql: &str, values: &[Value]) {
        self.add(|outbox| {
            frontend::close(b'S', name, &mut outbox.latest)?;
            frontend::parse(name, sql, values.iter().map(|value| value.ty.oid()), &mut outbox.latest)
        });
    }

    pub fn execute(&mut self, name: &str, values: &[Value]) {
        self.add(|outbox| outbox.bind(name, values).and_then(|()| frontend::execute("", 0, &mut outbox.latest)));
        self.steps += 1;
    }

    /// A step for a statement that isn't kept.
    pub fn execute_once(&mut self, sql: &str, values: &[Value]) {
        self.prepare("", sql, values);
        self.execute("", values);
    }

    /// A step for a `COPY FROM STDIN`. Its data needn't wait: a server that has refused the statement ignores them.
    pub fn copy_in(&mut self, sql: &str, blocks: &[Bytes]) {
        self.execute_once(sql, &[]);
        self.add(|outbox| outbox.copy_data(blocks));
    }

    fn add(&mut self, write: impl FnOnce(&mut Outbox) -> io::Result<()>) {
        if let Err(error) = write(&mut self.outbox) {
            self.unsendable.get_or_insert(Failure { step: self.steps, error: error.into() });
        }
    }

    /// Unless the outer result is an error, the server is ready for more.
    pub(crate) async fn exchange(self, socket: &mut Socket) -> Result<Result<Answers, Failure>, Failure> {
        let Self { mut outbox, steps, stays_open, .. } = self;
        frontend::sync(&mut outbox.latest);
        let (mut reader, mut writer) = tokio::io::split(socket);
        let mut refusal = None;
        let mut answers = Answers::default();
        let send = async {
            // If the server has gone, its last words say why.
            let _ = outbox.send(&mut writer).await;
            std::future::pending().await
        };
        let receive = async {
            let mut inbox = Inbox::for_answers();
            loop {
                let Some(message) = inbox.take()? else {
                    inbox.fill(&mut reader).await?;
                    continue;
                };
                let step = answers.completions.len();
                match message[0] {
                    b'C' => answers.completions.push(message),
                    b'E' => refusal = interpret(message).err(),
                    b'N' => drop(interpret(message)?),
                    b'D' => answers.rows.push((step, message)),
                    b'1' | b'2' | b'3' | b'G' | b'S' | b'A' => {}
                    b'Z' if refusal.is_some() => return Ok(()),
                    b'Z' if message.ends_with(b"I") == stays_open => {
                        return Err(Error::new("a pipeline ran in another transaction than it was meant for"));
                    }
                    b'Z' if step == steps => return Ok(()),
                    tag => return Err(Error::unexpected(tag)),
                }
            }
        };
        // Side by side, as a server whose notices nobody reads stops reading too.
        let ended: Result<(), Error> = tokio::select! {
            biased;
            never = send => never,
            ended = receive => ended,
        };
        let step = answers.completions.len();
        match ended {
            Ok(()) => Ok(refusal.map_or(Ok(answers), |error| Err(Failure { step, error }))),
            Err(error) => Err(Failure { step, error: refusal.unwrap_or(error) }),
        }
    }
}
