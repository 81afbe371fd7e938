//! The statements of one round trip to the target, with what each is for, so that an error can name its cause.

use datasync_connect::{Answers, Failure, Pipeline};
use datasync_schema::Name;
use datasync_sink::{Checkpoint, Error, ErrorKind};
use tokio_postgres::error::SqlState;

use crate::arrays::FEW;
use crate::backend::Backend;
use crate::checkpoint::{self, ADVANCE};
use crate::error::{during, kind, writing};
use crate::guard::Guard;
use crate::sets::{Insert, Sets, Statement};

const COMMITTING: &str = "could not commit at the target";

enum Step<'a> {
    Begin,
    Write(&'a Name),
    Advance,
}

pub struct Script<'a> {
    backend: &'a mut Backend,
    pipeline: Pipeline,
    steps: Vec<Step<'a>>,
}

/// Why a script failed.
pub enum ScriptError {
    /// The rows' values caused it, so writing them in another way may help.
    Constraint(Error),
    Other(Error),
}

impl From<ScriptError> for Error {
    fn from(error: ScriptError) -> Self {
        let (ScriptError::Constraint(error) | ScriptError::Other(error)) = error;
        error
    }
}

impl<'a> Script<'a> {
    /// One that begins an attempt.
    pub fn attempt(backend: &'a mut Backend) -> Self {
        let begin = backend.target.next_attempt();
        let mut script = Self::sequel(backend);
        for sql in begin {
            script.pipeline.execute_once(sql, &[]);
            script.steps.push(Step::Begin);
        }
        script
    }

    /// One that goes on with the attempt.
    pub fn sequel(backend: &'a mut Backend) -> Self {
        Self { backend, pipeline: Pipeline::staying_open(), steps: Vec::new() }
    }

    /// One that commits, with any open transaction. The checkpoint comes first, as it makes the transaction's settings.
    pub fn commit(backend: &'a mut Backend, checkpoint: Checkpoint, durably: bool) -> Self {
        let mut pipeline = Pipeline::default();
        let values = backend.checkpoint.advance(checkpoint, durably);
        backend.prepared.execute(&mut pipeline, ADVANCE, &values);
        Self { backend, pipeline, steps: vec![Step::Advance] }
    }

    /// Adds a table's sets, and gives the step of the first.
    pub fn write(&mut self, guard: &'a Guard, sets: &Sets) -> usize {
        let table = &guard.table.name;
        self.pipeline.execute(&guard.name, &[]);
        self.steps.push(Step::Write(table));
        let first = self.steps.len();
        sets.statements.iter().for_each(|statement| self.execute(table, statement));
        self.insert(table, &sets.inserts);
        first
    }

    pub fn insert(&mut self, table: &'a Name, inserts: &[Insert]) {
        for insert in inserts {
            match insert {
                Insert::Plain(statement) => self.execute(table, statement),
                Insert::Copy(sql, blocks) => {
                    self.pipeline.copy_in(sql, blocks);
                    self.steps.push(Step::Write(table));
                }
            }
        }
    }

    pub fn execute(&mut self, table: &'a Name, Statement { sql, values, rows, .. }: &Statement) {
        match *rows <= FEW {
            true => self.backend.prepared.execute(&mut self.pipeline, sql, values),
            false => self.pipeline.execute_once(sql, values),
        }
        self.steps.push(Step::Write(table));
    }

    pub async fn run(self) -> Result<Answers, ScriptError> {
        let Self { backend, mut pipeline, steps } = self;
        if matches!(steps.first(), Some(Step::Advance)) && backend.target.in_transaction() {
            pipeline.execute_once("COMMIT", &[]);
        }
        let Failure { step, error } = match backend.target.run(pipeline).await {
            Ok(answers) => return Ok(answers),
            Err(failure) => failure,
        };
        backend.prepared.forget();
        backend.target.note_failure();
        let code = error.code().map_or("", SqlState::code);
        Err(match steps.get(step) {
            Some(Step::Write(table)) if kind(error.code()) == ErrorKind::RowRefused => {
                ScriptError::Constraint(during(writing(table), &error))
            }
            Some(Step::Write(table)) => ScriptError::Other(during(writing(table), &error)),
            Some(Step::Begin) => ScriptError::Other(during("could not begin at the target", &error)),
            Some(Step::Advance) if code == SqlState::DIVISION_BY_ZERO.code() => {
                ScriptError::Other(checkpoint::fenced())
            }
            Some(Step::Advance) | None => ScriptError::Other(during(COMMITTING, &error)),
        })
    }
}
