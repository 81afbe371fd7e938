//! The replica identity of one table or partition: what it is, what bears on it, and setting it.

use std::collections::{BTreeMap, BTreeSet};

use datasync_schema::{ColumnId, Name, Shape, TableId, describe};
use serde::{Deserialize, Serialize};

use crate::pg::scan::{Key, Latest};
use crate::pg::{self, lookup, spi, text};

/// For the tables in $1, the indexes that could be their identity, with whether each covers the columns named in $2.
const IDENTITIES: &str = "
    SELECT json_agg(json_build_object(
        'oid', c.oid::int8, 'identity', relreplident,
        'indexes', ARRAY(
            SELECT json_build_object('primary', indisprimary, 'identity', indisreplident, 'columns', columns,
                                     'covers', $2 <> '[]' AND $2::jsonb <@ names)
            FROM pg_index, LATERAL (SELECT (indkey::int2[])[0:indnkeyatts - 1]) k (columns), LATERAL (
                SELECT jsonb_agg(attname) AS names FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (columns)
                HAVING bool_and(attnotnull)) a
            WHERE indrelid = c.oid AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL),
        'virtual_column', (SELECT min(attname::text) FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped)))
    FROM pg_class c WHERE c.oid = ANY ($1::oid[]) AND relkind = 'r' AND relpersistence = 'p'";

/// What other publications that send updates or deletes make of the tables in $1. Their columns differ between versions.
const OTHERS: &str = r"
    WITH RECURSIVE theirs AS MATERIALIZED (
        SELECT oid, pubname, puballtables, pubviaroot, to_jsonb(p) ->> 'pubgencols' = 'n' AS lacks_generated FROM pg_publication p
        WHERE pubname NOT LIKE 'datasync\_%' AND (pubupdate OR pubdelete)),
    up (leaf, oid) AS (
        SELECT leaf, leaf FROM unnest($1::oid[]) leaf WHERE EXISTS (SELECT FROM theirs)
        UNION SELECT leaf, inhparent FROM up JOIN pg_class c USING (oid) JOIN pg_inherits ON inhrelid = up.oid WHERE relispartition)
    SELECT json_agg(json_build_object('oid', leaf::int8, 'name', pubname, 'filters', listed ->> 'prqual' IS NOT NULL, 'omits_columns',
        listed ->> 'prattrs' IS NOT NULL AND (up.oid = leaf OR pubviaroot) OR lacks_generated IS TRUE AND EXISTS (
            SELECT FROM pg_attribute WHERE attrelid = leaf AND attgenerated = 's' AND NOT attisdropped)))
    FROM up, theirs p, LATERAL (SELECT (SELECT to_jsonb(r) FROM pg_publication_rel r WHERE prrelid = up.oid AND prpubid = p.oid)) r (listed)
    WHERE listed IS NOT NULL OR puballtables
       OR lacks_generated AND up.oid IN (SELECT relid FROM pg_get_publication_tables(pubname::text))";

/// A relation that holds rows, and what a synced table needs of its identity.
#[derive(Deserialize)]
pub struct Identity {
    pub oid: u32,
    pub identity: char,
    indexes: Vec<Index>,
    pub virtual_column: Option<String>,
    #[serde(skip)]
    pub forced: Option<Forced>,
    #[serde(skip)]
    others: Vec<Publication>,
}

#[derive(Deserialize)]
pub struct Index {
    pub primary: bool,
    identity: bool,
    columns: Vec<i16>,
    /// It has every column by which the sidecar finds a row.
    covers: bool,
}

/// A row of `datasync.forced_identity`.
#[derive(Serialize, Deserialize)]
pub struct Forced {
    pub previous: char,
    #[serde(default)]
    previous_key: Option<Vec<i16>>,
}

#[derive(Deserialize)]
pub struct Publication {
    oid: u32,
    pub name: String,
    filters: bool,
    omits_columns: bool,
}

impl Identity {
    pub fn is_covered(&self, by: impl Fn(&Index) -> bool) -> bool {
        self.indexes.iter().any(|index| index.covers && by(index))
    }

    fn is_by_key(&self) -> bool {
        self.is_covered(|index| (self.identity == 'd' && index.primary) || (self.identity == 'i' && index.identity))
    }

    /// The identity to go back to, if we made it FULL and needn't any more. Another's row filter may need FULL by now.
    pub fn undoing(&self) -> Option<char> {
        let forced = self.forced.as_ref().filter(|it| self.identity == 'f' && it.previous != 'n')?;
        let is_former = |index: &Index| Some(&index.columns) == forced.previous_key.as_ref();
        if self.others.iter().any(|other| other.filters) {
            None
        } else if self.indexes.iter().any(is_former) {
            self.is_covered(is_former).then_some('i')
        } else {
            self.is_covered(|index| index.primary).then_some('d')
        }
    }

    pub fn needs_full(&self) -> bool {
        !self.is_by_key() && self.undoing().is_none()
    }

    /// A publication whose updates FULL would break, unless the table's owner chose that.
    pub fn objector(&self) -> Option<&Publication> {
        self.others.iter().find(|other| other.omits_columns && (self.identity != 'f' || self.forced.is_some()))
    }

    pub fn set(&self, identity: char) {
        let parameters = [self.oid.to_string(), identity.to_string()];
        spi::write("SELECT datasync._set_identity($1::oid, $2::\"char\")", &[&parameters[0], &parameters[1]]);
    }

    pub fn forget(&self, latest: &Latest) {
        latest.map(c"forced_identity_pkey", &[Key::Oid(self.oid)], |row| row.delete());
    }

    pub fn force(&self, latest: &Latest) {
        const INSERT: &str = "
            INSERT INTO datasync.forced_identity
            SELECT * FROM jsonb_populate_record(NULL::datasync.forced_identity, $1::jsonb || jsonb_build_object('relid', $2))";
        let index = self.indexes.iter().find(|index| index.identity && self.identity == 'i');
        let forced = Forced { previous: self.identity, previous_key: index.map(|index| index.columns.clone()) };
        self.forget(latest);
        self.set('f');
        spi::write(INSERT, &[&text::to_json(&forced), &self.oid.to_string()]);
    }

    pub fn name(&self) -> Name {
        lookup::name_of(self.oid).unwrap_or_default()
    }
}

/// The identity of each relation that holds the table's rows.
pub fn identities(latest: &Latest, shape: &Shape) -> Vec<Identity> {
    let table_ids = latest.concerned(shape.oid, Some(&shape.name)).into_iter().map(|(_, table_id)| table_id);
    let chosen = |id: TableId| {
        let names = latest.sync_table(id).filter(|sync_table| !sync_table.removed)?.key?;
        match latest.last_shape(id)?.after {
            Some(ours) => (ours.oid == shape.oid).then_some(ours.key),
            None => names.iter().map(|name| Some(shape.column_named(name)?.id)).collect(),
        }
    };
    let column_ids: BTreeSet<ColumnId> =
        table_ids.filter_map(chosen).flatten().chain(shape.key.iter().copied()).collect();
    let key: Vec<_> = column_ids.into_iter().filter_map(|id| Some(&shape.column(id)?.name)).collect();
    let relations = describe::oid_array(shape.relations());
    let key = text::to_json(&key);
    let [found, others] =
        pg::with_plain_output(|| [spi::read(IDENTITIES, &[&relations, &key]), spi::read(OTHERS, &[&relations])]);
    let mut found: BTreeMap<u32, Identity> =
        found.iter().flat_map(|json| text::from_json::<Vec<Identity>>(json)).map(|it| (it.oid, it)).collect();
    for other in others.iter().flat_map(|json| text::from_json::<Vec<Publication>>(json)) {
        if let Some(it) = found.get_mut(&other.oid) {
            it.others.push(other);
        }
    }
    let forced = |oid| latest.last(c"forced_identity_pkey", &[Key::Oid(oid)]);
    found.into_values().map(|it| Identity { forced: forced(it.oid), ..it }).collect()
}
