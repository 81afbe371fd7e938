//! `datasync export` and `datasync apply`.

use datasync_tests::Database;

use super::{SHOP, command, throwaway};

fn apply_file(database: &Database, contents: &[u8]) -> (bool, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    command(database, &["apply", file.path().to_str().unwrap()])
}

#[test]
fn a_file_reads_alike_however_it_was_saved() {
    let database = throwaway(SHOP);
    let written = r#"{"sync": "dw", "tables": {"orders": {"columns": {"note": {"target": "remarque à lire"}}}}}"#;
    assert!(apply_file(&database, written.as_bytes()).1.contains("created sync"));
    let (succeeded, text) = command(&database, &["export", "dw"]);
    assert!(succeeded && text.contains("\n          \"target\": \"remarque à lire\"\n"), "{text}");

    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for contents in [text.as_bytes(), windows.as_bytes(), &utf16(u16::to_le_bytes), &utf16(u16::to_be_bytes)] {
        assert_eq!(apply_file(&database, contents), (true, "The sync matches the file.\n".to_owned()));
    }
}

#[test]
fn a_bad_file_is_refused_with_its_place() {
    let database = throwaway(SHOP);
    let twice = br#"{"sync": "dw", "tables": {"orders": {"exclude": ["card"], "exclude": []}}}"#;
    for (contents, problem) in [
        (&b"{\"sync\": \"dw\",\n}"[..], "it is not JSON: trailing comma at line 2 column 1"),
        (b"", "it is not JSON"),
        (b"{\"sync\": \"caf\xe9\"}", "it is not UTF-8"),
        (&vec![b' '; 17 << 20], "larger than 16 MiB"),
        (twice, "tables.orders.exclude: it is there twice"),
        (br#"{"sync": "dw", "tables": {"orders": {"exclud": []}}}"#, "tables.orders.exclud: there is no such key"),
    ] {
        let (succeeded, text) = apply_file(&database, contents);
        assert!(!succeeded && text.contains(problem), "{text}");
    }
    assert!(command(&database, &["apply", "/nonexistent.json"]).1.contains("/nonexistent.json: No such file"));
    assert!(command(&database, &["export", "dw"]).1.contains("sync \"dw\" does not exist"));
    assert_eq!(database.count("datasync.syncs"), 0);
}
