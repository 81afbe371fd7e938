//! `export` and `apply` in SQL.

use datasync_tests::{Capture, Rig, Setup, Sidecar, Target, capture, literal, portable};
use serde_json::{Value, json};

use super::{SHOP, apply, applying, export, throwaway};
use crate::fixtures::EVOLVING;

const NONE: [&str; 0] = [];

fn rich() -> Value {
    json!({
        "sync": "dw", "sink_kind": "postgres",
        "settings": {
            "policy": "widen", "evolve_schema": true, "auto_backfill": true, "new_columns": "require_approval", "on_truncate": "ignore",
            "guard": false, "copy_workers": 3, "copy_rate": 500, "auto_create_table": true, "on_bad_value": "quarantine",
            "flush_interval": "00:00:02", "deny_columns": ["*.ssn"], "max_retained_wal": "50 GB", "auto_approve": ["drop_column"],
            "target_names": "stable", "target_schema": "raw", "except_tables": ["tmp_*"], "recreate_views": true, "hold_after": "never",
            "mode": "soft_delete", "metadata": true, "source_id": "eu", "types": "native"
        },
        "tables": {
            "public.*": {},
            "public.scratch": { "removed": true },
            "public.orders": {
                "target": "raw.sales", "exclude": ["card"], "where_clause": "region <> 'us'", "mode": "mirror", "new_columns": "ignore",
                "on_truncate": "approve", "auto_create_table": false, "derived": { "last4": "right(card, 4)" },
                "columns": { "note": { "target": "region" }, "region": { "target": "note" } }
            },
            "public.\"Line Items\"": { "key": ["n"], "include": ["a'b", "n", "weight"], "columns": { "weight": { "type": "text" } } },
            "crm.people": {}
        },
        "alerts": {
            "slow": { "kind": "lag", "channel": "slack", "secret": "slack", "sustained": "00:02:00", "threshold": "00:10:00" },
            "full": { "kind": "wal_retention", "channel": "webhook", "destination": "https://hooks.invalid", "secret": "key",
                      "sustained": "00:01:00", "threshold": "3 GB" }
        }
    })
}

#[test]
fn everything_goes_round() {
    let database = throwaway(SHOP);
    assert_eq!(apply(&database, &rich(), "")[0], "created sync \"dw\", which needs a sink before it can start");
    assert_eq!(export(&database), rich());
    let entries = database.count("datasync.audit");
    assert_eq!(apply(&database, &rich(), ""), NONE);
    assert_eq!(database.count("datasync.audit"), entries);
    database.error("SELECT datasync.start('dw')").assert_mentions("has no sink");

    // No setting can be added without its finding a place in the definition.
    let settings = database.lines(
        "SELECT unnest(proargnames) FROM pg_proc WHERE oid = 'datasync.alter_sync'::regproc
         EXCEPT SELECT jsonb_object_keys(datasync.export('dw') -> 'settings') ORDER BY 1",
    );
    assert_eq!(settings, ["confirm", "daily_budget", "owner", "secret", "sink", "sync"]);

    // Whatever is left out goes back to its default.
    apply(&database, &json!({ "sync": "dw", "tables": { "orders": {} } }), ", confirm => true");
    let bare = export(&database);
    database.run("SELECT datasync.drop_sync('dw'), datasync.create_sync('dw', 'host=/nowhere', '{orders}')");
    assert_eq!(bare, export(&database));
}

#[test]
fn other_spellings_are_no_change() {
    let database = throwaway(SHOP);
    let definition = json!({
        "sync": "dw", "settings": { "hold_after": "2gb", "flush_interval": "90 s", "policy": null },
        "tables": { "ORDERS": { "exclude": ["note", "card"], "target": "sales" }, " crm . * ": {} },
        "alerts": { "page": { "kind": "lag", "channel": "pagerduty", "secret": "pd", "threshold": "1 h" } }
    });
    assert_ne!(apply(&database, &definition, ""), NONE);
    assert_eq!(apply(&database, &definition, ""), NONE);
    assert_eq!(database.count("datasync.alert"), 1);
}

portable! {
    fn a_file_makes_a_sync_elsewhere_and_changes_it_while_it_runs(sink) {
        let staging = Setup::new(SHOP).tables("{orders}").settings(EVOLVING).define_on(sink);
        staging.call("alter_table", "'orders', exclude => '{card}'");
        let mut definition = export(&staging.source);
        assert!(!definition.to_string().contains(&staging.target.sink()));
        definition["settings"]["auto_create_table"] = true.into();
        staging.call("drop_sync", "");
        if sink.is_postgres() {
            staging.tamper("DROP TABLE orders");
        }

        let rig = staging;
        let given = format!(", sink => {}", literal(&rig.target.sink()));
        apply(&rig.source, &definition, &given);
        assert_eq!(rig.status("state"), "stopped");
        rig.launch();
        rig.sync();
        rig.assert_target("orders", "id, region, note", &["1|eu|gift", "2|us|NULL"]);
        assert_eq!(apply(&rig.source, &definition, &given), NONE);

        definition["tables"]["public.orders"]["where_clause"] = "region = 'eu'".into();
        definition["tables"]["public.orders"]["derived"] = json!({ "loud": "upper(note)" });
        definition["tables"]["scratch"] = json!({});
        let plan = apply(&rig.source, &definition, ", dry_run => true");
        assert_eq!(plan, [
            r#"tables."public.orders".derived.loud: none -> "upper(note)""#,
            r#"tables."public.orders".where_clause: none -> "region = 'eu'""#,
            r#"tables."public.scratch": added"#,
            "DESTROYS the target's rows that do not meet the where_clause of public.orders",
            "EXPOSES the table public.scratch",
        ]);
        assert_eq!(apply(&rig.source, &definition, ", confirm => true"), plan);
        rig.sync();
        rig.assert_target("orders", "id, region, note, loud", &["1|eu|gift|GIFT"]);
        rig.assert_table_equal("public.scratch");
    }
}

fn changed(mut definition: Value, pointer: &str, value: Value) -> Value {
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    let parent = definition.pointer_mut(parent).unwrap().as_object_mut().unwrap();
    if value.is_null() {
        parent.remove(key);
    } else {
        parent.insert(key.to_owned(), value);
    }
    definition
}

#[test]
fn what_destroys_or_exposes_needs_confirming() {
    let database = throwaway(&format!("{SHOP} CREATE TABLE crm.leads (id int PRIMARY KEY)"));
    apply(&database, &rich(), ", sink => 'host=/nowhere'");
    database.run("SELECT datasync.rehearse('dw')");
    for (pointer, value, risk) in [
        ("/tables/public.orders/exclude", Value::Null, "EXPOSES the column public.orders.card"),
        (
            "/tables/public.orders/where_clause",
            Value::Null,
            "EXPOSES the rows that where_clause kept out of public.orders",
        ),
        ("/tables/public.orders/where_clause", json!("id > 1"), "DESTROYS the target's rows that do not meet"),
        (
            "/tables/public.orders/derived/last4",
            json!("card"),
            "EXPOSES a column that is left out, through public.orders.last4",
        ),
        (
            "/tables/public.orders/on_truncate",
            json!("mirror"),
            "DESTROYS the target's rows at each truncation of public.orders",
        ),
        ("/tables/public.scratch", Value::Null, "EXPOSES the table public.scratch"),
        ("/tables/crm.*", json!({}), "EXPOSES the table crm.leads"),
        ("/settings/deny_columns", json!([]), "EXPOSES the column crm.people.ssn"),
        ("/settings/except_tables", json!([]), "EXPOSES what except_tables kept out with tmp_*"),
        ("/settings/new_columns", json!("include"), "EXPOSES the columns that will be added to crm.people"),
        ("/settings/mode", json!("mirror"), "DESTROYS the target's deleted rows of crm.people"),
        ("/settings/sink", json!("host=/elsewhere"), "EXPOSES every table to host=/elsewhere"),
    ] {
        let error = database.error(&applying(&changed(rich(), pointer, value), ""));
        assert_eq!(error.assert_mentions(risk).assert_mentions("confirm => true").code, "22023");
        assert_eq!(export(&database), rich());
    }
    let less = changed(changed(rich(), "/tables/crm.people", Value::Null), "/alerts/slow", Value::Null);
    assert_eq!(apply(&database, &less, ""), [r#"tables."crm.people": removed"#, "alerts.slow: removed"]);
}

#[test]
fn a_mistake_names_its_place_and_changes_nothing() {
    let database = throwaway(SHOP);
    for (pointer, value, start) in [
        ("/sync", Value::Null, "sync: it is missing"),
        ("/sync", json!(""), "sync: a sync's name"),
        ("/table", json!({}), "table: there is no such key"),
        ("/tables", json!(["orders"]), "tables: it must be an object"),
        ("/sink_kind", json!("mysql"), "sink_kind: there is no such kind"),
        ("/settings", json!([]), "settings: it must be an object"),
        ("/settings/polcy", json!("widen"), "settings.polcy: there is no such key"),
        ("/settings/policy", json!("wide"), "settings.policy: invalid value"),
        ("/settings/guard", json!("yes"), "settings.guard: it must be true or false"),
        ("/settings/copy_workers", json!(1.5), "settings.copy_workers: it must be a whole number"),
        ("/settings/copy_workers", json!(1_u64 << 40), "settings.copy_workers: value"),
        ("/settings/flush_interval", json!("soon"), "settings.flush_interval: invalid input"),
        ("/tables/nothing", json!({}), "tables.nothing: table nothing does not exist"),
        ("/tables/a b", json!({}), "tables.\"a b\": string is not a valid identifier"),
        ("/tables/orders", json!({}), "tables.\"public.orders\": public.orders is there twice"),
        ("/tables/nil.*", json!({}), "tables.\"nil.*\": schema"),
        ("/tables/public.*", json!({ "mode": "append" }), "tables.\"public.*\".mode: there is no such key"),
        ("/tables/public.scratch/key", json!(["id"]), "tables.\"public.scratch\": a table that is removed"),
        ("/tables/public.orders/exclude", json!("card"), "tables.\"public.orders\".exclude: it must be a list"),
        ("/tables/public.orders/exclude", json!(["crad"]), "tables.\"public.orders\".exclude: column \"crad\""),
        ("/tables/public.orders/mode", json!("x'); --"), "tables.\"public.orders\".mode: invalid value"),
        (
            "/tables/public.orders/where_clause",
            json!("true; DROP TABLE orders"),
            "tables.\"public.orders\".where_clause: ",
        ),
        (
            "/tables/public.orders/derived/at",
            json!("now()"),
            "tables.\"public.orders\".derived.at: expression is not immutable",
        ),
        (
            "/tables/public.orders/columns/x",
            json!({ "target": "y" }),
            "tables.\"public.orders\".columns.x.target: column",
        ),
        ("/alerts/slow/kind", json!("late"), "alerts.slow: invalid value for kind"),
    ] {
        let error = database.error(&applying(&changed(rich(), pointer, value), ""));
        assert!(error.message.starts_with(start) && !error.hint.is_empty(), "{pointer}: {error}");
    }
    for whole in ["NULL", "'[]'", "'3'"] {
        database
            .error(&format!("SELECT datasync.apply({whole})"))
            .assert_mentions("the definition: it must be an object");
    }
    database
        .error(&applying(&rich(), ", sink => 'bigquery://project/dataset'"))
        .assert_mentions("sink_kind: it is postgres");
    assert_eq!(database.count("datasync.syncs") + database.count("datasync.audit WHERE sync = 'dw'"), 0);
}

fn orders() -> Rig {
    Setup::new(SHOP).tables("{public.*}").settings(&format!("{EVOLVING}, auto_create_table => true")).start()
}

#[test]
fn an_export_has_the_names_that_columns_have_now() {
    let rig = orders();
    rig.call("alter_table", "'orders', exclude => '{card}', where_clause => $$region <> 'region'$$, confirm => true");
    rig.call("derive_column", "'orders', 'loud', 'upper(note) || length(note)::text'");
    rig.call("alter_table", r#"'"Line Items"', key => '{n}'"#);
    rig.settle();
    rig.source.run(
        r#"ALTER TABLE orders RENAME card TO pan; ALTER TABLE orders RENAME region TO "Zone"; ALTER TABLE orders RENAME note TO text;
           ALTER TABLE "Line Items" RENAME n TO number; ALTER TABLE orders ADD card text"#,
    );
    rig.settle();
    let definition = export(&rig.source);
    let tables = &definition["tables"];
    let expected = json!({
        "exclude": ["card", "pan"], "where_clause": "(\"Zone\" <> 'region'::text)",
        "derived": { "loud": "(upper(text) || (length(text))::text)" }
    });
    assert_eq!((&tables["public.orders"], &tables["public.\"Line Items\""]["key"]), (&expected, &json!(["number"])));
    assert_eq!(apply(&rig.source, &definition, ""), NONE);
    rig.call("drop_sync", "");
    apply(&rig.source, &definition, "");
    assert_eq!(export(&rig.source), definition);
}

#[test]
fn what_a_decision_left_out_stays_out() {
    let rig = Setup::new(SHOP).tables("{public.*}").start();
    let before = export(&rig.source);
    for ddl in ["ALTER TABLE orders ADD cvv text", "CREATE TABLE salaries (id int PRIMARY KEY)"] {
        rig.source.run(ddl);
        rig.park();
        rig.reject();
    }
    rig.sync();
    let tables =
        json!({ "public.*": {}, "public.orders": { "exclude": ["cvv"] }, "public.salaries": { "removed": true } });
    assert_eq!(export(&rig.source)["tables"], tables);
    assert_eq!(rig.source.notices(&applying(&export(&rig.source), "")).len(), 0);

    let warnings = rig.source.notices(&applying(&before, ", confirm => true"));
    assert!(warnings.len() == 2 && warnings.iter().all(|warning| warning.mentions("stay")), "{warnings:?}");
    assert_eq!(export(&rig.source)["tables"], tables);

    let wanted = changed(before, "/tables/salaries", json!({}));
    rig.source.error(&applying(&wanted, "")).assert_mentions("EXPOSES the table public.salaries");
    apply(&rig.source, &wanted, ", confirm => true");
    rig.settle();
    rig.assert_table_equal("public.salaries");
}

#[test]
fn a_table_that_stays_is_not_copied_again_and_a_target_can_be_taken_back() {
    let rig = orders();
    let whole = export(&rig.source);
    let only = changed(whole.clone(), "/tables", json!({ "orders": {} }));
    apply(&rig.source, &only, "");
    rig.sync();
    assert_eq!(rig.view("tables", "syncs", ""), ["{public.orders}"]);
    apply(&rig.source, &whole, ", confirm => true");
    rig.converge();
    assert_eq!(rig.view("count(*)", "jobs", "AND table_name = 'public.orders'"), ["1"]);

    let history = json!({ "target": "history", "mode": "append" });
    apply(&rig.source, &changed(whole.clone(), "/tables/orders", history), "");
    rig.sync();
    assert_eq!(rig.delivered("history", "id, datasync_op"), ["1|copy", "2|copy"]);
    apply(&rig.source, &whole, "");
    rig.source.run("UPDATE orders SET note = 'back'");
    rig.converge();
    assert_eq!(export(&rig.source), whole);
}

#[test]
fn no_secret_is_exported_or_lost() {
    let database = throwaway(SHOP);
    let hook = json!({ "kind": "failed", "channel": "webhook", "destination": "https://hooks.invalid/tangerine", "secret": "key" });
    let definition = json!({ "sync": "dw", "tables": { "orders": {} }, "alerts": { "hook": hook } });
    if capture() != Capture::Library {
        database.error(&applying(&definition, "")).assert_mentions("alerts.hook: ");
        return;
    }
    let said = apply(&database, &definition, ", sink => 'host=/nowhere password=tangerine', secret => 'file'").concat();
    let mut exported = export(&database);
    let audit = database.lines("TABLE datasync.audit").concat();
    assert!(!format!("{said}{exported}{audit}").contains("tangerine") && exported["settings"].get("secret").is_none());

    exported["alerts"]["hook"]["sustained"] = "5 min".into();
    assert_eq!(apply(&database, &exported, "").len(), 1);
    let kept = "SELECT url, datasync._address(sync_id), s.secret FROM datasync.alert_address JOIN datasync.alert a ON a.id = alert_id, datasync.sync s WHERE NOT dropped";
    assert_eq!(database.value(kept), "https://hooks.invalid/tangerine|host=/nowhere password=tangerine|file");
    assert_eq!(
        apply(&database, &exported, ", sink => 'host=/nowhere password=lime'"),
        ["settings.sink: another password"]
    );

    database.run("SELECT datasync.drop_sync('dw')");
    assert!(database.notices(&applying(&exported, "")).iter().any(|notice| notice.mentions("is silent")));
    assert_eq!(database.count("datasync.alerts WHERE problem LIKE 'It is silent%'"), 1);
}

#[test]
fn an_admin_applies_only_what_they_may_read() {
    let database = throwaway(SHOP);
    database.run("CREATE ROLE deploy LOGIN IN ROLE datasync_admin; GRANT SELECT ON orders TO deploy");
    let mut deploy = database.connect_as("deploy");
    let definition = json!({ "sync": "dw", "tables": { "orders": {} } });
    deploy.run(&applying(&definition, ""));
    assert_eq!(database.value("SELECT owner FROM datasync.syncs"), "deploy");
    let error = deploy.error(&applying(&changed(definition, "/tables/scratch", json!({})), ", confirm => true"));
    assert_eq!(error.assert_mentions("tables.\"public.scratch\": permission denied").code, "42501");

    // A sidecar has nothing to do for a sync without a sink.
    let _sidecar = Sidecar::new(&database.conninfo()).started();
    database.until_value("SELECT sidecar IS NOT NULL, health, detail FROM datasync.status", "t|ok|It has no sink yet.");
}
