//! Slack's incoming webhooks.
//!
//! Whatever holds a name is escaped and put in a verbatim code block, where Slack makes no mention, link or emphasis.

use serde_json::{Value, json};

use super::message::{Event, Message};
use crate::text;

/// Slack takes 3,000 characters a section and 50 blocks a message. These leave room for what is put around them.
const LONG: usize = 2500;
const SHORT: usize = 700;
const MOST_CHANGES: usize = 10;

pub fn payload(message: &Message) -> Value {
    let body = &message.body;
    let kind = &body.kind;
    let summary = format!("{} (database \"{}\", alert \"{}\")", body.summary, body.database, body.alert);
    let title = match message.event {
        Event::Firing => format!("datasync: {kind} is firing"),
        Event::Resolved => format!("datasync: {kind} is resolved"),
        Event::Test => "datasync: test".to_owned(),
    };
    let mut paragraphs = vec![escaped(&summary, LONG)];
    for change in body.changes.iter().take(MOST_CHANGES) {
        let about =
            format!("Change {} ({}): {}", change.id, change.class, change.detail.as_ref().unwrap_or(&change.kind));
        paragraphs.push(format!("{}\n{}", escaped(&about, SHORT), change.approve));
    }
    let listed = paragraphs.len() - 1;
    let pending = body.pending.unwrap_or_default();
    if listed == 0 {
        paragraphs.extend([&body.detail, &body.next_step].into_iter().flatten().map(|text| escaped(text, LONG)));
    } else if pending > listed {
        paragraphs.push(format!("And {} more: TABLE datasync.pending_approvals;", pending - listed));
    }
    paragraphs.retain(|paragraph| !paragraph.is_empty());

    let header = json!({"type": "header", "text": {"type": "plain_text", "text": title}});
    let sections = paragraphs.iter().map(|paragraph| {
        json!({"type": "section", "text": {"type": "mrkdwn", "verbatim": true, "text": format!("```\n{paragraph}\n```")}})
    });
    json!({
        // For notifications, and for clients that show no blocks.
        "text": text::fit(std::iter::once(title.clone()).chain(paragraphs.iter().map(|text| format!("\n{text}"))), 4000),
        "mrkdwn": false,
        "unfurl_links": false,
        "unfurl_media": false,
        "blocks": std::iter::once(header).chain(sections).collect::<Vec<_>>(),
    })
}

fn escaped(text: &str, most: usize) -> String {
    let mut previous = ' ';
    let text = text::printable(text);
    let pieces = text.chars().map(|c| match (std::mem::replace(&mut previous, c), c) {
        (_, '&') => "&amp;".into(),
        (_, '<') => "&lt;".into(),
        (_, '>') => "&gt;".into(),
        // Slack has no escape for the backticks that would end the block, so a zero-width space parts them.
        ('`', '`') => "\u{200b}`".into(),
        _ => c.to_string(),
    });
    text::fit(pieces, most)
}

/// Slack explains a refusal in one word, such as `channel_is_archived`.
pub fn refusal(answer: &[u8]) -> Option<String> {
    let word = answer.trim_ascii();
    let is_word = (1..=60).contains(&word.len()) && word.iter().all(|&c| c.is_ascii_lowercase() || c == b'_');
    is_word.then(|| String::from_utf8_lossy(word).into_owned())
}
