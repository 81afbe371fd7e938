//! The text of an array of one dimension, as PostgreSQL prints it.

/// Its elements, or why it is no such array.
pub(super) fn split(text: &str) -> Result<Vec<Option<String>>, &'static str> {
    let inner = text.strip_prefix('{').and_then(|text| text.strip_suffix('}'));
    let inner = inner.ok_or("the array's first subscript isn't 1")?;
    if inner.starts_with('{') {
        return Err("the array has more than one dimension");
    }
    let mut elements = Vec::new();
    let mut element = String::new();
    let mut quoted = false;
    let mut inside = false;
    let mut characters = inner.chars().chain((!inner.is_empty()).then_some(','));
    while let Some(character) = characters.next() {
        match character {
            '"' => (quoted, inside) = (true, !inside),
            '\\' => element.extend(characters.next()),
            ',' if !inside => {
                let element = std::mem::take(&mut element);
                elements.push((std::mem::take(&mut quoted) || element != "NULL").then_some(element));
            }
            _ => element.push(character),
        }
    }
    Ok(elements)
}

pub(super) fn join(elements: impl Iterator<Item = Option<String>>) -> String {
    let quote = |element: Option<String>| match element {
        None => "NULL".to_owned(),
        Some(text)
            if text.is_empty()
                || text.eq_ignore_ascii_case("NULL")
                || text.contains(['{', '}', ',', '"', '\\', ' ', '\t', '\n', '\r', '\x0b', '\x0c']) =>
        {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
        }
        Some(text) => text,
    };
    format!("{{{}}}", crate::list(elements.map(quote), ","))
}
