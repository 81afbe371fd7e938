//! Samples a table's rows, and takes them through the transform and the conversions that the sidecar would.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::describe::oid_array;
use crate::dialect::postgres::way_through;
use crate::{
    Cell, Layout, Lsn, Op, PARTITION_GROUP, Problem, Question, RawText, Row, Settings, Shape, SourceOp, Stamp,
    Transform, ident, list,
};

/// A session at the source. Each call gives the first value of a query's first row, as text.
pub trait Session {
    type Error: From<serde_json::Error>;

    /// The OID of the role whose rights the table is read with.
    fn reader(&self) -> u32;

    /// How to read its text, if that can have bytes which are no character.
    fn raw_text(&self) -> Option<&RawText>;

    /// Runs a query on the catalogs, with text parameters.
    fn read(&self, sql: &str, parameters: &[&str]) -> Result<Option<String>, Self::Error>;

    /// Runs a query that may call users' code, as the reader. It can have one text parameter.
    fn evaluate(&self, sql: &str, parameter: &str, search_path: &str) -> Result<Option<String>, Self::Error>;
}

const SAFE_PATH: &str = "pg_catalog, pg_temp";

fn parse<T: DeserializeOwned + Default>(json: Option<String>) -> serde_json::Result<T> {
    json.map_or_else(|| Ok(T::default()), |json| serde_json::from_str(&json))
}

/// The fewest pages that a sample is drawn from.
const PAGES: usize = 64;

/// Up to `count` rows of a table that has this shape and [layout](crate::forecast::layout), each as a JSON object's text.
pub fn rows<S: Session>(
    source: &S,
    settings: &Settings,
    shape: &Shape,
    layout: Layout,
    count: usize,
) -> Result<Vec<String>, S::Error> {
    let stamp = Stamp::read_at(Lsn::ZERO);
    let rows = sample(source, shape, &layout, count)?.into_iter().zip(1..);
    let ops: Vec<_> =
        rows.map(|(row, ordinal)| SourceOp { op: Op::Insert(row), stamp: Stamp { ordinal, ..stamp } }).collect();
    let dialect = settings.dialect();
    let transform = Transform::new(&layout.into(), settings).checking_types(&*dialect);
    let ask = |question: Question| {
        const DERIVE: &str = "SELECT datasync._derive($1::jsonb, $2::jsonb)";
        let answers = source.read(DERIVE, &[&json!(question.expression).to_string(), &question.arguments])?;
        Ok(question.answered(parse(answers)?))
    };
    let answers = transform.questions(&ops).into_iter().map(ask).collect::<Result<_, S::Error>>()?;
    let rows = transform.apply(ops, answers).ops;

    let layout = transform.output();
    // A row whose key doesn't fit is shown too, though the sink would never get it.
    let blanked = rows.iter().filter_map(|row| Some(Problem::blank(row.problems(), row.wanted().new_row()?)));
    let objects: Vec<_> = if layout.converts_values() {
        blanked.map(|row| converted(layout, &row)).collect()
    } else {
        cast(source, layout, blanked)?
    };
    // The server joins the two parts of each row, so that no number is rounded.
    const JOIN: &str = "
        SELECT json_agg(((e.r ->> 0)::jsonb || (e.r -> 1)::jsonb)::text ORDER BY e.n) FROM json_array_elements($1::json) WITH ORDINALITY e (r, n)";
    let parts: Value =
        objects.iter().zip(&rows).map(|(object, row)| json!([object, extras(layout, row.problems())])).collect();
    Ok(parse(source.read(JOIN, &[&parts.to_string()])?)?)
}

/// Rows from all over the table that meet its `where_clause`. Unless few do, the time doesn't grow with the table.
fn sample<S: Session>(source: &S, shape: &Shape, layout: &Layout, count: usize) -> Result<Vec<Row>, S::Error> {
    const SIZE: &str = "
        SELECT json_build_array(coalesce(array_agg(r::int8), '{}'), coalesce(sum(size), 0) / current_setting('block_size')::int)
        FROM (SELECT r, size FROM unnest($1::oid[]) r, pg_relation_size(r) size WHERE size > 0 ORDER BY random() LIMIT $2::int) chosen";
    const PARTS: &str = "
        SELECT string_agg(datasync._partition_query($1::oid, $2::oid, leaf, $4, $5), ' UNION ALL ') FROM unnest($3::oid[]) leaf";
    // To plan a query, the server looks into the functions of the table's indexes.
    const PATH: &str = "
        SELECT datasync._usual_path($1::oid, $2::oid) FROM pg_index WHERE indrelid = ANY ($3::oid[]) AND num_nonnulls(indexprs, indpred) > 0 LIMIT 1";
    let raw = source.raw_text();
    let texts = layout.columns.iter().map(|column| {
        let name = ident(&column.source_name);
        let text = format!("pg_catalog.format('%s', t.{name})");
        // JSON can't hold a stray byte.
        let bytes = format!("convert_to({text}, '{}')", raw.map_or("UTF8", |raw| &raw.encoding));
        format!("CASE WHEN pg_catalog.num_nulls(t.{name}) = 0 THEN encode({bytes}, 'hex') END")
    });
    let texts = list(texts, ", ");
    let only = if shape.leaves.is_some() { "" } else { "ONLY" };
    let columns = list(layout.columns.iter().map(|column| format!(", {}", ident(&column.source_name))), "");
    let columns = format!("tableoid, ctid{columns}");
    let relations = oid_array(shape.relations());
    let (chosen, pages): (Vec<u32>, f64) = parse(source.read(SIZE, &[&relations, &PARTITION_GROUP.to_string()])?)?;
    let role = source.reader().to_string();
    let root = shape.oid.to_string();
    let chosen = oid_array(chosen);
    let path = source.read(PATH, &[&role, &root, &relations])?.unwrap_or_else(|| SAFE_PATH.into());
    let condition = layout.filter.as_ref().map_or(Some("true".into()), |filter| filter.expression.on_table(shape));
    let Some(condition) = condition else { return Ok(Vec::new()) };
    let read = |sample: &str, order: &str| -> Result<Vec<Vec<Option<String>>>, S::Error> {
        let rows = if shape.has_many_partitions() {
            source.read(PARTS, &[&role, &root, &chosen, &columns, sample])?
        } else {
            Some(format!("SELECT {columns} FROM {only} {} {sample}", shape.name))
        };
        let Some(rows) = rows else { return Ok(Vec::new()) };
        let some = format!("SELECT * FROM ({rows}) t WHERE {condition} {order} LIMIT {count}");
        let query =
            format!("SELECT pg_catalog.json_agg(ARRAY[{texts}]::text[] ORDER BY tableoid, ctid) FROM ({some}) t");
        Ok(parse(source.evaluate(&query, "", &path)?)?)
    };
    let percent = (100.0 * PAGES.max(count / 8) as f64 / pages.max(1.0)).min(100.0);
    let mut rows = read(&format!("TABLESAMPLE SYSTEM ({percent})"), "ORDER BY random()")?;
    if rows.len() < count && percent < 100.0 {
        rows = read("", "")?;
    }
    let decode = |text: Vec<u8>| raw.map(|raw| raw.decode(&text).into_owned()).unwrap_or(text);
    let row = |cells: &Vec<Option<String>>| {
        let cells: Vec<_> = cells.iter().map(|cell| hex::decode(cell.as_ref()?).ok().map(decode)).collect();
        cells.iter().map(|cell| cell.as_deref().map_or(Cell::Null, Cell::Text)).collect()
    };
    Ok(rows.iter().map(row).collect())
}

fn converted(layout: &Layout, row: &Row) -> String {
    let field = |(index, cell)| {
        (layout.target(index).name.clone(), layout.encode(index, cell).map_or(Value::Null, |value| value.to_json()))
    };
    Value::Object(layout.indexes().zip(row.cells()).map(field).collect()).to_string()
}

/// What `to_jsonb` gives at a PostgreSQL target. The source has its own types where the target has its.
fn cast<S: Session>(source: &S, layout: &Layout, rows: impl Iterator<Item = Row>) -> Result<Vec<String>, S::Error> {
    // The types go by their OIDs, as the sidecar has written the text of their names.
    let type_name = |oid: u32, typmod: i32| {
        let name =
            source.read("SELECT datasync._type_name($1::oid, $2::int)", &[&oid.to_string(), &typmod.to_string()]);
        name.map(Option::unwrap_or_default)
    };
    let column = |index: usize| {
        let theirs = layout.target(index);
        let ours = &layout.columns[index].source_type;
        let through = match way_through(&theirs.ty, ours) {
            Some(_) => format!("::{}", type_name(ours.base().oid, -1)?),
            None => String::new(),
        };
        let ty = if theirs.ty.base().is_builtin() { theirs.ty.base() } else { ours.base() };
        Ok(format!("(e.r ->> {index}){through}::{} AS {}", type_name(ty.oid, ty.typmod)?, ident(&theirs.name)))
    };
    let query = format!(
        "SELECT json_agg((SELECT to_jsonb(t.*)::text FROM (SELECT {}) t) ORDER BY e.n) \
         FROM json_array_elements($1::json) WITH ORDINALITY e (r, n)",
        layout.indexes().map(column).collect::<Result<Vec<_>, S::Error>>()?.join(", ")
    );
    let rows: Value = rows.map(|row| row.to_json()).collect();
    Ok(parse(source.evaluate(&query, &rows.to_string(), SAFE_PATH)?)?)
}

/// The columns that a new row has NULL in, and any problems.
fn extras(layout: &Layout, problems: &[Problem]) -> Value {
    let unwritten = layout.table.columns.iter().enumerate().filter(|(target, column)| {
        let is_null = !column.generated && (!column.defaulted || layout.retained.contains(&column.name));
        is_null && layout.columns.iter().all(|ours| ours.target != *target)
    });
    let mut extras: Map<_, _> = unwritten.map(|(_, column)| (column.name.clone(), Value::Null)).collect();
    if !problems.is_empty() {
        let reasons = problems.iter().rev().map(|it| (layout.target(it.index).name.clone(), it.reason.clone().into()));
        extras.insert("_problems".into(), Value::Object(reasons.collect()));
    }
    Value::Object(extras)
}
