//! Has the source compute a layout's derived columns, which takes rows to the layout that the sink gets.

use std::sync::Arc;

use datasync_schema::{Answer, Derived, Row};
use datasync_sink::{Changes, Layout, Op};

use super::Session;
use crate::catalog::Catalog;
use crate::fault::Result;

/// The most rows, and about the most bytes, that are computed at a time.
const ROWS: usize = 5_000;
const BYTES: usize = 2 << 20;

async fn ask(catalog: &Catalog, derived: &Derived, arguments: &str) -> Result<Vec<Answer>> {
    let (was, number) = (&derived.expression, derived.column.number);
    let answers = catalog.derive(was, arguments).await?;
    // Renaming a function changes how a generated column's expression reads, and no shape.
    if was.owner_of != 0
        && answers.first().is_some_and(Answer::names_nothing)
        && let Some(expression) = catalog.generated(was.owner_of, number).await?
        && expression.inputs.iter().map(|input| input.number).eq(was.inputs.iter().map(|input| input.number))
    {
        return catalog.derive(&expression, arguments).await;
    }
    Ok(answers)
}

/// `rows` in the layout that the sink gets.
pub async fn compute(catalog: &Catalog, layout: &Layout, mut rows: &[&Row]) -> Result<Vec<Row>> {
    let mut computed = Vec::with_capacity(rows.len());
    while !rows.is_empty() {
        let mut size = 0;
        let fits = |row: &&&Row| {
            size += row.size();
            size - row.size() < BYTES
        };
        let (piece, rest) = rows.split_at(rows.iter().take(ROWS).take_while(fits).count());
        let mut answers = Vec::new();
        for derived in &layout.derived {
            answers.push(match derived.arguments(piece) {
                Some(arguments) => ask(catalog, derived, &arguments).await?,
                None => Vec::new(),
            });
        }
        computed.extend(layout.complete(piece, answers));
        rows = rest;
    }
    Ok(computed)
}

impl Session<'_> {
    pub(super) async fn derive(&mut self, table_id: i32, Changes { layout, ops }: &mut Changes) -> Result<()> {
        if layout.derived.is_empty() {
            return Ok(());
        }
        let (mut images, mut origins) = (Vec::new(), Vec::new());
        for op in ops.iter_mut() {
            if let Op::Insert(new) | Op::Update { new, .. } = op
                && layout.derived.iter().any(|derived| derived.is_stale_in(new))
            {
                self.batch.refetch.entry(table_id).or_default().push(layout.key_of(new));
            }
            match op {
                Op::Insert(new) => images.push(new),
                Op::Update { old, new } => {
                    images.push(new);
                    origins.extend(old);
                }
                Op::Delete(old) => origins.push(old),
                Op::Clear => {}
            }
        }
        // A keyless row is found by its computed cells too, and any other by its key alone.
        if layout.key.is_empty() {
            images.append(&mut origins);
        }
        let mut rows = compute(self.catalog, layout, &images.iter().map(|row| &**row).collect::<Vec<_>>()).await?;
        rows.extend(layout.complete(&origins.iter().map(|row| &**row).collect::<Vec<_>>(), Vec::new()));
        images.into_iter().chain(origins).zip(rows).for_each(|(index, row)| *index = row);
        *layout = Arc::new(layout.output());
        Ok(())
    }
}
