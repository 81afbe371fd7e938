//! Computed values, and those that the target couldn't hold.

use async_trait::async_trait;
use datasync_schema::{Answer, ColumnId, Expression, TableId};

use super::PgCatalog;
use crate::catalog::ValueCatalog;
use crate::error::Result;
use crate::quarantine::Ledger;

#[async_trait]
impl ValueCatalog for PgCatalog {
    async fn derive(&self, expression: &Expression, arguments: &str) -> Result<Vec<Answer>> {
        const SQL: &str = "SELECT datasync._derive($2, $3::text::jsonb)::text";
        let answers = self.one(SQL, &[&serde_json::to_value(expression)?, &arguments]).await?;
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

    async fn quarantine(&self, table_id: TableId, ledger: &Ledger<'_>) -> Result<bool> {
        let ledger = serde_json::to_string(ledger)?;
        Ok(self.one("SELECT datasync._quarantine($1, $2, $3::text::json)", &[&table_id.0, &ledger]).await?.get(0))
    }
}
