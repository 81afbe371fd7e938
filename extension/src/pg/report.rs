//! Errors and notices. Those of pgrx hand the server UTF-8, whatever the database's encoding.

use pgrx::{PgLogLevel, PgSqlErrorCode, pg_sys};

use super::text;

#[must_use]
pub struct Report {
    code: PgSqlErrorCode,
    message: String,
    detail: Option<String>,
    hint: Option<String>,
}

impl Report {
    pub fn new(code: PgSqlErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), detail: None, hint: None }
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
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
            sqlerrcode: self.code as _,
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
