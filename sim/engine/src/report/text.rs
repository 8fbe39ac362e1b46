//! Fits a report into its columns.

use std::fmt::Write;

use lastorders_format::text::{clipped, printable};

pub(super) const WIDTH: usize = 100;
/// What is left of that beside a label.
pub(super) const FACT_WIDTH: usize = WIDTH - 11;
const MESSAGE_LINES: usize = 40;
const LONG_WORD: usize = 30;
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

/// As `wrapped`, but broken between clauses where it can be, so that a log can still be searched
/// for a phrase. A path or a token begins a clause, and is never broken.
pub(super) fn wrapped_by_clause(text: &str, room: usize) -> Vec<String> {
    let words = Vec::from_iter(text.split(' '));
    let goes_on =
        |word: &&str, next: &&str| !word.ends_with([',', ';', ':', '.']) && width(next) < LONG_WORD;
    let mut lines = Vec::<String>::new();
    for clause in words.chunk_by(goes_on) {
        let whole = clause.join(" ");
        let pieces = match width(&whole) <= room {
            true => vec![&*whole],
            false => clause.to_vec(),
        };
        for piece in pieces {
            match lines
                .last_mut()
                .filter(|line| width(line) + 1 + width(piece) <= room)
            {
                Some(line) => *line += &format!(" {piece}"),
                None => lines.push(piece.into()),
            }
        }
    }
    lines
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_is_broken_between_its_clauses_and_never_in_a_path() {
        let path = "p".repeat(50);
        let note =
            format!("note: the case at {path} has lapsed. It no longer fits, so you can delete it");
        let lines = [
            "note: the case at",
            &path,
            "has lapsed. It no longer fits,",
            "so you can delete it",
        ];
        assert_eq!(wrapped_by_clause(&note, 40), lines);
    }
}
