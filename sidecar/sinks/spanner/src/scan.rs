//! Pages through a table's keys, in the order of its primary key.

use datasync_schema::{Row, native};
use datasync_sink::{Error, Layout};
use google_cloud_spanner::key::{Key, KeyRange, KeySet};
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
        let mapping = Mapping::new(table.clone(), &layout)?;
        let doing = format!("could not read the keys of {}", table.name());
        let mut after = after.map(|key| mapping.key(&Row::from_texts(key))).transpose()?;
        let mut keys = Vec::new();
        while keys.len() < limit {
            // The empty key is a prefix of every key, so as a closed end it takes them all in.
            let range =
                after.map_or_else(KeySet::all, |key| KeyRange::open_closed(Key::new(key), Key::default()).into());
            let wanted = limit - keys.len();
            let read = reading(table.name(), table.names(&table.key), range).set_limit(wanted as i64);
            let mut rows = match self.client.read(&doing, read).await {
                Ok(rows) => rows,
                Err(error) => return Err(self.reconsider(error, &[table]).await),
            };
            // A key with a NULL in it is no source row's, and the engine has no way to name it.
            for row in rows.iter().filter(|row| !row.iter().any(Value::is_null)) {
                let mut values = vec![native::Value::Null; row.len()];
                for (&index, value) in mapping.key_order.iter().zip(row) {
                    values[index] = from_wire(layout.native(index), value);
                }
                keys.push(layout.decode(&values));
            }
            if rows.len() < wanted {
                break;
            }
            after = rows.pop();
        }
        Ok(keys)
    }
}
