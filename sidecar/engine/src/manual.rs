//! The man page and the shell completions.

use std::io::{Result, Write};

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::cli::Cli;

pub fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "datasync", &mut script);
    script
}

/// One page, with a section for each subcommand.
pub fn page() -> Result<Vec<u8>> {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let man = Man::new(root.clone());
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    writeln!(page, ".SH SYNOPSIS")?;
    for command in root.get_subcommands() {
        page.write_all(&body(command, Man::render_synopsis_section)?)?;
        writeln!(page, ".br")?;
    }
    man.render_description_section(&mut page)?;
    notes(&root, &mut page)?;
    man.render_options_section(&mut page)?;
    for command in root.get_subcommands() {
        writeln!(page, ".SH \"DATASYNC {}\"", command.get_name().to_uppercase())?;
        page.write_all(&body(command, Man::render_description_section)?)?;
        page.write_all(&body(command, Man::render_options_section)?)?;
        notes(command, &mut page)?;
    }
    writeln!(page, ".SH \"SEE ALSO\"\n.BR psql (1)")?;
    // Each part opens by defining the apostrophe, which is needed once, and after the title.
    let preamble = Roff::new().render();
    let page = String::from_utf8_lossy(&page).replace(&Roff::new().render(), "");
    Ok(page.replacen('\n', &format!("\n{preamble}"), 1).into_bytes())
}

/// A section of a subcommand's own page, without its heading.
fn body(command: &Command, render: fn(&Man, &mut dyn Write) -> Result<()>) -> Result<Vec<u8>> {
    let mut section = Vec::new();
    render(&Man::new(command.clone()), &mut section)?;
    let lines = section.split_inclusive(|&byte| byte == b'\n');
    Ok(lines.filter(|line| !line.starts_with(b".SH")).flatten().copied().collect())
}

/// What follows the options in the help. Indented paragraphs keep their lines.
fn notes(command: &Command, page: &mut Vec<u8>) -> Result<()> {
    let mut roff = Roff::new();
    for paragraph in command.get_after_help().map(ToString::to_string).iter().flat_map(|help| help.split("\n\n")) {
        roff.control("PP", []);
        if paragraph.starts_with(' ') {
            roff.control("nf", []).text([roman(paragraph)]).control("fi", []);
        } else {
            roff.text([roman(paragraph)]);
        }
    }
    roff.to_writer(page)
}
