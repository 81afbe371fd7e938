//! Lookups in the system catalogs, cheap enough for every DDL statement. They lock no user table and check no rights.

use std::ffi::c_int;

use datasync_schema::Name;
use pgrx::pg_sys;

use super::scan::Key;
use super::text;

/// What a relation is, if it still exists.
pub struct Relation {
    pub kind: u8,
    pub temporary: bool,
    pub is_partition: bool,
    pub row_type: u32,
}

pub fn relation(relid: u32) -> Option<Relation> {
    // SAFETY: a tuple from the RELOID cache is a `pg_class` row, and is read before it is released.
    unsafe {
        let tuple = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::RELOID as c_int, relid.into());
        let class = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(tuple.as_mut()?);
        let relation = Relation {
            kind: class.relkind as u8,
            temporary: class.relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP,
            is_partition: class.relispartition,
            row_type: class.reltype.into(),
        };
        pg_sys::ReleaseSysCache(tuple);
        Some(relation)
    }
}

pub fn table_of_index(index: u32) -> Option<u32> {
    // SAFETY: it gives zero for an unknown OID.
    Some(unsafe { pg_sys::IndexGetRelation(index.into(), true) }.into()).filter(|&oid| oid != 0)
}

pub fn name_of(relid: u32) -> Option<Name> {
    // SAFETY: both give null for an unknown OID, and otherwise a string.
    unsafe {
        let schema = text::from_c(pg_sys::get_namespace_name(pg_sys::get_rel_namespace(relid.into())))?;
        Some(Name { schema, name: text::from_c(pg_sys::get_rel_name(relid.into()))? })
    }
}

pub fn schema_named(name: &str) -> Option<u32> {
    // SAFETY: it takes a string, and gives zero for an unknown name.
    Some(unsafe { pg_sys::get_namespace_oid(text::to_c(name).as_ptr(), true) }.into()).filter(|&oid| oid != 0)
}

pub fn relation_named(name: &Name) -> Option<u32> {
    let schema = schema_named(&name.schema)?;
    // SAFETY: as above.
    Some(unsafe { pg_sys::get_relname_relid(text::to_c(&name.name).as_ptr(), schema.into()) }.into())
        .filter(|&oid| oid != 0)
}

pub fn column_named(relid: u32, name: &str) -> Option<i16> {
    // SAFETY: it takes a string, and gives zero for an unknown name.
    Some(unsafe { pg_sys::get_attnum(relid.into(), text::to_c(name).as_ptr()) }).filter(|&attnum| attnum > 0)
}

/// Reads the fixed part of the rows of a system catalog whose leading index columns hold `keys`.
///
/// # Safety
/// `Row` must be laid out as the catalog's rows begin, and each key must name a column of the index, in order.
unsafe fn scan<Row, T>(catalog: u32, index: u32, keys: &[(u32, u32)], read: impl Fn(&Row) -> T) -> Vec<T> {
    let mut keys: Vec<_> = keys.iter().map(|&(column, oid)| Key::Oid(oid).on(column as i16)).collect();
    let mut found = Vec::new();
    // SAFETY: the catalog stays open for the scan, and each tuple is read before the next is fetched.
    unsafe {
        let table = pg_sys::table_open(catalog.into(), pg_sys::AccessShareLock as _);
        let scan = pg_sys::systable_beginscan(
            table,
            index.into(),
            true,
            std::ptr::null_mut(),
            keys.len() as c_int,
            keys.as_mut_ptr(),
        );
        while let Some(tuple) = pg_sys::systable_getnext(scan).as_mut() {
            found.push(read(&*pg_sys::heap_tuple_get_struct::<Row>(tuple)));
        }
        pg_sys::systable_endscan(scan);
        pg_sys::table_close(table, pg_sys::AccessShareLock as _);
    }
    found
}

/// The fixed part of a `pg_inherits` row, for which pgrx has no struct.
#[repr(C)]
struct Inherits {
    child: u32,
    parent: u32,
}

const PG_INHERITS: u32 = 2611;

pub fn parents(relid: u32) -> Vec<u32> {
    const BY_CHILD: u32 = 2680;
    // SAFETY: that index starts with the first column, `inhrelid`.
    unsafe { scan(PG_INHERITS, BY_CHILD, &[(1, relid)], |row: &Inherits| row.parent) }
}

pub fn children(relid: u32) -> Vec<u32> {
    const BY_PARENT: u32 = 2187;
    // SAFETY: that index is on the second column, `inhparent`.
    unsafe { scan(PG_INHERITS, BY_PARENT, &[(2, relid)], |row: &Inherits| row.child) }
}

/// Something that is built on a type, or lives in a schema.
pub enum Dependent {
    Type(u32),
    Relation(u32),
}

/// The types and relations that depend on `object`, which is a row of the catalog `class`.
pub fn dependents(class: pg_sys::Oid, object: u32) -> Vec<Dependent> {
    /// The start of a `pg_depend` row.
    #[repr(C)]
    struct Depend {
        class: pg_sys::Oid,
        object: u32,
    }
    const PG_DEPEND: u32 = 2608;
    const BY_REFERENCE: u32 = 2674;
    let read = |row: &Depend| match row.class {
        pg_sys::TypeRelationId => Some(Dependent::Type(row.object)),
        pg_sys::RelationRelationId => Some(Dependent::Relation(row.object)),
        _ => None,
    };
    // SAFETY: that index starts with the fourth and fifth columns, `refclassid` and `refobjid`.
    let found = unsafe { scan(PG_DEPEND, BY_REFERENCE, &[(4, class.into()), (5, object)], read) };
    found.into_iter().flatten().collect()
}

/// The function of the `datasync` schema that has this name and takes one `text`.
pub fn own_function(name: &std::ffi::CStr) -> Option<pg_sys::Oid> {
    let schema = schema_named("datasync")?;
    let cache = pg_sys::SysCacheIdentifier::PROCNAMEARGSNSP as c_int;
    // SAFETY: the cache's keys are a name, an `oidvector` and a schema, and the fourth is unused.
    let oid = unsafe {
        let arguments = pg_sys::buildoidvector([pg_sys::TEXTOID].as_ptr(), 1);
        let column = pg_sys::Anum_pg_proc_oid as i16;
        pg_sys::GetSysCacheOid(cache, column, name.as_ptr().into(), arguments.into(), schema.into(), 0.into())
    };
    (oid != pg_sys::InvalidOid).then_some(oid)
}
