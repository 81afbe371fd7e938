//! Carries out a plan's alterations: all its DDL as one operation, and then the tables that it empties.
//!
//! The operation's id is committed in the checkpoint row before it starts, so a sidecar that is fenced starts none, and
//! one that takes over waits for the same operation instead of starting another. The plan is marked there once all is
//! done, and before any of its rows is written, so nothing destructive is repeated over them.

use datasync_schema::{Alter, Dialect};
use datasync_sink::{Error, ErrorKind};

use crate::SpannerSink;
use crate::admin::DdlError;
use crate::checkpoint::Mark;
use crate::clear::OwnRows;
use crate::error::sorted;

const DOING: &str = "could not alter the target";

impl SpannerSink {
    pub(crate) async fn alter_once(&mut self, plan: i64, alters: &[Alter]) -> Result<(), Error> {
        if self.mark.altered == plan {
            return Ok(());
        }
        let outcome = self.try_alter(plan, alters).await;
        let altered = match &outcome {
            Ok(()) => plan,
            // The next plan takes the same number, and needs an operation of its own.
            Err(Error { kind: ErrorKind::AlterRefused(_), .. }) => self.mark.altered,
            Err(_) => return outcome,
        };
        self.advance(DOING, Mark { altered, operation: String::new(), ..self.mark.clone() }, None).await?;
        outcome
    }

    async fn try_alter(&mut self, plan: i64, alters: &[Alter]) -> Result<(), Error> {
        self.look().await?;
        let (indexes, statements): (Vec<usize>, Vec<String>) = self.statements(alters).into_iter().unzip();
        let prefix = format!("{}_plan{plan}_", self.mark.sync);
        let is_resumed = self.mark.operation.starts_with(&prefix);
        if is_resumed || !statements.is_empty() {
            let operation =
                if is_resumed { self.mark.operation.clone() } else { format!("{prefix}{}", self.mark.serial) };
            self.advance(DOING, Mark { operation, ..self.mark.clone() }, None).await?;
            if let Err(ddl_error) = self.admin.run(&self.mark.operation, &statements).await? {
                let at = culprit(&ddl_error, &statements).filter(|_| !is_resumed || ddl_error.index.is_none());
                let doing = at.map_or(DOING.to_owned(), |at| format!("the target refused {}", statements[at]));
                let error = sorted(doing, ddl_error.code, &ddl_error.message);
                if let (Some(at), ErrorKind::Refused | ErrorKind::RowRefused | ErrorKind::TooLarge) = (at, error.kind) {
                    return Err(Error { kind: ErrorKind::AlterRefused(indexes[at]), ..error });
                } else if ddl_error.index.is_some() {
                    // It has ended, so the next try starts one for what is left, and learns which statement fails.
                    self.advance(DOING, Mark { operation: String::new(), ..self.mark.clone() }, None).await?;
                }
                return Err(Error { kind: ErrorKind::Unavailable, ..error });
            }
            self.look().await?;
        }
        self.check_types(alters)?;

        let emptied = alters.iter().enumerate().filter_map(|(index, alter)| match alter {
            Alter::Empty { table, .. } => Some((index, self.catalog.get(table)?.clone())),
            _ => None,
        });
        let mut emptied: Vec<_> = emptied.collect();
        emptied.sort_by_key(|(_, table)| table.rank);
        for (index, table) in emptied.into_iter().rev() {
            self.empty(&[OwnRows { table, source_id: None }]).await.map_err(|error| match error.kind {
                ErrorKind::Refused | ErrorKind::RowRefused | ErrorKind::TooLarge => {
                    Error { kind: ErrorKind::AlterRefused(index), ..error }
                }
                _ => error,
            })?;
        }
        Ok(())
    }

    /// The DDL that is still to run, as the API takes it, with the index of each statement's alteration.
    fn statements(&self, alters: &[Alter]) -> Vec<(usize, String)> {
        let is_due = |alter: &Alter| match alter {
            Alter::Empty { .. } => false,
            Alter::DropColumn { table, column } => {
                self.catalog.get(table).is_some_and(|table| table.index_of(column).is_some())
            }
            _ => true,
        };
        let mut statements = Vec::new();
        for (index, alter) in alters.iter().enumerate().filter(|(_, alter)| is_due(alter)) {
            for statement in self.dialect.ddl(alter) {
                let lines: Vec<_> = statement.lines().map(str::trim).filter(|line| !line.starts_with("--")).collect();
                statements.push((index, lines.join(" ").trim_end_matches(';').to_owned()));
            }
        }
        statements
    }

    /// `IF NOT EXISTS` succeeds over a column of any type, which someone may have added since the plan was made.
    fn check_types(&self, alters: &[Alter]) -> Result<(), Error> {
        for (index, alter) in alters.iter().enumerate() {
            let Alter::AddColumn { table, column, ty } = alter else { continue };
            let found = self.catalog.get(table).and_then(|table| table.shape.column(column));
            if found.is_none_or(|found| found.ty.native() != ty.native()) {
                let found = found.map_or("missing", |found| &found.ty.sql);
                let message = format!("target column {table}.{column} is {found}, where {} was to be added", ty.sql);
                return Err(Error::new(ErrorKind::AlterRefused(index), message));
            }
        }
        Ok(())
    }
}

/// The statement that was refused. Where Spanner checked the batch as a whole, it is the one whose names it mentions.
fn culprit(ddl_error: &DdlError, statements: &[String]) -> Option<usize> {
    let words: Vec<&str> = ddl_error.message.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect();
    let mentions = |statement: &str| {
        let names = statement.split(['`', '"']).skip(1).step_by(2).take(2);
        names.filter(|name| words.iter().any(|word| word.eq_ignore_ascii_case(name))).count()
    };
    let likeliest = || (0..statements.len()).rev().max_by_key(|&at| mentions(&statements[at]));
    ddl_error.index.filter(|&at| at < statements.len()).or_else(likeliest)
}
