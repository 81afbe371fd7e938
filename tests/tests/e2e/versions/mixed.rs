//! A source and a target of different versions.

use datasync_tests::{NEWEST, OLDEST, Rig, Setup};

use crate::fixtures::{BOOK, EVOLVING};
use crate::values::{Sample, stream, table};

const TYPES: &str = "
    CREATE TYPE mood AS ENUM ('calm', 'très, \"gai\"');
    CREATE TYPE spot AS (label text, height real);
    CREATE TYPE span AS RANGE (subtype = float8);
    CREATE DOMAIN code AS varchar(4);";

/// The types that a first copy sends in binary, which it does only if a table has no other.
const BINARY: &[Sample] = &[
    ("boolean", &["t", "f"]),
    ("smallint", &["-32768", "32767"]),
    ("integer", &["-2147483648", "2147483647"]),
    ("bigint", &["-9223372036854775808", "9223372036854775807"]),
    ("real", &["0.1", "NaN", "-Infinity", "1e-45"]),
    ("double precision", &["-0", "1.7976931348623157e308", "5e-324"]),
    ("numeric", &["NaN", "Infinity", "-Infinity", "-123456789012345678901234567890.0000000000000000000010"]),
    ("text", &["", "\\N\t\n'\"", "🦀 價"]),
    ("varchar(5)", &["pad  "]),
    ("char(5)", &["pad"]),
    ("bytea", &["", "\\x00ff5c"]),
    ("date", &["infinity", "4713-01-01 BC", "5874897-12-31"]),
    ("time", &["24:00", "00:00:00.000001"]),
    ("timetz", &["24:00-15:59", "12:00+05:30"]),
    ("timestamp", &["-infinity", "294276-12-31 23:59:59.999999"]),
    ("timestamptz", &["infinity", "0044-03-15 12:00+00 BC"]),
    ("uuid", &["ffffffff-0000-4000-8000-000000000001"]),
    ("json", &["{\"a\": 1,  \"a\": 2}", "1e400"]),
    ("jsonb", &["{\"é\": [1.10, null]}", "null"]),
    ("inet", &["::ffff:1.2.3.4/120", "10.0.0.1"]),
    ("cidr", &["10.0.0.0/8"]),
    ("integer[]", &["{}", "[0:1][-1:0]={{1,NULL},{3,4}}"]),
    ("text[]", &["{\"\",\"NULL\",NULL,\"a,b\"}"]),
];

const OTHERS: &[Sample] = &[
    ("interval", &["178000000 years", "-1 mon +2 days -00:00:00.000001", "1000000:00:00"]),
    ("money", &["-92233720368547758.08", "0.01"]),
    ("\"char\"", &["a", ""]),
    ("name", &["a name"]),
    ("oid", &["4294967295"]),
    ("xid", &["4294967295"]),
    ("xid8", &["18446744073709551615"]),
    ("cid", &["7"]),
    ("tid", &["(4294967295,65535)"]),
    ("pg_lsn", &["FFFFFFFF/FFFFFFFF"]),
    ("pg_snapshot", &["10:20:12,14"]),
    ("txid_snapshot", &["10:20:12"]),
    ("refcursor", &["portal"]),
    ("bit(3)", &["101"]),
    ("varbit", &["", "0001"]),
    ("macaddr", &["08:00:2b:01:02:03"]),
    ("macaddr8", &["08:00:2b:01:02:03:04:05"]),
    ("point", &["(0.1,NaN)"]),
    ("line", &["{1,-1,0.1}"]),
    ("lseg", &["[(0,0),(1,0.1)]"]),
    ("box", &["(1,1),(0,0)"]),
    ("path", &["[(0,0),(1,1)]", "((0,0),(1,1),(2,0))"]),
    ("polygon", &["((0,0),(1,1),(2,0))"]),
    ("circle", &["<(0,0),0.1>"]),
    ("tsvector", &["'it''s':1A 'x':2,3"]),
    ("tsquery", &["a <2> (b | !c:*)"]),
    ("xml", &["<a b=\"é\"/>", "bare text"]),
    ("jsonpath", &["strict $.a[*] ? (@ > 1)"]),
    ("int4range", &["empty", "(,5]"]),
    ("int8range", &["[1,9223372036854775807)"]),
    ("numrange", &["(0.10,Infinity]"]),
    ("daterange", &["[-infinity,2020-01-01)"]),
    ("tsrange", &["[2020-01-01,)"]),
    ("tstzrange", &["[2020-01-01 00:00+02,infinity]"]),
    ("int4multirange", &["{}", "{[1,2),[5,7)}"]),
    ("int8multirange", &["{(,)}"]),
    ("nummultirange", &["{[0.1,0.2]}"]),
    ("datemultirange", &["{[2020-01-01,2020-02-01)}"]),
    ("tsmultirange", &["{[2020-01-01,)}"]),
    ("tstzmultirange", &["{(,2020-01-01]}"]),
    ("mood", &["calm", "très, \"gai\""]),
    ("spot", &["(,)", "(\"a,b\",0.1)"]),
    ("spot[]", &["{\"(x,1)\",NULL}"]),
    ("span", &["[0.1,1)"]),
    ("code", &["abcd"]),
];

/// The server's own types that neither list has, but for those that only its catalogs use.
fn types_left_out(rig: &Rig) -> Vec<String> {
    let listed = BINARY.iter().chain(OTHERS).map(|(name, _)| format!("'{name}'::regtype")).collect::<Vec<_>>();
    rig.source.lines(&format!(
        "SELECT typname FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype IN ('b', 'r', 'm')
           AND typcategory <> 'A' AND typarray <> 0 AND typname !~ '^(reg|aclitem|gtsvector)' AND oid NOT IN ({})",
        listed.join(", ")
    ))
}

fn values_arrive(source: u32, target: u32) {
    for samples in [BINARY, OTHERS] {
        let rig = Setup::new(&format!("{TYPES}\n{}", table(samples))).versions(source, target).start();
        assert_eq!((rig.source.cluster().major(), rig.target.cluster().major()), (source, target));
        assert_eq!(types_left_out(&rig), [""; 0]);
        stream(&rig, samples);
        let job = rig.run_job("verify", &format!("'{}'", rig.view("table_name", "tables", "").concat()));
        assert_eq!(rig.view("rows_differing", "jobs", &format!("AND id = {job}")), ["0"]);
    }
}

#[test]
fn every_type_goes_from_the_oldest_to_the_newest() {
    values_arrive(OLDEST, NEWEST);
}

#[test]
fn every_type_goes_from_the_newest_to_the_oldest() {
    values_arrive(NEWEST, OLDEST);
}

fn migrations_follow(source: u32, target: u32) {
    let schema = format!("{BOOK} CREATE TYPE shelf AS ENUM ('low'); CREATE TABLE tally (n int, place shelf);");
    let rig = Setup::new(&schema).versions(source, target).settings(EVOLVING).start();
    assert!(rig.source.value("SHOW server_version").starts_with(&source.to_string()));
    assert!(rig.target.value("SHOW server_version").starts_with(&target.to_string()));
    rig.source.run(
        "ALTER TABLE book ADD place shelf, ALTER pages TYPE bigint;
         ALTER TYPE shelf ADD VALUE 'high';
         UPDATE book SET place = 'high', pages = 5000000000 WHERE id = 1;
         INSERT INTO tally VALUES (1, 'high'), (1, 'high'), (2, NULL);
         DELETE FROM tally WHERE n = 2;",
    );
    rig.converge();
    rig.source.run("ALTER TABLE book RENAME title TO heading; UPDATE book SET heading = 'Kim', id = id + 10;");
    rig.park();
    rig.approve("action => 'rename'");
    rig.converge();
    assert_eq!(rig.target.lines("SELECT DISTINCT heading FROM book"), ["Kim"]);
}

#[test]
fn migrations_go_from_the_oldest_to_the_newest() {
    migrations_follow(OLDEST, NEWEST);
}

#[test]
fn migrations_go_from_the_newest_to_the_oldest() {
    migrations_follow(NEWEST, OLDEST);
}

#[test]
fn an_infinite_interval_never_becomes_a_finite_one() {
    let schema = "CREATE TABLE lease (id int PRIMARY KEY, term interval); INSERT INTO lease VALUES (1, 'infinity');";
    let rig = Setup::new(schema).versions(NEWEST, OLDEST).launch();
    assert_eq!(rig.wait(), "failed");
    let detail = rig.status("detail");
    assert!(detail.contains("public.lease") && rig.full_error().contains("infinity"), "{detail}");
    assert_eq!(rig.target.count("lease"), 0);

    rig.target.run("ALTER TABLE lease ALTER term TYPE text");
    rig.start();
    rig.sync();
    assert_eq!(rig.target.lines("TABLE lease"), ["1|infinity"]);
}
