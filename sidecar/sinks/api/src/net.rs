//! The net effect of a run of changes on each row.

use datasync_schema::Row;
use foldhash::HashMap;

use crate::{Layout, Op};

/// What became of one row. Rows are followed through changes of key, so cells that were never sent stay with theirs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Effect {
    /// What identified it at the start. `None` if it was inserted.
    pub origin: Option<Row>,
    /// The row at the end. `None` if it was deleted.
    pub image: Option<Row>,
    /// Whether something else identifies it now.
    pub moved: bool,
}

/// Whether `ops` clear the table, and their effects after the last that does.
pub fn net<'a>(layout: &Layout, ops: impl IntoIterator<Item = &'a Op>) -> (bool, Vec<Effect>) {
    net_by(layout, None, ops)
}

/// The same, but the rows of a keyless table are known by the cells at `matched`. Its other cells, such as timestamps,
/// may differ between one operation's new row and the next one's old row.
pub fn net_by<'a>(
    layout: &Layout,
    matched: Option<&[usize]>,
    ops: impl IntoIterator<Item = &'a Op>,
) -> (bool, Vec<Effect>) {
    let matched = matched.filter(|_| layout.key.is_empty());
    let narrowed = |key: &Row| matched.map(|indexes| key.pick(indexes));
    let ops = ops.into_iter();
    let mut effects: Vec<Effect> = Vec::with_capacity(ops.size_hint().0);
    // For each identity, the latest effect whose row has it now. Equal rows of a keyless table are chained by `twin`.
    let mut holder: HashMap<Row, usize> = HashMap::with_capacity_and_hasher(effects.capacity(), Default::default());
    let mut twin: HashMap<usize, usize> = HashMap::default();
    let mut cleared = false;
    for op in ops {
        let (old, new) = match op {
            Op::Insert(new) => (None, Some(new)),
            Op::Update { old, new } => (Some(old.as_ref().unwrap_or(new)), Some(new)),
            Op::Delete(old) => (Some(old), None),
            Op::Clear => {
                cleared = true;
                effects = Vec::new();
                holder = HashMap::default();
                twin = HashMap::default();
                continue;
            }
        };
        let origin = old.map(|old| layout.key_of(old));
        let key = match (op, &origin) {
            (Op::Update { old: None, .. }, origin) => origin.clone(),
            _ => new.map(|new| layout.key_of(new)),
        };
        let known = origin.as_ref().and_then(|origin| {
            let (identity, index) = holder.remove_entry(narrowed(origin).as_ref().unwrap_or(origin))?;
            holder.extend(twin.remove(&index).map(|next| (identity, next)));
            Some(index)
        });
        let index = known.unwrap_or_else(|| {
            effects.push(Effect { origin, image: None, moved: false });
            effects.len() - 1
        });
        let effect = &mut effects[index];
        effect.image = new.map(|new| effect.image.as_ref().map_or_else(|| new.clone(), |older| new.over(older)));
        effect.moved = effect.origin != key;
        if let Some(displaced) = key.and_then(|key| holder.insert(narrowed(&key).unwrap_or(key), index)) {
            if layout.key.is_empty() {
                twin.insert(index, displaced);
            } else {
                // Rows that were truncated at the source and retained here can meet a new row of their key.
                effects[displaced].image = None;
            }
        }
    }
    effects.retain(|effect| effect.origin.is_some() || effect.image.is_some());
    (cleared, effects)
}

#[cfg(test)]
mod tests {

    use datasync_schema::Cell;

    use super::*;

    fn row(cells: &str) -> Row {
        cells.split(' ').map(|cell| if cell == "?" { Cell::Keep } else { Cell::Text(cell.as_bytes()) }).collect()
    }

    fn effects(key: &[usize], ops: &[Op]) -> Vec<(Option<Row>, Option<Row>)> {
        let layout = Layout { key: key.to_vec(), ..Layout::default() };
        net(&layout, ops).1.into_iter().map(|effect| (effect.origin, effect.image)).collect()
    }

    fn update(old: &str, new: &str) -> Op {
        Op::Update { old: (!old.is_empty()).then(|| row(old)), new: row(new) }
    }

    #[test]
    fn a_row_keeps_its_cells_when_another_takes_its_key() {
        let ops = [
            update("", "1 big"),
            update("1 ?", "3 ?"),
            update("2 ?", "1 ?"),
            Op::Insert(row("2 x")),
            Op::Delete(row("2 x")),
        ];
        assert_eq!(effects(&[0], &ops), [(Some(row("1")), Some(row("3 big"))), (Some(row("2")), Some(row("1 ?")))]);
    }

    #[test]
    fn equal_rows_are_counted() {
        let ops =
            [Op::Insert(row("a")), Op::Insert(row("a")), Op::Delete(row("a")), update("a", "b"), Op::Delete(row("a"))];
        assert_eq!(effects(&[], &ops), [(None, Some(row("b"))), (Some(row("a")), None)]);
    }

    #[test]
    fn a_keyless_row_is_followed_by_the_cells_that_are_matched() {
        let ops = [update("a 1", "b 1"), update("b 2", "c 2"), Op::Insert(row("d 3")), Op::Delete(row("d 4"))];
        let effect = Effect { origin: Some(row("a 1")), image: Some(row("c 2")), moved: true };
        assert_eq!(net_by(&Layout::default(), Some(&[0]), &ops).1, [effect]);
    }

    #[test]
    fn clearing_forgets_what_came_before() {
        assert_eq!(effects(&[0], &[update("", "1 a"), Op::Clear, Op::Insert(row("1 b"))]), [(None, Some(row("1 b")))]);
    }
}
