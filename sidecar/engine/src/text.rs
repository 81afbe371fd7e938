//! Keeps people's names and the servers' messages from being anything but text.

/// Whether a terminal would obey the character, or reorder the line for it, instead of showing it.
fn is_command(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn spell_commands(text: &str, spell: impl Fn(char) -> String) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_command(c) { shown += &spell(c) } else { shown.push(c) }
    }
    shown
}

/// One line, with control characters spelt out.
pub fn printable(text: &str) -> String {
    spell_commands(text, |c| c.escape_default().to_string())
}

/// The same compact JSON, with the control characters that JSON allows escaped as well.
pub fn printable_json(json: &str) -> String {
    spell_commands(json, |c| format!("\\u{:04x}", c as u32))
}

/// The same JSON in ASCII.
pub fn ascii_json(json: &str) -> String {
    let escaped = |unit| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    if json.is_ascii() { json.into() } else { json.encode_utf16().map(escaped).collect() }
}

/// Joins whole `pieces` into at most `most` bytes, ending in an ellipsis if some are left out. However a service
/// counts characters, there are no more of them than bytes.
pub fn fit(pieces: impl IntoIterator<Item = String>, most: usize) -> String {
    let mut text = String::new();
    let mut safe = 0;
    for piece in pieces {
        text += &piece;
        if text.len() > most {
            text.truncate(safe);
            return text + "…";
        } else if text.len() + '…'.len_utf8() <= most {
            safe = text.len();
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_falls_between_pieces() {
        let cut = |most| fit(["é", "&amp;", "🙂", "z"].map(String::from), most);
        assert_eq!([12, 11, 9, 4].map(cut), ["é&amp;🙂z", "é&amp;…", "é…", "…"]);
    }

    #[test]
    fn commands_are_spelt_out() {
        let name = "a\u{1b}[2J\n\u{9b}\u{202e}é";
        assert_eq!(printable(name), r"a\u{1b}[2J\n\u{9b}\u{202e}é");
        let json = printable_json(&serde_json::to_string(name).unwrap());
        assert!(!json.contains(is_command));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), name);
    }
}
