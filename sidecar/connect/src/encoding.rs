//! Databases that aren't in UTF-8. The server converts what a connection sends, and refuses what it can't hold.

use std::error::Error as StdError;

use bytes::BytesMut;
use datasync_schema::Charset;
use futures_util::future::join_all;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type};
use tokio_postgres::{Client, Error};

/// Asks the server for the character of each byte past ASCII, if its `encoding` has one byte a character.
pub(crate) async fn characters(client: &Client, encoding: &str) -> Result<Option<Vec<Option<char>>>, Error> {
    const CHARACTERS: &str = "
        SELECT string_agg(chr(n), '') FROM generate_series($1, $2) n
        WHERE pg_encoding_max_length(pg_char_to_encoding(getdatabaseencoding())) = 1";
    if matches!(encoding, "UTF8" | "SQL_ASCII") {
        return Ok(None);
    }
    let ask = async |first: i32, last: i32| match client
        .query_typed_one(CHARACTERS, &[(&first, Type::INT4), (&last, Type::INT4)])
        .await
    {
        Err(error) if error.code() == Some(&SqlState::UNTRANSLATABLE_CHARACTER) => Ok(Some(String::new())),
        row => row.map(|row| row.get::<_, Option<String>>(0)),
    };
    let Some(all) = ask(128, 255).await? else { return Ok(None) };
    if !all.is_empty() {
        return Ok(Some(all.chars().map(Some).collect()));
    }
    // Some of its bytes stand for no character.
    let each = join_all((128..=255).map(|byte| ask(byte, byte))).await;
    each.into_iter().map(|found| Ok(found?.and_then(|text| text.chars().next()))).collect::<Result<_, _>>().map(Some)
}

/// A parameter whose text is [escaped](Charset::escaped) where the database couldn't hold it. It is for what is only
/// read by people, such as another server's error message; text that came from this database passes unchanged.
#[derive(Debug)]
pub struct Storable<'a>(pub &'a (dyn ToSql + Sync), pub Option<&'a Charset>);

type Sent = Result<IsNull, Box<dyn StdError + Sync + Send>>;

impl ToSql for Storable<'_> {
    fn to_sql(&self, ty: &Type, out: &mut BytesMut) -> Sent {
        let is_text = [Type::TEXT, Type::JSON, Type::JSONB, Type::TEXT_ARRAY].contains(ty);
        let Some(charset) = self.1.filter(|_| is_text) else { return self.0.to_sql_checked(ty, out) };
        let mut plain = BytesMut::new();
        if let IsNull::Yes = self.0.to_sql_checked(ty, &mut plain)? {
            return Ok(IsNull::Yes);
        }
        if *ty == Type::TEXT_ARRAY {
            let items = Vec::<Option<&str>>::from_sql(ty, &plain)?;
            return items.iter().map(|item| item.map(|text| charset.escaped(text))).collect::<Vec<_>>().to_sql(ty, out);
        }
        // The byte that starts a `jsonb` is ASCII.
        out.extend_from_slice(charset.escaped(str::from_utf8(&plain)?).as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn to_sql_checked(&self, ty: &Type, out: &mut BytesMut) -> Sent {
        self.to_sql(ty, out)
    }
}
