//! Lists the SQL files that `datasync install` runs, for the program to embed.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    println!("cargo::rerun-if-changed=../../sql");
    let scripts = listing(&["../../sql", "../../sql/plain"])?;
    let migrations = listing(&["../../sql/migrations"])?;
    fs::write(out.join("scripts.rs"), scripts)?;
    fs::write(out.join("migrations.rs"), migrations)
}

/// An expression for the name and the text of each SQL file in these directories, in the order of their names. The
/// paths in it are relative, since two checkouts may share a target directory.
fn listing(directories: &[&str]) -> io::Result<String> {
    let mut paths = Vec::new();
    for directory in directories {
        paths.extend(fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?);
    }
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "sql"));
    let name = |path: &Path| path.file_name().unwrap_or_default().to_owned();
    paths.sort_by_key(|path| name(path));
    let text = |path: &Path| format!(r#"include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", {path:?}))"#);
    let entries: String = paths.iter().map(|path| format!("({:?}, {}),", name(path), text(path))).collect();
    Ok(format!("&[{entries}]"))
}
