//! Other people's text made harmless.

pub(super) use lastorders_format::text::{counted, grouped, printable, uncoloured};

/// As `printable`, but line breaks stay.
pub(super) fn printable_lines(text: &str) -> String {
    Vec::from_iter(text.lines().map(printable)).join("\n")
}
