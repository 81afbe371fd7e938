//! A table as BigQuery describes it. The client's own model drops the parameters of types, and the primary key.

use datasync_schema::dialect::bigquery::{BIGNUMERIC, NUMERIC, quote};
use datasync_schema::native::Native;
use datasync_schema::{Name, TargetColumn, TargetTable, Type};
use serde::Deserialize;
use serde_json::Value;

use crate::value::type_name;

#[derive(Clone, Debug)]
pub struct Table {
    pub shape: TargetTable,
    /// `None` if it isn't known, as rows are being streamed in.
    pub row_count: Option<u64>,
    pub expires: bool,
    /// The columns that compare strings by a collation, under which different keys can be equal.
    pub collated: Vec<String>,
    /// The columns whose policy tags or data policies limit who may read them.
    pub tagged: Vec<String>,
    /// The partitioning column, as SQL, if every statement must filter on it.
    required_filter: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    table_reference: Reference,
    r#type: Option<String>,
    #[serde(default)]
    schema: Schema,
    num_rows: Option<String>,
    streaming_buffer: Option<Value>,
    expiration_time: Option<String>,
    #[serde(default)]
    table_constraints: Value,
    #[serde(default)]
    require_partition_filter: bool,
    #[serde(default)]
    time_partitioning: Value,
    #[serde(default)]
    range_partitioning: Value,
    #[serde(default)]
    clustering: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    table_id: String,
}

#[derive(Default, Deserialize)]
struct Schema {
    #[serde(default)]
    fields: Vec<Field>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Field {
    name: String,
    r#type: String,
    mode: Option<String>,
    max_length: Option<String>,
    precision: Option<String>,
    scale: Option<String>,
    collation: Option<String>,
    default_value_expression: Option<String>,
    #[serde(default)]
    policy_tags: Value,
    #[serde(default)]
    data_policies: Vec<Value>,
}

impl Field {
    fn ty(&self) -> Type {
        let length = self.max_length.as_deref().and_then(|length| length.parse().ok());
        let number = |text: &Option<String>| text.as_deref().and_then(|text| text.parse::<i32>().ok());
        let digits = number(&self.precision).map(|precision| (precision, number(&self.scale).unwrap_or(0)));
        let native = match (self.r#type.as_str(), digits) {
            ("BOOL" | "BOOLEAN", _) => Native::Bool,
            ("INT64" | "INTEGER", _) => Native::Int64,
            ("FLOAT64" | "FLOAT", _) => Native::Float64,
            ("NUMERIC" | "BIGNUMERIC", Some((all, scale))) => Native::Decimal { whole: all - scale, scale, nan: false },
            ("NUMERIC", _) => NUMERIC,
            ("BIGNUMERIC", _) => BIGNUMERIC,
            ("STRING", _) => Native::String(length),
            ("BYTES", _) => Native::Bytes(length),
            ("DATE", _) => Native::Date,
            ("TIME", _) => Native::Time,
            ("DATETIME", _) => Native::Datetime,
            ("TIMESTAMP", _) => Native::Timestamp,
            ("JSON", _) => Native::Json,
            _ => Native::Other,
        };
        let sql = match (&native, length, digits) {
            (_, Some(length), _) => format!("{}({length})", self.r#type),
            (_, _, Some((precision, scale))) => format!("{}({precision}, {scale})", self.r#type),
            (Native::Other, ..) => self.r#type.clone(),
            _ => type_name(&native).into(),
        };
        match self.mode.as_deref() {
            Some("REPEATED") => Native::Array { element: native.into(), nulls: false }.named(format!("ARRAY<{sql}>")),
            _ => native.named(sql),
        }
    }
}

impl From<Resource> for Table {
    fn from(resource: Resource) -> Self {
        // A view, a snapshot or an external table takes no rows.
        let other_kind = resource.r#type.as_deref().filter(|kind| *kind != "TABLE");
        let column = |field: &Field| {
            let ty = other_kind.map_or_else(|| field.ty(), |kind| Native::Other.named(format!("part of a {kind}")));
            let not_null = field.mode.as_deref() == Some("REQUIRED");
            let defaulted = field.default_value_expression.is_some();
            TargetColumn { not_null, defaulted, ..TargetColumn::plain(&field.name, ty) }
        };
        let key = Vec::<String>::deserialize(&resource.table_constraints["primaryKey"]["columns"]);
        let by_time = &resource.time_partitioning;
        let partitioning = by_time["field"].as_str().or(resource.range_partitioning["field"].as_str());
        let mut pinned = Vec::<String>::deserialize(&resource.clustering["fields"]).unwrap_or_default();
        pinned.extend(partitioning.map(str::to_owned));
        let shape = TargetTable {
            pinned,
            name: Name::flat(resource.table_reference.table_id),
            columns: resource.schema.fields.iter().map(column).collect(),
            unique: key.into_iter().filter(|key| !key.is_empty()).collect(),
            ..TargetTable::default()
        };

        let is_required = resource.require_partition_filter || by_time["requirePartitionFilter"] == true;
        let required_filter = is_required.then(|| partitioning.map_or("_PARTITIONTIME".into(), quote));
        let is_tagged = |field: &&Field| !field.policy_tags["names"][0].is_null() || !field.data_policies.is_empty();
        let tagged = resource.schema.fields.iter().filter(is_tagged).map(|field| field.name.clone()).collect();
        let collated =
            resource.schema.fields.into_iter().filter(|f| f.collation.as_ref().is_some_and(|c| !c.is_empty()));
        Self {
            shape,
            row_count: resource
                .num_rows
                .filter(|_| resource.streaming_buffer.is_none())
                .and_then(|count| count.parse().ok()),
            expires: resource.expiration_time.is_some(),
            collated: collated.map(|field| field.name).collect(),
            tagged,
            required_filter,
        }
    }
}

impl Table {
    pub fn name(&self) -> &str {
        &self.shape.name.name
    }

    /// The statement that deletes all its rows. BigQuery refuses to truncate a table that requires a filter.
    pub fn emptying(&self, sql_name: &str) -> String {
        match self.every_row() {
            Some(every_row) => format!("DELETE FROM {sql_name} AS t WHERE {every_row};\n"),
            None => format!("TRUNCATE TABLE {sql_name};\n"),
        }
    }

    /// A condition on `t` that every row meets, and that satisfies `require_partition_filter`.
    pub fn every_row(&self) -> Option<String> {
        self.required_filter.as_ref().map(|column| format!("(t.{column} IS NULL OR t.{column} IS NOT NULL)"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_what_the_emulator_never_says() {
        let table = Table::from(
            Resource::deserialize(json!({
                "tableReference": { "tableId": "T" }, "type": "TABLE", "numRows": "0", "streamingBuffer": {},
                "timePartitioning": { "type": "DAY", "requirePartitionFilter": true },
                "schema": { "fields": [
                    { "name": "a", "type": "BIGNUMERIC", "precision": "40" },
                    { "name": "b", "type": "STRING", "mode": "REPEATED", "maxLength": "3", "collation": "und:ci" },
                    { "name": "c", "type": "RANGE", "rangeElementType": { "type": "DATE" } },
                ] },
            }))
            .unwrap(),
        );
        let types: Vec<_> = table.shape.columns.iter().map(|column| column.ty.sql.as_str()).collect();
        assert_eq!(types, ["BIGNUMERIC(40, 0)", "ARRAY<STRING(3)>", "RANGE"]);
        assert_eq!(table.shape.columns[0].ty.native(), Some(&Native::Decimal { whole: 40, scale: 0, nan: false }));
        assert!(
            table.row_count.is_none()
                && table.collated == ["b"]
                && table.every_row().unwrap().contains("t._PARTITIONTIME")
        );
    }
}
