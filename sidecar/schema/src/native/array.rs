//! The text of an array, as PostgreSQL prints it.

enum Token {
    Open,
    Close,
    Element(Option<String>),
}

fn tokens(text: &str) -> Result<Vec<Token>, &'static str> {
    if !text.starts_with('{') {
        return Err("the array's first subscript isn't 1");
    }
    let mut tokens = Vec::new();
    let mut element = String::new();
    let mut is_quoted = false;
    let mut is_inside = false;
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => {
                is_quoted = true;
                is_inside = !is_inside;
            }
            '\\' => element.extend(characters.next()),
            '{' if !is_inside => tokens.push(Token::Open),
            ',' | '}' if !is_inside => {
                let element = std::mem::take(&mut element);
                if std::mem::take(&mut is_quoted) {
                    tokens.push(Token::Element(Some(element)));
                } else if !element.is_empty() {
                    tokens.push(Token::Element((element != "NULL").then_some(element)));
                }
                tokens.extend((character == '}').then_some(Token::Close));
            }
            _ => element.push(character),
        }
    }
    Ok(tokens)
}

/// The elements of an array of one dimension, or why it is no such array.
pub(super) fn split(text: &str) -> Result<Vec<Option<String>>, &'static str> {
    if text.starts_with("{{") {
        return Err("the array has more than one dimension");
    }
    Ok(tokens(text)?
        .into_iter()
        .filter_map(|it| if let Token::Element(text) = it { Some(text) } else { None })
        .collect())
}

/// An array of any dimensions as nested arrays of JSON, of which `element` gives each value.
pub(super) fn to_json(text: &str, element: impl Fn(&str) -> String) -> Result<String, &'static str> {
    let mut json = String::new();
    let mut is_first = true;
    for token in tokens(text)? {
        if !is_first && !matches!(token, Token::Close) {
            json.push(',');
        }
        is_first = matches!(token, Token::Open);
        match token {
            Token::Open => json.push('['),
            Token::Close => json.push(']'),
            Token::Element(text) => json += &text.map_or("null".into(), |text| element(&text)),
        }
    }
    Ok(json)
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
