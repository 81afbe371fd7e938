//! Text that is read from a database without the server's conversion.

use std::borrow::Cow;

use crate::list;

/// The text of a database that stores bytes which are no character: any in SQL_ASCII, and a few in such as WIN1252.
/// The server would refuse to send a row with one, so its text is read unconverted, and such a byte stays no UTF-8.
#[derive(Clone, Debug)]
pub struct RawText {
    pub encoding: String,
    /// What each byte past ASCII stands for. SQL_ASCII doesn't say, and is taken to be UTF-8.
    characters: Option<Vec<Option<char>>>,
}

impl RawText {
    /// `None` if all its text has characters. `characters` are given for a single-byte encoding other than SQL_ASCII.
    pub fn of(encoding: &str, characters: Option<Vec<Option<char>>>) -> Option<Self> {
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
