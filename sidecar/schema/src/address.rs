//! The addresses of Google's sinks. Errors repeat no part of one, as a mistyped address may hold a secret.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    BigQuery(Dataset),
    Spanner(Database),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dataset {
    pub project: String,
    pub dataset: String,
    /// Where the dataset is, or is to be made.
    pub location: Option<String>,
    /// The project that runs the jobs and pays for them, if it isn't the dataset's.
    pub billing_project: Option<String>,
    /// `host:port`. With it, no credentials are looked up or sent.
    pub emulator: Option<String>,
}

impl Dataset {
    /// The project that runs the jobs.
    pub fn payer(&self) -> &str {
        self.billing_project.as_deref().unwrap_or(&self.project)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Database {
    /// `projects/p/instances/i/databases/d`
    pub path: String,
    /// The gRPC and the REST `host:port`. With them, no credentials are looked up or sent.
    pub emulator: Option<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}")]
pub struct Error {
    pub problem: String,
    /// An address of the right form.
    pub example: &'static str,
}

const MAX_LENGTH: usize = 2048;

fn is_word(text: &str, others: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

fn endpoint(name: &str, value: &str) -> Result<String, String> {
    let is_host = |host: &str| match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(inner) => inner.parse::<std::net::Ipv6Addr>().is_ok(),
        None => is_word(host, "-._"),
    };
    match value.rsplit_once(':') {
        Some((host, port)) if is_host(host) && is_word(port, "") && port.parse::<u16>().is_ok_and(|port| port > 0) => {
            Ok(value.to_owned())
        }
        _ => Err(format!("{name} must be host:port")),
    }
}

/// The values of the parameters `names`, which are all that there may be.
fn parameters<'a, const N: usize>(query: &'a str, names: [&str; N]) -> Result<[Option<&'a str>; N], String> {
    let mut values = [None; N];
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let index = names.iter().position(|known| *known == name);
        let index = index.ok_or_else(|| format!("it has a parameter other than {}", names.join(", ")))?;
        if values[index].replace(value).is_some() {
            return Err(format!("it has {name} twice"));
        }
    }
    Ok(values)
}

fn dataset(path: &[&str], query: &str) -> Result<Address, String> {
    let [project, dataset] = path else { return Err("it must name a project and a dataset".into()) };
    let [billing_project, emulator, location] = parameters(query, ["billing_project", "emulator", "location"])?;
    if !billing_project.into_iter().chain([*project]).all(|project| is_word(project, "-.:")) {
        return Err("a project's id has only letters, digits and hyphens".into());
    } else if !is_word(dataset, "_") {
        return Err("a dataset's name has only letters, digits and underscores".into());
    } else if location.is_some_and(|location| !is_word(location, "-")) {
        return Err("location must be a region, such as EU or us-east1".into());
    }
    Ok(Address::BigQuery(Dataset {
        project: (*project).to_owned(),
        dataset: (*dataset).to_owned(),
        location: location.map(str::to_owned),
        billing_project: billing_project.map(str::to_owned),
        emulator: emulator.map(|value| endpoint("emulator", value)).transpose()?,
    }))
}

fn database(path: &[&str], query: &str) -> Result<Address, String> {
    let ["projects", project, "instances", instance, "databases", database] = path else {
        return Err("it must name a project, an instance and a database".into());
    };
    if !is_word(project, "-.:") || !is_word(instance, "-") || !is_word(database, "-_") {
        return Err("its ids may have only letters, digits and hyphens, and a database's underscores".into());
    }
    let emulator = match parameters(query, ["emulator", "emulator_admin"])? {
        [None, None] => None,
        [Some(data), Some(admin)] => Some((endpoint("emulator", data)?, endpoint("emulator_admin", admin)?)),
        _ => return Err("an emulator needs both emulator (its gRPC port) and emulator_admin (its REST port)".into()),
    };
    Ok(Address::Spanner(Database { path: path.join("/"), emulator }))
}

impl Address {
    /// `None` if it has neither scheme.
    pub fn parse(text: &str) -> Option<Result<Self, Error>> {
        let (scheme, rest) = text.split_once("://")?;
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let path: Vec<&str> = path.strip_suffix('/').unwrap_or(path).split('/').take(7).collect();
        let (parsed, example) = match scheme {
            "bigquery" => (dataset(&path, query), "bigquery://project/dataset"),
            "spanner" => (database(&path, query), "spanner://projects/p/instances/i/databases/d"),
            _ => return None,
        };
        let parsed =
            if text.len() > MAX_LENGTH { Err(format!("it is longer than {MAX_LENGTH} bytes")) } else { parsed };
        Some(parsed.map_err(|problem| Error { problem, example }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_kinds() {
        let Some(Ok(Address::BigQuery(found))) =
            Address::parse("bigquery://a.com:p-1/d_1?location=EU&emulator=[::1]:9")
        else {
            panic!("not a dataset")
        };
        assert_eq!((&*found.project, &*found.dataset), ("a.com:p-1", "d_1"));
        assert_eq!((found.location.as_deref(), found.emulator.as_deref()), (Some("EU"), Some("[::1]:9")));
        let path = "projects/p/instances/i/databases/d";
        assert_eq!(
            Address::parse(&format!("spanner://{path}/?emulator=h:1&emulator_admin=h:2")),
            Some(Ok(Address::Spanner(Database { path: path.into(), emulator: Some(("h:1".into(), "h:2".into())) })))
        );
        assert_eq!(Address::parse("postgresql://h/d"), None);
    }

    #[test]
    fn says_what_is_wrong_without_repeating_it() {
        for (address, cause) in [
            ("bigquery://hush", "a project and a dataset"),
            ("bigquery://p/hush`; --", "dataset's name"),
            ("bigquery://me:hush@p/d", "project's id"),
            ("bigquery://../d", "project's id"),
            ("bigquery://p/d?key=hush", "other than billing_project, emulator, location"),
            ("bigquery://p/d?billing_project=hush/..", "project's id"),
            ("bigquery://p/d?emulator=hush", "host:port"),
            ("bigquery://p/d?emulator=", "host:port"),
            ("bigquery://p/d?emulator=hush@h:1", "host:port"),
            ("bigquery://p/d?location=a&location=hush", "twice"),
            ("spanner://p/i/hush", "an instance"),
            ("spanner://projects/p/instances/i/databases/d?emulator=hush:1", "emulator_admin"),
        ] {
            let error = Address::parse(address).unwrap().unwrap_err().problem;
            assert!(error.contains(cause) && !error.contains("hush"), "{address}: {error}");
        }
    }
}
