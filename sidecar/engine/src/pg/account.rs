//! The catalog's copy of the sync's account, by which a bill outlasts its sidecar.

use std::time::Duration;

use tokio::time::Instant;

use super::PgCatalog;
use crate::bill::Budget;
use crate::catalog::StatusCatalog;
use crate::error::Result;

impl PgCatalog {
    /// Goes on from where the last holder of the lease left the account.
    pub async fn restore_account(&self) -> Result<()> {
        const SQL: &str = "
            SELECT CASE sink_kind WHEN 'bigquery' THEN daily_budget END, coalesce(balance, 0),
                   coalesce(extract(epoch FROM now() - paid_at), 0)::float8, overspending
            FROM datasync.progress JOIN datasync.sync ON id = sync_id WHERE sync_id = $1";
        let row = self.one(SQL, &[]).await?;
        let age = Duration::try_from_secs_f64(row.get(2)).unwrap_or_default();
        let mut account = self.account();
        account.budget = Budget {
            limit: row.get::<_, Option<i64>>(0).map(i64::cast_unsigned),
            balance: row.get(1),
            paid_at: Instant::now().checked_sub(age).unwrap_or_else(Instant::now),
        };
        account.overspending = row.get(3);
        Ok(())
    }

    pub(super) async fn write_account(&self) -> Result<()> {
        const SQL: &str = "
            UPDATE datasync.progress SET billed = $2::int8 + CASE billed_on WHEN today THEN billed ELSE 0 END, billed_on = today,
                balance = $3, paid_at = now() - make_interval(secs => $4), overspending = $5, flush_due = now() + make_interval(secs => $6)
            FROM CAST(now() AT TIME ZONE 'UTC' AS date) today WHERE sync_id = $1";
        let (billed, budget, overspending, waits_until) = {
            let mut account = self.account();
            account.read_meter();
            if account.is_blank() {
                return Ok(());
            }
            (std::mem::take(&mut account.unstored), account.budget, account.overspending.clone(), account.waits_until)
        };
        let age = budget.paid_at.elapsed().as_secs_f64();
        let wait = waits_until.map(|until| (until - Instant::now()).as_secs_f64());
        self.execute(SQL, &[&billed.cast_signed(), &budget.balance, &age, &overspending, &wait]).await
    }

    /// Whether the slot keeps half of the WAL that it may.
    pub async fn is_short_of_wal(&self) -> Result<bool> {
        const SQL: &str = "
            SELECT coalesce(retained > least(safe_wal_size, max_retained_wal - retained), false)
            FROM datasync.sync LEFT JOIN datasync._slot ON sync_id = id WHERE id = $1";
        Ok(self.one(SQL, &[]).await?.get(0))
    }
}
