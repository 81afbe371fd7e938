//! Lists the SQL files that `datasync install` runs, for the program to embed.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let variable = |name| PathBuf::from(env::var_os(name).expect("cargo sets it"));
    let root = variable("CARGO_MANIFEST_DIR").join("../../sql");
    println!("cargo::rerun-if-changed=../../sql");
    let scripts = listing(&[root.clone(), root.join("plain")])?;
    let migrations = listing(&[root.join("migrations")])?;
    fs::write(variable("OUT_DIR").join("scripts.rs"), scripts)?;
    fs::write(variable("OUT_DIR").join("migrations.rs"), migrations)
}

/// An expression for the name and the text of each SQL file in these directories, in the order of their names.
fn listing(directories: &[PathBuf]) -> io::Result<String> {
    let mut paths = Vec::new();
    for directory in directories {
        paths.extend(fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?);
    }
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "sql"));
    let name = |path: &Path| path.file_name().unwrap_or_default().to_owned();
    paths.sort_by_key(|path| name(path));
    let entries: String = paths.iter().map(|path| format!("({:?}, include_str!({path:?})),", name(path))).collect();
    Ok(format!("&[{entries}]"))
}
