//! Other people's text made harmless.

pub(super) use lastorders_format::text::{counted, grouped, printable};

/// As `printable`, but line breaks stay.
pub(super) fn printable_lines(text: &str) -> String {
    Vec::from_iter(text.lines().map(printable)).join("\n")
}

/// Text without its colour codes. Line breaks stay, and tabs become spaces.
pub(super) fn uncoloured(text: &str) -> String {
    // Line by line, so that a sequence that was cut short cannot swallow the rest.
    let strip = |line: &str| strip_ansi_escapes::strip_str(line.replace('\t', " "));
    Vec::from_iter(text.lines().map(strip)).join("\n")
}
