//! The URI form: `postgresql://[user[:password]@][host[:port]][,...][/dbname][?keyword=value[&...]]`.
//!
//! It is not RFC 3986: there may be several hosts, `#` and `+` are ordinary, and the user part ends at the first `@`.

use crate::{Conninfo, Error};

pub(crate) fn split_scheme(text: &str) -> Option<(&'static str, &str)> {
    ["postgresql://", "postgres://"].into_iter().find_map(|scheme| Some((scheme, text.strip_prefix(scheme)?)))
}

/// Stores the parts of what follows the scheme, and returns it without its secrets.
pub(crate) fn parse(text: &str, conninfo: &mut Conninfo) -> Result<String, Error> {
    let mut public = String::new();
    let mut rest = text;
    if let Some((credentials, tail)) = text.split_once('@').filter(|(credentials, _)| !credentials.contains('/')) {
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        if credentials.split_once('?').is_some_and(|(_, query)| query.contains("password=")) {
            // In `host?password=a@b`, libpq would take a piece of the password for the host.
            return Err(Error::Uri("write \"@\" as %40 in a parameter"));
        }
        store_part(conninfo, "user", user)?;
        store_part(conninfo, "password", password)?;
        public = format!("{user}@");
        rest = tail;
    }

    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, dbname) = location.split_once('/').unwrap_or((location, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = authority.split(',').map(split_port).collect::<Result<_, _>>()?;
    store_part(conninfo, "host", &hosts.join(","))?;
    store_part(conninfo, "port", &ports.join(","))?;
    store_part(conninfo, "dbname", dbname)?;
    public.push_str(location);

    let mut separator = '?';
    for parameter in query.split_terminator('&') {
        let (key, value) = parameter.split_once('=').ok_or(Error::Uri("a parameter has no \"=\""))?;
        if value.contains('=') {
            return Err(Error::Uri("a parameter has more than one \"=\"; write the others as %3D"));
        }
        let (key, value) = match (decode(key)?, decode(value)?) {
            (key, value) if key == "ssl" && value == "true" => ("sslmode".to_owned(), "require".to_owned()),
            pair => pair,
        };
        let Some(keyword) = conninfo.store(&key, value) else {
            let after_secret = query.contains("password") || query.contains("secret") || query.contains("_key");
            return Err(Error::unknown_keyword(&key, !after_secret && !query.contains('@')));
        };
        if !keyword.secret {
            public.push(std::mem::replace(&mut separator, '&'));
            public.push_str(parameter);
        }
    }
    Ok(public)
}

fn split_port(address: &str) -> Result<(&str, &str), Error> {
    if address.contains('@') {
        // No host has such a name, and the failed look-up would repeat the end of the password.
        return Err(Error::Uri("write \"@\" as %40 in a user name, password or host"));
    }
    let Some(bracketed) = address.strip_prefix('[') else {
        return Ok(address.split_once(':').unwrap_or((address, "")));
    };
    match bracketed.split_once(']') {
        None => Err(Error::Uri("an IPv6 address has no closing \"]\"")),
        Some(("", _)) => Err(Error::Uri("an IPv6 address is empty")),
        Some((host, "")) => Ok((host, "")),
        Some((host, rest)) => Ok((host, rest.strip_prefix(':').ok_or(Error::Uri("unexpected text after \"]\""))?)),
    }
}

/// An empty part counts as not given.
fn store_part(conninfo: &mut Conninfo, key: &str, encoded: &str) -> Result<(), Error> {
    if !encoded.is_empty() {
        conninfo.store(key, decode(encoded)?);
    }
    Ok(())
}

/// Decodes as libpq does, which refuses a stray `%` and a NUL.
fn decode(encoded: &str) -> Result<String, Error> {
    let is_escape =
        |rest: &str| rest.as_bytes().get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
    if !encoded.split('%').skip(1).all(is_escape) {
        return Err(Error::Uri("\"%\" must be followed by two hexadecimal digits"));
    } else if encoded.contains("%00") {
        return Err(Error::Uri("%00 is not allowed"));
    }
    let decoded = percent_encoding::percent_decode_str(encoded).decode_utf8();
    decoded.map(Into::into).map_err(|_| Error::Uri("percent-encoded text is not UTF-8"))
}
