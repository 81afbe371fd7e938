//! The characters that a PostgreSQL database in a single-byte encoding can hold.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charset {
    name: String,
    /// The runs of code points past ASCII, in order. They are numbers so that a database in another encoding can store them.
    runs: Vec<(u32, u32)>,
}

impl Charset {
    /// The encoding that has `characters` besides ASCII.
    pub fn new(name: &str, characters: impl IntoIterator<Item = char>) -> Self {
        let mut points: Vec<u32> = characters.into_iter().map(u32::from).collect();
        points.sort_unstable();
        let runs = points.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run[run.len() - 1])).collect();
        Self { name: name.into(), runs }
    }

    fn has(&self, character: char) -> bool {
        character.is_ascii() || self.runs.iter().any(|&(first, last)| (first..=last).contains(&character.into()))
    }

    pub fn holds(&self, text: &str) -> bool {
        text.is_ascii() || text.chars().all(|character| self.has(character))
    }

    /// Why a value doesn't fit, if it doesn't.
    pub fn why_not_storable(&self, text: &[u8]) -> Option<String> {
        if text.is_ascii() {
            return None;
        }
        let point = u32::from(String::from_utf8_lossy(text).chars().find(|&character| !self.has(character))?);
        Some(format!("the target's encoding {} has no character U+{point:04X}", self.name))
    }

    /// `text` for a person to read, with each character that doesn't fit written as in `<U+20AC>`.
    pub fn escaped<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let shown = |it: char| if self.has(it) { it.to_string() } else { format!("<U+{:04X}>", u32::from(it)) };
        if self.holds(text) { text.into() } else { text.chars().map(shown).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_ascii_and_what_it_was_given() {
        let charset = Charset::new("MINI", "€éèê".chars());
        assert_eq!(charset.runs, [(0xE8, 0xEA), (0x20AC, 0x20AC)]);
        assert!(charset.holds("crêpe à 2 €".replace('à', "a").as_str()) && !charset.holds("ë") && !charset.holds("ç"));
        assert_eq!(charset.why_not_storable("é€".as_bytes()), None);
        assert_eq!(
            charset.why_not_storable("é🦀ç".as_bytes()).unwrap(),
            "the target's encoding MINI has no character U+1F980"
        );
        assert_eq!(charset.escaped("é ç"), "é <U+00E7>");
    }
}
