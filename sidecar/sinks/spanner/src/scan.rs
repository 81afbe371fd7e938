//! Pages through a table's keys, in the order of its primary key.

use datasync_schema::{Row, native};
use datasync_sink::{Error, Layout};
use google_cloud_spanner::key::{Key, KeyRange};
use google_cloud_spanner::value::Value;

use crate::SpannerSink;
use crate::client::reading;
use crate::mapping::Mapping;
use crate::value::from_wire;

impl SpannerSink {
    pub(crate) async fn scan_keys(
        &mut self,
        layout: &Layout,
        after: Option<&[String]>,
        limit: usize,
    ) -> Result<Vec<Row>, Error> {
        let table = self.table(&layout.table.name)?;
        let layout = layout.narrowed(&layout.key);
        let whole = layout.clone().for_comparing().with_own();
        let mapping = Mapping::new(table.clone(), &whole)?;
        let own = mapping.own_rows();
        let deleted = layout.scope.deleted.as_ref().and_then(|name| table.index_of(name));
        let columns: Vec<usize> = table.key.iter().copied().chain(deleted).collect();
        let doing = format!("could not read the keys of {}", table.name());
        let after = after.map(|key| own.source_id.iter().chain(key).collect::<Vec<_>>());
        let mut after = after.map(|key| mapping.key(&Row::from_texts(&key))).transpose()?;
        let mut keys = Vec::new();
        while keys.len() < limit {
            // As a closed end, a prefix takes in all the keys that begin with it.
            let range =
                after.map_or_else(|| own.keys(), |key| KeyRange::open_closed(Key::new(key), own.prefix()).into());
            let wanted = limit - keys.len();
            let read = reading(table.name(), table.names(&columns), range).set_limit(wanted as i64);
            let mut rows = match self.client.read(&doing, read).await {
                Ok(rows) => rows,
                Err(error) => return Err(self.reconsider(error, &[table]).await),
            };
            // A key with a NULL in it is no source row's, and the engine has no way to name it.
            for (key, mark) in rows.iter().map(|row| row.split_at(table.key.len())) {
                if key.iter().any(Value::is_null) || mark.first().and_then(Value::as_bool) == Some(true) {
                    continue;
                }
                let mut values = vec![native::Value::Null; whole.columns.len()];
                for (index, value) in mapping.key_order.iter().map(|&at| whole.key[at]).zip(key) {
                    values[index] = from_wire(whole.native(index), value);
                }
                keys.push(layout.decode(&values));
            }
            if rows.len() < wanted {
                break;
            }
            after = rows.pop().map(|row| row[..table.key.len()].to_vec());
        }
        Ok(keys)
    }
}
