//! Logging in: trust and certificates, cleartext, md5, and SCRAM with channel binding.

use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;

use crate::Error;
use crate::options::{Host, Options};
use crate::wire::Wire;

/// Answers the server's challenge. `end_point` identifies the TLS channel, if there is one.
pub(crate) async fn authenticate(
    wire: &mut Wire,
    options: &Options,
    host: &Host,
    end_point: Option<Vec<u8>>,
) -> Result<(), Error> {
    let password = || {
        options.password(host).ok_or_else(|| {
            let user = &options.user;
            Error::new(format!(
                "no password supplied for user \"{user}\"; put it in ~/.pgpass or the connection string"
            ))
        })
    };
    match wire.receive().await? {
        Message::AuthenticationOk => return permit(options, "none", false),
        Message::AuthenticationCleartextPassword => {
            permit(options, "password", false)?;
            let password = password()?;
            wire.send(|buffer| frontend::password_message(&password, buffer)).await?;
        }
        Message::AuthenticationMd5Password(body) => {
            permit(options, "md5", false)?;
            let hash = md5_hash(options.user.as_bytes(), &password()?, body.salt());
            wire.send(|buffer| frontend::password_message(hash.as_bytes(), buffer)).await?;
        }
        Message::AuthenticationSasl(body) => {
            let offered: Vec<&str> = body.mechanisms().collect()?;
            let (mechanism, binding) = match end_point.filter(|_| options.get("channel_binding") != Some("disable")) {
                Some(end_point) if offered.contains(&SCRAM_SHA_256_PLUS) => {
                    (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(end_point))
                }
                _ if !offered.contains(&SCRAM_SHA_256) => return Err(unsupported(&offered.join(" or "))),
                // Saying that we could have bound lets the server notice an offer that was tampered with.
                Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
                None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
            };
            permit(options, "scram-sha-256", mechanism == SCRAM_SHA_256_PLUS)?;
            scram(wire, mechanism, ScramSha256::new(&password()?, binding)).await?;
        }
        Message::AuthenticationGss | Message::AuthenticationSspi | Message::AuthenticationKerberosV5 => {
            return Err(unsupported("GSSAPI"));
        }
        _ => return Err(out_of_order()),
    }
    match wire.receive().await? {
        Message::AuthenticationOk => Ok(()),
        _ => Err(out_of_order()),
    }
}

async fn scram(wire: &mut Wire, mechanism: &str, mut exchange: ScramSha256) -> Result<(), Error> {
    let failed = |error| Error::new(format!("SCRAM authentication of the server failed: {error}"));
    wire.send(|buffer| frontend::sasl_initial_response(mechanism, exchange.message(), buffer)).await?;
    let Message::AuthenticationSaslContinue(body) = wire.receive().await? else { return Err(out_of_order()) };
    exchange.update(body.data()).map_err(failed)?;
    wire.send(|buffer| frontend::sasl_response(exchange.message(), buffer)).await?;
    let Message::AuthenticationSaslFinal(body) = wire.receive().await? else { return Err(out_of_order()) };
    exchange.finish(body.data()).map_err(failed)
}

/// Applies `channel_binding` and `require_auth`, before any password is sent.
fn permit(options: &Options, method: &str, bound: bool) -> Result<(), Error> {
    if !bound && options.get("channel_binding") == Some("require") {
        return Err(Error::new("channel_binding=require, but the server did not offer SCRAM over TLS"));
    }
    match options.get("require_auth") {
        Some(list) if list.split(',').any(|item| item.trim_start_matches('!') == method) == list.starts_with('!') => {
            Err(Error::new(format!("require_auth={list}, but the server's method is \"{method}\"")))
        }
        _ => Ok(()),
    }
}

fn unsupported(method: &str) -> Error {
    Error::new(format!("server asks for {method} authentication, which is not supported"))
}

fn out_of_order() -> Error {
    Error::new("unexpected message from the server during authentication")
}
