//! Databases that aren't in UTF-8. The server converts what a connection sends, and refuses what it can't hold.

use std::borrow::Cow;
use std::error::Error as StdError;

use bytes::BytesMut;
use datasync_schema::{Charset, list};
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

/// The text of a database that stores bytes which are no character: any in SQL_ASCII, and a few in such as WIN1252.
/// The server would refuse to send a row with one, so its text is read unconverted, and such a byte stays no UTF-8.
#[derive(Clone, Debug)]
pub struct RawText {
    pub encoding: String,
    /// What each byte past ASCII stands for. SQL_ASCII doesn't say, and is taken to be UTF-8.
    characters: Option<Vec<Option<char>>>,
}

impl RawText {
    pub(crate) fn of(encoding: &str, characters: Option<Vec<Option<char>>>) -> Option<Self> {
        let has_strays = characters.as_ref().map_or(encoding == "SQL_ASCII", |characters| characters.contains(&None));
        has_strays.then(|| Self { encoding: encoding.into(), characters })
    }

    pub fn needs_decoding(&self) -> bool {
        self.characters.is_some()
    }

    pub fn decode<'t>(&self, text: &'t [u8]) -> Cow<'t, [u8]> {
        let Some(characters) = self.characters.as_ref().filter(|_| !text.is_ascii()) else { return text.into() };
        let mut decoded = Vec::with_capacity(text.len() * 2);
        for &byte in text {
            match byte.checked_sub(128).and_then(|high| characters[usize::from(high)]) {
                Some(character) => decoded.extend(character.encode_utf8(&mut [0; 4]).bytes()),
                // One that could begin a character mustn't make one with its neighbour.
                None => decoded.push(if byte < 0xC0 { byte } else { 0xFF }),
            }
        }
        decoded.into()
    }

    /// A regular expression that only text matches which the server can send.
    pub fn sendable(&self) -> String {
        const UTF8: &str = r"^([\x01-\x7f]|[\xc2-\xdf][\x80-\xbf]|(\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f])[\x80-\xbf])*$";
        let Some(characters) = &self.characters else { return UTF8.into() };
        let strays = (128..).zip(characters).filter(|(_, character)| character.is_none());
        format!("^[^{}]*$", list(strays.map(|(byte, _)| format!("\\x{byte:x}")), ""))
    }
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
