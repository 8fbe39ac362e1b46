//! The baseline's text: a version, and a line for each known flaky test.
//!
//! A line holds nothing that an edit or another seed would change, and lines are sorted. So two
//! branches seldom touch the same place, and a merge that keeps both sides is always valid.

use std::collections::BTreeMap;
use std::fmt;

use lastorders_format::Millis;
use lastorders_format::decode::decode;
use lastorders_format::text::{clipped, printable};

use crate::project::values::stall;

const VERSION: &str = "1";
const HEADER: &str = "\
# Known flaky tests, which do not fail `lastorders hunt`. `--update-baseline` writes this file.
# Each line has a package, a test binary, a test, and the least stall that fails it, or `race`.
";
const RACE: &str = "race";
const CONFLICT_MARKS: [&str; 4] = ["<<<<<<<", "|||||||", "=======", ">>>>>>>"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TestName {
    pub(super) package: String,
    pub(super) binary: String,
    pub(super) test: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Known {
    /// 0 for a race.
    pub(super) stall: Millis,
    /// The user's comments: whole lines before this one, and the rest of this one.
    above: String,
    beside: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Baseline {
    pub(super) tests: BTreeMap<TestName, Known>,
    /// The comments before the version, and those after the last test.
    header: String,
    footer: String,
}

impl Default for Baseline {
    fn default() -> Self {
        Self {
            tests: BTreeMap::new(),
            header: HEADER.into(),
            footer: String::new(),
        }
    }
}

impl Baseline {
    /// An error starts with its line's number.
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, String> {
        let mut baseline = Self::default();
        let (mut has_version, mut comments) = (false, String::new());
        for (line, number) in decode(bytes).lines().map(str::trim).zip(1..) {
            let refuse =
                |why: &str| format!("{number}: `{}`: {why}", printable(&clipped(line, 80)));
            if CONFLICT_MARKS.iter().any(|mark| line.starts_with(mark)) {
                return Err(refuse(
                    "a merge has left this mark; delete it, and keep both sides",
                ));
            }
            let (words, comment) = split(line).map_err(refuse)?;
            match &words[..] {
                [] if comment.is_empty() => {}
                [] => comments += &format!("{comment}\n"),
                [word, version] if word.eq_ignore_ascii_case("version") => {
                    if version != VERSION {
                        return Err(refuse(
                            "this release reads only version 1; upgrade lastorders",
                        ));
                    }
                    // Joined files repeat their header.
                    let header = std::mem::take(&mut comments);
                    if !has_version {
                        baseline.header = header;
                    } else if header != baseline.header {
                        comments = header;
                    }
                    has_version = true;
                }
                _ if !has_version => return Err(refuse("a baseline starts with `version 1`")),
                words => {
                    let (name, stall) = entry(words).map_err(refuse)?;
                    let known = baseline.tests.entry(name).or_insert(Known {
                        stall,
                        ..Known::default()
                    });
                    // A merge may keep a line from each side, and somebody has accepted each.
                    known.stall = known.stall.min(stall);
                    add_once(&mut known.above, &std::mem::take(&mut comments));
                    if !comment.is_empty() {
                        add_once(&mut known.beside, &format!(" {comment}"));
                    }
                }
            }
        }
        baseline.footer = comments;
        Ok(baseline)
    }
}

fn add_once(text: &mut String, more: &str) {
    if !text.contains(more) {
        text.push_str(more);
    }
}

/// A line's words, and its comment. A word in quotes is a JSON string. `r#type` is one word.
fn split(mut line: &str) -> Result<(Vec<String>, &str), &'static str> {
    let mut words = Vec::new();
    while !line.is_empty() && !line.starts_with('#') {
        let end = if line.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(line).into_iter();
            let word = strings.next().and_then(Result::ok);
            words.push(word.ok_or("a name in quotes must be a JSON string")?);
            strings.byte_offset()
        } else {
            let end = line.find(char::is_whitespace).unwrap_or(line.len());
            words.push(line[..end].into());
            end
        };
        line = line[end..].trim_start();
    }
    Ok((words, line))
}

fn entry(words: &[String]) -> Result<(TestName, Millis), &'static str> {
    const EXPECTED: &str = "expected PACKAGE BINARY TEST, and then `race` or a stall such as 12ms";
    let [package, binary, test, needs @ ..] = words else {
        return Err(EXPECTED);
    };
    if test.contains(char::REPLACEMENT_CHARACTER) {
        return Err("the name is not UTF-8; save the file as that");
    }
    let is_crate = |name: &str| {
        name.chars()
            .all(|c| c.is_alphanumeric() || c == '-' || c == '_')
    };
    if !is_crate(package) || !is_crate(binary) {
        return Err(EXPECTED);
    }
    let stall = match &*needs.join(" ").to_lowercase() {
        RACE => 0,
        time => stall(time).map_err(|_| EXPECTED)?,
    };
    let name = TestName {
        package: package.clone(),
        binary: binary.replace('-', "_"),
        test: test.clone(),
    };
    Ok((name, stall))
}

impl fmt::Display for TestName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ", self.package, self.binary)?;
        let is_plain = |c: char| c.is_alphanumeric() || c.is_ascii_graphic();
        let starts_well = self.test.starts_with(|c| c != '"' && c != '#');
        if starts_well && self.test.chars().all(is_plain) {
            return f.write_str(&self.test);
        }
        f.write_str("\"")?;
        for c in self.test.chars() {
            match c {
                '"' | '\\' => write!(f, "\\{c}")?,
                _ if is_plain(c) || c == ' ' => write!(f, "{c}")?,
                _ => {
                    let mut units = [0; 2];
                    let mut units = c.encode_utf16(&mut units).iter();
                    units.try_for_each(|unit| write!(f, "\\u{unit:04x}"))?;
                }
            }
        }
        f.write_str("\"")
    }
}

impl fmt::Display for Baseline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}version {VERSION}", self.header)?;
        let mut binary = None;
        for (name, known) in &self.tests {
            // Git merges two changes only if some line between them is untouched.
            if binary.replace((&name.package, &name.binary)) != Some((&name.package, &name.binary))
            {
                writeln!(f)?;
            }
            let needs = match known.stall {
                0 => RACE.into(),
                stall => format!("{stall}ms"),
            };
            writeln!(f, "{}{name} {needs}{}", known.above, known.beside)?;
        }
        f.write_str(&self.footer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As release 0.1.0 wrote it. It is never to be written again.
    const SAMPLE: &str = include_str!("../../../../tests/project/v1/baseline.txt");

    fn parse(text: &str) -> Result<Baseline, String> {
        Baseline::parse(text.as_bytes())
    }

    fn stalls(baseline: &Baseline) -> Vec<(&str, Millis)> {
        let tests = baseline.tests.iter();
        tests
            .map(|(name, known)| (&*name.test, known.stall))
            .collect()
    }

    #[test]
    fn the_released_file_is_read_and_written_back_as_it_was() {
        let baseline = parse(SAMPLE).unwrap();
        let expected = [
            ("opens \"a b.txt\" #2", 1_500),
            ("café::closes", 40),
            ("r#type::saves", 0),
            ("retries", 12),
        ];
        assert_eq!(stalls(&baseline), expected);
        assert_eq!(baseline.to_string(), SAMPLE);
    }

    #[test]
    fn it_means_the_same_however_it_was_saved_typed_or_merged() {
        let windows = format!("\u{FEFF}{}", SAMPLE.replace('\n', " \r\n"));
        let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        assert_eq!(Baseline::parse(&utf16), parse(SAMPLE));
        for text in [
            windows,
            SAMPLE.repeat(2),
            SAMPLE
                .replace(" 12ms", "\t\u{A0}12 MS")
                .replace("1500ms", "1.5s"),
            format!("{SAMPLE}shop shop retries 90ms"),
        ] {
            assert_eq!(parse(&text), parse(SAMPLE), "{text}");
        }
        assert_eq!(parse(""), Ok(Baseline::default()));
    }

    #[test]
    fn any_name_survives() {
        for test in [
            "",
            "#a",
            "\"a",
            "a\\ b",
            "a\nb\u{1b}\u{202E}\u{FEFF}\u{A0}🦀",
            "race",
        ] {
            let mut baseline = Baseline::default();
            let name = TestName {
                package: "version".into(),
                binary: "1".into(),
                test: test.into(),
            };
            baseline.tests.insert(name, Known::default());
            let text = baseline.to_string();
            assert!(text.lines().all(|line| printable(line) == line));
            assert_eq!(parse(&text), Ok(baseline));
        }
    }

    #[test]
    fn a_line_that_could_be_misread_is_refused_by_its_number() {
        for (text, error) in [
            ("version 2", "1: `version 2`: this release reads only"),
            ("\na b c race", "2: `a b c race`: a baseline starts with"),
            (
                "version 1\n<<<<<<< HEAD",
                "2: `<<<<<<< HEAD`: a merge has left",
            ),
            ("version 1\na b c", "2: `a b c`: expected"),
            ("version 1\na b c 12", "2: `a b c 12`: expected"),
            ("version 1\na b c d race", "2: `a b c d race`: expected"),
            ("version 1\na, b, c, race", "2: `a, b, c, race`: expected"),
            (
                "version 1\na b \"c race",
                "2: `a b \"c race`: a name in quotes",
            ),
        ] {
            let refusal = parse(text).unwrap_err();
            assert!(refusal.starts_with(error), "{refusal}");
        }
        let latin = Baseline::parse(b"version 1\na b caf\xE9 race");
        assert!(latin.unwrap_err().contains("not UTF-8"));
    }
}
