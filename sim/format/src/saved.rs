//! Files of saved cases: one token a line, and `#` starts a comment.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8};

use crate::decode::decode;
use crate::text::{clipped, printable};
use crate::token::Token;

/// In the workspace root. It has a folder for each package.
pub const FOLDER: &str = "proptest-regressions";
const HEADER: &str = "\
# Failures that lastorders found, one replay token a line. They run before every search.
# Commit this file, so that they stay found.
";

/// How the comment starts on a case whose fault had been repaired when it was saved.
pub const FIXED: &str = "fixed";

/// A test's file of saved cases, from the workspace root.
pub fn file_of(package: Option<&str>, binary: &str, title: &str) -> PathBuf {
    let mut file = PathBuf::from(FOLDER);
    file.extend(package.map(file_name));
    file.join(file_name(&format!("{binary}.{title}")) + ".txt")
}

/// Safe on every file system. Titles that collide share a file, and their tokens differ.
fn file_name(title: &str) -> String {
    let safe = |c: char| match c {
        '-' | '_' | '.' => c,
        _ if c.is_ascii_alphanumeric() => c,
        _ => '-',
    };
    title
        .replace("::", ".")
        .chars()
        .map(safe)
        .take(200)
        .collect()
}

/// The cases in `path`, each with its line number.
pub fn read(path: &Path) -> Result<Vec<(usize, Token)>, String> {
    let place = printable(&path.display().to_string());
    let bytes = fs::read(path).map_err(|error| format!("cannot read {place}: {error}"))?;
    let mut cases = Vec::new();
    for (line, number) in decode(&bytes).lines().zip(1..) {
        let word = case(line);
        if !word.is_empty() {
            let token = word.parse().map_err(|why| {
                let word = printable(&clipped(word, 60));
                format!("{place}:{number}: `{word}` is not a saved case: {why}")
            })?;
            cases.push((number, token));
        }
    }
    Ok(cases)
}

/// Adds a case to `path`, unless it is there already.
pub fn append(path: &Path, token: &str, comment: &str) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let mut file = OpenOptions::new().append(true).create(true).open(path)?;
    let bytes = fs::read(path)?;
    let text = decode(&bytes);
    if lists(&text, token) {
        return Ok(());
    }
    let lead = match text.chars().last() {
        None => HEADER,
        Some('\n') => "",
        Some(_) => "\n",
    };
    let entry = format!("{lead}{token} # {}\n", printable(comment));
    // UTF-8 cannot be added to UTF-16.
    if Encoding::for_bom(&bytes).is_some_and(|(encoding, _)| encoding != UTF_8) {
        return fs::write(path, text + &entry);
    }
    file.write_all(entry.as_bytes())
}

/// Takes the case `token` out of `path`, and leaves every other line as it is.
pub fn remove(path: &Path, token: &str) -> io::Result<()> {
    let text = decode(&fs::read(path)?);
    let kept = text
        .split_inclusive('\n')
        .filter(|line| !lists(line, token));
    fs::write(path, kept.collect::<String>())
}

/// Whether `path` has this case.
pub fn holds(path: &Path, token: &str) -> bool {
    fs::read(path).is_ok_and(|bytes| lists(&decode(&bytes), token))
}

/// Whether the case on this line of `path` was saved as [`FIXED`].
pub fn is_fixed(path: &Path, line: usize) -> bool {
    let text = fs::read(path)
        .map(|bytes| decode(&bytes))
        .unwrap_or_default();
    let entry = text.lines().zip(1..).find(|(_, number)| *number == line);
    let comment = entry.and_then(|(entry, _)| entry.split_once('#'));
    comment.is_some_and(|(_, comment)| comment.trim_start().starts_with(FIXED))
}

fn lists(text: &str, token: &str) -> bool {
    text.lines()
        .any(|line| case(line).eq_ignore_ascii_case(token))
}

fn case(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(scenario: u32) -> Token {
        Token {
            company: Default::default(),
            history: Default::default(),
            scenario,
            version: crate::token::VERSION,
            digest: 0,
            finding: 0,
            lead_up: 0,
            plan: Default::default(),
        }
    }

    #[test]
    fn files_open_and_grow_however_they_were_saved() {
        let text = format!("\u{FEFF}# café\r\n\r\n \t{}\u{A0} # why", token(1));
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.clone().into(), text.replace('\n', "").into(), utf16] {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, bytes).unwrap();
            for scenario in [1, 2, 2] {
                append(file.path(), &token(scenario).to_string(), "two\nlines").unwrap();
            }
            assert_eq!(read(file.path()), Ok(vec![(3, token(1)), (4, token(2))]));
        }
    }

    #[test]
    fn a_case_is_known_in_capitals_and_not_in_a_comment() {
        let [first, second] = [1, 2].map(|scenario| token(scenario).to_string());
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, format!("{}\n# {second}\n", first.to_uppercase())).unwrap();
        assert!(holds(file.path(), &first) && !holds(file.path(), &second));
    }

    #[test]
    fn a_bad_line_is_named() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "\n<<<<<<< HEAD\n").unwrap();
        let error = read(file.path()).unwrap_err();
        assert!(error.contains(":2: `<<<<<<< HEAD` is not a saved case"));
    }
}
