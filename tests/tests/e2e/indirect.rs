//! Changes by statements that don't name the synced table, or that don't come from the client.

use datasync_tests::{Rig, Setup, install_extension};

use crate::garden::{BLOOM, HARVEST, PLANT, careful, commit, settle_equal, sorted_changes};

/// `script` records exactly these changes (`kind|table|column`, sorted), and their default actions make the ends equal.
#[track_caller]
fn records(schema: &str, script: &str, expected: &[&str]) -> Rig {
    let rig = Setup::new(schema).settings("evolve_schema => true, auto_backfill => true").start();
    let mut session = rig.source.connect();
    session.run(script);
    let warnings: Vec<_> = session.notices().into_iter().filter(|notice| notice.severity == "WARNING").collect();
    assert!(warnings.is_empty(), "{warnings:?}");
    assert_eq!(sorted_changes(&rig, "kind, table_name, column_name"), expected);
    settle_equal(&rig);
    assert_eq!(sorted_changes(&rig, "kind, table_name, column_name"), expected, "the sidecar found more");
    rig
}

fn plant_with(objects: &str, column: &str) -> String {
    format!("{PLANT} {objects}; ALTER TABLE plant ADD extra {column};")
}

const EXTRA_DROPPED: &[&str] = &["drop_column|public.plant|extra"];

#[test]
fn a_column_goes_with_its_type() {
    records(BLOOM, "DROP TYPE shade CASCADE; INSERT INTO bloom VALUES (3)", &["drop_column|public.bloom|shade"]);
}

#[test]
fn a_column_goes_with_its_collation() {
    let schema = plant_with(r#"CREATE COLLATION plain FROM "C""#, "text COLLATE plain");
    records(&schema, "DROP COLLATION plain CASCADE; DELETE FROM plant WHERE id = 1", EXTRA_DROPPED);
}

#[test]
fn a_column_goes_with_an_extension() {
    let schema = plant_with("CREATE EXTENSION hstore", "hstore DEFAULT 'a=>1'");
    records(&schema, "DROP EXTENSION hstore CASCADE; UPDATE plant SET height = 0", EXTRA_DROPPED);
}

#[test]
fn a_column_goes_with_the_schema_of_its_type() {
    let schema = plant_with("CREATE SCHEMA units; CREATE DOMAIN units.litres AS int", "units.litres[]");
    records(&schema, "DROP SCHEMA units CASCADE", EXTRA_DROPPED);
}

#[test]
fn a_table_and_a_column_go_with_their_owner() {
    let owned = "CREATE ROLE leaver; CREATE DOMAIN litres AS int; ALTER DOMAIN litres OWNER TO leaver;
                 CREATE TABLE tool (id int PRIMARY KEY); ALTER TABLE tool OWNER TO leaver";
    let expected = ["drop_column|public.plant|extra", "drop_table|public.tool|NULL"];
    records(&plant_with(owned, "litres"), "DROP OWNED BY leaver CASCADE", &expected);
}

#[test]
fn partitions_go_with_their_schema() {
    let rig = careful(HARVEST);
    rig.source.run("DROP SCHEMA shed CASCADE");
    assert_eq!(rig.pending("kind, table_name"), ["truncate|public.harvest"]);
    rig.approve("action => 'mirror', confirm => true");
    rig.converge();
}

#[test]
fn a_domain_that_drops_not_null_relaxes_its_columns() {
    let schema = plant_with("CREATE DOMAIN litres AS int NOT NULL", "litres DEFAULT 1");
    let script = "ALTER DOMAIN litres DROP NOT NULL; UPDATE plant SET extra = NULL";
    records(&schema, script, &["drop_not_null|public.plant|extra"]);
}

#[test]
fn a_domains_checks_and_defaults_are_no_change() {
    let schema = plant_with("CREATE DOMAIN litres AS int CONSTRAINT small CHECK (VALUE < 9)", "litres");
    let script =
        "ALTER DOMAIN litres DROP CONSTRAINT small; ALTER DOMAIN litres SET DEFAULT 3; UPDATE plant SET extra = 50";
    records(&schema, script, &[]);
}

#[test]
fn a_renamed_type_is_no_change() {
    let script = "CREATE SCHEMA hues; ALTER TYPE shade RENAME TO tint; ALTER TYPE tint SET SCHEMA hues;
                  INSERT INTO bloom VALUES (3, 'pink')";
    records(BLOOM, script, &[]);
}

#[test]
fn a_label_reaches_every_column_that_holds_the_enum() {
    let schema = format!(
        "{BLOOM} CREATE DOMAIN petal AS shade; CREATE TYPE spray AS (shade shade, stems int);
         CREATE TABLE posy (id int PRIMARY KEY, every shade[], petal petal, spray spray);
         INSERT INTO posy VALUES (1, '{{pink,white}}', 'pink', ('pink', 3));"
    );
    let expected = [
        "change_values|public.bloom|shade",
        "change_values|public.posy|every",
        "change_values|public.posy|petal",
        "change_values|public.posy|spray",
    ];
    records(&schema, "ALTER TYPE shade RENAME VALUE 'pink' TO 'rose'", &expected);
}

#[test]
fn two_labels_exchange_names() {
    let script = "ALTER TYPE shade RENAME VALUE 'pink' TO 'spare'; ALTER TYPE shade RENAME VALUE 'white' TO 'pink';
                  ALTER TYPE shade RENAME VALUE 'spare' TO 'white'";
    let rig = records(BLOOM, script, &["change_values|public.bloom|shade"]);
    rig.assert_target("bloom", "id, shade", &["1|white", "2|pink"]);
}

#[test]
fn a_renamed_label_in_the_key_changes_the_key() {
    let schema = format!("{BLOOM} ALTER TABLE bloom DROP CONSTRAINT bloom_pkey, ADD PRIMARY KEY (shade);");
    records(&schema, "ALTER TYPE shade RENAME VALUE 'pink' TO 'rose'", &["change_key|public.bloom|NULL"]);
}

#[test]
fn a_column_of_another_tables_row_type_changes_with_that_table() {
    let schema = plant_with("CREATE SCHEMA shed; CREATE TABLE shed.pot (width int)", "shed.pot DEFAULT ROW(9)");
    let schema = format!("{schema} ALTER TABLE plant ALTER extra DROP DEFAULT;");
    records(&schema, "ALTER TABLE shed.pot ADD depth int", &["change_values|public.plant|extra"]);
}

#[test]
fn a_typed_table_changes_with_its_type() {
    records(
        "CREATE TYPE pot AS (id int, width int); CREATE TABLE clay OF pot (PRIMARY KEY (id));
         INSERT INTO clay VALUES (1, 9);",
        "ALTER TYPE pot ADD ATTRIBUTE depth int CASCADE; ALTER TYPE pot RENAME ATTRIBUTE width TO girth CASCADE;
         INSERT INTO clay VALUES (2, 8, 7)",
        &["add_column|public.clay|depth", "rename_column|public.clay|width"],
    );
}

const HEIR: &str = "
    CREATE SCHEMA shed; CREATE TABLE shed.living (name text, age int);
    CREATE TABLE shed.woody () INHERITS (shed.living);
    CREATE TABLE tree (id int PRIMARY KEY) INHERITS (shed.woody); INSERT INTO tree VALUES ('oak', 90, 1);";

#[test]
fn a_table_changes_with_an_ancestor_that_is_not_synced() {
    records(
        HEIR,
        "ALTER TABLE shed.living ADD soil text, DROP age; ALTER TABLE shed.living RENAME name TO label;
         UPDATE shed.living SET soil = 'loam'",
        &["add_column|public.tree|soil", "drop_column|public.tree|age", "rename_column|public.tree|name"],
    );
}

#[test]
fn an_ancestors_using_clause_rewrites_its_heirs() {
    records(HEIR, "ALTER TABLE shed.living ALTER age TYPE int USING age * 12", &["change_type|public.tree|age"]);
}

#[test]
fn a_renamed_schema_renames_its_tables() {
    let script = "ALTER SCHEMA public RENAME TO garden; DELETE FROM garden.plant WHERE id = 1";
    let rig = careful(PLANT);
    commit(&rig, script);
    assert_eq!(rig.pending("kind, action"), ["rename_table|keep"]);
    settle_equal(&rig);
    assert_eq!(rig.view("table_name, target_table", "tables", ""), ["garden.plant|public.plant"]);
}

#[test]
fn alter_index_can_rename_a_table() {
    let rig = careful(PLANT);
    rig.source.run("ALTER INDEX plant RENAME TO flora");
    assert_eq!(rig.pending("kind"), ["rename_table"]);
}

#[test]
fn alter_view_can_rename_a_tables_column() {
    records(PLANT, "ALTER VIEW plant RENAME COLUMN name TO label", &["rename_column|public.plant|name"]);
}

#[test]
fn the_replica_role_hides_nothing() {
    let script = "SET session_replication_role = replica; ALTER TABLE plant ALTER height TYPE int USING -height";
    records(PLANT, script, &["change_type|public.plant|height"]);
}

#[test]
fn ddl_in_a_function_that_a_rows_trigger_calls() {
    let schema = format!(
        "{PLANT}
         CREATE SCHEMA shed; CREATE TABLE shed.field (name text);
         CREATE FUNCTION add_field() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             EXECUTE format('ALTER TABLE plant ADD %I int', NEW.name);
             EXECUTE format('UPDATE plant SET %I = id', NEW.name);
             RETURN NEW;
         END $$;
         CREATE TRIGGER add_field AFTER INSERT ON shed.field FOR EACH ROW EXECUTE FUNCTION add_field();"
    );
    let expected = ["add_column|public.plant|pots", "add_column|public.plant|rank"];
    records(&schema, "INSERT INTO shed.field VALUES ('pots'), ('rank')", &expected);
}

#[test]
fn a_using_clause_in_a_function_is_read_each_time_it_runs() {
    let rig = careful(&format!(
        "{PLANT} CREATE FUNCTION double() RETURNS void LANGUAGE plpgsql
             AS 'BEGIN ALTER TABLE plant ALTER height TYPE int USING height * 2; END';"
    ));
    rig.source.run("SELECT double(); SELECT double();");
    assert_eq!(rig.pending("kind"), ["change_type"; 2]);
    settle_equal(&rig);
}

#[test]
fn ddl_that_an_exception_handler_undoes_is_no_change() {
    let script = "DO $$ BEGIN
                      BEGIN ALTER TABLE plant DROP name; PERFORM 1 / 0; EXCEPTION WHEN division_by_zero THEN END;
                      BEGIN ALTER TABLE plant ALTER height TYPE int USING height / 0; EXCEPTION WHEN OTHERS THEN END;
                      ALTER TABLE plant ALTER height TYPE bigint;
                  END $$";
    records(PLANT, script, &["widen_type|public.plant|height"]);
}

#[test]
fn a_procedure_that_commits_makes_a_change_in_each_transaction() {
    let schema = format!(
        "{PLANT} CREATE PROCEDURE churn() LANGUAGE plpgsql AS $$ BEGIN
             ALTER TABLE plant ADD soil text; COMMIT; UPDATE plant SET soil = 'peat'; ALTER TABLE plant DROP soil;
         END $$;"
    );
    records(&schema, "CALL churn()", &["add_column|public.plant|soil", "drop_column|public.plant|soil"]);
}

/// An event trigger that runs `body` once, for the next DDL statement. Triggers fire in the order of their names.
fn event_trigger(name: &str, event: &str, body: &str) -> String {
    format!(
        "CREATE FUNCTION meddle() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
             IF current_setting('test.meddle', true) = 'on' THEN SET test.meddle = off; {body}; END IF;
         END $$;
         CREATE EVENT TRIGGER {name} ON {event} EXECUTE FUNCTION meddle();"
    )
}

#[test]
fn ddl_by_an_event_trigger_that_fires_before_ours() {
    let trigger = event_trigger("a_first", "ddl_command_end", "ALTER TABLE plant ADD audited date");
    let script = "SET test.meddle = on; ALTER TABLE plant ALTER height TYPE bigint USING height + 1";
    let expected = ["add_column|public.plant|audited", "change_type|public.plant|height"];
    records(&format!("{PLANT} {trigger}"), script, &expected);
}

#[test]
fn a_new_table_that_another_event_trigger_alters_first() {
    let trigger = event_trigger("a_first", "ddl_command_end", "ALTER TABLE pane ADD audited date");
    let script = "SET test.meddle = on; CREATE TABLE pane (id int PRIMARY KEY)";
    records(&format!("{PLANT} {trigger}"), script, &["add_table|public.pane|NULL"]);
}

#[test]
fn ddl_by_an_event_trigger_that_fires_after_ours() {
    let trigger = event_trigger("z_last", "ddl_command_end", "ALTER TABLE plant ADD audited date");
    let expected = ["add_column|public.plant|audited", "drop_column|public.plant|name"];
    records(&format!("{PLANT} {trigger}"), "SET test.meddle = on; ALTER TABLE plant DROP name", &expected);
}

#[test]
fn rows_from_another_event_trigger_precede_their_shape() {
    let trigger = event_trigger("a_first", "ddl_command_end", "INSERT INTO plant VALUES (3, 'iris', 70, 'clay')");
    let script = "SET test.meddle = on; ALTER TABLE plant ADD soil text";
    records(&format!("{PLANT} {trigger}"), script, &["add_column|public.plant|soil"]);
}

#[test]
fn rows_from_a_defaults_function_precede_the_shape() {
    let schema = format!(
        "{PLANT} CREATE TABLE label (id serial PRIMARY KEY);
         CREATE FUNCTION new_label() RETURNS int LANGUAGE sql AS 'INSERT INTO label DEFAULT VALUES RETURNING id';"
    );
    let rig =
        records(&schema, "ALTER TABLE plant ADD label int DEFAULT new_label()", &["add_column|public.plant|label"]);
    assert_eq!(rig.target.count("label"), 2);
}

#[test]
fn ddl_in_an_extensions_script() {
    install_extension("greenhouse", "ALTER TABLE public.plant ALTER height TYPE bigint USING height * 10");
    records(PLANT, "CREATE EXTENSION greenhouse", &["change_type|public.plant|height"]);
}

#[test]
fn tables_inside_create_schema() {
    let rig = Setup::new(&format!("{PLANT} CREATE SCHEMA shed;")).tables("{plant, shed.*}").start();
    rig.source.run("DROP SCHEMA shed; CREATE SCHEMA shed CREATE TABLE hoe (id int) CREATE TABLE rake (id int);");
    assert_eq!(sorted_changes(&rig, "kind, table_name"), ["add_table|shed.hoe", "add_table|shed.rake"]);
}
