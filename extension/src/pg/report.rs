//! Errors and notices. Those of pgrx hand the server UTF-8, whatever the database's encoding.

use pgrx::{PgLogLevel, PgSqlErrorCode, pg_sys};

use super::text;

#[must_use]
pub struct Report {
    code: i32,
    message: String,
    detail: Option<String>,
    hint: Option<String>,
}

impl Report {
    pub fn new(code: PgSqlErrorCode, message: impl Into<String>) -> Self {
        Self { code: code as i32, message: message.into(), detail: None, hint: None }
    }

    /// The server packs the five characters of an SQLSTATE into six bits each, the first lowest.
    pub fn with_sqlstate(sqlstate: &str, message: String) -> Self {
        let code = sqlstate
            .bytes()
            .take(5)
            .rev()
            .fold(0, |code, byte| (code << 6) | ((i32::from(byte) - i32::from(b'0')) & 0x3f));
        Self { code, message, detail: None, hint: None }
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()).filter(|text| !text.is_empty()), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()).filter(|text| !text.is_empty()), ..self }
    }

    pub fn error(self) -> ! {
        self.raise(PgLogLevel::ERROR);
        unreachable!("an error doesn't return")
    }

    pub fn warning(self) {
        self.raise(PgLogLevel::WARNING);
    }

    fn raise(self, level: PgLogLevel) {
        let mut data = self.into_data(level);
        // SAFETY: the server copies the texts before it raises, and the names that it keeps are static.
        unsafe { pg_sys::ThrowErrorData(&raw mut data) };
    }

    /// Its texts are in the current memory context.
    fn into_data(self, level: PgLogLevel) -> pg_sys::ErrorData {
        // SAFETY: it copies a string that ends in a NUL.
        let copy = |text: String| unsafe { pg_sys::pstrdup(text::to_c(&text).as_ptr()) };
        let [message, detail, hint] =
            [Some(self.message), self.detail, self.hint].map(|text| text.map_or(std::ptr::null_mut(), copy));
        pg_sys::ErrorData {
            elevel: level as _,
            sqlerrcode: self.code,
            filename: c"report.rs".as_ptr(),
            funcname: c"datasync".as_ptr(),
            message,
            detail,
            hint,
            ..Default::default()
        }
    }
}

/// An error that no statement should be able to cause.
pub fn internal(error: impl std::fmt::Display) -> ! {
    Report::new(PgSqlErrorCode::ERRCODE_INTERNAL_ERROR, error.to_string()).error()
}

/// Leaves the functions that are running out of the error that the caller is about to raise.
pub fn forget_context() {
    // SAFETY: the list may be empty, and whoever catches the error puts back the one that it had.
    unsafe { pg_sys::error_context_stack = std::ptr::null_mut() };
}
