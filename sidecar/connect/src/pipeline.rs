//! Statements that run as one transaction, with one write and one answer.
//!
//! `tokio-postgres` ends each statement with a Sync, so it needs `BEGIN` and `COMMIT` around them, and the server answers
//! each on its own. For a commit of a few rows, that costs both sides about as much as the rows do. It also copies a
//! statement twice, into buffers that it never shrinks, where a pipeline has one copy and frees it.

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend::{self, BindError};
use tokio::io::AsyncWriteExt;
use tokio_postgres::types::{FromSqlOwned, IsNull, ToSql, Type};

use crate::Error;
use crate::inbox::Inbox;
use crate::socket::Socket;
use crate::wire::interpret;

pub type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

const BINARY: i16 = 1;

/// [`Connection::run`](crate::Connection::run) runs it. By default it is a transaction of its own.
#[derive(Debug, Default)]
pub struct Pipeline {
    messages: BytesMut,
    steps: usize,
    is_part: bool,
}

/// The last row that a pipeline's statements returned.
#[derive(Debug)]
pub struct Answer(Option<BytesMut>);

impl Answer {
    /// The row's first value, if there is a row.
    pub fn value<T: FromSqlOwned>(self, ty: &Type) -> Result<Option<T>, Error> {
        let Some(Message::DataRow(row)) = self.0.map(interpret).transpose()?.flatten() else { return Ok(None) };
        let value = row.ranges().next()?.flatten().map(|range| &row.buffer()[range]);
        T::from_sql_nullable(ty, value).map(Some).map_err(|error| Error::new(error.to_string()))
    }
}

/// Why a pipeline failed. If that is an `ERROR` of the server's, its transaction is undone.
#[derive(Debug)]
pub struct Failure {
    /// How many executions had ended. If all had, it is the commit that failed.
    pub done: usize,
    pub error: Error,
}

impl Pipeline {
    /// One that runs in the client's open transaction, and has room for `size` bytes.
    pub fn within_transaction(size: usize) -> Self {
        Self { messages: BytesMut::with_capacity(size), steps: 0, is_part: true }
    }

    /// Prepares a statement in place of any that has the name. The empty name lasts until the next.
    pub fn prepare(&mut self, name: &str, sql: &str, parameters: &[Parameter]) -> Result<(), Error> {
        frontend::close(b'S', name, &mut self.messages)?;
        Ok(frontend::parse(name, sql, parameters.iter().map(|(_, ty)| ty.oid()), &mut self.messages)?)
    }

    pub fn execute(&mut self, name: &str, parameters: &[Parameter]) -> Result<(), Error> {
        let put = |(value, ty): &Parameter, out: &mut BytesMut| {
            Ok(match value.to_sql_checked(ty, out)? {
                IsNull::Yes => postgres_protocol::IsNull::Yes,
                IsNull::No => postgres_protocol::IsNull::No,
            })
        };
        frontend::bind("", name, [BINARY], parameters, put, [BINARY], &mut self.messages).map_err(
            |error| match error {
                BindError::Conversion(error) => Error::new(error.to_string()),
                BindError::Serialization(error) => error.into(),
            },
        )?;
        self.steps += 1;
        Ok(frontend::execute("", 0, &mut self.messages)?)
    }

    /// Unless the outer result is an error, the server is ready for more.
    pub(crate) async fn exchange(mut self, socket: &mut Socket) -> Result<Result<Answer, Failure>, Failure> {
        frontend::sync(&mut self.messages);
        let (mut reader, mut writer) = tokio::io::split(socket);
        let (mut done, mut refusal, mut row) = (0, None, None);
        let send = async {
            // If the server has gone, its last words say why.
            let _ = async { writer.write_all(&self.messages).await.and(writer.flush().await) }.await;
            std::future::pending().await
        };
        let receive = async {
            let mut inbox = Inbox::for_answers();
            loop {
                let Some(message) = inbox.take()? else {
                    inbox.fill(&mut reader).await?;
                    continue;
                };
                match message[0] {
                    b'C' => done += 1,
                    b'E' => refusal = interpret(message).err(),
                    b'N' => drop(interpret(message)?),
                    b'D' => row = Some(message),
                    b'1' | b'2' | b'3' | b'S' | b'A' => {}
                    b'Z' if message.ends_with(b"I") == self.is_part => {
                        return Err(Error::new("a pipeline ran in another transaction than it was meant for"));
                    }
                    b'Z' if refusal.is_some() || done == self.steps => return Ok(()),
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
        match ended {
            Ok(()) => Ok(refusal.map_or(Ok(Answer(row)), |error| Err(Failure { done, error }))),
            Err(error) => Err(Failure { done, error: refusal.unwrap_or(error) }),
        }
    }
}
