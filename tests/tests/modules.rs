//! The product's modules form layers: none imports, however indirectly, one that imports it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

type Imports = BTreeMap<String, BTreeSet<String>>;

fn sources(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The first segment of each path from `crate::` in a file, apart from its comments and tests.
fn crate_names(text: &str) -> BTreeSet<String> {
    let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code: Vec<&str> = product.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let code = code.join("\n");
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.filter_map(|path| words(path).next()).map(str::to_owned).collect()
}

/// What each top-level module imports. A name that the root re-exports counts as its module, and any other as `crate`.
fn imports(root: &Path) -> Imports {
    let directory = root.parent().unwrap();
    let mut names = Imports::new();
    for file in sources(directory).iter().filter(|file| *file != root && !file.ends_with("tests.rs")) {
        let module = Path::new(file.strip_prefix(directory).unwrap().iter().next().unwrap()).file_stem().unwrap();
        let found = crate_names(&fs::read_to_string(file).unwrap());
        names.entry(module.to_str().unwrap().to_owned()).or_default().extend(found);
    }
    let text = fs::read_to_string(root).unwrap();
    let mut modules: BTreeMap<&str, &str> = BTreeMap::new();
    for statement in text.split("use ").skip(1) {
        let mut path = words(statement.split(';').next().unwrap()).filter(|word| !["crate", "self"].contains(word));
        if let Some(module) = path.next().filter(|module| names.contains_key(*module)) {
            modules.extend(path.map(|name| (name, module)));
        }
    }
    modules.extend(names.keys().map(|module| (module.as_str(), module.as_str())));
    let resolve = |(module, names): (&String, &BTreeSet<String>)| {
        let found = names.iter().map(|name| modules.get(name.as_str()).copied().unwrap_or("crate"));
        (module.clone(), found.filter(|other| other != module).map(str::to_owned).collect())
    };
    names.iter().map(resolve).collect()
}

/// The modules that are in a cycle, or that import one.
fn unlayered(mut imports: Imports) -> Vec<String> {
    while let Some((leaf, _)) = imports.iter().find(|(_, used)| used.iter().all(|name| !imports.contains_key(name))) {
        imports.remove(&leaf.clone());
    }
    imports.into_keys().collect()
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

#[test]
fn no_crate_has_a_cycle_of_modules() {
    let files = ["extension", "sidecar"].into_iter().flat_map(|half| sources(&repository().join(half)));
    let roots: Vec<PathBuf> =
        files.filter(|file| file.ends_with("src/lib.rs") || file.ends_with("src/main.rs")).collect();
    assert!(roots.len() >= 11, "{roots:?}");
    for root in roots {
        assert_eq!(unlayered(imports(&root)), [""; 0], "in {}", root.display());
    }
}

#[test]
fn nothing_imports_main() {
    let imports = imports(&repository().join("sidecar/engine/src/main.rs"));
    assert!(imports["worker"].contains("session"));
    assert_eq!(imports.iter().find(|(_, used)| used.contains("crate")), None);
}

#[test]
fn a_cycle_through_a_reexport_is_found() {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("lib.rs", "mod a; mod b; mod c; pub use a::Apple;"),
        ("a.rs", "use crate::b::Berry;"),
        ("b.rs", "use crate::{Apple, c};"),
        ("c.rs", "// crate::a"),
    ] {
        fs::write(directory.path().join(name), text).unwrap();
    }
    assert_eq!(unlayered(imports(&directory.path().join("lib.rs"))), ["a", "b"]);
}
