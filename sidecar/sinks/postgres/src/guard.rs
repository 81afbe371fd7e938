//! For each table, a statement that locks it, and fails if its columns have changed since they were described. Values that
//! were fitted to the old types could otherwise be rounded in silence.

use std::sync::Arc;

use datasync_schema::{Name, TargetTable, list};
use datasync_sink::{Changes, Error, ErrorKind};
use foldhash::HashMap;
use tokio_postgres::types::Type;

use crate::error::{Context, failed, writing};
use crate::target::Target;

const TRIGGERS: &str = "
    SELECT FROM pg_trigger
    WHERE tgenabled = 'O' AND tgrelid IN (SELECT $1::regclass UNION SELECT relid FROM pg_partition_tree($1::regclass)) LIMIT 1";

pub struct Guard {
    pub table: Arc<TargetTable>,
    /// The name under which it is prepared.
    pub name: String,
}

#[derive(Default)]
pub struct Guards {
    by_table: HashMap<Name, Arc<Guard>>,
    made: u64,
}

impl Guards {
    /// The table's guard, which is prepared at its first use.
    pub async fn get(&mut self, target: &Target, table: &Arc<TargetTable>) -> Result<Arc<Guard>, Error> {
        if let Some(guard) = self.by_table.get(&table.name).filter(|known| Arc::ptr_eq(&known.table, table)) {
            return Ok(guard.clone());
        }
        let quoted = table.name.to_string();
        let doing = writing(&table.name);
        self.made += 1;
        let name = format!("guard{}", self.made);
        let former = self.by_table.remove(&table.name).map(|guard| deallocate(&guard)).unwrap_or_default();
        // The first column has the table's own type, which another table in its place hasn't.
        let prepare = format!("{former} PREPARE {name} AS SELECT COALESCE(t.*), * FROM ONLY {quoted} t WHERE false");
        // To describe that type too, the driver would look it up, and keep it.
        let columns = format!("SELECT * FROM ONLY {quoted}");
        let (prepared, statement) = futures_util::join!(target.batch_execute(&prepare), target.prepare(&columns));
        let statement = prepared.and(statement).context(doing)?;

        let found =
            statement.columns().iter().map(|column| (column.name(), column.type_().oid(), column.type_modifier()));
        let described =
            table.columns.iter().map(|column| (column.name.as_str(), column.ty.base().oid, column.ty.base().typmod));
        let is_another = statement.columns().iter().any(|column| column.table_oid() != table.oid);
        if is_another || !found.eq(described) {
            return Err(Error::new(ErrorKind::Altered, format!("target table {quoted} has been altered")));
        }
        if let Some(remedy) = target.replica().remedy()
            && target.query_typed_opt(TRIGGERS, &[(&quoted, Type::TEXT)]).await.context(doing)?.is_some()
        {
            return Err(failed(format!(
                "target table {quoted} has foreign keys or triggers, which the sink's role may not skip. \
                 Drop them, or run this at the target: {remedy}"
            )));
        }
        let guard = Arc::new(Guard { table: table.clone(), name });
        self.by_table.insert(table.name.clone(), guard.clone());
        Ok(guard)
    }

    pub async fn for_batch(&mut self, target: &Target, batch: &[Changes]) -> Result<Vec<Arc<Guard>>, Error> {
        let mut guards = Vec::new();
        for changes in batch {
            guards.push(self.get(target, &changes.layout.table).await?);
        }
        Ok(guards)
    }

    /// Deallocates them all, before the sink alters tables itself.
    pub async fn clear(&mut self, target: &Target) -> Result<(), Error> {
        if self.by_table.is_empty() {
            return Ok(());
        }
        let statements = list(self.by_table.drain().map(|(_, guard)| deallocate(&guard)), "");
        target.batch_execute(&statements).await.context("could not alter the target")
    }
}

fn deallocate(guard: &Guard) -> String {
    format!("DEALLOCATE {};", guard.name)
}
