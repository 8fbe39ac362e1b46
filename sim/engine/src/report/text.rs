//! Fits a report into its columns.

use std::fmt::Write;

use lastorders_format::text::{clipped, printable};

pub(super) const WIDTH: usize = 100;
/// What is left of that beside a label.
pub(super) const FACT_WIDTH: usize = WIDTH - 11;
const MESSAGE_LINES: usize = 40;
const LONGEST_LINE: usize = 2_000;

pub(super) fn width(text: &str) -> usize {
    text.chars().count()
}

/// `text` in lines of at most `room`, broken at spaces where it has them.
pub(super) fn wrapped(text: &str, room: usize) -> Vec<String> {
    let options = textwrap::Options::new(room).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(text, options)
        .into_iter()
        .map(String::from)
        .collect()
}

/// Writes `fact` beside its label, safe for a terminal.
pub(super) fn write_fact(text: &mut String, label: &str, fact: &str) {
    let (mut label, indent) = (label, width(label).max(8));
    for line in fact
        .lines()
        .chain(fact.is_empty().then_some(""))
        .take(MESSAGE_LINES)
    {
        for piece in wrapped(&printable(&clipped(line, LONGEST_LINE)), WIDTH - 3 - indent) {
            let _ = writeln!(text, "  {:<indent$} {piece}", std::mem::take(&mut label));
        }
    }
}
