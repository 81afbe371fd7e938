//! Holds a shape against what the stream says of a relation, to find what no trigger saw.

use crate::ids::ColumnId;
use crate::shape::{Column, Shape};
use crate::types::Type;

/// A relation as the stream describes it.
pub struct Streamed<'a> {
    pub columns: Vec<StreamedColumn<'a>>,
    /// Whether its replica identity is the whole row.
    pub full: bool,
}

pub struct StreamedColumn<'a> {
    pub name: &'a str,
    pub type_oid: u32,
    pub typmod: i32,
    pub identity: bool,
}

impl StreamedColumn<'_> {
    fn has_type(&self, ty: &Type) -> bool {
        (self.type_oid, self.typmod) == (ty.oid, ty.typmod)
    }
}

impl Streamed<'_> {
    /// For each streamed column, the column of `shape` that it is. `None` if the shape doesn't explain the relation.
    ///
    /// A partition may order its columns its own way. The table itself may not, so two names that swap are noticed.
    /// From PostgreSQL 18 on, stored generated columns are in the stream too.
    pub fn columns_in<'s>(&self, shape: &'s Shape) -> Option<Vec<&'s Column>> {
        let streamed = shape.columns.iter().filter(|column| !column.generated || self.has(&column.name));
        let columns: Vec<&Column> = match shape.leaves {
            None => streamed.collect(),
            Some(_) if streamed.count() != self.columns.len() => return None,
            Some(_) => self.columns.iter().map(|column| shape.column_named(column.name)).collect::<Option<_>>()?,
        };
        let same = |(ours, theirs): (&&Column, &StreamedColumn)| ours.name == theirs.name && theirs.has_type(&ours.ty);
        (columns.len() == self.columns.len() && columns.iter().zip(&self.columns).all(same) && self.identifies(shape))
            .then_some(columns)
    }

    fn has(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name)
    }

    fn identity(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().filter(|column| column.identity).map(|column| column.name)
    }

    /// Whether its updates and deletes say enough to find a row by the key of `shape`. With no identity it has none.
    fn identifies(&self, shape: &Shape) -> bool {
        self.full
            || self.identity().next().is_none()
            || (!shape.key.is_empty() && shape.key_columns().all(|key| self.identity().any(|name| name == key.name)))
    }

    /// A shape that explains the relation, as close to `known` as can be.
    ///
    /// `live` is the table as it is now, which may be later than the stream. `types` has the streamed types that are
    /// still in the catalog; one that is gone is carried as text.
    pub fn explain(&self, known: &Shape, live: Option<&Shape>, types: &[Type]) -> Shape {
        let rekeyed = live.cloned().map(|mut live| {
            live.keep_key(known);
            live
        });
        if let Some(live) = rekeyed.filter(|live| self.columns_in(live).is_some()) {
            return Shape { oid: known.oid, name: known.name.clone(), leaves: known.leaves.clone(), ..live };
        }
        let mut columns: Vec<Column> = Vec::new();
        for streamed in &self.columns {
            let ty = types.iter().find(|ty| streamed.has_type(ty)).cloned();
            let ty = ty.unwrap_or_else(|| Type { oid: streamed.type_oid, typmod: streamed.typmod, ..Type::text() });
            let is_free = |column_id| known.column(column_id).is_none_or(|was| !self.has(&was.name));
            let stays_generated = live.and_then(|live| live.column_named(streamed.name)).is_some_and(|it| it.generated);
            let later = live.and_then(|live| live.column_named(streamed.name)).filter(|column| is_free(column.id));
            columns.push(match known.column_named(streamed.name).or(later) {
                Some(column) if column.generated && stays_generated => Column { ty, ..column.clone() },
                Some(column) if streamed.has_type(&column.ty) => {
                    Column { generated: false, expression: None, ..column.clone() }
                }
                Some(column) => Column { ty, generated: false, expression: None, ..column.clone() },
                None => {
                    let spare = ColumnId::new_placeholder(known.columns.iter().chain(&columns).map(|column| column.id));
                    let name = streamed.name.to_owned();
                    let defaulted = true;
                    Column {
                        id: spare,
                        name,
                        ty,
                        collation: 0,
                        not_null: false,
                        generated: false,
                        defaulted,
                        expression: None,
                    }
                }
            });
        }
        let still_generated = |column: &&Column| column.generated && !self.has(&column.name);
        columns.extend(known.columns.iter().filter(still_generated).cloned());
        let mut shape = Shape { columns, ..known.clone() };
        if shape.key_columns().count() != shape.key.len() {
            shape.key = Vec::new();
            shape.chosen = false;
            shape.indexed = false;
        }
        if !self.identifies(&shape) {
            shape.chosen = false;
            shape.indexed = false;
            shape.key = self.identity().filter_map(|name| Some(shape.column_named(name)?.id)).collect();
        }
        shape
    }
}
