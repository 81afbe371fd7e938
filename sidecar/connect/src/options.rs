//! A connection string with its defaults applied: the service file, then the environment, then our own.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use datasync_conninfo::{Conninfo, KEYWORDS};
use nix::unistd::Uid;

use crate::environment::user_name;
use crate::{Environment, Error, passfile, service};

const DEFAULT_PORT: u16 = 5432;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// libpq is built with one of these: the first by Linux distributions, the second by everyone else.
const SOCKET_DIRECTORIES: [&str; 2] = ["/var/run/postgresql", "/tmp"];

pub(crate) struct Options {
    conninfo: Conninfo,
    environment: Environment,
    pub user: String,
    pub dbname: String,
    pub hosts: Vec<Host>,
}

/// One entry of the host list.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Host {
    /// A host name or a socket directory. Empty if only `address` is given.
    pub name: String,
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Options {
    pub fn resolve(conninfo: &Conninfo, environment: &Environment) -> Result<Self, Error> {
        let conninfo = with_defaults(conninfo.clone(), environment)?;
        let given = |key| conninfo.get(key).filter(|value| !value.is_empty()).map(str::to_owned);
        let user = given("user").map_or_else(|| user_name(Uid::effective()), Ok)?;
        let dbname = given("dbname").unwrap_or_else(|| user.clone());
        let hosts = hosts(&conninfo)?;
        let options = Self { conninfo, environment: environment.clone(), user, dbname, hosts };
        options.check()?;
        Ok(options)
    }

    fn check(&self) -> Result<(), Error> {
        check_require_auth(self)?;
        let problem = if self.get("sslrootcert") == Some("system") && self.sslmode() != "verify-full" {
            "sslrootcert=system needs sslmode=verify-full"
        } else if self.direct_tls() && matches!(self.sslmode(), "disable" | "allow" | "prefer") {
            "sslnegotiation=direct needs sslmode=require or stronger"
        } else if self.get("gssencmode") == Some("require") {
            "gssencmode=require is not supported; use sslmode"
        } else if self.get("min_protocol_version").is_some_and(|version| version != "3.0") {
            "min_protocol_version above 3.0 is not supported"
        } else if self.get("scram_client_key").or(self.get("scram_server_key")).is_some() {
            "scram_client_key and scram_server_key are not supported; use a password"
        } else {
            return Ok(());
        };
        Err(Error::new(problem))
    }

    /// The value of `key`, unless it is empty.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.conninfo.get(key).filter(|value| !value.is_empty())
    }

    /// The value of an integer option, with a negative one read as zero.
    pub fn number(&self, key: &str) -> Option<u32> {
        self.get(key).map(|value| value.trim().parse().unwrap_or(0))
    }

    /// The file that `key` names, or else `default` in the home directory.
    pub fn file(&self, key: &str, default: &str) -> Option<PathBuf> {
        self.get(key).map(PathBuf::from).or_else(|| self.environment.in_home(default))
    }

    pub fn sslmode(&self) -> &str {
        self.get("sslmode").unwrap_or(if self.get("sslrootcert") == Some("system") { "verify-full" } else { "prefer" })
    }

    pub fn direct_tls(&self) -> bool {
        self.get("sslnegotiation") == Some("direct")
    }

    pub fn application_name(&self) -> &str {
        self.get("application_name").or(self.get("fallback_application_name")).unwrap_or("datasync")
    }

    /// How long each address may take.
    pub fn timeout(&self) -> Duration {
        match self.number("connect_timeout") {
            None => DEFAULT_TIMEOUT,
            Some(0) => Duration::MAX,
            Some(seconds) => Duration::from_secs(seconds.into()),
        }
    }

    pub fn password(&self, host: &Host) -> Option<Vec<u8>> {
        if let Some(password) = self.get("password") {
            return Some(password.into());
        }
        let path = self.file("passfile", ".pgpass")?;
        let look_up = |name| passfile::look_up(&path, [name, &host.port.to_string(), &self.dbname, &self.user]);
        match host.address {
            Some(address) if host.name.is_empty() => look_up(&address.to_string()),
            _ if SOCKET_DIRECTORIES.contains(&&*host.name) => look_up("localhost").or_else(|| look_up(&host.name)),
            _ => look_up(&host.name),
        }
    }
}

fn with_defaults(mut conninfo: Conninfo, environment: &Environment) -> Result<Conninfo, Error> {
    if let Some(service) = conninfo.get("service").or(environment.get("PGSERVICE")).map(str::to_owned) {
        service::apply(&service, environment, &mut conninfo)?;
    }
    for keyword in KEYWORDS {
        if conninfo.get(keyword.name).is_none()
            && let Some(variable) = keyword.variable
            && let Some(value) = environment.get(variable)
        {
            conninfo.set(keyword.name, value).map_err(|error| Error::new(format!("{variable}: {error}")))?;
        }
    }
    if conninfo.get("sslmode").is_none() && environment.get("PGREQUIRESSL").is_some_and(|on| on.starts_with('1')) {
        conninfo.set("sslmode", "require")?;
    }
    Ok(conninfo)
}

fn hosts(conninfo: &Conninfo) -> Result<Vec<Host>, Error> {
    let [names, addresses, ports] = ["host", "hostaddr", "port"]
        .map(|key| conninfo.get(key).filter(|list| !list.is_empty()).map_or(vec![], |list| list.split(',').collect()));
    let count = names.len().max(addresses.len()).max(1);
    if !names.is_empty() && !addresses.is_empty() && names.len() != addresses.len() {
        let names = names.len();
        let addresses = addresses.len();
        return Err(Error::new(format!("could not match {names} host names to {addresses} hostaddr values")));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(Error::new(format!("could not match {} port numbers to {count} hosts", ports.len())));
    }
    let host = |index| {
        // `Conninfo` has checked the ports, so only an empty one fails to parse.
        let port = ports.get(index).or(ports.first()).and_then(|port| port.trim().parse().ok()).unwrap_or(DEFAULT_PORT);
        let address = addresses.get(index).filter(|address: &&&str| !address.is_empty()).map(|address| {
            address.parse().map_err(|_| Error::new(format!("hostaddr \"{address}\" is not a numeric address")))
        });
        let name = match names.get(index).copied().unwrap_or("") {
            "" if address.is_none() => socket_directory(&SOCKET_DIRECTORIES, port),
            name => name,
        };
        Ok(Host { name: name.to_owned(), address: address.transpose()?, port })
    };
    (0..count).map(host).collect()
}

/// The first of `directories` that holds the server's socket, or else the first.
fn socket_directory<'a>(directories: &[&'a str], port: u16) -> &'a str {
    let holds_socket = |directory: &&&str| Path::new(directory).join(format!(".s.PGSQL.{port}")).exists();
    directories.iter().find(holds_socket).unwrap_or(&directories[0])
}

/// Checks the syntax of `require_auth`.
fn check_require_auth(options: &Options) -> Result<(), Error> {
    const METHODS: [&str; 7] = ["none", "password", "md5", "scram-sha-256", "gss", "sspi", "oauth"];

    let Some(list) = options.get("require_auth") else { return Ok(()) };
    for item in list.split(',') {
        if item.starts_with('!') != list.starts_with('!') {
            return Err(Error::new("require_auth cannot mix methods with and without \"!\""));
        }
        if !METHODS.contains(&item.strip_prefix('!').unwrap_or(item)) {
            return Err(Error::new(format!("invalid require_auth method; expected {}", METHODS.join(", "))));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(text: &str, variables: &[(&str, &str)]) -> Result<Options, Error> {
        Options::resolve(&Conninfo::parse(text).unwrap(), &variables.iter().copied().collect())
    }

    #[test]
    fn the_string_beats_the_environment_even_when_empty() {
        let options = resolve("host=a dbname=''", &[("PGHOST", "b"), ("PGUSER", "u"), ("PGDATABASE", "d")]).unwrap();
        assert_eq!(options.hosts, [Host { name: "a".into(), address: None, port: 5432 }]);
        assert_eq!((&*options.user, &*options.dbname), ("u", "u"));
        assert_eq!((options.application_name(), options.timeout()), ("datasync", Duration::from_secs(10)));
    }

    #[test]
    fn ports_pair_with_hosts() {
        let ports = |text| resolve(text, &[]).unwrap().hosts.iter().map(|host| host.port).collect::<Vec<_>>();
        assert_eq!(ports("host=a,b port=1"), [1, 1]);
        assert_eq!(ports("postgresql://a:1,b,c:3"), [1, 5432, 3]);
    }

    #[test]
    fn contradictions_are_refused() {
        for (text, problem) in [
            ("host=a,b port=1,2,3", "3 port numbers to 2 hosts"),
            ("host=a,b hostaddr=127.0.0.1", "2 host names to 1 hostaddr"),
            ("hostaddr=a", "not a numeric address"),
            ("host=a sslrootcert=system sslmode=require", "needs sslmode=verify-full"),
            ("host=a sslnegotiation=direct", "needs sslmode=require"),
            ("host=a gssencmode=require", "not supported"),
            ("host=a require_auth=md5,!password", "cannot mix"),
            ("host=a require_auth=md6", "invalid require_auth method"),
        ] {
            let error = resolve(text, &[]).err().expect(text).to_string();
            assert!(error.contains(problem), "{text}: {error}");
        }
    }

    #[test]
    fn the_default_directory_is_the_one_with_the_socket() {
        let (first, second) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        std::fs::write(second.path().join(".s.PGSQL.7"), "").unwrap();
        let directories = [first.path().to_str().unwrap(), second.path().to_str().unwrap()];
        assert_eq!(socket_directory(&directories, 7), directories[1]);
        assert_eq!(socket_directory(&directories, 8), directories[0]);
    }
}
