//! SQL with text parameters, whose result is the first value of its first row.

use std::ffi::c_int;

use pgrx::{IntoDatum, pg_sys};

use super::text;

/// Runs a query under the active snapshot, whatever the isolation level.
pub fn read(sql: &str, parameters: &[&str]) -> Option<String> {
    execute(sql, parameters, true)
}

/// Runs a statement as the transaction's next.
pub fn write(sql: &str, parameters: &[&str]) -> Option<String> {
    execute(sql, parameters, false)
}

fn execute(sql: &str, parameters: &[&str], read_only: bool) -> Option<String> {
    let sql = text::to_c(sql);
    let mut types = vec![pg_sys::TEXTOID; parameters.len()];
    let mut values: Vec<_> = parameters.iter().filter_map(|value| text::to_server(value).into_datum()).collect();
    // SAFETY: there is a type and a value for each parameter, and the result is copied before SPI frees it.
    unsafe {
        pg_sys::SPI_connect();
        let count = values.len() as c_int;
        let nulls = std::ptr::null();
        let status = pg_sys::SPI_execute_with_args(
            sql.as_ptr(),
            count,
            types.as_mut_ptr(),
            values.as_mut_ptr(),
            nulls,
            read_only,
            0,
        );
        assert!(status >= 0, "SPI failed with status {status}");
        let table = pg_sys::SPI_tuptable.as_ref().filter(|table| table.numvals > 0);
        let value = table.and_then(|table| text::from_c(pg_sys::SPI_getvalue(*table.vals, table.tupdesc, 1)));
        pg_sys::SPI_finish();
        value
    }
}
