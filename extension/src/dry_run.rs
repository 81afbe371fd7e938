//! Samples a table's rows, and takes them through the transform and the conversions that the sidecar would.

use datasync_schema::describe::oid_array;
use datasync_schema::dialect::postgres::way_through;
use datasync_schema::{
    Cell, Layout, Lsn, Op, Problem, Question, Row, Settings, Shape, SourceOp, Stamp, TableId, Transform, ident, list,
};
use serde_json::{Map, Value};

use crate::pg::scan::Latest;
use crate::pg::{self, spi, text};
use crate::{caller, expression, forecast, seal};

/// The fewest pages that a sample is drawn from.
const PAGES: usize = 64;
/// The most partitions that it is drawn from, as each is locked with its indexes.
const PARTITIONS: usize = 32;

/// Each row as a JSON object's text.
pub fn rows(settings: &Settings, table_id: TableId, count: usize) -> Vec<String> {
    let Some((shape, layout)) = Latest::with(|latest| forecast::layout(latest, settings, table_id)) else {
        return Vec::new();
    };
    let stamp = Stamp::read_at(Lsn::ZERO);
    let ops: Vec<_> =
        sample(&shape, &layout, count).into_iter().map(|row| SourceOp { op: Op::Insert(row), stamp }).collect();
    let dialect = settings.dialect();
    let transform = Transform::new(&layout.into(), &*dialect).checking_types(&*dialect);
    let ask = |question: Question| {
        const DERIVE: &str = "SELECT datasync._derive($1::jsonb, $2::jsonb)";
        let answers = spi::read(DERIVE, &[&text::to_json(&question.derived.expression), &question.arguments]);
        question.answered(text::from_json(&answers.unwrap_or_default()))
    };
    let answers = transform.questions(&ops).into_iter().map(ask).collect();
    let rows = transform.apply(ops, answers).ops;

    let layout = transform.output();
    // A row whose key doesn't fit is shown too, though the sink would never get it.
    let blanked = rows.iter().filter_map(|row| Some(Problem::blank(row.problems(), row.wanted().new_row()?)));
    let objects: Vec<_> = if layout.converts_values() {
        blanked.map(|row| converted(layout, &row)).collect()
    } else {
        caller::as_role(caller::role(), || cast(layout, blanked))
    };
    objects.iter().zip(&rows).map(|(object, row)| with_extras(layout, object, row.problems())).collect()
}

/// Rows from all over the table, read in a time that doesn't grow with it.
fn sample(shape: &Shape, layout: &Layout, count: usize) -> Vec<Row> {
    const SIZE: &str = "
        SELECT json_build_array(coalesce(array_agg(r::int8), '{}'), coalesce(sum(size), 0) / current_setting('block_size')::int)
        FROM (SELECT r, size FROM unnest($1::oid[]) r, pg_relation_size(r) size WHERE size > 0 ORDER BY random() LIMIT $2::int) chosen";
    const PARTS: &str = "
        SELECT string_agg(datasync._partition_query($1::oid, $2::oid, leaf, $4, $5), ' UNION ALL ') FROM unnest($3::oid[]) leaf";
    // To plan a query, the server looks into the functions of the table's indexes.
    const PATH: &str = "
        SELECT datasync._usual_path($1::oid, $2::oid) FROM pg_index WHERE indrelid = ANY ($3::oid[]) AND num_nonnulls(indexprs, indpred) > 0 LIMIT 1";
    let texts = layout.columns.iter().map(|column| {
        let name = ident(&column.source_name);
        let text = format!("pg_catalog.format('%s', t.{name})");
        // JSON can't hold a stray byte.
        let bytes = format!("convert_to({text}, '{}')", if text::is_unchecked() { "SQL_ASCII" } else { "UTF8" });
        format!("CASE WHEN pg_catalog.num_nulls(t.{name}) = 0 THEN encode({bytes}, 'hex') END")
    });
    let texts = list(texts, ", ");
    let only = if shape.leaves.is_some() { "" } else { "ONLY" };
    let columns = list(layout.columns.iter().map(|column| format!(", {}", ident(&column.source_name))), "");
    let columns = format!("tableoid, ctid{columns}");
    let reader = caller::role();
    let relations = oid_array(shape.relations());
    let (chosen, pages): (Vec<u32>, f64) =
        text::from_json(&spi::read(SIZE, &[&relations, &PARTITIONS.to_string()]).unwrap_or_default());
    let role = reader.to_string();
    let root = shape.oid.to_string();
    let chosen = oid_array(chosen);
    let path = spi::read(PATH, &[&role, &root, &relations]).unwrap_or_else(|| "pg_catalog, pg_temp".into());
    let read = |sample: &str, order: &str| -> Vec<Vec<Option<String>>> {
        let rows = if shape.leaves().len() > PARTITIONS {
            pg::with_plain_output(|| spi::read(PARTS, &[&role, &root, &chosen, &columns, sample]))
        } else {
            Some(format!("SELECT {columns} FROM {only} {} {sample}", shape.name))
        };
        let query = |rows| {
            let some = format!("SELECT * FROM ({rows}) t {order} LIMIT {count}");
            format!("SELECT pg_catalog.json_agg(ARRAY[{texts}]::text[] ORDER BY tableoid, ctid) FROM ({some}) t")
        };
        let json = rows.and_then(|rows| expression::evaluate(reader, &query(rows), "", &path));
        json.map(|json| text::from_json(&json)).unwrap_or_default()
    };
    let percent = (100.0 * PAGES.max(count / 8) as f64 / pages.max(1.0)).min(100.0);
    let mut rows = read(&format!("TABLESAMPLE SYSTEM ({percent})"), "ORDER BY random()");
    if rows.len() < count && percent < 100.0 {
        rows = read("", "");
    }
    let row = |cells: &Vec<Option<String>>| {
        let cells: Vec<_> = cells.iter().map(|cell| hex::decode(cell.as_ref()?).ok()).collect();
        cells.iter().map(|cell| cell.as_deref().map_or(Cell::Null, Cell::Text)).collect()
    };
    rows.iter().map(row).collect()
}

fn converted(layout: &Layout, row: &Row) -> String {
    let field = |(index, cell)| {
        (layout.target(index).name.clone(), layout.encode(index, cell).map_or(Value::Null, |value| value.to_json()))
    };
    Value::Object(layout.indexes().zip(row.cells()).map(field).collect()).to_string()
}

/// What `to_jsonb` gives at a PostgreSQL target. The source has its own types where the target has its.
fn cast(layout: &Layout, rows: impl Iterator<Item = Row>) -> Vec<String> {
    let column = |index: usize| {
        let theirs = layout.target(index);
        let ours = &layout.columns[index].source_type;
        // The types go by their OIDs, as the sidecar has written the text of their names.
        let through = way_through(&theirs.ty, ours).map(|_| format!("::{}", seal::type_name((ours.base().oid, -1))));
        let ty = if theirs.ty.base().is_builtin() { theirs.ty.base() } else { ours.base() };
        let ty = seal::type_name((ty.oid, ty.typmod));
        format!("(e.r ->> {index}){}::{ty} AS {}", through.unwrap_or_default(), ident(&theirs.name))
    };
    let query = format!(
        "SELECT json_agg((SELECT to_jsonb(t.*)::text FROM (SELECT {}) t) ORDER BY e.n) \
         FROM json_array_elements($1::json) WITH ORDINALITY e (r, n)",
        list(layout.indexes().map(column), ", ")
    );
    let rows: Vec<Value> = rows.map(|row| row.to_json()).collect();
    let objects = pg::with_plain_output(|| spi::read(&query, &[&text::to_json(&rows)]));
    objects.map(|json| text::from_json(&json)).unwrap_or_default()
}

/// Adds the columns that a new row has NULL in, and any problems. The object stays text, so that no number is rounded.
fn with_extras(layout: &Layout, object: &str, problems: &[Problem]) -> String {
    let unwritten = layout.table.columns.iter().enumerate().filter(|(target, column)| {
        let is_null = !column.generated && (!column.defaulted || layout.retained.contains(&column.name));
        is_null && layout.columns.iter().all(|ours| ours.target != *target)
    });
    let mut extras: Map<_, _> = unwritten.map(|(_, column)| (column.name.clone(), Value::Null)).collect();
    if !problems.is_empty() {
        let reasons = problems.iter().rev().map(|it| (layout.target(it.index).name.clone(), it.reason.clone().into()));
        extras.insert("_problems".into(), Value::Object(reasons.collect()));
    }
    format!("[{object}, {}]", Value::Object(extras))
}
