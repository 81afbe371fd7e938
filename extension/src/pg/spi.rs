//! SQL with text parameters, whose result is the first value of its first row.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_int;

use pgrx::{IntoDatum, pg_sys};

use super::text;

thread_local! {
    /// The plans that last as long as the session. The server makes them again when what they depend on changes.
    static PLANS: RefCell<BTreeMap<&'static str, pg_sys::SPIPlanPtr>> = const { RefCell::new(BTreeMap::new()) };
}

/// Runs a query under the active snapshot, whatever the isolation level.
pub fn read(sql: &str, parameters: &[&str]) -> Option<String> {
    execute(|| prepare(sql, parameters.len(), 0), parameters, true)
}

/// The same for a query that takes longer to plan than to run, and whose plan doesn't depend on its parameters.
pub fn read_planned(sql: &'static str, parameters: &[&str]) -> Option<String> {
    let plan = || {
        PLANS.with_borrow(|plans| plans.get(sql).copied()).unwrap_or_else(|| {
            let plan = prepare(sql, parameters.len(), pg_sys::CURSOR_OPT_GENERIC_PLAN);
            // SAFETY: the plan has just been made.
            unsafe { pg_sys::SPI_keepplan(plan) };
            PLANS.with_borrow_mut(|plans| plans.insert(sql, plan));
            plan
        })
    };
    execute(plan, parameters, true)
}

/// Runs a statement as the transaction's next.
pub fn write(sql: &str, parameters: &[&str]) -> Option<String> {
    execute(|| prepare(sql, parameters.len(), 0), parameters, false)
}

/// A plan for so many `parameters`, which lasts until the present connection to SPI ends.
fn prepare(sql: &str, parameters: usize, options: u32) -> pg_sys::SPIPlanPtr {
    let sql = text::to_c(sql);
    let mut types = vec![pg_sys::TEXTOID; parameters];
    // SAFETY: there is a type for each parameter, and SPI copies those and the text.
    let plan =
        unsafe { pg_sys::SPI_prepare_cursor(sql.as_ptr(), parameters as c_int, types.as_mut_ptr(), options as c_int) };
    assert!(!plan.is_null(), "SPI could not prepare a statement");
    plan
}

fn execute(plan: impl FnOnce() -> pg_sys::SPIPlanPtr, parameters: &[&str], read_only: bool) -> Option<String> {
    let mut values: Vec<_> = parameters.iter().filter_map(|value| text::to_server(value).into_datum()).collect();
    // SAFETY: the plan is valid and has a value for each parameter, and the result is copied before SPI frees it.
    unsafe {
        pg_sys::SPI_connect();
        let plan = plan();
        assert_eq!(pg_sys::SPI_getargcount(plan) as usize, values.len(), "a query got other parameters than before");
        let status = pg_sys::SPI_execute_plan(plan, values.as_mut_ptr(), std::ptr::null(), read_only, 0);
        assert!(status >= 0, "SPI failed with status {status}");
        let table = pg_sys::SPI_tuptable.as_ref().filter(|table| table.numvals > 0);
        let value = table.and_then(|table| text::from_c(pg_sys::SPI_getvalue(*table.vals, table.tupdesc, 1)));
        pg_sys::SPI_finish();
        value
    }
}
