//! The log, as text or as one flat JSON object a line.

use std::fmt;
use std::io::IsTerminal;

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::registry::LookupSpan;

use crate::cli::LogFormat;
use crate::text;

pub fn start(level: Level, format: LogFormat) {
    // Only our own crates: at debug level the drivers would log the values and the URLs that they send.
    let log = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(format!("datasync={level}")));
    let log = log.with_writer(std::io::stderr);
    match format {
        LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).with_target(false).init(),
        LogFormat::Json => {
            log.fmt_fields(Json).event_format(Json).init();
            std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
        }
    }
}

struct Json;

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }
}

impl<'w> FormatFields<'w> for Json {
    fn format_fields<R: RecordFields>(&self, mut writer: Writer<'w>, recorded: R) -> fmt::Result {
        let mut fields = Fields::default();
        recorded.record(&mut fields);
        write!(writer, "{}", Value::Object(fields.0))
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, Json> for Json {
    fn format_event(&self, context: &FmtContext<'_, S, Json>, mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut line = Fields::default();
        let mut now = String::new();
        for span in context.event_scope().into_iter().flat_map(|scope| scope.from_root()) {
            let stored = span.extensions();
            let fields = stored.get::<FormattedFields<Json>>().and_then(|text| serde_json::from_str(text).ok());
            // The span `sync{name="dw"}` becomes `"sync":"dw"`.
            for (key, value) in fields.unwrap_or_else(Map::new) {
                line.0.insert(if key == "name" { span.name().into() } else { key }, value);
            }
        }
        event.record(&mut line);
        SystemTime.format_time(&mut Writer::new(&mut now))?;
        line.0.insert("timestamp".into(), now.into());
        line.0.insert("level".into(), event.metadata().level().as_str().to_lowercase().into());
        writeln!(out, "{}", text::printable_json(&Value::Object(line.0).to_string()))
    }
}
