//! A dry run in the caller's own session.

use datasync_schema::dry_run::{self, Session};
use datasync_schema::{MONEY_DIGITS, RawText, Settings, SourceLocale, TableId, forecast};

use crate::caller;
use crate::pg::scan::Latest;
use crate::pg::{self, report, spi, text};

struct Backend {
    raw_text: Option<RawText>,
}

impl Session for Backend {
    type Error = serde_json::Error;

    fn reader(&self) -> u32 {
        caller::role()
    }

    fn raw_text(&self) -> Option<&RawText> {
        self.raw_text.as_ref()
    }

    fn read(&self, sql: &str, parameters: &[&str]) -> serde_json::Result<Option<String>> {
        Ok(pg::with_plain_output(|| spi::read(sql, parameters)))
    }

    fn evaluate(&self, sql: &str, parameter: &str, search_path: &str) -> serde_json::Result<Option<String>> {
        Ok(caller::evaluate(self.reader(), sql, parameter, search_path))
    }
}

/// Each row as a JSON object's text.
pub fn rows(settings: &Settings, table_id: TableId, count: usize) -> Vec<String> {
    let digits = pg::with_stream_output(|| spi::read(MONEY_DIGITS, &[])).and_then(|digits| digits.parse().ok());
    let backend = Backend { raw_text: text::raw_text() };
    let locale = SourceLocale::new(backend.raw_text.is_some(), digits.expect("the query gives a small number"));
    let Some((shape, layout)) = Latest::with(|latest| forecast::layout(latest, settings, table_id, locale)) else {
        return Vec::new();
    };
    dry_run::rows(&backend, settings, &shape, layout, count).unwrap_or_else(|error| report::internal(error))
}
