//! The examples in the manual, so that tests run them as they are printed.
//!
//! An `sql` block is a script, which a test takes from [`examples`]. A `console` block is a transcript of commands and
//! their output, which [`Console::follow`] types into real programs and compares:
//!
//! ```text
//! $ createdb shop            a command for bash
//! shop=# SELECT 1            a command for psql in database shop, or with dw=# in database dw
//! shop-#     AS one;         more of that command
//!  one                       any other line is output
//! ```
//!
//! With `UPDATE_MANUAL=1`, the output is written to the page instead of being compared with it.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use tempfile::TempDir;

use crate::session::options;
use crate::{Cluster, program, stage, until_ok};

/// A fenced block of a page.
pub struct Block {
    /// The nearest heading above it.
    pub heading: String,
    pub language: String,
    pub text: String,
}

/// The path of a page of `docs/`.
pub fn path(page: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(page)
}

#[track_caller]
pub fn read(page: &str) -> String {
    fs::read_to_string(path(page)).unwrap_or_else(|error| panic!("can't read {page}: {error}"))
}

/// Every fenced block of a page, in order.
#[track_caller]
pub fn blocks(page: &str) -> Vec<Block> {
    let text = read(page);
    let mut heading = "";
    let mut blocks = Vec::new();
    for (index, part) in text.split("```").enumerate() {
        if index % 2 == 0 {
            heading = part.lines().rfind(|line| line.starts_with('#')).unwrap_or(heading);
            continue;
        }
        let (language, text) = part.split_once('\n').expect("a fence ends its line");
        let heading = heading.trim_start_matches(['#', ' ']).to_owned();
        blocks.push(Block { heading, language: language.to_owned(), text: text.to_owned() });
    }
    blocks
}

#[track_caller]
fn blocks_under(page: &str, heading: &str, language: &str) -> Vec<String> {
    let matching = blocks(page).into_iter().filter(|block| block.heading == heading && block.language == language);
    let texts: Vec<_> = matching.map(|block| block.text).collect();
    assert!(!texts.is_empty(), "{page} has no {language} block under {heading:?}");
    texts
}

/// The `sql` blocks under a heading of a page, up to the next heading.
#[track_caller]
pub fn examples(page: &str, heading: &str) -> Vec<String> {
    blocks_under(page, heading, "sql")
}

/// Where a command is typed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Prompt {
    Shell,
    Psql { database: &'static str },
}

/// One command of a transcript.
struct Step {
    prompt: Prompt,
    /// Its lines as the page has them, with their prompts.
    printed: String,
    command: String,
    output: String,
}

impl Step {
    /// Whether it only reads one of datasync's views. The sidecar updates those in its own time.
    fn reads_a_view(&self) -> bool {
        self.command.starts_with("SELECT ")
            && !self.command.starts_with("SELECT datasync.")
            && self.command.contains("FROM datasync.")
    }
}

/// The prompt that `word` is, if any, and whether it starts a command rather than continuing one.
fn parse_prompt(word: &str) -> Option<(Prompt, bool)> {
    if word == "$" {
        return Some((Prompt::Shell, true));
    }
    let database = ["shop", "dw"].into_iter().find(|database| word.starts_with(database))?;
    // psql adds `*` in a transaction or `!` in a failed one, and ends with `>` for a role that is no superuser.
    match word[database.len()..].strip_suffix(['#', '>'])?.trim_end_matches(['*', '!']) {
        "=" => Some((Prompt::Psql { database }, true)),
        "-" | "(" => Some((Prompt::Psql { database }, false)),
        _ => None,
    }
}

#[track_caller]
fn parse_transcript(transcript: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    for line in transcript.split_inclusive('\n') {
        let (word, rest) = line.split_once(' ').unwrap_or_default();
        let prompt = parse_prompt(word);
        if let Some((prompt, true)) = prompt {
            steps.push(Step { prompt, printed: String::new(), command: String::new(), output: String::new() });
        }
        let step = steps.last_mut().expect("a transcript starts with a prompt");
        if prompt.is_some() {
            step.printed += line;
            step.command += rest;
        } else {
            step.output += line;
        }
    }
    steps
}

/// The words of some output, with `None` for each time such as `2026-03-02T09:14:07Z`. Nothing else may vary.
fn mask_times(output: &str) -> Vec<Option<&str>> {
    let is_time = |word: &str| word.replace(|c: char| c.is_ascii_digit(), "0") == "0000-00-00T00:00:00Z";
    output.split(' ').map(|word| (!is_time(word)).then_some(word)).collect()
}

/// A running bash or psql, with its standard output and standard error in one stream, as on a screen.
struct Terminal {
    child: Child,
    screen: BufReader<PipeReader>,
    /// The program's command that prints a line.
    echo: &'static str,
}

impl Terminal {
    fn open(mut command: Command, echo: &'static str) -> Self {
        let (reader, writer) = io::pipe().expect("make a pipe");
        command.stdin(Stdio::piped()).stdout(writer.try_clone().expect("share the pipe")).stderr(writer);
        Self { child: command.spawn().expect("start the program"), screen: BufReader::new(reader), echo }
    }

    /// Types a command, and gives what it prints, without the spaces that psql ends lines with.
    #[track_caller]
    fn enter(&mut self, command: &str) -> String {
        const END: &str = "end-of-output";
        let keyboard = self.child.stdin.as_mut().expect("stdin is piped");
        writeln!(keyboard, "{command}{} {END}", self.echo).expect("type a command");
        let mut output = String::new();
        for line in (&mut self.screen).lines() {
            let line = line.expect("read the output");
            if line == END {
                return output;
            }
            output += line.trim_end();
            output += "\n";
        }
        panic!("the program ended at {command}{output}");
    }
}

impl Drop for Terminal {
    /// Both programs exit at the end of their input, which `wait` closes. So does the death of the test.
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}

/// What a reader of the manual has open: a shell, and a psql session for each database, all as the superuser.
pub struct Console {
    terminals: HashMap<Prompt, Terminal>,
    cluster: Cluster,
    directory: TempDir,
}

impl Console {
    pub fn new(cluster: &Cluster) -> Self {
        Self { terminals: HashMap::new(), cluster: cluster.clone(), directory: stage::scratch() }
    }

    /// Runs the `console` blocks under a heading of a page. Each command must print what the page shows, times aside.
    #[track_caller]
    pub fn follow(&mut self, page: &str, heading: &str) {
        for transcript in blocks_under(page, heading, "console") {
            if env::var_os("UPDATE_MANUAL").is_some() {
                self.update(page, &transcript);
                continue;
            }
            for step in parse_transcript(&transcript) {
                self.check(&format!("{page}, under {heading:?}"), &step);
            }
        }
    }

    /// Types a command into the shell. Gives whether it succeeded, and what it printed.
    #[track_caller]
    pub fn try_run(&mut self, command: &str) -> (bool, String) {
        let command = format!("{command}\necho \"exit $?\"\n");
        let output =
            self.enter(&Step { prompt: Prompt::Shell, printed: String::new(), command, output: String::new() });
        let (output, status) = output.rsplit_once("exit ").expect("the shell has printed the status");
        (status.starts_with("0\n"), output.to_owned())
    }

    #[track_caller]
    pub fn run(&mut self, command: &str) {
        let (succeeded, output) = self.try_run(command);
        assert!(succeeded, "{command}\n{output}");
    }

    #[track_caller]
    fn check(&mut self, location: &str, step: &Step) {
        let mut attempt = || {
            let output = self.enter(step);
            if mask_times(output.trim_end()) == mask_times(step.output.trim_end()) {
                return Ok(());
            }
            Err(format!("{location}, shows:\n{0}{1}\nbut got:\n{0}{output}", step.printed, step.output))
        };
        if step.reads_a_view() {
            until_ok("a view to match the manual", attempt);
        } else if let Err(difference) = attempt() {
            panic!("{difference}");
        }
    }

    fn update(&mut self, page: &str, transcript: &str) {
        let mut updated = String::new();
        for step in parse_transcript(transcript) {
            if step.reads_a_view() {
                // There is no expected output to wait for.
                thread::sleep(Duration::from_secs(2));
            }
            updated += &step.printed;
            updated += &self.enter(&step);
        }
        let fenced = |text: &str| format!("```console\n{}\n```", text.trim_end());
        fs::write(path(page), read(page).replacen(&fenced(transcript), &fenced(&updated), 1)).expect("write the page");
    }

    #[track_caller]
    fn enter(&mut self, step: &Step) -> String {
        if !self.terminals.contains_key(&step.prompt) {
            self.terminals.insert(step.prompt, self.open(step.prompt));
        }
        self.terminals.get_mut(&step.prompt).expect("it is open").enter(&step.command)
    }

    fn open(&self, prompt: Prompt) -> Terminal {
        match prompt {
            Prompt::Psql { database } => {
                let mut psql = self.cluster.program("psql");
                // CONTEXT has line numbers of the extension's functions, which would only distract a reader.
                psql.args(["--no-psqlrc", "--set=SHOW_CONTEXT=never", database]);
                Terminal::open(self.with_environment(psql), "\\echo")
            }
            Prompt::Shell => {
                let mut shell = Terminal::open(self.with_environment(stage::isolated("bash".into())), "echo");
                shell.enter("trap 'jobs -pr | xargs -r kill -KILL' EXIT\n");
                shell
            }
        }
    }

    /// Has a program find the staged programs and this cluster, and no others.
    fn with_environment(&self, mut command: Command) -> Command {
        let staged = [program("datasync"), self.cluster.program("psql")];
        let staged = staged.iter().filter_map(|program| Path::new(program.get_program()).parent().map(Path::to_owned));
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths(staged.chain(env::split_paths(&inherited))).expect("no directory has a colon");
        command.env("PATH", path).env("TMPDIR", self.directory.path()).current_dir(self.directory.path());
        command.env("PGHOST", self.cluster.socket_directory()).env("PGPORT", self.cluster.port().to_string());
        command.env("PGUSER", "postgres").env("PGOPTIONS", options()).env("DATASYNC_LISTEN", "off");
        command
    }
}
