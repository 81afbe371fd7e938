//! `datasync status`.

mod reader;
mod table;

use std::io::{ErrorKind, IsTerminal, Write, stdout};

use datasync_conninfo::Conninfo;

pub use self::reader::{Reader, SyncStatus};
use crate::cli::Status;
use crate::signals::stop_signal;
use crate::text;

/// The exit codes are those of a Nagios plugin: 0 for ok, 1 for a warning, 2 for an error, and this.
pub const UNKNOWN: u8 = 3;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

/// Gives the exit code. After watching, it is that of the last look.
pub fn run(arguments: &Status) -> u8 {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let code = runtime.map_err(|error| format!("cannot start: {error}")).and_then(|runtime| {
        let code = runtime.block_on(show(arguments));
        // A name's look-up may still hang.
        runtime.shutdown_background();
        code
    });
    code.unwrap_or_else(|message| complain(&message))
}

fn complain(message: &str) -> u8 {
    eprintln!("datasync: {}", text::printable(message));
    UNKNOWN
}

async fn show(arguments: &Status) -> Result<u8, String> {
    let source = Conninfo::parse_or_dbname(&arguments.source).map_err(|error| format!("invalid --source: {error}"))?;
    let reader = Reader::new(source, arguments.only.clone(), arguments.timeout);
    let Some(pause) = arguments.watch else {
        let (page, code) = look(&reader, arguments).await?;
        return print(&page).map(|_| code);
    };
    let redraws =
        !arguments.json && stdout().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
    let (before, after) = if redraws { (CLEAR_SCREEN, "") } else { ("", if arguments.json { "" } else { "\n" }) };
    let stop = stop_signal()?;
    let mut last = UNKNOWN;
    let watch = async {
        loop {
            let has_reader = match look(&reader, arguments).await {
                Ok((page, code)) => {
                    last = code;
                    print(&format!("{before}{page}{after}"))?
                }
                // The old table mustn't stay on the screen as if it were true.
                Err(message) => print(before).inspect(|_| last = complain(&message))?,
            };
            if !has_reader {
                return Ok::<_, String>(());
            }
            tokio::time::sleep(pause).await;
        }
    };
    tokio::select! {
        ended = watch => ended?,
        () = stop => {}
    }
    Ok(last)
}

async fn look(reader: &Reader, arguments: &Status) -> Result<(String, u8), String> {
    let syncs = reader.syncs().await?;
    if let Some(name) = arguments.only.iter().find(|name| syncs.iter().all(|sync| sync.sync != **name)) {
        return Err(format!("sync \"{name}\" does not exist"));
    }
    let page = if arguments.json {
        text::printable_json(&serde_json::to_string(&syncs).map_err(|error| error.to_string())?) + "\n"
    } else if arguments.watch.is_some() {
        table::syncs(&syncs) + &table::bars(&reader.jobs().await?)
    } else {
        table::syncs(&syncs)
    };
    let codes = syncs.iter().map(|sync| match &*sync.health {
        "ok" => 0,
        "warn" => 1,
        _ => 2,
    });
    Ok((page, codes.max().unwrap_or(0)))
}

/// Says whether anything still reads the output.
fn print(page: &str) -> Result<bool, String> {
    match stdout().write_all(page.as_bytes()).and_then(|()| stdout().flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(format!("cannot write the output: {error}")),
    }
}
