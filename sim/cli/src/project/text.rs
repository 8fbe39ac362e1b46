//! Numbers for people, and other people's text made harmless.

use indicatif::HumanCount;

pub(super) use crate::escape::printable;

/// As `printable`, but line breaks stay.
pub(super) fn printable_lines(text: &str) -> String {
    Vec::from_iter(text.lines().map(printable)).join("\n")
}

/// `1 run`, `2,000 runs`, `2 searches`.
pub(super) fn counted(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", HumanCount(number))
}

/// Text without its colour codes. Line breaks stay, and tabs become spaces.
pub(super) fn uncoloured(text: &str) -> String {
    // Line by line, so that a sequence that was cut short cannot swallow the rest.
    let strip = |line: &str| strip_ansi_escapes::strip_str(line.replace('\t', " "));
    Vec::from_iter(text.lines().map(strip)).join("\n")
}

/// Reads text as editors and shells save it: with any line ending, a BOM, or in UTF-16.
pub(super) fn decoded(bytes: &[u8]) -> String {
    let wide = |unit: fn([u8; 2]) -> u16| {
        let (pairs, _) = bytes.as_chunks();
        String::from_utf16_lossy(&Vec::from_iter(pairs.iter().copied().map(unit)))
    };
    let text = match bytes {
        [0xFF, 0xFE, ..] | [1..=127, 0, 1..=127, 0, ..] => wide(u16::from_le_bytes),
        [0xFE, 0xFF, ..] | [0, 1..=127, 0, 1..=127, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    let unmarked = text.replace('\u{FEFF}', "");
    unmarked.replace("\r\n", "\n").replace('\r', "\n")
}
