//! What ties the syncs to one database and one installation of the extension.

use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::ObjectType::{OBJECT_EXTENSION, OBJECT_SCHEMA};
use pgrx::pg_sys::RoleSpecType::{ROLESPEC_CURRENT_ROLE, ROLESPEC_CURRENT_USER};
use pgrx::pg_sys::{self, NodeTag};

use crate::pg;
use crate::pg::report::Report;
use crate::pg::trigger::Trigger;

/// What `datasync._home` gives.
pub fn identity() -> Option<String> {
    pg::spi::read("SELECT datasync._home()", &[])
}

/// Raises unless the catalog is of the library's version, so that nothing is written to one that may read it otherwise.
pub fn require_own_catalog() {
    const LIBRARY: &str = env!("CARGO_PKG_VERSION");
    const SQL: &str = "SELECT extversion FROM pg_extension WHERE extname = 'datasync'";
    let installed = pg::with_snapshot(|| pg::spi::read(SQL, &[])).unwrap_or_default();
    if installed != LIBRARY {
        let message = format!("the extension is of version {installed} and its library of {LIBRARY}");
        Report::new(PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message)
            .hint("ALTER EXTENSION datasync UPDATE;")
            .error();
    }
}

/// Whether the syncs must go ahead of the statement. If that is then refused, they come back with the rollback.
pub fn drops_the_extension(trigger: &Trigger) -> bool {
    let statement = trigger.event.parsetree;
    let is_clients_own = trigger.context.is_null();
    // SAFETY: both only read the backend's own state.
    let (role, is_superuser) = unsafe { (pg_sys::GetOuterUserId(), pg_sys::superuser_arg(pg_sys::GetOuterUserId())) };
    if is_clients_own && !is_superuser {
        return false;
    }
    // SAFETY: the parse tree outlives the trigger. An extension or a schema is named by a string, and a role by its spec.
    unsafe {
        if let Some(drop) = pg::downcast::<pg_sys::DropStmt>(statement, NodeTag::T_DropStmt) {
            let is_ours = |name| pg::version::string_value(name).is_some_and(|name| name == "datasync");
            matches!(drop.removeType, OBJECT_EXTENSION | OBJECT_SCHEMA)
                && pg::pointers::<pg_sys::Node>(drop.objects).into_iter().any(|name| is_ours(name.cast_const()))
        } else if let Some(drop) = pg::downcast::<pg_sys::DropOwnedStmt>(statement, NodeTag::T_DropOwnedStmt) {
            const OWNER: &str = "SELECT extowner FROM pg_extension WHERE extname = 'datasync'";
            let owner = pg::with_snapshot(|| pg::with_plain_output(|| pg::spi::read(OWNER, &[])));
            let is_owner = |spec: *const pg_sys::RoleSpec| {
                let named = match (*spec).roletype {
                    // The trigger runs as its owner, and hides whom a function runs as.
                    ROLESPEC_CURRENT_ROLE | ROLESPEC_CURRENT_USER => is_clients_own.then_some(role),
                    _ => Some(pg_sys::get_rolespec_oid(spec, true)),
                };
                named.is_some_and(|named| Some(u32::from(named).to_string()) == owner)
            };
            pg::pointers::<pg_sys::RoleSpec>(drop.roles).into_iter().any(|role| is_owner(role.cast_const()))
        } else {
            false
        }
    }
}
