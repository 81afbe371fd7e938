//! The PostgreSQL dialect. A real server judges `holds` too, in the end-to-end tests.

use datasync_schema::dialect::postgres::{Postgres, way_through};
use datasync_schema::{Alter, Dialect, Form, Name, Type, oid};
use proptest::prelude::*;

use crate::fixtures::{array, bigint, composite, domain, integer, numeric, own_type, seeded, shade, smallint, varchar};

fn holds(target: &Type, source: &Type) -> bool {
    Postgres::default().holds(target, source) == Some(Vec::new())
}

fn real() -> Type {
    Type::builtin(oid::FLOAT4, "real", -1)
}

fn double() -> Type {
    Type::builtin(oid::FLOAT8, "double precision", -1)
}

/// The type of a new column, and the DDL that comes first, at a target that has the type `theirs`.
fn new_column(source: &Type, theirs: Option<Type>) -> (String, Vec<String>) {
    let (ty, alters) =
        Postgres::default().column_type(source, &|bare| theirs.clone().filter(|theirs| theirs.bare == bare));
    (ty.sql, Postgres::default().script(&alters))
}

fn any_type() -> impl Strategy<Value = Type> {
    let scalar = prop_oneof![
        prop::sample::select(vec![smallint(), integer(), bigint(), real(), double(), Type::text()]),
        (1..5).prop_map(varchar),
        (1..22, -2..3).prop_map(|(precision, scale)| numeric(precision, scale)),
    ];
    (scalar, prop::bool::weighted(0.2)).prop_map(|(ty, many)| if many { array(ty) } else { ty })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_widening_holds_and_is_not_held(types in prop::collection::vec(any_type(), 12)) {
        for (narrow, wide) in types.iter().flat_map(|a| types.iter().map(move |b| (a, b))) {
            if narrow.widens_to(wide) {
                prop_assert!(holds(wide, narrow) && !wide.widens_to(narrow), "{} to {}", narrow.sql, wide.sql);
            }
        }
    }

    #[test]
    fn a_numeric_holds_another_only_with_room_on_both_sides_of_the_point(
        (p, s) in (1..40, -20..20), (q, t) in (1..40, -20..20)
    ) {
        prop_assert_eq!(numeric(p, s).precision(), Some((p, s)));
        let digits = |precision: i32, scale: i32| -scale..precision - scale;
        let room = digits(p, s).all(|index| digits(q, t).contains(&index));
        prop_assert_eq!(holds(&numeric(q, t), &numeric(p, s)), room);
    }

    #[test]
    fn a_new_column_holds_its_source(source in any_type()) {
        prop_assert!(holds(&Postgres::default().column_type(&source, &|_| None).0, &source));
    }
}

#[test]
fn text_holds_anything_and_a_bounded_string_only_strings() {
    for source in [integer(), array(real()), shade(&[(1, "pink")]), composite(&[integer()])] {
        assert!(holds(&Type::text(), &source) && !holds(&varchar(500), &source), "{}", source.sql);
    }
}

#[test]
fn a_domain_holds_what_its_base_does() {
    assert!(holds(&domain(bigint(), false), &integer()));
    assert!(!holds(&domain(smallint(), false), &integer()));
}

#[test]
fn a_composite_holds_field_by_field_and_without_casts() {
    assert!(holds(&composite(&[bigint(), Type::text()]), &composite(&[integer(), varchar(3)])));
    assert!(!holds(&composite(&[integer()]), &composite(&[integer(), integer()])));
    assert!(!holds(&composite(&[double()]), &composite(&[real()])));
}

#[test]
fn a_real_reaches_a_double_through_a_cast() {
    assert_eq!(way_through(&double(), &real()).as_deref(), Some("real"));
    assert_eq!(way_through(&array(double()), &array(real())).as_deref(), Some("real[]"));
    assert_eq!(way_through(&Type::text(), &real()), None);
}

#[test]
fn missing_labels_are_added_in_their_places() {
    let source = shade(&[(1, "red"), (2, "it's"), (3, "pink"), (4, "white")]);
    let alters = Postgres::default().holds(&shade(&[(9, "pink")]), &source).expect("labels can be added");
    assert_eq!(
        Postgres::default().script(&alters),
        [
            "ALTER TYPE public.shade ADD VALUE IF NOT EXISTS 'red' BEFORE 'pink';",
            "ALTER TYPE public.shade ADD VALUE IF NOT EXISTS 'it''s' BEFORE 'pink';",
            "ALTER TYPE public.shade ADD VALUE IF NOT EXISTS 'white';",
        ]
    );
}

#[test]
fn a_types_parts_are_made_before_it() {
    let (ty, script) = new_column(&array(domain(shade(&[(1, "pink")]), true)), None);
    assert_eq!(ty, "public.litres[]");
    assert!(matches!(&script[..], [first, second] if first.contains("AS ENUM") && second.contains("CREATE DOMAIN")));
    assert!(!script[1].contains("NOT NULL"));
}

#[test]
fn a_type_that_the_target_cannot_have_becomes_text() {
    let text = ("text".to_owned(), Vec::new());
    assert_eq!(new_column(&composite(&[integer()]), Some(composite(&[integer(), integer()]))), text);
    assert_eq!(new_column(&own_type(20_003, "native", Form::Base), None), text);
    assert_eq!(new_column(&Type::builtin(2205, "regclass", -1), None), text);
}

#[test]
fn a_new_column_avoids_a_target_domain_that_refuses_null() {
    assert_eq!(new_column(&domain(integer(), true), Some(domain(integer(), true))).0, "integer");
}

#[test]
fn no_label_ends_the_block_that_makes_its_type() {
    let (_, script) = new_column(&shade(&[(1, "$$"), (2, "$_$")]), None);
    assert!(script[0].starts_with("DO $__$ ") && script[0].matches("$__$").count() == 2, "{}", script[0]);
}

#[test]
fn a_type_grows_to_one_that_holds_all_its_values() {
    let growing =
        [(numeric(8, 2), numeric(12, 4)), (integer(), numeric(10, 0)), (integer(), double()), (smallint(), real())];
    let losing =
        [(numeric(8, 2), numeric(9, 4)), (integer(), numeric(9, 0)), (integer(), real()), (bigint(), double())];
    for (pairs, grows) in [(growing, true), (losing, false)] {
        for (from, to) in pairs {
            assert_eq!(
                [from.grows_to(&to), array(from.clone()).grows_to(&array(to.clone()))],
                [grows; 2],
                "{}",
                to.sql
            );
            assert!(!to.grows_to(&from) || !grows);
        }
    }
    assert!(!integer().grows_to(&Type::text()) && !Type::text().grows_to(&varchar(9)));
}

#[test]
fn names_are_quoted() {
    let alter = Alter::RenameColumn { table: Name::new("My", "order"), column: "a\"b".into(), to: "user".into() };
    assert_eq!(Postgres::default().ddl(&alter), [r#"ALTER TABLE "My"."order" RENAME COLUMN "a""b" TO "user";"#]);
}

#[test]
fn a_script_repeats_no_statement() {
    let moved =
        |name| Alter::RenameTable { table: Name::new("public", name), to: Name::new("attic", name), key: Vec::new() };
    assert_eq!(
        Postgres::default().script(&[moved("a"), moved("b")]),
        [
            "CREATE SCHEMA IF NOT EXISTS attic;",
            "ALTER TABLE public.a SET SCHEMA attic;",
            "ALTER TABLE public.b SET SCHEMA attic;"
        ]
    );
}
