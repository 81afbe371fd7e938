//! Values at the edges of their types. Each goes through the first copy, a streamed insert and a streamed update.

use datasync_tests::{Rig, Setup, literal, major};

/// A column's type, and values for it as PostgreSQL reads them.
pub type Sample<'a> = (&'a str, &'a [&'a str]);

/// A table `sample` with a column for each type, padded with NULLs and ending in a row of them.
pub fn table(samples: &[Sample]) -> String {
    let columns: String = samples.iter().enumerate().map(|(n, (kind, _))| format!(", c{n} {kind}")).collect();
    let longest = samples.iter().map(|(_, values)| values.len()).max().unwrap();
    let row = |id: usize| {
        let value = |(_, values): &Sample| values.get(id).map_or("NULL".to_owned(), |value| literal(value));
        format!("INSERT INTO sample VALUES ({id}, {});\n", samples.iter().map(value).collect::<Vec<_>>().join(", "))
    };
    format!("CREATE TABLE sample (id int PRIMARY KEY{columns});\n{}", (0..=longest).map(row).collect::<String>())
}

/// Streams every value of `sample` as an insert, and then as an update of a row that held another.
#[track_caller]
pub fn stream(rig: &Rig, samples: &[Sample]) {
    let columns = (0..samples.len()).map(|n| format!("c{n}")).collect::<Vec<_>>().join(", ");
    let rows = rig.source.count("sample");
    rig.source.run(&format!("INSERT INTO sample SELECT id + 1000, {columns} FROM sample"));
    rig.converge();
    rig.source.run(&format!(
        "UPDATE sample old SET ({columns}) = (SELECT {columns} FROM sample WHERE id = 1000 + (old.id + 1) % {rows})
         WHERE id < 1000"
    ));
    rig.converge();
}

#[track_caller]
fn arrive_exactly(samples: &[Sample]) {
    let rig = Setup::new(&table(samples)).start();
    stream(&rig, samples);
    // So many go by COPY.
    let columns = (0..samples.len()).map(|n| format!("c{n}")).collect::<Vec<_>>().join(", ");
    let rows = rig.source.count("sample");
    rig.source.run(&format!(
        "INSERT INTO sample SELECT id + n * 2000, {columns} FROM sample, generate_series(1, 250 / {rows} + 1) n"
    ));
    rig.converge();
}

/// The sink turns these from text to binary itself. A few rows are of kinds that it leaves to the server.
#[test]
fn random_values_of_common_types() {
    const ROW: &str = "
        (random() * 65535 - 32768)::int2, (random() * 4e9 - 2e9)::int4, ((random() - 0.5) * 1.8e19)::int8, random() < 0.5,
        ((random() - 0.5) * 10 ^ (n % 60 - 30))::float4, (random() - 0.5) * 10::float8 ^ (n % 600 - 300),
        round((random() - 0.5)::numeric * 10 ^ (n % 24 - 9)::numeric, n % 19), (random() * 2e6 - 1e6)::numeric(12,2),
        instant::date, instant::timestamp, instant, md5(n::text)::uuid, substr(sha256(int4send(n)), 1, n % 9),
        left(md5(n::text), n % 6)::char(5), to_jsonb(ARRAY[random(), n]), to_json('é' || n), (enum_range(NULL::mood))[n % 3]";
    let rows = |range: &str, first: &str| {
        format!(
            "SELECT n, {ROW} FROM generate_series({range}) n, to_timestamp(round((random() * 3e11 + {first} + n)::numeric, n % 7)) instant"
        )
    };
    let rig = Setup::new(&format!(
        "CREATE TYPE mood AS ENUM ('glad', 'sad'); CREATE TABLE sample (id, {}) AS {}; ALTER TABLE sample ADD PRIMARY KEY (id)",
        (0..17).map(|n| format!("c{n}")).collect::<Vec<_>>().join(", "),
        rows("1, 1500", "0")
    ))
    .start();
    let columns = (0..17).map(|n| format!("c{n}")).collect::<Vec<_>>().join(", ");
    for (seed, first) in [(1, "-6.2e10"), (2, "-7e10")] {
        let new = rows(&format!("{seed} * 2000 + 1, {seed} * 2000 + 1500"), first);
        rig.source.run(&format!("SELECT setseed(0.{seed}); INSERT INTO sample {new}"));
        rig.converge();
        rig.source.run(&format!(
            "UPDATE sample old SET ({columns}) = (SELECT {columns} FROM sample WHERE id = old.id + {seed} * 2000) WHERE id <= 1500"
        ));
        rig.converge();
    }
}

#[test]
fn integers() {
    arrive_exactly(&[
        ("smallint", &["-32768", "32767", "0"]),
        ("integer", &["-2147483648", "2147483647"]),
        ("bigint", &["-9223372036854775808", "9223372036854775807", "9007199254740995"]),
        ("oid", &["4294967295"]),
        ("boolean", &["t", "f"]),
    ]);
}

#[test]
fn decimals() {
    arrive_exactly(&[
        ("numeric", &["NaN", "-Infinity", "Infinity", "7.2500", "0.000", "3e200", "-4e-150"]),
        ("numeric(40,20)", &["98765432109876543210.01234567890123456789"]),
        (if major() >= 15 { "numeric(3,-2)" } else { "numeric(5)" }, &["45600"]),
        ("money", &["-92233720368547758.08", "1234567.89"]),
    ]);
}

#[test]
fn floats() {
    arrive_exactly(&[
        ("real", &["NaN", "-0", "Infinity", "1e-45", "16777216", "0.7"]),
        (
            "double precision",
            &["NaN", "-0", "-Infinity", "1.7976931348623157e308", "2.2250738585072014e-308", "0.7999999999999999"],
        ),
    ]);
}

#[test]
fn dates_and_times() {
    arrive_exactly(&[
        ("date", &["-infinity", "infinity", "0044-03-15 BC", "5874897-12-31"]),
        (
            "timestamp",
            &["-infinity", "4713-01-01 00:00 BC", "294276-12-31 23:59:59.999999", "2024-02-29 12:00:00.000001"],
        ),
        ("timestamptz", &["infinity", "1883-11-18 12:03:58-04:56:02", "20000-06-01 00:00+09"]),
        ("time", &["24:00:00", "00:00:00.000001"]),
        ("timetz", &["24:00:00-15:59", "07:30:00+13:45"]),
        ("interval", &["-3 years 4 days -05:06:07.000008", "178000000 years", "49 hours", "30 days"]),
    ]);
}

#[test]
fn text_that_looks_like_copy_syntax() {
    arrive_exactly(&[
        (
            "text",
            &[
                "",
                "\\N",
                "\\.",
                "NULL",
                "a\tb\nc\r\nd",
                "back\\slash\\",
                "'\"",
                "\u{1}\u{8}\u{b}\u{c}\u{7f}",
                "🦉 e\u{301}",
            ],
        ),
        ("varchar(6)", &["  pad ", "ÅÄÖåäö"]),
        ("char(5)", &["ab", ""]),
        ("name", &["Mixed Case"]),
        ("\"char\"", &["z"]),
        ("bytea", &["\\x", "\\x005c4e0a09ff", "\\x5c2e"]),
    ]);
}

#[test]
fn json() {
    arrive_exactly(&[
        ("json", &["null", " [1 ,\n\t2] ", r#"{"b":1,"a":2,"b":3}"#, r#"["\u0000", "\\"]"#, "-1E+999"]),
        ("jsonb", &["null", r#""null""#, "[18446744073709551617, 2.50]", r#"{"": {"tab\t": []}}"#]),
        ("jsonpath", &["$.a[*] ? (@ > 2)"]),
    ]);
}

#[test]
fn arrays() {
    arrive_exactly(&[
        ("integer[]", &["{}", "{NULL}", "{{{1},{2}},{{3},{NULL}}}", "[-2:-1]={5,6}"]),
        ("text[]", &[r#"{"",NULL,"null"," ","{}","\\","\""}"#, "{{a,b},{c,d}}"]),
        ("bytea[]", &[r#"{"\\x00",NULL}"#]),
        ("numeric(4,1)[]", &["{1.0,NaN}"]),
        ("box[]", &["{(4,4),(1,2);(0,0),(-1,-1)}"]),
    ]);
}

#[test]
fn the_other_built_in_types() {
    arrive_exactly(&[
        ("uuid", &["ffffffff-0000-4000-8000-000000000001"]),
        ("inet", &["192.0.2.7/24", "2001:db8::1"]),
        ("cidr", &["198.51.100.0/25"]),
        ("macaddr8", &["02:00:00:ff:fe:00:00:01"]),
        ("bit(3)", &["001"]),
        ("varbit", &["", "000"]),
        ("xml", &["<p lang='fi'>&amp;</p>", "loose text"]),
        ("tsvector", &["'owl':3A 'it''s'"]),
        ("tsquery", &["owl & !hen"]),
        ("point", &["(0.1,-2)"]),
        ("polygon", &["((0,0),(0,1),(1,0))"]),
        ("numrange", &["empty", "(,2.50]"]),
        ("datemultirange", &["{}", "{[2020-01-01,2020-02-01),[2021-01-01,infinity]}"]),
        ("pg_lsn", &["FFFFFFFF/1"]),
    ]);
}

const OWN_TYPES: &str = "
    CREATE TYPE suit AS ENUM ('clubs', 'wild card', '');
    CREATE DOMAIN rank AS smallint CHECK (VALUE BETWEEN 1 AND 13);
    CREATE TYPE card AS (rank rank, suit suit, mark text);";

const OWN_VALUES: &[Sample] = &[
    ("suit", &["wild card", ""]),
    ("suit[]", &[r#"{clubs,"",NULL}"#]),
    ("rank", &["13"]),
    ("rank[]", &["{1,2}"]),
    ("card", &[r#"(1,clubs,"torn, ""badly""")"#, "(,,)"]),
    ("card[]", &[r#"{"(2,\"wild card\",)",NULL}"#]),
];

#[test]
fn user_types_whose_oids_differ_at_the_target() {
    stream(&Setup::new(&format!("{OWN_TYPES} {}", table(OWN_VALUES))).target_from_dump().start(), OWN_VALUES);
}

#[test]
fn user_types_that_target_ddl_makes() {
    stream(&Setup::new(&format!("{OWN_TYPES} {}", table(OWN_VALUES))).start(), OWN_VALUES);
}

#[test]
fn databases_that_print_and_read_values_their_own_ways() {
    let samples: &[Sample] = &[
        ("date", &["2027-04-11"]),
        ("timestamptz", &["2027-04-11 22:30+00"]),
        ("interval", &["-2 days -03:00", "1 year -1 day"]),
        ("double precision", &["0.30000000000000004"]),
        ("bytea", &["\\x5c0027"]),
        ("text[]", &["{NULL,x}"]),
        ("xml", &["a <b/> c"]),
    ];
    let rig = Setup::new(&table(samples)).define();
    let defaults = [
        ("source", "DateStyle = 'German'"),
        ("source", "TimeZone = 'Asia/Kolkata'"),
        ("source", "IntervalStyle = sql_standard"),
        ("source", "extra_float_digits = -8"),
        ("source", "bytea_output = escape"),
        ("target", "DateStyle = 'SQL, MDY'"),
        ("target", "TimeZone = 'America/St_Johns'"),
        ("target", "array_nulls = off"),
        ("target", "xmloption = document"),
        ("target", "standard_conforming_strings = off"),
    ];
    rig.source.run(&defaults.map(|(database, setting)| format!("ALTER DATABASE {database} SET {setting};")).concat());
    rig.launch();
    rig.converge();
    stream(&rig, samples);
}

#[test]
fn a_value_that_the_target_cannot_hold_stops_the_sync_by_name() {
    let rig = Setup::new("CREATE TABLE gauge (id int PRIMARY KEY, level int)")
        .target_script(
            "CREATE TABLE gauge (id int PRIMARY KEY, level int CONSTRAINT level_in_range CHECK (level < 100))",
        )
        .start();
    rig.source.run("INSERT INTO gauge VALUES (1, 250)");
    assert_eq!(rig.wait(), "failed");
    assert!(rig.status("detail").contains("level_in_range"));
    rig.target.run("ALTER TABLE gauge DROP CONSTRAINT level_in_range");
    rig.start();
    rig.converge();
}
