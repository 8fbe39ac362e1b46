//! How values appear in the page.

use crate::project::text::printable;

/// `text` as text, in an element or in a quoted attribute.
pub(super) fn escaped(text: &str) -> String {
    let entities = [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&quot;"),
        ('\'', "&#39;"),
    ];
    let replace = |text: String, (sign, entity): (char, &str)| text.replace(sign, entity);
    entities.into_iter().fold(printable(text), replace)
}

pub(super) fn time(millis: u64) -> String {
    match millis {
        ..1000 => format!("{millis} ms"),
        _ => format!("{} s", millis as f64 / 1000.0),
    }
}

/// As `escaped`, with each `file:line` set as code.
pub(super) fn with_sites_marked(text: &str) -> String {
    let pieces = text.split_inclusive([' ', ',', ';', '(', ')']);
    let marked = pieces.map(|piece| {
        let word = piece.trim_end_matches([' ', ',', ';', '(', ')']);
        match word.contains(".rs:") {
            true => format!("<code>{}</code>{}", escaped(word), &piece[word.len()..]),
            false => escaped(piece),
        }
    });
    marked.collect()
}
