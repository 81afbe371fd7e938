//! TLS modes, certificates and cancellation.

use datasync_connect::{Error, Pipeline, connect_in};
use datasync_conninfo::Conninfo;
use datasync_tests::{Authority, Cluster, Identity, major};
use openssl::pkey::PKey;
use openssl::symm::Cipher;

use super::{Client, run};

const ENCRYPTED: &str = "SELECT ssl::text FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

/// Gives the start of a connection string too. Host names only ever go beside its `hostaddr`, so none is looked up.
fn cluster(authority: &Authority, server: &Identity) -> (Cluster, String) {
    let hba = "hostnossl all only_tls 127.0.0.1/32 reject
               hostssl all only_plain 127.0.0.1/32 reject
               hostssl all by_certificate 127.0.0.1/32 cert";
    let cluster = Cluster::builder().tls(server, authority).hba(hba).start();
    let roles = ["either", "only_tls", "only_plain", "by_certificate"];
    let script = roles.map(|role| format!("CREATE ROLE {role} LOGIN REPLICATION PASSWORD 'hunter';")).concat();
    cluster.existing("postgres").run(&script);
    let base = format!("hostaddr=127.0.0.1 port={} dbname=postgres user=either password=hunter", cluster.port());
    (cluster, base + " host=db.test")
}

#[test]
fn each_mode_encrypts_when_psql_does() {
    let authority = Authority::new("root");
    let (_cluster, base) = cluster(&authority, &authority.issue("db.test", &[]));
    let client = Client::asking(ENCRYPTED);
    for (rest, encrypted) in [
        ("", "true"),
        ("sslmode=disable", "false"),
        ("sslmode=allow", "false"),
        ("sslmode=allow user=only_tls", "true"),
        ("sslmode=prefer user=only_plain", "false"),
        ("sslmode=require", "true"),
        ("channel_binding=require", "true"),
        ("channel_binding=disable", "true"),
        ("ssl_max_protocol_version=TLSv1.2", "true"),
    ] {
        client.gets(&format!("{base} {rest}"), encrypted);
    }
    client.fails(&format!("{base} sslmode=disable user=only_tls"), "pg_hba.conf rejects");
    client.fails(&format!("{base} sslmode=require user=only_plain"), "pg_hba.conf rejects");
    client.fails(&format!("{base} sslmode=disable channel_binding=require"), "channel_binding=require");
    client.fails(&format!("{base} sslmode=require ssl_min_protocol_version=SSLv3"), "must be TLSv1");
}

#[test]
fn a_server_without_tls_is_refused_when_tls_is_required() {
    let cluster = Cluster::builder().tcp().hba("host all postgres 127.0.0.1/32 trust").start();
    let base = format!("host=127.0.0.1 port={} user=postgres", cluster.port());
    let mut client = Client::asking(ENCRYPTED);
    client.gets(&base, "false");
    client.set("PGSSLMODE", "require");
    client.fails(&base, "server does not support TLS");
}

#[test]
fn the_server_is_verified() {
    let authority = Authority::new("root");
    let (_cluster, base) =
        cluster(&authority, &authority.issue("common.test", &["db.test", "*.wild.test", "127.0.0.1"]));
    let client = Client::asking(ENCRYPTED);
    let stranger = client.write("stranger.crt", Authority::new("stranger").certificate());
    client.fails(&format!("{base} sslmode=verify-ca"), "root.crt\" does not exist");
    for mode in ["require", "verify-ca", "verify-full"] {
        client.fails(&format!("{base} sslmode={mode} sslrootcert={stranger}"), "certificate is not trusted");
    }
    client.gets(&format!("{base} sslmode=prefer sslrootcert={stranger}"), "false");
    client.fails(&format!("{base} sslrootcert=system sslmode=verify-full"), "certificate is not trusted");

    client.write(".postgresql/root.crt", authority.certificate());
    for host in ["db.test", "DB.test", "a.wild.test"] {
        client.gets(&format!("{base} sslmode=verify-full host={host}"), "true");
    }
    // psql 14 doesn't look at a certificate's addresses.
    let by_address = format!("{base} sslmode=verify-full host=127.0.0.1");
    assert_eq!(client.by_psql(&by_address).is_ok(), major() >= 15);
    assert_eq!(client.by_datasync(&by_address).as_deref(), Ok("true"));
    for host in ["other.test", "common.test", "a.b.wild.test", "127.0.0.2"] {
        client.fails(&format!("{base} sslmode=verify-full host={host}"), "does not match host name");
        client.gets(&format!("{base} sslmode=verify-ca host={host}"), "true");
    }
    client.fails(&format!("{base} sslmode=verify-full host=''"), "needs a host name");
    // Asking for revocation lists refuses a certificate whose issuer has none.
    client.fails(&format!("{base} sslmode=verify-ca sslcrldir={}", client.path("")), "CRL");
}

#[test]
fn the_common_name_serves_when_there_is_no_other() {
    let authority = Authority::new("root");
    let (_cluster, base) = cluster(&authority, &authority.issue("127.0.0.1", &[]));
    let client = Client::asking(ENCRYPTED);
    client.write(".postgresql/root.crt", authority.certificate());
    client.gets(&format!("{base} sslmode=verify-full host=127.0.0.1"), "true");
    client.fails(&format!("{base} sslmode=verify-full"), "does not match host name \"db.test\"");
}

#[test]
fn a_client_certificate_logs_in() {
    let authority = Authority::new("root");
    let (_cluster, base) = cluster(&authority, &authority.issue("db.test", &[]));
    let base = format!("{base} sslmode=require user=by_certificate password=''");
    let client = Client::asking("SELECT client_dn FROM pg_stat_ssl WHERE pid = pg_backend_pid()");
    client.fails(&base, "requires a valid client certificate");

    let identity = authority.issue("by_certificate", &[]);
    client.write(".postgresql/postgresql.crt", &identity.certificate);
    client.fails(&base, "postgresql.key");
    client.write(".postgresql/postgresql.key", &identity.key);
    client.gets(&base, "/CN=by_certificate");
    client.chmod(".postgresql/postgresql.key", 0o644);
    client.fails(&base, "permissions must be 0600");

    let key = PKey::private_key_from_pem(&identity.key).unwrap();
    let locked = key.private_key_to_pem_pkcs8_passphrase(Cipher::aes_128_cbc(), b"hunter2").unwrap();
    let locked = client.write("locked.key", locked);
    client.gets(&format!("{base} sslkey={locked} sslpassword=hunter2"), "/CN=by_certificate");
    client.fails(&format!("{base} sslkey={locked} sslpassword=hunter3"), "sslpassword is missing or wrong");
    let der = client.write("der.key", key.private_key_to_der().unwrap());
    client.gets(&format!("{base} sslkey={der}"), "/CN=by_certificate");

    let other = authority.issue("either", &[]);
    let (certificate, key) = (client.write("other.crt", other.certificate), client.write("other.key", other.key));
    client.fails(&format!("{base} sslkey={key}"), "does not match certificate");
    client.fails(&format!("{base} sslcert={certificate} sslkey={key}"), "certificate authentication failed");
}

#[test]
fn a_statement_is_cancelled_with_and_without_tls() {
    let authority = Authority::new("root");
    let (cluster, base) = cluster(&authority, &authority.issue("db.test", &[]));
    for mode in ["require", "disable"] {
        let conninfo = Conninfo::parse(&format!("{base} sslmode={mode}")).unwrap();
        let connection = run(connect_in(&Client::asking("").environment(), &conninfo, &[])).unwrap();
        let canceller = connection.canceller();
        let sleeper = std::thread::spawn(move || run(connection.batch_execute("SELECT pg_sleep(600)")));
        cluster.existing("postgres").until("SELECT true FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
        run(canceller.cancel());
        let error = Error::from(sleeper.join().unwrap().unwrap_err());
        assert_eq!(error.to_string(), "canceling statement due to user request");
    }
}

#[test]
fn a_pipeline_shares_the_encrypted_stream_with_the_client() {
    let authority = Authority::new("root");
    let (_cluster, base) = cluster(&authority, &authority.issue("db.test", &[]));
    let conninfo = Conninfo::parse(&format!("{base} sslmode=require")).unwrap();
    let mut connection = run(connect_in(&Client::asking("").environment(), &conninfo, &[])).unwrap();
    for size in [1, 100_000, 2] {
        let mut pipeline = Pipeline::default();
        pipeline.execute_once(&format!("SELECT set_config('my.text', '{}', false)", "x".repeat(size)), &[]);
        run(connection.run(pipeline)).unwrap();
        let row = run(connection.query_one("SELECT current_setting('my.text')", &[])).unwrap();
        assert_eq!(row.get::<_, &str>(0).len(), size);
    }
}
