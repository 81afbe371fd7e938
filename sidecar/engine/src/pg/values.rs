//! Computed values, and those that the target couldn't hold.

use async_trait::async_trait;
use datasync_connect::connect;
use datasync_schema::{Answer, ColumnId, Expression, TableId};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::PgCatalog;
use crate::catalog::ValueCatalog;
use crate::error::Result;
use crate::quarantine::{Balance, Ledger};

impl PgCatalog {
    /// Without the library, an expression's code could drop the session's prepared statements or its lease. So it runs on
    /// a connection that has neither.
    async fn derive_apart(&self, sql: &str, expression: &serde_json::Value, arguments: &str) -> Result<Row> {
        let mut kept = self.evaluator.lock().await;
        // It is put back only after an answer, so one that was given up on is closed.
        let connection = match kept.take().filter(|connection| !connection.is_closed()) {
            Some(connection) => connection,
            None => {
                connect(
                    &self.conninfo,
                    &[("synchronous_commit", "local"), ("client_connection_check_interval", "500ms")],
                )
                .await?
            }
        };
        let parameters =
            [(&self.sync.id as _, Type::INT4), (expression as _, Type::JSONB), (&arguments as _, Type::TEXT)];
        let answers = connection.query_typed_one(sql, &parameters).await?;
        *kept = Some(connection);
        Ok(answers)
    }
}

#[async_trait]
impl ValueCatalog for PgCatalog {
    async fn derive(&self, expression: &Expression, arguments: &str) -> Result<Vec<Answer>> {
        const SQL: &str = "SELECT datasync._derive($2, $3::text::jsonb)::text";
        let expression = serde_json::to_value(expression)?;
        let answers = match self.has_library() {
            true => self.one(SQL, &[&expression, &arguments]).await?,
            false => self.derive_apart(SQL, &expression, arguments).await?,
        };
        Ok(serde_json::from_str(answers.get(0))?)
    }

    async fn generated(&self, relid: u32, column: ColumnId) -> Result<Option<Expression>> {
        Ok(serde_json::from_str(
            self.one("SELECT datasync._generated($2, $3)", &[&relid, &i16::from(column)]).await?.get(0),
        )?)
    }

    async fn quarantined(&self) -> Result<foldhash::HashSet<TableId>> {
        const SQL: &str = "
            SELECT id FROM datasync.sync_table t
            WHERE sync_id = $1 AND EXISTS (SELECT FROM datasync.bad_value WHERE table_id = t.id)";
        Ok(self.query(SQL, &[]).await?.iter().map(|row| TableId(row.get(0))).collect())
    }

    async fn quarantine(&self, table_id: TableId, ledger: &Ledger<'_>) -> Result<Balance> {
        const SQL: &str = "SELECT datasync._quarantine($1, $2, $3::text::json)::text";
        Ok(serde_json::from_str(self.one(SQL, &[&table_id.0, &serde_json::to_string(ledger)?]).await?.get(0))?)
    }

    async fn refused_keys(&self, table_id: TableId) -> Result<foldhash::HashSet<datasync_schema::Row>> {
        const SQL: &str =
            "SELECT key_values FROM datasync.bad_value WHERE sync_id = $1 AND table_id = $2 AND column_name IS NULL";
        let rows = self.query(SQL, &[&table_id.0]).await?;
        Ok(rows.iter().map(|row| datasync_schema::Row::from_texts(&row.get::<_, Vec<&str>>(0))).collect())
    }
}
