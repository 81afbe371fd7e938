//! Statements that run as one transaction, with one write and one answer.
//!
//! `tokio-postgres` ends each statement with a Sync, so it needs `BEGIN` and `COMMIT` around them, and the server answers
//! each on its own. For a commit of a few rows, that costs both sides about as much as the rows do.

use bytes::BytesMut;
use postgres_protocol::message::frontend::{self, BindError};
use tokio::io::AsyncWriteExt;
use tokio_postgres::types::{IsNull, ToSql, Type};

use crate::Error;
use crate::inbox::Inbox;
use crate::socket::Socket;
use crate::wire::interpret;

pub type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

const BINARY: i16 = 1;

/// [`Connection::run`](crate::Connection::run) runs it. Any rows that the statements return are dropped.
#[derive(Debug, Default)]
pub struct Pipeline {
    messages: BytesMut,
    steps: usize,
}

/// Why a pipeline failed. If that is an `ERROR` of the server's, all of it was rolled back.
#[derive(Debug)]
pub struct Failure {
    /// How many executions had ended. If all had, it is the commit that failed.
    pub done: usize,
    pub error: Error,
}

impl Pipeline {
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
    pub(crate) async fn exchange(mut self, socket: &mut Socket) -> Result<Result<(), Failure>, Failure> {
        frontend::sync(&mut self.messages);
        let (mut reader, mut writer) = tokio::io::split(socket);
        let (mut done, mut refusal) = (0, None);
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
                    b'1' | b'2' | b'3' | b'D' | b'S' | b'A' => {}
                    b'Z' if message.ends_with(b"I") && (refusal.is_some() || done == self.steps) => return Ok(()),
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
            Ok(()) => Ok(refusal.map_or(Ok(()), |error| Err(Failure { done, error }))),
            Err(error) => Err(Failure { done, error: refusal.unwrap_or(error) }),
        }
    }
}
