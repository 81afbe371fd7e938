//! PostgreSQL judges what we call safe: a compatible change loses no value, and a column that `holds` cuts none.
//!
//! Every pair of types in a family is tried, on that family's edge values and on seeded random ones.

use datasync_schema::describe::{self, Description};
use datasync_schema::dialect::postgres::way_through;
use datasync_schema::{SinkKind, Type};
use datasync_tests::{Cluster, Session, Setup, literal, major};

struct Family {
    types: &'static [&'static str],
    edges: &'static [&'static str],
    /// An SQL expression for a random value, as text.
    random: &'static str,
}

impl Family {
    /// Its types, but for the scales that PostgreSQL 14 doesn't have.
    fn types(&self) -> Vec<&'static str> {
        let is_known = |ty: &&str| major() >= 15 || !["numeric(3,-2)", "numeric(2,5)"].contains(ty);
        self.types.iter().copied().filter(is_known).collect()
    }
}

const NUMBERS: Family = Family {
    types: &[
        "smallint",
        "integer",
        "bigint",
        "real",
        "double precision",
        "numeric",
        "numeric(4)",
        "numeric(5)",
        "numeric(10)",
        "numeric(19)",
        "numeric(5,2)",
        "numeric(9,2)",
        "numeric(6,4)",
        "numeric(3,-2)",
        "numeric(2,5)",
    ],
    edges: &[
        "0",
        "-0",
        "0.1",
        "-32768",
        "2147483647",
        "-9223372036854775808",
        "16777217",
        "9007199254740993",
        "999.99",
        "99.9999",
        "0.00099",
        "99900",
        "9999999.99",
        "1e-45",
        "3.4e38",
        "1e300",
        "NaN",
        "Infinity",
    ],
    random: "round(((random() - 0.5) * 10 ^ (random() * 24 - 5))::numeric, (random() * 12)::int - 6)::text",
};

const STRINGS: Family = Family {
    types: &[
        "text",
        "varchar",
        "varchar(2)",
        "varchar(6)",
        "varchar(90)",
        "char(2)",
        "char(6)",
        "bpchar",
        "name",
        r#""char""#,
    ],
    edges: &["", " ", "a ", " a", "ab    ", "é漢字😀", "a\tb\n", "NULL"],
    random: "substr(repeat(md5(random()::text), 4), 1, (random() ^ 3 * 120)::int) || repeat(' ', (random() * 2)::int)",
};

const TIMES: Family = Family {
    types: &[
        "date",
        "timestamp",
        "timestamp(0)",
        "timestamp(3)",
        "timestamp(6)",
        "timestamptz",
        "timestamptz(3)",
        "time",
        "time(2)",
        "timetz",
        "interval",
        "interval(1)",
        "interval day",
    ],
    edges: &[
        "infinity",
        "24:00",
        "4713-01-01 BC",
        "5874897-12-31",
        "2021-03-28 02:30:00.999999+05",
        "1 mon 2 days 0.123456 s",
    ],
    random: "(timestamp '2000-01-01' + random() * interval '40 years')::text",
};

const ARRAYS: Family = Family {
    types: &[
        "smallint[]",
        "integer[]",
        "bigint[]",
        "real[]",
        "float8[]",
        "numeric(4,1)[]",
        "numeric(8,1)[]",
        "numeric(8,3)[]",
        "varchar(2)[]",
        "varchar(9)[]",
        "char(3)[]",
        "text[]",
        "text",
    ],
    edges: &[
        "{}",
        "{NULL}",
        "{{1,2},{3,4}}",
        "[0:1]={7,8}",
        "{0.1}",
        "{3000000000}",
        "{\"a \",abcdefghi}",
        "{9999999.9}",
    ],
    random: "ARRAY[round((random() * 10 ^ (random() * 6))::numeric, (random() * 4)::int)]::text",
};

const OTHERS: Family = Family {
    types: &[
        "bit(2)",
        "bit(4)",
        "varbit(2)",
        "varbit(4)",
        "varbit",
        "json",
        "jsonb",
        "inet",
        "cidr",
        "int4range",
        "int8range",
        "numrange",
    ],
    edges: &[
        "1",
        "10",
        "1011",
        "101101",
        r#"{"b": 1,  "a": 2, "a": 3}"#,
        "10.1.2.3/8",
        "[1,3000000000)",
        "[0.5,2]",
        "(1,5]",
    ],
    random: "(random() * 15)::int::bit(4)::text",
};

/// Fills `sample (ty, value)` with each candidate that a type takes, as that type prints it.
fn fill_samples(session: &mut Session, family: &Family) {
    let array =
        |items: &[&str]| format!("ARRAY[{}]", items.iter().map(|item| literal(item)).collect::<Vec<_>>().join(", "));
    session.run(&format!(
        "CREATE TEMP TABLE IF NOT EXISTS sample (ty text, value text);
         CREATE OR REPLACE FUNCTION pg_temp.reprint(value text, ty text) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
             EXECUTE format('SELECT format(''%%s'', %L::%s)', value, ty) INTO value; RETURN value;
         EXCEPTION WHEN data_exception THEN RETURN NULL; END $$;
         SELECT setseed(0.25);
         WITH candidate AS MATERIALIZED (SELECT unnest({}) AS text UNION ALL SELECT {} FROM generate_series(1, 60))
         INSERT INTO sample SELECT DISTINCT ty, value FROM unnest({}) ty, candidate, pg_temp.reprint(text, ty) value
         WHERE value IS NOT NULL",
        array(family.edges),
        family.random,
        array(&family.types())
    ));
    for ty in family.types() {
        assert_ne!(session.value(&format!("SELECT count(*) FROM sample WHERE ty = {}", literal(ty))), "0", "{ty}");
    }
}

/// Retypes `v` in `table`, and takes that back. If no breaking change is recorded, every value must have survived.
/// Gives whether a widening was recorded.
#[track_caller]
fn retype(session: &mut Session, table: &str, from: &str, clause: &str) -> bool {
    let altered = session.try_rows(&format!("BEGIN; ALTER TABLE {table} ALTER v TYPE {clause}")).is_ok();
    let classes = if altered { session.lines("SELECT class FROM datasync.changes") } else { Vec::new() };
    if altered && classes != ["breaking"] {
        let lost =
            session.lines(&format!("SELECT was, v FROM {table} WHERE v::{from}::text IS DISTINCT FROM was::text"));
        assert_eq!(lost, [""; 0], "{from} to {clause} is recorded as {classes:?}");
    }
    session.run("ROLLBACK");
    classes == ["compatible"]
}

/// Gives the pairs that are widenings.
#[track_caller]
fn compatible_changes_lose_nothing(family: &Family) -> Vec<String> {
    let tables = || family.types().into_iter().enumerate().map(|(index, ty)| (format!("t{index}"), ty));
    let schema: Vec<_> = tables()
        .map(|(table, ty)| format!("CREATE TABLE {table} (id serial PRIMARY KEY, v {ty}, was {ty});"))
        .collect();
    let rig = Setup::new(&schema.concat()).define();
    rig.start();
    let mut session = rig.source.connect();
    fill_samples(&mut session, family);
    let mut widenings = Vec::new();
    for (table, from) in tables() {
        session.run(&format!(
            "INSERT INTO {table} (v, was) SELECT value::{from}, value::{from} FROM sample WHERE ty = {}",
            literal(from)
        ));
        let mut detoured = false;
        for to in family.types() {
            if !retype(&mut session, &table, from, &format!("{to} USING v::{to}")) {
                continue;
            }
            widenings.push(format!("{from} > {to}"));
            assert!(retype(&mut session, &table, from, to), "{from} to {to} is a widening only with a cast");
            if !std::mem::replace(&mut detoured, true) {
                for detour in family.types() {
                    retype(&mut session, &table, from, &format!("{to} USING v::{detour}"));
                }
            }
        }
    }
    widenings
}

#[test]
fn compatible_changes_of_numbers() {
    assert_eq!(
        compatible_changes_lose_nothing(&NUMBERS),
        [
            "smallint > integer",
            "smallint > bigint",
            "integer > bigint",
            "real > double precision",
            "numeric(4) > numeric(5)",
            "numeric(4) > numeric(10)",
            "numeric(4) > numeric(19)",
            "numeric(5) > numeric(10)",
            "numeric(5) > numeric(19)",
            "numeric(10) > numeric(19)",
            "numeric(5,2) > numeric(9,2)",
        ]
    );
}

#[test]
fn compatible_changes_of_strings() {
    assert_eq!(
        compatible_changes_lose_nothing(&STRINGS),
        [
            "varchar > text",
            "varchar(2) > text",
            "varchar(2) > varchar",
            "varchar(2) > varchar(6)",
            "varchar(2) > varchar(90)",
            "varchar(6) > text",
            "varchar(6) > varchar",
            "varchar(6) > varchar(90)",
            "varchar(90) > text",
            "varchar(90) > varchar",
            "char(2) > text",
            "char(6) > text",
            "bpchar > text",
        ]
    );
}

#[test]
fn compatible_changes_of_arrays() {
    assert_eq!(
        compatible_changes_lose_nothing(&ARRAYS),
        [
            "smallint[] > integer[]",
            "smallint[] > bigint[]",
            "integer[] > bigint[]",
            "real[] > float8[]",
            "numeric(4,1)[] > numeric(8,1)[]",
            "varchar(2)[] > varchar(9)[]",
            "varchar(2)[] > text[]",
            "varchar(9)[] > text[]",
            "char(3)[] > text[]",
        ]
    );
}

#[test]
fn no_change_between_times_is_compatible() {
    assert_eq!(compatible_changes_lose_nothing(&TIMES), [""; 0]);
}

/// The types of `names`, as the product reads them from the catalog.
fn described(session: &mut Session, names: &[&str]) -> Vec<Type> {
    let columns: Vec<_> = names.iter().enumerate().map(|(index, ty)| format!("c{index} {ty}")).collect();
    session.run(&format!("CREATE TABLE every ({})", columns.join(", ")));
    let oid = session.value("SELECT 'every'::regclass::oid");
    let json = session.value(&describe::QUERY.replace("$1", &format!("'{{{oid}}}'")).replace("$2", "'{}'"));
    let description = Description::parse(&json).expect("read the description");
    let shape = description.shape(&description.tables[0]).expect("build the shape");
    shape.columns.into_iter().map(|column| column.ty).collect()
}

#[test]
fn a_column_that_holds_a_type_cuts_and_rounds_none_of_its_values() {
    let database = Cluster::start().database("types");
    let mut session = database.connect();
    let families = [NUMBERS, STRINGS, TIMES, ARRAYS, OTHERS];
    families.iter().for_each(|family| fill_samples(&mut session, family));
    let names: Vec<&str> = families.iter().flat_map(Family::types).collect();
    let types = described(&mut session, &names);
    let dialect = SinkKind::Postgres.dialect("");
    for (name, source) in names.iter().zip(&types) {
        assert_eq!(dialect.holds(source, source), Some(Vec::new()), "{name} doesn't hold itself");
        for target in types.iter().filter(|target| dialect.holds(target, source).is_some()) {
            let way = way_through(target, source).map(|way| format!("::{way}")).unwrap_or_default();
            let (ours, theirs) = (&source.sql, &target.sql);
            let lost = session.lines(&format!(
                "SELECT value, stored FROM (SELECT value, format('%s', value{way}::{theirs}) AS stored
                                            FROM sample WHERE ty = {} OFFSET 0) written
                 WHERE stored::{ours}::text <> value::{ours}::text",
                literal(name)
            ));
            assert_eq!(lost, [""; 0], "{theirs} is said to hold {ours}");
        }
    }
}
